"""Heads: the models fitted on count features or representations, each over its whole grid in one go."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from . import logistic
from .logistic import Weights, log_loss

Point = dict[str, Any]
Data = tuple[Any, np.ndarray]  # features and labels


@dataclass(frozen=True)
class Head:
    fit: Callable[[Data, Data, Sequence[Point], int], Iterator[Weights]]  # train, validation, grid, seed
    predictor: Callable[[Weights], Callable[[Any], np.ndarray]]  # features to logits


def _fit_lr(train: Data, validation: Data, grid: Sequence[Point], seed: int) -> Iterator[Weights]:
    return logistic.path(*train, [point["c"] for point in grid])


def _fit_gbm(train: Data, validation: Data, grid: Sequence[Point], seed: int) -> Iterator[Weights]:
    import lightgbm

    shared = {"objective": "binary", "seed": seed, "deterministic": True, "force_col_wise": True, "verbosity": -1}
    data = lightgbm.Dataset(_for_trees(train[0]), train[1], params=shared)
    held_out = data.create_valid(_for_trees(validation[0]), validation[1], params=shared)
    for point in grid:
        method = {"data_sample_strategy": "goss"} if point["boosting"] == "goss" else {"boosting": point["boosting"]}
        settings = {**shared, **method, "learning_rate": point["rate"], "num_leaves": point["leaves"]}
        booster = lightgbm.Booster(settings, data)
        booster.add_valid(held_out, "validation")
        # LightGBM's own early stopping does nothing for dart.
        losses: list[float] = []
        while len(losses) < point["trees"] and (not losses or len(losses) - np.argmin(losses) <= point["patience"]):
            booster.update()
            losses.append(booster.eval_valid()[0][2])
        trees = int(np.argmin(losses)) + 1
        if point["boosting"] == "dart":  # later trees rescale earlier ones, so the best round has to be grown again
            booster = lightgbm.train(settings, data, trees)
        yield {"trees": np.frombuffer(booster.model_to_string(trees).encode(), np.uint8)}


def _gbm_predictor(weights: Weights) -> Callable[[Any], np.ndarray]:
    import lightgbm

    booster = lightgbm.Booster(model_str=weights["trees"].tobytes().decode())
    return lambda x: np.asarray(booster.predict(_for_trees(x), raw_score=True))


def _for_trees(x: Any) -> Any:
    if not x.shape[1]:  # LightGBM needs a column, even one that it cannot split
        return np.zeros((x.shape[0], 1))
    return sparse.csr_matrix(x) if sparse.issparse(x) else x


HEADS = {
    "lr": Head(_fit_lr, lambda weights: lambda x: logistic.predict(weights, x)),
    "gbm": Head(_fit_gbm, _gbm_predictor),
}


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
