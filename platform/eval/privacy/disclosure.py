"""The result tables as they may leave the hospital. A hidden count is missing (`pd.NA`)."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from ...data.cohort.years import Span
from ..tables import COLUMNS, FOLLOW_UPS
from .derived import withhold
from .suppression import EVERYONE, TEST, TRAIN, VALIDATION, Cell, Ledger, cells_of, hide

# Only the tables that the rules below were written for can leave.
KNOWN = {*COLUMNS, *FOLLOW_UPS, "attrition", "accounting", "availability", "suspects", "trials", "probes", "notes"}
# At full precision, an AUROC is a fraction over events × others, and a quartile is one patient's age to the hour.
DIGITS = {"observed": 3, "auroc": 3, "logit_sd": 2, "unknown_share": 3, "age_median": 0, "age_q1": 0, "age_q3": 0}

CLASSES = ("rows", "events", "others")
CODES_SHOWN = 10
COUNTED = ("characteristics", "metrics", "subgroups")


def public(tables: Mapping[str, pd.DataFrame], min_cell: int) -> dict[str, pd.DataFrame]:
    """The tables without patients' rows, small counts, or the numbers that would give those away."""
    shown = {name: table.reset_index(drop=True) for name, table in tables.items() if name in KNOWN}
    if len(shown.get("code_changes", ())):
        shown["code_changes"] = _code_changes(shown["code_changes"], min_cell)
    if min_cell <= 1:
        return shown
    shown = {name: table.round(DIGITS) if len(table) else table for name, table in shown.items()}
    filled = {name: table for name, table in shown.items() if len(table)}
    hidden, cells = _hidden(filled, min_cell)
    if "suspects" in filled:
        filled["suspects"] = _suspects(filled["suspects"], min_cell)
    filled |= withhold(filled, cells)
    shown |= filled

    for name in filled.keys() & COUNTED:
        table = filled[name]
        rows, events = (np.array([(key, kind) in hidden for key in cells_of(table)]) for kind in ("rows", "events"))
        # Patients stand in for rows when most have one; and the rows beyond their number belong to a few of them.
        few = _small(min_cell, table["patients"], table["rows"] - table["patients"])
        table = hide(hide(table, rows | few, "patients"), events, "events")
        table = hide(table, rows | events, "observed")  # a small enough denominator shows through any rounding
        shown[name] = hide(table, rows, "rows", "age_median", "age_q1", "age_q3")
    for name, column in (("attrition", "removed"), ("attrition", "left"), ("accounting", "rows")):
        if name in filled:
            shown[name] = hide(shown[name], [(name, column, row) in hidden for row in filled[name].index], column)
    for name, column in (("availability", "events"), ("probes", "pretraining_patients")):
        if name in filled:
            shown[name] = hide(filled[name], _small(min_cell, filled[name][column]), column)

    curves: dict[str, Callable[[pd.DataFrame, int], pd.DataFrame]] = {
        "calibration": _calibration,
        "decisions": _decisions,
        "reclassification": _reclassification,
    }
    for name in curves.keys() & filled.keys():
        # A curve adds up to its group's counts, so it goes when they are hidden.
        safe = np.array([cell not in cells for cell in cells_of(filled[name])], bool)
        shown[name] = curves[name](filled[name][safe].reset_index(drop=True), min_cell)
    return shown


def hidden_cells(tables: Mapping[str, pd.DataFrame], min_cell: int) -> set[Cell]:
    """The sets of rows of which `public` hides a count. It takes `characteristics`, `subgroups` and `attrition`."""
    return _hidden({name: table for name, table in tables.items() if len(table)}, min_cell)[1]


def _hidden(tables: Mapping[str, pd.DataFrame], min_cell: int) -> tuple[set[Hashable], set[Cell]]:
    """The keys of the hidden counts, and the cells that have one."""
    ledger = Ledger(min_cell)
    cells = _enter_cells(ledger, tables)
    if "attrition" in tables:
        _enter_attrition(ledger, tables["attrition"], tables.get("characteristics"))
    if "accounting" in tables:
        _enter_accounting(ledger, tables["accounting"])
    hidden = ledger.hidden()
    return hidden, {cell for cell in cells if any((cell, kind) in hidden for kind in CLASSES)}


