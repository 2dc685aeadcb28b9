"""Each command, as a function."""

import os
import shlex
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from . import study as studies
from .cluster import InProcess, RayBackend
from .data import events
from .data.files import estimate_rows, list_files
from .data.simulator.settings import Simulation
from .errors import InputError, RunError
from .eval.names import oracle_of
from .eval.tables import to_csv
from .folder import exclusive
from .stages import graph
from .stages.run import Run
from .store import Place, Store, digest
from .study import Study
from .terminal import Terminal
from .tracking import Tracker
from .train import bundle

Location = str | os.PathLike[str]

SMALL = 6_000_000  # rows that one process gets through in about the time that Ray needs to start
EVALUATION_KEYS = ("name", "seed", "bootstrap", "years", "report", "resources", "data.date_format", "data.decimal")
MLFLOW_SERVER = "MLFLOW_DISABLE_TELEMETRY=true MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false mlflow server --workers 1"
DEMO_HOSPITAL = Simulation(patients=8000, days=15, codes=10, prevalence=4, format="parquet")


@dataclass(frozen=True)
class Result:
    out: str
    timings: pd.DataFrame  # the stages that were run or found in the store
    notes: list[str]
    metrics: pd.DataFrame | None  # None where the run ended before that stage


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
        this = Run(settings, place, RayBackend(settings.resources, place), Terminal(quiet=True), Tracker(), dry=True)
        timings = graph.execute(this, until)
        terminal.table(graph.planned_stages(timings, until))
        terminal.table(graph.planned_trials(this))
        return Result(place.uri, timings, this.notes, None)

    with _running(settings, place, terminal, Tracker.for_results(place, terminal.say)) as this:
        timings = graph.execute(this, until)
    return _summarise(this, timings)


def init(data: Location, out: Location = "study.yaml", *, overrides: Sequence[str] = (), quiet: bool = False) -> str:
    """Profile an export, write a commented study file for it, and return that file's text."""
    from .stages import starter

    target, terminal = Place.of(out), Terminal(quiet)
    if target.exists():
        raise InputError(f"--out: {target} exists already. Remove it, or name another file.")
    years = {"id": 1000, "ood": 1001}  # a study needs some, and the profile chooses the real ones
    settings = studies.build({"data": {"path": data}, "years": years}, overrides)
    with _scratch(target) as scratch, _running(settings, scratch, terminal, Tracker(), _is_small) as this:
        text = starter.compose(starter.survey(this), settings, target.uri.rpartition("/")[0])
    target.write_bytes(text.encode())
    terminal.say(f"{text}\nWritten to {target}. Next: ehrshift run {shlex.quote(os.fspath(out))} --out results")
    return text


def evaluate(
    file: Location,
    id: str | int,
    ood: Sequence[str | int],
    out: Location,
    *,
    horizon: float | None = None,
    overrides: Sequence[str] = (),
    quiet: bool = False,
) -> Result:
    """Intervals, comparisons, the back-test and the report for predictions that were made elsewhere."""
    from .stages.external import evaluate_file

    settings = studies.build({"data": {"path": file}, "years": {"id": id, "ood": ood}}, overrides, source="evaluate")
    source, place = Place.of(file), _folder(out)
    for key in (override.partition("=")[0].strip() for override in overrides):
        if not key.startswith(EVALUATION_KEYS):
            raise InputError(f"--set {key} has no effect on evaluate, which takes {', '.join(EVALUATION_KEYS)}.")
    if (place / "cohort.parquet").exists() or source.uri.rpartition("/")[0] == place.uri or source == place:
        raise InputError(f"--out: {place} holds a study's results or the predictions themselves. Name another folder.")
    small = sum(map(estimate_rows, list_files(source, "FILE"))) < SMALL / 30  # a row here is resampled many times
    with _running(settings, place, Terminal(quiet), Tracker(), lambda _: small) as this:
        evaluate_file(this, source, horizon)
        graph.deliver(this)
    return _summarise(this, pd.DataFrame())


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
    """Score the patients and times of `at` with a saved model. `out`, a .parquet or .csv file, gets the same rows."""
    from .stages.scoring import score

    saved, terminal = bundle.open_model(Place.of(model), "MODEL"), Terminal(quiet)
    target = None if out is None else Place.of(out)
    if target and not target.uri.lower().endswith((".parquet",) if representations else (".parquet", ".csv")):
        raise InputError(f"--out: {target} must end in .parquet{'' if representations else ' or .csv'}.")
    if not isinstance(at, pd.DataFrame) and Place.of(at) == target:
        raise InputError("--out would overwrite --at. Name another file.")
    facts = saved.facts
    given = {
        "data": {**facts["data"], "path": data},
        "cohort": {"inpatient": facts["inpatient"]},
        "years": facts["years"],
    }
    settings = studies.build(given, overrides)
    with _scratch(target) as scratch, _running(settings, scratch, terminal, Tracker(), _is_small) as this:
        if isinstance(at, pd.DataFrame):
            (scratch / "at.parquet").write_table(at)
            at = (scratch / "at.parquet").uri
        table = score(this, saved, Place.of(at), recalibrate, representations)
    rows = table.to_pandas()
    if target and target.uri.lower().endswith(".csv"):
        target.write_bytes(to_csv(rows))
    elif target:
        target.write_table(table)
    counts = ", ".join(f"{count:,} {status}" for status, count in rows.status.value_counts().items())
    terminal.say(f"{facts['model']} for {facts['task']}{' (fitted on synthetic data)' * facts['synthetic']}: {counts}")
    return rows


