"""Calibration curves, decision curves and reclassification."""

from collections.abc import Iterator, Mapping

import numpy as np

from ...train.catalogue import HEADS, MODELS, Model
from ..tables import Record
from .scorer import Flags, Floats, losses, probability

BINS = 10
PAPER_THRESHOLDS = {"long_stay": np.arange(10, 66, 5) / 100, "icu": np.arange(1, 16) / 100}


def calibration(logit: Floats, label: Flags) -> Iterator[Record]:
    """Observed against predicted risk in tenths of the rows. Equal predictions share a bin."""
    order = np.argsort(logit)
    logit, label = logit[order], label[order]
    starts = np.unique(np.searchsorted(logit, logit[np.arange(BINS) * len(logit) // BINS]))[1:]
    for index, (risks, labels) in enumerate(
        zip(np.split(probability(logit), starts), np.split(label, starts), strict=True)
    ):
        yield {
            "bin": index,
            "rows": len(labels),
            "events": labels.sum(),
            "predicted": risks.mean(),
            "observed": labels.mean(),
        }


def thresholds(prevalence: float) -> Floats:
    """Fifteen round risk thresholds, which reach about four times the prevalence where they can."""
    step = next((step for step in (1, 2, 5, 10, 20, 30) if 15 * step >= 4000 * prevalence), 50)
    return np.arange(1, 16) * step / 1000


def decisions(logit: Floats, label: Flags, cuts: Floats) -> Iterator[Record]:
    """Net benefit of acting on the rows whose risk exceeds each threshold, and of acting on all."""
    risk, rows, events = probability(logit), len(label), label.sum()
    for threshold in (0.0, *cuts):
        flagged = label[risk > threshold]
        true, odds = flagged.sum(), threshold / (1 - threshold)
        yield {
            "threshold": threshold,
            "rows": rows,
            "events": events,
            "true_positives": true,
            "false_positives": len(flagged) - true,
            "net_benefit": (true - (len(flagged) - true) * odds) / rows,
            "treat_all": (events - (rows - events) * odds) / rows,
        }


def better_clmbr(logits: Mapping[str, Floats], label: Flags) -> dict[str, str]:
    """For each count model, the CLMBR model with the same head that has the lowest log loss on these rows."""
    loss = {
        model: np.sort(losses(logit, label)).sum()  # sorted, so that the order of the rows breaks no tie
        for model, logit in logits.items()
        if model in MODELS and MODELS[model].pretrained and not np.isnan(logit).any()
    }
    chosen = {}
    for head in HEADS:
        baseline, rivals = Model(head=head).name, [model for model in loss if MODELS[model].head == head]
        if baseline in logits and rivals and (len(label) or len(rivals) == 1):
            chosen[baseline] = min(rivals, key=loss.__getitem__)
    return chosen


def reclassification(logit: Floats, baseline: Floats, label: Flags, cuts: Floats) -> Iterator[Record]:
    """Rows that the model gets right and the baseline wrong, and the reverse, at each threshold."""
    risk, baseline_risk = probability(logit), probability(baseline)
    for threshold in cuts:
        right, was_right = (risk > threshold) == label, (baseline_risk > threshold) == label
        to_right, to_wrong = (right & ~was_right).sum(), (was_right & ~right).sum()
        yield {
            "threshold": threshold,
            "rows": len(label),
            "to_right": to_right,
            "to_wrong": to_wrong,
            "share_to_right": to_right / len(label),
            "share_to_wrong": to_wrong / len(label),
        }
