"""One training on several Ray Train workers."""

import os
import socket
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
class _WorkersFormTheGroup(TorchConfig):
    """Ray Train's own process group listens on every interface. `_work` forms one on the node's address alone."""

    @property
    def backend_cls(self) -> type[Backend]:
        return _NoGroup


def train_on_workers(
    training: Training, workers: int, cpus: float, gpus: float, storage: str, callbacks: Sequence[Any]
) -> None:
    TorchTrainer(
        _work,
        train_loop_config={"training": ray.put(training), "threads": max(1, int(cpus))},
        torch_config=_WorkersFormTheGroup(),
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
    host = ray.util.get_node_ip_address()
    listener = (
        socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        if rank == 0
        else None
    )
    host, port = broadcast_from_rank_zero(listener.getsockname()[:2] if listener else (host, 0))
    store = torch.distributed.TCPStore(  # type: ignore[attr-defined]
        host, port, workers, rank == 0, master_listen_fd=listener.detach() if listener else None
    )
    os.environ.setdefault("TORCH_NCCL_ASYNC_ERROR_HANDLING", "1")
    torch.distributed.init_process_group(
        "nccl" if device.type == "cuda" else "gloo", store=store, rank=rank, world_size=workers
    )
    try:
        training: Training = ray.get(config["training"])
        training(ray.train.report, rank, workers, str(device))
        barrier()
    finally:
        torch.distributed.destroy_process_group()
