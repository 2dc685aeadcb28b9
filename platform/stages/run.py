"""One run of a study: what every stage is given, and the one way in which a stage gets a step's result."""

import logging
import operator
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar

import pandas as pd

from ..data.sources.export import find_export
from ..data.sources.files.listing import File, list_files
from ..data.sources.reader import Export
from ..data.sources.sharding import points_by_shard
from ..runtime.capacity import Needs
from ..runtime.cluster import Backend, InProcess
from ..runtime.steps import Job, Jobs, PointStep, Sharded, Step, Work
from ..runtime.store import DAMAGED, Artifact, Facts, Place, Store
from ..runtime.terminal import Terminal
from ..runtime.tracking import Tracker
from ..study import Study

T = TypeVar("T")
Key = TypeVar("Key")


class Pending(Exception):
    """A dry run has reached work that the store lacks."""


@dataclass
class Run:
    study: Study
    out: Place
    terminal: Terminal
    tracker: Tracker = field(default_factory=Tracker)
    backend: Backend = field(default_factory=InProcess)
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

    @cached_property
    def side_files(self) -> dict[str, list[File]]:
        return {key: list_files(Place.of(path), key) for key, path in self.study.side_files.items()}

    def job(self, step: Step[Facts]) -> Job[Facts]:
        return Job.of(self.store, step)

    def get(self, step: Step[Facts]) -> Artifact[Facts]:
        """A step's result, from the store or else made by the driver, which may spread its work."""
        with self._making([job := self.job(step)]) as missing:
            for each in missing:
                each(Work(self.map_shards, self.map_tasks))
        return job.out

    def get_remote(self, title: str, step: Step[Facts]) -> Artifact[Facts]:
        """The same for a step that may need more memory than the driver has, and so takes a Ray Data task."""
        return self.get_all(title, {title: step})[title]

    def get_all(self, title: str, steps: Mapping[Key, Step[Facts]]) -> dict[Key, Artifact[Facts]]:
        """The same for steps that take one such task each."""
        jobs = {key: self.job(step) for key, step in steps.items()}
        with self._making(jobs.values()) as missing:
            self.map_shards(title, operator.call, [(job,) for job in missing])
        return {key: job.out for key, job in jobs.items()}

    def fill(
        self, title: str, steps: Mapping[Key, PointStep], shards: int, neural: bool = False
    ) -> dict[Key, Artifact[Sharded]]:
        """The same for steps that take one task for each shard and writer."""
        jobs = {key: self.job(step) for key, step in steps.items()}
        step_of: dict[Artifact, PointStep] = {job.out: steps[key] for key, job in jobs.items()}
        with self._making(jobs.values()) as missing:
            wanted: dict[tuple[Any, ...], dict[Artifact, pd.DataFrame]] = defaultdict(dict)
            for job in missing:
                for shard, points in enumerate(points_by_shard(step_of[job.out].points, shards)):
                    if len(points):
                        wanted[*step_of[job.out].writer, shard][job.out] = points
            start = time.perf_counter()
            self.map_shards(title, operator.call, [(*call, outs) for call, outs in wanted.items()], neural)
            for job in missing:
                job.out.commit(Sharded(shards=shards), time.perf_counter() - start)
        return {key: job.out for key, job in jobs.items()}

    def try_all(
        self,
        title: str,
        trials: Sequence[Job],
        workers: int = 1,
        neural: bool = True,
        arrived: Callable[[Artifact], None] = lambda artifact: None,
    ) -> None:
        """The same for trials on Ray Tune. `arrived` hears of every trial, as soon as its result is there."""
        with self._making(trials) as missing:
            for trial in trials:
                if trial.out.done:
                    arrived(trial.out)
            if missing:
                needs = self._grant(title, "trial", workers) if neural else Needs()
                with self.terminal.progress(title, len(missing)) as advance:

                    def finished(number: int) -> None:
                        advance(1)
                        if missing[number].out.done:
                            arrived(missing[number].out)

                    self.backend.run_trials(_on_tune, missing, needs, finished)

    @contextmanager
    def _making(self, jobs: Iterable[Job]) -> Iterator[list[Job]]:
        """Yields the distinct jobs that the store lacks, and then logs the time that each took."""
        missing = list({job.out: job for job in jobs if self._lacks(job.out)}.values())
        yield missing
        for job in missing:
            logging.getLogger("ehrshift").info("%s %s took %.2f s", job.step.kind, job.out.key, job.out.seconds)

    def _lacks(self, artifact: Artifact) -> bool:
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


def _on_tune(*arguments: Any) -> None:
    from ..tune.launch import run_trials  # a run that finds everything in the store should not wait for Ray

    run_trials(*arguments)
