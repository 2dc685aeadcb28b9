"""The folder that a command writes to: one run at a time, and never over a file of the user's."""

import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import filter as matching
from pathlib import Path

import filelock

from ..errors import InputError
from ..eval.tables import COLUMNS, FOLLOW_UPS
from .store import Place, digest, permissions

DELIVERED = ".delivered.json"  # the files that runs wrote, and may replace, with the keys of their artifacts
LOG = "ray.log"
RUN_FILES = (LOG, "resolved.yaml", "timings.csv")  # they describe a run, and come from no artifact

# What each command may write, so that a file in its way is found before the work. Delivery checks every name again.
EVALUATION = (LOG, "report.html", "figures/*.svg", *(f"{table}.csv" for table in COLUMNS | FOLLOW_UPS))
STUDY = (
    *EVALUATION,
    *RUN_FILES,
    *("accounting.csv", "attrition.csv", "cohort.parquet", "predictions.parquet", "trials.csv", "suspects.csv"),
    *("probes.csv", "models/*/*/*", "meds_predictions/*/*.parquet"),
)


@contextmanager
def claimed(out: Place, patterns: Sequence[str]) -> Iterator[None]:
    """Hold `out` for a command that writes files like `patterns`."""
    check(out, patterns)
    names = written(out)
    with exclusive(out):
        if LOG not in _listed(out):
            if names and out.local:  # 0.1.0 left its files to the umask
                _restrict(out, {"store", "mlflow.db", "mlflow-files", *(name.partition("/")[0] for name in names)})
            (out / DELIVERED).write_json(names | {LOG: None})
        yield


def check(out: Place, patterns: Sequence[str]) -> None:
    ours, names = written(out), []
    for pattern in patterns:
        folder, inside, _ = pattern.partition("/")
        if not inside:
            names.append(pattern)
        elif (out / folder).info().is_file:
            names.append(folder)
        elif not matching(ours, pattern):  # the user may keep files of their own beside those of an earlier run
            names += matching((f"{folder}/{name}" for name in (out / folder).walk()), pattern)
    refuse_foreign(out, names)


def refuse_foreign(out: Place, names: Iterable[str]) -> None:
    ours = written(out)
    if foreign := [name for name in dict.fromkeys(names) if name not in ours and (out / name).exists()]:
        raise InputError(
            f"--out: {out} holds {', '.join(foreign[:9])}, not written by ehrshift. Move them, or name another folder."
        )


def written(out: Place) -> dict[str, str | None]:
    names = _listed(out)
    if LOG not in names and (names or (out / "store/lock").exists()):  # 0.1.0 listed its results alone
        names |= dict.fromkeys(RUN_FILES if "accounting.csv" in names else [LOG])
    return names


def remove(out: Place, name: str) -> None:
    """Delete a file, and the folders that this leaves empty."""
    place = out / name
    place.delete()
    while (place := place.parent) != out and not place.walk():
        place.delete()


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


def _listed(out: Place) -> dict[str, str | None]:
    try:
        return dict((out / DELIVERED).read_json())
    except FileNotFoundError:
        return {}
    except InputError:  # the list is damaged, but each result is a copy of a file in the store
        stored = {name.split("/", 2)[-1] for name in (out / "store").walk()} | set(RUN_FILES)
        return {name: None for pattern in STUDY for name in matching(stored, pattern) if (out / name).exists()}


def _restrict(out: Place, names: Iterable[str]) -> None:
    for path in (Path(out.path, name) for name in names):
        with suppress(FileNotFoundError, PermissionError):  # a colleague's file is theirs to share
            path.chmod(path.stat().st_mode & (0o7000 | permissions()))