def _small(min_cell: int, *counts: Any) -> Any:
    """Whether any of these counts, or of these columns of counts, is small."""
    return np.any([(count > 0) & (count < min_cell) for count in counts], axis=0)


def _enter_cells(ledger: Ledger, tables: Mapping[str, pd.DataFrame]) -> list[Cell]:
    counts: dict[Cell, list[int]] = {}
    for table in (tables[name] for name in COUNTED if name in tables):
        counts.update(zip(cells_of(table), table[["rows", "events", "patients"]].to_numpy().tolist(), strict=True))
    needs = _needs(tables["characteristics"]) if "characteristics" in tables else {}
    levels: dict[tuple[str, str, str], list[Cell]] = defaultdict(list)
    for cell, (rows, events, patients) in counts.items():
        levels[cell[:3]].append(cell)
        needed = needs.get(cell, cell[2:] in (EVERYONE, TEST))
        for kind, count in zip(CLASSES, (rows, events, rows - events), strict=True):
            ledger.add((cell, kind), count, patients=patients, needed=needed)
        ledger.tie((cell, "rows"), [(cell, "events"), (cell, "others")])

    sums: list[tuple[Cell, list[Cell]]] = []
    for (task, years, attribute), parts in levels.items():
        if attribute != "all":
            sums.append(((task, years, *(TEST if attribute.startswith("test ") else EVERYONE)), parts))
    for cell in counts:
        task, years, attribute, level = cell
        if len(each := Span.parse(years).each()) > 1:
            sums.append((cell, [(task, str(year), attribute, level) for year in each]))
        if attribute.startswith("test "):
            sums.append(((task, years, attribute.removeprefix("test "), level), [cell]))
    for total, parts in sums:
        for kind in CLASSES:
            ledger.tie((total, kind), [(part, kind) for part in parts])
    return list(counts)


def _needs(table: pd.DataFrame) -> dict[Cell, int]:
    """The cells that are hidden last, since the models' numbers and the findings would go with them."""
    needs: dict[Cell, int] = {}
    for task, groups in table[table["period"] == "group"].groupby("task")["years"]:
        needs |= {(task, groups.min(), *part): need for part, need in ((EVERYONE, 2), (VALIDATION, 2), (TRAIN, 3))}
        needs |= {(task, years, *TEST): 3 for years in groups}
    return needs


def _enter_attrition(ledger: Ledger, attrition: pd.DataFrame, characteristics: pd.DataFrame | None) -> None:
    def key(column: str, row: int) -> Hashable:
        return ("attrition", column, row)

    for row, removed, left in zip(attrition.index, attrition["removed"], attrition["left"], strict=True):
        ledger.add(key("removed", row), removed)
        ledger.add(key("left", row), left)
    chains = {task: list(chain.index) for task, chain in attrition.groupby("task", sort=False)}
    for task, chain in chains.items():
        for end in (chain[0], chain[-1]):  # other tables repeat these
            ledger.add(key("left", end), attrition["left"][end], needed=True)
        # Any two counts of what is left differ by the removals between them. The whole chain goes first, so that a
        # small removal is paired with another removal, not with a total.
        spans = [(first, last) for first in range(len(chain)) for last in range(first + 1, len(chain))]
        for first, last in sorted(spans, key=lambda span: span[0] - span[1]):
            removals = [key("removed", row) for row in chain[first + 1 : last + 1]]
            ledger.tie(key("left", chain[first]), [*removals, key("left", chain[last])])
        if task != "all" and "all" in chains:
            ledger.tie(key("left", chains["all"][-1]), [key("left", chain[0])])
        if characteristics is not None:
            groups = characteristics[(characteristics["task"] == task) & (characteristics["period"] == "group")]
            sizes = [((task, years, *EVERYONE), "rows") for years in groups["years"].unique()]
            ledger.tie(key("left", chain[-1]), sizes)


