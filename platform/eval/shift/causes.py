"""Why one task's later years differ from its ID years: prevalence, case mix, and their part in the log loss."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

from ...data.cohort.attrition import enough
from ...data.cohort.years import Years
from ...data.hashing import uniform
from ...train.heads import logistic
from ..scoring.characteristics import periods
from ..scoring.contrasts import ALPHA, holm
from ..scoring.means import Mean, freedom, p_above
from ..scoring.scorer import Flags, Floats, losses
from ..tables import Record, table

STRENGTH = 0.01  # the C of the auxiliary models; their scores are rescaled on other patients, so it matters little
# Records show a case mix only through noise. Its unseen part may move the prevalence as far again as its seen part.
ALLOWANCE = 2


def fit_scores(x: sparse.csr_array, target: Flags, fitted: Flags) -> logistic.Weights:
    return next(logistic.path(x[fitted], target[fitted], [STRENGTH]))


def _rescaled(score: Floats, target: Flags, rows: Flags) -> Floats:
    """Calibrated on the rows. A score that points the wrong way says nothing."""
    (line,) = logistic.path(score[rows, None], target[rows], [1e3])
    return logistic.predict(line, score[:, None]) if line["coefficients"][0] > 0 else np.zeros(len(score))


def _risks(x: sparse.csr_array, label: Flags, subjects: np.ndarray, seed: int) -> Floats:
    """Each row's risk given its covariates alone, by a model of the other half of the patients in all years."""
    half, score = uniform("half", seed, subjects) < 0.5, np.zeros(len(label))
    if not (enough(label[half], 1) and enough(label[~half], 1)):
        return score
    for side in (half, ~half):
        score[side] = logistic.predict(fit_scores(x, label, ~side), x[side])
    return np.asarray(expit(_rescaled(score, label, half | ~half)))


def explain(
    rows: pd.DataFrame,
    covariates: sparse.csr_array,
    logits: Mapping[str, Floats],
    years: Years,
    *,
    seed: int,
    single_years: bool,
    min_class: int,
) -> dict[str, pd.DataFrame]:
    """The tables `drift`, `causes` and `loss_split`. `covariates` are binary features that no recoding touches."""
    subjects, year, label = rows["subject_id"].to_numpy(), rows["year"].to_numpy(), rows["label"].to_numpy(bool)
    patient, train, first = pd.factorize(subjects)[0], (rows["split"] == "train").to_numpy(), years.id.holds(year)
    risk, outcome = _risks(covariates, label, subjects, seed), label.astype(np.float64)
    loss = {model: losses(logit, label) for model, logit in logits.items()}
    records: dict[str, list[Record]] = {"drift": [], "causes": [], "loss_split": []}

    for period in periods(years, single_years):
        during, keys = period.span.holds(year), {"years": str(period.span)}
        if period.span.first <= years.id.last and period.span != years.id:
            continue
        drift: Record = keys | {"period": period.kind}
        records["drift"].append(drift)
        if not (enough(label[during], min_class) and enough(label[first], min_class)):
            continue
        prevalence = Mean.of(outcome, during, patient)
        drift["prevalence"] = prevalence.value
        if period.span == years.id:
            continue
        drift |= (prevalence - Mean.of(outcome, first, patient)).interval()

        # The change must go the same way as it is, and net of all that case mix could do.
        rarer = freedom(patient, *(side & (during | first) for side in (label, ~label)))
        tails = np.array([p_above(v, during, first, patient, rarer) for v in (outcome, outcome - ALLOWANCE * risk)])
        p = min(2 * min(tails.max(), (1 - tails).max()), 1)
        records["causes"].append(keys | {"cause": "prevalence", "p": p})

        both, now, then = during | first, during & ~train, first & ~train
        if not (enough(during[both & train], min_class) and enough(during[both & ~train], min_class)):
            continue
        score = logistic.predict(fit_scores(covariates, during, both & train), covariates)
        p = p_above(score, now, then, patient, freedom(patient, now, then))
        records["causes"].append(keys | {"cause": "case mix", "p": p})
        if enough(label[now], min_class) and enough(label[then], min_class):
            odds = np.exp(np.clip(_rescaled(score, during, both & ~train), -30, 30))
            weights = np.minimum(odds, np.quantile(odds[then], 0.99)) * then
            records["loss_split"] += (keys | part for part in _split(loss, now, then, weights, patient))
    return {name: table(name, found, task=str(rows["task"].iloc[0])) for name, found in records.items()}


def _split(
    loss: Mapping[str, Floats], now: Flags, then: Flags, weights: Floats, patient: np.ndarray
) -> Iterator[Record]:
    for model, values in loss.items():
        later, earlier, reweighted = (Mean.of(values, each, patient) for each in (now, then, weights))
        for part, gap in (("total", later - earlier), ("case mix", reweighted - earlier), ("rest", later - reweighted)):
            yield {"model": model, "part": part} | gap.interval()


def with_names(causes: pd.DataFrame) -> pd.DataFrame:
    """All tasks, periods and causes are one family of tests."""
    adjusted = holm(causes["p"].to_numpy())
    return causes.assign(p_holm=adjusted, named=adjusted < ALPHA)