def simulate(out: Location, patients: int, *, quiet: bool = False, **settings: Any) -> None:
    """Write a synthetic OMOP export into a new or empty folder. `settings` are those of `Simulation`."""
    from .data.simulator import export

    simulation = Simulation(patients, **settings)
    with Terminal(quiet).progress("simulating patients", patients) as advance:
        export.simulate(simulation, Path(out), advance)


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
    export = Store(Place.of(out) / "store").artifact("simulation", 1, settings=DEMO_HOSPITAL)
    if not export.done:
        export.place.delete()
        simulate((export / "omop").uri, quiet=quiet, **asdict(DEMO_HOSPITAL))
        export.commit()
    settings = studies.read(Place.of(Path(__file__).with_name("demo.yaml")))
    settings["data"] = {"path": (export / "omop").uri}
    if full:
        settings["models"] += ["count_gbm", "count_gbm_oracle", "clmbr_gru_gbm", "clmbr_transformer_gbm"]
    return run(settings, out, overrides=overrides, quiet=quiet)


@contextmanager
def _running(
    study: Study, out: Place, terminal: Terminal, tracker: Tracker, small: Callable[[Run], bool] | None = None
) -> Iterator[Run]:
    """`small` work is done in this process."""
    status, remote_log = "FAILED", out / "ray.log"
    log = Path(remote_log.path if out.local else f"{tempfile.gettempdir()}/ehrshift-{digest(out.uri)}.log")
    with exclusive(out):
        try:
            with terminal.chatter_to(log), RayBackend(study.resources, out, terminal.say) as backend:
                this = Run(study, out, backend, terminal, tracker)
                if small and small(this):
                    this.backend = InProcess()
                else:
                    backend.join(study.inputs, tracker.uri)
                yield this
            status = "FINISHED"
        except RunError as error:
            raise RunError(f"{error}\nThe details are in {remote_log}.") from error
        finally:
            tracker.close(status)
            if not out.local:
                with suppress(OSError):
                    Place(str(log)).copy_to(remote_log)
                    log.unlink()


@contextmanager
def _scratch(beside: Place | None) -> Iterator[Place]:
    """A folder for one command's shards. Beside its output, a cluster's nodes can reach it."""
    parent = beside.uri.rpartition("/")[0] if beside else tempfile.gettempdir()
    folder = Place(f"{parent}/.ehrshift-{uuid.uuid4().hex[:12]}")
    if folder.local:
        Path(folder.path).mkdir(0o700, parents=True)
    try:
        yield folder
    except RunError as error:  # the log goes with the folder
        raise RunError(str(error).partition("\n")[0]) from error
    finally:
        folder.delete()


def _folder(out: Location) -> Place:
    if (place := Place.of(out)).info().is_file:
        raise InputError(f"--out: {place} is a file. Name a folder.")
    return place


def _is_small(this: Run) -> bool:
    return events.plan(this.export)[1] < SMALL


def _summarise(this: Run, timings: pd.DataFrame) -> Result:
    say, measured = this.terminal.say, this.results.get("metrics.csv")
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
        say(f"\nAUROC on test patients, with 95% intervals{origin}", "bold")
        this.terminal.table(table.reindex(columns=groups).reset_index())
    say(f"\nResults  {result.out}")
    if "report.html" in this.results:
        say(f"Report   {this.out / 'report.html'}")
    if this.tracker.parent and (uri := this.tracker.uri):
        local = f"{MLFLOW_SERVER} --backend-store-uri {shlex.quote(uri)}"
        say(f"MLflow   the study '{this.tracker.name}', in:")
        say(f"  {local if uri.startswith('sqlite:') else 'the server at MLFLOW_TRACKING_URI'}")
    return result
