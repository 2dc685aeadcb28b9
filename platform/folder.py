"""The folder that a command writes to."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import filelock

from .errors import InputError
from .store import Place, digest


@contextmanager
def exclusive(out: Place) -> Iterator[None]:
    """One run at a time on this machine may write to `out`. The system frees the lock when its process dies."""
    if out.local:  # it will hold patient data; a folder that the user made keeps their choice of readers
        Path(out.path).mkdir(0o700, parents=True, exist_ok=True)
    path = (
        Path(out.path, "store/lock") if out.local else Path(tempfile.gettempdir(), f"ehrshift-{digest(out.uri)}.lock")
    )
    try:
        held = filelock.FileLock(path).acquire(timeout=0)
    except filelock.Timeout:
        raise in_use(out) from None
    with held:
        yield


def in_use(out: Place) -> InputError:
    return InputError(f"Another run is writing to {out}. Wait for it, stop it, or choose another --out.")
