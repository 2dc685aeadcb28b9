import os
import shutil
import subprocess
from pathlib import Path

import pytest

from ehrshift import api

os.environ.pop("MLFLOW_TRACKING_URI", None)
os.environ.pop("RAY_ADDRESS", None)
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

SLOW_FIXTURES = {"public_data", "namespace"}  # a test that asks for one is marked slow


@pytest.hookimpl(tryfirst=True)  # before `-m` reads the marks
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    # The longest files go first, so that the short ones can even out the workers' ends.
    longest = ["faults", "public_data", "network", "cluster", "docs", "private_ray", "cli"]
    rank = {f"test_{name}": number for number, name in enumerate(longest)}
    items.sort(key=lambda item: rank.get(item.path.stem, len(longest)))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """A quick test fails if it starts Ray, be it in a fixture of any scope or in a process of its own."""

    def refuse(*arguments):
        pytest.fail("A quick test may not start Ray. Mark this one with pytest.mark.slow.")

    with pytest.MonkeyPatch.context() as patch:
        if not item.get_closest_marker("slow"):
            patch.setattr("ehrshift.runtime.cluster.private_ray", refuse)
            patch.setenv("PYTHONPATH", str(Path(__file__).with_name("no_ray")), prepend=os.pathsep)
        return (yield)


@pytest.fixture(scope="session")
def public_data():
    if "EHRSHIFT_TEST_DATA" not in os.environ:
        pytest.skip("EHRSHIFT_TEST_DATA does not name the folder of public data sets")
    return Path(os.environ["EHRSHIFT_TEST_DATA"])


@pytest.fixture(scope="session")
def namespace():
    """Put before a command, this gives it a network of loopback alone, and its own mounts."""
    prefix = ["unshare", "--map-root-user", "--net", "--mount", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    if not (shutil.which("unshare") and shutil.which("ip")) or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("needs iproute2 and the right to make namespaces")
    return prefix


@pytest.fixture(scope="session")
def hospital(tmp_path_factory):
    """A small synthetic export. Tests do not change it."""
    folder = tmp_path_factory.mktemp("hospital")
    api.simulate(folder, 1500, days=12, codes=6, prevalence=6, format="parquet", quiet=True)
    return folder


@pytest.fixture(scope="session")
def small_study(hospital):
    """All five default models, on two tasks, at the smallest sizes that still train."""
    return {
        "data": {"path": str(hospital)},
        "years": {"id": "2009-2014", "ood": ["2015-2017", "2018-2021"]},
        "tasks": ["long_stay", "readmission"],
        "bootstrap": 100,
        "pretraining": {"epochs": 2, "batch_days": 1000, "probes": False},
        "ete": {"epochs": 2, "batch_days": 1000},
        "grids": {
            "gru": {"width": 8, "rate": [0.01]},
            "transformer": {"width": 8, "rate": [0.01], "layers": 1, "heads": 2, "head_width": 4, "feed_forward": 8},
            "lr": {"c": [0.01, 1]},
        },
    }
