"""A neural model's stored outputs for some points: representations, or an end-to-end model's logits."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..data.sources.sharding import points_by_shard
from ..runtime.steps import PointStep, Sharded
from ..runtime.store import Artifact
from .training import NetworkFacts, apply


def write(
    model: Artifact[NetworkFacts], timelines: Artifact[Sharded], shard: int, wanted: Mapping[Artifact, pd.DataFrame]
) -> None:
    for out, values in zip(wanted, apply(model, timelines, list(wanted.values())), strict=True):
        out.shard(shard, "safetensors").write_arrays({"outputs": values})


class Apply(PointStep):
    kind, version = "outputs", 1

    network: Artifact[NetworkFacts]
    timelines: Artifact[Sharded]

    @property
    def writer(self) -> tuple[object, ...]:
        return write, self.network, self.timelines


@dataclass(frozen=True)
class Outputs:
    """Heads read these as they read `Counts`. Masks and results follow the order of `points`."""

    artifact: Artifact[Sharded]
    points: pd.DataFrame

    def fit(self, mask: np.ndarray, min_rows: int) -> pd.Index:
        """Nothing is pruned, and the columns have no names."""
        return pd.Index([], dtype="str")

    def blocks(self, mask: np.ndarray, features: pd.Index | None = None) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        parts = points_by_shard(self.points.reset_index(drop=True), self.artifact.facts["shards"])
        for shard, part in enumerate(parts):
            rows = part.index.to_numpy()
            if mask[rows].any():
                yield rows[mask[rows]], self.artifact.shard(shard, "safetensors").read_arrays()["outputs"][mask[rows]]

    def transform(self, mask: np.ndarray, features: pd.Index | None = None) -> np.ndarray:
        rows, blocks = zip(*self.blocks(mask), strict=True)
        return np.asarray(np.concatenate(blocks)[np.argsort(np.concatenate(rows))])
