"""The one training loop: pretraining or end to end, one worker or many, CPU or GPU."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from shutil import which
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..data.hashing import uniform
from .batches import Batch, Hierarchy, Noise, Sequences, build, plan, share
from .catalogue import OBJECTIVES
from .encoders.encoder import Encoder
from .gradients import Gradients
from .objectives.learner import Learner
from .schedule import Network, Schedule

State = dict[str, np.ndarray]
INFERENCE_DAYS = 8000
INFERENCE_CELLS = 1 << 29  # days × nodes
CELL_BYTES = 10  # of GPU memory, for each day and node of a batch


@dataclass(frozen=True)
class Team:
    """This worker's place among those that train one model. Several share the default process group."""

    rank: int = 0
    size: int = 1
    device: str = "cpu"
    memory: float = 1  # this worker's share of the device's

    def add_up(self, tensor: Tensor) -> Tensor:
        if self.size > 1:
            torch.distributed.all_reduce(tensor)
        return tensor


@dataclass(frozen=True)
class Fitted:
    weights: State  # of the epoch with the lowest validation loss
    curve: np.ndarray  # (epochs, 2): training and validation loss per term
    base_rate_loss: float

    @property
    def diverged(self) -> bool:
        return not np.isfinite(self.curve).all()


def create(network: Network, nodes: int, seed: int) -> Learner:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model: Learner = OBJECTIVES[network.objective].code(Encoder(network, nodes), **network.of_objective)
    return model


def in_order(
    sequences: Sequences, hierarchy: Hierarchy, rank: int = 0, workers: int = 1, memory: float = 1
) -> Iterator[Batch]:
    """Every sequence once over all workers, without noise, in batches that suit a share of the device's memory."""
    days = math.ceil(memory * min(INFERENCE_DAYS, INFERENCE_CELLS // max(len(hierarchy.children), 1)))
    return (build(sequences, chosen, hierarchy) for chosen in plan(sequences, days)[rank::workers])


def gradients_for(model: Learner, hierarchy: Hierarchy, days: int = INFERENCE_DAYS, memory: float = 1) -> Gradients:
    """The fastest that the device, encoder and objective allow, for batches of up to `days` in a share of `memory`."""
    compiler = which("gcc") or which("clang")  # Triton builds a small C module on first use
    if model.bias.is_cuda and model.packs and torch.version.cuda and compiler and find_spec("triton"):
        gpu: Any = torch.cuda.get_device_properties(model.bias.device)
        packs = getattr(model.encoder.core, "packs", None)
        fits = CELL_BYTES * days * len(hierarchy.children) < memory * gpu.total_memory / 2
        if gpu.major >= 8 and fits and packs and packs(gpu.multi_processor_count, gpu.shared_memory_per_block_optin):
            from .kernels.gpu.gpu_gradients import GpuGradients

            return GpuGradients(model, hierarchy)
    return Gradients(model)


def fit(
    model: Learner,
    train: Sequences,
    validation: Sequences,
    hierarchy: Hierarchy,
    network: Network,
    schedule: Schedule,
    seed: int,
    team: Team,
    resume: State | None = None,
    after_epoch: Callable[[np.ndarray, Callable[[], State]], None] = lambda curve, state: None,
) -> Fitted:
    """`after_epoch` gets the curve, and may ask for the state from which `resume` continues as if unbroken."""
    longest = max(train.length.max(initial=0), validation.length.max(initial=0))
    gradients = gradients_for(
        model.to(team.device), hierarchy, schedule.batch_days // team.size + int(longest), team.memory
    )
    gradients.prepare(in_order(train, hierarchy, memory=team.memory))
    base_rate_loss = gradients.bias_loss(in_order(validation, hierarchy, memory=team.memory))
    parameters = list(model.parameters())
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "weight_decay": network.decay},
        {"params": [p for p in parameters if p.ndim == 1], "weight_decay": 0.0},
    ]
    optimiser = torch.optim.AdamW(groups, fused=True)
    best, curve = _snapshot(model), np.empty((0, 2))
    if resume:
        best, curve = _tensors(_part(resume, "best")), resume["curve"]
        load(model, _part(resume, "model"))
        moments = {i: _tensors(part) for i in range(len(parameters)) if (part := _part(resume, f"moments{i}"))}
        optimiser.load_state_dict({**optimiser.state_dict(), "state": moments})

    while not _finished(curve, schedule):
        epoch = len(curve)
        noise = Noise(seed, epoch, network.code_dropout, schedule.day_dropout)
        batches, seen = plan(train, schedule.batch_days, noise), torch.zeros(2, dtype=torch.float64, device=team.device)
        model.train()
        with torch.random.fork_rng(devices=[team.device] if team.device != "cpu" else []):
            torch.manual_seed(int(uniform("dropout", seed, epoch, team.rank)[0] * 2**53))
            for step, chosen in enumerate(batches):
                for group in optimiser.param_groups:
                    group["lr"] = network.rate * schedule.rate_share(epoch + (step + 0.5) / len(batches))
                mine = share(train, chosen, team.rank, team.size)
                seen += _step(gradients, optimiser, build(train, mine, hierarchy, noise) if len(mine) else None, team)

        model.eval()
        held_out = torch.zeros_like(seen)
        for batch in in_order(validation, hierarchy, team.rank, team.size, team.memory):
            if batch.asks:
                held_out += gradients.sums(batch)
        losses = [float(total / terms) for total, terms in (seen, team.add_up(held_out))]
        if losses[1] < curve[:, 1].min(initial=math.inf):
            best = _snapshot(model)
        curve = np.vstack([curve, losses])
        after_epoch(curve, partial(_state, model, optimiser, best, curve))
    return Fitted(_copy(best), curve, base_rate_loss)


