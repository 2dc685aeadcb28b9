"""The figures of metrics and their differences."""

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ...train.catalogue import Model
from ..names import BASELINE, TASK_TITLES, Look, in_order, model_title, oracle_of, task_title
from ..scoring.contrasts import ALPHA, PRIMARY_METRICS
from ..scoring.definitions import DEFINITIONS
from ..scoring.scorer import BETTER, METRICS
from .drawing import GUIDE, Chart, Panel, Series
from .exhibits import Exhibit, Results, by_metric, where, year_ticks

PERFECT = Look(GUIDE, "_", "-")
BASELINES = {BASELINE: "", Model(head="gbm").name: "_gbm"}  # with the endings of their figures' names
BARS = "Bars are 95% intervals."
TINTS = "Blue is the better side and orange the worse."


def dodged(results: Results, table: pd.DataFrame, column: str, places: Sequence[str], title: str) -> Panel:
    """Each model's estimates and intervals at the named places, side by side."""
    models = in_order(table["model"])
    step = min(0.16, 0.75 / max(len(models), 1))
    model_of, place_of = table["model"].to_numpy(), table[column].to_numpy()
    values = table.reindex(columns=["estimate", "lower", "upper", "perfect_ace"]).to_numpy(float)
    series, floors = [], []
    for index, model in enumerate(models):
        mine = (model_of == model) & np.isin(place_of, places)
        x = np.array([places.index(place) for place in place_of[mine]]) + (index - (len(models) - 1) / 2) * step
        middle, lower, upper, perfect = values[mine].T
        series.append(Series(model_title(model), results.looks[model], x, middle, (lower, upper)))
        if np.isfinite(perfect).any():
            floors.append(Series("ACE of a perfect model", PERFECT, x, perfect))
    ticks = [place if len(places) < 4 else place.replace("-", "-\n") for place in places]
    return Panel(title, series + floors, ticks)


def _grid(results: Results, table: pd.DataFrame, metrics: Sequence[str], places: Sequence[str]) -> Chart:
    """Tasks down, metrics across, years along each panel. Differences are drawn against zero."""
    rows = []
    for task in results.tasks:
        panels = []
        for metric in metrics:
            defined = DEFINITIONS[metric]
            panel = dodged(results, where(table, task=task, metric=metric), "years", places, defined.title)
            if "headline" in table:
                panel.level, panel.better = 0, defined.better
            else:
                panel.level, panel.floor = defined.ideal, 0 if metric == "ace" else None
            if len(metrics) > 3:
                panel.ticks = [place.replace("-", "-\n") for place in places]
            panels.append(panel)
        rows.append((task_title(task), panels))
    return Chart(rows)


def _featured(models: Sequence[str]) -> dict[str, str]:
    """The models that get figures of their own, with their names' endings: the count models, or else all."""
    counts = {model: ending for model, ending in BASELINES.items() if model in models}
    return counts or {model: f"_{index}" for index, model in enumerate(models, 1)}


def performance(results: Results) -> Iterator[Exhibit]:
    table = where(results["metrics"], years=results.groups, model=results.fixed)
    for name, title, metrics, caption in (
        (
            "performance",
            "Discrimination and calibration by year group",
            PRIMARY_METRICS,
            "Higher is better for AUROC and calibrated AUPRC, lower for ACE. Grey dashes show the ACE that chance "
            "alone gives a perfectly calibrated model on that many patients.",
        ),
        (
            "loss_and_calibration",
            "Log loss and the calibration line by year group",
            [metric for metric in METRICS if metric not in PRIMARY_METRICS],
            "Lower log loss is better. The grey line is ideal: a slope under 1 means that predictions are too extreme, "
            "and observed / expected over 1 that risk is underestimated.",
        ),
    ):
        text = by_metric(table, metrics, "task", "years", "model", "rows", "events")
        yield Exhibit(name, title, f"{caption} {BARS}", _grid(results, table, metrics, results.groups), {"Table": text})


