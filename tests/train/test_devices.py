import sys
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from mlflow import MlflowClient

import inline
import toy
from ehrshift.errors import InputError
from ehrshift.runtime import devices
from ehrshift.runtime.capacity import Needs, Resources
from ehrshift.runtime.cluster import InProcess
from ehrshift.runtime.steps import Step
from ehrshift.runtime.store import Place
from ehrshift.runtime.tracking import Tracker
from ehrshift.train import loop


@pytest.fixture
def card(monkeypatch):
    """torch answers as on a machine with an H100."""
    answers = {
        "init": None,
        "device_count": 1,
        "get_arch_list": ["sm_75", "sm_90", "sm_100"],
        "get_device_capability": (9, 0),
        "get_device_name": "H100",
    }
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    for name in answers:
        monkeypatch.setattr(torch.cuda, name, lambda *arguments, name=name: answers[name])
    return answers


def test_a_task_has_the_device_that_it_was_given(card):
    def device(**settings):
        needs = InProcess().grant(Resources(**settings), 1)
        return dict(InProcess().map_shards(devices.given, [()], needs))[0]

    assert device(gpus_per_worker=0.25) == ("cuda", 0.25)
    assert device(gpus_per_worker=0) == device() == devices.given() == ("cpu", 1)
    assert devices.describe("cuda:0") == "cuda (H100)"


def test_a_gpu_that_torch_cannot_use_is_refused_with_the_reason(card, monkeypatch):
    def old_driver():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 12020). Please update it.")

    def refused(reason):
        with pytest.raises(InputError, match=reason):
            InProcess().grant(Resources(gpus_per_worker=1), 1)

    card |= {"get_device_capability": (7, 0), "get_device_name": "V100"}
    refused("no code for a card as old as the V100")
    monkeypatch.setattr(torch.cuda, "init", old_driver)
    refused(r"driver on your system is too old \(found version 12020\)\. Install")
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: False)
    refused("built without CUDA")


def test_a_share_of_a_card_budgets_that_share_of_its_memory(monkeypatch):
    needed = loop.CELL_BYTES * 1000 * len(toy.HIERARCHY.children)
    gpu = SimpleNamespace(total_memory=4 * needed, major=9, multi_processor_count=0, shared_memory_per_block_optin=0)
    encoder = SimpleNamespace(core=SimpleNamespace(packs=lambda *sizes: True))
    model = SimpleNamespace(bias=SimpleNamespace(is_cuda=True, device="cuda"), encoder=encoder, packs=True)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: gpu)
    monkeypatch.setattr(loop, "find_spec", bool)
    monkeypatch.setattr(loop, "which", bool)
    monkeypatch.setattr(loop, "Gradients", lambda model: "plain")
    monkeypatch.setitem(
        sys.modules,
        "ehrshift.train.kernels.gpu.gpu_gradients",
        SimpleNamespace(GpuGradients=lambda *arguments: "dense"),
    )
    assert [loop.gradients_for(model, toy.HIERARCHY, 1000, share) for share in (1, 0.25)] == ["dense", "plain"]

    sequences = toy.sequences(toy.timelines([20] * 300), None)
    batches = (loop.in_order(sequences, toy.HIERARCHY, memory=share) for share in (1, 0.25))
    whole, quarter = (max(batch.lengths.sum() for batch in each) for each in batches)
    assert quarter <= loop.INFERENCE_DAYS / 4 + 21 < whole


def test_a_study_with_no_gpu_stays_on_the_cpu_and_says_and_records_so(small_study, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)  # the optimiser asks
    tracker = Tracker.for_results(Place.of(tmp_path), print)
    settings = ["models=clmbr_gru_lr", "tasks=long_stay", "pretraining.probes=true", "resources.gpus_per_worker=0"]
    inline.run(small_study, tmp_path, *settings, until="predictions", tracker=tracker, quiet=False)
    said = capsys.readouterr().err
    for work in ("pretraining (gru)", "representations", "probing encoders"):
        assert f"{work}: on cpu" in said
    assert pd.read_csv(tmp_path / "trials.csv").device.tolist() == ["cpu"] * 3
    runs = MlflowClient(tracker.uri).search_runs([tracker.parent.info.experiment_id], "tags.stage = 'pretraining'")
    assert [run.data.tags["device"] for run in runs] == ["cpu"]


class Idle(Step):
    kind, version = "idle", 1

    def make(self, out, work):
        return {}


def test_workers_that_must_share_cpus_are_named(small_study, tmp_path, capsys):
    run = inline.start(small_study, tmp_path, "resources.workers=8", quiet=False)
    run.backend.grant = lambda *asked: Needs(8, 0.5)
    run.try_all("pretraining", [run.job(Idle())], 8)
    said = capsys.readouterr().err
    assert "a trial gets 8 workers, each with 0.5 CPU and no GPU" in said
    assert "To insist on more, set resources.gpus_per_worker" in said
