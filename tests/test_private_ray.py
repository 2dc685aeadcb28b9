import subprocess
import sys

import psutil

from processes import alive

PROGRAM = """
import subprocess, sys
from ehrshift.private_ray import private_ray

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
