"""What all encoders share: the embedding of a day's codes, and its time features. The core is each one's own."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from ..batches import TIME_FEATURES, Batch
from ..catalogue import ENCODERS
from ..schedule import Network


class Encoder(nn.Module):
    time_mean: Tensor
    time_scale: Tensor
    standardised = False  # true of a pretrained encoder, which keeps its scaling

    def __init__(self, network: Network, nodes: int) -> None:
        super().__init__()
        # Small as the objective's output weights, and scaled up as inputs: the usual way to tie an embedding.
        self.gain = network.width**0.5
        self.embedding = nn.Parameter(torch.randn(nodes, network.width) / self.gain)
        self.dropout = nn.Dropout(network.dropout)
        self.core = ENCODERS[network.architecture].code(network, **network.of_encoder)
        self.output = nn.Linear(network.width, network.width)
        self.register_buffer("time_mean", torch.zeros(TIME_FEATURES))
        self.register_buffer("time_scale", torch.ones(TIME_FEATURES))

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.embedding.device)

    def forward(self, batch: Batch, days: np.ndarray | None = None) -> Tensor:
        """The representation after each of `days`, by default all: (days, width)."""
        nodes, starts = self.tensor(batch.bags.values).long(), self.tensor(batch.bags.starts[:-1])
        codes = functional.embedding_bag(nodes, self.embedding, starts, mode="mean")
        states = self.states(codes, self.tensor(batch.time).to(codes.dtype), batch.lengths)
        return self.output.forward(states if days is None else states[self.tensor(days)])

    def states(self, codes: Tensor, time: Tensor, lengths: Any) -> Tensor:
        """From each day's mean embedding and time features. A core that `packs` may get a `Packing` for `lengths`."""
        scaled = ((time - self.time_mean) / self.time_scale).nan_to_num()  # an unknown age reads as the mean
        days = torch.cat([self.dropout(codes * self.gain), scaled], dim=1)
        states: Tensor = self.core(days, lengths, time[:, 0].nan_to_num())
        return states

    def standardise(self, moments: np.ndarray) -> None:
        """Fit the time features' scaling, from their count, sum and sum of squares. The last is a flag, and stays."""
        mean, square = moments[1:, :-1] / np.maximum(moments[0, :-1], 1)
        deviation = np.sqrt(np.maximum(square - mean**2, 0))
        self.time_mean[:-1] = self.tensor(mean)
        self.time_scale[:-1] = self.tensor(np.where(deviation > 1e-6, deviation, 1))
