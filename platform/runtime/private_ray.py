"""A Ray of the run's own, which listens on loopback only and calls nothing outside the machine."""

import logging
import os
import secrets
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from ..errors import RunError
from . import chatter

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

# Ray reads its network settings on import, which a caller of the API may have done. So a fresh interpreter starts it.
_HEAD = """
import sys, ray
cpus, spill = int(sys.argv[1]) or None, sys.argv[2]
ray.init("local", num_cpus=cpus, include_dashboard=False, log_to_driver=False, object_spilling_directory=spill)
print("head at", ray.get_runtime_context().gcs_address, flush=True)
sys.stdin.read()
"""


@contextmanager
def private_ray(cpus: int | None) -> Iterator[str]:
    """Yields its scratch folder. However the run ends, neither that folder nor any process of this Ray is left."""
    # Sockets live in the folder, and their paths must be short. What Ray spills is patient data, and obeys TMPDIR.
    scratch = tempfile.mkdtemp(prefix="ehr", dir=None if len(tempfile.gettempdir()) < 20 else "/tmp")
    spill = tempfile.mkdtemp(prefix="ehrshift-spill-")
    loopback = next((name for _, name in socket.if_nameindex() if name.startswith("lo")), "lo")
    # Ray keeps the first token that a process reads. So the user's own serves, and a new one stays set.
    if "RAY_AUTH_TOKEN_PATH" not in os.environ and not (Path.home() / ".ray/auth_token").exists():
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    with ExitStack() as stack:
        stack.enter_context(_python(_JANITOR, scratch, spill))
        start = _python(
            _HEAD,
            str(cpus or 0),
            spill,
            HOME=_private_home(Path(scratch, "home")),
            EHRSHIFT_RAY=scratch,
            SPT_NOENV="1",  # or the titles of Ray's processes would overwrite the mark
            RAY_TMPDIR=scratch,
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            RAY_USAGE_STATS_ENABLED="0",
            RAY_USAGE_STATS_REPORT_URL="http://127.0.0.1:9/",
            GLOO_SOCKET_IFNAME=loopback,
            NCCL_SOCKET_IFNAME=loopback,
        )
        head = stack.enter_context(start)
        import ray

        address = next((line.split()[-1] for line in head.stdout or () if line.startswith("head at ")), None)
        if not address:
            raise RunError("Ray did not start.")
        stack.enter_context(relayed_to_log())
        stack.callback(ray.shutdown)
        # Spelt the usual way, a loopback address is swapped for the machine's outward one, where nothing listens.
        ray.init(address.replace("127.0.0.1", "[::ffff:127.0.0.1]").replace("[::1]", "[0::1]"))
        yield scratch


@contextmanager
def relayed_to_log() -> Iterator[None]:
    """Log what Ray's workers print. Ray has no setting for that: it prints it in the driver, or drops it."""
    from ray._private import worker

    def log(data: dict[str, Any], *arguments: object, **options: object) -> None:
        name = data.get("actor_name") or data.get("task_name") or "process"
        for line in data.get("lines", ()):
            if data.get("pid") != "autoscaler" or "event" in line:  # it sends its whole status every five seconds
                logging.getLogger("ray.workers").info("(%s %s) %s", name, data.get("pid"), line)

    before: Any = getattr(worker, "print_worker_logs", None)  # a Ray without it prints them, and nothing fails
    worker.print_worker_logs = log
    try:
        with environment({"RAY_AIR_NEW_OUTPUT": "0"}):  # Tune's newer reporter prints a banner at any verbosity
            yield
    finally:
        worker.print_worker_logs = before


def _python(program: str, *arguments: str, **variables: str) -> subprocess.Popen[str]:
    """In a session of its own, so that Ctrl-C reaches the driver alone. Leaving it closes its input, and waits."""
    return subprocess.Popen(
        [sys.executable, "-P", "-c", program, *arguments],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=chatter.stream(),
        env=os.environ | variables,
        text=True,
        start_new_session=True,
    )


def _private_home(home: Path) -> str:
    """The user's home as Ray's processes see it: plus the file without which Ray asks cloud metadata services."""
    home.mkdir()
    for entry in Path.home().glob("*"):
        if entry.name != "ray_bootstrap_config.yaml":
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
