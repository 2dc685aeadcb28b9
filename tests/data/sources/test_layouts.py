"""A file that may hold a table's rows is read, or stops the run by name; other files do neither."""

import json
import os
import shutil
import zipfile

import pandas as pd
import pytest

import exports
from ehrshift.data.settings import DataSettings, Notation
from ehrshift.data.sources import export, omop
from ehrshift.data.sources.export import find_export
from ehrshift.data.sources.files import listing
from ehrshift.data.sources.files.listing import list_files
from ehrshift.data.sources.files.reading import read
from ehrshift.errors import InputError
from ehrshift.runtime.store import Place, digest

LABELS = "patient_id,prediction_time,value\n1,2018-01-01,1\n"
EVENTS = [(1, "2018-01-01", "A")]


def dead(*ids):
    return "person_id,death_date\n" + "".join(f"{number},2018-01-01\n" for number in ids)


def unloaded(number):
    return f"{number}|2018-01-01|||||\n"


def log(**actions):
    return "".join(json.dumps({action: file}) + "\n" for action, file in actions.items())


def fill(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict):
            with zipfile.ZipFile(path, "w") as archive:
                for member, text in content.items():
                    archive.writestr(member, text)
        elif isinstance(content, pd.DataFrame):
            content.to_parquet(path)
        else:
            path.write_text(content)
    return folder


def found(folder):
    return find_export(DataSettings(str(folder)))


def deaths(folder):
    schema = omop.schemas(DataSettings(""))["death"]
    batches = read(found(folder).tables.get("death", ()), schema, Notation())
    rows = [row for batch in batches for row in batch.to_pylist()]
    assert all(str(row["start_date"]) == "2018-01-01 00:00:00" for row in rows)
    return sorted(row["subject_id"] for row in rows)


@pytest.fixture
def folder(tmp_path):
    return exports.omop(tmp_path / "omop")


