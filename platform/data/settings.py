"""The study file's settings for data, cohort and features."""

import re
from dataclasses import dataclass, field
from datetime import date
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from ..capacity import Count

MAX_EVENTS_A_PATIENT = 10_000_000
MAX_CONTEXT = 50_000
MAX_NODES = 1_000_000
READING = ("availability", "codes", "timely_types", "meds")  # the data settings that belong to a model, not to files


def listed(value: object) -> object:
    """Let one value stand for a list of one."""
    return value if isinstance(value, list | tuple) else [value]


Concepts = Annotated[tuple[int, ...], BeforeValidator(listed)]
Texts = Annotated[tuple[str, ...], BeforeValidator(listed)]


@dataclass(frozen=True)
class Notation:
    """How text files write what cannot be told from the text itself."""

    date_format: tuple[str, ...] = ()
    decimal: str = "."


@dataclass(frozen=True)
class MedsCodes:
    """What marks things in MEDS data. A name matches that code, and every code that continues it with `//`."""

    discharge: Texts = ("HOSPITAL_DISCHARGE",)
    emergency: Texts = ("ED_REGISTRATION", "Visit/ER")
    # Regular expressions, unlike the two above.
    billing: Texts = ("(?i)(^|/)(ICD|CPT|HCPCS|(MS-?|APR-?)?DRG)([-_]?(4|9|10|11)[-_]?[A-Z]*)?/",)
    race_column: str | None = None
    ethnicity_column: str | None = None

    def __post_init__(self) -> None:
        for pattern in self.billing:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"billing {pattern!r} is no regular expression: {error}") from None


@dataclass(frozen=True)
class DataSettings:
    path: str
    vocabulary: str | None = None
    year_offsets: str | None = None
    availability: Literal["safe", "recorded"] = "safe"
    codes: Literal["standard", "source"] = "standard"
    timely_types: Concepts = ()
    end: date | None = None
    date_format: Texts = ()
    decimal: Literal[".", ","] = "."
    meds: MedsCodes = field(default_factory=MedsCodes)

    def __post_init__(self) -> None:
        if self.end and self.year_offsets:
            raise ValueError("end cannot be placed among dates that are shifted per patient; remove it")
        for form in self.date_format:
            if "%Y" not in form:
                raise ValueError(f"date_format {form!r} needs %Y, as in '%m/%d/%Y': two digits do not tell a century")

    @property
    def notation(self) -> Notation:
        return Notation(self.date_format, self.decimal)


@dataclass(frozen=True)
class CohortSettings:
    """`inpatient` and `icu` hold OMOP concept ids or MEDS codes; unset, they are the format's usual ones."""

    inpatient: Texts | None = None
    icu: Texts | None = None
    icu_care_sites: Concepts = ()
    icu_source_values: Texts = ()
    admissions: Literal["all", "one"] = "all"


@dataclass(frozen=True)
class FeatureSettings:
    min_rows: Count = 25
    min_patients: Count = 25
    context: Annotated[int, Field(ge=2, le=MAX_CONTEXT)] = 4000
    inputs: Literal["all", "paper"] = "all"
