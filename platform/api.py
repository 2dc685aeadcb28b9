"""Each command, as a function.

A mistake in the input raises `InputError`, and work that fails raises `RunError`. A location is a path or an `s3://`
URI. Everywhere, `overrides` are the `key=value` texts that `--set` takes, and `quiet=True` prints nothing.
"""

import os
import shlex
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from . import study as studies
from .commands.arguments import checked
from .commands.running import ONE_AT_A_TIME, running, scratch_beside
from .data.simulator.simulation import Simulation
from .data.sources import sharding
from .data.sources.files.listing import walk
from .data.sources.files.reading import estimate_rows
from .errors import InputError, PredictionWarning
from .eval.names import oracle_of
from .runtime.spreadsheet import to_csv
from .runtime.steps import Job
from .runtime.store import Place, Store
from .runtime.terminal import Terminal
from .runtime.tracking import Tracker
from .stages import delivery, graph
from .stages.run import Run
from .train import saved_model

Location = str | os.PathLike[str]

SMALL = 6_000_000  # rows that one process gets through in about the time that Ray needs to start
NO_YEARS = {"id": 1000, "ood": 1001}  # a study needs some, also for a command that uses none

# What --set may change. `predict` takes what describes the files at hand; how their events are read is the model's.
FILE_KEYS = ("resources", "data.date_format", "data.decimal", "data.timezone")
EVALUATION_KEYS = ("name", "seed", "bootstrap", "years", "report", *FILE_KEYS)
_MARKS = ("cohort.inpatient", "cohort.icu", "data.meds.discharge", "data.meds.emergency")
PREDICTION_KEYS = (*FILE_KEYS, "data.vocabulary", "data.absent", *_MARKS)

DEMO_HOSPITAL = Simulation(patients=8000, days=15, codes=10, prevalence=4, format="parquet")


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
    """Run a study, as in `run("study.yaml", "results", overrides=["bootstrap=200"]).metrics`.

    study: a study file, or the mapping that one would hold.
    out: the results folder. What an earlier run left in it is reused.
    until: the last stage to run: events, cohort, features, encoders, predictions, metrics or report.
    dry_run: only list the stages that have work to do, and the size of each grid.
    """
    if until not in graph.STAGES:
        raise InputError(f"--until: there is no stage {until!r}. Choose among {', '.join(graph.STAGES)}.")
    settings = (
        studies.build(study, overrides) if isinstance(study, Mapping) else studies.load(Place.of(study), overrides)
    )
    place, terminal = _folder(out), Terminal(quiet)
    if dry_run:
        delivery.check(place, delivery.STUDY)
        this = Run(settings, place, Terminal(quiet=True), dry=True)
        timings = graph.execute(this, until)
        terminal.table(graph.planned_stages(timings, until))
        terminal.table(graph.planned_trials(this))
        return Result(place.uri, timings, this.notes, None)

    this = Run(settings, place, terminal, Tracker.for_results(place, terminal.say))
    with running(this, delivery.STUDY):
        timings = graph.execute(this, until)
    return _summarise(this, timings)


