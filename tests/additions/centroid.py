"""A head that scores a row along the line from one class's mean to the other's."""

from dataclasses import dataclass

import numpy as np

from ehrshift.train.axes import Positive, Values
from ehrshift.train.heads.fitting import log_loss


@dataclass(frozen=True)
class CentroidGrid:
    scale: Values[Positive] = (0.1, 1.0)


def fit(train, validation, grid, seed):
    x, y = train
    direction = np.asarray(x[y].mean(axis=0) - x[~y].mean(axis=0))
    for point in grid:
        weights = {"direction": point["scale"] * direction}
        yield weights, log_loss(predictor(weights)(validation[0]), validation[1])


def predictor(weights):
    return lambda x: x @ weights["direction"]
