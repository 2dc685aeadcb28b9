"""Patients and their slow hidden state: age, frailty and chronic diseases."""

import numpy as np

from .columns import Array, Columns
from .simulation import Simulation
from .timing import FIRST_DAY, LAST_DAY, YEAR, drift

DISEASES = 24


def draw_patients(count: int, settings: Simulation, rng: np.random.Generator) -> Columns:
    """A sample of those under observation at some time from 2009 to 2021, out of a steady stream of arrivals."""
    # A longer span has more ways to overlap those years. Without that weight, early years would hold shorter histories.
    spans = np.arange(180, 12 * 365)
    weight = np.exp(-spans / (5 * YEAR)) * (spans + LAST_DAY - FIRST_DAY)
    span = rng.choice(spans, count, p=weight / weight.sum())
    entry = rng.integers(FIRST_DAY - span, LAST_DAY + 1)

    age = 18 + 70 * rng.beta(2.2, 2.2, count)
    if "case_mix" in settings.shifts:
        age += 0.45 * (92 - age) * drift(entry)
    age = np.where(rng.random(count) < 0.04, rng.uniform(0.1, 17, count), age)
    birth = entry - (age * YEAR).astype(np.int64)

    constitution = rng.normal(size=count)
    usual_onset = 72 + 17 * np.log1p(np.arange(DISEASES))  # in years of age; later means rarer
    onset_age = usual_onset - 9 * constitution[:, None] + rng.logistic(0, 20, (count, DISEASES))
    contact = rng.normal(size=count)
    return {
        "birth": birth,
        "entry": entry,
        "exit": entry + span,
        "constitution": constitution,
        "decline": rng.exponential(0.05, count),  # frailty gained a year
        "onset": birth[:, None] + onset_age * YEAR,  # (patients, diseases)
        "stay_rate": 0.48 / YEAR * np.exp(0.25 * constitution + 0.3 * contact + 0.3 * rng.normal(size=count)),
        "visit_rate": np.exp(0.3 * constitution + contact),  # relative to other patients
        "habit": rng.integers(1 << 30, size=count),  # picks the codes that recur in this patient's record
    }


def frailty_on(day: Array, patient: Array, patients: Columns) -> Array:
    age = (day - patients["birth"][patient]) / YEAR
    decline = patients["decline"][patient] * (day - patients["entry"][patient]) / YEAR
    frailty: Array = 0.75 * patients["constitution"][patient] + 0.03 * (age - 65) + decline
    return frailty


def diseases_on(day: Array, patient: Array, patients: Columns) -> Array:
    active: Array = patients["onset"][patient] <= day[:, None]  # (rows, diseases)
    return active
