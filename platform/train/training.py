"""Neural models in the store: training one into an artifact, and running a stored one over timelines."""

import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from ..data.features.counts import POINT
from ..runtime import devices
from ..runtime.steps import Step, Work
from ..runtime.store import Artifact
from .schedule import Network, Schedule
from .sequences import read_hierarchy, read_sequences

CHECKPOINT_SHARE = 0.02  # of the time at most: on a GPU, writing one can take as long as an epoch


class NetworkFacts(TypedDict):
    """What it takes to run a stored network."""

    network: dict[str, Any]
    end_to_end: bool
    context: int


class TrainingFacts(NetworkFacts):
    device: str
    patients: int
    failure: str | None
    validation_loss: float | None
    base_rate_loss: float
    curve: list[list[float]]  # each epoch's training and validation loss


@dataclass(frozen=True)
class Training(Step[TrainingFacts]):
    """One neural trial. With `label` among the points' columns it is end to end; otherwise it pretrains."""

    kind, version = "network", 3

    timelines: Artifact
    train: pd.DataFrame
    validation: pd.DataFrame
    network: Network
    schedule: Schedule
    context: int
    seed: int
    start: Artifact | None = None  # the network whose encoder it begins with

    def make(self, out: Artifact, work: Work) -> TrainingFacts:
        rank, workers, device = work.rank, work.workers, work.device
        # Imported here because a run that finds everything in the store should not wait for torch.
        from . import loop
        from .encoders import encoder

        team = loop.Team(rank, workers, device) if device else loop.Team(rank, workers, *devices.given())
        hierarchy, checkpoint = read_hierarchy(self.timelines), out / "checkpoint.safetensors"
        kind = encoder.Outcome if "label" in self.train else encoder.NextDay

        due = 0.0

        def after_epoch(curve: np.ndarray, state: Callable[[], loop.State]) -> None:
            nonlocal due
            if rank == 0 and (start := time.monotonic()) >= due:
                checkpoint.write_arrays(state())
                due = start + (time.monotonic() - start) / CHECKPOINT_SHARE
            work.report({"epoch": len(curve), "validation_loss": float(curve[-1, 1])})

        model = loop.create(kind, self.network, len(hierarchy.children), self.seed)
        if self.start:
            loop.load_encoder(model, (self.start / "weights.safetensors").read_arrays())
        fitted = loop.fit(
            model,
            read_sequences(self.timelines, self.train, self.context),
            read_sequences(self.timelines, self.validation, self.context),
            hierarchy,
            self.network,
            self.schedule,
            self.seed,
            team,
            checkpoint.read_arrays() if checkpoint.exists() else None,
            after_epoch,
        )
        if rank == 0:
            if not fitted.diverged:
                (out / "weights.safetensors").write_arrays(fitted.weights)
            checkpoint.delete()
        return TrainingFacts(
            network=asdict(self.network),
            end_to_end=kind is encoder.Outcome,
            context=self.context,
            device=devices.describe(team.device),
            patients=self.train.subject_id.nunique(),
            failure="the loss diverged" if fitted.diverged else None,
            validation_loss=None if fitted.diverged or not len(fitted.curve) else fitted.curve[:, 1].min(),
            base_rate_loss=fitted.base_rate_loss,
            curve=fitted.curve[np.isfinite(fitted.curve).all(axis=1)].tolist(),
        )


def apply(model: Artifact, timelines: Artifact, wanted: Sequence[pd.DataFrame]) -> list[np.ndarray]:
    """The stored model's outputs for each set of points. A point that several sets have is computed once.

    Points marked `fitted` never share a batch with the rest. A batch's shape shows in the rounding of its outputs,
    and so not even that trace of test patients or later years reaches a head.
    """
    from . import loop
    from .encoders import encoder

    facts, hierarchy = model.facts, read_hierarchy(timelines)
    kind = encoder.Outcome if facts["end_to_end"] else encoder.NextDay
    learner = loop.create(kind, Network(**facts["network"]), len(hierarchy.children), 0)
    device, memory = devices.given()
    loop.load(learner, (model / "weights.safetensors").read_arrays()).to(device)
    if device == "cpu":
        # Rounded from float64, an output is all but independent of its batch. A tree may split on its last digit.
        learner.double()

    keys = ["fitted", *POINT]
    points = pd.concat(part.reindex(columns=keys, fill_value=False) for part in wanted)
    row, distinct = pd.MultiIndex.from_frame(points).factorize(sort=True)
    groups = distinct.to_frame(index=False, name=keys).groupby("fitted")
    sequences = (read_sequences(timelines, group[POINT], facts["context"]) for _, group in groups)
    values = np.concatenate([loop.outputs(learner, each, hierarchy, memory) for each in sequences])
    return [values[rows] for rows in np.split(row, np.cumsum([len(part) for part in wanted])[:-1])]
