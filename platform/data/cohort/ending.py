"""Where an export ends, and which of its last stays it could not follow to their end."""

from datetime import date

import numpy as np
import pandas as pd

from .calendar import look_shifted
from .labels import DAY, day

DENSE = 100  # distinct days, below which the dates do not show where the data ends
GAP, USUAL_GAPS = 30, 20  # a stray date follows a gap of over 30 days, and of over 20 times the usual one
LAST_ADMISSIONS = 30  # days, at least


def last_day(times: pd.Series) -> pd.Timestamp | None:
    """The last date that is not stray: one of a few that lie in the future, or long after all the others."""
    days = day(times.dropna())
    future = days > pd.Timestamp(date.today())
    if future.sum() <= max(2, len(days) // 20) and not look_shifted(days.dt.year):
        days = days[~future]
    counts = days.value_counts().sort_index()
    if counts.empty:
        return None
    gaps = counts.index.to_series().diff() / DAY
    usual = gaps.rolling(DENSE - 1).mean().shift()
    few = counts[::-1].cumsum()[::-1] <= max(2, len(days) // 100)  # a stay has two dates
    stray = few & (gaps > GAP) & (gaps > USUAL_GAPS * usual)
    return counts.index[~stray.cummax()][-1]


def end_of_stays(stays: pd.DataFrame) -> pd.Timestamp | None:
    sound = stays[stays.fault == ""]
    admitted = last_day(sound.admission)
    if admitted is None:
        return None
    # However few the stays, a discharge long after the last admission is mistyped.
    discharges = sound.discharge[sound.discharge <= admitted + 90 * DAY]
    return last_day(pd.concat([sound.admission[day(sound.admission) <= admitted], discharges]))


def end_of_records(persons: pd.DataFrame) -> pd.Timestamp | None:
    """The last record, or the day on which many observation periods end. None where the dates show no end."""
    seen, observed = persons.last_seen.dropna(), persons.observed_to.dropna()
    if look_shifted(seen.dt.year):
        return None
    shared = observed[observed <= pd.Timestamp(date.today())].value_counts()
    ends = list(shared.index[shared >= max(10, len(observed) / 5)])
    if seen.nunique() >= DENSE:
        ends.append(last_day(seen))
    return max(ends, default=None)


def too_late(stays: pd.DataFrame, end: pd.Timestamp | None) -> pd.Series:
    """The admissions shortly before a cut. Only the shorter of them have ended, so none can be used.

    An export was cut if a late stay is still open, or if far fewer stays outlast it than their lengths would suggest.
    """
    none, sound = pd.Series(False, stays.index), stays.fault == ""
    nights = np.sort(((day(stays.discharge) - day(stays.admission)) / DAY)[sound].dropna())
    if end is None or not len(nights) or day(stays.admission).nunique() < LAST_ADMISSIONS:  # too clumped to tell
        return none
    followed = (end - day(stays.admission)) / DAY
    late = followed < max(LAST_ADMISSIONS, np.quantile(nights, 0.99))
    before = late & sound & (followed >= 0)
    chance_to_outlast = 1 - np.searchsorted(nights, followed[before], "right") / len(nights)
    outlasted = (day(stays.discharge[before]) > end).sum()
    was_cut = stays.discharge[before].isna().any() or chance_to_outlast.sum() >= max(5, 2 * outlasted)
    return late if was_cut else none
