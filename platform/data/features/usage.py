"""How many patients and events each code has in each month, tallied shard by shard."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...runtime.store import Artifact
from ..cohort.calendar import Calendar
from ..cohort.years import Span, Years
from ..sources.sharding import read_events


@dataclass(frozen=True)
class Steps:
    """The time axis of a tally: the study's months or, where years are known only in bands, its year groups."""

    years: Years
    monthly: bool

    @property
    def spans(self) -> list[Span]:
        """The years that each step lies in."""
        if not self.monthly:
            return list(self.years.groups)
        return [Span(year, year) for year in range(self.years.id.first, self.years.ood[-1].last + 1) for _ in range(12)]

    @property
    def names(self) -> list[str]:
        return [f"{span}-{n % 12 + 1:02}" if self.monthly else str(span) for n, span in enumerate(self.spans)]

    def within(self, span: Span) -> np.ndarray:
        return np.array([span.holds(own.first) for own in self.spans])

    def of(self, months: np.ndarray) -> np.ndarray:
        """The step of each month, counted from January of the year 0; -1 for one that has none."""
        if self.monthly:
            step = months - 12 * self.years.id.first
            return np.where((step >= 0) & (step < len(self.spans)), step, -1).astype(np.int64)
        return np.select([span.holds(months // 12) for span in self.spans], range(len(self.spans)), -1)


@dataclass(frozen=True)
class Usage:
    codes: pd.Index
    events: np.ndarray  # (codes, steps)
    users: np.ndarray  # (codes, steps) patients with the code
    active: np.ndarray  # (steps,) patients with any event
    patients: np.ndarray  # (codes,) in all steps together
    squares: np.ndarray  # (codes,) the sum over patients of the squared number of steps in which they have the code


def tally(out: Artifact, events: Artifact, shard: int, calendar: Calendar, steps: Steps) -> None:
    """Events count at their recorded time, which is what a change of coding follows."""
    table = read_events(events, shard, ["subject_id", "time", "code"])
    codes, time = table["code"].combine_chunks(), table["time"].to_numpy()
    patient, subjects = pd.factorize(table["subject_id"].to_numpy())
    low, high = calendar.shift(pd.Series(subjects))
    months = time.astype("datetime64[M]").view(np.int64) + 12 * (1970 + (low + high) // 2)[patient]
    step = steps.of(np.where(np.isnat(time), np.nan, months))
    patient, code, step = (values[step >= 0].astype(np.int64) for values in (patient, codes.indices.to_numpy(), step))

    length, width = len(steps.spans), len(codes.dictionary)
    triples, repeats = np.unique((patient * width + code) * length + step, return_counts=True)
    cells, cell = np.unique(triples % (width * length), return_inverse=True)
    pairs, spread = np.unique(triples // length, return_counts=True)
    out.shard(shard).write_table(pd.DataFrame({"code": codes.dictionary.to_pandas()}))
    out.shard(shard, "safetensors").write_arrays(
        {
            "cells": cells,
            "events": np.bincount(cell, repeats),
            "users": np.bincount(cell),
            "active": np.bincount(pd.unique(patient * length + step) % length, minlength=length),
            "patients": np.bincount(pairs % width, minlength=width),
            "squares": np.bincount(pairs % width, spread**2, minlength=width),
        }
    )


def read_usage(out: Artifact, codes: pd.Index, steps: Steps) -> Usage:
    """The shards' tallies added up. `codes` are all those of the export."""
    length = len(steps.spans)
    events, users = np.zeros((2, len(codes), length), np.float32)
    active, (patients, squares) = np.zeros(length), np.zeros((2, len(codes)))
    for shard in range(out.facts["shards"]):
        part, own = out.shard(shard, "safetensors").read_arrays(), codes.get_indexer(out.shard(shard).read_frame().code)
        cells = own[part["cells"] // length], part["cells"] % length
        events[cells] += part["events"]
        users[cells] += part["users"]
        active += part["active"]
        patients[own] += part["patients"]
        squares[own] += part["squares"]
    return Usage(codes, events, users, active, patients, squares)
