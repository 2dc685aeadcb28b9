"""Holds the GPU's step to the plain one. As a program it does so on a CPU, in Triton's interpreter."""

import copy
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch

import toy
from ehrshift.train import loop
from ehrshift.train.batches import Hierarchy, Noise, build
from ehrshift.train.catalogue import OBJECTIVES
from ehrshift.train.gradients import Gradients

NODES = 300


def tangled():
    """Up to three parents a node, so that some tokens bring dozens of nodes."""
    rng, parents, closure = np.random.default_rng(0), [], []
    for node in range(NODES):
        parents.append(set(rng.integers(0, node, rng.integers(1, 4))) if node > 2 else set())
        closure.append({node}.union(*(closure[parent] for parent in parents[-1])))
    children = [[child for child in range(NODES) if node in parents[child]] for node in range(NODES)]
    return Hierarchy(toy.lists([[], *map(sorted, closure)]), toy.lists(children), np.arange(3, dtype=np.int32))


def batch_of(objective, lengths, seed):
    rng = np.random.default_rng(seed)
    days = [[[0]] + [rng.permutation(NODES)[: rng.integers(1, 40)] + 1 for _ in range(n - 1)] for n in lengths]
    sequences = toy.sequences(days, rng.random(len(days)) < 0.3 if objective == "ete" else None, first_target=20)
    return build(sequences, np.arange(len(days)), tangled(), Noise(seed, 0, 0.2, 0.2))


def assert_like_plain(fast_for, network, lengths):
    """The same terms, loss and gradients, on a batch for each list of `lengths`."""
    plain = Gradients(loop.create(network, NODES, 0))
    batches = [batch_of(network.objective, each, seed) for seed, each in enumerate(lengths)]
    plain.prepare(batches)
    fast = fast_for(copy.deepcopy(plain.model))
    assert type(fast) is not Gradients
    for batch in batches:
        assert fast.answers(batch).tolist() == plain.answers(batch).tolist()
        plain.model.zero_grad()
        (loss, terms), (fast_loss, fast_terms) = (each.sums(batch).tolist() for each in (plain, fast))
        assert (fast_loss, fast_terms) == (pytest.approx(loss, rel=5e-3), terms)
        fast.joined().mul_(2)  # as a team of workers scales them
        for (name, one), other in zip(plain.model.named_parameters(), fast.model.parameters(), strict=True):
            error = (other.grad.cpu() / 2 - one.grad).norm()
            assert error < 0.03 * one.grad.norm() + 2e-3 * (network.objective == "ete"), name


def interpret():
    """The interpreter runs one program at a time, so the GRU has at most 16 units: a wider one would wait for ever."""
    from triton.language import bfloat16, float32
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    from ehrshift.train.kernels.gpu import gpu_gradients, shapes

    # The interpreter keeps bfloat16 as its bits, and would take those for integers in casts and products.
    def cast(builder, value, kind, own=InterpreterBuilder.cast_impl):
        if kind.scalar != bfloat16:
            return own(builder, value, kind)
        rounded = torch.tensor(own(builder, value, float32).data).bfloat16()
        return TensorHandle(rounded.view(torch.uint16).numpy(), bfloat16)

    def dot(builder, a, b, *others, own=InterpreterBuilder.create_dot):
        return own(builder, builder.create_fp_ext(a, float32), builder.create_fp_ext(b, float32), *others)

    def run(name, function, arrays):
        return function({part: torch.as_tensor(array) for part, array in arrays.items()})

    with (
        patch.multiple(InterpreterBuilder, cast_impl=cast, create_dot=dot),
        patch.object(shapes, "MIN_DAYS", 32),  # each day of padding is a program to interpret
        patch.object(gpu_gradients, "Graphs", return_value=SimpleNamespace(run=run)),
        patch.object(torch.cuda, "get_device_properties", return_value=SimpleNamespace(multi_processor_count=2)),
    ):
        for objective in OBJECTIVES:
            network, lengths = toy.network("gru", objective), [9, 6, 6, 3, 1] * 4  # more than a program's 16
            assert_like_plain(lambda model: gpu_gradients.GpuGradients(model, tangled()), network, [lengths])
            print(objective)


if __name__ == "__main__":
    interpret()
