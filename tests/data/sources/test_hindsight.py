"""What was recorded with hindsight waits, whichever table or converter it came through."""

import pandas as pd
import pytest

import exports
from ehrshift.errors import InputError

ADMISSION, DISCHARGE = "2018-03-01 14:00", "2018-03-10 11:00"
STAY = f"1,10,9201,{ADMISSION},{DISCHARGE}"
PERSON = [(1, "1950-06-15", "MEDS_BIRTH")]
ADMITTED = [(1, ADMISSION, "HOSPITAL_ADMISSION"), (1, DISCHARGE, "HOSPITAL_DISCHARGE")]

CONCEPTS = ["501,,ICD10CM", "502,,HCPCS", "503,,CPT4", "504,,DRG", "505,,site_obs_drgcodes", "506,,LOINC", "507,,NDC"]
# table, columns, whether it waits
OMOP = [
    ("observation", {"concept_id": 4296248, "value_as_string": "SEPTICEMIA, EXPIRED"}, True),
    *(("observation", {"source_concept_id": concept}, True) for concept in (501, 502, 503, 504, 505)),
    ("observation", {"value_as_concept_id": 504}, True),
    ("measurement", {"source_concept_id": 503, "value_as_number": 1}, True),
    ("drug_exposure", {"source_concept_id": 502}, True),
    ("device_exposure", {"source_concept_id": 502}, True),
    *(("observation", {"source_value": text}, True) for text in ("Z51.5", "Z515", "V66.7", "V667", "Z66", "W19XXXA")),
    *(("observation", {"source_value": text}, True) for text in ("799.02", "7981", "1123F", "ICD10:Z66")),
    ("observation", {"source_value": "MS-DRG", "value_as_number": 871}, True),
    *(("observation", {"source_value": text}, True) for text in ("4280", "96.72", "5A1955Z", "z51.5 Palliative care")),
    *(("observation", {"value_as_string": text}, True) for text in ("Z51.5", "DRG 871 EXPIRED")),
    ("drug_exposure", {"source_value": "J2270"}, True),
    *(("drug_exposure", {"source_value": text}, False) for text in ("M1234", "DRG00123")),
    ("measurement", {"source_value": "L1234", "value_as_concept_id": 9191}, False),
    ("measurement", {"source_concept_id": 506, "source_value": "2951-2", "value_as_number": 140}, False),
    ("measurement", {"source_value": "50912"}, False),
    ("measurement", {"source_value": "B12", "value_as_number": 300}, False),
    ("measurement", {"source_value": "90039", "value_source_value": "no growth"}, False),
    ("observation", {"source_value": "smoker"}, False),
    *(
        ("drug_exposure", {"source_value": text, "source_concept_id": 507}, False)
        for text in ("D5W", "B01AC06", "8745")
    ),
]


def clinical(folder, rows):
    """Each row gets a concept of its own, 1000 onward, unless it names one."""
    tables = {}
    for number, (table, columns) in enumerate(rows):
        stem = table.partition("_")[0]
        when = f"{table}_start" if table.endswith("exposure") else stem
        columns = {"concept_id": 1000 + number, "type_concept_id": 32817, f"{when}_datetime": ADMISSION, **columns}
        named = {f"{stem}_{k}" if k.startswith(("concept", "source", "type")) else k: v for k, v in columns.items()}
        tables.setdefault(table, []).append({"person_id": 1, **named})
    for table, own in tables.items():
        exports.table(folder, table, *own)
    return [f"{table.partition('_')[0].upper()}//{c.get('concept_id', 1000 + n)}" for n, (table, c) in enumerate(rows)]


def test_what_came_from_a_billing_code_waits_in_any_omop_table(tmp_path):
    folder = exports.omop(tmp_path / "x", visit_occurrence=[STAY], concept=CONCEPTS)
    codes = clinical(folder, [row[:2] for row in OMOP])
    found = exports.available(folder)
    assert [row for row, code in zip(OMOP, codes, strict=True) if (found[code] == DISCHARGE) != row[2]] == []
    assert set(found.values()) == {ADMISSION, DISCHARGE}


