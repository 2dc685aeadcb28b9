"""What surrounds the work of every command: its turn, its folder, its log and its Ray."""

import os
import sys
import tempfile
import threading
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress

from ..errors import RunError
from ..runtime import chatter
from ..runtime.cluster import RayBackend
from ..runtime.private_ray import relayed_to_log
from ..runtime.store import Place
from ..stages import delivery
from ..stages.run import Run

ONE_AT_A_TIME = threading.Lock()  # a process has one connection to Ray, one environment and one seed for torch


@contextmanager
def running(run: Run, writes: Sequence[str] = (), on_ray: bool = True) -> Iterator[None]:
    """`writes` are the patterns of the files that go into the run's folder."""
    if ONE_AT_A_TIME.locked():
        run.terminal.say("Waiting for another call of ehrshift in this process to end.")
    with ONE_AT_A_TIME, delivery.claimed(run.out, writes), _logging(run.out / delivery.LOG):
        status = "FAILED"
        try:
            with ExitStack() as relay, RayBackend(run.study.resources, run.out, run.terminal.say) as backend:
                if on_ray:
                    if "ray" in sys.modules or os.environ.get("RAY_ADDRESS"):  # there may be a Ray to join
                        relay.enter_context(relayed_to_log())
                    backend.join(run.study.inputs, run.tracker.uri)
                    run.backend = backend
                yield
            status = "FINISHED"
        finally:
            run.tracker.close(status)


@contextmanager
def _logging(log: Place) -> Iterator[None]:
    """An object store cannot be appended to, so it gets its log at the end."""
    with tempfile.TemporaryDirectory() as scratch:
        local = log if log.local else Place(scratch) / delivery.LOG
        try:
            with chatter.logged_to(local):
                yield
        except RunError as error:
            raise RunError(f"{error}\nThe details are in {log}.") from error
        finally:
            if not log.local:
                with suppress(OSError):
                    local.copy_to(log)


@contextmanager
def scratch_beside(output: Place | None) -> Iterator[Place]:
    """A folder for one command's shards. Beside its output, a cluster's nodes can reach it."""
    scratch = (output.parent if output else Place.of(tempfile.gettempdir())) / f".ehrshift-{uuid.uuid4().hex[:12]}"
    try:
        yield scratch
    except RunError as error:  # the log goes with the folder
        raise RunError(str(error).partition("\n")[0]) from error
    finally:
        scratch.delete()
