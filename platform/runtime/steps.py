"""A step is one piece of work whose result is stored. Its fields are its key, and its facts are its typed result."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypedDict, dataclass_transform

import pandas as pd

from .store import Artifact, Facts, Store

Jobs = Sequence[tuple[Any, ...]]
Mapper = Callable[[str, Callable[..., Any], Jobs], list[Any]]  # from a title, a function and its arguments, to results


def in_turn(title: str, function: Callable[..., Any], jobs: Jobs) -> list[Any]:
    return [function(*arguments) for arguments in jobs]


@dataclass(frozen=True)
class Work:
    """What a running step may call on. In the driver the mappers reach Ray, and in a trial `report` reaches Tune."""

    map_shards: Mapper = in_turn
    map_tasks: Mapper = in_turn
    report: Callable[[dict[str, float]], None] = lambda metrics: None
    # Among the Ray Train workers that make one step together:
    rank: int = 0
    workers: int = 1
    device: str | None = None


class NoFacts(TypedDict):
    pass


class Sharded(TypedDict):
    shards: int


@dataclass_transform(frozen_default=True, field_specifiers=(field,))
class Step(Generic[Facts]):
    """Every subclass is a frozen dataclass. A field with `compare=False` may not change the result, and is no key.

    Raise `version` whenever `make` gives another result, or another format, for the same fields.
    """

    kind: ClassVar[str]
    version: ClassVar[int]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        dataclass(frozen=True)(cls)

    def make(self, out: Artifact, work: Work) -> Facts:
        """Write the step's files into `out`, and return what later steps need to know of them."""
        raise NotImplementedError


class PointStep(Step[Sharded]):
    """A step with a result for each of its `points`. Steps with equal writers share one pass over each shard."""

    points: pd.DataFrame

    @property
    def writer(self) -> tuple[Any, ...]:
        """A function and its first arguments. It is also given a shard, and each artifact with its points there."""
        raise NotImplementedError


@dataclass(frozen=True)
class Job(Generic[Facts]):
    """A step with its place in the store."""

    step: Step[Facts]
    out: Artifact[Facts]

    @classmethod
    def of(cls, store: Store, step: Step[Facts]) -> "Job[Facts]":
        return cls(step, store.artifact(step.kind, step.version, step))

    def __call__(self, work: Work | None = None) -> None:
        work, start = work or Work(), time.perf_counter()
        facts: Mapping[str, object] = self.step.make(self.out, work)
        if work.rank == 0:
            self.out.commit(facts, time.perf_counter() - start)
