"""When each event becomes available, and what becomes of every row."""

import meds
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import exports
from ehrshift.data.sources.ontology import code_labels
from ehrshift.errors import InputError

STAY = "1,10,9201,2018-03-01 14:00,2018-03-10 11:00"
DISCHARGE = "2018-03-10 11:00"


@pytest.mark.parametrize(
    ("visits", "condition", "expected"),
    [
        pytest.param([STAY], "2018-03-01 14:00,10", DISCHARGE, id="linked, at the start of a nine-day stay"),
        pytest.param([STAY], "2018-02-20 09:00,10", DISCHARGE, id="linked, dated before the stay"),
        pytest.param([STAY], "2018-03-04 09:00", DISCHARGE, id="dated inside"),
        pytest.param([STAY], "2018-03-01 09:00", DISCHARGE, id="earlier on the admission day"),
        pytest.param([STAY], "2018-03-04 09:00,99", DISCHARGE, id="a visit id that matches no visit"),
        pytest.param([STAY], "2018-03-12 09:00,10", "2018-03-12 09:00", id="linked, dated after discharge"),
        pytest.param([STAY], "2018-02-28 09:00", "2018-02-28 09:00", id="the day before"),
        pytest.param([STAY], "2018-03-11", "2018-03-11 23:59", id="the day after, with no time"),
        pytest.param(
            [STAY, "1,9,9203,2018-02-28 20:00,2018-03-01 13:00"],
            "2018-02-28 20:00,9",
            DISCHARGE,
            id="an emergency visit that led to it",
        ),
        pytest.param(
            [STAY, "1,9,9203,2018-02-20 20:00,2018-02-20 23:00"],
            "2018-02-20 20:00,9",
            "2018-02-20 20:00",
            id="one that did not",
        ),
        pytest.param(
            [STAY, "1,11,262,2018-03-10 11:00,2018-03-15 09:00"],
            "2018-03-01 14:00,10",
            "2018-03-15 09:00",
            id="a transfer",
        ),
        pytest.param(
            [STAY, "1,11,262,2018-03-10 20:00,2018-03-15 09:00"],
            "2018-03-10 11:00,10",
            DISCHARGE,
            id="a second stay that day",
        ),
        pytest.param(
            ["1,10,9201,2018-03-01,2018-03-10"], "2018-03-01,10", "2018-03-10 23:59", id="a discharge with no time"
        ),
        pytest.param(["1,10,9201,2018-03-01 14:00,"], "2018-03-01 14:00,10", None, id="no discharge yet"),
        pytest.param(
            [STAY, "1,9,9203,2018-03-10 20:00,2018-03-11 02:00", "1,11,9201,2018-03-11 02:00,2018-03-15 09:00"],
            "2018-03-10 11:00",
            DISCHARGE,
            id="a return that night",
        ),
        pytest.param(
            [STAY, "1,9,9203,2018-03-10 20:00,2018-03-11 02:00", "1,11,9201,2018-03-11 02:00,2018-03-15 09:00"],
            "2018-03-10 20:00",
            "2018-03-15 09:00",
            id="the return's own code",
        ),
        pytest.param([STAY + ",32220"], "2018-03-04 09:00", None, id="still a patient"),
        pytest.param(["1,10,9201,2018-03-01 14:00,9999-12-31"], "2018-03-04 09:00", None, id="an end that never comes"),
        pytest.param(
            ["1,8,9201,2010-01-01 14:00,", STAY], "2018-05-01 09:00", "2018-05-01 09:00", id="an old stay with no end"
        ),
    ],
)
def test_when_a_diagnosis_is_available(visits, condition, expected, tmp_path):
    folder = exports.omop(tmp_path / "x", visit_occurrence=visits, condition_occurrence=[f"1,5,{condition}"])
    assert exports.available(folder).get("CONDITION//5") == expected


def test_what_counts_as_billing_in_omop(tmp_path):
    at = "2018-03-02 08:00"
    folder = exports.omop(
        tmp_path / "x",
        visit_occurrence=[STAY],
        condition_occurrence=[f"1,1,{at},10,32817", f"1,2,{at},10,32840"],
        drug_exposure=[f"1,3,{at},10,32838", f"1,4,{at},10,32821", "1,5,2018-03-02 00:00:00", f"1,6,{at},10,32823"],
    )
    timely = exports.available(folder, data={"timely_types": 32840})
    assert timely == {
        "CONDITION//1": DISCHARGE,
        "CONDITION//2": at,
        "DRUG//3": at,
        "DRUG//4": DISCHARGE,
        "DRUG//5": "2018-03-02 23:59",
        "DRUG//6": DISCHARGE,
    }
    assert exports.source(folder).table("moves").values.tolist() == [["billing", 4], ["undated", 1]]
    assert set(exports.available(folder, data={"availability": "recorded"}).values()) == {at, "2018-03-02 23:59"}


