"""Every metric of one model on one set of rows, under any number of weightings of its patients.

The rows are sorted once. A weighting then costs one pass for the rank metrics and a few Newton steps for the
recalibration, started from the fit to the unweighted rows. A metric that is a plain function costs one call.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from ...runtime.compiled import compiled, sigmoid
from .definitions import DEFINITIONS

Floats = NDArray[np.float64]
Integers = NDArray[np.integer]
Flags = NDArray[np.bool_]

COMPILED = ("auroc", "auprc", "ace", "log_loss", "calibration_slope", "calibration_intercept", "calibration_ratio")
AUROC, AUPRC, ACE, LOG_LOSS, SLOPE, INTERCEPT, RATIO = range(len(COMPILED))
PLAIN = tuple(name for name in DEFINITIONS if name not in COMPILED)
METRICS = COMPILED + PLAIN  # the order of every array of scores
BETTER = {name: DEFINITIONS[name].better for name in METRICS if DEFINITIONS[name].better}
LOGIT_LIMIT = 34.5  # a probability of 1e-15, so that predictions of exactly 0 or 1 have a finite loss


def limited(logit: Floats) -> Floats:
    return np.clip(logit, -LOGIT_LIMIT, LOGIT_LIMIT)


def probability(logit: Floats) -> Floats:
    return np.asarray(expit(limited(logit)))


def losses(logit: Floats, label: Flags) -> Floats:
    return np.asarray(np.logaddexp(0, np.where(label, -1, 1) * limited(logit)))


class Scorer:
    """One model's rows, ready to be scored. `patient` numbers the patients from 0; both classes must be present."""

    def __init__(self, logit: Floats, label: Flags, patient: Integers, reference_prevalence: float) -> None:
        order = np.lexsort((patient, label, -logit))
        ranked = logit[order]
        self.patient = patient[order].astype(np.uint32)
        self.label = label[order].astype(np.float64)
        self.logit = limited(ranked)
        self.risk = probability(self.logit)
        self.loss = losses(ranked, label[order])
        self.reference_odds = reference_prevalence / (1 - reference_prevalence)

        # Runs of tied logits that hold a positive: the only places where the rank metrics gain anything.
        edges = np.flatnonzero(np.r_[True, ranked[1:] != ranked[:-1], True]).astype(np.uint32)
        self.ties = np.column_stack([edges[:-1], edges[1:]])[self.label[edges[1:] - 1] > 0]  # (runs, 2)

        prevalence = self.label.mean()
        self.fit = _recalibrate(self.logit, self.label, np.ones(len(order)), np.log(prevalence / (1 - prevalence)), 0.0)

    def score(self, weights: NDArray[np.uint8]) -> Floats:
        """(weightings, patients) → (metrics, weightings); NaN where a metric is undefined."""
        rows = (self.logit, self.label, self.risk, self.loss, self.patient, self.ties)
        scores = _score(*rows, weights, self.reference_odds, *self.fit)
        return np.vstack([scores, *(self._plain(name, weights, ~np.isnan(scores[AUROC])) for name in PLAIN)])

    def _plain(self, name: str, weights: NDArray[np.uint8], both_classes: Flags) -> Floats:
        """Each call gets arrays of its own, so that a function which changes them spoils no other score."""
        score, values = DEFINITIONS[name].load().score, np.full(len(weights), np.nan)
        for index in np.flatnonzero(both_classes):
            values[index] = score(self.logit.copy(), self.label > 0, weights[index, self.patient].astype(np.float64))
        return np.where(np.isfinite(values), values, np.nan)

    def sampling_ace(self) -> float:
        """The ACE that chance alone gives a calibrated model of this discrimination, on this many patients.

        The refitted intercept and slope are about normal, with the sandwich covariance over patients. So each row's
        refitted risk is about normal too, and its mean absolute error is √(2/π) standard deviations.
        """
        design = np.column_stack([np.ones_like(self.logit), self.logit])  # (rows, 2)
        risk = probability(design @ np.array(self.fit))
        if np.isnan(risk).any():  # separated classes, whose refitted risks do not vary
            return 0.0
        slope = design * (risk * (1 - risk))[:, None]
        bread = np.linalg.pinv(slope.T @ design, rcond=1e-12)
        scores = np.array([np.bincount(self.patient, (self.label - risk) * column) for column in design.T])
        variance = (slope @ (bread @ (scores @ scores.T) @ bread) * slope).sum(axis=1)
        return float(np.sqrt(2 / np.pi * np.maximum(variance, 0)).mean())


