import json
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from ehrshift.data.simulator.simulation import FORMATS, SHIFTS, Simulation
from ehrshift.data.simulator.writing import simulate
from ehrshift.errors import InputError

TASKS = ("mortality", "long_stay", "icu", "readmission")
EVENT_TIMES = {
    "condition_occurrence": "condition_start_datetime",
    "procedure_occurrence": "procedure_datetime",
    "drug_exposure": "drug_exposure_start_datetime",
    "measurement": "measurement_datetime",
    "observation": "observation_datetime",
    "device_exposure": "device_exposure_start_datetime",
}
ONE_DAY = pd.Timedelta(days=1)


def export(folder, **settings):
    simulate(Simulation(**{"patients": 20_000, "days": 6, "codes": 3, "format": "parquet"} | settings), folder)
    return folder


def read(folder, table):
    return pq.read_table(folder / f"{table}.parquet").to_pandas(date_as_object=False)


def planted(folder):
    return json.loads((folder / "simulation.json").read_text())


def events(folder):
    parts = []
    for table, time in EVENT_TIMES.items():
        domain = table.split("_")[0]
        names = {time: "time", f"{domain}_concept_id": "concept", f"{domain}_type_concept_id": "type"}
        rows = pd.read_parquet(folder / f"{table}.parquet", columns=["person_id", "visit_occurrence_id", *names])
        parts.append(rows.rename(columns=names).assign(table=table))
    return pd.concat(parts, ignore_index=True)


def stays(folder):
    """The simulator's inpatient visits never touch, so each is a stay."""
    visits = read(folder, "visit_occurrence").query("visit_concept_id in (9201, 262)")
    rows = visits.sort_values("visit_start_datetime").rename(
        columns={"visit_start_date": "admitted", "visit_end_date": "discharged"}
    )
    rows["next"] = rows.groupby("person_id").admitted.shift(-1)
    rows["earlier"] = rows.groupby("person_id").cumcount()
    for table in ("person", "death", "observation_period"):
        rows = rows.merge(read(folder, table), on="person_id", how="left")
    icu = read(folder, "visit_detail").query("visit_detail_concept_id == 32037")
    rows["icu_date"] = rows.visit_occurrence_id.map(icu.groupby("visit_occurrence_id").visit_detail_start_date.min())
    rows["age"] = (rows.admitted - rows.birth_datetime).dt.days / 365.25
    rows["history"] = (rows.admitted - rows.observation_period_start_date).dt.days
    rows["length"] = (rows.discharged - rows.admitted).dt.days
    rows["died"] = rows.death_date.between(rows.admitted, rows.discharged)
    rows["year"] = rows.admitted.dt.year
    return rows


def cohort(folder):
    """Labels by the study's rules, from the tables alone, with the true risks beside them."""
    rows = stays(folder).query("age >= 18 and length > 0 and visit_type_concept_id != 32220")
    gap = (rows.next - rows.discharged).dt.days
    followed = rows.discharged <= rows.discharged.max() - 30 * ONE_DAY
    tasks = {
        "mortality": (rows.admitted, rows.died, rows.length > 0),
        "long_stay": (rows.admitted, rows.length >= 7, rows.length > 0),
        "icu": (rows.admitted, rows.icu_date > rows.admitted, rows.icu_date != rows.admitted),
        "readmission": (rows.discharged, gap.between(1, 30), ~rows.died & (gap != 0) & followed),
    }
    base = rows[["person_id", "visit_occurrence_id", "year", "age"]].rename(columns={"person_id": "subject_id"})
    labels = pd.concat(
        base.assign(task=task, prediction_time=day + ONE_DAY - pd.Timedelta(microseconds=1), label=label)[kept]
        for task, (day, label, kept) in tasks.items()
    )
    return labels.merge(read(folder, "true_risk"), how="left", validate="one_to_one")


def excess(rows):
    """Observed minus expected outcomes, in standard deviations."""
    return (rows.label - rows.risk).sum() / np.sqrt((rows.risk * (1 - rows.risk)).sum())


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    return export(tmp_path_factory.mktemp("steady"), shifts=())


@pytest.fixture(scope="module")
def shifted(tmp_path_factory):
    return export(tmp_path_factory.mktemp("shifted"), prevalence=4, fatal_code=True)


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    return export(tmp_path_factory.mktemp("demo"), patients=6000, days=15, codes=10, prevalence=4, shifts=())


