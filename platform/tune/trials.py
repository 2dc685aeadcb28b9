"""The trials other than neural training: a head's whole grid, and the probe of one encoder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TypedDict

import numpy as np
import pandas as pd

from ..data.cohort.attrition import enough_patients
from ..data.cohort.years import Span
from ..data.features.counts import Counts
from ..runtime.steps import NoFacts, Step, Work
from ..runtime.store import Artifact
from ..train.catalogue import HEADS
from ..train.heads import logistic
from ..train.heads.fitting import Point, search
from ..train.outputs import Outputs
from ..train.training import apply


class HeadFacts(TypedDict):
    failure: str | None
    validation_loss: float | None
    losses: list[float | None]  # by point of the grid


@dataclass(frozen=True)
class HeadSearch(Step[HeadFacts]):
    """Prunes, fits and selects on the `train` and `validation` rows, and gives logits for the `scored` ones."""

    kind, version = "head", 3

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
            return HeadFacts(failure="no fit converged", validation_loss=None, losses=losses)
        logits, predict = np.full(len(self.labels), np.nan), HEADS[self.head].predictor(weights)
        for rows, block in self.features.blocks(self.scored, names):
            logits[rows] = predict(block)
        (out / "features.parquet").write_table(names.to_frame(name="name"))
        (out / "weights.safetensors").write_arrays(weights)
        (out / "logits.safetensors").write_arrays({"logits": logits})
        best = min(loss for loss in losses if loss is not None)
        work.report({"validation_loss": best})
        return HeadFacts(failure=None, validation_loss=best, losses=losses)


@dataclass(frozen=True)
class Probe(Step[NoFacts]):
    """How well an LR head does on one encoder, task by task. The representations are not kept."""

    kind, version = "probe", 3

    encoder: Artifact
    timelines: Artifact
    # By task: the points, with `label`, `year`, and which are for `train`, `validation` and `test`.
    rows: Mapping[str, pd.DataFrame]
    grids: Mapping[str, Sequence[Point]]
    groups: Sequence[Span]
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
                test = (rows.test & group.holds(rows.year)).to_numpy()
                scores = (np.nan, np.nan)
                if enough_patients(y[test], rows.subject_id.to_numpy()[test], self.min_class):
                    scores = logistic.log_loss(logits[test], y[test]), roc_auc_score(y[test], logits[test])
                results.append((task, str(group), *scores))
        (out / "scores.parquet").write_table(pd.DataFrame(results, columns=["task", "years", "log_loss", "auroc"]))
        work.report({"tasks": len(self.rows)})
        return {}
