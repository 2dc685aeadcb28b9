"""Copies a run's results from the store into its folder, and never over a file of the user's."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from fnmatch import filter as matching
from pathlib import Path

from ..errors import InputError
from ..eval.tables import EVALUATED
from ..runtime.lock import exclusive
from ..runtime.store import Place, permissions
from .run import Run

DELIVERED = ".delivered.json"  # the files that runs wrote, and may replace, with the keys of their artifacts
LOG = "ray.log"
RUN_FILES = (LOG, "resolved.yaml", "timings.csv")  # they describe a run, and come from no artifact

# What each command may write, so that a file in its way is found before the work. Delivery checks every name again.
EVALUATION = (LOG, "report.html", "figures/*.svg", *(f"{table}.csv" for table in EVALUATED))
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


def _remove(out: Place, name: str) -> None:
    """Delete a file, and the folders that this leaves empty."""
    place = out / name
    place.delete()
    while (place := place.parent) != out and not place.walk():
        place.delete()


def deliver(run: Run, others: Sequence[str] = ()) -> bool:
    """Only a run that succeeds touches the results folder, and it never leaves two studies' results side by side.

    `others` are the files that the caller goes on to write.
    Returns whether the folder now holds this run's results alone, and none of an earlier run that went further.
    """
    refuse_foreign(run.out, [*run.results, *others])
    record, before = run.out / DELIVERED, written(run.out) | dict.fromkeys(others)
    now = {name: artifact.key for name, artifact in run.results.items()}
    changed = [name for name, key in now.items() if before.get(name) != key]
    further = [name for name in before if name not in now and name not in RUN_FILES]
    stale = further if changed or "report.html" in now else []
    record.write_json(before | dict.fromkeys(changed + stale))  # so that a kill halfway is mended by the next run
    for name in stale:
        _remove(run.out, name)
    for name, artifact in run.results.items():
        original, copy = ((place / name).info().size for place in (artifact, run.out))
        if name in changed or copy is None or original is None or copy < original:
            (artifact / name).copy_to(run.out / name)
    record.write_json({name: key for name, key in before.items() if name not in stale} | now)
    if stale and "report.html" not in now:
        run.terminal.say("An earlier study's later results are removed. Running it again restores them from the store.")
    return stale == further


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
