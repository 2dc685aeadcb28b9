"""The commands, in processes of their own and on a real Ray."""

import json

import pandas as pd
import pytest

import exports
from processes import ehrshift

pytestmark = pytest.mark.slow


def test_simulate_init_run_and_run_again(tmp_path):
    assert (
        ehrshift(
            tmp_path, "simulate", "--patients", "600", "--days", "10", "--codes", "5", "--out", "my export"
        ).returncode
        == 0
    )
    shown = ehrshift(tmp_path, "init", "my export").stdout
    assert shown.startswith((tmp_path / "study.yaml").read_text())
    command = ["run", "study.yaml", "--out", "out", "--set", "models=count_lr", "--set", "resources.cpus=1"]

    first = ehrshift(tmp_path, *command)
    assert first.returncode == 0, first.stderr
    assert all(text in first.stdout for text in ("AUROC", "synthetic", "out/report.html", "mlflow server"))
    assert "rows read" in first.stderr
    assert len(first.stderr.splitlines()) < 60
    log = (tmp_path / "out/ray.log").read_text()

    assert ehrshift(tmp_path, *command).returncode == 0
    assert pd.read_csv(tmp_path / "out/timings.csv").cached.tolist() == [True] * 7
    assert (tmp_path / "out/ray.log").read_text().count("Started a local Ray") == log.count("Started a local Ray") == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "absent.yaml", "--out", "out"], "There is no study file"),
        (["run", "study.yaml", "--out", "out", "--set", "sead=1"], "Did you mean seed?"),
        (["run", "study.yaml", "--out", "out", "--until", "end"], "there is no stage 'end'"),
        (["run", "study.yaml", "--out", "study.yaml"], "is a file"),
        (["run", "study.yaml", "--out", "out"], "death.csv, column death_date, data row 1: 'soon'"),
        (["init", "export"], "study.yaml exists already"),
        (["init", "export", "postgresql://me:hunter2@host/db"], "postgresql://***@host/db holds credentials"),
        (["simulate", "--patients", "5", "--out", "export"], "export"),
    ],
)
def test_a_mistake_exits_with_status_2_and_no_traceback(arguments, message, tmp_path):
    (tmp_path / "study.yaml").write_text(json.dumps(exports.study(exports.omop(tmp_path / "export", death=["1,soon"]))))
    done = ehrshift(tmp_path, *arguments)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr
