import os
import subprocess
import sys

import numpy as np
import pytest

import toy
from ehrshift.train import loop
from ehrshift.train.catalogue import ENCODERS, OBJECTIVES
from ehrshift.train.schedule import Schedule

TRAIN, HELD_OUT = toy.timelines([12] * 80), toy.timelines([12] * 30, seed=1)


def labels(patients):
    return [sum(10 in day for day in patient) > 8 for patient in patients]


def fit(
    architecture="gru", objective="clmbr", epochs=4, patience=9, device="cpu", label=labels, network=None, **options
):
    settings = toy.network(architecture, objective, **network or {})
    model = loop.create(settings, len(toy.PARENTS), 0)
    data = [toy.sequences(patients, label(patients) if objective == "ete" else None) for patients in (TRAIN, HELD_OUT)]
    return loop.fit(
        model, *data, toy.HIERARCHY, settings, Schedule(epochs, patience, 100), 0, loop.Team(device=device), **options
    )


@pytest.mark.parametrize("device", toy.DEVICES)
@pytest.mark.parametrize("objective", OBJECTIVES)
@pytest.mark.parametrize("architecture", ENCODERS)
def test_it_learns(architecture, objective, device):
    fitted = fit(architecture, objective, epochs=6, device=device)
    assert fitted.curve[:, 1].min() < 0.85 * fitted.base_rate_loss


@pytest.mark.parametrize("device", toy.DEVICES)
@pytest.mark.parametrize("architecture", ENCODERS)
def test_a_resumed_training_ends_where_an_unbroken_one_does(architecture, device):
    states, noisy = [], {"dropout": 0.2, "code_dropout": 0.2}
    whole = fit(architecture, network=noisy, device=device, after_epoch=lambda curve, state: states.append(state()))
    resumed = fit(architecture, network=noisy, device=device, resume=states[1])
    np.testing.assert_array_equal(resumed.curve, whole.curve)
    np.testing.assert_equal(resumed.weights, whole.weights)


def test_patience_stops_it_and_the_best_epoch_is_kept_and_was_validated_without_noise():
    def noise(patients):
        return np.random.default_rng(len(patients)).random(len(patients)) < 0.5

    fitted = fit(objective="ete", epochs=50, patience=2, label=noise, network={"dropout": 0.3, "code_dropout": 0.3})
    assert len(fitted.curve) == fitted.curve[:, 1].argmin() + 3 < 50
    model = loop.load(loop.create(toy.network("gru", "ete"), len(toy.PARENTS), 1), fitted.weights)
    logits = loop.outputs(model, toy.sequences(HELD_OUT, noise(HELD_OUT)), toy.HIERARCHY)[:, 0]
    assert np.logaddexp(0, np.where(noise(HELD_OUT), -logits, logits)).mean() == pytest.approx(
        fitted.curve[:, 1].min(), rel=1e-5
    )


def test_divergence_ends_it():
    fitted = fit(epochs=9, network={"rate": 1e30})
    assert fitted.diverged
    assert len(fitted.curve) == 1


def test_it_needs_only_torch_numpy_and_numba():
    heavy = "{'ray', 'mlflow', 'pandas', 'duckdb', 'pydantic', 'safetensors', 'sklearn'}"
    program = f"import sys, ehrshift.train.loop; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True).stdout == "[]\n"


WORKER = """
import sys, torch, toy
from ehrshift.train import loop, schedule
rank, workers = map(int, sys.argv[1:3])
torch.distributed.init_process_group("gloo", sys.argv[3], rank=rank, world_size=workers)
network, data = toy.network("gru", rate=0.005), [toy.sequences(toy.timelines([12] * 81, seed)) for seed in (0, 1)]
model, team = loop.create(network, 10, 0), loop.Team(rank, workers, sys.argv[4])
print(*loop.fit(model, *data, toy.HIERARCHY, network, schedule.Schedule(4, 4, 96), 0, team).curve.flat)
"""


@pytest.mark.slow
@pytest.mark.parametrize("device", toy.DEVICES)
def test_two_workers_reach_one_worker_s_losses(device, tmp_path):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "GLOO_SOCKET_IFNAME": "lo"}
    program = [sys.executable, "-c", WORKER]
    commands = [[*program, rank, size, f"file://{tmp_path}/{size}", device] for rank, size in ("01", "02", "12")]
    workers = [subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) for command in commands]
    alone, first, second = (np.array(w.communicate(timeout=120)[0].splitlines()[-1].split(), float) for w in workers)
    np.testing.assert_array_equal(first, second)
    np.testing.assert_allclose(first, alone, rtol=1e-4 if device == "cpu" else 0.01)
