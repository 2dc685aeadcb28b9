"""The end-to-end objective: each row's own label."""

import numpy as np
from torch import Tensor, nn
from torch.nn import functional

from ..batches import Batch
from ..encoders.encoder import Encoder
from ..kernels.gpu.shapes import MIN_DAYS, NO, UNASKED, Ask, Inputs, padded, room
from .learner import Learner


class EndToEnd(Learner):
    packs = True

    def __init__(self, encoder: Encoder) -> None:
        super().__init__(encoder, biases=1)
        self.logit = nn.Linear(encoder.output.out_features, 1, bias=False)

    def forward(self, batch: Batch) -> Tensor:
        """Each row's logit: (rows, 1)."""
        return self.logit.forward(super().forward(batch)) + self.bias

    def questions(self, batch: Batch) -> tuple[np.ndarray, np.ndarray]:
        assert batch.labels is not None
        return np.zeros(len(batch.labels), np.int64), batch.labels

    def loss(self, batch: Batch) -> Tensor:
        labels = self.encoder.tensor(self.questions(batch)[1])
        return functional.binary_cross_entropy_with_logits(self(batch)[:, 0], labels, reduction="sum")

    def packed(self, batch: Batch, days: int, tokens: int) -> dict[str, np.ndarray]:
        rows = room(len(batch.rows), least=MIN_DAYS)
        answers = padded(NO + self.questions(batch)[1], rows, UNASKED)
        return {"row_days": padded(batch.row_days, rows), "answers": answers[:, None]}

    def packed_answers(self, batch: Inputs, ask: Ask) -> Tensor:
        return batch["answers"]

    def packed_logits(self, batch: Inputs, states: Tensor, embedding: Tensor) -> Tensor:
        return self.logit.forward(self.encoder.output(states.index_select(0, batch["row_days"])))
