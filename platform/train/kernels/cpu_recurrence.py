"""A GRU's recurrence on a CPU. The stock layer forms the weights' gradient at every step; this forms it once."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...runtime.compiled import compiled, sigmoid
from ..batches import offsets, positions

ONE = np.float32(1)  # a plain 1 would make the arithmetic float64


class CpuRecurrence(torch.autograd.Function):
    """`inputs` is (days, 3 × width), for sequences laid end to end with the longest first."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, lengths: np.ndarray) -> Tensor:
        days, width = len(inputs), weight.shape[1]
        ctx.firsts, ctx.active = offsets(lengths)[:-1], np.bincount(positions(lengths))
        states, gates = inputs.new_empty(days, width), inputs.new_empty(days, 4, width)
        state = inputs.new_zeros(len(lengths), width).numpy()
        x, w, b = (tensor.detach().numpy() for tensor in (inputs.view(days, 3, width), weight, bias.view(3, width)))
        _forward(x, w, b, ctx.firsts, ctx.active, state, states.numpy(), gates.numpy())
        ctx.save_for_backward(weight, states, gates)
        return states

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        weight, states, gates = (tensor.detach() for tensor in ctx.saved_tensors)
        before = states.roll(1, 0)
        before[ctx.firsts] = 0
        d_inputs, d_recurrent = torch.empty(2, len(states), weight.shape[0])
        carried = np.zeros((len(ctx.firsts), weight.shape[1]), np.float32)
        scratch = np.empty((len(ctx.firsts), weight.shape[0]), np.float32)
        _backward(
            gradients[0].contiguous().numpy(),
            weight.T.contiguous().numpy(),
            before.numpy(),
            gates.numpy(),
            ctx.firsts,
            ctx.active,
            carried,
            scratch,
            d_inputs.numpy(),
            d_recurrent.numpy(),
        )
        return d_inputs, d_recurrent.T @ before, d_recurrent.sum(0), None


@compiled
def _product(x: np.ndarray, w: np.ndarray) -> np.ndarray:
    """`x @ w.T`. Most steps have a few sequences, and for those BLAS spends its time on repacking the weights."""
    if len(x) >= 24:
        return np.dot(x, w.T)  # type: ignore[no-any-return]
    out, top = np.empty((len(x), len(w)), x.dtype), len(w) - 1
    # Four rows of `w` by two of `x` at a time. At an edge, the last row is repeated.
    for a in range(0, len(w), 4):
        b, c, d = min(a + 1, top), min(a + 2, top), min(a + 3, top)
        for one in range(0, len(x), 2):
            two = min(one + 1, len(x) - 1)
            p = q = r = s = t = u = v = z = np.float32(0)
            for i in range(x.shape[1]):
                m, n = x[one, i], x[two, i]
                p, q, r, s = p + m * w[a, i], q + m * w[b, i], r + m * w[c, i], s + m * w[d, i]
                t, u, v, z = t + n * w[a, i], u + n * w[b, i], v + n * w[c, i], z + n * w[d, i]
            out[one, a], out[one, b], out[one, c], out[one, d] = p, q, r, s
            out[two, a], out[two, b], out[two, c], out[two, d] = t, u, v, z
    return out


@compiled
def _forward(
    inputs: np.ndarray,  # (days, 3, width): reset, update, candidate
    weight: np.ndarray,
    bias: np.ndarray,
    firsts: np.ndarray,
    active: np.ndarray,  # how many sequences reach each step
    state: np.ndarray,
    states: np.ndarray,
    gates: np.ndarray,  # (days, 4, width): those three, and the candidate's recurrent part
) -> None:
    width = state.shape[1]
    for step in range(len(active)):
        recurrent = _product(state[: active[step]], weight)
        for sequence in range(active[step]):
            day = firsts[sequence] + step
            for i in range(width):
                reset = sigmoid(inputs[day, 0, i] + recurrent[sequence, i] + bias[0, i])
                update = sigmoid(inputs[day, 1, i] + recurrent[sequence, width + i] + bias[1, i])
                part = recurrent[sequence, 2 * width + i] + bias[2, i]
                candidate = 2 * sigmoid(2 * (inputs[day, 2, i] + reset * part)) - 1  # tanh
                state[sequence, i] = states[day, i] = candidate + update * (state[sequence, i] - candidate)
                gates[day, 0, i], gates[day, 1, i], gates[day, 2, i], gates[day, 3, i] = reset, update, candidate, part


@compiled
def _backward(
    d_states: np.ndarray,
    transposed: np.ndarray,
    before: np.ndarray,
    gates: np.ndarray,
    firsts: np.ndarray,
    active: np.ndarray,
    carried: np.ndarray,
    scratch: np.ndarray,
    d_inputs: np.ndarray,
    d_recurrent: np.ndarray,
) -> None:
    width = carried.shape[1]
    for step in range(len(active) - 1, -1, -1):
        for sequence in range(active[step]):
            day = firsts[sequence] + step
            for i in range(width):
                reset, update, candidate, part = gates[day, 0, i], gates[day, 1, i], gates[day, 2, i], gates[day, 3, i]
                d_state = d_states[day, i] + carried[sequence, i]
                d_candidate = d_state * (ONE - update) * (ONE - candidate * candidate)
                d_inputs[day, i] = d_candidate * part * reset * (ONE - reset)
                d_inputs[day, width + i] = d_state * (before[day, i] - candidate) * update * (ONE - update)
                d_inputs[day, 2 * width + i] = d_candidate
                carried[sequence, i] = d_state * update
            for i in range(2 * width):
                scratch[sequence, i] = d_recurrent[day, i] = d_inputs[day, i]
            for i in range(2 * width, 3 * width):
                scratch[sequence, i] = d_recurrent[day, i] = d_inputs[day, i] * gates[day, 0, i - 2 * width]
        through = _product(scratch[: active[step]], transposed)
        for sequence in range(active[step]):
            for i in range(width):
                carried[sequence, i] += through[sequence, i]
