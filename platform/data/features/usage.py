"""How many patients and events each code has in each month, tallied shard by shard."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...runtime.steps import Sharded, Step, Work
from ...runtime.store import Artifact
from ..cohort.calendar import Calendar
from ..cohort.domains import Domain, Domains
from ..sources.sharding import each_shard, read_events


@dataclass(frozen=True)
class TimeBins:
    """The time axis of a tally: the study's months or, where years are known only in bands, its year groups."""

    domains: Domains

    @property
    def years(self) -> np.ndarray:
        """The year in which each bin begins."""
        spans = [group.span for group in self.domains.groups]
        if self.domains.banded:
            return np.array([span.first for span in spans])
        return np.arange(spans[0].first, spans[-1].last + 1).repeat(12)

    @property
    def names(self) -> list[str]:
        if self.domains.banded:
            return [group.name for group in self.domains.groups]
        return [f"{year}-{number % 12 + 1:02}" for number, year in enumerate(self.years)]

    def within(self, domain: Domain) -> np.ndarray:
        return domain.holds(pd.DataFrame({"year": self.years}))

    def of(self, months: np.ndarray) -> np.ndarray:
        """The bin of each month, counted from January of the year 0; -1 for one that has none."""
        if self.domains.banded:
            groups = self.domains.groups
            return np.select([group.span.holds(months // 12) for group in groups], range(len(groups)), -1)
        since = months - 12 * self.years[0]
        return np.where((since >= 0) & (since < len(self.years)), since, -1).astype(np.int64)


@dataclass(frozen=True)
class Usage:
    codes: pd.Index
    events: np.ndarray  # (codes, bins)
    users: np.ndarray  # (codes, bins) patients with the code
    active: np.ndarray  # (bins,) patients with any event
    patients: np.ndarray  # (codes,) in all bins together
    squares: np.ndarray  # (codes,) the sum over patients of the squared number of bins in which they have the code


class Tally(Step[Sharded]):
    kind, version = "usage", 2

    events: Artifact[Sharded]
    offsets: pd.DataFrame | None  # a calendar's, with `subject_id` as a column so that it is part of the key
    bins: TimeBins

    def make(self, out: Artifact, work: Work) -> Sharded:
        calendar = Calendar(None if self.offsets is None else self.offsets.set_index("subject_id"))
        work.map_shards("use of codes", _tally, each_shard(self.events, out, calendar, self.bins))
        return Sharded(shards=self.events.facts["shards"])


def _tally(events: Artifact, shard: int, out: Artifact, calendar: Calendar, bins: TimeBins) -> None:
    """Events count at their recorded time, which is what a change of coding follows."""
    table = read_events(events, shard, ["subject_id", "time", "code"])
    codes, time = table["code"].combine_chunks(), table["time"].to_numpy()
    patient, subjects = pd.factorize(table["subject_id"].to_numpy())
    low, high = calendar.shift(pd.Series(subjects))
    epoch_year = 1970 + (low + high) // 2  # for each patient, the true year of a date recorded as 1970
    months = time.astype("datetime64[M]").view(np.int64) + 12 * epoch_year[patient]
    when = bins.of(np.where(np.isnat(time), np.nan, months))
    patient, code, when = (values[when >= 0].astype(np.int64) for values in (patient, codes.indices.to_numpy(), when))

    # Each number is a position in an array of shape (patients, codes, bins), or in that array less one axis.
    length, width = len(bins.years), len(codes.dictionary)
    triples, repeats = np.unique((patient * width + code) * length + when, return_counts=True)
    cells, cell = np.unique(triples % (width * length), return_inverse=True)  # (code, bin)
    pairs, spread = np.unique(triples // length, return_counts=True)  # (patient, code)
    out.shard(shard).write_table(pd.DataFrame({"code": codes.dictionary.to_pandas()}))
    out.shard(shard, "safetensors").write_arrays(
        {
            "cells": cells,
            "events": np.bincount(cell, repeats),
            "users": np.bincount(cell),
            "active": np.bincount(pd.unique(patient * length + when) % length, minlength=length),
            "patients": np.bincount(pairs % width, minlength=width),
            "squares": np.bincount(pairs % width, spread**2, minlength=width),
        }
    )


def read_usage(out: Artifact[Sharded], codes: pd.Index, bins: TimeBins) -> Usage:
    """The shards' tallies added up. `codes` are all those of the export."""
    length = len(bins.years)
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
