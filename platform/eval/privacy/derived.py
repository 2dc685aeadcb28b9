"""Withholds the numbers from which a hidden count could be worked out.

A flat model gives nearly everyone one risk, as any model does under a strong penalty. That risk is the prevalence of
its training rows, so each of its losses and calibration measures is a formula in two prevalences. The numbers of any
other model also depend on its unpublished predictions, so only their last digits, which show a denominator, must go.
"""

import numpy as np
import pandas as pd

from ..names import oracle_of
from .suppression import EVERYONE, TEST, TRAIN, Secrets, cells_of, hide

FLAT = 0.2  # of the logits' standard deviation: below it, the highest tenth has under twice the odds of the lowest
LOSS_DIGITS = 4
ESTIMATE = ("estimate", "lower", "upper")
NOTE = "withheld, since it would reveal a hidden count"


def _flat(table: pd.DataFrame, secrets: Secrets) -> np.ndarray:
    """Whether each line's model is flat in some period, or was scored in none."""
    spread = secrets.tables["metrics"].groupby(["task", "model"])["logit_sd"].min()
    return ~np.asarray(spread.reindex(pd.MultiIndex.from_frame(table[["task", "model"]])) >= FLAT)


def _pooled(table: pd.DataFrame, secrets: Secrets) -> np.ndarray:
    """For numbers over rows of several years and splits: whether the model is flat and any of those is hidden."""
    tasks = {task for task, _, attribute, _ in secrets.cells if attribute in ("all", "split")}
    return np.asarray(_flat(table, secrets) & table["task"].isin(tasks))


def _exposure(scores: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    """Which scores `rest` on a hidden count, and which of those `reveal` it."""
    metric, oracle = scores["metric"], scores["model"].map(oracle_of).notna()
    rests = np.array([cell in secrets.cells for cell in cells_of(scores)])
    rests |= secrets.hidden(secrets.in_id(scores), TEST) & (metric == "auprc").to_numpy()  # its reference prevalence
    learnt = np.where(oracle, secrets.fitted(scores), secrets.fitted(secrets.in_id(scores)))
    reveals = (rests | learnt) & (scores["logit_sd"] < FLAT) & (metric != "auroc")
    return pd.DataFrame({"rest": rests, "reveal": reveals})


def _blur(table: pd.DataFrame, rest: np.ndarray, reveal: np.ndarray) -> pd.DataFrame:
    """Round the lines that `rest` on a hidden count as the report prints them, and empty those that `reveal` one."""
    scale = np.where(table["metric"] == "ace", 1e4, 1e3)
    columns = table.columns.intersection([*ESTIMATE, "perfect_ace"])
    table = table.assign(**{name: table[name].mask(rest, (table[name] * scale).round() / scale) for name in columns})
    reveal = reveal & table["estimate"].notna().to_numpy()
    table = hide(table, reveal, *columns, "observed", "p", "p_holm")
    verdicts = {name: table[name] & ~reveal for name in table.columns.intersection(["significant", "headline"])}
    return table.assign(note=table["note"].mask(reveal, NOTE), **verdicts)


def scores(table: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    return _blur(table, *_exposure(table, secrets).to_numpy().T)


def differences(table: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    """A difference shares the fate of each score in it."""
    metrics, first = secrets.tables["metrics"], secrets.in_id(table)["years"]
    exposure = _exposure(metrics, secrets)
    exposure.index = pd.MultiIndex.from_frame(metrics[["task", "model", "years", "metric"]])
    earlier = table["years"].where(table["kind"] == "absolute", first) if "kind" in table else first
    sides = [
        pd.MultiIndex.from_arrays([table["task"], table[model], years, table["metric"]])
        for model in table.columns.intersection(["model", "baseline"])
        for years in (table["years"], earlier)
    ]
    return _blur(table, *np.any([exposure.reindex(side, fill_value=False) for side in sides], axis=0).T)


def flat_curves(table: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    """A curve shows where the predicted risks lie."""
    return table[~(_flat(table, secrets) & secrets.fitted(secrets.in_id(table)))]


def _either_prevalence(table: pd.DataFrame, secrets: Secrets) -> np.ndarray:
    return np.asarray(secrets.hidden(table, EVERYONE) | secrets.hidden(secrets.in_id(table), EVERYONE))


def drift(table: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    """A prevalence goes when its counts are hidden, and so does its change, which the ID years' would give back."""
    table = hide(table, secrets.hidden(table, EVERYONE), "prevalence")
    return hide(table, _either_prevalence(table, secrets), *ESTIMATE)


def causes(table: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    """The test of a prevalence is a formula in the two periods' counts. Holm's method lends its p value to others."""
    gone = (table["cause"] == "prevalence") & _either_prevalence(table, secrets)
    return hide(hide(table, gone, "p"), table["p_holm"].isin(table["p_holm"][gone]), "p_holm")


def loss_split(table: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    return table[~_pooled(table, secrets)]


def repairs(table: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    return hide(table, _pooled(table, secrets), "value", *ESTIMATE)


def recalibration(table: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    fitted = (table["intercept"] != 0) | (table["slope"] != 1)
    return hide(table, fitted & _pooled(table, secrets), "intercept", "slope")


def trials(table: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    """Every grid may hold a flat model, and base rates are one."""
    losses = ("validation_loss", "base_rate_loss")
    return hide(table.round(dict.fromkeys(losses, LOSS_DIGITS)), secrets.fitted(table), *losses)


def probes(table: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    gone = secrets.hidden(secrets.in_id(table), TRAIN) | secrets.hidden(table, TEST)
    return hide(table.round({"log_loss": LOSS_DIGITS}), gone, "log_loss")


def suspects(table: pd.DataFrame, secrets: Secrets) -> pd.DataFrame:
    return hide(table, secrets.hidden(secrets.in_id(table), TRAIN), "sensitivity", "auroc")
