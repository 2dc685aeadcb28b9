"""The GBM head: LightGBM's gradient-boosted trees. The library is imported only to fit or to predict."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field
from scipy import sparse

from ...runtime.capacity import Count
from ..axes import Positive, Values
from .fitting import Data, Point, Weights, log_loss


@dataclass(frozen=True)
class GbmGrid:
    rate: Values[Positive] = (0.03, 0.1)
    leaves: Values[Annotated[int, Field(ge=2, le=131_072)]] = (7, 31)
    boosting: Values[Literal["gbdt", "dart", "goss"]] = ("gbdt",)
    trees: Values[Count] = (1000,)
    patience: Values[Count] = (10,)


def fit(train: Data, validation: Data, grid: Sequence[Point], seed: int) -> Iterator[tuple[Weights, float]]:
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
        for grown in range(1, point["trees"] + 1):
            booster.update()
            losses.append(booster.eval_valid()[0][2])
            trees = int(np.argmin(losses)) + 1
            if grown - trees >= point["patience"]:
                break
        if point["boosting"] == "dart":  # later trees rescale earlier ones, so the best round has to be grown again
            booster = lightgbm.train(settings, data, trees)
        weights = {"trees": np.frombuffer(booster.model_to_string(trees).encode(), np.uint8)}
        yield weights, log_loss(predictor(weights)(validation[0]), validation[1])


def predictor(weights: Weights) -> Callable[[Any], np.ndarray]:
    import lightgbm

    booster = lightgbm.Booster(model_str=weights["trees"].tobytes().decode())
    return lambda x: np.asarray(booster.predict(_for_trees(x), raw_score=True))


def _for_trees(x: Any) -> Any:
    if not x.shape[1]:  # LightGBM needs a column, even one that it cannot split
        return np.zeros((x.shape[0], 1))
    return sparse.csr_matrix(x, dtype=np.float32) if sparse.issparse(x) else x
