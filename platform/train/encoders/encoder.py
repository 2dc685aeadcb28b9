"""The encoder, and the two things it is trained for: predicting the next day, and predicting one outcome."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from .. import catalogue
from ..batches import TIME_FEATURES, Batch
from ..kernels import next_day_loss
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
        self.core = catalogue.core(network)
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


class Learner(nn.Module):
    """An encoder with an objective made of binary terms, each of which has a bias."""

    def __init__(self, network: Network, nodes: int, biases: int) -> None:
        super().__init__()
        self.encoder = Encoder(network, nodes)
        self.bias = nn.Parameter(torch.zeros(biases))

    def questions(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """For each term of the batch: which bias it has, and its answer."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        """Summed over the batch's terms."""
        raise NotImplementedError


class NextDay(Learner):
    """CLMBR. Its output for a row is the representation."""

    def __init__(self, network: Network, nodes: int) -> None:
        super().__init__(network, nodes, nodes)

    def forward(self, batch: Batch) -> Tensor:
        return self.encoder.forward(batch, batch.row_days)

    def questions(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        return batch.terms.nodes.values, batch.terms.present

    def loss(self, batch: Batch) -> Tensor:
        return next_day_loss.loss(self.encoder(batch), self.encoder.embedding, self.bias, batch.terms)


class Outcome(Learner):
    """An end-to-end model. Its output for a row is one logit."""

    def __init__(self, network: Network, nodes: int) -> None:
        super().__init__(network, nodes, 1)
        self.logit = nn.Linear(network.width, 1, bias=False)

    def forward(self, batch: Batch) -> Tensor:
        return self.logit.forward(self.encoder(batch, batch.row_days)) + self.bias

    def questions(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        assert batch.labels is not None
        return np.zeros(len(batch.labels), np.int64), batch.labels

    def loss(self, batch: Batch) -> Tensor:
        labels = self.encoder.tensor(self.questions(batch)[1])
        return functional.binary_cross_entropy_with_logits(self(batch)[:, 0], labels, reduction="sum")
