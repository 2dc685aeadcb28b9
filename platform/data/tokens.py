"""What models read of an event: its code and, for a result, the code with its state."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from ..store import Artifact
from .events import read_events

STATE = "\x1f"  # joins a code to its state
LEVELS = ("low", "normal", "high")
DAY = 86_400_000_000  # in microseconds, the unit of every time here


def micros(times: object) -> np.ndarray:
    return np.asarray(times, "datetime64[us]").view(np.int64)


def locate(
    subject: np.ndarray, time: np.ndarray, subjects: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """In events sorted by subject and time, the slice that each of `subjects` has at or before its time."""
    starts = np.searchsorted(subject, subjects, side="left")
    low, high = starts, np.searchsorted(subject, subjects, side="right")
    while (searching := low < high).any():  # one bisection for all rows at once
        middle = (low + high) // 2
        later = searching & (time[np.minimum(middle, len(time) - 1)] <= times)
        low, high = np.where(later, middle + 1, low), np.where(searching & ~later, middle, high)
    return starts, low


def within(table: pa.Table, bounds: pd.DataFrame) -> np.ndarray:
    """Which rows belong to a patient of `bounds` and are available by that patient's `end`."""
    subject, time = table["subject_id"].to_numpy(), micros(table["available"].to_numpy())
    starts, stops = locate(subject, time, bounds.subject_id.to_numpy(), micros(bounds.end))
    edges = np.bincount(starts, minlength=len(subject) + 1) - np.bincount(stops, minlength=len(subject) + 1)
    return np.asarray(edges.cumsum()[:-1] > 0)


def last_of(points: pd.DataFrame) -> pd.DataFrame:
    """The bounds that hold everything that some prediction points may see."""
    return points.groupby("subject_id", as_index=False).agg(end=("prediction_time", "max"))


def survey_values(events: Artifact, shard: int, bounds: pd.DataFrame) -> pa.Table:
    """A histogram of each code's values. Its bins are fixed, so shards add up to one answer however they are cut."""
    table = read_events(events, shard, ["subject_id", "available", "code", "value"])
    value = table["value"].to_numpy()
    used = np.flatnonzero(within(table, bounds) & ~np.isnan(value))
    bins = value[used].view(np.int32) >> 13  # sign, exponent and ten bits: a bin spans 0.1% at most
    each = {"least": value[used], "most": value[used], "count": np.ones(len(used), np.int64)}
    return _by_bin(pa.table({"code": table["code"].take(used), "bin": bins, **each}))


def _by_bin(table: pa.Table) -> pa.Table:
    grouped = table.unify_dictionaries().group_by(["code", "bin"], use_threads=False)
    sums = grouped.aggregate([("least", "min"), ("most", "max"), ("count", "sum")])
    return sums.rename_columns({"least_min": "least", "most_max": "most", "count_sum": "count"})


def fit_ranges(surveys: Sequence[pa.Table]) -> pd.DataFrame:
    """Each code's 10th and 90th percentile, as `low` and `high`, for results that have no reference range."""
    bins = _by_bin(pa.concat_tables(surveys)).to_pandas().sort_values("least")
    upto, total = bins.groupby("code")["count"].cumsum(), bins.groupby("code")["count"].transform("sum")
    low = bins[10 * upto >= total].groupby("code").least.first()
    high = bins[10 * upto >= 9 * total].groupby("code").most.first()
    return pd.DataFrame({"low": low, "high": high}).reset_index().astype({"code": "str"}).sort_values("code")


@dataclass(frozen=True)
class Tokens:
    """One shard's tokens, sorted by patient and available time."""

    subject: np.ndarray
    time: np.ndarray
    token: np.ndarray  # positions in `names`
    names: pd.Index

    @classmethod
    def read(cls, events: Artifact, shard: int, ranges: pd.DataFrame, bounds: pd.DataFrame) -> "Tokens":
        """The tokens of the patients of `bounds`, up to each one's `end`."""
        table = read_events(events, shard, ["subject_id", "available", "code", "value", "low", "high", "text"])
        table = table.filter(within(table, bounds))
        codes, texts = table["code"].combine_chunks(), table["text"].combine_chunks()
        names, code = pd.Index(codes.dictionary.to_pandas()), codes.indices.to_numpy()
        states = pd.Index([*LEVELS, *texts.dictionary.to_pylist()], dtype="str")

        value, low, high = (table[name].to_numpy() for name in ("value", "low", "high"))
        unranged = ~(
            (low < high) | (np.isnan(low) != np.isnan(high)) | ((low == high) & (low != 0))
        )  # 0 to 0 is filler
        fitted = ranges.set_index("code").reindex(names)
        low = np.where(unranged, fitted.low.to_numpy(np.float32)[code], low)
        high = np.where(unranged, fitted.high.to_numpy(np.float32)[code], high)
        state = np.where(
            np.isnan(value) | (np.isnan(low) & np.isnan(high)),
            texts.indices.fill_null(-len(LEVELS) - 1).to_numpy() + len(LEVELS),
            1 - (value < low) + (value > high),
        )

        stated = state >= 0
        pair, pairs = pd.factorize(code[stated].astype(np.int64) * len(states) + state[stated])
        # A text result can read "high" too, so names are merged after they are spelt out.
        merged, names = names.append(names[pairs // len(states)] + STATE + states[pairs % len(states)]).factorize()
        token = np.repeat(code, 1 + stated)
        token[np.flatnonzero(stated) + np.arange(1, len(pair) + 1)] = len(codes.dictionary) + pair
        subject, time = table["subject_id"].to_numpy(), micros(table["available"].to_numpy())
        return cls(np.repeat(subject, 1 + stated), np.repeat(time, 1 + stated), merged.astype(np.int32)[token], names)


def code_of(names: pd.Index) -> pd.Index:
    return names.str.replace(f"(?s){STATE}.*", "", regex=True)
