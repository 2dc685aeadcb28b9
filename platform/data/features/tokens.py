"""What models read of an event: its code and, for a result, the code with its state."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from ...runtime.store import Artifact
from ..sources.sharding import read_events

STATE = "\x1f"  # joins a code to its state
SCALE = ["code", "unit"]
LEVELS = ("low", "normal", "high")
MICROS_A_DAY = 86_400_000_000  # every time here is in microseconds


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


def scales_of(table: pa.Table, rows: np.ndarray) -> tuple[np.ndarray, pd.DataFrame]:
    """A scale is a code in one unit; only values on one scale are compared. Each row's number, and the scales."""
    codes, units = table["code"].combine_chunks(), table["unit"].combine_chunks()
    spelt = pd.Index(["", *units.dictionary.to_pylist()], dtype="str")
    code, unit = codes.indices.to_numpy()[rows], units.indices.fill_null(-1).to_numpy()[rows] + 1
    scale, pairs = pd.factorize(code.astype(np.int64) * len(spelt) + unit)
    names = pd.Index(codes.dictionary.to_pandas(), dtype="str")
    return scale, pd.DataFrame({"code": names[pairs // len(spelt)], "unit": spelt[pairs % len(spelt)]})


def needs_range(value: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The numeric results that have no reference range. One of 0 to 0 is filler."""
    ranged = (low < high) | (np.isnan(low) != np.isnan(high)) | ((low == high) & (low != 0))
    return np.asarray(~ranged & ~np.isnan(value))


def ranges_of(scales: pd.DataFrame, ranges: pd.DataFrame) -> pd.DataFrame:
    """The scales with their `low` and `high`, if any. A model of format 1 has one range for all units of a code."""
    return scales.merge(ranges, "left", ranges.columns.intersection(SCALE).tolist())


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
        table = read_events(events, shard, ["subject_id", "available", "code", "unit", "value", "low", "high", "text"])
        table = table.filter(within(table, bounds))
        codes, texts = table["code"].combine_chunks(), table["text"].combine_chunks()
        names, code = pd.Index(codes.dictionary.to_pandas()), codes.indices.to_numpy()
        states = pd.Index([*LEVELS, *texts.dictionary.to_pylist()], dtype="str")

        value, low, high = (table[name].to_numpy().copy() for name in ("value", "low", "high"))
        unranged = np.flatnonzero(needs_range(value, low, high))
        scale, scales = scales_of(table, unranged)
        fitted = ranges_of(scales, ranges)
        low[unranged], high[unranged] = (fitted[name].to_numpy(np.float32)[scale] for name in ("low", "high"))
        state = np.where(  # a position in `states`, or -1: the text where no value can be judged, and else the level
            np.isnan(value) | (np.isnan(low) & np.isnan(high)),
            texts.indices.fill_null(-len(LEVELS) - 1).to_numpy() + len(LEVELS),
            1 - (value < low) + (value > high),
        )

        stated = state >= 0
        pair, pairs = pd.factorize(code[stated].astype(np.int64) * len(states) + state[stated])
        # A text result can read "high" too, so names are merged after they are spelt out.
        merged, names = names.append(names[pairs // len(states)] + STATE + states[pairs % len(states)]).factorize()
        # An event with a state gives two tokens in a row: its code, and then its code with that state.
        copies = 1 + stated
        token, last_copy = np.repeat(code, copies), copies.cumsum() - 1
        token[last_copy[stated]] = len(codes.dictionary) + pair
        subject, time = table["subject_id"].to_numpy(), micros(table["available"].to_numpy())
        return cls(np.repeat(subject, copies), np.repeat(time, copies), merged.astype(np.int32)[token], names)


def code_of(names: pd.Index) -> pd.Index:
    return names.str.replace(f"(?s){STATE}.*", "", regex=True)
