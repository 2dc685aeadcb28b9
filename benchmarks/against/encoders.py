"""Pretraining at width 800 against stock torch: whole trials, with batching and validation."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import torch

from ehrshift.train import loop
from ehrshift.train.batches import Sequences
from ehrshift.train.schedule import Network, Schedule

from . import Result, stock, timed
from .timelines import NODES, hierarchy, timelines

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
GRU = Network("clmbr", "gru", 800, 1e-3, 0.1, 0.1, 0.2)
SIZES = {"layers": 6, "heads": 8, "head_width": 64, "feed_forward": 2048}
TRANSFORMER = Network("clmbr", "transformer", 800, 1e-4, 0.2, 0.01, 0.2, SIZES)
PAPER = 23_220  # patients that the paper's pretraining learns from; a quarter as many are held out
TUNED = {"the same in bfloat16, with fused AdamW": True} if DEVICE == "cuda" else {}
Size = tuple[int, int]  # patients and epochs


def compare(work: str, peers: Mapping[str, bool], networks: Sequence[Network], size: Size) -> Iterator[Result]:
    """`peers` says of each whether it is tuned."""
    (patients, epochs), nodes = size, hierarchy()
    data, few = (timelines(patients, 1), timelines(patients // 4, 2)), (timelines(20, 3), timelines(5, 4))
    # The baseline is handed its base rates and first weights. ehrshift's time includes finding them.
    start = loop.create(networks[0], NODES, 0).to(DEVICE)
    loop.gradients_for(start, nodes).prepare(loop.in_order(data[0], nodes))

    def ours(network: Network, data: tuple[Sequences, Sequences], epochs: int) -> float:
        model, schedule = loop.create(network, NODES, 0), Schedule(epochs, epochs)
        return float(loop.fit(model, *data, nodes, network, schedule, 0, loop.Team(device=DEVICE)).curve[:, 1].min())

    def theirs(network: Network, trainer: stock.Trainer, epochs: int, tuned: bool) -> float:
        model = copy.deepcopy(start)
        for module in model.modules():
            if isinstance(module, torch.nn.Dropout):
                module.p = network.dropout
            if isinstance(module, torch.nn.GRU):
                module.flatten_parameters()
        return trainer.fit(model, network, Schedule(epochs, epochs), tuned)

    ours(networks[0], few, 1)  # each side first compiles its kernels on a few patients
    fast, found = np.array([timed(ours, network, data, epochs) for network in networks]).T
    rate = len(networks) * epochs * data[0].length.sum() / fast.sum()
    trainer = stock.Trainer(*data, nodes, DEVICE)
    untrained = trainer.validate(start, networks[0])
    for peer, tuned in peers.items():
        theirs(networks[0], stock.Trainer(*few, nodes, DEVICE), 1, tuned)
        slow, expected = np.array([timed(theirs, network, trainer, epochs, tuned) for network in networks]).T
        note = (
            f"{rate:,.0f} patient-days a second; loss {found.min():.4f} and {expected.min():.4f}, from {untrained:.4f}"
        )
        gaps = np.abs(found - expected) / (untrained - expected.min())
        result = Result(f"{work}, {DEVICE}", peer, fast.sum(), slow.sum(), note)
        assert gaps.max() < 0.05, (result, found, expected)  # of what training gains
        yield result


def gru(work: Path) -> Iterator[Result]:
    peers = {"packed `nn.GRU`, dense logits": False, **TUNED}
    return compare("GRU pretraining", peers, [GRU], (PAPER, 3) if DEVICE == "cuda" else (400, 2))


def transformer(work: Path) -> Iterator[Result]:
    peers = {"padded, dense logits": False, **TUNED}
    return compare("transformer pretraining", peers, [TRANSFORMER], (PAPER // 2, 2) if DEVICE == "cuda" else (100, 2))


def grid(work: Path) -> Iterator[Result]:
    if DEVICE == "cuda":
        points = product((1e-2, 1e-3, 1e-4), (0, 0.1, 0.2), (0.1, 0.01, 0.001))
        networks = [replace(GRU, rate=rate, dropout=dropout, decay=decay) for rate, dropout, decay in points]
        yield from compare("the 27-GRU grid", {"packed `nn.GRU`, one by one": False}, networks, (PAPER // 4, 4))
