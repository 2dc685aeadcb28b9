"""Time zones. Times are kept as the wall clock showed them, which is sound only while all files share one clock."""

from collections.abc import Iterable
from datetime import datetime
from itertools import combinations
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from ....errors import InputError

_ZONE = r":\d\d(?:\.\d+)? ?(?:Z|UTC|GMT|(?P<sign>[+-])(?P<hours>\d\d):?(?P<minutes>\d\d)?) *$"
_SEASONS = {12: "winter", 1: "winter", 2: "winter", 6: "summer", 7: "summer", 8: "summer"}  # when no clock changes
_DAYLIGHT_SAVING = 60  # minutes


class Clock(NamedTuple):
    """How far a file's times are from UTC in one season."""

    season: str
    minutes: int
    zone: str
    file: str


def moved_to(timezone: str, raw: pa.ChunkedArray, written: pa.ChunkedArray) -> pa.ChunkedArray:
    """The times on that zone's clock. One that states no zone of its own is on it already."""
    offsets = _offsets(raw, written)
    if offsets is None:
        return written
    instants = pc.subtract(written, pc.multiply(offsets, 60).cast(pa.duration("s")))
    return pc.coalesce(pc.local_timestamp(instants.cast(pa.timestamp("us", timezone))), written)


def clocks_of(raw: pa.ChunkedArray, written: pa.ChunkedArray, file: str) -> set[Clock]:
    if zone := getattr(raw.type, "tz", None):  # a named zone tells of both seasons, whichever its rows are in
        raw = pa.chunked_array([[datetime(2020, 1, 15), datetime(2020, 7, 15)]], pa.timestamp("us", zone))
        written = pc.local_timestamp(raw)
    offsets = _offsets(raw, written)
    if offsets is None:
        return set()
    used = pa.table({"month": pc.month(written), "minutes": offsets}).drop_null().group_by(["month", "minutes"])
    return {
        Clock(_SEASONS.get(row["month"], ""), row["minutes"], zone or _name(row["minutes"]), file)
        for row in used.aggregate([]).to_pylist()
    }


def one_of_each(clocks: Iterable[Clock]) -> list[Clock]:
    """A file for each season and offset. Clocks that no one zone could show are refused."""
    distinct = list({(clock.season, clock.minutes): clock for clock in sorted(clocks)}.values())
    for one, other in combinations(distinct, 2):
        if abs(one.minutes - other.minutes) > (0 if one.season and one.season == other.season else _DAYLIGHT_SAVING):
            raise InputError(
                f"{one.file} has times in {one.zone}, and {other.file} in {other.zone}. Set data.timezone to the "
                "hospital's zone, such as America/New_York, and all of them are moved to it."
            )
    return distinct


def _name(minutes: int) -> str:
    return f"UTC{'-' if minutes < 0 else '+'}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}" if minutes else "UTC"


def _offsets(raw: pa.ChunkedArray, written: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Minutes ahead of UTC; null for a time with no zone, and None if none has one."""
    if getattr(raw.type, "tz", None):
        return pc.minutes_between(raw.cast(written.type, safe=False), written)
    if raw.type not in (pa.string(), pa.large_string()) or raw.null_count == len(raw):
        return None
    too_short_for_a_zone = pc.max(pc.binary_length(raw)).as_py() <= len("2018-08-03 22:20:52")
    if too_short_for_a_zone and not pc.any(pc.ends_with(raw, "Z")).as_py():
        return None
    parts = pc.extract_regex(raw, _ZONE)
    if parts.null_count == len(parts):
        return None
    hours, minutes = (
        pc.utf8_lpad(pc.struct_field(parts, name), 1, "0").cast(pa.int64()) for name in ("hours", "minutes")
    )
    ahead = pc.add(pc.multiply(hours, 60), minutes)
    return pc.if_else(pc.equal(pc.struct_field(parts, "sign"), "-"), pc.negate(ahead), ahead)
