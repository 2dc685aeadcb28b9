"""Where work runs: on the cluster that the run is a job of, or on a private Ray that is started when first needed."""

import logging
import os
import sys
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from .capacity import Needs, Nodes, Resources
from .errors import InputError, RunError, cause_of
from .folder import in_use
from .private_ray import environment, private_ray
from .store import Place, digest

if TYPE_CHECKING:
    from .tune.trials import Trial

Jobs = Sequence[tuple[Any, ...]]
Finished = Callable[[int], None]

_TUNE = {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_DISABLE_SIGINT_HANDLER": "1", "RAY_CHDIR_TO_TRIAL_DIR": "0"}


class Backend(Protocol):
    def map_shards(self, function: Callable[..., Any], jobs: Jobs, neural: bool) -> Iterator[tuple[int, Any]]:
        """Each job's number and result, in any order."""

    def map_tasks(self, function: Callable[..., Any], jobs: Jobs) -> Iterator[tuple[int, Any]]:
        """The same, for work on results rather than on shards."""

    def run_trials(self, trials: Sequence["Trial"], workers: int, neural: bool, finished: Finished) -> None:
        """Commit every trial's artifact."""


class InProcess:
    """One job after another in this process, for work that takes less time than starting Ray does."""

    def map_shards(self, function: Callable[..., Any], jobs: Jobs, neural: bool) -> Iterator[tuple[int, Any]]:
        return self.map_tasks(function, jobs)

    def map_tasks(self, function: Callable[..., Any], jobs: Jobs) -> Iterator[tuple[int, Any]]:
        return ((number, function(*job)) for number, job in enumerate(jobs))

    def run_trials(self, trials: Sequence["Trial"], workers: int, neural: bool, finished: Finished) -> None:
        for number, trial in enumerate(trials):
            trial(lambda metrics: None)
            finished(number)


class RayBackend(ExitStack):
    """Ray Data for shards, Ray tasks for statistics, Ray Tune for trials. Leaving it ends what it started."""

    def __init__(self, resources: Resources, out: Place, say: Callable[[str], None] = lambda text: None) -> None:
        super().__init__()
        self.resources, self.out, self.say = resources, out, say
        self.storage: Place | None = None  # for files of the scheduling itself; set once Ray is up

    def join(self, inputs: Sequence[Place], tracking: str | None) -> None:
        """Connect now if there is a cluster to join, and refuse what would fail on it later."""
        address = os.environ.get("RAY_ADDRESS") or "local"
        running = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        if address == "local" and not running:
            return
        if "://" in address and not running:
            raise InputError(
                f"RAY_ADDRESS is {address}. Unset it to run here, or send the run there with `ray job submit`."
            )
        if (
            "runtime_resources" in Path.cwd().parts
            and self.out.local
            and Path(self.out.path).is_relative_to(Path.cwd())
        ):
            raise InputError(
                "--out lies in the job's working directory, which Ray deletes. Give an absolute path or a URI."
            )
        import ray

        if not running:
            ray.init(address=address)
            self.callback(ray.shutdown)
        if len(self._nodes()) > 1:
            if tracking and tracking.startswith("sqlite:"):
                raise InputError(
                    "A run on several nodes cannot track to an SQLite file. Start `mlflow server`, and set "
                    "MLFLOW_TRACKING_URI to it in the job's environment."
                )
            self._check_shared(inputs)
        try:  # an actor dies with the run that owns it, and so frees its name
            holder: Any = ray.remote(num_cpus=0)(_Holder)
            self.callback(ray.kill, holder.options(name=digest(self.out.uri), namespace="ehrshift").remote())
        except ValueError:
            raise in_use(self.out) from None
        self._ready(self.out / "store/ray")
        self.callback((self.out / "store/ray").delete)

    def map_shards(self, function: Callable[..., Any], jobs: Jobs, neural: bool) -> Iterator[tuple[int, Any]]:
        with self._ray():
            from .data.parallel import map_shards

            assert self.storage
            needs = self._needs(1, neural)
            yield from map_shards(function, jobs, needs.cpus, needs.gpus, self.storage)

    def map_tasks(self, function: Callable[..., Any], jobs: Jobs) -> Iterator[tuple[int, Any]]:
        with self._ray() as ray:
            task = ray.remote(function)
            pending = {task.remote(*job): number for number, job in enumerate(jobs)}
            while pending:
                (ready,), _ = ray.wait(list(pending))
                yield pending.pop(ready), ray.get(ready)

    def run_trials(self, trials: Sequence["Trial"], workers: int, neural: bool, finished: Finished) -> None:
        with self._ray(), environment(_TUNE):
            from .tune.runner import run_trials

            assert self.storage
            run_trials(trials, self._needs(workers, neural), self._nodes, self.storage, finished)

    def _needs(self, workers: int, neural: bool) -> Needs:
        return self.resources.needs(workers, self._nodes()) if neural else Needs()

    def _nodes(self) -> Nodes:
        import ray

        return [node["Resources"] for node in ray.nodes() if node["Alive"]]

    def _ready(self, storage: Place) -> None:
        self.storage = storage
        self._needs(self.resources.most_workers, neural=True)  # a request that can never be met is refused now

    def _check_shared(self, inputs: Sequence[Place]) -> None:
        import ray
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        marker = self.out / f"store/seen-{uuid.uuid4().hex}"
        marker.write_bytes(b"")
        self.callback(marker.delete)
        places = [marker, *(place for place in inputs if place.exists())]
        look = ray.remote(num_cpus=0)(_unseen)
        asked = {
            node["NodeManagerAddress"] + " " + node["NodeID"][:8]: look.options(
                scheduling_strategy=NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
            ).remote(places)
            for node in ray.nodes()
            if node["Alive"] and node["Resources"].get("CPU")
        }
        for node, answer in asked.items():
            for place in ray.get(answer):
                raise InputError(
                    f"The node {node} cannot see {self.out if place == marker else place}. Put the data and --out on a "
                    "disk that every node mounts at the same path, or in S3 with credentials on every node."
                )

    @contextmanager
    def _ray(self) -> Iterator[Any]:
        if not self.storage:
            scratch = self.enter_context(private_ray(self.resources.cpus))
            self._ready(Place(scratch) / "trials")
        import ray

        try:
            yield ray
        except ray.exceptions.RayError as error:
            logging.getLogger("ehrshift").error("%s", error)
            raise RunError(f"A Ray task failed: {cause_of(error)}") from error


class _Holder:
    """Holds a name."""


def _unseen(places: Sequence[Place]) -> list[Place]:
    def seen(place: Place) -> bool:
        try:
            return place.exists()
        except OSError:
            return False

    return [place for place in places if not seen(place)]