FIRST, SECOND = (f"death/_delta_log/{number:020}.json" for number in (0, 1))
OVERWRITTEN = {"death/a b.csv": dead(8, 9), "death/c.csv": dead(1, 2), FIRST: log(add={"path": "a%20b.csv"})}
READ = {
    "ssms": {"death.rpt": dead(1, 2)},
    "sql developer": {"DEATH_DATA_TABLE.csv": dead(1, 2)},
    "redshift": {"death/0000_part_00": unloaded(1), "death/0001_part_00": unloaded(2), "death/manifest": "{}"},
    "redshift, with a prefix": {"death0000_part_00": unloaded(1), "death0001_part_00": unloaded(2)},
    "bigquery": {"death000000000000": dead(1), "death000000000001": dead(2)},
    "parquet with no suffix": {"death/000000_0": pd.DataFrame({"person_id": [1, 2], "death_date": "2018-01-01"})},
    "a zipped part": {"death/a.csv": dead(1), "death/b.csv.zip": {"b.csv": dead(2)}},
    "a zip of tables": {"more.zip": {"death.csv": dead(1, 2), "cost.csv": "a,b\n"}},
    "parts named in several ways": {"death/death_1.csv": dead(1), "death/_late.tsv": dead(2)},
    "a date in the path": {"death/death_date=2018-01-01/0.parquet": pd.DataFrame({"person_id": [1, 2]})},
    "an id in the path": {f"death/person_id={n}/_day=1/0.csv": "death_date,a\n2018-01-01,1\n" for n in (1, 2)},
    "delta": {**OVERWRITTEN, SECOND: log(add={"path": "c.csv"}, remove={"path": "a%20b.csv"})},
    "databricks": {
        "death/part-0-tid-11-a.csv": dead(8, 9),
        "death/part-0-tid-22-a.csv": dead(1, 2),
        "death/_started_22": "",
        "death/_committed_22": '{"added": ["part-0-tid-22-a.csv"], "removed": ["part-0-tid-11-a.csv"]}',
    },
    "a finished write": {"death/0.csv": dead(1, 2), "death/_SUCCESS": "", "death/_temporary/0/0.csv": dead(9)},
}
STOPS = {
    "death_backup.csv": ({"death.csv": dead(1), "death_backup.csv": dead(2)}, "looks like the table death"),
    "death (copy).csv": ({"death.csv": dead(1), "death (copy).csv": dead(1)}, "looks like the table death"),
    "death_late/0_1": ({"death.csv": dead(1), "death_late/0_1": unloaded(2)}, "looks like the table death"),
    "tblDeathDates.csv": ({"tblDeathDates.csv": "pid,dod\n1,2018-01-01\n"}, "looks like the table death"),
    "mortality.csv": ({"mortality.csv": dead(1)}, "looks like the table death"),
    "visits.csv": ({"visits.csv": "a,b\n1,2\n"}, "looks like the table visit_occurrence"),
    "concept.xpt": ({"concept.xpt": "x"}, "is in a format that is not read"),
    "death.sas7bdat": ({"death.sas7bdat": "x"}, "is in a format that is not read"),
    "death.sql": ({"death.sql": "INSERT INTO death VALUES (1);"}, "is in a format that is not read"),
    "death/b.json": ({"death/a.csv": dead(1), "death/b.json": "{}"}, "is in a format that is not read"),
    "person.csv.001": ({"person.csv.001": "1,1950"}, "is a piece of a file that was split"),
    "death/a.csv": ({"death/a.csv": dead(1), "death/a - Copy.csv": dead(1)}, "look like two copies"),
    "_old/death.csv": ({"death.csv": dead(1), "_old/death.csv": dead(2)}, "and .* both look like the table death"),
    "death/c.csv": (
        {"death/c.csv": dead(1), FIRST: log(add={"path": "c.csv", "deletionVector": {"cardinality": 1}})},
        "is part of a Delta table .it has deletion vectors.*current rows",
    ),
    "death/d.csv": ({"death/d.csv": dead(1), SECOND: log(add={"path": "d.csv"})}, ".*does not reach back"),
    "death/data/0.csv": ({"death/data/0.csv": dead(1), "death/metadata/v1.metadata.json": "{}"}, ".*Iceberg.*current"),
    "death/0.csv": ({"death/0.csv": dead(1), "death/.hoodie/hoodie.properties": ""}, ".*Hudi.*current rows"),
    "death/_temporary/0/0.csv": ({"death/_temporary/0/0.csv": dead(1)}, "belongs to a write that has not finished"),
    "death/p-tid-3-a.csv": ({"death/p-tid-3-a.csv": dead(1), "death/_started_3": ""}, "belongs to a write"),
}
BESIDE = {
    "notes": dict.fromkeys(
        ("README.txt", "death_notes.pdf", "death.csv.md5", "SHA256SUMS.txt", ".death.csv.crc", "death.sql"), "x"
    ),
    "other tables": dict.fromkeys(
        ("drug_era.csv", "CONCEPT_CPT4.csv", "drug_strength.xpt", "condition_era/0.orc", "source_to_concept_map.csv"),
        "concept_id,concept_name\n",
    ),
    "another table's log": {"cost/0.parquet": "x", "cost/.hoodie/hoodie.properties": ""},
    "a staging table": {"stem_table.csv": "person_id,start_date,verbatim_end_date\n"},
    "offsets": {"person_offsets.csv": "person_id,years\n1,5\n", "patients.csv": "subject_id,anchor_year\n1,2150\n"},
    "labels": dict.fromkeys(("labels/death.csv", "Tasks/death/0.csv", "study/death.csv", "death_30d.csv"), LABELS),
    "scores": {"drug_scores.csv": "subject_id,prediction_time,probability\n"},
    "results": {"r/.delivered.json": "{}", "r/store/simulation/1/omop/person.csv": "x", "r/death.csv": dead(9)},
    "results of a failed run": {f"r/store/events/{'a' * 20}/00000.persons.parquet": "x"},
    "results at the top": {".delivered.json": "{}", "models/death/count_lr/features.parquet": "x"},
    "a saved model": {"death_model/head.safetensors": "x", "death_model/features.parquet": "x"},
}


