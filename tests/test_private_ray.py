import os
import subprocess
import sys

import psutil
import pytest

from processes import alive

PROGRAM = """
import subprocess, sys
from ehrshift.runtime.private_ray import private_ray

def stray():
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    return subprocess.Popen(["sleep", "100"], start_new_session=True, **silent).pid

for _ in range(2):  # a second Ray in one process must start too
    with private_ray(1):
        import ray
        pids = ray.get(ray.remote(stray).remote()), stray()
    print("pids", *pids)
"""


def test_a_process_that_escapes_ray_is_ended_and_the_caller_s_own_are_not(namespace):
    done = subprocess.run([*namespace, sys.executable, "-c", PROGRAM], capture_output=True, text=True, check=True)
    pairs = [list(map(int, line.split()[1:])) for line in done.stdout.splitlines() if line.startswith("pids")]
    living = [[psutil.pid_exists(pid) and alive(psutil.Process(pid)) for pid in pair] for pair in pairs]
    for _, own in pairs:
        psutil.Process(own).kill()
    assert living == [[False, True]] * 2


def run(namespace, home, program):
    """In a home where the program's own `ray.init` asks no metadata service."""
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    variables = os.environ | {"HOME": str(home), "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    variables.pop("RAY_AUTH_TOKEN", None)
    done = subprocess.run([*namespace, sys.executable, "-c", program], env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


OWN = "ray.init(num_cpus=1, include_dashboard=False); ray.shutdown()"
PRIVATE = "with private_ray(1): assert ray.get(ray.remote(lambda: 1).remote()) == 1"


@pytest.mark.parametrize("steps", [(OWN, PRIVATE), (PRIVATE, OWN)], ids=["before", "after"])
def test_the_caller_can_run_a_ray_of_their_own(steps, namespace, tmp_path):
    run(namespace, tmp_path, "\n".join(["import ray; from ehrshift.runtime.private_ray import private_ray", *steps]))


BACKEND = """
import os, time, pytest, ray
from ehrshift.runtime.capacity import Needs, Resources
from ehrshift.runtime.cluster import RayBackend
from ehrshift.runtime import ray_data as parallel
from ehrshift.errors import RunError
from ehrshift.runtime.store import Place

def meet(own, other):
    Place.of(f"~/{own}").write_bytes(b"")
    return any(Place.of(f"~/{other}").exists() or time.sleep(0.1) for _ in range(1200))

ray.init(num_cpus=2, num_gpus=1, include_dashboard=False)  # Ray takes the GPU on trust
parallel.ATTEMPTS = 2
with RayBackend(Resources(), Place.of("~/out")) as backend:
    backend.join([], None)
    found = backend.map_shards(lambda n: (n, len(ray.get_gpu_ids())), [(5,), (6,), (7,)], needs=Needs(gpus=1))
    assert dict(found) == {0: (5, 1), 1: (6, 1), 2: (7, 1)}
    assert all(met for _, met in backend.map_shards(meet, [("a", "b"), ("b", "a")], needs=Needs()))
    with pytest.raises(RunError, match="died 2 times"):
        list(backend.map_shards(lambda: os.kill(os.getpid(), 9), [()], needs=Needs()))
"""


def test_shard_tasks_get_a_gpu_run_side_by_side_and_one_that_always_dies_ends_the_run(namespace, tmp_path):
    run(namespace, tmp_path, BACKEND)
