"""The simulated world as rows of OMOP tables, cut at the last day. Dates are in days and datetimes in seconds."""

from typing import Any

import numpy as np

from . import concepts
from .columns import Array, Columns, select, stack
from .timing import HOUR, LAST_DAY, LAST_TIME, SECONDS_A_DAY, day_of

Rows = dict[str, Any]  # an array, masked where null, or one value for all rows

INPATIENT, OUTPATIENT, EMERGENCY, EMERGENCY_AND_INPATIENT, ICU = 9201, 9202, 9203, 262, 32037
EHR, BILLING, STILL_PATIENT, HOME, DIED, CDM_VERSION = 32817, 32821, 32220, 8536, 4216643, 756265
SEXES = {8507: "Male", 8532: "Female"}
RACES = {8527: "White", 8515: "Asian", 8516: "Black or African American", 0: "No matching concept"}
ETHNICITIES = {38003564: "Not Hispanic or Latino", 38003563: "Hispanic or Latino"}
STANDARD_CONCEPTS = {
    "Gender": SEXES,
    "Race": {concept: name for concept, name in RACES.items() if concept},
    "Ethnicity": ETHNICITIES,
    "Visit": {
        INPATIENT: "Inpatient Visit",
        OUTPATIENT: "Outpatient Visit",
        EMERGENCY: "Emergency Room Visit",
        EMERGENCY_AND_INPATIENT: "Emergency Room and Inpatient Visit",
        ICU: "Intensive Care",
        HOME: "Home",
    },
    "Type Concept": {EHR: "EHR", BILLING: "EHR billing record", STILL_PATIENT: "Still patient"},
    "Observation": {DIED: "Patient died"},
    "Metadata": {0: RACES[0], CDM_VERSION: "OMOP CDM Version 5.4.0"},
}
# For each domain of the vocabulary: its table, and the prefix of its time columns.
EVENT_TABLES = (
    ("condition_occurrence", "condition_start"),
    ("procedure_occurrence", "procedure"),
    ("drug_exposure", "drug_exposure_start"),
    ("measurement", "measurement"),
    ("observation", "observation"),
    ("device_exposure", "device_exposure_start"),
)


def reference_tables(recoding: bool) -> dict[str, Rows]:
    made_up, ancestors = concepts.concepts(recoding)
    standard = [(domain, *concept) for domain, names in STANDARD_CONCEPTS.items() for concept in names.items()]
    domain, ids, names = map(np.array, zip(*standard, strict=True))
    borrowed = {
        "concept_id": ids,
        "concept_name": names,
        "domain_id": domain,
        "concept_class_id": domain,
        "concept_code": ids.astype(str),
        "valid_start_date": np.zeros_like(ids),
        "valid_end_date": np.full_like(ids, day_of(2099, 12, 31)),
    }
    concept = stack([borrowed, made_up])
    return {
        "concept": {
            **concept,
            "vocabulary_id": np.concatenate([domain, np.full(len(made_up["concept_id"]), "Simulated")]),
            "standard_concept": np.ma.array(np.full(len(concept["concept_id"]), "S"), mask=concept["concept_id"] == 0),
        },
        "concept_ancestor": ancestors,
        "cdm_source": {
            "cdm_source_name": np.array(["ehrshift simulator"]),
            "cdm_source_abbreviation": "synthetic",
            "cdm_holder": "ehrshift",
            "source_description": "Synthetic records of patients who do not exist",
            "source_release_date": LAST_DAY,
            "cdm_release_date": LAST_DAY,
            "cdm_version": "5.4",
            "cdm_version_concept_id": CDM_VERSION,
            "vocabulary_version": "made up",
        },
    }


