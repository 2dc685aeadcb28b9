"""The search of a head, a model fitted on count features or representations, over its whole grid in one go."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from ..catalogue import Head
from .logistic import Weights as Weights
from .logistic import log_loss

Point = dict[str, Any]
Data = tuple[Any, np.ndarray]  # features and labels


def search(
    head: Head, train: Data, validation: Data, grid: Sequence[Point], seed: int
) -> tuple[list[float | None], Weights]:
    """Each point's validation loss, and the weights of the best. A point that does not converge ends the search."""
    losses: list[float] = []
    best: Weights = {}
    with suppress(FloatingPointError):
        for weights in head.fit(train, validation, grid, seed):
            losses.append(log_loss(head.predictor(weights)(validation[0]), validation[1]))
            if np.argmin(losses) == len(losses) - 1:
                best = weights
    return [*losses, *[None] * (len(grid) - len(losses))], best
