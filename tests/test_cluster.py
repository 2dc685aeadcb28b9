import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from ehrshift.runtime.lock import exclusive
from ehrshift.runtime.store import Place


def test_a_new_results_folder_is_private_and_an_old_one_is_left_as_it_is(tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old").chmod(0o750)
    for name, mode in (("new", 0o700), ("old", 0o750)):
        with exclusive(Place.of(tmp_path / name)):
            assert (tmp_path / name).stat().st_mode & 0o777 == mode


def test_a_job_without_the_runtime_environment_uploads_no_more():
    root = Path(__file__).parents[1]
    ignored = [line for line in (root / ".rayignore").read_text().splitlines() if not line.startswith("#")]
    assert ignored == yaml.safe_load((root / "jobs/runtime.yaml").read_text())["excludes"]


@pytest.mark.parametrize("file", ["cluster_scenarios.py", "autoscaler_scenarios.py"])
def test_the_scenarios_on_several_nodes(file, namespace, tmp_path):
    """They run in namespaces of their own: nothing can leave the machine, and every process ends with them."""
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")  # without it, a Ray head asks cloud metadata services
    environment = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    environment["PYTHONPATH"] = os.environ.get("PYTHONPATH", "")
    contained = [*namespace, "unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    scenarios = [
        "pytest",
        "-qx",
        "-p",
        "no:cacheprovider",
        f"--basetemp={tmp_path}/t",
        Path(__file__).with_name(file),
    ]
    done = subprocess.run(
        [*contained, sys.executable, "-m", *scenarios], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
