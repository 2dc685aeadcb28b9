"""The study file's settings for data, cohort and features."""

from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Literal

import pyarrow as pa
import pyarrow.compute as pc
from pydantic import AfterValidator, BeforeValidator, Field

from ..runtime.capacity import Count
from .sources.billing import CHARTED, MEDS_CODES

MAX_EVENTS_A_PATIENT = 10_000_000
MAX_CONTEXT = 50_000
MAX_NODES = 1_000_000
LONGEST_STAY = 365  # days; a longer visit has a stray date
# The data settings that belong to a model, not to files.
READING = ("availability", "codes", "billing", "timely", "timely_types", "meds")


def listed(value: object) -> object:
    """Let one value stand for a list of one."""
    return value if isinstance(value, list | tuple) else [value]


def _pattern(text: str) -> str:
    try:
        pc.match_substring_regex([""], text)  # RE2, as DuckDB will read it
    except pa.ArrowInvalid as error:
        raise ValueError(str(error)) from None
    return text


def _zone(name: str) -> str:
    try:
        pc.local_timestamp(pa.scalar(0, pa.timestamp("s", name)))
    except pa.ArrowInvalid:
        raise ValueError("write a zone of the IANA database, such as America/New_York") from None
    return name


Patterns = Annotated[tuple[Annotated[str, AfterValidator(_pattern)], ...], BeforeValidator(listed)]
Concepts = Annotated[tuple[int, ...], BeforeValidator(listed)]
Texts = Annotated[tuple[str, ...], BeforeValidator(listed)]


@dataclass(frozen=True)
class Notation:
    """How text files write what cannot be told from the text itself."""

    date_format: tuple[str, ...] = ()
    decimal: str = "."
    timezone: str | None = None


@dataclass(frozen=True)
class MedsCodes:
    """What marks things in MEDS data. A name matches that code, and every code that continues it with `//`."""

    discharge: Texts = ("HOSPITAL_DISCHARGE",)
    emergency: Texts = ("ED_REGISTRATION", "Visit/ER", "Visit/9203", "Visit/Emergency Room Visit")
    billing: Patterns = MEDS_CODES
    race_column: str | None = None
    ethnicity_column: str | None = None


@dataclass(frozen=True)
class DataSettings:
    path: str
    vocabulary: str | None = None
    year_offsets: str | None = None
    availability: Literal["safe", "recorded"] = "safe"
    codes: Literal["standard", "source"] = "standard"
    billing: Patterns = ()
    timely: Patterns = (CHARTED,)
    timely_types: Concepts = ()
    absent: Texts = ()
    end: date | None = None
    date_format: Texts = ()
    decimal: Literal[".", ","] = "."
    timezone: Annotated[str, AfterValidator(_zone)] | None = None
    meds: MedsCodes = field(default_factory=MedsCodes)

    def __post_init__(self) -> None:
        if self.end and self.year_offsets:
            raise ValueError("end cannot be placed among dates that are shifted per patient; remove it")
        for form in self.date_format:
            if "%Y" not in form:
                raise ValueError(f"date_format {form!r} needs %Y, as in '%m/%d/%Y': two digits do not tell a century")

    @property
    def notation(self) -> Notation:
        return Notation(self.date_format, self.decimal, self.timezone)


@dataclass(frozen=True)
class CohortSettings:
    """`inpatient` and `icu` hold OMOP concept ids or MEDS codes; unset, they are the format's usual ones."""

    inpatient: Texts | None = None
    icu: Texts | None = None
    icu_care_sites: Concepts = ()
    icu_source_values: Texts = ()
    died: Texts | None = None
    admissions: Literal["all", "one"] = "all"


@dataclass(frozen=True)
class FeatureSettings:
    min_rows: Count = 25
    min_patients: Count = 25
    context: Annotated[int, Field(ge=2, le=MAX_CONTEXT)] = 4000
    inputs: Literal["all", "paper"] = "all"