@pytest.mark.parametrize(
    ("codes", "expected"), [("standard", ["1", "4", "SOURCE//abc"]), ("source", ["2", "4", "SOURCE//abc"])]
)
def test_which_concept_is_the_code(codes, expected, tmp_path):
    rows = ["1,1,2018-01-01,,,2,x", "1,0,2018-01-02,,,4,x", "1,0,2018-01-03,,,0,abc"]
    found = exports.available(exports.omop(tmp_path / "x", condition_occurrence=rows), data={"codes": codes})
    assert list(found) == [f"CONDITION//{code}" for code in expected]


def test_every_row_is_accounted_for(tmp_path):
    folder = exports.omop(
        tmp_path / "x",
        person=["1,1950,6,15", "1,1951,6,15", "2"],
        visit_occurrence=[STAY, STAY, "3,11,9201,2018-03-01,2018-03-05", "1,12,9201,,"],
        death=["1,2019-05-01", "1,2019-04-01", "3,2019-04-01"],
        condition_occurrence=[
            "1,5,2018-03-02,10",
            "1,5,2018-03-02,10",
            "3,5,2018-01-01",
            "1,5,1949-01-01",
            "1,0,2018-01-01",
            "1,5,",
            ",5,2018-01-01",
        ],
    )
    found = exports.source(folder)
    assert exports.dropped(found) == {
        ("person", "a second row for one person"): 1,
        ("visit_occurrence", "no such person"): 1,
        ("visit_occurrence", "no date"): 1,
        ("death", "no such person"): 1,
        **{
            ("condition_occurrence", why): 1
            for why in ("no such person", "before birth", "no code", "no date", "no patient id")
        },
        ("persons", "several dates of death: the earliest counts"): 1,
        ("persons", "no date of birth"): 1,
    }
    totals = found.table("accounting").query("outcome != 'noted'").pivot_table("rows", "table", "outcome", "sum")
    assert totals.read.to_dict() == {"condition_occurrence": 7, "death": 3, "person": 3, "visit_occurrence": 4}
    assert (totals.read == totals.kept + totals.dropped).all()
    assert len(exports.events(folder)) == 2
    assert str(found.events.shard(0, "persons.parquet").read_frame().death[0].date()) == "2019-04-01"


PERSON = [(1, None, "GENDER//F"), (1, "1950-06-15", "MEDS_BIRTH")]
ADMITTED = [(1, "2018-03-01 14:00", "HOSPITAL_ADMISSION//URGENT"), (1, DISCHARGE, "HOSPITAL_DISCHARGE//HOME")]


def test_what_counts_as_billing_in_meds(tmp_path):
    billed = ["PROCEDURE//ICD//9//9672", "ICD10PCS/5A1955Z", "ICD9Proc/96.72", "CPT4/99213", "HCPCS//x", "DRG//APR//1"]
    timely = ["LAB//50912//mg/dL", "PROCEDURE//START//225792", "DEVICE//ICD", "LAB//ICDH//U"]
    folder = exports.meds(tmp_path / "x", PERSON + ADMITTED + [(1, "2018-03-01", code) for code in billed + timely])
    found = exports.available(folder)
    assert [found[code] for code in billed + timely] == [DISCHARGE] * len(billed) + ["2018-03-01 23:59"] * len(timely)


def test_conditions_and_procedures_converted_from_omop_wait_as_they_do_there(tmp_path):
    origins = {"SNOMED/1": "condition", "SNOMED/2": "procedure", "SNOMED/3": "measurement", "LOINC/4": None}
    rows = [(1, "2018-03-01 15:00", code, None, table) for code, table in origins.items()]
    found = exports.available(exports.meds(tmp_path / "x", PERSON + ADMITTED + rows, extra=["table"]))
    assert [found[code] for code in origins] == [DISCHARGE] * 2 + ["2018-03-01 15:00"] * 2


