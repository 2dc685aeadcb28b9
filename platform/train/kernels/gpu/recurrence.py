"""A GRU's recurrence as one kernel each way, where cuDNN launches several for every step.

A program keeps the weights of 16 units, and takes 16 sequences at a time from their first step to their last. For each
step it needs what the other units' programs made in the step before. The buffer for that starts out filled with a NaN
that no arithmetic gives, and a program reads it again until none is left: that is quicker than a barrier.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import tensor as Value

UNWRITTEN = tl.constexpr(0xFFFF)


class Recurrence(torch.autograd.Function):
    """`inputs` is (days, 3 × width), in bfloat16; `starts` has each sequence's first day, the longest first."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, starts: Tensor, lengths: Tensor) -> Tensor:
        days, width = len(inputs), weight.shape[1]
        states, ctx.gates = bias.new_zeros(days, width), bias.new_empty(days, 4, width)
        ctx.before, ctx.shared = inputs.new_zeros(days, width), (weight.to(inputs.dtype), starts, lengths)
        _launch(_forward, (days, width), *ctx.shared, inputs, bias, states, ctx.before, ctx.gates)
        return states

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        days, width = ctx.before.shape
        d_inputs, d_recurrent = ctx.before.new_zeros(2, days, 3 * width)
        arguments = gradients[0].contiguous(), ctx.before, ctx.gates, d_inputs, d_recurrent
        _launch(_backward, (days, 3 * width), *ctx.shared, *arguments)
        return d_inputs, d_recurrent.T @ ctx.before, d_recurrent.sum(0, dtype=torch.float32), None, None


