"""The GPU's step against the plain one on the CPU."""

import numpy as np
import pytest
import torch

import toy
from ehrshift.train import loop
from ehrshift.train.catalogue import OBJECTIVES
from ehrshift.train.schedule import Schedule
from kernels import NODES, assert_like_plain, batch_of, tangled

pytestmark = pytest.mark.skipif(
    not torch.cuda.is_available() or torch.cuda.get_device_capability()[0] < 8, reason="needs a GPU from Ampere on"
)


@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize(("architecture", "width"), [("gru", 12), ("gru", 200), ("gru", 800), ("transformer", 60)])
def test_terms_loss_and_gradients(architecture, width, objective):
    # The second replays the first's graph; the others have more sequences, and a longer one, than that holds.
    lengths = [[40, 17, 9, 9, 3, 1], [30, 30, 2, 50], [*range(1, 45)], [700, 5]]
    network = toy.network(architecture, objective, width)
    assert_like_plain(lambda model: loop.gradients_for(model.cuda(), tangled()), network, lengths)


@pytest.mark.parametrize("architecture", ["gru", "transformer"])
def test_it_reaches_the_cpu_s_validation_loss_and_a_saved_model_scores_alike_on_both(architecture):
    network, data = toy.network(architecture, rate=0.005), [toy.sequences(toy.timelines([12] * 80, s)) for s in (0, 1)]
    models = {device: loop.create(network, len(toy.PARENTS), 0) for device in ("cpu", "cuda")}
    cpu, gpu = (
        loop.fit(model, *data, toy.HIERARCHY, network, Schedule(6, 6, 100), 0, loop.Team(device=device))
        for device, model in models.items()
    )
    np.testing.assert_allclose(gpu.curve, cpu.curve, rtol=0.01)
    outputs = [loop.outputs(loop.load(model, gpu.weights), data[1], toy.HIERARCHY) for model in models.values()]
    np.testing.assert_allclose(*outputs, atol=1e-4)


def test_a_network_that_the_kernels_cannot_take_trains_in_float32():
    for network in (toy.network("gru", width=1040), toy.network("transformer", head_width=4)):
        model = loop.create(network, NODES, 0).cuda()
        assert loop.gradients_for(model, tangled()).sums(batch_of("clmbr", [9, 4], 0)).isfinite().all()
