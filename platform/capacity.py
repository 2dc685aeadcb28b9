"""What a study asks of the hardware, and what each worker gets on the nodes at hand."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from .errors import InputError

MAX_SHARDS = 50_000

Count = Annotated[int, Field(ge=1)]
Nodes = Sequence[Mapping[str, float]]  # each node's CPU and GPU


@dataclass(frozen=True)
class Needs:
    """What each worker of a trial takes."""

    workers: int = 1
    cpus: float = 1
    gpus: float = 0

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
    shards: Annotated[int, Field(ge=1, le=MAX_SHARDS)] | None = None

    def workers_of(self, encoder: str) -> int:
        return self.workers if isinstance(self.workers, int) else self.workers.get(encoder, 1)

    @property
    def most_workers(self) -> int:
        return self.workers if isinstance(self.workers, int) else max(self.workers.values(), default=1)

    def needs(self, workers: int, nodes: Nodes) -> Needs:
        """For neural work. What the study leaves unset bends to the nodes; what it sets is met, or refused."""
        cpus, gpus = (int(sum(node.get(name, 0) for node in nodes)) for name in ("CPU", "GPU"))
        share = min(gpus, 1) if self.gpus_per_worker is None else self.gpus_per_worker
        if self.gpus_per_worker is None and gpus:
            workers = min(workers, gpus)
        if workers > 1:  # NCCL needs a GPU for each worker
            share = math.ceil(share)
        # Workers may share CPUs, in fractions that add up exactly in Ray's accounting.
        for each in [self.cpus_per_worker] if self.cpus_per_worker else [1, 0.5, 0.25, 0.125]:
            if (needs := Needs(workers, each, share)).trials_at_once(nodes):
                return needs
        raise InputError(
            f"resources: a trial of {workers} worker(s), each with {self.cpus_per_worker or 1} CPU and {share:g} GPU, "
            f"can never start on {len(nodes)} node(s) with {cpus} CPU and {gpus} GPU in all. Add nodes, or lower "
            "resources.workers, resources.cpus_per_worker or resources.gpus_per_worker."
        )