@pytest.mark.parametrize("case", READ)
def test_the_current_rows_are_read(case, folder):
    assert deaths(fill(folder, READ[case])) == [1, 2]


@pytest.mark.parametrize("name", STOPS)
def test_a_file_that_is_not_read_stops_the_run(name, folder):
    files, message = STOPS[name]
    with pytest.raises(InputError, match=message) as refusal:
        found(fill(folder, files))
    assert str(folder / name) in str(refusal.value)


@pytest.mark.parametrize("case", BESIDE)
def test_other_files_change_nothing(case, folder):
    before = found(fill(folder, {"death.csv": dead(1)}))
    assert found(fill(folder, BESIDE[case])) == before


def test_an_export_in_a_zip_archive_and_beside_it(folder):
    fill(folder, {"death.csv": dead(1, 2)})
    archive = shutil.make_archive(folder, "zip", folder)
    assert deaths(archive) == [1, 2]
    shutil.move(archive, folder)
    assert deaths(folder) == [1, 2]


def test_a_conversion_to_meds_with_its_stages(tmp_path):
    cohort = exports.meds(tmp_path / "MEDS_cohort", EVENTS, "train/0.parquet")
    stages = ("pre_MEDS/person", "shard_events/person/[0-9)", "convert_to_sharded_events/train/0/person")
    fill(cohort, {f"{name}.parquet": pd.DataFrame({"person_id": [1]}) for name in stages})
    exports.omop(tmp_path / "raw_input")
    assert [file.name for file in found(cohort).tables["data"]] == ["data/train/0.parquet"]
    for wrong in (tmp_path, cohort / "data", cohort / "data/train"):
        with pytest.raises(InputError, match=f"Name the folder.*: {cohort}/?$"):
            found(wrong)
    fill(cohort, {"metadata/dataset.json": "{}", "data/held_out/0.csv": ""})
    assert found(cohort).reader.name == "MEDS"
    with pytest.raises(InputError, match=r"data/train/1\.feather is in a format that is not read"):
        found(fill(cohort, {"data/train/1.feather": "x"}))


def test_omop_in_a_folder_named_data_or_above_its_conversion(tmp_path):
    assert found(exports.omop(tmp_path / "a/data").parent).reader is omop.READER
    exports.meds(tmp_path / "b/meds", EVENTS)
    assert found(exports.omop(tmp_path / "b")).reader is omop.READER


def test_labels_count_by_content_alone(tmp_path):
    fill(tmp_path, {"7day/labels.csv": LABELS, "30day/labels.csv": LABELS[:-2] + "0\n", "moved/labels.csv": LABELS})
    for name in ("7day", "30day"):
        os.utime(tmp_path / name / "labels.csv", (1, 1))
    week, month, moved = (
        digest(list_files(Place.of(tmp_path / name / "labels.csv"), "labels")) for name in ("7day", "30day", "moved")
    )
    assert week == moved != month


@pytest.mark.parametrize(("budget", "ids"), [(1000, (1, 9, 3)), (0, (9, 2, 3)), (0, (1, 2, 9))])
def test_a_table_replaced_by_one_of_equal_size_and_time(budget, ids, folder, monkeypatch):
    monkeypatch.setattr(export, "TABLE_BYTES", budget)
    monkeypatch.setattr(listing, "END_BYTES", 22)

    def key(ids):
        os.utime(fill(folder, {"death.csv": dead(*ids)}) / "death.csv", (1, 1))
        return digest(found(folder).tables)

    assert key((1, 2, 3)) == key((1, 2, 3)) != key(ids)
