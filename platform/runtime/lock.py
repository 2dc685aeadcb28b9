"""One run at a time writes to a results folder."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import filelock

from ..errors import InputError
from .store import Place, digest


@contextmanager
def exclusive(out: Place) -> Iterator[None]:
    """One run at a time on this machine may write to `out`. The system frees the lock when its process dies."""
    lock = out / "store/lock" if out.local else Place.of(tempfile.gettempdir()) / f"ehrshift-{digest(out.uri)}.lock"
    lock.make_file()
    try:
        held = filelock.FileLock(lock.path).acquire(timeout=0)
    except filelock.Timeout:
        raise in_use(out) from None
    with held:
        yield


def in_use(out: Place) -> InputError:
    return InputError(f"Another run is writing to {out}. Wait for it, stop it, or choose another --out.")
