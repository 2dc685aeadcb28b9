"""A batch's nodes, terms and loss as (days, nodes) matrices, so that the sums over nodes are matrix products."""

from typing import Any

import numpy as np
import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor as Value

from ...batches import Hierarchy, Lists, offsets
from . import shapes

UNASKED, YES = tl.constexpr(shapes.UNASKED), tl.constexpr(shapes.YES)  # a kernel can read no other kind of global


class GpuHierarchy:
    def __init__(self, hierarchy: Hierarchy, device: torch.device) -> None:
        children, self.size = hierarchy.children, len(hierarchy.children)
        by_child = np.argsort(children.values, kind="stable")
        parents = Lists(offsets(np.bincount(children.values, minlength=self.size)), children.owners()[by_child])
        self.nodes = [torch.as_tensor(part, device=device) for part in (hierarchy.nodes.starts, hierarchy.nodes.values)]
        self.parents = [torch.as_tensor(part, device=device) for part in (parents.starts, parents.values)]
        self.width = triton.cdiv(self.size, 64) * 64  # the matrix units need aligned rows

    def mark(self, day_starts: Tensor, tokens: Tensor, dtype: torch.dtype) -> Tensor:
        """1 for each node that a day's tokens bring."""
        marks = torch.zeros(len(day_starts) - 1, self.width, dtype=dtype, device=tokens.device)
        _mark[(len(marks),)](day_starts, tokens, *self.nodes, marks, self.width)
        return marks

    def ask(self, day_starts: Tensor, tokens: Tensor, before_target: Tensor) -> Tensor:
        """(days, nodes) of UNASKED, NO or YES: whether the next day has the node.

        Only days before a target are asked, and only of the roots and of the children of the nodes that it has.
        """
        present = self.mark(day_starts, tokens, torch.int8)
        answers, programs = torch.empty_like(present), (triton.cdiv(self.width, 128), len(present) // 16)
        _ask[programs](present, before_target, *self.parents, answers, self.size, self.width)
        return answers


class CrossEntropy(torch.autograd.Function):
    """The summed loss and the number of terms, from logits that lack their biases."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, bias: Tensor, answers: Tensor) -> Tensor:
        ctx.slopes, ctx.biases = torch.empty_like(logits), len(bias)
        sums = torch.empty(2, len(logits), device=logits.device)
        _cross_entropy[(len(logits),)](logits, bias, answers, ctx.slopes, *sums, logits.shape[1])
        return sums.sum(1, dtype=torch.float64)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        scale = gradients[0][0].float()
        return ctx.slopes * scale, ctx.slopes.sum(0, dtype=torch.float32)[: ctx.biases] * scale, None


@triton.jit
def _mark(day_starts: Value, tokens: Value, node_starts: Value, nodes: Value, marks: Value, width: Value) -> None:
    day = tl.program_id(0).to(tl.int64)
    end = tl.load(day_starts + day + 1)
    for first in range(tl.load(day_starts + day), end, 32):
        place = first + tl.arange(0, 32)
        token = tl.load(tokens + place, place < end, 0)  # token 0 brings no node
        start = tl.load(node_starts + token)
        size = tl.load(node_starts + token + 1) - start
        for done in range(0, tl.max(size), 16):
            entry = done + tl.arange(0, 16)[None, :]
            listed = entry < size[:, None]
            tl.store(marks + day * width + tl.load(nodes + start[:, None] + entry, listed, 0), 1, listed)


@triton.jit
def _ask(
    present: Value, before_target: Value, starts: Value, parents: Value, answers: Value, nodes: Value, width: Value
) -> None:
    node = tl.program_id(0) * 128 + tl.arange(0, 128)[None, :]
    day = tl.program_id(1).to(tl.int64) * 16 + tl.arange(0, 16)[:, None]
    wanted = (tl.load(before_target + day) != 0) & (node < nodes)
    target = present + (day + 1) * width
    start = tl.load(starts + node, node < nodes, 0)
    size = tl.load(starts + node + 1, node < nodes, 0) - start
    asked = wanted & (size == 0)
    for entry in range(tl.max(size)):
        parent = tl.load(parents + start + entry, entry < size, 0)
        asked |= tl.load(target + parent, wanted & (entry < size), 0) != 0
    # A present node is always asked about, so the sum is UNASKED, NO or YES.
    tl.store(answers + day * width + node, asked.to(tl.int8) + tl.load(target + node, wanted, 0), node < width)


@triton.jit
def _cross_entropy(
    logits: Value, bias: Value, answers: Value, slopes: Value, losses: Value, counts: Value, width: Value
) -> None:
    row = tl.program_id(0).to(tl.int64)
    loss, count = tl.zeros([1024], tl.float32), tl.zeros([1024], tl.float32)
    for first in range(0, width, 1024):
        node = first + tl.arange(0, 1024)
        answer = tl.load(answers + row * width + node, node < width, UNASKED)
        asked, sign = answer != UNASKED, tl.where(answer == YES, -1.0, 1.0)
        wrong = sign * (tl.load(logits + row * width + node, node < width, 0) + tl.load(bias + node, asked, 0))
        loss += tl.where(asked, (wrong + tl.abs(wrong)) / 2 + tl.log(1 + tl.exp(-tl.abs(wrong))), 0)
        count += asked.to(tl.float32)
        tl.store(slopes + row * width + node, tl.where(asked, sign * tl.sigmoid(wrong), 0), node < width)
    tl.store(losses + row, tl.sum(loss))
    tl.store(counts + row, tl.sum(count))
