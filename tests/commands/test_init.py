"""Whatever `init` writes runs, keeps what it was told, and holds nothing of a few patients."""

import pandas as pd
import pytest
import yaml

import exports
import inline
from ehrshift import api
from ehrshift.errors import InputError

PEOPLE = range(120)


def hospital(folder, *visits, **tables):
    """One stay a patient, in 2010 to 2013. Every third is long, and nobody dies."""
    stays = [
        f"{n},{n},9201,{2010 + n % 4}-03-01 10:00,{2010 + n % 4}-03-{4 + 9 * (n % 3 == 0):02} 10:00" for n in PEOPLE
    ]
    return exports.omop(folder, person=[f"{n},1950" for n in PEOPLE], visit_occurrence=[*stays, *visits], **tables)


def init(folder, *overrides):
    """The file's text and settings, once they have run as far as the features."""
    text = api.init(folder, folder.parent / "study.yaml", overrides=overrides, quiet=True)
    settings = yaml.safe_load(text)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder.parent)
        run = inline.run(settings, "out", "models=count_lr", until="encoders")
    assert not [note for note in run.notes if "is skipped" in note]
    return text, settings


def test_only_tasks_that_can_be_fitted_are_proposed(tmp_path):
    text, settings = init(hospital(tmp_path / "x"))
    assert settings["tasks"] == ["long_stay"]
    assert "Left out: mortality, because its training rows in 2010-2011 all have one label." in text


def test_what_is_set_is_kept(tmp_path):
    folder = hospital(tmp_path / "x", death=[f"{n},{2010 + n % 4}-03-04" for n in PEOPLE[::5]])
    _, settings = init(folder, "tasks=[mortality]", "seed=3", "report.min_cell=20", "years={id: 2010, ood: 2013}")
    assert (settings["tasks"], settings["seed"], settings["report"]) == (["mortality"], 3, {"min_cell": 20})
    assert settings["years"] == {"id": 2010, "ood": [2013]}


def test_nothing_is_written_where_nothing_would_run(tmp_path):
    with pytest.raises(InputError, match=r"(?s)No task can be fitted.*mortality: its training rows"):
        init(hospital(tmp_path / "x"), "tasks=[mortality]")
    assert not (tmp_path / "study.yaml").exists()


def test_overnight_visits_that_are_a_small_part_of_their_concept(tmp_path):
    claims = [f"{n % 120},{n + 200},0,2009-01-01,2009-01-{1 + (n % 20 == 0):02}" for n in range(5000)]
    _, settings = init(hospital(tmp_path / "x", *claims))
    assert settings["cohort"]["inpatient"] == [9201, 262, 8717]


def test_text_of_a_few_patients_stays_out_and_their_icu_care_still_counts(tmp_path):
    units = dict.fromkeys(PEOPLE[:30], "MICU") | {30: '"MICU bed 4, JANE ROE"', 31: "ROE_ICU"}
    units |= dict.fromkeys(PEOPLE[40:80], "ICU step-down")
    care = [f"{n},0,{2010 + n % 4}-03-03 10:00,,,{unit}" for n, unit in units.items()]
    folder = hospital(tmp_path / "x")
    (folder / "visit_detail.csv").write_text("\n".join([exports.HEADERS["visit_detail"], *care]))
    text, _ = init(folder)
    assert "ROE" not in text
    assert pd.read_parquet(tmp_path / "out/cohort.parquet").query("task == 'icu'").label.sum() == 31


def test_rare_meds_codes_stay_out(tmp_path):
    rows = [(n, "1950-01-01", "MEDS_BIRTH") for n in PEOPLE] + [(0, "2010-03-02", "ICU admission, per JANE ROE")] * 20
    for n in PEOPLE:
        rows.append((n, f"{2010 + n % 4}-03-01", f"HOSPITAL_ADMISSION//{'URGENT' if n else 'JANE ROE'}"))
        rows.append((n, f"{2010 + n % 4}-03-{4 + 9 * (n % 3 == 0):02}", "HOSPITAL_DISCHARGE"))
    text, _ = init(exports.meds(tmp_path / "x", rows))
    assert ("URGENT" in text, "ROE" in text) == (True, False)


def test_label_files_are_checked(tmp_path):
    folder = hospital(tmp_path / "x")
    (folder / "labels").mkdir()
    for name, header, label in (
        ("t2d_7d", "patient_id,prediction_time,value", lambda n: n % 3 == 0),
        ("cancer", "subject_id,prediction_time,label", lambda n: n % 3 == 0),
        ("never", "subject_id,prediction_time,label", lambda n: False),
        ("broken", "subject_id,prediction_time,label", lambda n: "JANE ROE"),
    ):
        rows = [f"{n},{2010 + n % 4}-03-02,{label(n)}" for n in PEOPLE]
        (folder / f"labels/{name}.csv").write_text("\n".join([header, *rows]))
    text, settings = init(folder)
    assert {task["name"]: task["horizon"] for task in settings["tasks"][1:]} == {"cancer": 180, "t2d_7d": 7}
    assert text.count("CHECK the horizon") == 2
    assert ("Left out: broken" in text, "Left out: never" in text, "ROE" in text) == (True, True, False)
