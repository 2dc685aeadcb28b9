"""Which counts to hide so that no small one is shown, or follows from a sum by subtraction."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass
from math import inf
from typing import Any

import numpy as np
import pandas as pd

from ...data.cohort.domains import Domains

AVOID = 10**12  # added to the cost of hiding a count, for each degree to which readers need it

Cell = tuple[str, str, str, str]  # task, years, attribute, level
EVERYONE = ("all", "all")
TRAIN, VALIDATION, TEST = ("split", "train"), ("split", "validation"), ("split", "test")


@dataclass(frozen=True)
class Secrets:
    """What a table's small-count rules are told."""

    tables: Mapping[str, pd.DataFrame]  # before any rule
    domains: Domains
    min_cell: int
    counts: set[Hashable]  # the ledger's keys of the hidden counts
    cells: set[Cell]  # those with a hidden count

    def small(self, *counts: Any) -> Any:
        """Whether any of these counts, or of these columns of counts, is small."""
        return np.any([(count > 0) & (count < self.min_cell) for count in counts], axis=0)

    def in_id(self, table: pd.DataFrame) -> pd.DataFrame:
        """The same lines, as if they were about the ID group."""
        return table.assign(years=self.domains.id.name)

    def hidden(self, table: pd.DataFrame, part: tuple[str, str]) -> np.ndarray:
        """Whether this part of each line's task and domain has a hidden count."""
        return np.array([(*key, *part) in self.cells for key in zip(table["task"], table["years"], strict=True)])

    def fitted(self, table: pd.DataFrame) -> np.ndarray:
        """Whether a model of each line's task and domain is fitted or selected on rows with a hidden count."""
        trials, keys = self.tables.get("trials", ()), ["task", "years"]
        withheld = set(map(tuple, trials[trials["withheld"]][keys].to_numpy())) if "withheld" in trials else set()
        marked = np.array([tuple(key) in withheld for key in table[keys].to_numpy()])
        return np.asarray(marked | self.hidden(table, TRAIN) | self.hidden(table, VALIDATION))


def cells_of(table: pd.DataFrame) -> list[Cell]:
    """The set of rows that each line of a table counts. Every table but `characteristics` is about test rows."""
    if "attribute" not in table:
        return [(task, years, *TEST) for task, years in zip(table["task"], table["years"], strict=True)]
    attribute = table["attribute"] if "period" in table else "test " + table["attribute"]
    return list(zip(table["task"], table["years"], attribute, table["level"], strict=True))


def hide(table: pd.DataFrame, where: Any, *columns: str) -> pd.DataFrame:
    masked = {}
    for column in set(columns) & set(table):
        values = table[column]
        masked[column] = (values.astype("Int64") if values.dtype.kind in "iu" else values).mask(np.asarray(where, bool))
    return table.assign(**masked)


class Ledger:
    """Counts under keys, and the sums that tie them together, across any number of tables."""

    def __init__(self, min_cell: int) -> None:
        self.min_cell = min_cell
        self.counts: dict[Hashable, int] = {}
        self.sizes: dict[Hashable, int] = {}  # the most patients that a count can stand for
        self.costs: dict[Hashable, int] = {}
        self.sums: list[tuple[Hashable, list[Hashable]]] = []

    def add(self, key: Hashable, count: int, *, patients: float = inf, needed: int = 0) -> None:
        self.counts[key] = int(count)
        self.sizes[key] = int(min(count, patients))
        self.costs[key] = int(count) + AVOID * needed

    def tie(self, total: Hashable, parts: Iterable[Hashable]) -> None:
        """Record that `total` holds the disjoint `parts`, and perhaps a remainder that no table shows."""
        listed = [part for part in parts if part in self.counts]
        if total not in self.counts or not listed:
            return
        remainder = self.counts[total] - sum(self.counts[part] for part in listed)
        if 0 <= remainder < self.min_cell:  # a larger remainder masks the parts by itself
            unshown = ("remainder", len(self.sums))
            self.add(unshown, remainder)
            self.sums.append((total, [*listed, unshown]))

    def small(self, count: int) -> bool:
        return 0 < count < self.min_cell

    def hidden(self) -> set[Hashable]:
        """The small counts, and then the cheapest others until no sum gives a hidden count or a small total away."""
        hidden = {key for key, size in self.sizes.items() if self.small(size)}
        before = -1
        while before < len(hidden):
            before = len(hidden)
            for total, parts in self.sums:
                unknown = [part for part in parts if part in hidden]
                if total in hidden:
                    exposed = not unknown
                else:
                    exposed = len(unknown) == 1 or self.small(sum(self.sizes[part] for part in unknown))
                if exposed:
                    shown = [key for key in (*parts, total) if key not in hidden and self.counts[key]]
                    hidden.add(min(shown, key=self.costs.__getitem__))
        return hidden
