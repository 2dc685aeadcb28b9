"""A Ray of the run's own, which listens on loopback only and calls nothing outside the machine."""

import atexit
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import psutil

# Waits for the driver to close its input, which a kill does too. Ray's agents would live on for a minute after one.
_JANITOR = """
import contextlib, shutil, sys, psutil
processes = []
for line in sys.stdin:
    with contextlib.suppress(psutil.Error):
        processes.append(psutil.Process(int(line)))
for process in processes:
    with contextlib.suppress(psutil.Error):
        for member in [*process.children(recursive=True), process]:
            member.kill()
for folder in sys.argv[1:]:
    shutil.rmtree(folder, ignore_errors=True)
"""


@contextmanager
def private_ray(cpus: int | None) -> Iterator[str]:
    """Yields its scratch folder. However the run ends, neither that folder nor any process of this Ray is left."""
    # Sockets live in the folder, and their paths must be short. What Ray spills is patient data, and obeys TMPDIR.
    spill = tempfile.mkdtemp(prefix="ehrshift-spill-")
    scratch = tempfile.mkdtemp(prefix="ehr", dir=None if len(tempfile.gettempdir()) < 20 else "/tmp")
    loopback = next((name for _, name in socket.if_nameindex() if name.startswith("lo")), "lo")
    with ExitStack() as stack:
        command = [sys.executable, "-P", "-c", _JANITOR, scratch, spill]
        janitor = stack.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, text=True, start_new_session=True)
        )
        quiet = {
            "RAY_TMPDIR": scratch,
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "GLOO_SOCKET_IFNAME": loopback,
            "NCCL_SOCKET_IFNAME": loopback,
        }
        stack.enter_context(environment(quiet))
        import ray
        from ray._private import ray_constants

        # Ray reads its variable when it is imported, which a caller of the API may have done already.
        ray_constants.ENABLE_RAY_CLUSTER = False
        stack.callback(ray.shutdown)
        others = set(psutil.Process().children(recursive=True))
        with environment({"HOME": _private_home()}):
            ray.init(address="local", num_cpus=cpus, include_dashboard=False, object_spilling_directory=spill)
        for process in set(psutil.Process().children(recursive=True)) - others:
            print(process.pid, file=janitor.stdin, flush=True)
        yield scratch


@cache  # Ray keeps its token there, and remembers it for the life of the process
def _private_home() -> str:
    """The user's home as Ray's processes see it: plus the file without which Ray asks cloud metadata services."""
    home, own = Path(tempfile.mkdtemp(prefix="ehrshift-home-")), (".ray", "ray_bootstrap_config.yaml")
    atexit.register(shutil.rmtree, home, ignore_errors=True)
    for entry in Path.home().glob("*"):
        if entry.name not in own:
            (home / entry.name).symlink_to(entry)
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return str(home)


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
