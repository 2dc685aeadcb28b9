"""The figures with one panel for each task and year group: curves over risk, and over pretraining."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from ...train.catalogue import DEFAULT_PRETRAINING, ENCODERS, MODELS, OBJECTIVES, Model
from ..names import Look, in_order, looks, model_title, task_title
from ..scoring.scorer import Floats
from .drawing import GUIDE, Chart, Panel, Series
from .exhibits import HIDDEN, Exhibit, Results, count, listing, number, p_value, share, where
from .figures import BASELINES


def _grid(results: Results, table: pd.DataFrame, panel: Callable[[pd.DataFrame], Panel], x: str, y: str) -> Chart:
    rows = []
    for task in results.tasks:
        parts = {group: where(table, task=task, years=group) for group in results.groups}
        panels = {group: panel(part) if len(part) else Panel("") for group, part in parts.items()}
        rows.append((task_title(task), [replace(each, title=group + each.title) for group, each in panels.items()]))
    return Chart(rows, x, y, same_scale=True)


def _columns(table: pd.DataFrame, x: str, y: str) -> tuple[Floats, Floats]:
    return table[x].to_numpy(float, na_value=np.nan), table[y].to_numpy(float, na_value=np.nan)


def _lines(results: Results, table: pd.DataFrame, x: str, y: str) -> list[Series]:
    return [
        Series(model_title(model), results.looks[model], *_columns(where(table, model=model), x, y), joined=True)
        for model in in_order(table["model"])
    ]


def calibration(results: Results) -> Iterator[Exhibit]:
    def panel(part: pd.DataFrame) -> Panel:
        ends = np.array([0, part["predicted"].max()])
        ideal = Series("Perfect calibration", Look(GUIDE, "", ":"), ends, ends, joined=True)
        return Panel("", [*_lines(results, part, "predicted", "observed"), ideal])

    if len(table := results["calibration"]):
        cells = {"Predicted": lambda row: number(row.predicted), "Observed": lambda row: number(row.observed)}
        yield Exhibit(
            "calibration",
            "Calibration curves",
            "Observed against mean predicted risk, in tenths of the test rows; neighbouring tenths are merged where "
            "a count would be small. A curve above the dotted line underestimates risk.",
            _grid(results, table, panel, "Predicted risk", "Observed risk"),
            {"Table": listing(table, "task", "years", "model", "rows", "events", **cells)},
        )


def decisions(results: Results) -> Iterator[Exhibit]:
    def panel(part: pd.DataFrame) -> Panel:
        everyone = _columns(part.drop_duplicates("threshold").sort_values("threshold"), "threshold", "treat_all")
        treat_all = Series("Act on everyone", Look(GUIDE, "", ":"), *everyone, joined=True)
        floor = -0.15 * (part["events"] / part["rows"]).max()
        return Panel("", [*_lines(results, part, "threshold", "net_benefit"), treat_all], level=0, floor=floor)

    if len(table := results["decisions"]):
        cells = {
            "True positives": lambda row: count(row.true_positives),
            "False positives": lambda row: count(row.false_positives),
            "Net benefit": lambda row: number(row.net_benefit, 4),
            "Acting on everyone": lambda row: number(row.treat_all, 4),
        }
        yield Exhibit(
            "decisions",
            "Decision curves",
            "Net benefit of acting on the patients whose predicted risk exceeds a threshold, in true positives for "
            "each patient. A model helps where it lies above both acting on everyone and acting on no one (zero). "
            "Thresholds that would reveal a small count are left out.",
            _grid(results, table, panel, "Risk threshold", "Net benefit"),
            {"Table": listing(table, "task", "years", "model", "threshold", **cells)},
        )


def reclassification(results: Results) -> Iterator[Exhibit]:
    def panel(part: pd.DataFrame) -> Panel:
        model, series = MODELS[part["model"].iloc[0]], []
        name = f"{OBJECTIVES[model.objective or ''].title}-{ENCODERS[model.encoder or ''].title}"  # less its head
        for column, label, line in (("share_to_right", "corrects", "-"), ("share_to_wrong", "spoils", ":")):
            x, y = _columns(part, "threshold", column)
            look = replace(results.looks[model.name], line=line)
            series.append(Series(f"{name} {label}", look, x, 100 * y, joined=True, hollow=line == ":"))
        return Panel("", series, floor=0)

    cells = {
        "Wrong to right": lambda row: share(row.to_right, row.rows),
        "Right to wrong": lambda row: share(row.to_wrong, row.rows),
    }
    for baseline, ending in BASELINES.items():
        if len(table := where(results["reclassification"], baseline=baseline)):
            yield Exhibit(
                f"reclassification{ending}",
                f"Decisions that change when CLMBR replaces {model_title(baseline)}",
                "The share of test rows that the better CLMBR model (chosen on validation rows of "
                f"{results.groups[0]}) moves from the wrong side of a risk threshold to the right one (corrects), and "
                "the reverse (spoils). Points that rest on a small count are left out.",
                _grid(results, table, panel, "Risk threshold", "% of rows"),
                {"Table": listing(table, "task", "years", "model", "threshold", "rows", **cells)},
            )


def correlation(x: Floats, y: Floats) -> tuple[float, float]:
    """Pearson's r and its p value; NaN unless there are three points and both coordinates vary."""
    if len(x) < 3 or not np.ptp(x) or not np.ptp(y):
        return np.nan, np.nan
    r, p = stats.pearsonr(x, y)
    return float(r), float(p)


