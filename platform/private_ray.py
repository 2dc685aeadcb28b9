"""A Ray of the run's own, which listens on loopback only and calls nothing outside the machine."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

# Waits for the driver to close its input, which a kill does too, and ends every process that carries this Ray's mark.
# Ray's agents would live on for a minute after a kill, and now and then a Train controller hangs on its way out.
_JANITOR = """
import contextlib, shutil, sys, psutil
sys.stdin.read()
for process in psutil.process_iter():
    with contextlib.suppress(psutil.Error):
        if process.environ().get("EHRSHIFT_RAY") == sys.argv[1]:
            process.kill()
for folder in sys.argv[1:]:
    shutil.rmtree(folder, ignore_errors=True)
"""


@contextmanager
def private_ray(cpus: int | None) -> Iterator[str]:
    """Yields its scratch folder. However the run ends, neither that folder nor any process of this Ray is left."""
    # Sockets live in the folder, and their paths must be short. What Ray spills is patient data, and obeys TMPDIR.
    scratch = tempfile.mkdtemp(prefix="ehr", dir=None if len(tempfile.gettempdir()) < 20 else "/tmp")
    spill = tempfile.mkdtemp(prefix="ehrshift-spill-")
    loopback = next((name for _, name in socket.if_nameindex() if name.startswith("lo")), "lo")
    with ExitStack() as stack:
        janitor = [sys.executable, "-P", "-c", _JANITOR, scratch, spill]
        stack.enter_context(subprocess.Popen(janitor, stdin=subprocess.PIPE, start_new_session=True))
        quiet = {
            "RAY_TMPDIR": scratch,
            "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or _token(),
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
        # Only Ray's processes inherit these. Without SPT_NOENV, their titles would overwrite the mark.
        with environment({"HOME": _private_home(Path(scratch, "home")), "EHRSHIFT_RAY": scratch, "SPT_NOENV": "1"}):
            ray.init(address="local", num_cpus=cpus, include_dashboard=False, object_spilling_directory=spill)
        yield scratch


@cache  # Ray remembers its token for the life of the process
def _token() -> str:
    return secrets.token_hex(32)


def _private_home(home: Path) -> str:
    """The user's home as Ray's processes see it: plus the file without which Ray asks cloud metadata services."""
    home.mkdir()
    for entry in Path.home().glob("*"):
        if entry.name not in (".ray", "ray_bootstrap_config.yaml"):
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
