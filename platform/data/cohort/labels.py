"""What a task gives the cohort, and the pieces that built-in tasks are made of."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd

DAY = pd.Timedelta(days=1).as_unit("us")


@dataclass(frozen=True)
class Labelled:
    """Series over the same candidate rows."""

    subject_id: pd.Series
    prediction_time: pd.Series
    label: pd.Series
    label_time: pd.Series
    left_out: dict[str, pd.Series] = field(default_factory=dict)  # rule -> the rows that it removes


@dataclass(frozen=True)
class Outcome:
    """A built-in task. Its functions take the columns of `stays.describe`, and `too_late`."""

    title: str
    definition: str  # for the report's methods
    label: Callable[[pd.DataFrame, pd.Timestamp | None], Labelled]  # the eligible stays, and the data's end if known
    why_not: Callable[[pd.DataFrame], str | None] = lambda stays: None  # given all stays: why it has to be skipped
    needs_deaths: bool = False


def day(times: pd.Series) -> pd.Series:
    return times.dt.normalize()


def end_of_day(times: pd.Series) -> pd.Series:
    return day(times) + DAY - pd.Timedelta(1, "us")


def died(stays: pd.DataFrame) -> pd.Series:
    return day(stays.death).between(day(stays.admission), day(stays.discharge))


def at_admission(stays: pd.DataFrame, label: pd.Series, left_out: dict[str, pd.Series]) -> Labelled:
    left_out = {"admitted so near the end of the data that a long stay would still be open": stays.too_late, **left_out}
    return Labelled(stays.subject_id, end_of_day(stays.admission), label, stays.discharge, left_out)
