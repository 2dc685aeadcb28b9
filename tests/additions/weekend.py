"""A task on the day of discharge."""

from ehrshift.data.cohort.labels import Outcome, at_admission

WEEKEND = Outcome(
    "Weekend discharge",
    "discharge on a Saturday or Sunday, predicted at the end of the admission day.",
    lambda stays, end: at_admission(stays, stays.discharge.dt.dayofweek >= 5, {}),
)