def _enter_accounting(ledger: Ledger, accounting: pd.DataFrame) -> None:
    for _, lines in accounting.groupby("table", sort=False):
        keys = defaultdict(list)
        for row, outcome, count in zip(lines.index, lines["outcome"], lines["rows"], strict=True):
            keys[outcome].append(("accounting", "rows", row))
            ledger.add(keys[outcome][-1], count, needed=outcome == "kept")  # the report repeats the patients kept
        for read in keys["read"]:
            ledger.tie(read, keys["kept"] + keys["dropped"])
        for kept in keys["kept"]:
            for noted in keys["noted"]:
                ledger.tie(kept, [noted])


def _suspects(suspects: pd.DataFrame, min_cell: int) -> pd.DataFrame:
    """Every code stays named, since that is the audit's point."""
    rows, events, patients = suspects["rows"], suspects["events"], suspects["patients"]
    few = _small(min_cell, rows, patients)
    table = hide(suspects, few | _small(min_cell, rows - patients), "patients")
    table = hide(table, few, "rows")
    missed = (events / suspects["sensitivity"] - events).round()  # the cohort table has the positives in all
    few |= _small(min_cell, events, rows - events, missed)
    return hide(table.round({"sensitivity": 3}), few, "events", "precision", "sensitivity", "auroc")


def _code_changes(changes: pd.DataFrame, min_cell: int) -> pd.DataFrame:
    """Each task's leading codes of each kind, among those that enough patients have, and without their counts."""
    common = changes[changes["patients"] >= min_cell].drop(columns=["patients", "p"]).round({"effect": 3})
    return common.groupby(["task", "change"], sort=False).head(CODES_SHOWN).reset_index(drop=True)


def _cuts(counts: Any, min_cell: int, *, empty: bool) -> list[int]:
    """Where to cut a line of (positives, negatives) so that no piece has a small count, nor an `empty` one."""
    running = np.cumsum(counts, axis=0)
    cuts, before = [], np.zeros(2)
    for index, upto in enumerate(running[:-1]):
        pieces = np.r_[upto - before, running[-1] - upto]
        if not _small(min_cell, *pieces) and (empty or pieces.all()):
            cuts.append(index + 1)
            before = upto
    return cuts


def _calibration(table: pd.DataFrame, min_cell: int) -> pd.DataFrame:
    """Neighbouring bins are merged until none has a small count."""
    bins = np.zeros(len(table), np.int64)
    counts = np.column_stack([table["events"], table["rows"] - table["events"]])
    keys = ["task", "model", "years"]
    for lines in table.groupby(keys).indices.values():
        cuts = _cuts(counts[lines], min_cell, empty=False)
        for number, (start, end) in enumerate(pairwise([0, *cuts, len(lines)])):
            bins[lines[start:end]] = number
    summed = table.assign(bin=bins, predicted=table["predicted"] * table["rows"])
    merged = summed.groupby([*keys, "bin"], sort=False, as_index=False).sum()
    return merged.assign(predicted=merged["predicted"] / merged["rows"], observed=merged["events"] / merged["rows"])


def _decisions(table: pd.DataFrame, min_cell: int) -> pd.DataFrame:
    """Thresholds are dropped until no small count lies beyond the first or the last, or between two."""
    keep = np.zeros(len(table), bool)
    everyone = np.column_stack([table["events"], table["rows"] - table["events"]])
    flagged = table[["true_positives", "false_positives"]].to_numpy()
    for lines in table.groupby(["task", "model", "years"]).indices.values():
        between = -np.diff(np.vstack([everyone[lines[0]], flagged[lines], [0, 0]]), axis=0)
        keep[lines[np.array(_cuts(between, min_cell, empty=True), int) - 1]] = True
    return table[keep].reset_index(drop=True)


def _reclassification(table: pd.DataFrame, min_cell: int) -> pd.DataFrame:
    """The two counts go together, since the two models' decision curves give their difference."""
    right, wrong = table["to_right"], table["to_wrong"]
    few = _small(min_cell, right, wrong, table["rows"] - right - wrong)
    return hide(table, few, "to_right", "to_wrong", "share_to_right", "share_to_wrong")
