"""What the report is written from, and its tables as text."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd

from ...data.cohort.domains import Domain, Domains
from ..names import Look, in_order, looks, model_title, oracle_of, task_title
from ..scoring.definitions import DEFINITIONS
from ..tables import table as result_table
from .drawing import Chart

HIDDEN = "*"
NO_NUMBER = "–"
HEADINGS = {"years": "Years", "kind": "Difference", "rows": "Rows", "events": "With outcome"}


@dataclass(frozen=True)
class Results:
    tables: Mapping[str, pd.DataFrame]  # public ones only
    domains: Domains

    def __getitem__(self, name: str) -> pd.DataFrame:
        """Empty if this run has no such table, and an error if no run has."""
        return self.tables[name] if name in self.tables else result_table(name)

    @cached_property
    def groups(self) -> list[str]:
        """The ID group's name, then those of the OOD groups."""
        return [group.name for group in self.domains.groups]

    @cached_property
    def tasks(self) -> list[str]:
        return list(dict.fromkeys([*self["metrics"]["task"], *self["characteristics"]["task"]]))

    @cached_property
    def looks(self) -> dict[str, Look]:
        return looks(self["metrics"]["model"])

    @cached_property
    def fixed(self) -> list[str]:
        """The models that are fitted once, in the ID years."""
        return [model for model in in_order(self["metrics"]["model"]) if not oracle_of(model)]


@dataclass(frozen=True)
class Exhibit:
    name: str  # of its file
    title: str
    caption: str
    chart: Chart
    tables: Mapping[str, pd.DataFrame]  # by title; all text


def where(table: pd.DataFrame, **wanted: str | Sequence[str]) -> pd.DataFrame:
    """The rows with this value, or one of these values, in each named column."""
    for column, value in wanted.items():
        table = table[table[column] == value if isinstance(value, str) else table[column].isin(value)]
    return table


def year_ticks(domains: Sequence[Domain], most: int) -> list[str]:
    """Short labels, of which all but `most` evenly spaced ones are blank."""
    labels = [f"'{domain.year % 100:02}" if domain.year else domain.name for domain in domains]
    stride = math.ceil(len(labels) / most)
    return ["" if index % stride else label for index, label in enumerate(labels)]


def count(value: Any) -> str:
    return HIDDEN if pd.isna(value) else f"{int(value):,}"


def number(value: Any, digits: int = 3, sign: str = "") -> str:
    return NO_NUMBER if pd.isna(value) else f"{value:{sign}z.{digits}f}".replace("-", "−")


def percentage(part: Any, whole: Any) -> str:
    """In brackets, to follow a count; nothing if either count is hidden."""
    return "" if pd.isna(part) or pd.isna(whole) or not whole else f" ({part / whole:.1%})"


def share(part: Any, whole: Any) -> str:
    return count(part) + percentage(part, whole)


def p_value(value: float) -> str:
    return NO_NUMBER if pd.isna(value) else "< 0.001" if value < 0.001 else f"{value:.3f}"


def with_interval(row: Any, digits: int = 3, sign: str = "+") -> str:
    middle, lower, upper = (number(value, digits, sign) for value in (row.estimate, row.lower, row.upper))
    return NO_NUMBER if pd.isna(row.estimate) else f"{middle} ({lower} to {upper})"


def estimate(row: Any) -> str:
    """One line of a table of metrics or differences, with its interval."""
    digits = 4 if row.metric == "ace" and max(abs(row.lower), abs(row.upper)) < 0.02 else 3
    return with_interval(row, digits, "+" if hasattr(row, "headline") else "")


def marked(row: Any) -> str:
    if getattr(row, "headline", False):
        return estimate(row) + " ‡"
    return estimate(row) + (" †" if getattr(row, "significant", False) else "")


def listing(table: pd.DataFrame, *keys: str, **cells: Callable[[Any], str]) -> pd.DataFrame:
    """A table of text: the key columns under their titles, then one column for each function of a row."""
    columns = {}
    for key in keys:
        title: Callable[[Any], str] = {"task": task_title, "model": model_title, "baseline": model_title}.get(key, str)
        name = HEADINGS.get(key, key.capitalize())
        columns[name] = [(count if key in ("rows", "events") else title)(value) for value in table[key]]
    rows = list(table.itertuples())
    return pd.DataFrame(columns | {name: [cell(row) for row in rows] for name, cell in cells.items()})


def by_metric(table: pd.DataFrame, metrics: Sequence[str], *keys: str) -> pd.DataFrame:
    """A table of text with one line for each value of the keys, and one column for each metric."""
    table = where(table, metric=metrics)
    labels = listing(table, *keys)
    identity = [key for key in keys if key not in ("rows", "events")]
    lines: dict[tuple[str, ...], dict[str, str]] = {}
    for label, row in zip(labels.itertuples(index=False, name=None), table.itertuples(), strict=True):
        line = lines.setdefault(tuple(getattr(row, key) for key in identity), dict(zip(labels, label, strict=True)))
        line[DEFINITIONS[row.metric].title] = marked(row)
        if row.metric == "ace" and hasattr(row, "perfect_ace"):
            line["ACE of a perfect model"] = number(row.perfect_ace, 4 if row.perfect_ace < 0.01 else 3)
        line["Note"] = line.pop("Note", "") or row.note
    text = pd.DataFrame(lines.values())
    return text.drop(columns="Note") if len(text) and not (text["Note"] != "").any() else text