@checked
def init(data: Location, out: Location = "study.yaml", *, overrides: Sequence[str] = (), quiet: bool = False) -> str:
    """Write a commented study file that suits an export, and return its text, as in `init("export")`.

    data: the folder of an OMOP or MEDS export.
    out: the file to write, which must not exist.
    """
    from .commands import init, survey

    target, terminal = Place.of(out), Terminal(quiet)
    if target.exists():
        raise InputError(f"--out: {target} exists already. Remove it, or name another file.")
    settings = studies.build({"data": {"path": data}, "years": NO_YEARS}, overrides)
    years = settings.years if any(override.startswith("years") for override in overrides) else None
    with scratch_beside(target) as scratch, running(this := Run(settings, scratch, terminal), on_ray=_is_large(this)):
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
    """Intervals, comparisons, repairs and the report for predictions that were made elsewhere.

    file: a table with `subject_id`, `prediction_time`, `label` and `probability`.
    id: the years that the model learnt from, such as "2009-2012".
    ood: the later groups of years, such as ["2013-2016", 2017].
    out: the folder for the tables and the report.
    horizon: the days from a prediction until its outcome is known, where the table has no `label_time`.

    For example, `evaluate("mine.csv", "2009-2012", "2013-2016", "evaluation", horizon=30).metrics`.
    """
    from .commands.evaluate import evaluate_file

    given = {"data": {"path": file}, "years": {"id": id, "ood": ood}}
    settings = studies.build(given, overrides, source="evaluate", allowed=EVALUATION_KEYS)
    source, place = Place.of(file), _folder(out)
    if (place / "cohort.parquet").exists() or place in (source, source.parent):
        raise InputError(f"--out: {place} holds a study's results or the predictions themselves. Name another folder.")
    large = sum(map(estimate_rows, walk(source, "FILE"))) >= SMALL / 30  # a row here is resampled many times
    with running(this := Run(settings, place, Terminal(quiet)), delivery.EVALUATION, on_ray=large):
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
    """Score patients with a saved model, as in `predict("results/models/icu/count_lr", "export", "at.csv")`.

    model: the saved model's folder.
    data: an export, in the format of the one that the model learnt from.
    at: a table with `subject_id` and `prediction_time`. The result has a row for each of its rows, in order.
    out: a .parquet or .csv file that gets the same rows.
    recalibrate: apply the recalibration that the model's study recommended.
    representations: add the encoder's output for each row.

    Each reason to doubt the scores is a `PredictionWarning`, and is listed in the frame's `attrs["notes"]`.
    """
    from .commands.predict import check_target, score

    saved, terminal = saved_model.open_model(Place.of(model), "MODEL"), Terminal(quiet)
    target = None if out is None else Place.of(out)
    if target:
        check_target(target, None if isinstance(at, pd.DataFrame) else Place.of(at), representations)
    facts = saved.facts
    given = {
        "data": {**facts["data"], "path": data},
        "cohort": {"inpatient": facts["inpatient"], "icu": facts.get("icu")},
        "years": NO_YEARS,
    }
    settings = studies.build(given, overrides, source="predict", allowed=PREDICTION_KEYS)
    with scratch_beside(target) as scratch, running(this := Run(settings, scratch, terminal), on_ray=_is_large(this)):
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
    """Write a synthetic OMOP export, as in `simulate("export", 2000, shifts=["recoding"], format="parquet")`.

    out: a new or empty local folder.
    patients: how many.
    settings: any of seed, days, codes, prevalence, shifts, fatal_code and format, which `Simulation` describes.
    """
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
    """Simulate a small hospital and run the whole study on it, as in `demo().metrics`.

    out: the results folder, which must be local.
    full: add the LightGBM models.
    """
    from .data.simulator.writing import Hospital

    Terminal(quiet).say(
        f"A synthetic hospital of {DEMO_HOSPITAL.patients:,} patients. The odds of its rare outcomes are raised "
        f"{DEMO_HOSPITAL.prevalence:g}-fold, so that so few patients give useful intervals."
    )
    if not Place.of(out).local:
        raise InputError(f"--out: the demo needs a local folder, and {out} is none.")
    with ONE_AT_A_TIME, delivery.claimed(_folder(out), delivery.STUDY):
        job = Job.of(Store(Place.of(out) / "store"), Hospital(DEMO_HOSPITAL))
        if not job.out.done:
            job()
    settings = studies.read(Place.of(Path(__file__).with_name("demo.yaml")))
    settings["data"] = {"path": (job.out / "omop").uri}
    if full:
        settings["models"] += ["count_gbm", "count_gbm_oracle", "clmbr_gru_gbm", "clmbr_transformer_gbm"]
    return run(settings, out, overrides=overrides, quiet=quiet)


def _folder(out: Location) -> Place:
    if (place := Place.of(out)).info().is_file:
        raise InputError(f"--out: {place} is a file. Name a folder.")
    return place


def _is_large(this: Run) -> bool:
    return sharding.plan(this.export.tables)[1] >= SMALL


def _summarise(this: Run, timings: pd.DataFrame) -> Result:
    show, measured = this.terminal.show, this.results.get("metrics.csv")
    metrics = measured.frame("metrics") if measured else None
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
