"""The report's sections on why the models decayed and on what repairs them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from ...data.cohort.domains import Domain
from ..names import Look, model_title, task_title
from .drawing import BETTER, GUIDE, WORSE, Chart, Panel, Series
from .exhibits import HIDDEN, NO_NUMBER, Exhibit, Results, listing, number, where, with_interval, year_ticks
from .figures import BARS
from .findings import Finding, joined

REPAIRS = {
    "none": "no repair",
    "intercept": "a new intercept",
    "slope": "a new intercept and slope",
    "refit": "a refitted head",
}
PARTS = {"total": Look("#000000", "o", "-"), "case mix": Look(BETTER, "s", "-")}
CODES_NAMED = 2  # of each kind, in a sentence


def _percent(value: float) -> str:
    return NO_NUMBER if pd.isna(value) else f"{value:.1%}"


def _when(domains: list[Domain]) -> str:
    """A part goes unnamed where its group is named."""
    named = [domain for domain in domains if domain.parent not in domains]
    return joined(domain.name for domain in sorted(named, key=lambda domain: domain.order))


def causes(results: Results) -> dict[str, list[Finding]]:
    """What changed, in sentences: first for the whole export, then by the title of each task."""
    if results["drift"].empty:
        return {}
    named = results["causes"].query("named")
    found = {"All tasks": list(_recodings(results, named))}
    for task in results.tasks:
        own = list(_causes(results, task, where(named, task=task)))
        found[task_title(task)] = own or [Finding("quiet", "No change of case mix or prevalence was shown.")]
    return found


def _recodings(results: Results, named: pd.DataFrame) -> Iterator[Finding]:
    months, last = list(dict.fromkeys(where(named, cause="recoding")["years"])), results.groups[-1]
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
    if changed := [results.domains[name] for name in where(named, cause="case mix")["years"]]:
        latest = max([domain for domain in changed if not domain.year] or changed, key=lambda domain: domain.order).name
        split = where(results["loss_split"], task=task, model=results.fixed[:1], years=latest)
        parts, evidence = {row.part: row for row in split.itertuples()}, ""
        if parts:
            evidence = (
                f"The log loss of {model_title(results.fixed[0])} changed by {with_interval(parts['total'])} "
                f"in {latest}; the case mix explains {with_interval(parts['case mix'])}."
            )
        yield Finding("worse", f"The case mix changed, in {_when(changed)}.", evidence)
    if len(tests := where(named, cause="prevalence")):
        clearest = tests.sort_values("p", kind="stable")["years"].iloc[0]
        before, after = drift["prevalence"][[results.groups[0], clearest]]
        evidence = f"It was {_percent(before)} in {results.groups[0]} and {_percent(after)} in {clearest}."
        when = _when([results.domains[name] for name in tests["years"]])
        claim = f"The prevalence changed, by more than case mix explains, in {when}."
        yield Finding("worse", claim, "" if np.isnan(before + after) else evidence)


def why(results: Results) -> Iterator[Exhibit]:
    if results["drift"].empty or not results.fixed:
        return
    first, model, groups = results.groups[0], results.fixed[0], results.domains.ood
    years = [domain for domain in results.domains.years if domain.role == "ood"]
    later = years if len(years) >= len(groups) else groups
    places, ticks = [domain.name for domain in later], year_ticks(later, 9)

    def series(label: str, look: Look, table: pd.DataFrame, scale: float = 1, offset: float = 0) -> Series:
        y, lower, upper = scale * table.set_index("years").reindex(places)[["estimate", "lower", "upper"]].T.to_numpy()
        return Series(label, look, np.arange(len(places), dtype=float) + offset, y, (lower, upper))

    rows = []
    for task in results.tasks:
        drift, split = where(results["drift"], task=task), where(results["loss_split"], task=task, model=model)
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


def recommendations(results: Results) -> dict[str, list[Finding]]:
    """The recommended repairs, by the title of each task."""
    found: dict[str, list[Finding]] = {}
    for (task, repair, note), own in results["recalibration"].groupby(["task", "recommended", "note"], sort=False):
        models = joined(map(model_title, own["model"]))
        claim = f"No recommendation for {models}: {note}." if note else f"{REPAIRS[repair].capitalize()} for {models}."
        found.setdefault(task_title(task), []).append(Finding("quiet" if repair == "none" else "differs", claim))
    return found


def repairs(results: Results) -> dict[str, pd.DataFrame]:
    """`summary`: each model's recommended repair in the last year group. `all`: every repair in every group."""
    scored = {(row.task, row.model, row.years, row.update, row.metric): row for row in results["repairs"].itertuples()}

    def cell(metric: str) -> Any:
        def text(row: Any) -> str:
            own = scored[row.task, row.model, row.years, row.update, metric]
            change = f"; {with_interval(own)}" + " †" * (own.lower > 0 or own.upper < 0)
            return number(own.value) + ("" if row.update == "none" else change)

        return text

    def shown(lines: pd.DataFrame, *columns: str) -> pd.DataFrame:
        cells = {"ACE": cell("ace"), "Log loss": cell("log_loss"), "AUROC": cell("auroc")}
        return listing(lines, *columns, Repair=lambda row: REPAIRS[row.update], **cells)

    lines = results["repairs"][["task", "model", "years", "update"]].drop_duplicates()
    chosen = results["recalibration"].rename(columns={"recommended": "update"})
    last = where(lines, years=results.groups[-1]).merge(chosen[chosen["update"] != "none"])
    summary = shown(last, "task", "model").drop(columns="AUROC")
    return {"summary": summary, "all": shown(lines, "task", "model", "years")}
