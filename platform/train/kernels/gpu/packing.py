"""A batch in one of a few shapes, so that few graphs serve all batches."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.varlen import varlen_attn

from ...batches import TIME_FEATURES, Batch, offsets, spans
from .recurrence import Recurrence
from .terms import NO

DAYS = 256  # a batch is padded to a multiple of this at least


def longest(batch: Batch) -> int:
    """A bound on the length of the batch's sequences, and of its padding."""
    return _room(max(batch.lengths[0], len(batch.time) // 4), 2 * DAYS, 4)


def pack(batch: Batch) -> dict[str, np.ndarray]:
    """The days of padding are a last sequence, which only attention reads."""
    real, sequences = len(batch.time), _room(len(batch.lengths) + 1, 32, 4)
    unit = max(DAYS, _room(real, 1, 2) // 8)
    days, tokens = -(-real // unit) * unit, _room(len(batch.tokens.values), 1 << 16, 4)
    arrays = {
        "starts": _padded(offsets(batch.lengths), sequences + 1, days),
        "lengths": _padded(batch.lengths, sequences),
        "position": _padded(spans(0 * batch.lengths, batch.lengths), days),
        "time": np.concatenate([batch.time, np.zeros((days - real, TIME_FEATURES), np.float32)]),
        "day_starts": _padded(batch.tokens.starts, days + 1, batch.tokens.starts[-1]),
        "inputs": _padded(batch.inputs.values, tokens),
    }
    if batch.targets is not None:
        before_target = np.bincount(batch.targets - 1, minlength=days).astype(np.int8)
        return arrays | {"tokens": _padded(batch.tokens.values, tokens), "before_target": before_target}
    assert batch.labels is not None
    rows = _room(len(batch.rows), DAYS, 4)
    return arrays | {"row_days": _padded(batch.row_days, rows), "answers": _padded(NO + batch.labels, rows)[:, None]}


def _room(size: int, least: int, factor: int) -> int:
    while least < size:
        least *= factor
    return least


def _padded(values: np.ndarray, size: int, filler: int = 0) -> np.ndarray:
    array = np.empty(size, np.int32)
    array[: len(values)], array[len(values) :] = values, filler
    return array


@dataclass(frozen=True)
class Packing:
    """What an encoder gets in place of the sequences' lengths."""

    starts: Tensor  # of each sequence
    lengths: Tensor
    position: Tensor  # of each day in its sequence
    longest: int

    def recur(self, days: Tensor, w_input: Tensor, w_state: Tensor, b_input: Tensor, b_state: Tensor) -> Tensor:
        aligned = (0, -days.shape[1] % 8)  # as the matrix units need their rows
        inputs = functional.linear(functional.pad(days, aligned), functional.pad(w_input, aligned), b_input)
        states: Tensor = Recurrence.apply(inputs, w_state, b_state, self.starts, self.lengths)  # type: ignore[no-untyped-call]
        return states

    def attend(self, mixed: Tensor) -> Tensor:
        """(days, 3, heads, head width) to (days, heads × head width)."""
        (query, key, value), longest = mixed.unbind(1), self.longest
        attended = varlen_attn(query, key, value, self.starts, self.starts, longest, longest, window_size=(-1, 0))
        assert isinstance(attended, Tensor)
        return attended.flatten(1)
