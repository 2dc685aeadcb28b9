"""The commands, in processes of their own and on a real Ray."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import exports
import inline


def ehrshift(folder, *arguments):
    return subprocess.run(
        [sys.executable, "-m", "ehrshift", *arguments], cwd=folder, capture_output=True, text=True, timeout=900
    )


def test_simulate_init_run_and_run_again(tmp_path):
    assert (
        ehrshift(
            tmp_path, "simulate", "--patients", "600", "--days", "10", "--codes", "5", "--out", "my export"
        ).returncode
        == 0
    )
    assert ehrshift(tmp_path, "init", "my export").returncode == 0
    command = ["run", "study.yaml", "--out", "out", "--set", "models=count_lr", "--set", "resources.cpus=1"]

    first = ehrshift(tmp_path, *command)
    assert first.returncode == 0, first.stderr
    assert all(text in first.stderr for text in ("rows read", "AUROC", "synthetic", "out/report.html", "mlflow server"))
    assert len(first.stderr.splitlines()) < 60
    log = (tmp_path / "out/ray.log").read_text()

    assert ehrshift(tmp_path, *command).returncode == 0
    assert pd.read_csv(tmp_path / "out/timings.csv").cached.tolist() == [True] * 7
    assert (tmp_path / "out/ray.log").read_text().count("Started a local Ray") == log.count("Started a local Ray") == 1


def test_three_train_workers_compute_what_one_does(small_study, tmp_path):
    """Patients are of very unequal length, and with such small batches a worker often has none."""
    study = {**small_study, "models": "clmbr_gru_lr", "tasks": "long_stay", "resources": {"workers": 3, "cpus": 2}}
    study |= {
        "grids": {"gru": {"width": 8, "rate": 0.003, "dropout": 0}},
        "pretraining": {"epochs": 2, "batch_days": 40},
    }
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    done = ehrshift(tmp_path, "run", "study.yaml", "--out", "three", "--until", "encoders")
    assert done.returncode == 0, done.stderr
    assert "worker group of size 3" in (tmp_path / "three/ray.log").read_text()

    run = inline.run(study, tmp_path / "one", until="encoders")
    one = run.backend.trials[0].out
    three = type(one.place).of(tmp_path / "three/store/network" / one.key)
    np.testing.assert_allclose((three / "manifest.json").read_json()["facts"]["curve"], one.facts["curve"], rtol=1e-5)
    weights = (three / "weights.safetensors").read_arrays()
    for name, expected in (one / "weights.safetensors").read_arrays().items():
        np.testing.assert_allclose(weights[name], expected, atol=1e-4, err_msg=name)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.yaml", "--out", "out"], "absent.yaml is not a study file"),
        (["run", "study.yaml", "--out", "out", "--set", "sead=1"], "Did you mean seed?"),
        (["run", "study.yaml", "--out", "out", "--until", "end"], "there is no stage 'end'"),
        (["run", "study.yaml", "--out", "study.yaml"], "is a file"),
        (["run", "study.yaml", "--out", "out"], "death.csv, column death_date, data row 1: 'soon'"),
        (["init", "export"], "study.yaml exists already"),
        (["simulate", "--patients", "5", "--out", "export"], "export"),
    ],
)
def test_a_mistake_exits_with_status_2_and_no_traceback(arguments, message, tmp_path):
    (tmp_path / "study.yaml").write_text(json.dumps(exports.study(exports.omop(tmp_path / "export", death=["1,soon"]))))
    done = ehrshift(tmp_path, *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
