"""The trials other than neural training: a head's whole grid, and the probe of one encoder."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import TypedDict

import numpy as np
import pandas as pd

from ..data.cohort.attrition import enough_patients
from ..data.cohort.domains import Domain
from ..data.features.counts import Counts
from ..runtime.steps import NoFacts, Sharded, Step, Work
from ..runtime.store import Artifact
from ..train.catalogue import HEADS, Head
from ..train.heads import logistic
from ..train.heads.fitting import Data, Point, Weights, log_loss
from ..train.outputs import Outputs
from ..train.training import NetworkFacts, apply


def search(
    head: Head, train: Data, validation: Data, grid: Sequence[Point], seed: int
) -> tuple[list[float | None], Weights]:
    """Each point's validation loss, and the weights of the best. A point that does not converge ends the search."""
    losses: list[float] = []
    best: Weights = {}
    with suppress(FloatingPointError):
        for weights, loss in head.fit(train, validation, grid, seed):
            losses.append(loss)
            if np.argmin(losses) == len(losses) - 1:
                best = weights
    return [*losses, *[None] * (len(grid) - len(losses))], best


class HeadFacts(TypedDict):
    device: str
    failure: str | None
    validation_loss: float | None
    losses: list[float | None]  # by point of the grid


class HeadSearch(Step[HeadFacts]):
    """Prunes, fits and selects on the `train` and `validation` rows, and gives logits for the `scored` ones."""

    kind, version = "head", 4

    features: Counts | Outputs
    labels: np.ndarray
    train: np.ndarray
    validation: np.ndarray
    scored: np.ndarray
    head: str
    grid: Sequence[Point]
    min_rows: int
    seed: int

    def make(self, out: Artifact, work: Work) -> HeadFacts:
        names = self.features.fit(self.train, self.min_rows)
        train, validation = ((self.features.transform(m, names), self.labels[m]) for m in (self.train, self.validation))
        losses, weights = search(HEADS[self.head], train, validation, self.grid, self.seed)
        if not weights:
            return HeadFacts(device="cpu", failure="no fit converged", validation_loss=None, losses=losses)
        logits, predict = np.full(len(self.labels), np.nan), HEADS[self.head].predictor(weights)
        for rows, block in self.features.blocks(self.scored, names):
            logits[rows] = predict(block)
        (out / "features.parquet").write_table(names.to_frame(name="name"))
        (out / "weights.safetensors").write_arrays(weights)
        (out / "logits.safetensors").write_arrays({"logits": logits})
        best = min(loss for loss in losses if loss is not None)
        work.report({"validation_loss": best})
        return HeadFacts(device="cpu", failure=None, validation_loss=best, losses=losses)


class Probe(Step[NoFacts]):
    """How well an LR head does on one encoder, task by task. The representations are not kept."""

    kind, version = "probe", 3

    encoder: Artifact[NetworkFacts]
    timelines: Artifact[Sharded]
    # By task: the points, with `label`, `year`, and which are for `train`, `validation` and `test`.
    rows: Mapping[str, pd.DataFrame]
    grids: Mapping[str, Sequence[Point]]
    groups: Sequence[Domain]
    min_class: int

    def make(self, out: Artifact, work: Work) -> NoFacts:
        from sklearn.metrics import roc_auc_score

        results = []
        representations = apply(self.encoder, self.timelines, list(self.rows.values()))
        for (task, rows), x in zip(self.rows.items(), representations, strict=True):
            y = rows.label.to_numpy()
            train, validation = ((x[mask], y[mask]) for mask in (rows.train.to_numpy(), rows.validation.to_numpy()))
            logits = logistic.predict(search(HEADS["lr"], train, validation, self.grids[task], 0)[1], x)
            for group in self.groups:
                test = rows.test.to_numpy() & group.holds(rows)
                scores = (np.nan, np.nan)
                if enough_patients(y[test], rows.subject_id.to_numpy()[test], self.min_class):
                    scores = log_loss(logits[test], y[test]), roc_auc_score(y[test], logits[test])
                results.append((task, group.name, *scores))
        (out / "scores.parquet").write_table(pd.DataFrame(results, columns=["task", "years", "log_loss", "auroc"]))
        work.report({"tasks": len(self.rows)})
        return {}
