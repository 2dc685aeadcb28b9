"""A head with no CPU, whose autoscaler starts local nodes with a logical GPU. test_cluster.py runs this file."""

import json
import os
import shutil
import socket
import subprocess
import tempfile
import time

import pytest

from ehrshift.errors import InputError
from ehrshift.runtime import devices
from ehrshift.runtime.capacity import Needs, Resources
from ehrshift.runtime.cluster import RayBackend
from ehrshift.runtime.steps import Job, Step
from ehrshift.runtime.store import Place, Store
from processes import kill_tree, wait_for

pytestmark = pytest.mark.slow

HEAD_ID = "fffffffffffffffffffffffffffffffffffffffffffffffffff00000"  # as Ray's fake provider knows it
IDLE_SECONDS = 2
ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_AUTH_MODE": "disabled",
    "RAY_FAKE_CLUSTER": "1",
    "RAY_enable_autoscaler_v2": "1",
    "AUTOSCALER_UPDATE_INTERVAL_S": "1",
    "CUDA_VISIBLE_DEVICES": "99",  # so that torch can use no card, on any machine
}
SCALING = {
    "cluster_name": "fake",
    "max_workers": 2,
    "idle_timeout_minutes": IDLE_SECONDS / 60,
    "provider": {
        "type": "external",  # the type `fake_multinode` needs a file that Ray's wheel lacks
        "module": "ray.autoscaler._private.fake_multi_node.node_provider.FakeMultiNodeProvider",
        "use_node_id_as_ip": True,
        "disable_node_updaters": True,
        "disable_launch_config_check": True,
        "launch_multiple": True,
        "head_node_id": HEAD_ID,
    },
    "head_node_type": "ray.head.default",
    "available_node_types": {
        "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
        "gpu": {"resources": {"CPU": 1, "GPU": 1}, "node_config": {}, "min_workers": 0, "max_workers": 2},
    },
    "auth": {},
    "file_mounts": {},
    "cluster_synced_files": [],
    **{f"{step}_commands": [] for step in ("setup", "head_setup", "worker_setup", "worker_start_ray")},
}


@pytest.fixture(scope="module")
def ray(tmp_path_factory):
    assert not [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))], (
        "run test_cluster.py"
    )
    os.environ.update(ENVIRONMENT)
    import ray

    folder, scratch = tmp_path_factory.mktemp("autoscaler"), tempfile.mkdtemp()
    (folder / "scaling.json").write_text(json.dumps(SCALING))
    options = [
        "--num-cpus=0",
        "--include-dashboard=false",
        f"--temp-dir={scratch}",
        "--autoscaling-config=scaling.json",
    ]
    identity = {"RAY_CLOUD_INSTANCE_ID": HEAD_ID, "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID}
    with (folder / "log").open("w") as log:
        command = ["ray", "start", "--head", "--block", *options]
        head = subprocess.Popen(command, cwd=folder, env=os.environ | identity, stdout=log, stderr=log)
    wait_for(lambda: "Ray runtime started" in (folder / "log").read_text(), head, 0.2)
    ray.init("127.0.0.1:6379")
    yield ray
    ray.shutdown()
    kill_tree(head)
    shutil.rmtree(scratch, ignore_errors=True)


def workers(ray):
    return {node["NodeID"] for node in ray.nodes() if node["Alive"]} - {HEAD_ID}


def test_what_cannot_come_or_could_not_track_is_refused(ray, tmp_path):
    with RayBackend(Resources(), Place.of(tmp_path)) as backend, pytest.raises(InputError, match="an SQLite file"):
        backend.join([], "sqlite:///mlflow.db")
    resources = Resources(cpus_per_worker=64, wait_minutes=0.01)
    with (
        RayBackend(resources, Place.of(tmp_path / "b")) as backend,
        pytest.raises(InputError, match=r"came in 0\.01 min"),
    ):
        backend.join([], None)
    assert not workers(ray)


def test_a_study_waits_for_its_gpus_keeps_them_and_lets_them_go(ray, tmp_path, monkeypatch):
    from ehrshift.tune.launch import run_trials  # Ray reads the fixture's environment when it is imported

    class Trial(Step):
        kind, version = "trial", 1

        def make(self, out, work):
            return {"share": devices._GPUS.get(), "cards": len(ray.get_gpu_ids())}

    monkeypatch.setattr(devices, "gpu_fault", lambda: None)  # the logical GPUs pass for real ones
    said, resources = [], Resources(workers=2, gpus_per_worker=0.5)
    with RayBackend(resources, Place.of(tmp_path), said.append) as backend:
        backend.join([], None)
        assert "Waiting up to 15 min" in said[0]
        assert backend.grant(resources, 2) == Needs(2, 1, 1)
        first, needs = workers(ray), backend.grant(resources, 1)
        assert len(first) == 2
        found = backend.map_shards(lambda: (devices._GPUS.get(), len(ray.get_gpu_ids())), [()], needs)
        assert dict(found) == {0: (0.5, 1)}
        trial = Job.of(Store(Place.of(tmp_path)), Trial())
        backend.run_trials(run_trials, [trial], needs, lambda number: None)
        assert (trial.out.facts["share"], trial.out.facts["cards"]) == (0.5, 1)
        time.sleep(3 * IDLE_SECONDS)
        assert workers(ray) == first
    wait_for(lambda: not workers(ray), every=0.2, patience=120)


def test_a_late_node_must_see_the_files_and_its_gpu_must_work(ray, tmp_path):
    def join(name, resources, *inputs):
        with RayBackend(resources, Place.of(tmp_path / name), said.append) as backend:
            backend.join(inputs, None)
            return backend.grant(resources, 1)

    said = []
    assert join("unset", Resources()) == Needs(1, 1, 0)
    assert "Ray counts a GPU on the node" in said[-1]
    assert said[-1].endswith("The CPU is used instead.")
    with pytest.raises(InputError, match=r"gpus_per_worker: Ray counts a GPU on the node .*, but torch"):
        join("asked", Resources(gpus_per_worker=1))
    with (tmp_path / "person.csv").open("w") as file:
        own = Place(f"/proc/self/fd/{os.dup2(file.fileno(), 777)}")  # a path that only this process sees
    with pytest.raises(InputError, match="cannot see /proc/self/fd/777"):
        join("unshared", Resources(gpus_per_worker=0), own)
