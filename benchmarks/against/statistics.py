"""The grid of logistic regressions, and the bootstrap, against scikit-learn and rapidstats."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score

from ehrshift.eval.scoring import bootstrap as ours
from ehrshift.train.catalogue import HEADS
from ehrshift.train.heads.fitting import log_loss
from ehrshift.tune.grids import points
from ehrshift.tune.trials import search

from . import Result, environment, timed

ROWS, HELD_OUT, REPLICATES = 25_000, 5000, 1000


def representations(rng: np.random.Generator, rows: int) -> np.ndarray:
    """A linear layer over 800 bounded states with a falling spectrum, as an encoder gives."""
    states = np.tanh(rng.normal(size=(rows, 800)) / np.arange(1, 801) ** 0.5 @ rng.normal(0, 0.4, (800, 800)))
    return (states @ rng.normal(0, 800**-0.5, (800, 800)) + rng.normal(0, 0.1, 800)).astype(np.float32)


def counts(rng: np.random.Generator, rows: int) -> sparse.csr_array:
    """About 300 of 20,000 binary features a row, by Zipf's law, from a skewed number of draws."""
    row = np.repeat(np.arange(rows), rng.lognormal(5.8, 0.9, rows).astype(int))
    shift = rng.integers(50, size=rows)[row] * (rng.random(len(row)) < 0.5) * 400
    column = ((20_000 ** rng.random(len(row))).astype(int) + shift) % 20_000
    ones = sparse.csr_array((np.ones(len(row), bool), (row.astype(np.int32), column.astype(np.int32))))
    return ones.astype(np.float64)


def logistic(work: Path) -> Iterator[Result]:
    grid = points(HEADS["lr"].grid())
    for name, make in (("dense 25,000 × 800", representations), ("sparse 25,000 × 20,000", counts)):
        rng = np.random.default_rng(0)
        x = make(rng, ROWS + HELD_OUT)
        signal = x @ (rng.normal(size=x.shape[1]) * (rng.random(x.shape[1]) < 0.1))
        y = rng.random(len(signal)) < expit(1.5 * (signal - signal.mean()) / signal.std() - 2.5)
        data = (x[:ROWS], y[:ROWS]), (x[ROWS:], y[ROWS:])
        search(HEADS["lr"], data[1], data[1], grid[:1], 0)  # loads the kernels
        fast, (found, _) = timed(search, HEADS["lr"], *data, grid, 0)
        for peer, warm in (("scikit-learn, each C from cold", False), ("scikit-learn, with `warm_start`", True)):
            model = LogisticRegression(max_iter=10_000, warm_start=warm)  # its Newton solvers are slower here
            slow, expected = np.array([timed(_fit, model, *data, point["c"]) for point in grid]).T
            gaps = np.abs(np.array(found) / expected - 1)
            assert gaps[expected.argmin()] < 1e-3, (found, expected)
            assert np.argmin(found) == expected.argmin(), (found, expected)
            note = f"best validation loss {min(found):.4f} and {expected.min():.4f}"
            yield Result(f"9 values of C, {name}", peer, fast, slow.sum(), note)


def _fit(model: LogisticRegression, train: Any, validation: Any, c: float) -> float:
    model.set_params(C=c).fit(*train)
    return log_loss(model.decision_function(validation[0]), validation[1])


def bootstrap(work: Path) -> Iterator[Result]:
    rng = np.random.default_rng(0)
    logit = rng.normal(-2.5, 1.5, 10_000)
    label, risk = rng.random(len(logit)) < expit(0.8 * logit - 0.2), expit(logit)
    sample, reference = ours.Sample("rows", np.arange(len(label)), label, {"model": logit}), label.mean()
    ours.bootstrap(sample, reference, 10, 0)  # loads the kernels
    fast, scores = timed(ours.bootstrap, sample, reference, REPLICATES, 0)
    found = scores["model"].replicates[:3]

    def replicate(rows: np.ndarray) -> tuple[float, float, float]:
        x, y = logit[rows], label[rows]
        cost = y.mean() * (1 - reference) / (reference * (1 - y.mean()))
        refitted = LogisticRegression(C=np.inf).fit(x[:, None], y).predict_proba(x[:, None])[:, 1]
        precision = average_precision_score(y, x, sample_weight=np.where(y, 1, cost))
        return roc_auc_score(y, x), precision, np.abs(refitted - risk[rows]).mean()

    drawn = [np.repeat(sample.patient, row) for block in ours.draws(len(label), REPLICATES, 0, "rows") for row in block]
    slow, expected = timed(lambda: np.array([replicate(rows) for rows in drawn]).T)
    gap = np.abs(found - expected).max()
    assert gap < 1e-3, gap
    name = "1,000 replicates of AUROC, AUPRC and ACE, 10,000 rows"
    yield Result(name, "a scikit-learn loop", fast, slow, f"every replicate within {gap:.0e}")

    python = environment(work / "peers/rapidstats", "rapidstats==0.4.2 pyarrow") / "python"
    pd.DataFrame({"label": label, "risk": risk}).to_parquet(work / "rows.parquet")
    command = [python, "-P", Path(__file__).with_name("their_rapidstats.py"), work / "rows.parquet", str(REPLICATES)]
    slow, intervals = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
    gaps = np.abs(ours.interval(found[:2])[:, [1, 0, 2]] - intervals).max(axis=1)
    assert (gaps < (0.003, 0.01)).all(), gaps  # other draws; and its AP is not held to one prevalence
    yield Result("the same", "rapidstats, AUROC and AP only", fast, slow, f"intervals within {gaps.max():.3f}")
