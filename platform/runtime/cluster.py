"""Where work runs: on the cluster that the run is a job of, or on a private Ray that is started when first needed."""

import logging
import os
import re
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Protocol

from ..errors import InputError, RunError, cause_of
from . import devices
from .capacity import Needs, Nodes, Resources, total
from .lock import in_use
from .private_ray import environment, private_ray
from .steps import Job, Jobs
from .store import Place, digest

Finished = Callable[[int], None]
# Runs trials, given their needs, the live nodes, the seconds to wait for a lost one, a folder and `Finished`.
Launch = Callable[[Sequence[Job], Needs, Callable[[], Nodes], float, Place, Finished], None]

AUTOSCALER_MINUTES = 15  # a cloud needs several to start a GPU machine and pull an image onto it
FIXED_CLUSTER_MINUTES = 1  # for nodes that are being started by hand

_TUNE = {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_DISABLE_SIGINT_HANDLER": "1", "RAY_CHDIR_TO_TRIAL_DIR": "0"}


class Backend(Protocol):
    def grant(self, resources: Resources, workers: int) -> Needs:
        """What each piece of neural work can get."""

    def map_shards(self, function: Callable[..., Any], jobs: Jobs, needs: Needs) -> Iterator[tuple[int, Any]]:
        """Each job's number and result, in any order."""

    def map_tasks(self, function: Callable[..., Any], jobs: Jobs) -> Iterator[tuple[int, Any]]:
        """The same, for work on results rather than on shards."""

    def run_trials(self, launch: Launch, trials: Sequence[Job], needs: Needs, finished: Finished) -> None:
        """Commit every trial's artifact."""


class InProcess:
    """One job after another in this process, for work that takes less time than starting Ray does."""

    def grant(self, resources: Resources, workers: int) -> Needs:
        """No scheduler shares out the cards here, so one is used only if the study asks for it."""
        if resources.gpus_per_worker and (fault := devices.gpu_fault()):
            raise _unusable(f"No GPU of this machine can be used: {fault}.")
        return Needs(gpus=resources.gpus_per_worker or 0)

    def map_shards(self, function: Callable[..., Any], jobs: Jobs, needs: Needs) -> Iterator[tuple[int, Any]]:
        return self.map_tasks(partial(devices.call_with, needs.gpus, function), jobs)

    def map_tasks(self, function: Callable[..., Any], jobs: Jobs) -> Iterator[tuple[int, Any]]:
        return ((number, function(*job)) for number, job in enumerate(jobs))

    def run_trials(self, launch: Launch, trials: Sequence[Job], needs: Needs, finished: Finished) -> None:
        for number, trial in enumerate(trials):
            devices.call_with(needs.gpus, trial)
            finished(number)


class RayBackend(ExitStack):
    """Ray Data for shards, Ray tasks for statistics, Ray Tune for trials. Leaving it ends what it started."""

    def __init__(self, resources: Resources, out: Place, say: Callable[[str], None] = lambda text: None) -> None:
        super().__init__()
        self.resources, self.out, self.say = resources, out, say
        self.storage: Place | None = None  # for files of the scheduling itself; set once Ray is up
        self.fleet: Fleet  # likewise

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
        try:  # an actor dies with the run that owns it, and so frees its name
            holder: Any = ray.remote(num_cpus=0)(_Holder)
            self.callback(ray.kill, holder.options(name=digest(self.out.uri), namespace="ehrshift").remote())
        except ValueError:
            raise in_use(self.out) from None
        self.callback((self.out / "store/ray").delete)
        minutes = self.resources.wait_minutes
        if minutes is None:
            minutes = FIXED_CLUSTER_MINUTES if _has_no_autoscaler() else AUTOSCALER_MINUTES
        self._ready(self.out / "store/ray", Fleet(self.resources, self.out, self.say, minutes, inputs, tracking))

    def grant(self, resources: Resources, workers: int) -> Needs:
        with self._ray():
            needs = self.fleet.secure(workers)
        if fault := self.fleet.gpu_fault:
            self.say(f"  {fault} The CPU is used instead.")
        return needs

    def map_shards(self, function: Callable[..., Any], jobs: Jobs, needs: Needs) -> Iterator[tuple[int, Any]]:
        with self._ray():
            from .ray_data import map_shards

            assert self.storage
            work = partial(devices.call_with, needs.gpus, function)
            yield from map_shards(work, jobs, needs.cpus, needs.gpus, self.storage)

    def map_tasks(self, function: Callable[..., Any], jobs: Jobs) -> Iterator[tuple[int, Any]]:
        with self._ray() as ray:
            task = ray.remote(function)
            pending = {task.remote(*job): number for number, job in enumerate(jobs)}
            while pending:
                (ready,), _ = ray.wait(list(pending))
                yield pending.pop(ready), ray.get(ready)

    def run_trials(self, launch: Launch, trials: Sequence[Job], needs: Needs, finished: Finished) -> None:
        with self._ray(), environment(_TUNE):
            assert self.storage
            patience = 60 * max(self.fleet.minutes, FIXED_CLUSTER_MINUTES)
            launch(trials, needs, self.fleet.checked, patience, self.storage, finished)

    def _ready(self, storage: Place, fleet: "Fleet") -> None:
        self.storage, self.fleet = storage, self.enter_context(fleet)
        fleet.secure(self.resources.most_workers)  # a request that cannot be met is refused before any work

    @contextmanager
    def _ray(self) -> Iterator[Any]:
        if not self.storage:
            scratch = self.enter_context(private_ray(self.resources.cpus))
            self._ready(Place(scratch) / "trials", Fleet(self.resources, self.out, self.say))
        import ray

        # A node that joined meanwhile may have written where no other can read, or be the cause of a failure.
        try:
            yield ray
        except Exception as error:
            self.fleet.checked()
            if not isinstance(error, ray.exceptions.RayError):
                raise
            logging.getLogger("ehrshift").error("%s", error)
            raise RunError(f"A Ray task failed: {cause_of(error)}") from error
        self.fleet.checked()


class Fleet(ExitStack):
    """A run's nodes: it checks each as it joins, waits `minutes` for missing ones, and keeps those that a trial needs.

    It asks with a placement group and keeps with actors. Both belong to this job alone, and end with it however it
    ends. Ray's `request_resources` is one value for the whole cluster, which other jobs and Ray Data overwrite.
    """

    def __init__(
        self,
        resources: Resources,
        out: Place,
        say: Callable[[str], None],
        minutes: float = 0,
        inputs: Sequence[Place] = (),
        tracking: str | None = None,
    ) -> None:
        super().__init__()
        self.resources, self.out, self.say, self.minutes = resources, out, say, minutes
        self.inputs, self.tracking = inputs, tracking
        self.passed: dict[str, Mapping[str, float]] = {}  # the live nodes' resources, by id
        self.kept: set[str] = set()
        self.gpu_fault: str | None = None

    def secure(self, workers: int) -> Needs:
        """What each of a trial's workers gets, on nodes that then stay until the run ends."""
        needs = self.resources.needs(workers, self.checked()) or self._wait(workers)
        if len(self.passed) > 1:
            self._keep(needs)
        return needs

    def checked(self) -> Nodes:
        """The live nodes. Ray would send GPU work to any of them, so one faulty GPU rules out all."""
        import ray

        live = {node["NodeID"]: node for node in ray.nodes() if node["Alive"]}
        if len(live) > 1:
            self._refuse_sqlite()
        self.passed = {key: resources for key, resources in self.passed.items() if key in live}
        for key in live.keys() - self.passed.keys():
            with suppress(ray.exceptions.TaskUnschedulableError, ray.exceptions.WorkerCrashedError):  # it has left
                self._check(live[key], alone=len(live) == 1)
                self.passed[key] = live[key]["Resources"]
        return [{**node, "GPU": 0} if self.gpu_fault else node for node in self.passed.values()]

    def _check(self, node: Mapping[str, Any], alone: bool) -> None:
        import ray

        name, pinned = f"{node['NodeManagerAddress']} {node['NodeID'][:8]}", _pinned_to(node["NodeID"])
        if node["Resources"].get("CPU") and not alone:
            marker = self.out / f"store/seen-{uuid.uuid4().hex}"
            marker.write_bytes(b"")
            self.callback(marker.delete)
            places = [marker, *(place for place in self.inputs if place.exists())]
            for place in ray.get(ray.remote(**pinned)(_unseen).remote(places)):
                raise InputError(
                    f"The node {name} cannot see {self.out if place == marker else place}. Put the data and --out on a "
                    "disk that every node mounts at the same path, or in S3 with credentials on every node."
                )
        if node["Resources"].get("GPU") and self.resources.gpus_per_worker != 0 and not self.gpu_fault:
            # The task takes no GPU, since all may be busy. Some versions of Ray would then hide them from it.
            unhidden = {"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "0"}}
            if fault := ray.get(ray.remote(**pinned, runtime_env=unhidden, max_calls=1)(devices.gpu_fault).remote()):
                found = f"Ray counts a GPU on {'this machine' if alone else f'the node {name}'}, but {fault}."
                if self.resources.gpus_per_worker:
                    raise _unusable(found)
                self.gpu_fault = found

    def _refuse_sqlite(self) -> None:
        if self.tracking and self.tracking.startswith("sqlite:"):
            raise InputError(
                "A run on several nodes cannot track to an SQLite file. Start `mlflow server`, and set "
                "MLFLOW_TRACKING_URI to it in the job's environment."
            )

    def _wait(self, workers: int) -> Needs:
        import ray

        asked = self.resources.asked(workers)
        if self.minutes:
            self._refuse_sqlite()
            self.say(
                f"Waiting up to {self.minutes:g} min (resources.wait_minutes) for nodes with room for {asked}. "
                f"So far there are {self._stock()}."
            )
            deadline = time.monotonic() + 60 * self.minutes
            request = ray.util.placement_group([{"CPU": asked.cpus, "GPU": asked.gpus}] * workers)
            try:
                while time.monotonic() < deadline:
                    time.sleep(0.5)
                    if needs := self.resources.needs(workers, self.checked()):
                        self.say(f"Now there are {self._stock()}.")
                        return needs
            finally:
                ray.util.remove_placement_group(request)
        waited = (
            f" No more came in {self.minutes:g} min, which resources.wait_minutes can extend." if self.minutes else ""
        )
        raise InputError(
            f"resources: a trial needs {asked}, and can never start on {self._stock()}.{waited} Add nodes, or lower "
            "resources.workers, resources.cpus_per_worker or resources.gpus_per_worker."
        )

    def _keep(self, needs: Needs) -> None:
        """An autoscaler removes idle nodes, and one with an actor on it is not idle."""
        import ray

        one_worker = replace(needs, workers=1)
        chosen: list[Mapping[str, float]] = []
        for key in sorted(self.passed, key=lambda key: key not in self.kept):
            if one_worker.trials_at_once([self.passed[key]]) and not needs.trials_at_once(chosen):
                chosen.append(self.passed[key])
                if key not in self.kept:
                    self.kept.add(key)
                    holder: Any = ray.remote(**_pinned_to(key), memory=1 << 20)(_Holder)
                    self.callback(ray.kill, holder.remote())

    def _stock(self) -> str:
        nodes = list(self.passed.values())
        return f"{len(nodes)} node(s) with {total(nodes, 'CPU')} CPU and {total(nodes, 'GPU')} GPU in all"


class _Holder:
    """Holds a name, or a node."""


def _pinned_to(node: str) -> dict[str, Any]:
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    return {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(node, soft=False)}


def _has_no_autoscaler() -> bool:
    """True only where that is certain: the head is this machine, and its monitor has no autoscaling file.

    Ray has no call that tells. Under KubeRay, the autoscaler runs in another container, in place of the monitor.
    """
    import psutil
    import ray

    port = ray.get_runtime_context().gcs_address.rpartition(":")[2]
    monitor = re.compile(rf"autoscaler/\w+/monitor\.py .*--gcs-address=\S+:{port}\b")
    commands = (" ".join(process.info["cmdline"] or ()) for process in psutil.process_iter(["cmdline"]))
    monitors = [command for command in commands if monitor.search(command)]
    return bool(monitors) and not any("--autoscaling-config" in command for command in monitors)


def _unusable(found: str) -> InputError:
    return InputError(
        f"resources.gpus_per_worker: {found} Install a torch that suits the card and its driver, or set "
        "resources.gpus_per_worker to 0 for the CPU."
    )


def _unseen(places: Sequence[Place]) -> list[Place]:
    def seen(place: Place) -> bool:
        try:
            return place.exists()
        except OSError:
            return False

    return [place for place in places if not seen(place)]
