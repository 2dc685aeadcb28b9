import os
import subprocess
import sys
from pathlib import Path


def test_the_scenarios_on_a_two_node_cluster(namespace, tmp_path):
    """They run in namespaces of their own: nothing can leave the machine, and every process ends with them."""
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")  # without it, a Ray head asks cloud metadata services
    environment = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}", "HOME": str(tmp_path)}
    contained = [*namespace, "unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    scenarios = [
        "pytest",
        "-qx",
        "-p",
        "no:cacheprovider",
        f"--basetemp={tmp_path}/t",
        Path(__file__).with_name("cluster_scenarios.py"),
    ]
    done = subprocess.run(
        [*contained, sys.executable, "-m", *scenarios], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-2000:]
