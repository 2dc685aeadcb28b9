"""The MEDS reader: which files hold events and codes, and what is taken from them."""

from collections.abc import Mapping

import pandas as pd
import pyarrow as pa

from ..errors import InputError
from . import layouts
from .files import Column, Schema
from .reader import Links, Reader, Tables
from .settings import DataSettings, Notation
from .sql import script


def schemas(settings: DataSettings) -> Mapping[str, Schema]:
    extra = {"race": settings.meds.race_column, "ethnicity": settings.meds.ethnicity_column}
    columns = {
        "subject_id": Column("integer", ("subject_id", "patient_id")),
        "time": Column("time"),
        "code": Column("text"),
        "value": Column("number", ("numeric_value",)),
        "text": Column("text", ("text_value",)),
        "stop": Column("time", ("end",)),
        "visit_id": Column("text", ("visit_id", "hadm_id")),
        "origin": Column("text", ("table",)),  # in a conversion from OMOP, the table that the row came from
        # No header is in capitals once it is normalised, so an unset column matches nothing.
        **{name: Column("text", (source.lower() if source else "UNSET",)) for name, source in extra.items()},
    }
    required = ["subject_id", "time", "code", *(name for name, source in extra.items() if source)]
    return {"data": Schema(columns, tuple((name,) for name in required))}


def _script(settings: DataSettings) -> str:
    return script("meds")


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


READER = Reader(
    "MEDS",
    "a MEDS export (a folder with data/*.parquet)",
    "data",
    layouts.meds_tables,
    schemas,
    _script,
    links,
    inpatient=("HOSPITAL_ADMISSION", "Visit/IP", "Visit/ERIP", "CMS Place of Service/21"),
    icu=("ICU_ADMISSION",),
)