def test_the_layouts_of_meds_give_one_cohort(tmp_path):
    death = [(1, "2018-03-10", "MEDS_DEATH//IN_HOSPITAL")]
    own_event = exports.meds(tmp_path / "a", PERSON + ADMITTED + death)
    column = exports.meds(
        tmp_path / "b", [*PERSON, (1, "2018-03-01 14:00", "Visit/IP", None, DISCHARGE), *death], extra=["end"]
    )
    exports.meds(tmp_path / "c", PERSON + ADMITTED[:1], "train/0.parquet")
    nested = exports.meds(tmp_path / "c", ADMITTED[1:] + death, "held_out/0.parquet")
    first, *others = (
        exports.cohort(folder, tasks=["mortality", "long_stay"])[0] for folder in (own_event, column, nested)
    )
    assert first[["label", "age", "sex"]].values.tolist() == [[True, 67, "F"]] * 2
    for other in others:
        pd.testing.assert_frame_equal(other, first)
    assert not exports.events(own_event).code.str.startswith("MEDS_").any(), "birth and death are no inputs"


def test_a_missing_discharge_does_not_join_two_stays(tmp_path):
    folder = exports.meds(tmp_path / "x", [*PERSON, (1, "2017-01-01 10:00", "HOSPITAL_ADMISSION"), *ADMITTED])
    rows, removed, _ = exports.cohort(folder, tasks=["long_stay"])
    assert [str(time.date()) for time in rows.prediction_time] == ["2018-03-01"]
    assert removed == {("all", "no discharge yet"): 1}


def test_an_export_cut_inside_stays_pairs_the_whole_ones(tmp_path):
    cut = [(1, "2017-01-01 10:00", "HOSPITAL_DISCHARGE"), *ADMITTED, (1, "2019-01-01 10:00", "HOSPITAL_ADMISSION")]
    rows, removed, _ = exports.cohort(exports.meds(tmp_path / "x", PERSON + cut), tasks=["long_stay"])
    assert (list(rows.year), removed) == ([2018], {("all", "no discharge yet"): 1})


@pytest.mark.parametrize("end", [None, DISCHARGE])
def test_a_died_discharge_is_a_death(end, tmp_path):
    rows = [*PERSON, (*ADMITTED[0], None, end), (1, DISCHARGE, "HOSPITAL_DISCHARGE//DIED")]
    assert list(exports.cohort(exports.meds(tmp_path / "x", rows, extra=["end"]), tasks=["mortality"])[0].label) == [
        True
    ]


def test_race_in_a_column_is_known_from_its_event_on(tmp_path):
    folder = exports.meds(tmp_path / "x", [*PERSON, (*ADMITTED[0], None, "ASIAN"), ADMITTED[1]], extra=["Race"])
    named = {"data": {"meds": {"race_column": "Race"}}}
    assert exports.available(folder, **named)["RACE//ASIAN"] == "2018-03-01 14:00"
    assert exports.cohort(folder, **named)[0].race[0] == "ASIAN"
    assert exports.cohort(folder)[0].race[0] == "unknown"
    with pytest.raises(InputError, match="no column ethnic"):
        exports.events(folder, data={"meds": {"ethnicity_column": "ethnic"}})


def test_files_in_the_meds_package_s_own_schemas_are_read(tmp_path):
    def write(name, schema, **columns):
        (tmp_path / "x" / name).parent.mkdir(parents=True, exist_ok=True)
        table = pa.Table.from_pandas(pd.DataFrame(columns), preserve_index=False)
        pq.write_table(schema.align(table), tmp_path / "x" / name)

    times = pd.to_datetime(["1950-01-01 00:00", "2018-01-01 10:00", "2018-01-01 11:00", "2019-01-01 00:00"])
    codes = [meds.birth_code, "A", "B", meds.death_code]
    write(
        f"{meds.data_subdirectory}/0.parquet",
        meds.DataSchema,
        subject_id=1,
        time=times,
        code=codes,
        numeric_value=[None, 2.5, None, None],
        text_value=[None, None, "pos", None],
    )
    write(
        meds.code_metadata_filepath,
        meds.CodeMetadataSchema,
        code=["A"],
        description=["Sodium"],
        parent_codes=[["LOINC/1"]],
    )
    write("labels.parquet", meds.LabelSchema, subject_id=[1], prediction_time=times[2:3], boolean_value=[True])

    found = exports.events(tmp_path / "x")
    assert (list(found.code), found.value[0], found.text[1]) == (["A", "B"], 2.5, "pos")
    source = exports.source(tmp_path / "x")
    assert (code_labels(source.ontology).to_dict(), source.ontology.facts["coverage"]) == ({"A": "Sodium"}, 0.5)
    rows, _, _ = exports.cohort(
        tmp_path / "x", tasks=[{"name": "t", "labels": tmp_path / "x/labels.parquet", "horizon": 1}]
    )
    assert rows[["label", "age"]].values.tolist() == [[True, 68]]
