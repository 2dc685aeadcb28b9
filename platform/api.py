"""Each command, as a function."""

import os
import shlex
import sys
import tempfile
import threading
import uuid
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from . import study as studies
from .commands.arguments import checked
from .data.simulator.simulation import Simulation
from .data.sources import sharding
from .data.sources.files.listing import walk
from .data.sources.files.reading import estimate_rows
from .errors import InputError, PredictionWarning, RunError
from .eval.names import oracle_of
from .runtime import chatter
from .runtime.cluster import InProcess, RayBackend
from .runtime.private_ray import relayed_to_log
from .runtime.spreadsheet import to_csv
from .runtime.store import Place, Store
from .runtime.terminal import Terminal
from .runtime.tracking import Tracker
from .stages import delivery, graph
from .stages.run import Run
from .study import Study
from .train import saved_model

Location = str | os.PathLike[str]

SMALL = 6_000_000  # rows that one process gets through in about the time that Ray needs to start
NO_YEARS = {"id": 1000, "ood": 1001}  # a study needs some, also for a command that uses none
SCORES = ["subject_id", "prediction_time", "probability", "logit", "status"]

# What --set may change. `predict` takes what describes the files at hand; how their events are read is the model's.
FILE_KEYS = ("resources", "data.date_format", "data.decimal", "data.timezone")
EVALUATION_KEYS = ("name", "seed", "bootstrap", "years", "report", *FILE_KEYS)
_MARKS = ("cohort.inpatient", "cohort.icu", "data.meds.discharge", "data.meds.emergency")
PREDICTION_KEYS = (*FILE_KEYS, "data.vocabulary", "data.absent", *_MARKS)

DEMO_HOSPITAL = Simulation(patients=8000, days=15, codes=10, prevalence=4, format="parquet")

_ONE_AT_A_TIME = threading.Lock()  # a process has one connection to Ray, one environment and one seed for torch


@dataclass(frozen=True)
class Result:
    out: str
    timings: pd.DataFrame  # the stages that were run or found in the store
    notes: list[str]
    metrics: pd.DataFrame | None  # None where the run ended before that stage


@checked
def run(
    study: Location | Mapping[str, Any],
    out: Location,
    *,
    overrides: Sequence[str] = (),
    until: str = "report",
    dry_run: bool = False,
    quiet: bool = False,
) -> Result:
    """Run a study, given as a file or as the mapping that a file would hold. `overrides` are `key=value` texts."""
    if until not in graph.STAGES:
        raise InputError(f"--until: there is no stage {until!r}. Choose among {', '.join(graph.STAGES)}.")
    settings = (
        studies.build(study, overrides) if isinstance(study, Mapping) else studies.load(Place.of(study), overrides)
    )
    place, terminal = _folder(out), Terminal(quiet)
    if dry_run:
        delivery.check(place, delivery.STUDY)
        this = Run(settings, place, RayBackend(settings.resources, place), Terminal(quiet=True), Tracker(), dry=True)
        timings = graph.execute(this, until)
        terminal.table(graph.planned_stages(timings, until))
        terminal.table(graph.planned_trials(this))
        return Result(place.uri, timings, this.notes, None)

    with _running(settings, place, terminal, Tracker.for_results(place, terminal.say), delivery.STUDY) as this:
        timings = graph.execute(this, until)
    return _summarise(this, timings)


@checked
def init(data: Location, out: Location = "study.yaml", *, overrides: Sequence[str] = (), quiet: bool = False) -> str:
    """Profile an export, write a commented study file for it, and return that file's text."""
    from .commands import init, survey

    target, terminal = Place.of(out), Terminal(quiet)
    if target.exists():
        raise InputError(f"--out: {target} exists already. Remove it, or name another file.")
    settings = studies.build({"data": {"path": data}, "years": NO_YEARS}, overrides)
    years = settings.years if any(override.startswith("years") for override in overrides) else None
    with _scratch(target) as scratch, _running(settings, scratch, terminal, Tracker(), small=_is_small) as this:
        text = init.compose(survey.survey(this, years), target.parent.uri)
    target.write_bytes(text.encode())
    terminal.show(f"{text}\n# Written to {target}. Next: ehrshift run {shlex.quote(os.fspath(out))} --out results")
    return text