def test_tables_follow_the_specification(demo):
    if "EHRSHIFT_TEST_DATA" not in os.environ:
        pytest.skip("EHRSHIFT_TEST_DATA does not name the folder that holds cdm_spec")
    path = Path(os.environ["EHRSHIFT_TEST_DATA"], "cdm_spec", "OMOP_CDMv5.4_Field_Level.csv")
    spec = pd.read_csv(path, encoding="latin1")
    types = {"integer": "int64", "float": "double", "date": "date32", "datetime": "timestamp", "varchar": "string"}
    names = {file.stem for file in demo.glob("*.parquet")} - {"true_risk"}
    assert len(names) == 14
    known = read(demo, "concept").concept_id
    for name in names:
        table, fields = pq.read_table(demo / f"{name}.parquet"), spec[spec.cdmTableName.str.lower() == name]
        assert len(table) > 0
        assert table.column_names == fields.cdmFieldName.tolist()
        for field, column in zip(fields.itertuples(), table.columns, strict=True):
            assert str(column.type).startswith(types[field.cdmDatatype.lower().split("(")[0]]), field.cdmFieldName
            assert field.isRequired != "Yes" or column.null_count == 0, field.cdmFieldName
            assert field.isPrimaryKey != "Yes" or len(column.unique()) == len(column), field.cdmFieldName
            if field.cdmFieldName.endswith("concept_id"):
                assert np.isin(column.drop_null().unique(), known).all(), field.cdmFieldName


@pytest.mark.parametrize("format", FORMATS)
def test_the_same_settings_give_the_same_bytes(tmp_path, format):
    def contents(name, seed):
        folder = export(tmp_path / name, patients=50, seed=seed, format=format)
        return {file.name: file.read_bytes() for file in folder.iterdir()}

    first = contents("first", 1)
    assert first == contents("again", 1)
    assert first[f"measurement.{format}"] != contents("other", 2)[f"measurement.{format}"]


def test_formats_hold_the_same_rows(tmp_path):
    expected = read(export(tmp_path / "parquet", patients=50), "measurement")
    for format in ("csv", "csv.gz"):
        folder = export(tmp_path / format, patients=50, format=format)
        rows = pd.read_csv(folder / f"measurement.{format}", parse_dates=["measurement_datetime"])
        columns = ["measurement_id", "measurement_datetime", "value_as_number", "range_low"]
        pd.testing.assert_frame_equal(rows[columns], expected[columns], check_dtype=False)
        assert pd.read_csv(folder / f"cdm_source.{format}").cdm_source_name.tolist() == ["ehrshift simulator"]


def test_one_patient_without_a_stay_makes_an_export(tmp_path):
    counts = [len(read(export(tmp_path / str(seed), patients=1, seed=seed), "visit_detail")) for seed in range(8)]
    assert min(counts) == 0 < max(counts)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("patients", 0),
        ("patients", 2.5),
        ("seed", -1),
        ("days", float("nan")),
        ("codes", "many"),
        ("prevalence", 0),
        ("shifts", ("recode",)),
        ("shifts", "recoding"),
        ("format", "tsv"),
    ],
)
def test_a_bad_setting_is_named_with_its_value(field, value):
    with pytest.raises(InputError) as error:
        Simulation(**{"patients": 10, field: value})
    assert f"{field} is {value!r}: " in str(error.value)


def test_existing_files_are_left_alone(tmp_path):
    (tmp_path / "person.csv").write_text("real")
    for out in (tmp_path, tmp_path / "person.csv"):
        with pytest.raises(InputError, match="new or empty folder"):
            simulate(Simulation(patients=5), out)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["real"]


