"""Pretraining at width 800 against stock torch: whole trials, with batching and validation."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import torch

from ehrshift.train import loop
from ehrshift.train.models import NextDay
from ehrshift.train.settings import Network, Schedule

from . import Result, stock, timed
from .timelines import NODES, hierarchy, timelines

DEVICE = loop.Team().device
GRU = Network("gru", 800, 1e-3, 0.1, 0.1, 0.2)
TRANSFORMER = Network("transformer", 800, 1e-4, 0.2, 0.01, 0.2, layers=6)
PAPER = 23_220  # patients that the paper's pretraining learns from; a quarter as many are held out


def compare(work: str, peer: str, networks: Sequence[Network], patients: int, epochs: int) -> Result:
    nodes, data = hierarchy(), (timelines(patients, 1), timelines(patients // 4, 2))
    schedule, team = Schedule(epochs, epochs), loop.Team()
    # The baseline is handed its base rates and first weights. ehrshift's time includes finding them.
    start = loop.create(NextDay, networks[0], NODES, 0).to(DEVICE)
    loop.steps_for(start, nodes).prepare(loop.in_order(data[0], nodes))

    def ours(network: Network, schedule: Schedule) -> float:
        model = loop.create(NextDay, network, NODES, 0)
        return float(loop.fit(model, *data, nodes, network, schedule, 0, team).curve[:, 1].min())

    def theirs(network: Network, schedule: Schedule) -> float:
        model = copy.deepcopy(start)
        for module in model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = network.dropout
            if isinstance(module, torch.nn.GRU):
                module.flatten_parameters()
        return trainer.fit(model, network, schedule)

    # Both sides first compile their kernels on a few patients.
    whole, data = data, (timelines(20, 3), timelines(5, 4))
    trainer = stock.Trainer(*data, nodes, DEVICE)
    for side in (ours, theirs):
        side(networks[0], Schedule(1, 1))
    data, trainer = whole, stock.Trainer(*whole, nodes, DEVICE)

    (fast, found), (slow, expected) = (
        np.array([timed(side, network, schedule) for network in networks]).T for side in (ours, theirs)
    )
    gap = np.abs(found / expected - 1)
    assert gap[expected.argmin()] < 0.01 and np.median(gap) < 0.01, (found, expected)  # noqa: PT018
    days = len(networks) * epochs * data[0].length.sum()
    note = f"{days / fast.sum():,.0f} patient-days a second; validation loss {found.min():.4f} and {expected.min():.4f}"
    return Result(work, peer, fast.sum(), slow.sum(), note + f", within {gap.max():.1%} in all" * (len(gap) > 1))


def gru(work: Path) -> Iterator[Result]:
    size = (PAPER, 4) if DEVICE == "cuda" else (400, 2)
    yield compare(f"GRU pretraining, {DEVICE}", "packed `nn.GRU`, dense logits", [GRU], *size)


def transformer(work: Path) -> Iterator[Result]:
    size = (PAPER // 2, 2) if DEVICE == "cuda" else (100, 2)
    yield compare(f"transformer pretraining, {DEVICE}", "padded, dense logits", [TRANSFORMER], *size)


def grid(work: Path) -> Iterator[Result]:
    if DEVICE == "cuda":
        points = product((1e-2, 1e-3, 1e-4), (0, 0.1, 0.2), (0.1, 0.01, 0.001))
        networks = [replace(GRU, rate=rate, dropout=dropout, decay=decay) for rate, dropout, decay in points]
        yield compare("the 27-GRU grid, cuda", "the same, one trial after another", networks, PAPER // 4, 6)
