"""What an objective supplies."""

import numpy as np
import torch
from torch import Tensor, nn

from ..batches import Batch
from ..encoders.encoder import Encoder
from ..kernels.gpu.shapes import Ask, Inputs


class Learner(nn.Module):
    """An encoder with an objective made of binary terms, each of which has a bias.

    A subclass is built from the encoder, and its own settings as keywords.
    """

    packs = False  # whether it has the three `packed` methods. Without them, a GPU trains it in float32.

    def __init__(self, encoder: Encoder, biases: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.bias = nn.Parameter(torch.zeros(biases))

    def forward(self, batch: Batch) -> Tensor:
        """Each row's output, by default its representation: (rows, width)."""
        return self.encoder.forward(batch, batch.row_days)

    def questions(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        """For each term of the batch: which bias it has, and its answer."""
        raise NotImplementedError

    def loss(self, batch: Batch) -> Tensor:
        """Summed over the batch's terms."""
        raise NotImplementedError

    def packed(self, batch: Batch, days: int, tokens: int) -> dict[str, np.ndarray]:
        """What the next two need of a batch that is padded to this many days and tokens, in one of a few shapes."""
        raise NotImplementedError

    def packed_answers(self, batch: Inputs, ask: Ask) -> Tensor:
        """UNASKED, NO or YES, with a column for each bias."""
        raise NotImplementedError

    def packed_logits(self, batch: Inputs, states: Tensor, embedding: Tensor) -> Tensor:
        """Shaped like the answers, and without the biases. `embedding` is in bfloat16, with rows of padding."""
        raise NotImplementedError