def _launch(kernel: Any, exchanged: tuple[int, int], weight: Tensor, starts: Tensor, *arguments: Tensor) -> None:
    width, processors = weight.shape[1], torch.cuda.get_device_properties(weight.device).multi_processor_count
    part, programs = max(16, triton.next_power_of_2(width) // 8), triton.cdiv(width, 16)
    exchange = weight.new_full(exchanged, -1, dtype=torch.int16).view(torch.uint16)
    # A cooperative launch runs all programs at once or fails, so none can wait for one that has not started.
    options = {"num_warps": 8, "num_stages": 1, "launch_cooperative_grid": True}
    kernel[programs, processors // programs](
        weight, starts, *arguments, exchange, len(starts) - 1, width, part, **options
    )


@triton.jit
def _send(place: Value, values: Value, mask: Value) -> None:
    tl.store(place, tl.minimum(values.to(tl.bfloat16).to(tl.uint16, bitcast=True), UNWRITTEN - 1), mask)


@triton.jit
def _peek(place: Value, mask: Value) -> Value:
    return tl.load(place, mask, 0, volatile=True)


@triton.jit
def _receive(bits: Value, place: Value, mask: Value) -> Value:
    while tl.max(bits) == UNWRITTEN:
        bits = _peek(place, mask)
    return bits.to(tl.bfloat16, bitcast=True)


@triton.jit
def _total(parts: Value) -> Value:
    """The sum of (8, 16, 16) over its first axis. `tl.sum` would leave a copy for every warp to work on."""
    one, other = tl.split(tl.reshape(tl.permute(parts, 1, 2, 0), 16, 16, 2, 2, 2))
    one, other = tl.split(one + other)
    one, other = tl.split(one + other)
    return one + other


@triton.jit
def _forward(
    weight: Value, starts: Value, lengths: Value, inputs: Value, bias: Value, states: Value, before: Value,
    gates: Value, exchange: Value, sequences: Value, width: tl.constexpr, part: tl.constexpr,
) -> None:  # fmt: skip
    unit = tl.program_id(0) * 16 + tl.arange(0, 16)[None, :]
    inner = tl.arange(0, 8)[:, None] * part + tl.arange(0, part)[None, :]  # each warp sums one part of a product
    real = unit < width
    w, held = weight + unit[None] * width + inner[:, :, None], real[None] & (inner[:, :, None] < width)
    w_reset, w_update = tl.load(w, held, 0), tl.load(w + width * width, held, 0)
    w_candidate = tl.load(w + 2 * width * width, held, 0)
    b_reset, b_update = tl.load(bias + unit, real), tl.load(bias + width + unit, real)
    b_candidate = tl.load(bias + 2 * width + unit, real)
    for first in range(16 * tl.program_id(1), sequences, 16 * tl.num_programs(1)):
        sequence = first + tl.arange(0, 16)[:, None]
        start, length = tl.load(starts + sequence).to(tl.int64), tl.load(lengths + sequence)
        state = tl.zeros([16, 16], tl.float32)
        for step in range(tl.load(lengths + first)):
            day, here = start + step, (step < length) & real
            x = inputs + day * 3 * width + unit
            x_reset, x_update = tl.load(x, here), tl.load(x + width, here)
            x_candidate = tl.load(x + 2 * width, here)
            wanted = ((step < length) & (step > 0))[None] & (inner[:, None, :] < width)
            place = exchange + (day[None] - 1) * width + inner[:, None, :]
            whole = _receive(_peek(place, wanted), place, wanted)
            reset, update = _total(tl.dot(whole, w_reset)), _total(tl.dot(whole, w_update))
            recurrent = _total(tl.dot(whole, w_candidate))
            reset, update = tl.sigmoid(x_reset + b_reset + reset), tl.sigmoid(x_update + b_update + update)
            recurrent += b_candidate
            candidate = 2 * tl.sigmoid(2 * (x_candidate + reset * recurrent)) - 1
            previous, state = state, candidate + update * (state - candidate)
            _send(exchange + day * width + unit, state, here)
            tl.store(states + day * width + unit, state, here)
            tl.store(before + day * width + unit, previous, here)
            kept = gates + day * 4 * width + unit
            tl.store(kept, reset, here)
            tl.store(kept + width, update, here)
            tl.store(kept + 2 * width, candidate, here)
            tl.store(kept + 3 * width, recurrent, here)


@triton.jit
def _backward(
    weight: Value, starts: Value, lengths: Value, d_states: Value, before: Value, gates: Value, d_inputs: Value,
    d_recurrent: Value, exchange: Value, sequences: Value, width: tl.constexpr, part: tl.constexpr,
) -> None:  # fmt: skip
    unit = tl.program_id(0) * 16 + tl.arange(0, 16)[None, :]
    inner = tl.arange(0, 8)[:, None] * part + tl.arange(0, part)[None, :]
    real = unit < width
    w, held = weight + inner[:, :, None] * width + unit[None], real[None] & (inner[:, :, None] < width)
    w_reset, w_update = tl.load(w, held, 0), tl.load(w + width * width, held, 0)
    w_candidate = tl.load(w + 2 * width * width, held, 0)
    for first in range(16 * tl.program_id(1), sequences, 16 * tl.num_programs(1)):
        sequence = first + tl.arange(0, 16)[:, None]
        start, length = tl.load(starts + sequence).to(tl.int64), tl.load(lengths + sequence)
        steps, carried = tl.load(lengths + first), tl.zeros([16, 16], tl.float32)
        for done in range(steps):
            step = steps - 1 - done
            day, here = start + step, (step < length) & real
            kept = gates + day * 4 * width + unit
            reset, update = tl.load(kept, here, 0), tl.load(kept + width, here, 0)
            candidate, recurrent = tl.load(kept + 2 * width, here, 0), tl.load(kept + 3 * width, here, 0)
            previous = tl.load(before + day * width + unit, here, 0)
            d_state = tl.load(d_states + day * width + unit, here, 0)
            after = exchange + (day[None] + 1) * 3 * width + inner[:, None, :]
            wanted = (step + 1 < length)[None] & (inner[:, None, :] < width)
            # The part that is sent last is awaited first, and then the others have nearly always arrived.
            last = _receive(_peek(after + 2 * width, wanted), after + 2 * width, wanted)
            a, b = _peek(after, wanted), _peek(after + width, wanted)
            through = tl.dot(last, w_candidate)
            through = tl.dot(_receive(a, after, wanted), w_reset, through)
            d_state += carried + _total(tl.dot(_receive(b, after + width, wanted), w_update, through))
            d_candidate = d_state * (1 - update) * (1 - candidate * candidate)
            d_reset = d_candidate * recurrent * reset * (1 - reset)
            d_update = d_state * (previous - candidate) * update * (1 - update)
            out, carried = day * 3 * width + unit, d_state * update
            _send(exchange + out, d_reset, here)
            _send(exchange + out + width, d_update, here)
            _send(exchange + out + 2 * width, d_candidate * reset, here)
            tl.store(d_recurrent + out, d_reset, here)
            tl.store(d_recurrent + out + width, d_update, here)
            tl.store(d_recurrent + out + 2 * width, d_candidate * reset, here)
            tl.store(d_inputs + out, d_reset, here)
            tl.store(d_inputs + out + width, d_update, here)
            tl.store(d_inputs + out + 2 * width, d_candidate, here)
