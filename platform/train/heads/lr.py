"""The LR head: logistic regression with an L2 penalty."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..axes import Positive, Values
from . import logistic
from .fitting import Data, Point, Weights


@dataclass(frozen=True)
class LrGrid:
    c: Values[Positive] = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0, 100.0)


def fit(train: Data, validation: Data, grid: Sequence[Point], seed: int) -> Iterator[tuple[Weights, float]]:
    return logistic.path(*train, [point["c"] for point in grid], validation)


def predictor(weights: Weights) -> Callable[[Any], np.ndarray]:
    return partial(logistic.predict, weights)
