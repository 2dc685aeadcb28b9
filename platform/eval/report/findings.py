"""The primary tests, in plain sentences."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ..names import model_title, task_title
from ..scoring.definitions import DEFINITIONS
from ..scoring.scorer import BETTER
from .exhibits import Results, estimate, listing, number, p_value, where

PLAIN = {"auroc": "AUROC", "auprc": "calibrated AUPRC", "ace": "calibration error (ACE)"}


@dataclass(frozen=True)
class Finding:
    tone: str  # "worse", "differs" or "quiet"
    claim: str
    evidence: str = ""


def joined(words: Iterable[str], conjunction: str = "and") -> str:
    *most, last = [*words] or [""]
    return f"{', '.join(most)} {conjunction} {last}" if most else last


def _primary(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["primary"]]


def summary(results: Results) -> str:
    first, last = results.groups[0], results.groups[-1]
    tested = _primary(results["decay"]).dropna(subset="p")
    if tested.empty:
        return f"No change between {first} and {last} could be tested: the years hold too few outcomes or predictions."
    degraded = tested[tested["headline"]]
    if degraded.empty:
        return f"No model was shown to degrade between {first} and {last}."
    parts = []
    for task, found in degraded.groupby("task", sort=False):
        models, among = found["model"].nunique(), where(tested, task=task)["model"].nunique()
        parts.append(task_title(task) + (f" ({models} of {among} models)" if among > 1 else ""))
    return f"Between {first} and {last}, performance degraded significantly for {joined(parts)}."


def findings(results: Results) -> dict[str, list[Finding]]:
    """By the title of each task."""
    return {task_title(task): [*_degradation(results, task), *_differences(results, task)] for task in results.tasks}


def _degradation(results: Results, task: str) -> Iterator[Finding]:
    first, last = results.groups[0], results.groups[-1]
    metrics = where(results["metrics"], task=task, years=[first, last])
    value = {(row.model, row.years, row.metric): row.estimate for row in metrics.itertuples()}
    steady: list[str] = []
    untested: list[str] = []
    for model, tests in _primary(where(results["decay"], task=task)).groupby("model", sort=False):
        changes = [
            f"{PLAIN[row.metric]} {'rose' if row.estimate > 0 else 'fell'} from "
            f"{number(value[model, first, row.metric])} to {number(value[model, last, row.metric])}, "
            f"a change of {estimate(row)}"
            for row in tests[tests["headline"]].itertuples()
        ]
        if changes:
            yield Finding("worse", f"{model_title(model)} degraded.", f"Its {'; '.join(changes)}.")
        else:
            (steady if tests["p"].notna().any() else untested).append(model_title(model))
    if steady:
        yield Finding("quiet", f"No significant degradation was found for {joined(steady, 'or')}.")
    if untested:
        reason = f"{first} or {last} has too few outcomes or predictions"
        yield Finding("quiet", f"{joined(untested)} could not be tested: {reason}.")


def _differences(results: Results, task: str) -> Iterator[Finding]:
    tests = _primary(where(results["comparisons"], task=task)).dropna(subset="p")
    found = tests[tests["headline"]]
    found = found.assign(better=found["estimate"] * found["metric"].map(BETTER).astype(float) > 0)
    for (kind, model, baseline, better), rows in found.groupby(["kind", "model", "baseline", "better"], sort=False):
        verb, when = ("did", "in") if kind == "absolute" else ("held up", "by")
        claim = f"{model_title(model)} {verb} {'better' if better else 'worse'} than {model_title(baseline)}"
        amounts = "; ".join(f"{PLAIN[row.metric]} {estimate(row)}" for row in rows.itertuples())
        what = "Difference" if kind == "absolute" else f"Difference in change since {results.groups[0]}"
        yield Finding("differs", f"{claim} {when} {results.groups[-1]}.", f"{what}: {amounts}.")
    if len(found) < len(tests):
        yield Finding("quiet", f"No {'other ' if len(found) else ''}planned comparison between models was significant.")


def primary_tests(results: Results) -> dict[str, pd.DataFrame]:
    """Each family of primary tests, as text."""

    def verdict(row: Any) -> str:
        return "yes" if row.headline else "no" if pd.notna(row.p) else "not tested"

    cells = {
        "Metric": lambda row: DEFINITIONS[row.metric].title,
        "Difference (95% interval)": estimate,
        "p": lambda row: p_value(row.p),
        "Holm-adjusted p": lambda row: p_value(row.p_holm),
        "Headline": verdict,
    }
    first, last = results.groups[0], results.groups[-1]
    paired = _primary(results["comparisons"])
    return {
        f"Each model in {last} minus itself in {first}": listing(_primary(results["decay"]), "task", "model", **cells),
        f"Model minus baseline in {last}": listing(
            where(paired, kind="absolute"), "task", "model", "baseline", **cells
        ),
        f"The model's change since {first} minus the baseline's": listing(
            where(paired, kind="relative"), "task", "model", "baseline", **cells
        ),
    }
