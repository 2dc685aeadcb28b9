"""What all heads share. A head is a model that is fitted on count features or representations."""

from typing import Any

import numpy as np

Point = dict[str, Any]  # of a grid
Data = tuple[Any, np.ndarray]  # features and labels
Weights = dict[str, np.ndarray]


def log_loss(logits: np.ndarray, labels: np.ndarray) -> float:
    return float(np.logaddexp(0, np.where(labels, -logits, logits)).mean())