def by_year(results: Results) -> Iterator[Exhibit]:
    metrics, first = results["metrics"], results.groups[0]
    years = [domain.name for domain in results.domains.years]
    if len(years) < len(results.groups):  # some group is known only as a whole
        return
    ticks = year_ticks(results.domains.years, 7)
    for model, ending in _featured(results.fixed).items():
        oracles = [other for other in results.looks if oracle_of(other) == model]
        table = where(metrics, model=[model, *oracles], years=[first, *years])
        changes = where(results["decay"], model=model, years=years)
        chart = _grid(results, table, PRIMARY_METRICS, years)
        for task, (_, panels) in zip(results.tasks, chart.rows, strict=True):
            for metric, panel in zip(PRIMARY_METRICS, panels, strict=True):
                panel.ticks = ticks
                panel.series = [replace(each, joined=True) for each in panel.series if each.look != PERFECT]
                for row in where(table, task=task, model=model, years=first, metric=metric).itertuples():
                    middle, lower, upper = (np.full(2, value) for value in (row.estimate, row.lower, row.upper))
                    across, look = np.array([-0.5, len(years) - 0.5]), Look(GUIDE, "", "--")
                    panel.series.append(Series(f"Value in {first}", look, across, middle, (lower, upper), True, True))
                panel.shaded = [
                    (years.index(row.years), row.estimate * BETTER[metric] > 0)
                    for row in where(changes, task=task, metric=metric).itertuples()
                    if row.significant and row.p < ALPHA
                ]
        gains = where(results["comparisons"], model=oracles)
        yield Exhibit(
            f"by_year{ending}",
            f"{model_title(model)}, year by year",
            f"The model is fitted once, on {first}; the grey band is its value there. Years that are significantly "
            "worse are shaded orange, and better ones blue (exploratory, unadjusted). "
            + ("The oracle is refitted on each later year's own, smaller, training set. " if oracles else "")
            + f"{BARS} A year with too few outcomes has no point.",
            replace(chart, x_label="Year"),
            {
                "Table": by_metric(table, PRIMARY_METRICS, "task", "years", "model", "rows", "events"),
                f"Change from {first}": by_metric(changes, PRIMARY_METRICS, "task", "years"),
                "Oracle minus the fixed model": by_metric(gains, PRIMARY_METRICS, "task", "years"),
            },
        )


def differences(results: Results) -> Iterator[Exhibit]:
    paired = where(results["comparisons"], kind="absolute", model=results.fixed)
    featured = _featured(in_order(paired["baseline"]))
    others = paired[~paired["baseline"].isin(featured)]
    for index, (baseline, ending) in enumerate(featured.items()):
        table = where(paired, baseline=baseline)
        tables = {"Table": by_metric(table, list(BETTER), "task", "years", "model")}
        if index == 0:
            tables["The other pairs"] = by_metric(others, list(BETTER), "task", "years", "model", "baseline")
        yield Exhibit(
            f"differences{ending}",
            f"Each model minus {model_title(baseline)}",
            f"Paired differences on the same patients. {TINTS} {BARS}",
            _grid(results, table, PRIMARY_METRICS, results.groups),
            tables,
        )


def decay(results: Results) -> Iterator[Exhibit]:
    first, *later = results.groups
    table = where(results["decay"], years=later)
    relative = where(results["comparisons"], kind="relative")
    yield Exhibit(
        "decay",
        f"Change since {first}",
        f"Relative out-of-distribution performance: each model's later value minus its own in {first}. {TINTS} {BARS}",
        _grid(results, table, PRIMARY_METRICS, later),
        {
            "Table": by_metric(table, list(BETTER), "task", "years", "model"),
            "One model's change minus another's": by_metric(
                relative, list(BETTER), "task", "years", "model", "baseline"
            ),
        },
    )


def subgroups(results: Results) -> Iterator[Exhibit]:
    for index, task in enumerate(results.tasks, 1):
        table = where(results["subgroups"], task=task)
        auroc = where(table, metric="auroc")
        auroc = auroc.assign(place=auroc["attribute"] + "\n" + auroc["level"])
        scored = set(auroc.dropna(subset="estimate")["place"])
        places = [place for place in dict.fromkeys(auroc["place"]) if place in scored]
        if not places:
            continue
        width = min(16, max(5, 125 // len(places)))
        ticks = [
            "\n".join([*textwrap.wrap(level, width)[:3], f"({attribute})"])
            for attribute, _, level in (place.partition("\n") for place in places)
        ]
        rows = [
            (group, [replace(dodged(results, where(auroc, years=group), "place", places, ""), ticks=ticks)])
            for group in results.groups
        ]
        yield Exhibit(
            f"subgroups_{task if task in TASK_TITLES else f'task{index}'}",
            f"{task_title(task)} by age, sex, race and ethnicity",
            f"AUROC within each subgroup (exploratory). {BARS} A subgroup with too few outcomes has no point.",
            Chart(rows, y_label="AUROC"),
            {"Table": by_metric(table, PRIMARY_METRICS, "years", "attribute", "level", "model", "rows", "events")},
        )
