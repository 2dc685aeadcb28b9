"""The MEDS reader: which files hold events and codes, and what is taken from them."""

from collections.abc import Iterable, Mapping, Sequence

import pandas as pd
import pyarrow as pa

from ...errors import InputError
from ..settings import DataSettings, Notation
from ..sql import script
from . import layouts
from .billing import VOCABULARIES
from .files.schema import Column, Schema
from .omop import INPATIENT_CARE
from .reader import Links, Reader, Tables

_OMOP_UNITS = ("unit_concept_id", "unit_source_value")
_UNITS = ("unit", "units", *_OMOP_UNITS, "unit_name", "unit_of_measure", "value_unit", "valueuom", "uom")


def schemas(settings: DataSettings) -> Mapping[str, Schema]:
    extra = {"race": settings.meds.race_column, "ethnicity": settings.meds.ethnicity_column}
    columns = {
        "subject_id": Column("integer", ("subject_id", "patient_id")),
        "time": Column("time"),
        "code": Column("text"),
        "value": Column("number", ("numeric_value",)),
        "text": Column("text", ("text_value",)),
        "stop": Column("time", ("end",)),
        "unit": Column("text", _UNITS),
        "visit_id": Column("text", ("visit_id", "hadm_id", "visit_occurrence_id", "admission_id", "encounter_id")),
        "icu_id": Column("text", ("icustay_id", "icu_stay_id", "patientunitstayid")),
        "destination": Column("text", ("discharge_location", "discharge_disposition", "discharged_to")),
        # In a conversion, the table or the vocabulary that the row came from.
        "origin": Column("text", ("table", "table_name", "omop_table", "source_table", "vocabulary_id")),
        # No header is in capitals once it is normalised, so an unset column matches nothing.
        **{name: Column("text", (source.lower() if source else "UNSET",)) for name, source in extra.items()},
    }
    required = ["subject_id", "time", "code", *(name for name, source in extra.items() if source)]
    return {"data": Schema(columns, tuple((name,) for name in required))}


def links(vocabulary: Tables, codes: pd.Index, notation: Notation) -> Links:
    known = pd.DataFrame({"code": [], "description": [], "parent_codes": []}, dtype=object)
    for file in vocabulary.get("codes", ()):
        try:
            known = pd.concat([known, file.place.read_frame().filter(known.columns)])
        except (pa.ArrowInvalid, OSError) as error:
            raise InputError(f"{file.place} cannot be read: {error}. Export it again, or remove it.") from None
    known = known.dropna(subset="code")
    parents = known[["code", "parent_codes"]].explode("parent_codes").dropna().set_axis(["child", "parent"], axis=1)
    labels = known.dropna(subset="description").drop_duplicates("code").set_index("code").description
    return Links(parents.astype("str").query("parent != ''"), pd.Series(dtype="str"), labels.astype("str"))


def meanings(vocabulary: Tables, inpatient: Sequence[str], notation: Notation) -> Mapping[str, Iterable[object]]:
    """A code with a parent in ICD, CPT, HCPCS or DRG is a billing code, however it is spelt."""
    parents = links(vocabulary, pd.Index([]), notation).parents
    return {"billing": parents.child[parents.parent.str.contains(VOCABULARIES)]}


READER = Reader(
    "MEDS",
    "a MEDS export (a folder with data/*.parquet)",
    "data",
    layouts.meds_tables,
    schemas,
    lambda settings: script("meds"),
    links,
    # Conversions from OMOP name a visit by its concept's code, id or name.
    inpatient=(
        "HOSPITAL_ADMISSION",
        *(f"Visit/{name}" for name in ("IP", "ERIP", 9201, 262, *INPATIENT_CARE, "Inpatient Visit", "Intensive Care")),
        "Visit/Emergency Room and Inpatient Visit",
        *(f"CMS Place of Service/{name}" for name in (21, 8717, "Inpatient Hospital")),
    ),
    icu=("ICU_ADMISSION",),
    meanings=meanings,
    icu_in_events=True,
)
