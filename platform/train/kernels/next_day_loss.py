"""The hierarchical sigmoid objective: the summed cross-entropy of a batch's terms."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...runtime.compiled import compiled, sigmoid
from ..batches import Terms

CACHED = 48_000  # how many output values are swept at once: with their gradients, they fit the second-level cache
CHUNK = 256  # terms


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
        dx, dw, db = (np.zeros(array.shape if training else (0,) * array.ndim, np.float32) for array in (x, w, b))
        block, starts, total = min(max(CACHED // x.shape[1], 16), 512), terms.nodes.starts, 0.0
        for first in range(0, len(terms.days), block):
            days = terms.days[first : first + block]
            by_node = _by_node(days, starts[first : first + block + 1], terms.nodes.values, terms.present, len(b))
            total += _sweep(x, w, b, *by_node, training, dx, dw, db)
        ctx.gradients = [torch.from_numpy(array) for array in (dx, dw, db)]
        return torch.tensor(total, dtype=torch.float64)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        return *(gradient * float(gradients[0]) for gradient in ctx.gradients), None, None


@compiled
def _by_node(
    days: np.ndarray, starts: np.ndarray, nodes: np.ndarray, present: np.ndarray, width: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Some days' terms, sorted by node: each node's offset, and each term's day and sign (-1 for a present node)."""
    ends = np.zeros(width + 2, np.int64)
    for node in nodes[starts[0] : starts[-1]]:
        ends[node + 2] += 1
    ends = ends.cumsum()
    day, sign = np.empty(ends[-1], np.uint32), np.empty(ends[-1], np.float32)
    for target in range(len(days)):
        for term in range(starts[target], starts[target + 1]):
            place = ends[nodes[term] + 1]
            day[place], sign[place], ends[nodes[term] + 1] = days[target], 1 - 2 * present[term], place + 1
    return ends[:-1], day, sign


@compiled
def _sweep(
    x: np.ndarray,
    w: np.ndarray,
    bias: np.ndarray,
    starts: np.ndarray,
    days: np.ndarray,
    signs: np.ndarray,
    training: bool,
    dx: np.ndarray,
    dw: np.ndarray,
    d_bias: np.ndarray,
) -> float:
    """A chunk of nodes at a time, and four of a node's terms at once, so that its row is loaded a quarter as often."""
    values = np.empty(len(days), np.float32)  # logits, and then slopes
    total, first = 0.0, 0
    for last in range(1, len(bias) + 1):
        if starts[last] - starts[first] < CHUNK and last < len(bias):
            continue
        for node in range(first, last):
            rest = starts[node + 1] - (starts[node + 1] - starts[node]) % 4
            for term in range(starts[node], rest, 4):
                a, b, c, d = days[term], days[term + 1], days[term + 2], days[term + 3]
                p = q = r = s = bias[node]
                for i in range(x.shape[1]):
                    own = w[node, i]
                    p, q, r, s = p + x[a, i] * own, q + x[b, i] * own, r + x[c, i] * own, s + x[d, i] * own
                values[term], values[term + 1], values[term + 2], values[term + 3] = p, q, r, s
            for term in range(rest, starts[node + 1]):
                a, p = days[term], bias[node]
                for i in range(x.shape[1]):
                    p += x[a, i] * w[node, i]
                values[term] = p
        total += _cross_entropy(values[starts[first] : starts[last]], signs[starts[first] : starts[last]])
        for node in range(first, last if training else first):  # the gradients
            rest = starts[node + 1] - (starts[node + 1] - starts[node]) % 4
            for term in range(starts[node], rest, 4):
                a, b, c, d = days[term], days[term + 1], days[term + 2], days[term + 3]
                p, q, r, s = values[term], values[term + 1], values[term + 2], values[term + 3]
                for i in range(x.shape[1]):
                    dw[node, i] += p * x[a, i] + q * x[b, i] + r * x[c, i] + s * x[d, i]
            for term in range(starts[node], starts[node + 1]):
                a, p = days[term], values[term]
                d_bias[node] += p
                for i in range(x.shape[1]):
                    dx[a, i] += p * w[node, i]
                for i in range(x.shape[1] if term >= rest else 0):
                    dw[node, i] += p * x[a, i]
        first = last
    return total


@compiled
def _cross_entropy(logits: np.ndarray, signs: np.ndarray) -> float:
    """The summed loss. Each logit is overwritten with the loss's slope there.

    The terms' logarithms are taken as one, of a product. No factor is below 0.5, so a thousand cannot underflow.
    """
    total, product = 0.0, 1.0
    for term in range(len(logits)):
        wrong = np.float64(logits[term] * signs[term])
        slope = sigmoid(wrong)
        total += (wrong + abs(wrong)) / 2
        product *= 0.5 + abs(slope - 0.5)
        logits[term] = signs[term] * slope
    return float(total - np.log(product))
