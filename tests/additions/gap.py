"""A pretraining objective: after each day, whether the next comes within some days."""

import numpy as np
from torch import nn

from ehrshift.train.objectives.learner import Learner

GAP = 2  # among the time features


class Gap(Learner):
    def __init__(self, encoder, within):
        super().__init__(encoder, biases=1)
        self.within, self.logit = within, nn.Linear(encoder.output.out_features, 1, bias=False)

    def questions(self, batch):
        return np.zeros(len(batch.targets), np.int64), batch.time[batch.targets, GAP] <= self.within

    def loss(self, batch):
        logits = self.logit(self.encoder(batch, batch.targets - 1))[:, 0] + self.bias
        answers = self.encoder.tensor(self.questions(batch)[1]).float()
        return nn.functional.binary_cross_entropy_with_logits(logits, answers, reduction="sum")
