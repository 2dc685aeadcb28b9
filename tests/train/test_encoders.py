"""What every architecture must do, and the fast paths against plain ones."""

import numpy as np
import pytest
import torch

import toy
from ehrshift.train import loop
from ehrshift.train.batches import build
from ehrshift.train.catalogue import ENCODERS
from ehrshift.train.encoders.gru import Gru
from ehrshift.train.encoders.transformer import Padding
from ehrshift.train.gradients import Gradients
from ehrshift.train.kernels import next_day_loss

LENGTHS = [40, 17, 9, 9, 3, 1]


def batch_of(patients, **options):
    return build(toy.sequences(patients, **options), np.arange(len(patients)), toy.HIERARCHY)


def model_of(architecture, device="cpu"):
    model = loop.create(toy.network(architecture), len(toy.PARENTS), 0).to(device).eval()
    Gradients(model).prepare([batch_of(toy.timelines(LENGTHS))])
    return model


def assert_same(one, other, inputs, tolerance=1e-4):
    """The same values, and the same gradients."""
    weights = torch.rand(one.shape, generator=torch.Generator().manual_seed(0)).to(one.device)
    gradients = [torch.autograd.grad((value * weights).sum(), inputs, retain_graph=True) for value in (one, other)]
    torch.testing.assert_close(one, other, rtol=tolerance, atol=tolerance, check_dtype=False)
    torch.testing.assert_close(*gradients, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("device", toy.DEVICES)
@pytest.mark.parametrize("architecture", ENCODERS)
def test_a_day_s_output_ignores_later_days_and_other_patients(architecture, device):
    encoder = model_of(architecture, device).encoder
    patient, other = toy.timelines([20, 20], seed=1)
    alone = encoder(batch_of([patient]))
    close = {"rtol": 0, "atol": 1e-5 if device == "cpu" else 1e-3}

    changed = encoder(batch_of([patient[:12] + other[12:]]))
    torch.testing.assert_close(changed[:12], alone[:12], **close)
    assert not torch.allclose(changed[12:], alone[12:], atol=1e-2)
    torch.testing.assert_close(encoder(batch_of([patient[:5]])), alone[:5], **close)
    crowd = encoder(batch_of([*toy.timelines([3, 31]), patient, *toy.timelines([18, 1])]))
    torch.testing.assert_close(crowd[31:51], alone, **close)
    assert not torch.allclose(encoder(batch_of([other[:12] + patient[12:]]))[12], alone[12], atol=1e-3), (
        "the past counts"
    )


@pytest.mark.parametrize("architecture", ENCODERS)
def test_an_unknown_birth_gives_finite_outputs(architecture):
    sequences = toy.sequences(toy.timelines([5]))
    sequences.age[1:] = np.nan
    assert np.isfinite(loop.outputs(model_of(architecture), sequences, toy.HIERARCHY)).all()


def test_the_fused_gru_is_torch_s():
    gru, lengths = Gru(toy.network("gru")), np.array(LENGTHS)
    days = torch.randn(sum(LENGTHS), 17, generator=torch.Generator().manual_seed(1), requires_grad=True)
    plain = torch.cat([gru.gru(part)[0] for part in days.split(LENGTHS)])
    assert_same(gru.fused(days, lengths), plain, [days, *gru.parameters()])
    assert_same(gru.stock(days, lengths), plain, [days, *gru.parameters()])


@pytest.mark.parametrize("device", toy.DEVICES)
def test_grouped_attention_is_plain_causal_attention(device):
    mixed = torch.randn(sum(LENGTHS), 3, 2, 8, generator=torch.Generator().manual_seed(1)).to(device).requires_grad_()
    plain = []
    for part in mixed.split(LENGTHS):
        for day in range(len(part)):
            weights = ((part[: day + 1, 1] * part[day, 0]).sum(-1) / 8**0.5).softmax(0)
            plain.append((weights[..., None] * part[: day + 1, 2]).sum(0).flatten())
    assert_same(Padding(np.array(LENGTHS), device).attend(mixed), torch.stack(plain), [mixed])


@pytest.mark.parametrize("device", toy.DEVICES)
@pytest.mark.parametrize("scale", [1, 60])
@pytest.mark.parametrize("function", [next_day_loss.loss, next_day_loss.dense_loss])
def test_the_objective_and_its_gradient_against_a_slow_version(function, scale, device):
    patients, random = toy.timelines(LENGTHS), torch.Generator().manual_seed(2)
    shapes = (sum(LENGTHS), 12), (len(toy.PARENTS), 12), (len(toy.PARENTS),)
    inputs = outputs, embedding, bias = [
        torch.randn(shape, generator=random).to(device).requires_grad_() for shape in shapes
    ]

    terms, start = [], 0
    for patient in patients:
        for number, day in list(enumerate(patient))[3:]:  # earlier days come before the first target
            present = set().union(*(toy.ancestors(token - 1) for token in day))
            for node, parents in toy.PARENTS.items():
                if not parents or present & set(parents):
                    logit = scale * outputs[start + number - 1] @ embedding[node] + bias[node]
                    terms.append(-torch.nn.functional.logsigmoid(logit if node in present else -logit))
        start += len(patient)

    batch = batch_of(patients, first_target=30)
    assert len(batch.terms.present) == len(terms)
    assert_same(function(scale * outputs, embedding, bias, batch.terms), torch.stack(terms).sum(), inputs, 1e-4 * scale)


def test_the_base_rate_loss_is_that_of_each_node_s_frequency():
    batch, model = batch_of(toy.timelines(LENGTHS)), model_of("gru")
    nodes, present = batch.terms.nodes.values, batch.terms.present
    rate = np.array([(present[nodes == node].sum() + 0.5) / ((nodes == node).sum() + 1) for node in nodes])
    assert Gradients(model).bias_loss([batch]) == pytest.approx(-np.log(np.where(present, rate, 1 - rate)).mean())
