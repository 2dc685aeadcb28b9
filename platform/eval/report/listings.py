"""The report's tables that stand without a figure: the cohort, the data's bookkeeping and model selection."""

import json
import re
from collections import defaultdict
from typing import Any

import pandas as pd

from ...train.catalogue import ENCODERS, OBJECTIVES, Model
from ..names import model_title, task_title
from .exhibits import HIDDEN, NO_NUMBER, Results, count, listing, number, percentage, share, where

_PATH = re.compile(r"(?<![\w/])(?:\w+://+|[A-Za-z]:\\|~?/)[^\s/\\]+(?:[/\\][^\s,;'\"]*)+")


def without_paths(text: str) -> str:
    return _PATH.sub("[file]", text)


def prevalence(results: Results) -> pd.DataFrame:
    lines: dict[str, dict[str, str]] = defaultdict(dict)
    everyone = where(results["characteristics"], attribute="all")
    for row in sorted(everyone.itertuples(), key=lambda row: results.domains[row.years].order):
        text = f"{count(row.events)} / {count(row.rows)}{percentage(row.events, row.rows)}"
        # The space keeps a task that is named Years apart from the first column.
        lines[row.years] |= {"Years": row.years, f"{task_title(row.task)} ": text}
    return pd.DataFrame(lines.values())


def cohort(results: Results, task: str, period: str) -> pd.DataFrame:
    """One column for each year group, or for each year."""
    columns: dict[str, dict[str, str]] = {}
    for years, part in where(results["characteristics"], task=task, period=period).groupby("years", sort=False):
        everyone, *levels = part.itertuples()
        age = f"{everyone.age_median:.0f} ({everyone.age_q1:.0f} to {everyone.age_q3:.0f})"
        columns[years] = {
            "Rows": count(everyone.rows),
            "Patients": count(everyone.patients),
            "With the outcome": share(everyone.events, everyone.rows),
            "Age, median (quartiles)": NO_NUMBER if pd.isna(everyone.age_median) else age,
            **{f"{row.attribute.capitalize()}: {row.level}": share(row.rows, everyone.rows) for row in levels},
        }
    return pd.DataFrame(columns).rename_axis("Characteristic").reset_index()


def bookkeeping(results: Results) -> dict[str, pd.DataFrame]:
    def share_or_hidden(value: float) -> str:
        return HIDDEN if pd.isna(value) else number(value, 2)

    return {
        "attrition": listing(
            results["attrition"],
            Task=lambda row: "All built-in tasks" if row.task == "all" else task_title(row.task),
            Rule=lambda row: row.rule,
            Removed=lambda row: count(row.removed),
            Left=lambda row: count(row.left),
        ),
        "accounting": listing(results["accounting"].fillna({"reason": ""}), "table", "outcome", "reason", "rows"),
        "availability": listing(results["availability"], "rule", **{"Events moved": lambda row: count(row.events)}),
        "suspects": listing(
            results["suspects"],
            *("task", "code", "name", "window", "rows", "events"),
            Sensitivity=lambda row: share_or_hidden(row.sensitivity),
            Precision=lambda row: share_or_hidden(row.precision),
            AUROC=lambda row: share_or_hidden(row.auroc),
        ),
    }


def selection(results: Results) -> dict[str, pd.DataFrame]:
    """The winners of the grids, those among them on an edge, and the trials that failed."""
    trials = results["trials"].fillna({"edge": "", "note": "", "task": "", "settings": ""})
    networks = [Model(objective, encoder) for objective in OBJECTIVES for encoder in ENCODERS]
    titles = {network.name: network.title for network in networks}

    def model(row: Any) -> str:
        return titles.get(row.model) or model_title(row.model)

    def table(rows: pd.DataFrame, **cells: Any) -> pd.DataFrame:
        return listing(rows, Model=model, Task=lambda row: task_title(row.task), Years=lambda row: row.years, **cells)

    def settings(row: Any) -> str:
        return ", ".join(f"{name} {value}" for name, value in json.loads(row.settings or "{}").items())

    winners = trials[trials["selected"].astype(bool)]
    pretraining = winners["stage"] == "pretraining"
    loss = {"Validation loss": lambda row: HIDDEN if pd.isna(row.validation_loss) else number(row.validation_loss, 4)}
    base = {"Loss of base rates": lambda row: number(row.base_rate_loss, 4)}
    return {
        "pretrained": listing(winners[pretraining], Model=model, Settings=settings, **loss, **base),
        "winners": table(winners[~pretraining], Settings=settings, **loss),
        "edges": table(winners[winners["edge"] != ""], **{"On the edge": lambda row: row.edge}),
        "failed": table(where(trials, status="failed"), Settings=settings, Note=lambda row: without_paths(row.note)),
    }
