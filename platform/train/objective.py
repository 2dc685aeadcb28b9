"""The hierarchical sigmoid objective: the summed cross-entropy of a batch's terms."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ..compiled import compiled
from .batches import Terms

ONE = np.float32(1)


def loss(outputs: Tensor, embedding: Tensor, bias: Tensor, terms: Terms) -> Tensor:
    """`outputs` is (days, width) and `embedding` (nodes, width)."""
    if outputs.is_cuda:
        return dense_loss(outputs, embedding, bias, terms)
    total: Tensor = _SparseLoss.apply(outputs, embedding, bias, terms, torch.is_grad_enabled())  # type: ignore[no-untyped-call]
    return total


def dense_loss(outputs: Tensor, embedding: Tensor, bias: Tensor, terms: Terms) -> Tensor:
    """One product for all nodes that the batch asks about, which is what a GPU is good at."""
    days, owners, nodes, present = (
        torch.as_tensor(array, device=outputs.device)
        for array in (terms.days, terms.nodes.owners(), terms.nodes.values, terms.present)
    )
    asked, column = nodes.unique(return_inverse=True)
    logits = functional.linear(outputs[days], embedding[asked], bias[asked])[owners, column]
    return functional.binary_cross_entropy_with_logits(logits, present.float(), reduction="sum")


class _SparseLoss(torch.autograd.Function):
    """Only the products that terms ask for, with the gradients formed while their operands are in the cache."""

    @staticmethod
    def forward(ctx: Any, outputs: Tensor, embedding: Tensor, bias: Tensor, terms: Terms, training: bool) -> Tensor:
        x, w, b = (tensor.detach().contiguous().numpy() for tensor in (outputs, embedding, bias))
        dx, dw, db = (np.zeros_like(array if training else array[:0]) for array in (x, w, b))
        total = _sweep(x, w, b, terms.days, terms.nodes.starts, terms.nodes.values, terms.present, training, dx, dw, db)
        ctx.gradients = [torch.from_numpy(array) for array in (dx, dw, db)]
        return torch.tensor(total, dtype=torch.float64)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * gradients[0] for gradient in ctx.gradients), None, None


@compiled
def _sweep(
    outputs: np.ndarray,
    embedding: np.ndarray,
    bias: np.ndarray,
    days: np.ndarray,
    starts: np.ndarray,
    nodes: np.ndarray,
    present: np.ndarray,
    training: bool,
    d_outputs: np.ndarray,
    d_embedding: np.ndarray,
    d_bias: np.ndarray,
) -> float:
    total, width = 0.0, outputs.shape[1]
    for target in range(len(days)):
        day = days[target]
        product = 1.0  # of factors between 1 and 2, so that one logarithm serves hundreds of terms
        for term in range(starts[target], starts[target + 1]):
            node = nodes[term]
            logit = bias[node]
            for i in range(width):
                logit += outputs[day, i] * embedding[node, i]
            small = np.exp(-abs(logit))
            product *= 1.0 + small
            if product > 1e300:
                total, product = total + np.log(product), 1.0
            if (logit > 0) != present[term]:
                total += abs(logit)
            if training:
                slope = (ONE if logit > 0 else small) / (ONE + small) - np.float32(present[term])
                d_bias[node] += slope
                for i in range(width):
                    d_outputs[day, i] += slope * embedding[node, i]
                for i in range(width):
                    d_embedding[node, i] += slope * outputs[day, i]
        total += np.log(product)
    return total