def regression_band(x: Floats, y: Floats, at: Floats) -> tuple[Floats, tuple[Floats, Floats]]:
    """The least-squares line at `at`, and the 95% confidence band of its mean."""
    fit = stats.linregress(x, y)
    line, half = fit.intercept + fit.slope * at, stats.t.ppf(0.975, len(x) - 2) * fit.stderr
    half *= np.hypot(x.std(), at - x.mean())
    return line, (line - half, line + half)


_PROBE_CELLS: dict[str, Callable[[Any], str]] = {
    "Pretraining loss": lambda row: number(row.pretraining_loss, 4),
    "Test log loss": lambda row: number(row.log_loss, 4),
    "Test AUROC": lambda row: number(row.auroc),
}


def _probed(encoder: str) -> str:
    return Model(DEFAULT_PRETRAINING, encoder, "lr").name


def pretraining_loss(results: Results) -> Iterator[Exhibit]:
    def panel(part: pd.DataFrame) -> Panel:
        model = _probed(part["encoder"].iloc[0])
        look, (x, y) = looks([model])[model], _columns(part, "pretraining_loss", "log_loss")
        series = [Series(model_title(model), look, x, y)]
        r, _ = correlation(x, y)
        if np.isnan(r):
            return Panel("", series)
        at = np.linspace(x.min(), x.max(), 20)
        line = Series("", replace(look, marker=""), at, *regression_band(x, y, at), joined=True, band=True)
        return Panel(f", r = {number(r, 2)}", [*series, line])

    for encoder, architecture in ENCODERS.items():
        title = architecture.title
        table = where(results["probes"], kind="grid", encoder=encoder, task=results.tasks)
        if (table := table.dropna(subset=["pretraining_loss", "log_loss"])).empty:
            continue
        fits = pd.DataFrame(
            [
                (*key, len(part), *correlation(*_columns(part, "pretraining_loss", "log_loss")))
                for key, part in table.groupby(["task", "years"], sort=False)
            ],
            columns=["task", "years", "encoders", "r", "p"],
        )
        cells = {"Pearson's r": lambda row: number(row.r, 2), "p": lambda row: p_value(row.p)}
        yield Exhibit(
            f"pretraining_loss_{encoder}",
            f"Pretraining loss against downstream loss: {title}",
            f"One point for each {title} of the pretraining grid: its validation loss, and the test log loss of a "
            "logistic regression on its representations. With three points or more, the panel gives Pearson's r, "
            "the least-squares line and its 95% band.",
            _grid(results, table, panel, "Pretraining validation loss", "Test log loss"),
            {
                "Correlations": listing(fits, "task", "years", "encoders", **cells),
                "Points": listing(table, "task", "years", "settings", **_PROBE_CELLS),
            },
        )


def pretraining_size(results: Results) -> Iterator[Exhibit]:
    table = where(results["probes"], kind=["untrained", "size"], task=results.tasks)
    if not len(table):
        return
    table = table.sort_values("pretraining_patients", kind="stable")
    table = table.assign(size=table["pretraining_patients"].astype(float).fillna(0.5))  # a hidden size is small
    sizes = sorted(set(table["size"]))
    table = table.assign(place=table["size"].map(sizes.index)).sort_values("place", kind="stable")
    ticks = ["none" if not size else HIDDEN if size < 1 else count(size) for size in sizes]

    def panel(part: pd.DataFrame) -> Panel:
        curves = {_probed(encoder): _columns(each, "place", "auroc") for encoder, each in part.groupby("encoder")}
        series = [Series(model_title(model), looks(curves)[model], *xy, joined=True) for model, xy in curves.items()]
        return Panel("", series, ticks)

    cells = {"Pretraining patients": lambda row: count(row.pretraining_patients)} | _PROBE_CELLS
    yield Exhibit(
        "pretraining_size",
        "Performance against the number of pretraining patients",
        "Test AUROC of a logistic regression on each encoder, pretrained with its selected settings on more and more "
        "patients. At “none” the encoder keeps its random weights. The labelled training rows are the same throughout.",
        _grid(results, table, panel, "Pretraining patients", "AUROC"),
        {"Table": listing(table.sort_values(["task", "years", "encoder"]), "task", "years", "encoder", **cells)},
    )
