"""The paper's four tasks: when each predicts, what is positive, and which rows it leaves out."""

import pandas as pd

from .labels import DAY, Labelled, Outcome, at_admission, day, died, end_of_day

LONG = 7 * DAY
READMISSION_WINDOW = 30 * DAY


def _mortality(stays: pd.DataFrame, end: pd.Timestamp | None) -> Labelled:
    return at_admission(stays, died(stays), {})


def _long_stay(stays: pd.DataFrame, end: pd.Timestamp | None) -> Labelled:
    return at_admission(stays, day(stays.discharge) - day(stays.admission) >= LONG, {})


def _icu(stays: pd.DataFrame, end: pd.Timestamp | None) -> Labelled:
    label = stays.icu_start.notna() & ~(day(stays.icu_start) > day(stays.death))
    return at_admission(stays, label, {"in ICU by the prediction time": day(stays.icu_start) <= day(stays.admission)})


def _no_icu(stays: pd.DataFrame) -> str | None:
    if stays.icu_start.isna().all():
        return "no stay has care that matches cohort.icu (`ehrshift init` lists the candidates)"
    return None


def _readmission(stays: pd.DataFrame, end: pd.Timestamp | None) -> Labelled:
    gap = day(stays.next_admission) - day(stays.discharge)
    left_out = {"died in the stay": died(stays), "next stay starts on the discharge date": gap < DAY}
    if end is not None:
        left_out["discharged within 30 days of the end of the data"] = end - day(stays.discharge) <= READMISSION_WINDOW
    back, lapses = gap <= READMISSION_WINDOW, stays.lapse - day(stays.discharge) < READMISSION_WINDOW
    # Periods that end soon after nearly every patient's last stay follow records in a table that is not read.
    last = stays.next_admission.isna() & ~died(stays)
    follow_records = back.sum() >= 10 and lapses[last].mean() > 0.95
    left_out["observation ends within 30 days of discharge"] = lapses & (not follow_records)
    at = end_of_day(stays.discharge)
    return Labelled(stays.subject_id, at, back, at + READMISSION_WINDOW, left_out)


MORTALITY = Outcome(
    "Hospital mortality",
    "death from the admission date to the discharge date, predicted at the end of the admission day.",
    _mortality,
    needs_deaths=True,
)
LONG_STAY = Outcome(
    "Long stay", "discharge 7 or more days after admission, predicted at the end of the admission day.", _long_stay
)
READMISSION = Outcome(
    "30-day readmission",
    "a new stay 1 to 30 days after discharge, predicted at the end of the discharge day. Stays that ended in death or "
    "were followed by another on the same day are left out, as are discharges within 30 days of the end of the data "
    "or of the patient's observation period, where those are known.",
    _readmission,
    needs_deaths=True,
)
ICU = Outcome(
    "ICU admission",
    "intensive care that starts later in the stay, predicted at the end of the admission day. Patients who had been in "
    "intensive care by then are left out.",
    _icu,
    _no_icu,
)
