"""Whatever goes wrong, the same command ends with the results of an undisturbed run."""

import json
import os
import re
import signal
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import inline
from ehrshift.runtime.store import Place
from ehrshift.runtime.tracking import Tracker
from ehrshift.stages.graph import STAGES
from processes import COMMAND, alive, descendants, ehrshift, kill_tree, wait_for

pytestmark = pytest.mark.slow

RUN = ["run", "study.yaml", "--out", "out"]


@pytest.fixture
def start(tmp_path, monkeypatch):
    monkeypatch.setenv("RAY_DEDUP_LOGS", "0")
    started = []

    def start(*options):
        with (tmp_path / "said").open("w") as said:
            started.append(
                subprocess.Popen([*COMMAND, *RUN, *options], cwd=tmp_path, stderr=said, start_new_session=True)
            )
        return started[-1]

    yield start
    for process in started:
        kill_tree(process)


def tracked(out):
    with closing(sqlite3.connect(out / "mlflow.db")) as database:
        return sorted(database.execute("SELECT name, status FROM runs"))


def test_the_driver_is_killed_in_every_stage_and_interrupted_once(start, small_study, tmp_path):
    study = {**small_study, "tasks": "long_stay", "models": ["count_lr", "clmbr_gru_lr", "ete_gru"]}
    study |= {"grids": {"gru": {"width": 8, "rate": [0.01, 0.003]}}, "resources": {"cpus": 2}}
    study["pretraining"] = {"epochs": 12, "patience": 12, "batch_days": 300, "probes": False}
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    store, finished = tmp_path / "out/store", {}

    def files():
        return {path for path in store.glob("*/*/**/*") if path.is_file()}

    def interrupt(stage, number):
        """As soon as the stage has written something."""
        process = start()
        wait_for(lambda: stage in (tmp_path / "said").read_text().split("\n"), process)
        before = files()
        wait_for(lambda: files() - before, process)
        family = descendants(process)
        os.kill(process.pid, number) if number == signal.SIGKILL else os.killpg(process.pid, number)
        status = process.wait()
        wait_for(lambda: not any(map(alive, family)), patience=45)
        finished.update({p: p.stat().st_mtime_ns for p in store.glob("*/*/manifest.json") if p not in finished})
        return status, family

    for stage in STAGES:
        if stage == "predictions":
            assert interrupt(stage, signal.SIGINT)[0] == 130
            assert "Traceback" not in (tmp_path / "said").read_text()
        status, family = interrupt(stage, signal.SIGKILL)
        assert (status, len(family) > 5) == (-signal.SIGKILL, True)
    last = start()
    wait_for(lambda: "events" in (tmp_path / "said").read_text(), last)
    last.send_signal(signal.SIGSTOP)
    second = ehrshift(tmp_path, *RUN)
    last.send_signal(signal.SIGCONT)
    assert (second.returncode, "Another run is writing" in second.stderr) == (2, True)
    assert last.wait() == 0

    calm = tmp_path / "calm"
    calm.mkdir()
    tracker = Tracker.for_results(Place.of(calm), pytest.fail)
    inline.run(study, calm, tracker=tracker)
    tracker.close("FINISHED")
    for name, read in (("predictions.parquet", pd.read_parquet), ("metrics.csv", pd.read_csv)):
        pd.testing.assert_frame_equal(read(tmp_path / "out" / name), read(calm / name), atol=1e-5)
    assert tracked(tmp_path / "out") == tracked(calm)
    assert {path: path.stat().st_mtime_ns for path in finished} == finished, "no finished work was repeated"
    assert not [path for path in files() if path.name.startswith("checkpoint") or path.suffix == ".partial"]
    scratch = re.findall(r"(\S+)/trials/tune-", (tmp_path / "out/ray.log").read_text())
    assert {Path(folder).exists() for folder in scratch} == {False}


def test_three_workers_compute_what_one_does_though_one_is_killed_and_so_is_a_data_task(start, small_study, tmp_path):
    """Patients are of very unequal length, and with such small batches a worker often has none."""
    study = {**small_study, "models": "clmbr_gru_lr", "tasks": "long_stay", "resources": {"workers": 3, "cpus": 8}}
    study |= {
        "grids": {"gru": {"width": 8, "rate": 0.003, "dropout": 0}},
        "pretraining": {"epochs": 3, "batch_days": 40},
    }
    (tmp_path / "study.yaml").write_text(json.dumps(study))

    process = start("--until", "encoders")
    wait_for(lambda: descendants(process, "ray::MapBatches"), process)[0].kill()
    wait_for(lambda: list(tmp_path.glob("out/store/network/*/checkpoint.safetensors")), process)
    descendants(process, "ray::RayTrainWorker")[-1].kill()
    assert process.wait() == 0, (tmp_path / "said").read_text()

    log = (tmp_path / "out/ray.log").read_text()
    assert log.count("Started training worker group of size 3") == 2
    again = set(re.findall(r"'epoch': (\d)", log.rpartition("Started training worker group")[2]))
    assert again in ({"2", "3"}, {"3"}), "the new workers began with a later epoch"
    alone = inline.run(study, tmp_path / "one", until="encoders")
    one = alone.job(alone.backend.trials[0]).out
    three = Place.of(tmp_path / "out/store/network" / one.key)
    np.testing.assert_allclose((three / "manifest.json").read_json()["facts"]["curve"], one.facts["curve"], rtol=1e-5)
    weights = (three / "weights.safetensors").read_arrays()
    for name, expected in (one / "weights.safetensors").read_arrays().items():
        np.testing.assert_allclose(weights[name], expected, atol=1e-4, err_msg=name)


def test_a_full_disk(namespace, small_study, tmp_path):
    study = {**small_study, "models": "count_lr", "tasks": "long_stay"}
    (tmp_path / "study.yaml").write_text(json.dumps(study))
    script = """
        mkdir out && mount -t tmpfs -o size=1m none out
        "$@" 2>first; echo $? >status
        mount -o remount,size=200m out && "$@" && cp out/metrics.csv .
    """
    subprocess.run(
        [*namespace, "sh", "-c", script, "-", *COMMAND, *RUN, "--until", "metrics"], cwd=tmp_path, check=True
    )

    assert (tmp_path / "status").read_text() == "1\n"
    assert "No space left" in (tmp_path / "first").read_text()
    assert "Traceback" not in (tmp_path / "first").read_text()
    inline.run(study, tmp_path / "calm", until="metrics")
    pd.testing.assert_frame_equal(pd.read_csv(tmp_path / "metrics.csv"), pd.read_csv(tmp_path / "calm/metrics.csv"))
