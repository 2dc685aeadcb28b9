"""Runs trials on Ray Tune. A fresh Tuner gets only the trials that the store lacks."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray import tune

from ..errors import RunError
from .trials import Trial

RETRIES = 2


@dataclass(frozen=True)
class Needs:
    """What each worker of a trial takes."""

    workers: int
    cpus: float
    gpus: float


class _Finished(tune.Callback):
    def __init__(self, notify: Callable[[int], None]) -> None:
        self.notify = notify

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.notify(trial.config["trial"])

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks for a restore that is never asked of it


def run_trials(trials: Sequence[Trial], needs: Needs, storage: str, finished: Callable[[int], None]) -> None:
    # Trials hold patients' rows, so they travel through the object store: Tune writes a trial's config to its logs.
    references = [ray.put(trial) for trial in trials]
    trainable = tune.with_parameters(_run, references=references, needs=needs, storage=storage)
    resources, at_once = {"cpu": needs.cpus, "gpu": needs.gpus}, None
    if needs.workers > 1:
        # Such a trial only waits for its Train workers. If it held a CPU, trials could starve their own workers.
        cluster = ray.cluster_resources()
        room = min(cluster["CPU"] / needs.cpus, cluster["GPU"] / needs.gpus if needs.gpus else float("inf"))
        resources, at_once = {"cpu": 0, "memory": 1 << 20}, max(1, int(room + 1e-6) // needs.workers)
    results = tune.Tuner(
        tune.with_resources(trainable, resources),
        param_space={"trial": tune.grid_search(list(range(len(trials))))},
        tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=at_once),
        run_config=tune.RunConfig(
            name=f"tune-{uuid.uuid4().hex[:8]}",
            storage_path=storage,
            verbose=0,
            callbacks=[_Finished(finished)],
            failure_config=tune.FailureConfig(max_failures=RETRIES if needs.workers == 1 else 0),
        ),
    ).fit()
    if unfinished := sum(not trial.out.done for trial in trials):  # `fit` returns normally whatever happened
        if not results.errors:
            raise KeyboardInterrupt
        cause = str(results.errors[0]).strip().splitlines()[-1]
        raise RunError(f"{unfinished} of {len(trials)} trials could not finish: {cause}")


def _run(config: dict[str, int], references: list[Any], needs: Needs, storage: str) -> None:
    trial = ray.get(references[config["trial"]])
    if trial.out.done:  # a retry after the work was committed
        return
    if needs.workers == 1:
        trial(tune.report)
        return
    from ray.tune.integration.ray_train import TuneReportCallback

    from ..train.distributed import train_on_workers

    train_on_workers(trial, needs.workers, needs.cpus, needs.gpus, storage, [TuneReportCallback()])