def person_tables(patients: Columns, stays: Columns, person: Array, rng: np.random.Generator) -> dict[str, Rows]:
    count = len(person)
    # Observation outlasts the last discharge by 30 days, so a death at home cuts no readmission window short.
    end = patients["exit"].copy()
    np.maximum.at(end, stays["patient"], stays["discharge"] // SECONDS_A_DAY + 31)
    dies = rng.random(count) < 0.04 * np.exp(0.7 * patients["constitution"])
    end_time = end * SECONDS_A_DAY + 12 * HOUR
    fatal = select(stays, stays["died"])
    dies[fatal["patient"]], end_time[fatal["patient"]] = True, fatal["discharge"]
    dies &= end_time <= LAST_TIME

    birth = patients["birth"].astype("datetime64[D]")
    month = birth.astype("datetime64[M]")
    return {
        "person": {
            "person_id": person,
            "gender_concept_id": rng.choice(list(SEXES), count),
            "year_of_birth": 1970 + month.astype(np.int64) // 12,
            "month_of_birth": 1 + month.astype(np.int64) % 12,
            "day_of_birth": 1 + (birth - month).astype(np.int64),
            "birth_datetime": patients["birth"] * SECONDS_A_DAY,
            "race_concept_id": rng.choice(list(RACES), count, p=[0.55, 0.18, 0.12, 0.15]),
            "ethnicity_concept_id": rng.choice(list(ETHNICITIES), count, p=[0.8, 0.2]),
        },
        "observation_period": {
            "person_id": person,
            "observation_period_start_date": patients["entry"],
            "observation_period_end_date": np.minimum(end_time // SECONDS_A_DAY, LAST_DAY),
            "period_type_concept_id": EHR,
        },
        "death": {"person_id": person[dies], **_when("death", end_time[dies]), "death_type_concept_id": EHR},
    }


def visit_tables(
    stays: Columns, clinic: Columns, person: Array, first_visit: int, rng: np.random.Generator
) -> dict[str, Rows]:
    """Visit ids run through the stays, the outpatient visits, and then the emergency visits that led to a stay."""
    admission, discharge, icu = stays["admission"], stays["discharge"], stays["icu"]
    combined = stays["emergency"] & (rng.random(len(icu)) < 0.3)
    led = select(stays, stays["emergency"] & ~combined)
    walk_in = rng.random(len(clinic["start"])) < 0.05
    arrival = led["admission"] - rng.integers(HOUR, 3 * HOUR, len(led["admission"]))
    concept = [
        np.where(combined, EMERGENCY_AND_INPATIENT, INPATIENT),
        np.where(walk_in, EMERGENCY, OUTPATIENT),
        np.full(len(arrival), EMERGENCY),
    ]
    end = np.concatenate([discharge, clinic["end"], led["admission"]])
    destination = np.zeros(len(end), np.int64)
    destination[: len(icu)] = np.where(stays["died"], DIED, HOME) * (discharge <= LAST_TIME)

    # Each stay is ward, ICU, ward, as (stays, 3); the parts that take no time are dropped.
    icu_start, icu_end = np.where(icu, stays["icu_start"], discharge), np.where(icu, stays["icu_end"], discharge)
    edges = np.column_stack([admission, icu_start, icu_end, discharge])
    stay, part = np.nonzero((edges[:, :-1] < edges[:, 1:]) & (edges[:, :-1] <= LAST_TIME))
    return {
        "visit_occurrence": {
            "visit_occurrence_id": first_visit + np.arange(len(end)),
            "person_id": person[np.concatenate([stays["patient"], clinic["patient"], led["patient"]])],
            "visit_concept_id": np.concatenate(concept),
            **_when("visit_start", np.concatenate([admission, clinic["start"], arrival])),
            **_when("visit_end", np.minimum(end, LAST_TIME)),
            "visit_type_concept_id": np.where(end <= LAST_TIME, EHR, STILL_PATIENT),
            "discharged_to_concept_id": np.ma.masked_equal(destination, 0),
        },
        "visit_detail": {
            "person_id": person[stays["patient"][stay]],
            "visit_detail_concept_id": np.where(part == 1, ICU, INPATIENT),
            **_when("visit_detail_start", edges[stay, part]),
            **_when("visit_detail_end", np.minimum(edges[stay, part + 1], LAST_TIME)),
            "visit_detail_type_concept_id": EHR,
            "visit_detail_source_value": np.where(part == 1, "ICU", "Ward"),
            "visit_occurrence_id": first_visit + stay,
        },
    }


def event_tables(events: Columns, person: Array, first_visit: int) -> dict[str, Rows]:
    leaves = concepts.leaves()
    domains = leaves.domain[events["leaf"]]
    tables = {}
    for index, (table, prefix) in enumerate(EVENT_TABLES):
        domain, own = concepts.DOMAINS[index].lower(), select(events, np.flatnonzero(domains == index))
        rows: Rows = {
            "person_id": person[own["patient"]],
            f"{domain}_concept_id": own["concept"],
            **_when(prefix, own["time"]),
            f"{domain}_type_concept_id": np.where(own["billed"], BILLING, EHR),
            "visit_occurrence_id": first_visit + own["visit"],
        }
        if domain == "drug":
            rows["drug_exposure_end_date"] = own["time"] // SECONDS_A_DAY
        if domain == "measurement":
            leaf = own["leaf"]
            rows["value_as_number"] = (leaves.centre[leaf] * np.exp(leaves.spread[leaf] * own["z"])).round(2)
            for column, z in (("range_low", -1.3), ("range_high", 1.3)):
                limit = (leaves.centre * np.exp(leaves.spread * z)).round(1)
                rows[column] = np.ma.array(limit[leaf], mask=~leaves.has_range[leaf])
        tables[table] = rows
    return tables


def true_risks(stays: Columns, person: Array) -> Columns:
    """A row for each task that a finished overnight stay can join. Times are in microseconds."""
    finished = (stays["length"] > 0) & (stays["discharge"] <= LAST_TIME)
    tasks = (
        ("mortality", "admission", finished),
        ("long_stay", "admission", finished),
        ("icu", "admission", finished & ~stays["icu_at_once"]),
        ("readmission", "discharge", finished & ~stays["died"]),
    )
    return stack(
        [
            {
                "subject_id": person[stays["patient"][rows]],
                "task": np.full(rows.sum(), task),
                "prediction_time": (stays[moment][rows] // SECONDS_A_DAY + 1) * SECONDS_A_DAY * 1_000_000 - 1,
                "risk": stays[f"{task}_risk"][rows],
            }
            for task, moment, rows in tasks
        ]
    )


def _when(prefix: str, time: Array) -> Columns:
    return {f"{prefix}_date": time // SECONDS_A_DAY, f"{prefix}_datetime": time}
