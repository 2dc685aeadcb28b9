"""Where work runs: on the cluster that the run is a job of, or on a private Ray that is started when first needed."""

import atexit
import os
import shutil
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Protocol

from pydantic import Field

from .data.settings import MAX_SHARDS, Count
from .errors import InputError, RunError
from .store import Place

if TYPE_CHECKING:
    from .tune.trials import Trial

Jobs = Sequence[tuple[Any, ...]]

_EVERYWHERE = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.1",  # each report of an epoch waits for the next check
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}


@dataclass(frozen=True)
class Resources:
    """None of these is part of any key."""

    cpus: Count | None = None  # of a local run; by default all
    workers: Count | Mapping[str, Count] = field(
        default_factory=dict
    )  # of a pretraining trial: one number, or by encoder
    cpus_per_worker: Count = 1
    gpus_per_worker: Annotated[float, Field(ge=0, le=1)] = 1  # where there are any
    shards: Annotated[int, Field(ge=1, le=MAX_SHARDS)] | None = None

    def workers_of(self, encoder: str) -> int:
        return self.workers if isinstance(self.workers, int) else self.workers.get(encoder, 1)


class Backend(Protocol):
    def map_shards(self, function: Callable[..., Any], jobs: Jobs, neural: bool) -> Iterator[tuple[int, Any]]:
        """Each job's number and result, in any order."""

    def map_tasks(self, function: Callable[..., Any], jobs: Jobs) -> Iterator[tuple[int, Any]]:
        """The same, for work on results rather than on shards."""

    def run_trials(
        self, trials: Sequence["Trial"], workers: int, neural: bool, finished: Callable[[int], None]
    ) -> None:
        """Commit every trial's artifact."""


class InProcess:
    """One job after another in this process, for work that takes less time than starting Ray does."""

    def map_shards(self, function: Callable[..., Any], jobs: Jobs, neural: bool) -> Iterator[tuple[int, Any]]:
        return self.map_tasks(function, jobs)

    def map_tasks(self, function: Callable[..., Any], jobs: Jobs) -> Iterator[tuple[int, Any]]:
        return ((number, function(*job)) for number, job in enumerate(jobs))

    def run_trials(
        self, trials: Sequence["Trial"], workers: int, neural: bool, finished: Callable[[int], None]
    ) -> None:
        for number, trial in enumerate(trials):
            trial(lambda metrics: None)
            finished(number)


class RayBackend(ExitStack):
    """Ray Data for shards, Ray tasks for statistics, Ray Tune for trials. Leaving it ends what it started."""

    def __init__(self, resources: Resources, out: Place) -> None:
        super().__init__()
        self.resources, self.out = resources, out
        self.storage = ""

    def map_shards(self, function: Callable[..., Any], jobs: Jobs, neural: bool) -> Iterator[tuple[int, Any]]:
        with self._ray():
            from .data.parallel import map_shards

            yield from map_shards(function, jobs, self._gpus(neural))

    def map_tasks(self, function: Callable[..., Any], jobs: Jobs) -> Iterator[tuple[int, Any]]:
        with self._ray() as ray:
            task = ray.remote(function)
            pending = {task.remote(*job): number for number, job in enumerate(jobs)}
            while pending:
                (ready,), _ = ray.wait(list(pending))
                yield pending.pop(ready), ray.get(ready)

    def run_trials(
        self, trials: Sequence["Trial"], workers: int, neural: bool, finished: Callable[[int], None]
    ) -> None:
        with self._ray() as ray:
            from .tune.runner import Needs, run_trials

            cluster, gpus = ray.cluster_resources(), self._gpus(neural)
            if gpus and workers > 1:  # NCCL gives each worker a GPU of its own
                workers, gpus = min(workers, int(cluster["GPU"])), 1
            largest = max(node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"])
            cpus = min(self.resources.cpus_per_worker if neural else 1, largest, cluster.get("CPU", 0) / workers)
            if not cpus:
                raise InputError("The Ray cluster has no CPU to give. Start a worker node, or a head with --num-cpus.")
            cpus = int(cpus) or int(100 * cpus) / 100  # Ray takes fractions only below one
            run_trials(trials, Needs(workers, cpus, gpus), self.storage, finished)

    def _gpus(self, neural: bool) -> float:
        import ray

        return self.resources.gpus_per_worker if neural and ray.cluster_resources().get("GPU") else 0

    @contextmanager
    def _ray(self) -> Iterator[Any]:
        if not self.storage:
            self._start()
        import ray

        try:
            yield ray
        except ray.exceptions.RayError as error:
            print(error, file=sys.stderr)
            raise RunError(f"A Ray task failed: {str(error).strip().splitlines()[-1]}") from error

    def _start(self) -> None:
        joined = bool(
            os.environ.get("RAY_ADDRESS", "local") != "local" or os.environ.get("RAY_JOB_CONFIG_JSON_ENV_VAR")
        )
        running = "ray" in sys.modules and sys.modules["ray"].is_initialized()
        self.enter_context(environment({name: os.environ.get(name, value) for name, value in _EVERYWHERE.items()}))
        if joined or running:
            import ray

            self.storage = (self.out / "store/ray").uri
            self.callback(Place(self.storage).delete)
            if not running:
                ray.init(address="auto")
                self.callback(ray.shutdown)
            return
        # Sockets live in this folder, and their paths must be short. Spilled patient data does too, so it is removed.
        scratch = tempfile.mkdtemp(prefix="ehr", dir=None if len(tempfile.gettempdir()) < 20 else "/tmp")
        self.callback(shutil.rmtree, scratch, ignore_errors=True)
        self.enter_context(environment({**_quiet(), "RAY_TMPDIR": scratch}))
        import ray
        from ray._private import ray_constants

        # Ray reads its variable when it is imported, which a caller of the API may have done already.
        ray_constants.ENABLE_RAY_CLUSTER = False
        self.callback(ray.shutdown)
        with environment({"HOME": _private_home()}):
            ray.init(address="local", num_cpus=self.resources.cpus, include_dashboard=False)
        self.storage = f"{scratch}/trials"


def _quiet() -> dict[str, str]:
    """What keeps a local Ray, and the process groups under it, on loopback and silent."""
    loopback = next((name for _, name in socket.if_nameindex() if name.startswith("lo")), "lo")
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
        "GLOO_SOCKET_IFNAME": loopback,
        "NCCL_SOCKET_IFNAME": loopback,
    }


@cache  # Ray keeps its token there, and remembers it for the life of the process
def _private_home() -> str:
    """The user's home as Ray's processes see it: plus the file without which Ray asks cloud metadata services."""
    home, own = Path(tempfile.mkdtemp(prefix="ehrshift-home-")), (".ray", "ray_bootstrap_config.yaml")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    for entry in Path.home().glob("*"):
        if entry.name not in own:
            (home / entry.name).symlink_to(entry)
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return str(home)


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
