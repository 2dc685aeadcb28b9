"""One run of a study: what every stage is given, and the one way in which a stage gets work done."""

import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import pandas as pd

from ..capacity import Needs
from ..cluster import Backend, Jobs
from ..data.counts import points_by_shard
from ..data.export import find_export
from ..data.reader import Export
from ..store import DAMAGED, Artifact, Place, Store
from ..study import Study
from ..terminal import Terminal
from ..tracking import Tracker
from ..tune.trials import Trial

T = TypeVar("T")
Wanted = Mapping[Artifact, pd.DataFrame]  # each artifact's points


class Pending(Exception):
    """A dry run has reached work that the store lacks."""


@dataclass
class Run:
    study: Study
    out: Place
    backend: Backend
    terminal: Terminal
    tracker: Tracker
    dry: bool = False
    worked: bool = False  # whether the present stage has found anything missing
    notes: list[str] = field(default_factory=list)
    results: dict[str, Artifact] = field(default_factory=dict)  # by path in the results folder

    @property
    def store(self) -> Store:
        return Store(self.out / "store")

    @cached_property
    def export(self) -> Export:
        return find_export(self.study.data, [self.out, *map(Place.of, self.study.side_files.values())])

    def missing(self, artifact: Artifact) -> bool:
        if artifact.done:
            return False
        if self.dry:
            raise Pending
        if damaged := artifact.damaged:
            self.terminal.say(f"  {damaged} {DAMAGED}. It is made again.", "yellow")
        self.worked = True
        return True

    def note(self, text: str) -> None:
        """Say it now, and again in the report."""
        self.notes.append(text)
        self.terminal.say(f"  {text}", "yellow")

    def map_shards(self, title: str, function: Callable[..., T], jobs: Jobs, neural: bool = False) -> list[T]:
        needs = self._grant(title, "task", 1) if neural and jobs else Needs()
        return self._gather(title, len(jobs), self.backend.map_shards(function, jobs, needs))

    def map_tasks(self, title: str, function: Callable[..., T], jobs: Jobs) -> list[T]:
        return self._gather(title, len(jobs), self.backend.map_tasks(function, jobs))

    def _grant(self, title: str, unit: str, workers: int) -> Needs:
        """What each piece of neural work gets, which is always said."""
        resources = self.study.resources
        needs = self.backend.grant(resources, workers)
        self.terminal.say(f"  {title}: on {'cuda' if needs.gpus else 'cpu'}; a {unit} gets {needs}")
        if resources.gpus_per_worker is None and workers > 1 and (needs.workers < workers or needs.cpus < 1):
            self.terminal.say(
                f"  That is what the nodes at hand allow for resources.workers = {workers}. To insist on more, set "
                "resources.gpus_per_worker or resources.cpus_per_worker.",
                "yellow",
            )
        return needs

    def _gather(self, title: str, total: int, results: Iterator[tuple[int, Any]]) -> list[Any]:
        found = {}
        if total:
            with self.terminal.progress(title, total) as advance:
                for number, result in results:
                    found[number] = result
                    advance(1)
        return [found[number] for number in range(total)]

    def fill(
        self,
        title: str,
        writers: Sequence[tuple[Callable[[int, Wanted], None], Wanted]],
        shards: int,
        neural: bool = False,
    ) -> None:
        """Make artifacts that hold something for each of their points. A writer fills all its own in one pass."""
        jobs, made = [], []
        for write, wanted in writers:
            parts = {out: points_by_shard(points, shards) for out, points in wanted.items() if self.missing(out)}
            made += list(parts)
            for shard in range(shards):
                if here := {out: points[shard] for out, points in parts.items() if len(points[shard])}:
                    jobs.append((write, shard, here))
        self.map_shards(title, operator.call, jobs, neural)
        for out in made:
            out.commit(shards=shards)

    def try_all(
        self,
        title: str,
        trials: Sequence[Trial],
        workers: int = 1,
        neural: bool = True,
        arrived: Callable[[Artifact], None] = lambda artifact: None,
    ) -> None:
        """Run the trials that are missing. `arrived` hears of every trial, as soon as its result is there."""
        todo = list({trial.out: trial for trial in trials if self.missing(trial.out)}.values())
        for trial in trials:
            if trial.out.done:
                arrived(trial.out)
        if todo:
            needs = self._grant(title, "trial", workers) if neural else Needs()
            with self.terminal.progress(title, len(todo)) as advance:

                def finished(number: int) -> None:
                    advance(1)
                    if todo[number].out.done:
                        arrived(todo[number].out)

                self.backend.run_trials(todo, needs, finished)
