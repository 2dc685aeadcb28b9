"""The stages in order."""

import time
from collections.abc import Callable, Iterator
from typing import TypeVar

import pandas as pd
import yaml

from ..data.cohort import tasks
from ..errors import InputError, RunError
from ..runtime.spreadsheet import to_csv
from ..runtime.store import DAMAGED, digest
from ..train.catalogue import MODELS
from ..tune import grids
from .cohort import Rows, build_cohort, check_years, why_deaths_are_unsure
from .delivery import deliver
from .encoders import build_encoders, open_reused
from .events import Source, read_source
from .features import build_features
from .metrics import measure
from .predictions import predict
from .probes import probe
from .report import provenance, write_report
from .run import Pending, Run
from .saving import save_models

STAGES = ("events", "cohort", "features", "encoders", "predictions", "metrics", "report")

T = TypeVar("T")


def _stages(run: Run) -> Iterator[None]:
    """Pauses after each of `STAGES`."""
    reused = open_reused(run.study)
    _ = run.side_files  # a mistake in them is found before the whole export is read
    for task in run.study.tasks:
        if task.labels and task.horizon is None:
            tasks.require_horizon(task, tasks.read_labels(task, run.study.data.notation))
    source = read_source(run)
    yield
    rows = build_cohort(run, source)
    if unsure := why_deaths_are_unsure(rows):
        raise InputError(f"cohort.died: {unsure}.")
    _resolve(run, source, rows)
    yield
    _require_a_task(run, rows)
    features = build_features(run, source, rows)
    yield
    check_years(rows)
    encoders = build_encoders(run, source, rows, features, reused)
    yield
    predictions = predict(run, source, rows, features, encoders)
    probed = probe(run, rows, encoders, predictions.fits)
    yield
    measured = measure(run, source, rows, features, predictions, probed)
    save_models(run, source, rows, predictions, measured)
    yield
    write_report(run, source, rows, features, predictions.artifact, measured)
    yield


def _require_a_task(run: Run, rows: Rows) -> None:
    """Stop if no task can be fitted. attrition.csv says why, and is delivered unless an earlier study lies there."""
    if rows.tasks:
        return
    table = rows.artifact / "attrition.csv"
    if not run.dry and not (run.out / "predictions.parquet").exists():
        deliver(run)
        table = run.out / "attrition.csv"
    reasons = "".join(f"\n  {task}: {reason}." for task, reason in rows.skipped.items())
    raise InputError(f"No task can be fitted.{reasons}\nEvery rule's count is in {table}.")


def _resolve(run: Run, source: Source, rows: Rows) -> None:
    """Fill in the sizes that the study leaves unset. Then give MLflow the study's key, which depends on them."""
    given, run.study = run.study, run.study.sized(len(rows.training_patients))
    if rows.tasks and any(MODELS[name].encoder for name in given.models):
        before, after = (pd.json_normalize(study.plain()).iloc[0] for study in (given, run.study))
        used = tuple(f"grids.{MODELS[name].encoder}." for name in given.models)
        keys = [key for key in after.index if key.startswith(used) or not key.startswith("grids.")]
        if chosen := [f"{key} = {after[key]}" for key in keys if before[key] != after[key]]:
            run.note(f"Chosen to suit the cohort's size: {', '.join(chosen)}.")
    study = run.study.described()
    run.tracker.describe(digest([study, rows.artifact, source.ontology]), study, provenance(source))


def mending(run: Run, work: Callable[[], T]) -> T:
    """Do `work`, and again whenever it meets damage in the store that no file's size gave away."""
    study, removed = run.study, set()
    while True:
        try:
            return work()
        except (InputError, RunError, OSError) as error:
            if run.dry or not (blamed := run.store.blamed(error)) or blamed in removed:
                raise
            artifact, name = blamed
            run.terminal.say(f"  {artifact / name} {DAMAGED}. It is made again.", "yellow")
            artifact.delete()
            removed.add(blamed)
            run.study, run.notes, run.results = study, [], {}


def execute(run: Run, until: str) -> pd.DataFrame:
    """Run up to a stage, and return the timings. A dry run stops at the first stage that has work to do."""
    return mending(run, lambda: _execute(run, until))


def _execute(run: Run, until: str) -> pd.DataFrame:
    timings, stages = [], _stages(run)
    for stage in STAGES[: STAGES.index(until) + 1]:
        run.terminal.say(stage, "bold")
        start, run.worked = time.perf_counter(), False
        try:
            next(stages)
        except Pending:
            break
        timings.append((stage, round(time.perf_counter() - start, 2), not run.worked))
        run.terminal.say(f"  done in {timings[-1][1]:.0f} s" if run.worked else "  cached", "dim")
    table = pd.DataFrame(timings, columns=["stage", "seconds", "cached"])
    if not run.dry:
        if deliver(run, ["resolved.yaml", "timings.csv"]):
            (run.out / "resolved.yaml").write_bytes(yaml.safe_dump(run.study.plain(), sort_keys=False).encode())
        (run.out / "timings.csv").write_bytes(to_csv(table))
    return table


def planned_stages(timings: pd.DataFrame, until: str) -> pd.DataFrame:
    """After a dry run. What follows a stage with work to do has keys that depend on that work."""
    stages = STAGES[: STAGES.index(until) + 1]
    states = ["cached"] * len(timings) + ["to run"] + ["waits for the stage above"] * len(stages)
    return pd.DataFrame(zip(stages, states, strict=False), columns=["stage", "state"])


def planned_trials(run: Run) -> pd.DataFrame:
    """The grid points of each model. Tasks and years that turn out to have too few rows are skipped later."""
    study = run.study
    planned = [(model, 1) for model in study.pretrained if model.encoder not in study.pretraining.reuse]
    for name in study.models:
        model = MODELS[name]
        years = sum(len(group.each()) for group in study.years.ood) if model.oracle_of else 1
        planned.append((model, len(study.tasks) * years))
    rows = [
        (model.name, size := len(grids.points(study.grids.of(model))), fits, size * fits) for model, fits in planned
    ]
    return pd.DataFrame(rows, columns=["model", "grid", "fits", "trials"])
