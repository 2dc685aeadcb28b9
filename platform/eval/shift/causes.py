"""Why one task's later years differ from its ID years: prevalence, case mix, and their part in the log loss."""

import re
from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

from ...data.cohort.attrition import enough
from ...data.cohort.domains import Domains
from ...data.cohort.folds import Fold
from ...data.features.counts import BIN, Counts
from ...data.features.tokens import STATE
from ...data.features.usage import TimeBins
from ...data.hashing import uniform
from ...runtime.steps import Work
from ...runtime.store import Artifact
from ...train.heads import logistic
from ...train.heads.fitting import Weights
from ..scoring.contrasts import ALPHA
from ..scoring.means import Mean, freedom, p_above
from ..scoring.scorer import Flags, Floats, losses
from ..tables import Listed, Record, Tables, TableStep, table

STRENGTH = 0.01  # the C of the auxiliary models; their scores are rescaled on other patients, so it matters little
# Records show only part of the case mix, so it is allowed twice the change of prevalence that they explain.
ALLOWANCE = 2
COVARIATE_ROWS, COVARIATE_SHARE = 25, 0.002  # a count feature needs as many of the rows to be a covariate


class Explanation(TableStep):
    """One task's `drift`, `causes`, `loss_split` and `code_changes`."""

    kind, version = "explanation", 2

    rows: pd.DataFrame
    counts: Counts
    logits: Mapping[str, Floats]
    head: Artifact | None  # count-LR's, if the study has that model
    coding: Artifact[Listed]
    domains: Domains
    seed: int
    min_class: int

    def tables(self, work: Work) -> Tables:
        rows, changes, task = self.rows, self.coding.frame("changes"), str(self.rows["task"].iloc[0])
        every = np.ones(len(rows), bool)
        common = self.counts.fit(every, max(COVARIATE_ROWS, int(COVARIATE_SHARE * len(rows))))
        # Significant or not: a code that may have been recoded must not pass for case mix.
        steady = ~_codes(common).isin(changes.code[changes.change.isin(["appeared", "vanished"])])
        weighted = pd.Index(self.head.frame("features").name) if self.head else common
        names = weighted.append(common.difference(weighted))
        x = self.counts.transform(every, names)

        records = self._tests(x[:, names.get_indexer(common[steady])].astype(np.float64))
        effects, changed = self._effects(x[:, : len(weighted)], weighted), changes[changes.p < ALPHA]
        changed = changed.assign(effect=effects.reindex(changed.code, fill_value=0.0).to_numpy())
        order = np.lexsort((-changed.patients, -changed.effect.abs()))
        records["code_changes"] = changed.iloc[order].to_dict("records")
        return {name: table(name, found, task=task) for name, found in records.items()}

    def _effects(self, x: sparse.csr_array, features: pd.Index) -> pd.Series:
        """By code: how far its features moved count-LR's mean logit, from the ID years to the last OOD group."""
        if self.head:
            weights = (self.head / "weights.safetensors").read_arrays()
        else:
            weights = _fit_scores(x, self.rows["label"].to_numpy(), Fold(self.domains.id).train(self.rows))
        first, last = (x[group.holds(self.rows)] for group in (self.domains.id, self.domains.ood[-1]))
        moved = last.sum(axis=0) / max(last.shape[0], 1) - first.sum(axis=0) / first.shape[0]
        return pd.Series(weights["coefficients"] * moved * bool(last.shape[0]), _codes(features)).groupby(level=0).sum()

    def _tests(self, covariates: sparse.csr_array) -> dict[str, list[Record]]:
        """`covariates` are binary features that no recoding touches."""
        rows, domains, least = self.rows, self.domains, self.min_class
        subjects, label = rows["subject_id"].to_numpy(), rows["label"].to_numpy(bool)
        patient, train, first = pd.factorize(subjects)[0], (rows["split"] == "train").to_numpy(), domains.id.holds(rows)
        risk, outcome = _risks(covariates, label, subjects, self.seed), label.astype(np.float64)
        loss = {model: losses(logit, label) for model, logit in self.logits.items()}
        use, recodings = self.coding.frame("use"), self.coding.frame("recodings").itertuples()
        causes = [{"years": row.when, "cause": "recoding", "p": row.p} for row in recodings]
        records: dict[str, list[Record]] = {"drift": [], "causes": causes, "loss_split": []}

        for domain in (domain for domain in domains if domain.role == "ood" or domain == domains.id):
            during, keys, used = domain.holds(rows), {"years": domain.name}, use[TimeBins(domains).within(domain)].sum()
            drift: Record = keys | {"period": domain.period}
            drift["unknown_share"] = used.unknown / used.events if used.events else np.nan
            records["drift"].append(drift)
            if not (enough(label[during], least) and enough(label[first], least)):
                continue
            prevalence = Mean.of(outcome, during, patient)
            drift["prevalence"] = prevalence.value
            if domain == domains.id:
                continue
            drift |= (prevalence - Mean.of(outcome, first, patient)).interval()

            # The prevalence must have moved one way both as observed, and net of all that case mix could do.
            both, now, then = during | first, during & ~train, first & ~train
            degrees = freedom(patient, label & both, ~label & both)
            net = outcome - ALLOWANCE * risk
            p_rose = np.array([p_above(values, during, first, patient, degrees) for values in (outcome, net)])
            causes.append(keys | {"cause": "prevalence", "p": min(2 * min(p_rose.max(), (1 - p_rose).max()), 1)})

            if not (enough(during[both & train], least) and enough(during[both & ~train], least)):
                continue
            score = logistic.predict(_fit_scores(covariates, during, both & train), covariates)
            p = p_above(score, now, then, patient, freedom(patient, now, then))
            causes.append(keys | {"cause": "case mix", "p": p})
            if enough(label[now], least) and enough(label[then], least):
                odds = np.exp(np.clip(_rescaled(score, during, both & ~train), -30, 30))
                weights = np.minimum(odds, np.quantile(odds[then], 0.99)) * then
                records["loss_split"] += (keys | part for part in _split(loss, now, then, weights, patient))
        return records


