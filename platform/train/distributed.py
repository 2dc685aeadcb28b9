"""One training on several Ray Train workers."""

import os
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import ray
import ray.train
import torch
from ray.train.backend import Backend
from ray.train.collective import barrier, broadcast_from_rank_zero
from ray.train.torch import TorchConfig, TorchTrainer, get_device

from ..runtime.capacity import Needs
from ..runtime.steps import Job, Work
from ..runtime.store import Place

RETRIES = 2


class _NoGroup(Backend):
    share_cuda_visible_devices = True


@dataclass
class _MeetInAFile(TorchConfig):
    """For a local run. Ray Train's own rendezvous listens on every interface, and asks DNS for its peers' names."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoGroup


def train_on_workers(training: Job, needs: Needs, storage: Place, callbacks: Sequence[Any]) -> None:
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.1")  # each epoch's report waits for the next check
    local = storage.local and len(ray.nodes()) == 1 and ray.util.get_node_ip_address() in ("127.0.0.1", "::1")
    if local:  # on a cluster, the watcher keeps a reclaimed node from counting against RETRIES
        os.environ.setdefault("RAY_TRAIN_ENABLE_PREEMPTION_WATCHER", "0")
    TorchTrainer(
        _work,
        train_loop_config={"training": ray.put(training), "threads": max(1, int(needs.cpus)), "storage": storage.path},
        torch_config=_MeetInAFile() if local else TorchConfig(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=needs.workers,
            use_gpu=needs.gpus > 0,
            resources_per_worker={"CPU": needs.cpus} | ({"GPU": needs.gpus} if needs.gpus else {}),
        ),
        run_config=ray.train.RunConfig(
            # Train would return the old result for a name that it knows. Resuming is the store's job.
            name=f"{training.out.key}-{uuid.uuid4().hex[:8]}",
            storage_path=storage.path,
            storage_filesystem=storage.fs,
            failure_config=ray.train.FailureConfig(max_failures=RETRIES),
            callbacks=list(callbacks),
        ),
    ).fit()


def _work(config: dict[str, Any]) -> None:
    context, device = ray.train.get_context(), get_device()
    rank, workers = context.get_world_rank(), context.get_world_size()
    torch.set_num_threads(config["threads"])
    if not torch.distributed.is_initialized():
        meeting = broadcast_from_rank_zero(f"file://{config['storage']}/{uuid.uuid4().hex}")
        backend = "nccl" if device.type == "cuda" else "gloo"
        torch.distributed.init_process_group(backend, meeting, rank=rank, world_size=workers)
    training: Job = ray.get(config["training"])
    if broadcast_from_rank_zero(training.out.done):  # a retry after the work was committed
        return
    training(Work(report=ray.train.report, rank=rank, workers=workers, device=str(device)))
    barrier()
