"""What to simulate."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Literal

from ...errors import InputError

SHIFTS = ("recoding", "case_mix", "discharge_practice", "icu_surge")  # planted by default
ALL_SHIFTS = (*SHIFTS, "mortality_rise")
FORMATS = ("csv", "csv.gz", "parquet")


@dataclass(frozen=True)
class Simulation:
    patients: int
    seed: int = 0
    days: float = 39  # mean recorded days a patient
    codes: float = 26  # mean codes a day
    prevalence: float = 1  # factor on the odds of mortality, ICU care and readmission
    shifts: tuple[str, ...] = SHIFTS
    fatal_code: bool = False  # plants a leak: a diagnosis, stamped at admission, that marks the stays ending in death
    format: Literal["csv", "csv.gz", "parquet"] = "csv"

    def __post_init__(self) -> None:
        for field, least in (("patients", 1), ("seed", 0)):
            value = getattr(self, field)
            if not isinstance(value, Integral) or int(value) < least:
                raise InputError(f"{field} is {value!r}: give a whole number, {least} or more")
        for field, low, high in (("days", 1, 500), ("codes", 1, 200), ("prevalence", 0.01, 20)):
            value = getattr(self, field)
            if not isinstance(value, Real) or not low <= float(value) <= high:
                raise InputError(f"{field} is {value!r}: give a number from {low} to {high}")
        if not isinstance(self.shifts, tuple | list) or any(shift not in ALL_SHIFTS for shift in self.shifts):
            raise InputError(f"shifts is {self.shifts!r}: list any of {', '.join(ALL_SHIFTS)}, or none")
        if self.format not in FORMATS:
            raise InputError(f"format is {self.format!r}: choose one of {', '.join(FORMATS)}")
