"""Random timelines over a small hierarchy. Like the code that they test, they need only numpy and torch."""

import numpy as np
import pytest
import torch

from ehrshift.train.batches import Hierarchy, Lists, Sequences, offsets
from ehrshift.train.schedule import Network

PARENTS = {0: [], 1: [], 2: [0], 3: [0], 4: [1], 5: [2], 6: [2, 4], 7: [3], 8: [3], 9: [6]}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


def ancestors(node):
    return {node}.union(*map(ancestors, PARENTS[node]))


def lists(rows):
    return Lists(offsets(np.array([len(row) for row in rows])), np.array([v for row in rows for v in row], np.int32))


# Token 0 brings nothing, and token n + 1 is node n.
HIERARCHY = Hierarchy(
    nodes=lists([[], *(sorted(ancestors(node)) for node in PARENTS)]),
    children=lists([[child for child in PARENTS if node in PARENTS[child]] for node in PARENTS]),
    roots=np.array([0, 1], np.int32),
)


def network(architecture, objective="clmbr", width=12, rate=0.02, dropout=0.0, code_dropout=0.0, **own):
    if architecture == "transformer":
        own = {"layers": 2, "heads": 2, "head_width": 8, "feed_forward": 16} | own
    return Network(objective, architecture, width, rate, dropout, 0.01, code_dropout, own)


def timelines(lengths, seed=0):
    """Each is a list of days, and a day a list of tokens. Patients have a favourite token, which can be learnt."""
    rng = np.random.default_rng(seed)
    favourites = rng.integers(6, 11, len(lengths))
    return [
        [[0]] + [sorted({favourite, rng.integers(1, 11)}) for _ in range(length - 1)]
        for length, favourite in zip(lengths, favourites, strict=True)
    ]


def sequences(patients, labels=None, first_target=0):
    """With one row a patient, on the last day. Day i falls on date 10 i."""
    days, lengths = lists([day for patient in patients for day in patient]), np.array([len(p) for p in patients])
    ends, number = lengths.cumsum(), np.arange(len(patients))
    date = 10 * np.concatenate([np.arange(length) for length in lengths])
    return Sequences(
        days=days,
        date=date,
        age=date.astype(np.float32),
        subject=number,
        birth=ends - lengths,
        last=ends - 1,
        length=lengths,
        cut=days.starts[ends],
        rows=Lists(np.arange(len(patients) + 1), number),
        row_day=ends - 1,
        label=None if labels is None else np.asarray(labels, np.float32),
        first_target=np.full(len(patients), first_target) if labels is None else None,
    )
