"""Adds the files of `additions/` to a copy of the package, as docs/architecture.md says to, and runs a study."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

pytestmark = pytest.mark.slow

TESTS = Path(__file__).parent
# The file with the table, the table's first line, and what is added to it.
LINES = [
    ("train/catalogue.py", "ENCODERS = {", '"mlp": Architecture("MLP", "perceptron:Perceptron"),'),
    ("train/catalogue.py", "HEADS = {", '"centroid": Head("centroid", "centroid"),'),
    ("data/tasks.py", "BUILT_IN = {", '"weekend": weekend.WEEKEND,'),
    ("data/export.py", "READERS = (", "register.READER,"),
]
IMPORTS = {"data/tasks.py": "weekend", "data/export.py": "register"}
MODELS = ["count_centroid", "count_centroid_oracle", "clmbr_mlp_centroid", "clmbr_mlp_lr", "ete_mlp", "count_gbm"]
PROGRAM = """
import json, sys, inline
inline.run(json.loads(sys.argv[1]), "out")
print(*sorted({"lightgbm", "ray", "torch"} & set(sys.modules)))
"""


def extend(package):
    shutil.copytree(TESTS.parent / "platform", package)
    shutil.copytree(TESTS / "additions", package, dirs_exist_ok=True)
    for name, table, line in LINES:
        before, after = (package / name).read_text().split(f"\n{table}")
        imported = f"from . import {IMPORTS[name]}\n" if name in IMPORTS else ""
        (package / name).write_text(f"{before}\n{imported}{table}{line}{after}")


def write_register(folder, rows=1500):
    """Stays last two days, and the code tells the weekday of the admission."""
    start = pd.Timestamp("2010-01-01 09:00") + pd.to_timedelta(np.random.default_rng(0).integers(720, size=rows), "D")
    table = pd.DataFrame({"subject_id": np.arange(rows) // 4, "birth": "1950-01-01", "start": start})
    folder.mkdir()
    table.assign(stop=start + pd.Timedelta(days=2), code=start.day_name()).to_csv(folder / "register.csv", index=False)


def test_an_encoder_a_head_a_task_and_a_reader_each_take_a_file_and_a_line(tmp_path):
    extend(tmp_path / "ehrshift")
    write_register(tmp_path / "export")
    study = {
        "data": {"path": "export"},
        "years": {"id": 2010, "ood": 2011},
        "tasks": "weekend",
        "models": MODELS,
        "bootstrap": 20,
        "pretraining": {"epochs": 1},
        "ete": {"epochs": 1},
        "grids": {"mlp": {"rate": 0.01}, "centroid": {"scale": [1, 2]}, "gbm": {"trees": 2}},
    }

    def libraries_loaded():
        command = [sys.executable, "-c", PROGRAM, json.dumps(study)]
        env = os.environ | {"PYTHONPATH": os.pathsep.join(map(str, (tmp_path, TESTS)))}
        return subprocess.check_output(command, cwd=tmp_path, env=env, text=True).split()

    assert libraries_loaded() == ["lightgbm", "torch"]
    auroc = pd.read_csv(tmp_path / "out/metrics.csv").query("metric == 'auroc'").groupby("model").estimate.min()
    assert set(auroc.dropna().index) == set(MODELS)
    assert auroc["count_centroid"] > 0.9
    assert (tmp_path / "out/models/weekend/clmbr_mlp_centroid/head.safetensors").exists()
    report = (tmp_path / "out/report.html").read_text()
    assert "CLMBR-MLP + centroid" in report
    assert "Weekend discharge</strong>: discharge on a Saturday or Sunday" in report
    assert libraries_loaded() == [], "a cached run needs none of them"
