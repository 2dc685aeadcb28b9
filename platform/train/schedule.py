"""What one neural trial is given."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Network:
    """One point of an encoder's grid."""

    architecture: str
    width: int
    rate: float
    dropout: float
    decay: float
    code_dropout: float
    layers: int = 1
    heads: int = 8
    head_width: int = 64
    feed_forward: int = 2048


@dataclass(frozen=True)
class Schedule:
    epochs: int
    patience: int
    batch_days: int = 2000
    day_dropout: float = 0.2
    warm_up: float = 2  # in epochs; at most half of them
