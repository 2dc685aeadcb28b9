"""Differences between weighted means, with standard errors that treat a patient's rows as one draw."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtr

from .scorer import Flags, Floats, Integers

Z = 1.959964  # of a 95% interval


@dataclass(frozen=True)
class Mean:
    value: float
    influence: Floats  # (patients,) what each adds to the error of `value`

    @classmethod
    def of(cls, values: Any, weights: Any, patient: Integers) -> "Mean":
        """`weights` may be a mask. `patient` numbers the patients from 0."""
        shares = weights / weights.sum()
        value = float(shares @ values)
        return cls(value, np.bincount(patient, shares * (values - value)).astype(np.float64))

    def __sub__(self, other: "Mean") -> "Mean":
        return Mean(self.value - other.value, self.influence - other.influence)

    @property
    def error(self) -> float:
        return float(np.sqrt(self.influence @ self.influence))

    def interval(self) -> dict[str, float]:
        return {"estimate": self.value, "lower": self.value - Z * self.error, "upper": self.value + Z * self.error}


def freedom(patient: Integers, *sets: Flags) -> int:
    """The degrees of freedom of a test that rests on the set of rows with the fewest patients."""
    return max(min(len(np.unique(patient[each])) for each in sets) - 1, 1)


def p_above(values: Any, later: Flags, earlier: Flags, patient: Integers, degrees: int) -> float:
    """One-sided, for a higher mean in the `later` rows."""
    gap = Mean.of(values, later, patient) - Mean.of(values, earlier, patient)
    # A year that has few outcomes by chance also shows too little variance, so the pooled one is a floor.
    floor = values[later | earlier].std() * np.sqrt(1 / later.sum() + 1 / earlier.sum())
    return float(stdtr(degrees, -gap.value / max(gap.error, floor, 1e-12)))
