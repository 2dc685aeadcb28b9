"""Withholds the numbers from which a hidden count could be worked out.

A flat model gives nearly everyone one risk, as any model does under a strong penalty. That risk is the prevalence of
its training rows, so each of its losses and calibration measures is a formula in two prevalences. The numbers of any
other model also depend on its unpublished predictions, so only their last digits, which show a denominator, must go.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ..names import oracle_of
from ..scoring.scorer import Flags
from .suppression import EVERYONE, TEST, TRAIN, VALIDATION, Cell, cells_of, hide

FLAT = 0.2  # of the logits' standard deviation: below it, the highest tenth has under twice the odds of the lowest
LOSS_DIGITS = 4
ESTIMATE = ("estimate", "lower", "upper")
NOTE = "withheld, since it would reveal a hidden count"


@dataclass(frozen=True)
class Secrets:
    tables: Mapping[str, pd.DataFrame]
    cells: set[Cell]  # those with a hidden count

    @cached_property
    def id_years(self) -> pd.Series:
        """By task."""
        return self.tables["characteristics"].query("period == 'group'").groupby("task")["years"].min()

    @cached_property
    def fits(self) -> set[tuple[str, str]]:
        """The tasks and years in which a model is fitted or selected on rows with a hidden count."""
        trials = self.tables.get("trials", ())
        marked = trials[trials["withheld"]][["task", "years"]].to_numpy() if "withheld" in trials else ()
        return {cell[:2] for cell in self.cells if cell[2:] in (TRAIN, VALIDATION)} | set(map(tuple, marked))

    def first(self, table: pd.DataFrame) -> pd.Series:
        return table["task"].map(self.id_years)

    def hidden(self, table: pd.DataFrame, years: pd.Series, part: tuple[str, str]) -> Flags:
        return np.array([(*key, *part) in self.cells for key in zip(table["task"], years, strict=True)])

    def fitted(self, table: pd.DataFrame, years: pd.Series) -> Flags:
        return np.array([key in self.fits for key in zip(table["task"], years, strict=True)])

    def flat(self, table: pd.DataFrame) -> Flags:
        """Whether each line's model is flat in some period, or was scored in none."""
        spread = self.tables["metrics"].groupby(["task", "model"])["logit_sd"].min()
        return ~np.asarray(spread.reindex(pd.MultiIndex.from_frame(table[["task", "model"]])) >= FLAT)

    def pooled(self, table: pd.DataFrame) -> Flags:
        """For numbers over rows of several years and splits: whether the model is flat and any of those is hidden."""
        tasks = {task for task, _, attribute, _ in self.cells if attribute in ("all", "split")}
        return np.asarray(self.flat(table) & table["task"].isin(tasks))


def withhold(tables: Mapping[str, pd.DataFrame], cells: set[Cell]) -> dict[str, pd.DataFrame]:
    """Those of the tables that change. None of `tables` is empty, and `cells` are the sets with a hidden count."""
    if "characteristics" not in tables:
        return {}
    secrets = Secrets(tables, cells)
    rules = {
        "metrics": _scores,
        "subgroups": _scores,
        "decay": _differences,
        "comparisons": _differences,
        "calibration": _curves,
        "decisions": _curves,
        "drift": _drift,
        "causes": _causes,
        "loss_split": _loss_split,
        "repairs": _repairs,
        "recalibration": _recalibration,
        "trials": _trials,
        "probes": _probes,
        "suspects": _suspects,
    }
    return {name: rule(tables[name], secrets) for name, rule in rules.items() if name in tables}


