"""The small-count rules of the tables that hold counts."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from .suppression import Secrets, cells_of, hide

CODES_SHOWN = 10


def no_counts(table: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    return table


def alone(column: str) -> Callable[[pd.DataFrame, Secrets], pd.DataFrame]:
    """The rule for a column whose counts are part of no sum."""
    return lambda table, secrets: hide(table, secrets.small(table[column]), column)


def cells(table: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    rows, events = (np.array([(key, kind) in secrets.counts for key in cells_of(table)]) for kind in ("rows", "events"))
    # Most patients have one row, so their number gives a hidden count of rows away. Rows less patients is a count too.
    few = secrets.small(table["patients"], table["rows"] - table["patients"])
    table = hide(hide(table, rows | few, "patients"), events, "events")
    table = hide(table, rows | events, "observed")  # a small enough denominator shows through any rounding
    return hide(table, rows, "rows", "age_median", "age_q1", "age_q3")


def attrition(table: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    for column in ("removed", "left"):
        table = hide(table, [("attrition", column, row) in secrets.counts for row in table.index], column)
    return table


def accounting(table: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    return hide(table, [("accounting", "rows", row) in secrets.counts for row in table.index], "rows")


def curves(table: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    """A curve adds up to its group's counts, so it goes when they are hidden."""
    return table[[cell not in secrets.cells for cell in cells_of(table)]]


def suspects(table: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    """Every code stays named, since that is the audit's point."""
    rows, events, patients = table["rows"], table["events"], table["patients"]
    few = secrets.small(rows, patients)
    table = hide(table, few | secrets.small(rows - patients), "patients")
    table = hide(table, few, "rows")
    missed = (events / table["sensitivity"] - events).round()  # the cohort table has the positives in all
    few |= secrets.small(events, rows - events, missed)
    return hide(table.round({"sensitivity": 3}), few, "events", "precision", "sensitivity", "auroc")


def code_changes(table: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    """Each task's leading codes of each kind, among those that enough patients have, and without their counts."""
    common = table[table["patients"] >= secrets.min_cell].drop(columns=["patients", "p"]).round({"effect": 3})
    return common.groupby(["task", "change"], sort=False).head(CODES_SHOWN)


def _cuts(counts: Any, secrets: Secrets, *, empty: bool) -> list[int]:
    """Where to cut a sequence of (positives, negatives) so that no piece has a small count. `empty` allows zeros."""
    running = np.cumsum(counts, axis=0)
    cuts, before = [], np.zeros(2)
    for index, upto in enumerate(running[:-1]):
        pieces = np.r_[upto - before, running[-1] - upto]
        if not secrets.small(*pieces) and (empty or pieces.all()):
            cuts.append(index + 1)
            before = upto
    return cuts


def calibration(table: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    """Neighbouring bins are merged until none has a small count."""
    bins = np.zeros(len(table), np.int64)
    counts = np.column_stack([table["events"], table["rows"] - table["events"]])
    keys = ["task", "model", "years"]
    for lines in table.groupby(keys).indices.values():
        cuts = _cuts(counts[lines], secrets, empty=False)
        for number, (start, end) in enumerate(pairwise([0, *cuts, len(lines)])):
            bins[lines[start:end]] = number
    summed = table.assign(bin=bins, predicted=table["predicted"] * table["rows"])
    merged = summed.groupby([*keys, "bin"], sort=False, as_index=False).sum()
    return merged.assign(predicted=merged["predicted"] / merged["rows"], observed=merged["events"] / merged["rows"])


def decisions(table: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    """Thresholds are dropped until no small count lies beyond the first or the last, or between two."""
    keep = np.zeros(len(table), bool)
    everyone = np.column_stack([table["events"], table["rows"] - table["events"]])
    flagged = table[["true_positives", "false_positives"]].to_numpy()
    for lines in table.groupby(["task", "model", "years"]).indices.values():
        between = -np.diff(np.vstack([everyone[lines[0]], flagged[lines], [0, 0]]), axis=0)
        keep[lines[np.array(_cuts(between, secrets, empty=True), int) - 1]] = True
    return table[keep]


def reclassification(table: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    """The two counts go together, since the two models' decision curves give their difference."""
    right, wrong = table["to_right"], table["to_wrong"]
    few = secrets.small(right, wrong, table["rows"] - right - wrong)
    return hide(table, few, "to_right", "to_wrong", "share_to_right", "share_to_wrong")