def _codes(features: pd.Index) -> pd.Index:
    return pd.Index([re.split(f"[{STATE}{BIN}]", name, maxsplit=1)[0] for name in features], dtype="str")


def _fit_scores(x: sparse.csr_array, target: Flags, fitted: Flags) -> Weights:
    return logistic.regress(x[fitted], target[fitted], STRENGTH)


def _rescaled(score: Floats, target: Flags, rows: Flags) -> Floats:
    """Calibrated on the rows. A score that points the wrong way says nothing."""
    line = logistic.regress(score[rows, None], target[rows], 1e3)
    return logistic.predict(line, score[:, None]) if line["coefficients"][0] > 0 else np.zeros(len(score))


def _risks(x: sparse.csr_array, label: Flags, subjects: np.ndarray, seed: int) -> Floats:
    """Each row's risk given its covariates alone, by a model of the other half of the patients in all years."""
    half, score = uniform("half", seed, subjects) < 0.5, np.zeros(len(label))
    if not (enough(label[half], 1) and enough(label[~half], 1)):
        return score
    for side in (half, ~half):
        score[side] = logistic.predict(_fit_scores(x, label, ~side), x[side])
    return np.asarray(expit(_rescaled(score, label, half | ~half)))


def _split(
    loss: Mapping[str, Floats], now: Flags, then: Flags, weights: Floats, patient: np.ndarray
) -> Iterator[Record]:
    for model, values in loss.items():
        later, earlier, reweighted = (Mean.of(values, each, patient) for each in (now, then, weights))
        for part, gap in (("total", later - earlier), ("case mix", reweighted - earlier), ("rest", later - reweighted)):
            yield {"model": model, "part": part} | gap.interval()
