"""The patient bootstrap of one set of rows, with the same draws for every model."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...data.cohort.attrition import MIN_CLASS, enough, enough_patients
from ...data.cohort.domains import Domains
from ...runtime.compiled import compiled
from ...runtime.steps import Work
from ..thresholds import ReportSettings
from .definitions import recipe
from .scorer import METRICS, Flags, Floats, Integers, Scorer

DRAWS_AT_ONCE = 1 << 19  # a block of draws stays in the processor's cache
JOB_SIZE = 100_000_000  # rows × models × replicates: about a second of work


@dataclass(frozen=True)
class Scoring:
    """How a study scores every task."""

    domains: Domains
    replicates: int
    seed: int
    report: ReportSettings
    metrics: list[object] = field(default_factory=recipe)


def reference_prevalence(rows: pd.DataFrame, domains: Domains) -> float:
    """That of the ID test rows, for the calibrated AUPRC; NaN unless they have both classes."""
    label = rows["label"].to_numpy(bool)[(rows["split"] == "test") & domains.id.holds(rows)]
    return float(label.mean()) if enough(label, 1) else np.nan


@dataclass(frozen=True)
class Sample:
    """Rows that are resampled together."""

    name: str  # with the seed, it decides the draws
    patient: Integers  # (rows,)
    label: Flags  # (rows,)
    logits: Mapping[str, Floats]  # model → (rows,)
    min_class: int = MIN_CLASS  # the patients of each class that it needs to be scored

    @property
    def large_enough(self) -> bool:
        return enough_patients(self.label, self.patient, self.min_class)


@dataclass(frozen=True)
class Scores:
    """One model on one sample."""

    observed: Floats  # (metrics,)
    replicates: Floats  # (metrics, replicates)
    sampling_ace: float
    rarer_class: int  # patients with a row of the class that fewer patients have


def draws(patients: int, replicates: int, seed: int, name: str) -> Iterator[NDArray[np.uint8]]:
    """How often each patient is drawn, in blocks of shape (some replicates, patients)."""
    generator = np.random.default_rng(list(hashlib.sha256(f"{seed}/{name}".encode()).digest()))
    block = max(1, DRAWS_AT_ONCE // patients)
    for done in range(0, replicates, block):
        yield _tally(generator.integers(patients, size=(min(block, replicates - done), patients), dtype=np.uint32))


@compiled
def _tally(drawn: Integers) -> NDArray[np.uint8]:
    counts = np.zeros(drawn.shape, np.uint8)  # a count is about Poisson(1), so it never nears 255
    for replicate in range(len(drawn)):
        for patient in drawn[replicate]:
            counts[replicate, patient] += 1
    return counts


def bootstrap(sample: Sample, prevalence: float, replicates: int, seed: int) -> dict[str, Scores]:
    """The scores of each model that predicted every row; none if the sample is too small."""
    if not sample.large_enough:
        return {}
    ids, patient = np.unique(sample.patient, return_inverse=True)
    scorers = {
        model: Scorer(logit, sample.label, patient, prevalence)
        for model, logit in sample.logits.items()
        if not np.isnan(logit).any()
    }
    blocks = {model: [np.empty((len(METRICS), 0))] for model in scorers}
    for weights in draws(len(ids), replicates, seed, sample.name):
        for model, scorer in scorers.items():
            blocks[model].append(scorer.score(weights))
    once = np.ones((1, len(ids)), np.uint8)
    rarer = min(len(np.unique(patient[sample.label == label])) for label in (False, True))
    return {
        model: Scores(scorer.score(once)[:, 0], np.hstack(blocks[model]), scorer.sampling_ace(), rarer)
        for model, scorer in scorers.items()
    }


def bootstrap_all(
    title: str, samples: Sequence[Sample], prevalence: float, scoring: Scoring, work: Work
) -> list[dict[str, Scores]]:
    """`bootstrap` for each sample, with small samples sharing a job."""
    jobs: list[list[Sample]] = []
    size = JOB_SIZE
    for sample in samples:
        if size >= JOB_SIZE:
            jobs.append([])
            size = 0
        jobs[-1].append(sample)
        size += len(sample.label) * len(sample.logits) * scoring.replicates
    results = work.map_tasks(title, _bootstrap_job, [(job, prevalence, scoring) for job in jobs])
    return [scores for result in results for scores in result]


def _bootstrap_job(samples: Sequence[Sample], prevalence: float, scoring: Scoring) -> list[dict[str, Scores]]:
    return [bootstrap(sample, prevalence, scoring.replicates, scoring.seed) for sample in samples]


def interval(replicates: Floats) -> Floats:
    """(metrics, replicates) → (metrics, 3): the median and the 2.5th and 97.5th percentiles, leaving out NaN.

    `np.nanquantile` gives the same, but loops over the metrics in Python and would outweigh a small bootstrap.
    """
    ordered = np.sort(replicates, axis=1)  # NaN goes last
    last = np.maximum((~np.isnan(ordered)).sum(axis=1, keepdims=True) - 1, 0)
    position = last * np.array([0.5, 0.025, 0.975])
    below, above = (np.take_along_axis(ordered, side(position).astype(int), axis=1) for side in (np.floor, np.ceil))
    return np.asarray(below + (above - below) * (position % 1))
