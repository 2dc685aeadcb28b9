"""The report's sections on why the models decayed and on what repairs them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ..names import Look, model_title, task_title
from .drawing import BETTER, GUIDE, WORSE, Chart, Panel, Series
from .exhibits import HIDDEN, NO_NUMBER, Exhibit, Results, listing, number, where, with_interval
from .figures import BARS
from .findings import Finding, joined

UPDATES = {
    "none": "no update",
    "intercept": "a new intercept",
    "slope": "a new intercept and slope",
    "refit": "a refitted head",
}
PARTS = {"total": Look("#000000", "o", "-"), "case mix": Look(BETTER, "s", "-")}
CODES_NAMED = 2  # of each kind, in a sentence


def _percent(value: float) -> str:
    return NO_NUMBER if pd.isna(value) else f"{value:.1%}"


def _when(periods: pd.Series) -> str:
    """Year groups, and the single years that none of them holds."""
    groups = [period for period in periods if "-" in period]
    alone = [year for year in periods if "-" not in year and not any(g[:4] <= year <= g[-4:] for g in groups)]
    return joined(sorted(groups + alone))


def causes(results: Results) -> dict[str, list[Finding]]:
    """What changed, in sentences: first for the whole export, then by the title of each task."""
    if results["drift"].empty:
        return {}
    named = results["causes"][results["causes"]["named"]] if len(results["causes"]) else results["causes"]
    found = {"All tasks": list(_recodings(results, named))}
    for task in results.tasks:
        own = list(_causes(results, task, where(named, task=task)))
        found[task_title(task)] = own or [Finding("quiet", "No change of case mix or prevalence was shown.")]
    return found


def _recodings(results: Results, named: pd.DataFrame) -> Iterator[Finding]:
    months, last = list(dict.fromkeys(where(named, cause="recoding").get("years", ()))), results.groups[-1]
    for month in months:
        codes, examples = where(results["code_changes"], when=month), []
        for change in ("vanished", "appeared"):
            own = where(codes, change=change)
            if len(own):
                own = own.loc[own["effect"].abs().sort_values(ascending=False, kind="stable").index]
                top = own.drop_duplicates("code")[:CODES_NAMED].itertuples()
                examples.append(f"Among those that {change}: {joined(row.name or row.code for row in top)}.")
        yield Finding("worse", f"Codes were replaced in {month}.", " ".join(examples))
    share = where(results["drift"], years=last)["unknown_share"].iloc[0]
    unknown = f"In {last}, {_percent(share)} of events have a code that was unknown in {results.groups[0]}."
    yield Finding("quiet", ("" if months else "No recoding was found. ") + ("" if pd.isna(share) else unknown))


def _causes(results: Results, task: str, named: pd.DataFrame) -> Iterator[Finding]:
    drift = where(results["drift"], task=task).set_index("years")
    if len(periods := where(named, cause="case mix").get("years", ())):
        latest = max(periods, key=lambda years: ("-" in years, years))
        split = where(results["loss_split"], task=task, model=results.fixed[:1], years=latest)
        parts, evidence = {row.part: row for row in split.itertuples()}, ""
        if parts:
            evidence = (
                f"The log loss of {model_title(results.fixed[0])} changed by {with_interval(parts['total'])} "
                f"in {latest}; the case mix explains {with_interval(parts['case mix'])}."
            )
        yield Finding("worse", f"The case mix changed, in {_when(periods)}.", evidence)
    if len(tests := where(named, cause="prevalence")):
        clearest = tests.sort_values("p", kind="stable")["years"].iloc[0]
        before, after = drift["prevalence"][[results.groups[0], clearest]]
        evidence = f"It was {_percent(before)} in {results.groups[0]} and {_percent(after)} in {clearest}."
        claim = f"The prevalence changed, by more than case mix explains, in {_when(tests['years'])}."
        yield Finding("worse", claim, "" if np.isnan(before + after) else evidence)


def why(results: Results) -> Iterator[Exhibit]:
    if results["drift"].empty or not results.fixed:
        return
    first, model, later = results.groups[0], results.fixed[0], results["drift"]
    later = later[later["years"] != first]
    places = sorted({years for years in later["years"] if "-" not in years})
    places = places if len(places) >= len(results.groups) - 1 else list(results.groups[1:])
    stride = -(-len(places) // 9)
    ticks = [(p if "-" in p else f"'{p[2:]}") * (index % stride == 0) for index, p in enumerate(places)]

    def series(label: str, look: Look, table: pd.DataFrame, scale: float = 1, offset: float = 0) -> Series:
        y, lower, upper = scale * table.set_index("years").reindex(places)[["estimate", "lower", "upper"]].T.to_numpy()
        return Series(label, look, np.arange(len(places), dtype=float) + offset, y, (lower, upper))

    rows = []
    for task in results.tasks:
        drift, split = where(later, task=task), where(results["loss_split"], task=task, model=model)
        unknown = drift.assign(estimate=drift["unknown_share"], lower=np.nan, upper=np.nan)
        parts = [
            series(f"Log loss: {part}", look, where(split, part=part), offset=0.3 * index - 0.15)
            for index, (part, look) in enumerate(PARTS.items() if len(split) else ())
        ]
        codes = replace(series("", Look(GUIDE, "o", "-"), unknown, 100), joined=True)
        panels = [
            Panel("Change in prevalence (points)", [series("", Look(WORSE, "o", "-"), drift, 100)], ticks, level=0),
            Panel("Events with an unknown code (%)", [codes], ticks, level=0),
            Panel("Change in log loss", parts, ticks, level=0),
        ]
        rows.append((task_title(task), panels))
    yield Exhibit(
        "why",
        f"What changed since {first}",
        f"The log loss is that of {model_title(model)}. Its case-mix part is the change that the rows of {first} show "
        f"when they are reweighted to resemble the later patients. Unknown codes are those of the whole export. {BARS}",
        Chart(rows, x_label="Year"),
        _why_tables(results),
    )


def _why_tables(results: Results) -> dict[str, pd.DataFrame]:
    split = results["loss_split"]
    return {
        "Prevalence and unknown codes": listing(
            results["drift"],
            *("task", "years"),
            Prevalence=lambda row: HIDDEN if pd.isna(row.prevalence) else _percent(row.prevalence),
            Change=with_interval,
            **{"Events with an unknown code": lambda row: _percent(row.unknown_share)},
        ),
        "Change in log loss, for every model": listing(split, "task", "model", "years", "part", Change=with_interval),
        "The codes that changed most": listing(
            results["code_changes"],
            *("task", "code", "name", "change", "when"),
            **{"Effect on the mean logit of count-LR": lambda row: number(row.effect, 3, "+")},
        ),
    }


def advice(results: Results) -> dict[str, list[Finding]]:
    """The recommended updates, by the title of each task."""
    found: dict[str, list[Finding]] = {}
    for (task, update, note), own in (
        results["recalibration"].groupby(["task", "recommended", "note"], sort=False)
        if len(results["recalibration"])
        else ()
    ):
        models = joined(map(model_title, own["model"]))
        claim = f"No recommendation for {models}: {note}." if note else f"{UPDATES[update].capitalize()} for {models}."
        found.setdefault(task_title(task), []).append(Finding("quiet" if update == "none" else "differs", claim))
    return found


def repairs(results: Results) -> dict[str, pd.DataFrame]:
    """`summary`: each model's recommended update in the last year group. `all`: every update in every group."""
    if results["repairs"].empty:
        return dict.fromkeys(("summary", "all"), pd.DataFrame())
    keys = ["task", "model", "years", "update"]
    scored = {tuple(getattr(row, key) for key in (*keys, "metric")): row for row in results["repairs"].itertuples()}

    def cell(metric: str) -> Any:
        def text(row: Any) -> str:
            own = scored[row.task, row.model, row.years, row.update, metric]
            change = f"; {with_interval(own)}" + " †" * (own.lower > 0 or own.upper < 0)
            return number(own.value) + ("" if row.update == "none" else change)

        return text

    def shown(lines: pd.DataFrame, *columns: str) -> pd.DataFrame:
        cells = {"ACE": cell("ace"), "Log loss": cell("log_loss"), "AUROC": cell("auroc")}
        return listing(lines, *columns, Update=lambda row: UPDATES[row.update], **cells)

    lines = results["repairs"][keys].drop_duplicates()
    chosen = results["recalibration"].rename(columns={"recommended": "update"})
    summary = where(lines, years=results.groups[-1]).merge(chosen[chosen["update"] != "none"])
    return {"summary": shown(summary, "task", "model").iloc[:, :-1], "all": shown(lines, "task", "model", "years")}
