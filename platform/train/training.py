"""Neural models in the store: training one into an artifact, and running a stored one over timelines."""

import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypedDict

import numpy as np
import pandas as pd

from ..data.features.counts import POINT
from ..runtime import devices
from ..runtime.steps import Sharded, Step, Work
from ..runtime.store import Artifact
from .catalogue import Model
from .schedule import Network, Schedule
from .sequences import read_hierarchy, read_sequences

CHECKPOINT_SHARE = 0.02  # of the time at most: on a GPU, writing one can take as long as an epoch


class NetworkFacts(TypedDict):
    """What it takes to run a stored network."""

    objective: str
    network: dict[str, Any]  # `Network.settings`
    context: int


class TrainingFacts(NetworkFacts):
    device: str
    patients: int
    failure: str | None
    validation_loss: float | None
    base_rate_loss: float
    curve: list[list[float]]  # each epoch's training and validation loss


class Training(Step[TrainingFacts]):
    """One neural trial. Its points are as `read_sequences` takes them."""

    kind, version = "network", 4

    timelines: Artifact[Sharded]
    train: pd.DataFrame
    validation: pd.DataFrame
    network: Network
    schedule: Schedule
    context: int
    seed: int
    start: Artifact | None = None  # the network whose encoder it begins with

    def make(self, out: Artifact, work: Work) -> TrainingFacts:
        # Imported here because a run that finds everything in the store should not wait for torch.
        from . import loop

        device, memory = (work.device, 1.0) if work.device else devices.given()
        team = loop.Team(work.rank, work.workers, device, memory)
        hierarchy, checkpoint = read_hierarchy(self.timelines), out / "checkpoint.safetensors"
        due = 0.0  # when the next checkpoint may be written

        def after_epoch(curve: np.ndarray, state: Callable[[], loop.State]) -> None:
            nonlocal due
            if work.rank == 0 and (start := time.monotonic()) >= due:
                checkpoint.write_arrays(state())
                due = start + (time.monotonic() - start) / CHECKPOINT_SHARE
            work.report({"epoch": len(curve), "validation_loss": float(curve[-1, 1])})

        model = loop.create(self.network, len(hierarchy.children), self.seed)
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
        if work.rank == 0:
            if not fitted.diverged:
                (out / "weights.safetensors").write_arrays(fitted.weights)
            checkpoint.delete()
        return TrainingFacts(
            objective=self.network.objective,
            network=self.network.settings,
            context=self.context,
            device=devices.describe(team.device),
            patients=self.train.subject_id.nunique(),
            failure="the loss diverged" if fitted.diverged else None,
            validation_loss=None if fitted.diverged or not len(fitted.curve) else fitted.curve[:, 1].min(),
            base_rate_loss=fitted.base_rate_loss,
            curve=fitted.curve[np.isfinite(fitted.curve).all(axis=1)].tolist(),
        )


def network_of(facts: Mapping[str, Any]) -> Network:
    """From the facts of a trial or a saved model. In format 1, a flag stands for the objective."""
    objective = facts.get("objective") or ("ete" if facts["end_to_end"] else "clmbr")
    return Model(objective, facts["network"]["architecture"]).network(facts["network"])


def apply(
    model: Artifact[NetworkFacts], timelines: Artifact[Sharded], wanted: Sequence[pd.DataFrame]
) -> list[np.ndarray]:
    """The stored model's outputs for each set of points. A point that several sets have is computed once.

    Points marked `fitted` never share a batch with the rest. A batch's shape shows in the rounding of its outputs,
    and so not even that trace of test patients or later years reaches a head.
    """
    from . import loop

    facts, hierarchy = model.facts, read_hierarchy(timelines)
    learner = loop.create(network_of(facts), len(hierarchy.children), 0)
    device, memory = devices.given()
    loop.load(learner, (model / "weights.safetensors").read_arrays()).to(device)
    if device == "cpu":
        # In float32 an output's last digit depends on its batch, and a tree may split on that digit.
        learner.double()

    keys = ["fitted", *POINT]
    points = pd.concat(part.reindex(columns=keys, fill_value=False) for part in wanted)
    row, distinct = pd.MultiIndex.from_frame(points).factorize(sort=True)
    groups = distinct.to_frame(index=False, name=keys).groupby("fitted")
    sequences = (read_sequences(timelines, group[POINT], facts["context"]) for _, group in groups)
    values = np.concatenate([loop.outputs(learner, each, hierarchy, memory) for each in sequences])
    return [values[rows] for rows in np.split(row, np.cumsum([len(part) for part in wanted])[:-1])]
