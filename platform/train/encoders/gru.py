"""A one-layer GRU over sequences laid end to end."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from ..batches import TIME_FEATURES, positions
from ..kernels.cpu_recurrence import CpuRecurrence
from ..schedule import Network

if TYPE_CHECKING:
    from ..kernels.gpu.packing import Packing


class Gru(nn.Module):
    def __init__(self, network: Network) -> None:
        super().__init__()
        self.gru = nn.GRU(network.width + TIME_FEATURES, network.width)
        self.dropout = nn.Dropout(network.dropout)

    def packs(self, processors: int, shared_memory: int) -> bool:
        """Whether the GPU's multiprocessors can hold the recurrent weights, 16 units each."""
        width = self.gru.hidden_size
        padded_width = 1 << (width - 1).bit_length()  # the next power of two
        tile_bytes = 16 * padded_width * 2  # in bfloat16. Room is kept for four: three gates' weights, and the states.
        return width <= 16 * processors and 4 * tile_bytes <= shared_memory

    def forward(self, days: Tensor, lengths: "np.ndarray | Packing", age: Tensor) -> Tensor:
        """(days, width + time features) to (days, width). The longest sequence comes first."""
        if not isinstance(lengths, np.ndarray):
            return self.dropout.forward(lengths.recur(days, *self.gru.parameters()))
        return self.dropout.forward(self.stock(days, lengths) if days.is_cuda else self.fused(days, lengths))

    def stock(self, days: Tensor, lengths: np.ndarray) -> Tensor:
        step = positions(lengths)
        order = torch.as_tensor(np.argsort(step, kind="stable"), device=days.device)
        packed, _ = self.gru(PackedSequence(days[order], torch.as_tensor(np.bincount(step))))
        states: Tensor = packed.data[order.argsort()]
        return states

    def fused(self, days: Tensor, lengths: np.ndarray) -> Tensor:
        w_input, w_state, b_input, b_state = self.gru.parameters()
        inputs = nn.functional.linear(days, w_input, b_input)
        states: Tensor = CpuRecurrence.apply(inputs, w_state, b_state, lengths)  # type: ignore[no-untyped-call]
        return states