def _exposure(scores: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    """Which scores `rest` on a hidden count, and which of those `reveal` it."""
    first, metric = secrets.first(scores), scores["metric"]
    rests = np.array([cell in secrets.cells for cell in cells_of(scores)])
    rests |= secrets.hidden(scores, first, TEST) & (metric == "auprc").to_numpy()  # its reference prevalence
    learnt = secrets.fitted(scores, scores["years"].where(scores["model"].map(oracle_of).notna(), first))
    reveals = (rests | learnt) & (scores["logit_sd"] < FLAT) & (metric != "auroc")
    return pd.DataFrame({"rest": rests, "reveal": reveals})


def _blur(table: pd.DataFrame, rest: Flags, reveal: Flags) -> pd.DataFrame:
    """Round the first lines to the digits that the report prints, and empty the second."""
    scale = np.where(table["metric"] == "ace", 1e4, 1e3)
    columns = table.columns.intersection([*ESTIMATE, "perfect_ace"])
    table = table.assign(**{name: table[name].mask(rest, (table[name] * scale).round() / scale) for name in columns})
    reveal = reveal & table["estimate"].notna().to_numpy()
    table = hide(table, reveal, *columns, "observed", "p", "p_holm")
    verdicts = {name: table[name] & ~reveal for name in table.columns.intersection(["significant", "headline"])}
    return table.assign(note=table["note"].mask(reveal, NOTE), **verdicts)


def _scores(scores: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    return _blur(scores, *_exposure(scores, secrets).to_numpy().T)


def _differences(table: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    """A difference shares the fate of each score in it."""
    metrics, first = secrets.tables["metrics"], secrets.first(table)
    scores = _exposure(metrics, secrets).set_index(
        pd.MultiIndex.from_frame(metrics[["task", "model", "years", "metric"]])
    )
    earlier = table["years"].where(table["kind"] == "absolute", first) if "kind" in table else first
    sides = [
        scores.reindex(
            pd.MultiIndex.from_arrays([table["task"], table[model], years, table["metric"]]), fill_value=False
        )
        for model in table.columns.intersection(["model", "baseline"])
        for years in (table["years"], earlier)
    ]
    return _blur(table, *np.any(sides, axis=0).T)


def _curves(table: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    """A curve shows where the predicted risks lie."""
    return table[~(secrets.flat(table) & secrets.fitted(table, secrets.first(table)))].reset_index(drop=True)


def _either_prevalence(table: pd.DataFrame, secrets: Secrets) -> Flags:
    return secrets.hidden(table, table["years"], EVERYONE) | secrets.hidden(table, secrets.first(table), EVERYONE)


def _drift(drift: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    """A prevalence goes when its counts are hidden, and so does its change, which the ID years' would give back."""
    drift = hide(drift, secrets.hidden(drift, drift["years"], EVERYONE), "prevalence")
    return hide(drift, _either_prevalence(drift, secrets), *ESTIMATE)


def _causes(causes: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    """The test of a prevalence is a formula in the two periods' counts. Holm's method lends its p value to others."""
    gone = (causes["cause"] == "prevalence") & _either_prevalence(causes, secrets)
    return hide(hide(causes, gone, "p"), causes["p_holm"].isin(causes["p_holm"][gone]), "p_holm")


def _loss_split(split: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    return split[~secrets.pooled(split)].reset_index(drop=True)


def _repairs(repairs: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    return hide(repairs, secrets.pooled(repairs), "value", *ESTIMATE)


def _recalibration(table: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    fitted = (table["intercept"] != 0) | (table["slope"] != 1)
    return hide(table, fitted & secrets.pooled(table), "intercept", "slope")


def _trials(trials: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    """Every grid may hold a flat model, and base rates are one."""
    losses = ("validation_loss", "base_rate_loss")
    return hide(trials.round(dict.fromkeys(losses, LOSS_DIGITS)), secrets.fitted(trials, trials["years"]), *losses)


def _probes(probes: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    gone = secrets.hidden(probes, secrets.first(probes), TRAIN) | secrets.hidden(probes, probes["years"], TEST)
    return hide(probes.round({"log_loss": LOSS_DIGITS}), gone, "log_loss")


def _suspects(suspects: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    return hide(suspects, secrets.hidden(suspects, secrets.first(suspects), TRAIN), "sensitivity", "auroc")
