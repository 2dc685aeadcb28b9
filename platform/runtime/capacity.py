"""What a study asks of the hardware, and what each worker gets on the nodes at hand."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

from pydantic import Field

MAX_SHARDS = 50_000

Count = Annotated[int, Field(ge=1)]
Nodes = Sequence[Mapping[str, float]]  # each node's CPU and GPU


@dataclass(frozen=True)
class Needs:
    """What each worker of a trial takes."""

    workers: int = 1
    cpus: float = 1
    gpus: float = 0

    def __str__(self) -> str:
        each = f"{self.cpus:g} CPU and {f'{self.gpus:g}' if self.gpus else 'no'} GPU"
        return f"1 worker with {each}" if self.workers == 1 else f"{self.workers} workers, each with {each}"

    def trials_at_once(self, nodes: Nodes) -> int:
        def room(node: Mapping[str, float]) -> int:
            by_gpu = node.get("GPU", 0) / self.gpus if self.gpus else math.inf
            return int(min(node.get("CPU", 0) / self.cpus, by_gpu) + 1e-9)

        return sum(map(room, nodes)) // self.workers


@dataclass(frozen=True)
class Resources:
    """None of these is part of any key."""

    cpus: Count | None = None  # of a local run; by default all
    workers: Annotated[int, Field(ge=1, le=1024)] | Mapping[str, Count] = 1  # of a pretraining trial, or by encoder
    cpus_per_worker: Count | None = None
    gpus_per_worker: Annotated[float, Field(ge=0, le=1)] | None = None
    wait_minutes: Annotated[float, Field(ge=0, allow_inf_nan=False)] | None = None  # for a cluster's missing nodes
    shards: Annotated[int, Field(ge=1, le=MAX_SHARDS)] | None = None

    def workers_of(self, encoder: str) -> int:
        return self.workers if isinstance(self.workers, int) else self.workers.get(encoder, 1)

    @property
    def most_workers(self) -> int:
        return self.workers if isinstance(self.workers, int) else max(self.workers.values(), default=1)

    def asked(self, workers: int) -> Needs:
        """For neural work, on nodes that have whatever the study sets."""
        share = self.gpus_per_worker or 0
        return Needs(workers, self.cpus_per_worker or 1, math.ceil(share) if workers > 1 else share)  # NCCL shares none

    def needs(self, workers: int, nodes: Nodes) -> Needs | None:
        """What the study leaves unset bends to the nodes. None, if what it sets does not fit on them."""
        asked = self.asked(workers)
        if self.gpus_per_worker is None and (gpus := total(nodes, "GPU")):
            asked = replace(asked, workers=min(workers, gpus), gpus=1)
        # Workers may share CPUs, in fractions that add up exactly in Ray's accounting.
        choices = [asked] if self.cpus_per_worker else [replace(asked, cpus=cpus) for cpus in (1, 0.5, 0.25, 0.125)]
        return next((needs for needs in choices if needs.trials_at_once(nodes)), None)


def total(nodes: Nodes, resource: str) -> int:
    return int(sum(node.get(resource, 0) for node in nodes))