def test_settings_hold_more_and_less(tmp_path):
    folder = exports.omop(tmp_path / "x", visit_occurrence=[STAY])
    rows = [("observation", {"source_value": text}) for text in ("outcome of stay", "smoker", "Z66", "Z51.5")]
    codes = clinical(folder, rows)
    found = exports.available(folder, data={"billing": ["^outcome", "OBSERVATION//1001"], "timely": "^Z66$"})
    assert [found[code] for code in codes] == [DISCHARGE, DISCHARGE, ADMISSION, DISCHARGE]
    with pytest.raises(InputError, match=r"data.billing.*regular expression"):
        exports.available(folder, data={"billing": "(?!x)"})


WAITING = [
    "DIAGNOSIS//Z51.5", "Diagnoses/Z515", "diagnosis_Z515", "DX:Z51.5", "dx-Z515", "DIAG//V66.7", "PrimaryDiagnosis//1",
    "Diagnose//Z51", "HOSP//DISCHARGE_DIAGNOSIS//x", "CONDITION//432867", "PROCEDURE//96.72", "PROC_9672", "px/9672",
    "DRG871", "MSDRG/871", "APR-DRG//720//4", "drg_code=871", "ICD10CM:Z51.5", "ICD10_Z515", "icd-10-gm|Z51.5",
    "ICD9Proc/96.72", "OPCS4//X70", "CPT:99291", "Z51.5", "Z515", "799.02", "SNOMED/321042", "SNOMED//321042//start",
    "EHR//ICD10CM:Z51.5", "HOSP//DIAGNOSIS_Z515", "BILL//DRG_871", "PROBLEM//Z51.5", "PrimaryDx//1", "DiagCode//1",
    "http://hl7.org/fhir/sid/icd-10-cm#Z51.5", "ICDDiag//1", "Diagnóstico//1", "CIE10//Z51", "SURGERY//1", "SCT/1",
    "OBS//SNOMED/1", "Z66", "S06X0A", "z51.5", "96.72", "5A1955Z",
]  # fmt: skip
TIMELY = [
    "LAB//PROCALCITONIN", "MEDICATION//Procardia", "LAB//pre-procedure_glucose", "DIAGNOSTIC_REPORT//x", "DEVICE//ICD",
    "LAB//ICDH//U", "LOINC/2951-2", "ADMISSION_SOURCE//PROCEDURE_SITE", "PROCEDURE//START//225792", "VITAL//SpO2",
    "TRANSFER_TO//admit//Surgery/Trauma",
    "DRUG//insulin", "MDC_ECG_HEART_RATE", "SECOND_OPINION", "CONDUCTIVITY//1", "DROPS//eye",
]  # fmt: skip
RESULTS = ["SNOMED/2", "B12", "LAB//Skin Condition//score", "VITAL//Pre-procedure BP//mmHg"]


def test_meds_codes_that_say_diagnosis_procedure_or_drg_wait_however_they_are_spelt(tmp_path):
    rows = [(1, ADMISSION, code) for code in [*WAITING, *TIMELY, "LOCAL//17"]] + [
        (1, ADMISSION, code, 1.5) for code in RESULTS
    ]
    rows += [(1, ADMISSION, "DRG//871", 1.5), (1, ADMISSION, "NOTE", None, "ICD10CM/Z51.5")]
    folder = exports.meds(tmp_path / "x", PERSON + ADMITTED + rows, extra=["text_value"])
    (folder / "metadata").mkdir()
    parents = {"code": ["LOCAL//17", "VITAL//SpO2"], "parent_codes": [["ICD10CM/Z51.5"], ["LOINC/59408-5"]]}
    pd.DataFrame(parents).to_parquet(folder / "metadata/codes.parquet")
    found = exports.available(folder)
    assert [code for code in [*WAITING, "LOCAL//17", "DRG//871", "NOTE"] if found[code] != DISCHARGE] == []
    assert [code for code in [*TIMELY, *RESULTS] if found[code] != ADMISSION] == []


