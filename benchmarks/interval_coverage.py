"""How often the 95% intervals hold the true value, and how often a model that has not changed is said to degrade.

Usage: python benchmarks/interval_coverage.py [--sets 1000] [--replicates 1000]
"""

import argparse
import time

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score

from ehrshift.eval.scoring.bootstrap import Sample, bootstrap, interval
from ehrshift.eval.scoring.contrasts import ALPHA, PRIMARY_METRICS, Contrast, holm
from ehrshift.eval.scoring.scorer import ACE, AUPRC, AUROC, BETTER

ROWS, MIN_EVENTS, REFERENCE_PREVALENCE = 1500, 100, 0.1


def simulate(rng: np.random.Generator, rows: int, rows_a_patient: float, name: str = "") -> Sample:
    """About 10% positives. A patient's rows share most of their risk, and half the time the luck of their outcome."""
    patient = np.repeat(np.arange(rows), rng.geometric(1 / rows_a_patient, rows))[:rows]
    truth = -2.8 + 1.1 * rng.normal(size=rows)[patient] + 0.7 * rng.normal(size=rows)
    luck = np.where(rng.random(rows) < 0.5, rng.random(rows)[patient], rng.random(rows))
    noisy = truth + 0.8 * rng.normal(size=rows)
    return Sample(name, patient, luck < expit(truth), {"calibrated": truth, "shifted": truth + 0.5, "noisy": noisy})


def only(sample: Sample, *models: str) -> Sample:
    return Sample(sample.name, sample.patient, sample.label, {model: sample.logits[model] for model in models})


def true_values(rows: int) -> dict[str, float]:
    """From scikit-learn on a very large sample. Rows have the same distribution however many a patient has."""
    population = simulate(np.random.default_rng(0), rows, 1)
    label, logit = population.label, population.logits["shifted"]
    cost = label.mean() / (1 - label.mean()) * (1 - REFERENCE_PREVALENCE) / REFERENCE_PREVALENCE
    refit = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-8).fit(logit[:, None], label)
    auroc = roc_auc_score(label, logit)
    return {
        "AUROC": auroc,
        "calibrated AUPRC": average_precision_score(label, logit, sample_weight=np.where(label, 1, cost)),
        "ACE": np.abs(refit.predict_proba(logit[:, None])[:, 1] - expit(logit)).mean(),
        "paired difference in AUROC": auroc - roc_auc_score(label, population.logits["noisy"]),
    }


def coverage(truth: dict[str, float], rows_a_patient: float, sets: int, replicates: int) -> pd.Series:
    rng, held = np.random.default_rng(1), []
    while len(held) < sets:
        sample = only(simulate(rng, ROWS, rows_a_patient, str(len(held))), "shifted", "noisy")
        if sample.label.sum() < MIN_EVENTS:
            continue
        shifted, noisy = bootstrap(sample, REFERENCE_PREVALENCE, replicates, 0).values()
        difference = Contrast.between(shifted, noisy).replicates[AUROC]
        bounds = interval(np.vstack([shifted.replicates[[AUROC, AUPRC, ACE]], difference]))
        held.append([lower <= value <= upper for value, (_, lower, upper) in zip(truth.values(), bounds, strict=True)])
    return pd.DataFrame(held, columns=list(truth)).mean()


def false_degradation(model: str, first: int, later: int, sets: int, replicates: int) -> float:
    """The share of unshifted pairs of groups, of these many rows, in which a primary test finds the model worse."""
    rng, found = np.random.default_rng(2), []
    signs = np.array([BETTER[metric] for metric in PRIMARY_METRICS])
    while len(found) < sets:
        groups = [only(simulate(rng, rows, 2, f"{len(found)}/{rows}"), model) for rows in (later, first)]
        if all(group.large_enough for group in groups):
            change = Contrast.between(*(bootstrap(each, REFERENCE_PREVALENCE, replicates, 0)[model] for each in groups))
            significant = holm(np.array([change.p_value(metric) for metric in PRIMARY_METRICS])) < ALPHA
            found.append((significant & (change.observed[[AUROC, AUPRC, ACE]] * signs < 0)).any())
    return float(np.mean(found))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=1000)
    parser.add_argument("--replicates", type=int, default=1000)
    options = parser.parse_args()
    truth = true_values(3_000_000)
    held = {f"{mean} a patient": coverage(truth, mean, options.sets, options.replicates) for mean in (1, 3)}
    print(pd.DataFrame({"true value": truth, **held}).round(3))
    for model in ("calibrated", "shifted"):
        for first, later in ((3000, 300), (300, 3000)):
            rate = false_degradation(model, first, later, options.sets // 2, options.replicates // 5)
            print(f"false degradation, {model} model, {first} rows then {later}: {rate:.1%}")
    print(f"{time.process_time():.0f} CPU-seconds")


if __name__ == "__main__":
    main()