@checked
def evaluate(
    file: Location,
    id: str | int,
    ood: str | int | Sequence[str | int],
    out: Location,
    *,
    horizon: float | None = None,
    overrides: Sequence[str] = (),
    quiet: bool = False,
) -> Result:
    """Intervals, comparisons, the back-test and the report for predictions that were made elsewhere."""
    from .commands.evaluate import evaluate_file

    given = {"data": {"path": file}, "years": {"id": id, "ood": ood}}
    settings = studies.build(given, overrides, source="evaluate", allowed=EVALUATION_KEYS)
    source, place = Place.of(file), _folder(out)
    if (place / "cohort.parquet").exists() or place in (source, source.parent):
        raise InputError(f"--out: {place} holds a study's results or the predictions themselves. Name another folder.")
    small = sum(map(estimate_rows, walk(source, "FILE"))) < SMALL / 30  # a row here is resampled many times
    with _running(settings, place, Terminal(quiet), Tracker(), delivery.EVALUATION, lambda _: small) as this:
        graph.mending(this, lambda: (evaluate_file(this, source, horizon), delivery.deliver(this)))
    return _summarise(this, pd.DataFrame())


@checked
def predict(
    model: Location,
    data: Location,
    at: Location | pd.DataFrame,
    out: Location | None = None,
    *,
    recalibrate: bool = False,
    representations: bool = False,
    overrides: Sequence[str] = (),
    quiet: bool = False,
) -> pd.DataFrame:
    """Score the patients and times of `at` with a saved model. `out`, a .parquet or .csv file, gets the same rows.

    Each reason to doubt them is a `PredictionWarning`, and is listed in the frame's `attrs["notes"]`.
    """
    from .commands.predict import score

    saved, terminal = saved_model.open_model(Place.of(model), "MODEL"), Terminal(quiet)
    target = None if out is None else Place.of(out)
    if target and not target.uri.lower().endswith((".parquet",) if representations else (".parquet", ".csv")):
        raise InputError(f"--out: {target} must end in .parquet{'' if representations else ' or .csv'}.")
    if not isinstance(at, pd.DataFrame) and Place.of(at) == target:
        raise InputError("--out would overwrite --at. Name another file.")
    if target and target.exists() and not _holds_scores(target):
        raise InputError(f"--out would overwrite {target}, which predict did not write. Name another file.")
    facts = saved.facts
    given = {
        "data": {**facts["data"], "path": data},
        "cohort": {"inpatient": facts["inpatient"], "icu": facts.get("icu")},
        "years": NO_YEARS,
    }
    settings = studies.build(given, overrides, source="predict", allowed=PREDICTION_KEYS)
    with _scratch(target) as scratch, _running(settings, scratch, terminal, Tracker(), small=_is_small) as this:
        if isinstance(at, pd.DataFrame):
            try:
                (scratch / "at.parquet").write_table(at)
            except (pa.ArrowException, ValueError, OverflowError):  # their messages quote values
                raise InputError("at: each column needs a name of its own, and values of one type.") from None
            at = (scratch / "at.parquet").uri
        table = score(this, saved, Place.of(at), recalibrate, representations)
    rows = table.to_pandas()
    if target and target.uri.lower().endswith(".csv"):
        target.write_bytes(to_csv(rows))
    elif target:
        target.write_table(table)
    counts = ", ".join(f"{count:,} {status}" for status, count in rows.status.value_counts().items())
    terminal.show(f"{facts['model']} for {facts['task']}{' (fitted on synthetic data)' * facts['synthetic']}: {counts}")
    rows.attrs["notes"] = this.notes
    for note in this.notes:
        warnings.warn(note, PredictionWarning, stacklevel=3)
    return rows


@checked
def simulate(out: Location, patients: int, *, quiet: bool = False, **settings: float | str | Sequence[str]) -> None:
    """Write a synthetic OMOP export into a new or empty folder. `settings` are those of `Simulation`."""
    from .data.simulator import writing

    if unknown := settings.keys() - (known := asdict(DEMO_HOSPITAL).keys()):
        raise InputError(f"simulate has no setting {min(unknown)}. Choose among {', '.join(known)}.")
    if not Place.of(out).local:
        raise InputError(f"--out: simulate needs a local folder, and {out} is none.")
    simulation = Simulation(patients, **settings)  # type: ignore[arg-type]  # it checks each itself
    with Terminal(quiet).progress("simulating patients", patients) as advance:
        writing.simulate(simulation, Path(out), advance)


