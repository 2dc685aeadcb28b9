"""Hospital stays: the acute illness, the course that it takes, and the exact risk of each outcome."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy.special import expit

from .columns import Array, Columns, select, stack
from .patients import DISEASES, diseases_on, frailty_on
from .simulation import Simulation
from .timing import HOUR, LAST_DAY, MORTALITY_RISE_DAY, SECONDS_A_DAY, drift, in_surge

ILLNESSES = 24
LONGEST_STAY = 120
LENGTH_SPREAD = 0.37  # scale of the logistic noise on the log of a stay's length


@dataclass(frozen=True)
class Effects:
    """The medicine of the simulated world. The four outcomes are ICU care, death, log length and readmission."""

    frequency: Array  # (illnesses,) log weight among admissions
    proneness: Array  # (diseases, illnesses) added to that by a chronic disease
    trend: Array  # (illnesses,) added to that by the full change of case mix
    severity: Array  # (illnesses,) mean
    shortening: Array  # (illnesses,) taken off the log length by the full change of discharge practice
    illness: Array  # (illnesses, outcomes)
    disease: Array  # (diseases, outcomes)


@cache
def _effects() -> Effects:
    rng = np.random.default_rng(1)  # not the user's seed: a model fitted on one export applies to any other
    severity = rng.normal(0, 0.45, ILLNESSES)
    return Effects(
        frequency=-0.7 * np.log1p(np.arange(ILLNESSES)),
        proneness=2.0 * (rng.random((DISEASES, ILLNESSES)) < 0.06),
        trend=1.5 * severity + rng.normal(0, 0.8, ILLNESSES),
        severity=severity,
        shortening=rng.choice([0.2, 0.9], ILLNESSES, p=[0.6, 0.4]),
        illness=rng.normal(size=(ILLNESSES, 4)) * [0.7, 0.4, 0.27, 0.45],
        disease=rng.exponential(size=(DISEASES, 4)) * [0.1, 0.12, 0.02, 0.17],
    )


def draw_stays(patients: Columns, settings: Simulation, rng: np.random.Generator) -> Columns:
    """All stays that begin by the last day, ordered by patient and time. Each round draws everyone's next stay."""
    patient = np.arange(len(patients["entry"]))
    day = patients["entry"] + rng.exponential(1 / patients["stay_rate"]).astype(np.int64)
    admission = _arrival(day, rng)
    comes = day <= np.minimum(patients["exit"], LAST_DAY)
    rounds: list[Columns] = []
    while not rounds or comes.any():
        patient, admission = patient[comes], admission[comes]
        stay = _draw_course(patient, admission, len(rounds), patients, settings, rng)
        rounds.append(stay)

        # Any other next stay waits 31 days or more, so the chance of a readmission is exactly `readmission_risk`.
        count = len(patient)
        readmitted = rng.random(count) < stay["readmission_risk"]
        soon = 1 + (30 * rng.random(count) ** 1.5).astype(np.int64)
        later = 31 + rng.exponential(1 / patients["stay_rate"][patient]).astype(np.int64)
        day = stay["discharge"] // SECONDS_A_DAY + np.where(readmitted, soon, later)
        bounced = (rng.random(count) < 0.004) & (stay["length"] > 0)  # back on the day of discharge
        admission = np.where(bounced, stay["discharge"] + 5 * HOUR, _arrival(day, rng))
        comes = (readmitted | bounced | (day <= patients["exit"][patient])) & ~stay["died"]
        comes &= admission // SECONDS_A_DAY <= LAST_DAY
    stays = stack(rounds)
    return select(stays, np.argsort(stays["patient"], kind="stable"))


def _arrival(day: Array, rng: np.random.Generator) -> Array:
    # From 04:00, so that the emergency visit before it falls on the same date.
    time: Array = day * SECONDS_A_DAY + rng.integers(4 * HOUR, 22 * HOUR, len(day))
    return time


