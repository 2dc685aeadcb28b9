"""An encoder with no memory: each day's state comes from that day alone."""

from torch import nn

from ehrshift.train.batches import TIME_FEATURES


class Perceptron(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.layer = nn.Linear(network.width + TIME_FEATURES, network.width)

    def forward(self, days, lengths, age):
        return self.layer(days).tanh()
