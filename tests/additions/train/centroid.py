"""A head that scores a row along the line from one class's mean to the other's."""

from dataclasses import dataclass

import numpy as np

from .grids import Positive, Values


@dataclass(frozen=True)
class Grid:
    scale: Values[Positive] = (0.1, 1.0)


def fit(train, validation, grid, seed):
    x, y = train
    direction = np.asarray(x[y].mean(axis=0) - x[~y].mean(axis=0))
    return ({"direction": point["scale"] * direction} for point in grid)


def predictor(weights):
    return lambda x: x @ weights["direction"]