def _draw_course(
    patient: Array, admission: Array, earlier: int, patients: Columns, settings: Simulation, rng: np.random.Generator
) -> Columns:
    effects, count, day = _effects(), len(patient), admission // SECONDS_A_DAY
    frailty, diseases = frailty_on(day, patient, patients), diseases_on(day, patient, patients)
    weight = effects.frequency + diseases @ effects.proneness  # (stays, illnesses)
    if "case_mix" in settings.shifts:
        weight += drift(day)[:, None] * effects.trend
    illness = np.argmax(weight + rng.gumbel(size=weight.shape), axis=1)
    severity = effects.severity[illness] + 0.2 * frailty + rng.normal(0, 0.85, count)
    icu_logit, death_logit, log_length, return_logit = (effects.illness[illness] + diseases @ effects.disease).T

    boost = np.log(settings.prevalence)
    icu_logit += -4.6 + boost + 1.55 * severity + 0.2 * frailty
    if "icu_surge" in settings.shifts:
        icu_logit += 1.4 * in_surge(day)
    death_logit += -5.45 + boost + 0.95 * severity + 0.7 * frailty
    if "mortality_rise" in settings.shifts:
        death_logit += np.log(3) * (day >= MORTALITY_RISE_DAY)
    log_length += 1.08 + 0.34 * severity + 0.12 * frailty
    if "discharge_practice" in settings.shifts:
        log_length -= drift(day) * effects.shortening[illness]
    return_logit += -4.0 + boost + 0.2 * severity + 0.45 * frailty + 0.15 * min(earlier, 3)

    # A stay takes one of four courses: plain, ICU, death, or both. ICU care on the admission day rules out two.
    icu_at_once = rng.random(count) < expit(-4.2 + 1.1 * severity)
    icu_risk = np.where(icu_at_once, 1, expit(icu_logit))[:, None]
    with_icu, with_death = np.array([False, True, False, True]), np.array([False, False, True, True])
    death_risk = expit(death_logit[:, None] + 1.0 * with_icu)
    chance = np.where(with_icu, icu_risk, 1 - icu_risk) * np.where(with_death, death_risk, 1 - death_risk)  # (stays, 4)
    centre = log_length[:, None] + 0.5 * with_icu + 0.1 * with_death  # (stays, 4)
    course = (rng.random((count, 1)) > chance.cumsum(axis=1)[:, :-1]).sum(axis=1)
    length = np.ceil(np.exp(centre[np.arange(count), course] + rng.logistic(0, LENGTH_SPREAD, count)))
    length = np.where(rng.random(count) < 0.04, 0, np.minimum(length, LONGEST_STAY)).astype(np.int64)

    # Only a stay that ends by the last day joins the cohort, so the risks are conditional on that.
    room = np.maximum(LAST_DAY - day, 1)[:, None]
    ends = np.where(room >= LONGEST_STAY, 1, expit((np.log(room) - centre) / LENGTH_SPREAD))
    ends_early = expit((np.log(np.minimum(room, 6)) - centre) / LENGTH_SPREAD)
    chance /= (chance * ends).sum(axis=1, keepdims=True)

    icu, died = with_icu[course] & (icu_at_once | (length > 0)), with_death[course]
    discharge = (day + length) * SECONDS_A_DAY + rng.integers(10 * HOUR, 17 * HOUR, count)
    discharge = np.where(length > 0, discharge, admission + 1 * HOUR + rng.integers(HOUR - 1, size=count))
    icu_day = day + 1 + (length * rng.random(count) ** 2).astype(np.int64)
    icu_start = np.where(icu_at_once, admission, icu_day * SECONDS_A_DAY + rng.integers(HOUR, 10 * HOUR, count))
    icu_end = np.minimum(icu_start + 6 * HOUR + rng.exponential(2 * SECONDS_A_DAY, count).astype(np.int64), discharge)
    return {
        "patient": patient,
        "admission": admission,
        "discharge": discharge,  # may lie after the last day, as may the ICU times
        "length": length,
        "illness": illness,
        "severity": severity,
        "emergency": rng.random(count) < expit(0.2 + 0.7 * severity),
        "died": died,
        "icu": icu,
        "icu_at_once": icu_at_once,
        "icu_start": icu_start,
        "icu_end": np.where(died, discharge, icu_end),
        "mortality_risk": (chance * ends) @ with_death,
        "icu_risk": (chance * ends) @ with_icu,
        "long_stay_risk": (chance * (ends - ends_early)).sum(axis=1),
        "readmission_risk": 0.8 * expit(return_logit + 0.3 * icu),  # capped, so that every chain of returns ends
    }
