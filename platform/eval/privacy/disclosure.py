"""The result tables as they may leave the hospital. A hidden count is missing (`pd.NA`)."""

from collections import defaultdict
from collections.abc import Hashable, Mapping

import pandas as pd

from ...data.cohort.domains import Domains
from ..tables import TABLES, Tables
from .suppression import EVERYONE, TEST, TRAIN, VALIDATION, Cell, Ledger, Secrets, cells_of

# At full precision, an AUROC is a fraction over events × others, and a quartile is one patient's age to the hour.
DIGITS = {"observed": 3, "auroc": 3, "logit_sd": 2, "unknown_share": 3, "age_median": 0, "age_q1": 0, "age_q3": 0}

CLASSES = ("rows", "events", "others")
COUNTED = ("characteristics", "metrics", "subgroups")


def public(tables: Mapping[str, pd.DataFrame], domains: Domains, min_cell: int) -> Tables:
    """The tables without small counts, or the numbers that would give those away."""
    for name, table in tables.items():
        if undeclared := [column for column in table if name not in TABLES or column not in TABLES[name].types]:
            raise LookupError(f"{name}: eval/tables.py declares no small-count rule for {', '.join(undeclared)}.")
    digits = DIGITS if min_cell > 1 else {}
    shown = {name: table.reset_index(drop=True).round(digits) for name, table in tables.items()}
    secrets = find_secrets(shown, domains, min_cell)
    for name in shown:
        for rule in TABLES[name].rules:
            if len(shown[name]) and (min_cell > 1 or TABLES[name].always):
                shown[name] = rule(shown[name], secrets).reset_index(drop=True)
    return shown


def find_secrets(tables: Mapping[str, pd.DataFrame], domains: Domains, min_cell: int) -> Secrets:
    """What `public` hides. `characteristics`, `subgroups` and `attrition` are enough to tell the cells."""
    ledger = Ledger(min_cell)
    cells = _enter_cells(ledger, tables, domains)
    if "attrition" in tables:
        _enter_attrition(ledger, tables["attrition"], domains)
    if "accounting" in tables:
        _enter_accounting(ledger, tables["accounting"])
    hidden = ledger.hidden()
    with_hidden = {cell for cell in cells if any((cell, kind) in hidden for kind in CLASSES)}
    return Secrets(dict(tables), domains, min_cell, hidden, with_hidden)


def _enter_cells(ledger: Ledger, tables: Mapping[str, pd.DataFrame], domains: Domains) -> list[Cell]:
    counts: dict[Cell, list[int]] = {}
    for table in (tables[name] for name in COUNTED if name in tables):
        counts.update(zip(cells_of(table), table[["rows", "events", "patients"]].to_numpy().tolist(), strict=True))
    # These are hidden last, since the models' numbers and the findings would go with them.
    needs = {(domains.id.name, *part): need for part, need in ((EVERYONE, 2), (VALIDATION, 2), (TRAIN, 3))}
    needs |= {(group.name, *TEST): 3 for group in domains.groups}
    levels: dict[tuple[str, str, str], list[Cell]] = defaultdict(list)
    for cell, (rows, events, patients) in counts.items():
        levels[cell[:3]].append(cell)
        needed = needs.get(cell[1:], cell[2:] in (EVERYONE, TEST))
        for kind, count in zip(CLASSES, (rows, events, rows - events), strict=True):
            ledger.add((cell, kind), count, patients=patients, needed=needed)
        ledger.tie((cell, "rows"), [(cell, "events"), (cell, "others")])

    sums: list[tuple[Cell, list[Cell]]] = []
    for (task, years, attribute), parts in levels.items():
        if attribute != "all":
            sums.append(((task, years, *(TEST if attribute.startswith("test ") else EVERYONE)), parts))
    for cell in counts:
        task, years, attribute, level = cell
        sums.append((cell, [(task, part.name, attribute, level) for part in domains.parts_of(domains[years])]))
        if attribute.startswith("test "):
            sums.append(((task, years, attribute.removeprefix("test "), level), [cell]))
    for total, parts in sums:
        for kind in CLASSES:
            ledger.tie((total, kind), [(part, kind) for part in parts])
    return list(counts)


def _enter_attrition(ledger: Ledger, attrition: pd.DataFrame, domains: Domains) -> None:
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
        ledger.tie(key("left", chain[-1]), [((task, group.name, *EVERYONE), "rows") for group in domains.groups])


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
