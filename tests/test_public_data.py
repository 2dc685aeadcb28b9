"""Public exports, against answers that were worked out independently."""

import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import exports
import inline
from ehrshift import study
from ehrshift.commands import init, survey
from ehrshift.errors import InputError
from ehrshift.runtime.store import Place

TESTS = Path(__file__).parent
ALL_YEARS = {"id": "2100-2160", "ood": "2161-2250"}
MIMIC_OMOP = {"inpatient": [9201, 262, 8870, 581385, 8883], "icu": [32037, 40481392, 4305366, 4149943, 763903]}


@pytest.mark.parametrize(
    ("name", "cohort", "stays", "tasks"),
    [
        ("mimic_demo_meds", {}, [275, 274, 261], [[175, 42], [261, 99], [261, 15], [245, 50]]),
        ("mimic_demo_omop", MIMIC_OMOP, [270, 268, 264], [[192, 56], [264, 101], [264, 15], [248, 51]]),
    ],
)
def test_the_mimic_demo_s_cohorts(name, cohort, stays, tasks, public_data, tmp_path):
    inline.run(
        {"data": {"path": public_data / name, "end": "2300-01-01"}, "cohort": cohort, "years": ALL_YEARS},
        tmp_path,
        until="cohort",
    )
    assert pd.read_csv(tmp_path / "attrition.csv").query("task == 'all'").left.iloc[[0, 1, -1]].tolist() == stays
    assert (
        pd.read_parquet(tmp_path / "cohort.parquet").groupby("task").label.agg(["size", "sum"]).values.tolist() == tasks
    )


def test_mimic_s_long_ventilation_is_not_seen_on_the_admission_day(public_data, tmp_path):
    folder = shutil.copytree(public_data / "mimic_demo_meds", tmp_path / "x")
    events = exports.events(folder)
    ventilated = events[events.code.str.contains(r"//(?:9672|5A1955Z)$")]
    assert len(ventilated) > 5
    assert (ventilated.available - ventilated.time > pd.Timedelta("3D")).all()


def test_mimic_s_back_dated_icu_charts_are_not_seen_before_the_icu(public_data, tmp_path):
    folder = shutil.copytree(public_data / "mimic_demo_meds", tmp_path / "x")
    events, rows = exports.events(folder), exports.cohort(folder, tasks="icu", years=ALL_YEARS)[0]
    charted = events[events.code.str.contains("^LAB//(?:226512|226531|226707|226730)//")].merge(rows, on="subject_id")
    today = charted[charted.time.dt.normalize() == charted.prediction_time.dt.normalize()]
    assert len(today.drop_duplicates(["subject_id", "prediction_time"])) == 7
    assert (today.available > today.prediction_time).all()


def test_the_default_visit_concepts_are_refused_on_mimic(public_data, tmp_path):
    with pytest.raises(InputError, match=r"only 51 of.*8870: 119, 581385: 77"):
        inline.run({"data": {"path": public_data / "mimic_demo_omop"}, "years": ALL_YEARS}, tmp_path, until="cohort")


@pytest.mark.parametrize(
    "name", ["mimic_demo_omop", "mimic_demo_omop_labs", "mimic_demo_meds", "synthea_omop", "physionet2012_meds"]
)
def test_init_writes_a_study_that_runs(name, public_data, tmp_path):
    run = inline.start({"data": {"path": public_data / name}, "years": exports.YEARS}, tmp_path)
    (tmp_path / "study.yaml").write_text(init.compose(survey.survey(run), str(tmp_path)))
    settings = study.read(Place.of(tmp_path / "study.yaml"))
    done = inline.run(settings, tmp_path, "models=count_lr", "bootstrap=50", until="metrics")

    rows = pd.read_csv(tmp_path / "accounting.csv").query("outcome != 'noted'")
    assert (rows.rows.where(rows.outcome == "read", -rows.rows).groupby(rows.table).sum() == 0).all()
    assert any("shifted per patient" in note for note in done.notes) == ("mimic" in name)
    if name == "mimic_demo_omop":
        assert set(done.study.cohort.inpatient) == {*map(str, MIMIC_OMOP["inpatient"]), "8717"}
        assert set(done.study.cohort.icu) == set(map(str, MIMIC_OMOP["icu"]))
    if name == "synthea_omop":
        assert set(pd.read_csv(tmp_path / "metrics.csv").task) == {"readmission"}
        assert rows.query("table == 'device_exposure'").rows.iloc[0] == 4995
    if name == "mimic_demo_omop_labs":
        copy = shutil.copytree(public_data / name, tmp_path / "x")
        assert exports.events(copy, cohort={"inpatient": done.study.cohort.inpatient}).high.notna().any()


@pytest.mark.parametrize("kind", ["omop", "meds"])
def test_the_shipped_mimic_studies_run_with_a_patients_file(kind, public_data, tmp_path):
    visits = pd.read_csv(public_data / "mimic_demo_omop/visit_occurrence.csv.gz", parse_dates=["visit_start_date"])
    persons = pd.read_csv(public_data / "mimic_demo_omop/person.csv.gz").set_index("person_id")
    anchors = visits.groupby("person_id").visit_start_date.min().dt.year
    bands = [f"{year} - {year + 2}" for year in (2008, 2011, 2014, 2017)] * 25  # made up: the demo exports have none
    patients = {
        "subject_id": persons.person_source_value[anchors.index],
        "anchor_year": anchors,
        "anchor_year_group": bands,
    }
    pd.DataFrame(patients).to_csv(tmp_path / "patients.csv.gz", index=False)
    settings = study.read(Place.of(TESTS.parent / f"jobs/mimic_{kind}.yaml"))
    settings["data"] |= {"path": public_data / f"mimic_demo_{kind}", "year_offsets": tmp_path / "patients.csv.gz"}
    settings["data"]["meds"] = {"race_column": "race"}  # the demo is an older conversion

    run = inline.run(settings, tmp_path, "models=[count_lr, count_lr_oracle, clmbr_gru_lr]", "bootstrap=50")

    assert set(pd.read_csv(tmp_path / "metrics.csv").years) == {"2008-2013", "2014-2016", "2017-2022"}
    assert set(pd.read_csv(tmp_path / "metrics.csv").model) == {"count_lr"}
    assert sum("CLMBR models are skipped" in note or "oracles are skipped" in note for note in run.notes) == 2
    assert pd.read_parquet(tmp_path / "cohort.parquet").race.nunique() > 2


def test_all_five_models_on_physionet_2012(public_data, tmp_path):
    (tmp_path / "physionet2012_meds").symlink_to(public_data / "physionet2012_meds")
    shutil.copy(TESTS / "physionet2012.yaml", tmp_path)
    subprocess.run(
        [sys.executable, "-m", "ehrshift", "run", "physionet2012.yaml", "--out", "out"], cwd=tmp_path, check=True
    )

    later = pd.read_parquet(tmp_path / "out/predictions.parquet").query("year == 2012")
    auroc = {model: roc_auc_score(rows.label, rows.logit) for model, rows in later.groupby("model")}
    assert len(later) == 5 * 4000
    assert auroc["count_lr"] >= 0.82
    assert min(auroc.values()) > 0.7
    assert not pd.read_csv(tmp_path / "out/decay.csv").headline.any(), "the years are random parts of one population"
