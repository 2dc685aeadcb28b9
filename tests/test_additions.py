"""Runs a study through the files of `additions/`, in a process of its own, since they add to the package's tables."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.slow

TESTS = Path(__file__).parent
MODELS = [
    "count_centroid", "count_centroid_oracle", "count_gbm", "clmbr_mlp_centroid", "clmbr_mlp_lr", "gap_mlp_lr",
    "ete_mlp",
]  # fmt: skip
PROGRAM = """
import additions.rows
import json, sys, inline
inline.run(json.loads(sys.argv[1]), "out")
print(*sorted({"lightgbm", "ray", "torch"} & set(sys.modules)))
"""


def write_register(folder, rows=1500):
    """Stays last two days, and the code tells the weekday of the admission."""
    start = pd.Timestamp("2010-01-01 09:00") + pd.to_timedelta(np.random.default_rng(0).integers(720, size=rows), "D")
    table = pd.DataFrame({"subject_id": np.arange(rows) // 4, "birth": "1950-01-01", "start": start})
    folder.mkdir()
    table.assign(stop=start + pd.Timedelta(days=2), code=start.day_name()).to_csv(folder / "register.csv", index=False)


def test_an_encoder_a_head_an_objective_a_task_and_a_reader_each_take_a_file_and_a_line(tmp_path):
    write_register(tmp_path / "export")
    study = {
        "data": {"path": "export"},
        "years": {"id": 2010, "ood": 2011},
        "tasks": "weekend",
        "models": MODELS,
        "bootstrap": 20,
        "pretraining": {"epochs": 1},
        "ete": {"epochs": 1},
        "grids": {
            "mlp": {"rate": 0.01},
            "centroid": {"scale": [1, 2]},
            "gbm": {"trees": 2},
            "gap": {"within": [30, 150]},
        },
    }

    def libraries_loaded():
        command = [sys.executable, "-c", PROGRAM, json.dumps(study)]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (TESTS.parent, TESTS)))}
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True).split()

    assert libraries_loaded() == ["lightgbm", "torch"]
    auroc = pd.read_csv(tmp_path / "out/metrics.csv").query("metric == 'auroc'").groupby("model").estimate.min()
    assert set(auroc.dropna().index) == set(MODELS)
    assert auroc["count_centroid"] > 0.9
    assert (tmp_path / "out/models/weekend/clmbr_mlp_centroid/head.safetensors").exists()
    trials = pd.read_csv(tmp_path / "out/trials.csv").query("model == 'gap_mlp'")
    assert [json.loads(point)["within"] for point in trials.settings] == [30, 150]
    assert trials.base_rate_loss.nunique() == 2, "the setting reaches the objective"
    report = (tmp_path / "out/report.html").read_text()
    assert "CLMBR-MLP + centroid" in report
    assert "Gap-MLP + LR" in report
    assert "Weekend discharge</strong>: discharge on a Saturday or Sunday" in report
    assert libraries_loaded() == [], "a cached run needs none of them"
