"""CLMBR's objective: after each day, which nodes of the hierarchy the next day has."""

import numpy as np
from torch import Tensor

from ..batches import Batch
from ..encoders.encoder import Encoder
from ..kernels import next_day_loss
from ..kernels.gpu.shapes import Ask, Inputs, padded
from .learner import Learner


class NextDay(Learner):
    packs = True

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder, biases=len(encoder.embedding))

    def questions(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        return batch.terms.nodes.values, batch.terms.present

    def loss(self, batch: Batch) -> Tensor:
        return next_day_loss.loss(self.encoder(batch), self.encoder.embedding, self.bias, batch.terms)

    def packed(self, batch: Batch, days: int, tokens: int) -> dict[str, np.ndarray]:
        assert batch.targets is not None
        before_target = np.bincount(batch.targets - 1, minlength=days).astype(np.int8)
        return {"tokens": padded(batch.tokens.values, tokens), "before_target": before_target}

    def packed_answers(self, batch: Inputs, ask: Ask) -> Tensor:
        return ask(batch["day_starts"], batch["tokens"], batch["before_target"])

    def packed_logits(self, batch: Inputs, states: Tensor, embedding: Tensor) -> Tensor:
        return self.encoder.output.forward(states) @ embedding.T