@compiled
def _recalibrate(logit: Floats, label: Floats, weight: Floats, a: float, b: float) -> tuple[float, float]:
    """Newton's method for label ~ sigmoid(a + b·logit). On separated classes it stops once the risks have settled."""
    step_a = step_b = gain = 0.0
    for _ in range(200):
        g_a = g_b = h_aa = h_ab = h_bb = 0.0
        for i in range(len(logit)):
            risk = sigmoid(a + b * logit[i])
            residual = weight[i] * (label[i] - risk)
            curvature = weight[i] * risk * (1 - risk)
            g_a += residual
            g_b += residual * logit[i]
            h_aa += curvature
            h_ab += curvature * logit[i]
            h_bb += curvature * logit[i] * logit[i]
        if g_a * step_a + g_b * step_b < -0.25 * gain:  # far past the top along the last step: go half of it back
            step_a, step_b, gain = step_a / 2, step_b / 2, gain / 2
            a, b = a - step_a, b - step_b
            continue
        damping = 1e-12 * (h_aa + h_bb) + 1e-12  # keeps the step finite when all logits are equal
        h_aa, h_bb = h_aa + damping, h_bb + damping
        determinant = h_aa * h_bb - h_ab * h_ab
        step_a = (h_bb * g_a - h_ab * g_b) / determinant
        step_b = (h_aa * g_b - h_ab * g_a) / determinant
        a, b = a + step_a, b + step_b
        gain = g_a * step_a + g_b * step_b
        if gain < 1e-6 * h_aa + 1e-9:  # convergence is quadratic, so about 1e-6 is left after this step
            return a, b
    return np.nan, np.nan


@compiled
def _overlap(logit: Floats, label: Floats, weight: Floats, ahead: int) -> float:
    """The highest logit of class `ahead` minus the lowest of the other class."""
    first, last = 0, len(logit) - 1
    while weight[first] == 0 or label[first] != ahead:
        first += 1
    while weight[last] == 0 or label[last] == ahead:
        last -= 1
    return float(logit[first] - logit[last])


@compiled
def _score(
    logit: Floats,
    label: Floats,
    risk: Floats,
    loss: Floats,
    patient: Integers,
    ties: Integers,
    weights: NDArray[np.uint8],
    reference_odds: float,
    start_a: float,
    start_b: float,
) -> Floats:
    rows = len(logit)
    result = np.full((len(COMPILED), len(weights)), np.nan)
    weight = np.empty(rows)
    above = np.zeros(rows + 1, np.int64)  # the weight of the rows ranked before each row
    for replicate in range(len(weights)):
        total = 0
        for i in range(rows):
            count = weights[replicate, patient[i]]
            weight[i] = count
            total += count
            above[i + 1] = total
        positives = 0.0
        for i in range(rows):
            positives += weight[i] * label[i]
        negatives = total - positives
        if positives == 0 or negatives == 0:
            continue

        cost = positives / negatives / reference_odds  # of a false positive, at the reference prevalence
        found = discordant = precision = 0.0
        for run in range(len(ties)):
            start, end = ties[run, 0], ties[run, 1]
            here = 0.0
            for i in range(start, end):
                here += weight[i] * label[i]
            false_before = above[start] - found
            found += here
            false_after = above[end] - found
            discordant += here * (false_before + false_after) / 2
            precision += here * found / (found + cost * false_after + 1e-300)
        result[AUROC, replicate] = 1 - discordant / (positives * negatives)
        result[AUPRC, replicate] = precision / positives

        # Where the classes do not overlap the line has no limit, but the refitted risks have: the labels themselves.
        overlap = min(_overlap(logit, label, weight, 0), _overlap(logit, label, weight, 1))
        a, b = (0.0, 0.0) if overlap < 0 else _recalibrate(logit, label, weight, start_a, start_b)
        error = total_loss = expected = 0.0
        for i in range(rows):
            refitted = label[i] if overlap < 0 else sigmoid(a + b * logit[i])
            error += weight[i] * abs(refitted - risk[i])
            total_loss += weight[i] * loss[i]
            expected += weight[i] * risk[i]
        result[ACE, replicate] = np.nan if np.isnan(a) else error / total
        result[LOG_LOSS, replicate] = total_loss / total
        result[RATIO, replicate] = positives / expected
        if overlap > 0:
            result[SLOPE, replicate] = b
            result[INTERCEPT, replicate] = a
    return result