def test_size_and_skew(tmp_path, demo):
    written = []
    simulate(Simulation(patients=1200, format="parquet"), tmp_path, written.append)
    assert len(written) > 1
    assert sum(written) == len(read(tmp_path, "person")) == 1200
    for folder, days, codes in ((tmp_path, 39, 26), (demo, 15, 10)):
        rows = events(folder)
        per_day = rows.groupby(["person_id", rows.time.dt.floor("D")]).size()
        per_patient = per_day.groupby("person_id").size()
        assert per_patient.mean() == pytest.approx(days, rel=0.06)
        assert per_day.mean() == pytest.approx(codes, rel=0.03)
        assert per_patient.max() > 10 * per_patient.median()
        assert per_patient.median() < 0.8 * days
        use = rows.concept.value_counts()
        assert len(use) > 3000
        assert use.iloc[: len(use) // 10].sum() > 0.5 * len(rows)


def test_every_attrition_rule_has_work(steady):
    rows = stays(steady)
    assert len(rows) / 20_000 == pytest.approx(2, abs=0.3)
    assert 0.1 < 1 - rows.person_id.nunique() / 20_000 < 0.4
    assert rows.earlier.max() > 10
    still_in = rows.visit_type_concept_id == 32220
    for rule in (
        rows.age < 18,
        rows.length == 0,
        still_in,
        rows.icu_date == rows.admitted,
        rows.next == rows.discharged,
    ):
        assert 0 < rule.mean() < 0.06


def test_records_are_consistent(shifted):
    rows = stays(shifted)
    assert not (rows.groupby("person_id").visit_start_datetime.shift(-1) <= rows.visit_end_datetime).any()
    assert rows.died.equals(rows.discharged_to_concept_id == 4216643)
    codes = events(shifted).merge(read(shifted, "visit_occurrence"), how="left")
    assert codes.time.between(codes.visit_start_datetime, codes.visit_end_datetime).all()
    assert not (codes.time > codes.person_id.map(read(shifted, "death").set_index("person_id").death_datetime)).any()
    assert codes.time.max().year == 2021
    billed = codes.table.isin(["condition_occurrence", "procedure_occurrence"]) & codes.visit_concept_id.isin(
        [9201, 262]
    )
    assert billed.equals(codes.type == 32821)
    assert (codes.time == codes.visit_start_datetime)[billed].all()


def test_the_hierarchy_is_a_full_closure(shifted):
    rows = read(shifted, "concept_ancestor").set_axis(["up", "down", "levels", "most"], axis=1)
    made_up = read(shifted, "concept").query("concept_id > 2_000_000_000").concept_id
    edges = rows.query("levels == 1")[["up", "down"]]
    reached = pd.DataFrame({"up": made_up, "down": made_up})
    for levels in range(5):
        assert set(reached.itertuples(index=False)) == set(
            rows[rows.levels == levels][["up", "down"]].itertuples(False)
        )
        assert reached.empty == (levels == 4)
        reached = edges.rename(columns={"down": "via"}).merge(reached.rename(columns={"up": "via"}))[["up", "down"]]
    assert edges.down.value_counts().max() == 2


@pytest.mark.parametrize("name", ["steady", "shifted"])
def test_labels_are_calibrated_draws_from_the_true_risk(request, name):
    rows = cohort(request.getfixturevalue(name))
    assert rows.risk.between(0, 1).all()
    for task, own in rows.groupby("task"):
        # Five bands of risk, each expecting the same number of outcomes.
        own = own.sort_values("risk")
        bands = own.groupby(pd.cut(own.risk.cumsum(), 5, labels=False))
        last_days = own[own.prediction_time > own.prediction_time.max() - 10 * ONE_DAY]
        for part in (own, last_days, *dict(list(bands)).values(), *dict(list(own.groupby(own.year // 4))).values()):
            assert len(part) < 50 or abs(excess(part)) < 3.7, task


def test_prevalence_and_discrimination(steady, shifted):
    expected = {
        "mortality": (0.02, 0.85, 0.92),
        "long_stay": (0.2, 0.77, 0.83),
        "icu": (0.03, 0.85, 0.92),
        "readmission": (0.05, 0.74, 0.81),
    }
    raised = cohort(shifted).query("year <= 2012").groupby("task").label.mean()
    for task, rows in cohort(steady).groupby("task"):
        prevalence, low, high = expected[task]
        assert rows.label.mean() == pytest.approx(prevalence, rel=0.2)
        assert low < roc_auc_score(rows.label, rows.risk) < high
        assert (raised[task] > 2 * prevalence) == (task != "long_stay")


@pytest.mark.parametrize("task", TASKS)
def test_visible_codes_inform_but_only_bills_add_to_the_true_risk(demo, task):
    rows = cohort(demo).query("task == @task").reset_index(drop=True)
    codes = rows.reset_index().merge(events(demo), on="visit_occurrence_id").query("time <= prediction_time")
    family = read(demo, "concept_ancestor").query("min_levels_of_separation == 1")
    codes["family"] = codes.concept.map(family.groupby("descendant_concept_id").ancestor_concept_id.min())
    train, test = rows.subject_id % 2 == 0, rows.subject_id % 2 == 1
    truth = roc_auc_score(rows.label[test], rows.risk[test])

    def auroc(seen, *more):
        counts = seen.groupby(["index", "family"]).size().unstack(fill_value=0).reindex(rows.index, fill_value=0)
        inputs = np.column_stack([np.log1p(counts), *more])
        model = LogisticRegression(C=0.05, max_iter=500).fit(inputs[train], rows.label[train])
        return roc_auc_score(rows.label[test], model.decision_function(inputs[test]))

    logit = np.log((rows.risk + 1e-9) / (1 - rows.risk))
    visible = codes if task == "readmission" else codes.query("type != 32821")
    assert truth - 0.1 < auroc(visible) < truth
    assert auroc(visible, logit) < truth + 0.003
    if task != "readmission":
        assert auroc(codes, logit) > truth + 0.003


def test_the_fatal_code_marks_deaths(steady, shifted):
    fatal = planted(shifted)["fatal_concept_id"]
    rows = stays(shifted)
    coded = read(shifted, "condition_occurrence").query("condition_concept_id == @fatal").visit_occurrence_id
    share = rows.visit_occurrence_id.isin(coded).groupby(rows.died).mean()
    assert share[True] > 0.8
    assert share[False] < 0.003
    assert fatal not in read(steady, "condition_occurrence").condition_concept_id.to_numpy()


def test_recoding_swaps_codes_for_siblings_in_october_2015(shifted):
    retired, new = planted(shifted)["retired_concept_ids"], planted(shifted)["new_concept_ids"]
    codes = events(shifted)
    assert str(codes.time[codes.concept.isin(retired)].max().date()) == "2015-09-30"
    assert str(codes.time[codes.concept.isin(new)].min().date()) == "2015-10-01"
    assert codes.query("table == 'drug_exposure' and time >= '2016'").concept.isin(new).mean() > 0.3
    edges = read(shifted, "concept_ancestor").query("min_levels_of_separation == 1")
    parents = edges.groupby("descendant_concept_id").ancestor_concept_id.agg(frozenset)
    assert parents[retired].tolist() == parents[new].tolist()


@pytest.mark.parametrize("shift", SHIFTS)
def test_a_shift_shows_alone(tmp_path, shift):
    export(tmp_path, patients=10_000, shifts=(shift,))
    rows, drugs = stays(tmp_path), read(tmp_path, "drug_exposure")
    early, late = rows.query("2009 <= year <= 2012"), rows.query("year in (2018, 2019, 2021)")
    icu = read(tmp_path, "true_risk").query("task == 'icu'")
    icu_risk = icu.groupby(icu.prediction_time.dt.year).risk.mean()
    old = drugs.drug_exposure_start_date < "2013"
    shown = {
        "recoding": drugs.drug_concept_id[~old].isin(drugs.drug_concept_id[old]).mean() < 0.9,
        "case_mix": late.age.mean() > early.age.mean() + 3,
        "discharge_practice": late.length.mean() < 0.88 * early.length.mean(),
        "icu_surge": icu_risk[2020] > 1.7 * icu_risk[[2019, 2021]].mean(),
    }
    assert [name for name in SHIFTS if shown[name]] == [shift]


def test_without_shifts_every_year_is_alike(steady):
    rows = stays(steady).query("year >= 2009")
    assert rows.year.value_counts().to_numpy() == pytest.approx(np.full(13, len(rows) / 13), rel=0.1)
    rows = rows.assign(icu=rows.icu_date.notna(), readmitted=(rows.next - rows.discharged).dt.days <= 30)
    for column in ("age", "history", "earlier", "length", "died", "icu", "readmitted"):
        deviation = rows[column] - rows[column].mean()
        for period in (rows.year, (rows.year - 2009) // 4):
            # Summed by patient first, because one patient's stays are alike.
            by_patient = deviation.groupby([period, rows.person_id]).sum()
            z = by_patient.groupby(level=0).sum() / np.sqrt((by_patient**2).groupby(level=0).sum())
            assert z.abs().max() < 3.7, column
