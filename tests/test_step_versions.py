"""A step that gives another output must have another version, or users' stores would hand back the old one.

After raising a version, record the outputs again with `python tests/test_step_versions.py`.
"""

import json
import pkgutil
import shutil
import tempfile
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file

import ehrshift
import inline
from ehrshift import api, study
from ehrshift.data.simulator.simulation import Simulation
from ehrshift.data.simulator.writing import Hospital
from ehrshift.runtime.steps import Step
from ehrshift.runtime.store import Place

HERE = Path(__file__).parent
RECORD = HERE / "step_outputs.json"
TOLERANCE = 1e-3  # another processor rounds otherwise
VARYING = {"seconds", "trial"}  # columns that differ from run to run


def outputs(home):
    """For each kind of step, in the order of its first use: its version, and a checksum of each name of file."""
    shutil.unpack_archive(HERE / "released/0.1.0.tar.xz", home, filter="tar")
    settings = study.load(Place.of(home / "study.yaml")).plain()
    reuse = f"pretraining.reuse={{transformer: '{home}/results/models/long_stay/clmbr_transformer_lr'}}"
    run = inline.run(settings, home / "a", "pretraining.probes=true", "report.min_cell=2", reuse)
    run.get(Hospital(Simulation(20, days=5, codes=2, format="parquet")))
    years = settings["years"]
    api.evaluate(home / "a/predictions.parquet", years["id"], years["ood"], home / "b", quiet=True)

    found = {}
    for path in sorted(home.glob("[ab]/store/*/*/manifest.json"), key=lambda path: path.stat().st_mtime_ns):
        manifest = json.loads(path.read_text())
        kind = found.setdefault(manifest["kind"], {"version": manifest["version"], "files": defaultdict(float)})
        for name in manifest["sizes"]:
            kind["files"][Path(name).name] += checksum(path.parent / name)
    return found


def checksum(path):
    """It moves with a value and with its place, but hardly with rounding. Of a page or a figure, it is only a count."""
    if path.suffix == ".safetensors":
        columns = [array.ravel() for array in load_file(path).values()]
    elif path.suffix == ".parquet":
        columns = [numbers(column) for name, column in pd.read_parquet(path).items() if name not in VARYING]
    else:
        return 1
    sums = [np.nansum(np.abs(column.astype(float)) * (1 + np.arange(len(column)) % 7)) for column in columns]
    return float(np.log1p(sums).sum())  # so that a column of large numbers hides no other


def numbers(column):
    if pd.api.types.is_datetime64_any_dtype(column):
        return (column.dt.day_of_year + column.dt.hour + column.dt.year % 10).to_numpy(float)
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float, na_value=np.nan)
    return np.array([np.sum(value) if isinstance(value, np.ndarray) else len(str(value)) for value in column], float)


def changed(found, recorded):
    """The kinds whose output is not the recorded one. All but the first may only be passing a change on."""
    before = {kind: pytest.approx(entry["files"], abs=TOLERANCE) for kind, entry in recorded.items()}
    return [kind for kind, entry in found.items() if kind in before and dict(entry["files"]) != before[kind]]


def check_versions(found, recorded):
    for kind in changed(found, recorded)[:1]:
        assert found[kind]["version"] > recorded[kind]["version"], f"{kind} gives another output. Raise its version."


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return outputs(tmp_path_factory.mktemp("steps"))


def test_each_step_gives_the_output_that_was_recorded_for_its_version(found):
    recorded = json.loads(RECORD.read_text())
    check_versions(found, recorded)
    versions = [{kind: entry["version"] for kind, entry in each.items()} for each in (found, recorded)]
    assert (changed(found, recorded), versions[0]) == ([], versions[1]), f"Record them: python {__file__}"


def test_no_step_is_left_out(found):
    for room in ("data", "train", "tune", "eval", "stages", "commands"):
        for module in pkgutil.walk_packages([f"{ehrshift.__path__[0]}/{room}"], f"ehrshift.{room}."):
            if ".gpu." not in module.name:
                import_module(module.name)
    kinds, steps = [], [Step]
    for step in steps:
        steps += [each for each in step.__subclasses__() if each.__module__.startswith("ehrshift")]
        kinds += [step.kind] if "kind" in vars(step) else []
    assert sorted(kinds) == sorted(found)


def test_a_changed_output_under_the_same_version_is_refused(found):
    recorded = json.loads(json.dumps(found))
    recorded["cohort"]["files"]["cohort.parquet"] += 0.01
    with pytest.raises(AssertionError, match="cohort gives another output"):
        check_versions(found, recorded)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        now = outputs(Path(folder))
    check_versions(now, json.loads(RECORD.read_text()))
    RECORD.write_text(json.dumps(now, indent=1) + "\n")