@pytest.mark.parametrize("visit", ["Visit//9201", "Visit//IP", "Visit//Inpatient Visit"])
def test_the_omop_meds_converter_s_output(visit, tmp_path):
    rows = [
        (1, "2018-02-28 20:00", "Visit//9203//start", None, "visit_occurrence", 9),
        (1, "2018-03-01 13:00", "Visit//9203//end", None, "visit_occurrence", 9),
        (1, "2018-02-28 20:00", "LOCAL//1//start", None, "condition_occurrence", 9),
        (1, ADMISSION, f"{visit}//start", None, "visit_occurrence", 10),
        (1, DISCHARGE, f"{visit}//end", None, "visit_occurrence", 10),
        (1, "2018-02-20 10:00", "LOCAL//2//start", None, "condition_occurrence", 10),
        (1, ADMISSION, "LOCAL//3//start", 4, "condition_era"),
        (1, ADMISSION, "RxNorm//4//start", 9, "drug_era"),
        (1, ADMISSION, "SNOMED//5", 1, "measurement", 10),
        (1, "2018-03-10", "Type//32828//end", None, "observation_period"),
    ]
    folder = exports.meds(tmp_path / "x", PERSON + rows, extra=["table_name", "visit_occurrence_id"])
    found = exports.available(folder)
    assert [found[f"LOCAL//{n}//start"] for n in (1, 2, 3)] == [DISCHARGE] * 3
    assert found["SNOMED//5"] == ADMISSION
    assert "Type//32828//end" not in found, "the end of a record would tell that no readmission follows"
    assert list(exports.events(folder).dropna(subset="value").code) == ["SNOMED//5"], "an era counts what is to come"
    assert list(exports.cohort(folder, tasks="long_stay")[0].label) == [True]


def stay_as(admission, discharge, person=1):
    return [(person, ADMISSION, admission), (person, ADMISSION, "ICD10CM/Z51.5"), (person, DISCHARGE, discharge)]


@pytest.mark.parametrize(
    ("rows", "extra", "settings", "named"),
    [
        (stay_as("ADMISSION", "DISCHARGE"), [], {}, "ADMISSION: 1, DISCHARGE: 1"),
        (stay_as("ENCOUNTER//INPATIENT//START", "x"), [], {}, "ENCOUNTER//INPATIENT: 1"),
        (stay_as("ICU_ADMISSION//MICU", "ICU_OUT"), [], {}, "ICU_ADMISSION: 1"),
        (stay_as("ADT//A01", "ADT//A03"), [], {}, "ADT: 2"),
        (ADMITTED + stay_as("ENCOUNTER//IMP//START", "ENCOUNTER//IMP//END", person=2), [], {}, "ENCOUNTER: 2"),
        (stay_as("ADMISSION", "DISCHARGE"), [], {"inpatient": "ADMISSION"}, "DISCHARGE: 1"),
        (stay_as("ADMISSION", "DISCHARGE"), [], {"inpatient": "ADMISION"}, "ADMISSION: 1"),
        (ADMITTED + stay_as("Admit", "Out", person=2), [], {}, "Admit: 1"),
        ([(1, ADMISSION, "SEJOUR/1", None, DISCHARGE), (1, ADMISSION, "ICD10CM/Z51.5")], ["end"], {}, "SEJOUR: 1"),
        ([(*row, None, 7) for row in stay_as("A", "B")], ["hadm_id"], {}, "share a visit id: 1"),
    ],
)
def test_stays_that_the_study_does_not_recognise_stop_it(rows, extra, settings, named, tmp_path):
    folder = exports.meds(tmp_path / "x", PERSON + rows, extra=extra)
    with pytest.raises(InputError, match=rf"{named}.*cohort.inpatient.*data.meds.discharge"):
        exports.source(folder, cohort=settings)
    assert exports.available(folder, cohort={"inpatient": []})["ICD10CM/Z51.5"] == ADMISSION


def test_the_settings_that_the_refusal_names_settle_it(tmp_path):
    folder = exports.meds(tmp_path / "x", PERSON + stay_as("ADMISSION", "DISCHARGE"))
    found = exports.available(folder, cohort={"inpatient": "ADMISSION"}, data={"meds": {"discharge": "DISCHARGE"}})
    assert found["ICD10CM/Z51.5"] == DISCHARGE


@pytest.mark.parametrize(
    "codes",
    [
        ["ICU_ADMISSION"],
        *(
            ["ICD10CM/J06.9", code]
            for code in ("OUTPATIENT_VISIT", "ENCOUNTER", "PREADMISSION_TESTING", "SYMPTOM//nasal discharge")
        ),
    ],
)
def test_an_export_that_needs_or_shows_no_stay_is_read(codes, tmp_path):
    found = exports.available(exports.meds(tmp_path / "x", PERSON + [(1, ADMISSION, code) for code in codes]))
    assert set(found.values()) == {ADMISSION}


