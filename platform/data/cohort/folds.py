"""A fold says which rows a fit may learn from."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..hashing import uniform
from .domains import Domain


@dataclass(frozen=True)
class Seeds:
    """Each source of chance has its own, so that one can vary while the others hold."""

    split: int  # which patients, and which of their stays, go where
    training: int  # first weights, batches, dropout and sampled trees
    bootstrap: int


def split_of(subjects: np.ndarray, seed: int) -> np.ndarray:
    draw = uniform("split", seed, subjects)
    return np.select([draw < 0.70, draw < 0.85], ["train", "validation"], "test")


@dataclass(frozen=True)
class Fold:
    """The training and validation patients' rows of one domain, less those whose outcome was known only after it."""

    domain: Domain

    def rows(self, rows: pd.DataFrame, split: str) -> np.ndarray:
        known = rows["label_year"] <= self.domain.span.last
        return np.asarray((rows["split"] == split) & self.domain.holds(rows) & known)

    def train(self, rows: pd.DataFrame) -> np.ndarray:
        return self.rows(rows, "train")

    def validation(self, rows: pd.DataFrame) -> np.ndarray:
        return self.rows(rows, "validation")

    def why_not_fitted(self, rows: pd.DataFrame) -> str | None:
        labels = rows["label"][self.train(rows)]
        if labels.empty:
            return f"it has no training row in {self.domain}"
        if labels.nunique() < 2:
            return f"its training rows in {self.domain} all have one label"
        return None if self.validation(rows).any() else f"it has no validation row in {self.domain}"
