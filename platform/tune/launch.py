"""Runs trials on Ray Tune. A fresh Tuner gets only the trials that the store lacks."""

import time
import uuid
from collections.abc import Callable, Sequence
from typing import Any

import ray
from ray import tune

from ..errors import RunError, cause_of
from ..runtime.capacity import Needs, Nodes
from ..runtime.devices import call_with
from ..runtime.steps import Job, Work
from ..runtime.store import Place

RETRIES = 2


class _Watch(tune.Callback):
    def __init__(self, finished: Callable[[int], None], fits: Callable[[], bool], patience: float) -> None:
        self.finished, self.fits, self.patience = finished, fits, patience
        self.checked = self.fitted = time.monotonic()

    def on_trial_complete(self, iteration: int, trials: list[Any], trial: Any, **info: Any) -> None:
        self.finished(trial.config["trial"])

    def on_step_end(self, iteration: int, trials: list[Any], **info: Any) -> None:
        """Tune would wait for ever on a cluster that has shrunk below one trial's needs."""
        if (now := time.monotonic()) > self.checked + 5:
            self.checked, self.fitted = now, now if self.fits() else self.fitted
            if now > self.fitted + self.patience:
                raise RunError("The cluster has lost nodes, and a trial no longer fits on it.")

    def __getstate__(self) -> dict[str, Any]:
        return {}  # Tune pickles its callbacks for a restore that is never asked of it


def run_trials(
    trials: Sequence[Job],
    needs: Needs,
    nodes: Callable[[], Nodes],
    patience: float,
    storage: Place,
    finished: Callable[[int], None],
) -> None:
    """A lost node has `patience` seconds to be replaced."""
    # Trials hold patients' rows, so they travel through the object store: Tune writes a trial's config to its logs.
    references = [ray.put(trial) for trial in trials]
    trainable = tune.with_parameters(_run, references=references, needs=needs, storage=storage)
    resources, at_once = {"cpu": needs.cpus, "gpu": needs.gpus}, None
    if needs.workers > 1:
        # Such a trial only waits for its Train workers. If it held a CPU, trials could starve their own workers.
        resources, at_once = {"cpu": 0, "memory": 1 << 20}, max(needs.trials_at_once(nodes()), 1)
    results = tune.Tuner(
        tune.with_resources(trainable, resources),
        param_space={"trial": tune.grid_search(list(range(len(trials))))},
        tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=at_once),
        run_config=tune.RunConfig(
            name=f"tune-{uuid.uuid4().hex[:8]}",
            storage_path=storage.path,
            storage_filesystem=storage.fs,
            verbose=0,
            callbacks=[_Watch(finished, lambda: needs.trials_at_once(nodes()) > 0, patience)],
            failure_config=tune.FailureConfig(max_failures=RETRIES),
        ),
    ).fit()
    if unfinished := sum(not trial.out.done for trial in trials):  # `fit` returns normally whatever happened
        cause = cause_of(results.errors[0]) if results.errors else "they were stopped"
        raise RunError(f"{unfinished} of {len(trials)} trials could not finish: {cause}")


def _run(config: dict[str, int], references: list[Any], needs: Needs, storage: Place) -> None:
    trial = ray.get(references[config["trial"]])
    if trial.out.done:  # a retry after the work was committed
        return
    if needs.workers == 1:
        call_with(needs.gpus, trial, Work(report=tune.report))
        return
    from ray.tune.integration.ray_train import TuneReportCallback

    from ..train.distributed import train_on_workers

    train_on_workers(trial, needs, storage, [TuneReportCallback()])
