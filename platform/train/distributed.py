"""One training on several Ray Train workers."""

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

from .saved import Training

RETRIES = 2


class _NoGroup(Backend):
    share_cuda_visible_devices = True


@dataclass
class _MeetInAFile(TorchConfig):
    """For a local run. Ray Train's own rendezvous listens on every interface, and asks DNS for its peers' names."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoGroup


def train_on_workers(
    training: Training, workers: int, cpus: float, gpus: float, storage: str, callbacks: Sequence[Any]
) -> None:
    local = ray.util.get_node_ip_address() in ("127.0.0.1", "::1") and "://" not in storage
    TorchTrainer(
        _work,
        train_loop_config={"training": ray.put(training), "threads": max(1, int(cpus)), "storage": storage},
        torch_config=_MeetInAFile() if local else TorchConfig(),
        scaling_config=ray.train.ScalingConfig(
            num_workers=workers, use_gpu=gpus > 0, resources_per_worker={"CPU": cpus} | ({"GPU": gpus} if gpus else {})
        ),
        run_config=ray.train.RunConfig(
            # Train would return the old result for a name that it knows. Resuming is the store's job.
            name=f"{training.out.key}-{uuid.uuid4().hex[:8]}",
            storage_path=storage,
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
    training: Training = ray.get(config["training"])
    training(ray.train.report, rank, workers, str(device))
    barrier()