def test_codes_of_the_visit_that_led_to_a_stay_wait_for_it(tmp_path):
    arrival = "2018-02-27 10:00"
    rows = [(1, arrival, "ED_REGISTRATION"), (1, arrival, "ICD10CM/Z51.5"), (1, ADMISSION, "ED_OUT")]
    assert exports.available(exports.meds(tmp_path / "x", PERSON + ADMITTED + rows))["ICD10CM/Z51.5"] == DISCHARGE
    visits = [STAY, f"1,9,9202,{arrival},{ADMISSION}"]
    folder = exports.omop(tmp_path / "y", visit_occurrence=visits, condition_occurrence=[f"1,5,{arrival}"])
    assert exports.available(folder) == {"CONDITION//5": DISCHARGE}


def test_a_code_waits_for_an_overnight_visit_that_is_no_stay(tmp_path):
    visits = [STAY, "1,11,581385,2019-01-01 10:00,2019-01-03 10:00", "1,12,9202,2019-05-01 10:00,2019-05-09 10:00"]
    conditions = ["1,5,2019-01-01 10:00,11", "1,6,2019-05-01 10:00,12"]
    found = exports.available(exports.omop(tmp_path / "x", visit_occurrence=visits, condition_occurrence=conditions))
    assert found == {"CONDITION//5": "2019-01-03 10:00", "CONDITION//6": "2019-05-01 10:00"}


ICU = "2018-03-04 09:00"


def test_icu_charting_in_meds_waits_for_that_icu_stay(tmp_path):
    rows = [
        (1, ICU, "ICU_ADMISSION//MICU", None, 77),
        (1, ADMISSION, "LAB//226512//kg", 80, 77),
        (1, ADMISSION, "CHART//any", 80, 77),
        (1, "2018-03-05 09:00", "CHART//later", 80, 77),
        (1, ADMISSION, "LAB//226730//cm", 180),
        (1, ADMISSION, "LAB//50912//mg/dL", 1),
    ]
    found = exports.available(exports.meds(tmp_path / "x", PERSON + ADMITTED + rows, extra=["icustay_id"]))
    assert [found[row[2]] for row in rows[1:]] == [ICU, ICU, "2018-03-05 09:00", DISCHARGE, ADMISSION]


def test_an_id_of_the_whole_stay_holds_nothing_since_its_absence_would_foretell_the_icu(tmp_path):
    rows = [(*row, None, 77) for row in [*ADMITTED, (1, ADMISSION, "LAB//1"), (1, ICU, "ICU_ADMISSION")]]
    assert exports.available(exports.meds(tmp_path / "x", PERSON + rows, extra=["icustay_id"]))["LAB//1"] == ADMISSION


def test_icu_charting_in_omop_waits_for_its_unit_or_else_the_discharge(tmp_path):
    folder = exports.omop(tmp_path / "x", visit_occurrence=[STAY])
    exports.table(folder, "visit_detail", {"person_id": 1, "visit_detail_id": 77, "visit_detail_start_datetime": ICU})
    rows = [{"visit_detail_id": 77}, {"source_value": "226512"}, {"source_value": "50912"}]
    codes = clinical(folder, [("measurement", {"value_as_number": 80, **row}) for row in rows])
    assert [exports.available(folder)[code] for code in codes] == [ICU, DISCHARGE, ADMISSION]


@pytest.mark.parametrize(
    ("time", "seen"), [("02 23:00:00 UTC", "03 23:59"), ("03 08:00", "03 08:00"), ("04 01:00", "04 01:00")]
)
def test_nothing_happens_before_its_own_date(time, seen, tmp_path):
    folder = exports.omop(tmp_path / "x")
    (code,) = clinical(
        folder, [("measurement", {"measurement_date": "2010-02-03", "measurement_datetime": f"2010-02-{time}"})]
    )
    exports.table(folder, "death", {"person_id": 1, "death_date": "2010-02-03", "death_datetime": f"2010-02-{time}"})
    assert exports.available(folder)[code] == f"2010-02-{seen}"
    assert str(exports.source(folder).events.shard(0, "persons.parquet").read_frame().death[0].date()) == "2010-02-03"


def test_a_code_of_the_admission_s_date_waits_although_its_time_is_on_the_next_day(tmp_path):
    folder = exports.omop(tmp_path / "x", condition_occurrence=["1,5,2018-03-01"])
    times = {
        "visit_start_date": "2018-03-01",
        "visit_start_datetime": "2018-03-02 01:00",
        "visit_end_datetime": DISCHARGE,
    }
    exports.table(folder, "visit_occurrence", {"person_id": 1, "visit_concept_id": 9201, **times})
    assert exports.available(folder)["CONDITION//5"] == DISCHARGE
