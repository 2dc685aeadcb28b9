"""A batch in one of a few shapes, so that few CUDA graphs serve all batches. Nothing here needs Triton."""

import math
from collections.abc import Callable, Mapping

import numpy as np
from torch import Tensor

from ...batches import TIME_FEATURES, Batch, offsets, positions

MIN_DAYS = 256  # a batch's days are padded to a multiple of this
UNASKED, NO, YES = 0, 1, 2  # in a matrix of answers
Inputs = Mapping[str, Tensor]
Ask = Callable[[Tensor, Tensor, Tensor], Tensor]  # `GpuHierarchy.ask`


def longest(batch: Batch) -> int:
    """A bound on the length of the batch's sequences, and of its padding."""
    return room(max(batch.lengths[0], len(batch.time) // 4), least=2 * MIN_DAYS)


def pack(batch: Batch, of_objective: Callable[[Batch, int, int], dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    """The days of padding are a last sequence, which only attention reads."""
    real = len(batch.time)
    unit = max(MIN_DAYS, room(real, least=1, factor=2) // 8)
    days = math.ceil(real / unit) * unit
    sequences, tokens = room(len(batch.lengths) + 1, least=32), room(len(batch.tokens.values), least=1 << 16)
    return {
        "starts": padded(offsets(batch.lengths), sequences + 1, days),
        "lengths": padded(batch.lengths, sequences),
        "position": padded(positions(batch.lengths), days),
        "time": np.concatenate([batch.time, np.zeros((days - real, TIME_FEATURES), np.float32)]),
        "day_starts": padded(batch.tokens.starts, days + 1, batch.tokens.starts[-1]),
        "inputs": padded(batch.inputs.values, tokens),
        **of_objective(batch, days, tokens),
    }


def room(size: int, least: int, factor: int = 4) -> int:
    """The first of least, least × factor, least × factor², … that holds `size`."""
    while least < size:
        least *= factor
    return least


def padded(values: np.ndarray, size: int, filler: int = 0) -> np.ndarray:
    array = np.empty(size, np.int32)
    array[: len(values)], array[len(values) :] = values, filler
    return array