@checked
def demo(
    out: Location = "ehrshift-demo", *, full: bool = False, overrides: Sequence[str] = (), quiet: bool = False
) -> Result:
    """Simulate a small hospital and run the whole study on it. `full` adds the LightGBM models."""
    Terminal(quiet).say(
        f"A synthetic hospital of {DEMO_HOSPITAL.patients:,} patients. The odds of its rare outcomes are raised "
        f"{DEMO_HOSPITAL.prevalence:g}-fold, so that so few patients give useful intervals."
    )
    if not Place.of(out).local:
        raise InputError(f"--out: the demo needs a local folder, and {out} is none.")
    export = Store(_folder(out) / "store").artifact("simulation", 1, settings=DEMO_HOSPITAL)
    with _ONE_AT_A_TIME, delivery.claimed(Place.of(out), delivery.STUDY):
        if not export.done:
            export.place.delete()
            export.place.make_folder()
            simulate((export / "omop").uri, quiet=quiet, **asdict(DEMO_HOSPITAL))
            export.commit()
    settings = studies.read(Place.of(Path(__file__).with_name("demo.yaml")))
    settings["data"] = {"path": (export / "omop").uri}
    if full:
        settings["models"] += ["count_gbm", "count_gbm_oracle", "clmbr_gru_gbm", "clmbr_transformer_gbm"]
    return run(settings, out, overrides=overrides, quiet=quiet)


@contextmanager
def _running(
    study: Study,
    out: Place,
    terminal: Terminal,
    tracker: Tracker,
    writes: Sequence[str] = (),
    small: Callable[[Run], bool] | None = None,
) -> Iterator[Run]:
    """`writes` are the patterns of the files that go into `out`. `small` work is done in this process."""
    if _ONE_AT_A_TIME.locked():
        terminal.say("Waiting for another call of ehrshift in this process to end.")
    with _ONE_AT_A_TIME, delivery.claimed(out, writes), _logging(out / delivery.LOG), ExitStack() as stack:
        status = "FAILED"
        try:
            with RayBackend(study.resources, out, terminal.say) as backend:
                this = Run(study, out, backend, terminal, tracker)
                if small and small(this):
                    this.backend = InProcess()
                else:
                    if "ray" in sys.modules or os.environ.get("RAY_ADDRESS"):  # there may be a Ray to join
                        stack.enter_context(relayed_to_log())
                    backend.join(study.inputs, tracker.uri)
                yield this
            status = "FINISHED"
        finally:
            tracker.close(status)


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
def _scratch(beside: Place | None) -> Iterator[Place]:
    """A folder for one command's shards. Beside its output, a cluster's nodes can reach it."""
    scratch = (beside.parent if beside else Place.of(tempfile.gettempdir())) / f".ehrshift-{uuid.uuid4().hex[:12]}"
    try:
        yield scratch
    except RunError as error:  # the log goes with the folder
        raise RunError(str(error).partition("\n")[0]) from error
    finally:
        scratch.delete()


def _folder(out: Location) -> Place:
    if (place := Place.of(out)).info().is_file:
        raise InputError(f"--out: {place} is a file. Name a folder.")
    return place


def _holds_scores(file: Place) -> bool:
    """Whether a file has the columns that `predict` writes and no others, or nothing to lose."""
    if not file.info().is_file or not file.info().size:
        return bool(file.info().is_file)
    with file.open() as stream, suppress(ValueError):
        parquet = file.uri.lower().endswith(".parquet")
        names = pq.read_schema(stream).names if parquet else stream.read(200).splitlines()[0].decode().split(",")
        return names in (SCORES, [*SCORES, "representation"])
    return False


def _is_small(this: Run) -> bool:
    return sharding.plan(this.export.tables)[1] < SMALL


def _summarise(this: Run, timings: pd.DataFrame) -> Result:
    show, measured = this.terminal.show, this.results.get("metrics.csv")
    metrics = (measured / "metrics.parquet").read_frame() if measured else None
    result = Result(this.out.uri, timings, this.notes, metrics)
    if result.metrics is not None:
        groups = [str(group) for group in this.study.years.groups]
        shown = result.metrics.query("metric == 'auroc' and years in @groups")
        shown = shown[shown.model.map(oracle_of).isna()]
        text = [
            f"{r.estimate:.3f} ({r.lower:.2f}-{r.upper:.2f})" if pd.notna(r.estimate) else "too few"
            for r in shown.itertuples()
        ]
        table = shown.assign(text=text).pivot_table("text", ["task", "model"], "years", aggfunc="first", sort=False)
        origin = " (synthetic data)" if this.tracker.provenance.get("synthetic") else ""
        show(f"\nAUROC on test patients, with 95% intervals{origin}", "bold")
        this.terminal.table(table.reindex(columns=groups).reset_index())
    show(f"\nResults  {result.out}")
    if "report.html" in this.results:
        show(f"Report   {this.out / 'report.html'}")
    if (tracker := this.tracker).parent:
        show(f"MLflow   the study '{tracker.name}' of the experiment '{tracker.experiment.name}', in:")
        show(f"  {tracker.server_command or 'the server at MLFLOW_TRACKING_URI'}")
    return result
