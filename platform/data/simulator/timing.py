"""The simulated calendar. A *day* counts days since 1970 and a *time* counts seconds."""

from datetime import date

import numpy as np

from .columns import Array

HOUR = 3600  # seconds
SECONDS_A_DAY = 24 * HOUR
YEAR = 365.25  # in days


def day_of(year: int, month: int = 1, day: int = 1) -> int:
    return (date(year, month, day) - date(1970, 1, 1)).days


FIRST_DAY = day_of(2009)
LAST_DAY = day_of(2021, 12, 31)
LAST_TIME = (LAST_DAY + 1) * SECONDS_A_DAY - 1
RECODING_DAY = day_of(2015, 10, 1)
MORTALITY_RISE_DAY = day_of(2014)


def drift(day: Array) -> Array:
    """How far the gradual shifts have come: 0 through 2012, rising evenly to 1 on the last day."""
    return np.interp(day, [day_of(2013), LAST_DAY], [0, 1])


def in_surge(day: Array) -> Array:
    return (day >= day_of(2020)) & (day < day_of(2021))
