"""What one neural trial is given."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Network:
    """An objective and an encoder, by their names in the catalogue, at one point of their grid."""

    objective: str
    architecture: str
    width: int
    rate: float  # the peak learning rate
    dropout: float
    decay: float  # weight decay
    code_dropout: float
    # The settings that this encoder or objective alone has. Its class takes them as keywords.
    of_encoder: Mapping[str, Any] = field(default_factory=dict)
    of_objective: Mapping[str, Any] = field(default_factory=dict)

    @property
    def settings(self) -> dict[str, Any]:
        """As stored facts and MLflow list them. `Model.network` reads them back."""
        shared = ("architecture", "width", "rate", "dropout", "decay", "code_dropout")
        return {**{name: getattr(self, name) for name in shared}, **self.of_encoder, **self.of_objective}


@dataclass(frozen=True)
class Schedule:
    epochs: int
    patience: int
    batch_days: int = 2000
    day_dropout: float = 0.2
    warm_up: float = 2  # in epochs; at most half of them

    def rate_share(self, now: float) -> float:
        """The share of the peak learning rate after `now` epochs. It rises in the warm-up, and then falls to 0."""
        warm_up = min(self.warm_up, self.epochs / 2)
        return min(now / warm_up, (self.epochs - now) / (self.epochs - warm_up))