def _step(gradients: Gradients, optimiser: torch.optim.Optimizer, batch: Batch | None, team: Team) -> Tensor:
    """One update on the mean loss of all workers' terms. Returns their summed loss and their number."""
    optimiser.zero_grad()
    own = gradients.sums(batch) if batch and batch.asks else torch.zeros(2, dtype=torch.float64, device=team.device)
    sums = team.add_up(own.clone()) if team.size > 1 else own
    if team.size > 1 and sums[1]:
        team.add_up(gradients.joined().mul_(own[1] / sums[1]))
    optimiser.step()  # which passes over weights that have no gradient
    return sums


def _state(model: Learner, optimiser: torch.optim.Optimizer, best: Mapping[str, Tensor], curve: np.ndarray) -> State:
    parts = {f"moments{i}": moments for i, moments in optimiser.state_dict()["state"].items()}
    parts |= {"best": best, "model": model.state_dict()}
    return {"curve": curve} | {f"{p}/{n}": array for p, part in parts.items() for n, array in _copy(part).items()}


def _snapshot(model: Learner) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in model.state_dict().items()}


def _finished(curve: np.ndarray, schedule: Schedule) -> bool:
    if len(curve) >= schedule.epochs or not np.isfinite(curve).all():
        return True
    return len(curve) > 0 and len(curve) - 1 - int(curve[:, 1].argmin()) >= schedule.patience


@torch.no_grad()
def outputs(model: Learner, sequences: Sequences, hierarchy: Hierarchy, memory: float = 1) -> np.ndarray:
    """The model's output for each row: (rows, width), or (rows, 1) for an end-to-end model."""
    model.eval()
    # cuDNN's GRU would round to ten bits, and a saved model would score differently on a GPU and on a CPU.
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found = [(batch.rows, model(batch).float().cpu()) for batch in in_order(sequences, hierarchy, memory=memory)]
    rows, values = zip(*found, strict=True)
    return np.asarray(torch.cat(values).numpy()[np.argsort(np.concatenate(rows))])


def load(model: Learner, weights: State) -> Learner:
    model.load_state_dict(_tensors(weights))
    return model


def load_encoder(model: Learner, weights: State) -> None:
    own = {name.removeprefix("encoder."): array for name, array in weights.items() if name.startswith("encoder.")}
    model.encoder.load_state_dict(_tensors(own))
    model.encoder.standardised = True


def _tensors(state: State) -> dict[str, Tensor]:
    return {name: torch.tensor(array) for name, array in state.items()}


def _copy(tensors: Mapping[str, Tensor]) -> State:
    return {name: tensor.detach().to("cpu", copy=True).numpy() for name, tensor in tensors.items()}


def _part(state: State, prefix: str) -> State:
    return {name.partition("/")[2]: array for name, array in state.items() if name.startswith(f"{prefix}/")}
