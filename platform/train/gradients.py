"""What the training loop does with a batch."""

from collections.abc import Iterable

import numpy as np
import torch
from torch import Tensor

from .batches import TIME_FEATURES, Batch
from .objectives.learner import Learner


class Gradients:
    """In float32, on any device and for any encoder."""

    def __init__(self, model: Learner) -> None:
        # Workers add up `flat` whatever their subclass, so all have this order. Odd sizes go last, which keeps the
        # others aligned for a GPU's optimiser.
        self.model, self.parameters = model, sorted(model.parameters(), key=lambda weights: weights.numel() % 4)
        sizes = [parameter.numel() for parameter in self.parameters]
        self.flat = model.bias.new_zeros(sum(sizes))
        self.parts = [part.view_as(p) for part, p in zip(self.flat.split(sizes), self.parameters, strict=True)]

    def joined(self) -> Tensor:
        """All gradients as one tensor, of which each weight's gradient is then a view."""
        for parameter, part in zip(self.parameters, self.parts, strict=True):
            if parameter.grad is None:
                part.zero_()
            elif parameter.grad is not part:
                part.copy_(parameter.grad)
            parameter.grad = part
        return self.flat

    def answers(self, batch: Batch) -> Tensor:
        """How often each bias's question is answered no and yes: (biases, 2)."""
        bias, answer = self.model.questions(batch)
        counts = np.bincount(2 * bias + answer.astype(bool), minlength=2 * len(self.model.bias))
        return self.model.encoder.tensor(counts.reshape(-1, 2))

    def sums(self, batch: Batch) -> Tensor:
        """The summed loss and the number of terms. In training, the mean loss's gradient is left with the weights."""
        terms = len(self.model.questions(batch)[0])
        with torch.set_grad_enabled(self.model.training):
            loss = self.model.loss(batch)
            if self.model.training:
                (loss / terms).backward()
        return torch.stack([loss.detach().double(), loss.new_tensor(terms, dtype=torch.float64)])

    def tally(self, batches: Iterable[Batch]) -> tuple[Tensor, np.ndarray]:
        """All the batches' answers; and the time features' count, sum and sum of squares."""
        answers, moments = self.model.bias.new_zeros(len(self.model.bias), 2).double(), np.zeros((3, TIME_FEATURES))
        for batch in batches:
            answers += self.answers(batch)
            time = batch.time.T.astype(np.float64, order="C")
            moments += np.nansum([~np.isnan(time), time, time**2], axis=2)
        return answers, moments

    @torch.no_grad()
    def prepare(self, batches: Iterable[Batch]) -> None:
        """Fit the time scaling, and start each bias at its base rate."""
        answers, moments = self.tally(batches)
        if not self.model.encoder.standardised:
            self.model.encoder.standardise(moments)
        self.model.bias.copy_(((answers[:, 1] + 0.5) / (answers[:, 0] + 0.5)).log())

    def bias_loss(self, batches: Iterable[Batch]) -> float:
        """The loss per term of the biases alone. Straight after `prepare`, that is the loss of the base rates."""
        answers, bias = self.tally(batches)[0], self.model.bias.detach().double()
        losses = torch.nn.functional.softplus(torch.stack([bias, -bias], dim=1))
        return float((answers * losses).sum() / answers.sum().clamp(min=1))
