"""The cohort stage: each task's rows, and which tasks can be fitted."""

from dataclasses import dataclass

import pandas as pd

from ..data import stays, tasks
from ..data.calendar import SHIFTED, Calendar, look_shifted
from ..data.cohort import MIN_CLASS, Cohort, enough_patients, learnable, why_not_fitted
from ..data.events import read_persons
from ..data.files import list_files
from ..data.labels import DAY, day
from ..errors import InputError
from ..eval.tables import to_csv
from ..store import Artifact, Place
from ..study import Study
from .events import Source
from .run import Run


@dataclass(frozen=True)
class Rows:
    artifact: Artifact
    tasks: dict[str, pd.DataFrame]  # those that can be fitted, each sorted by patient and prediction time
    calendar: Calendar
    training_patients: pd.Series  # of the ID years


def build_cohort(run: Run, source: Source) -> Rows:
    study = run.study
    out = run.store.artifact(
        "cohort",
        1,
        events=source.events,
        files={key: list_files(Place.of(path), key) for key, path in study.side_files.items()},
        tasks=[(task.name, task.days) for task in study.tasks],
        settings=[study.cohort, study.years, study.data.end, study.seed],
    )
    if run.missing(out):
        _write(run, source, out)
    run.results |= {"cohort.parquet": out, "attrition.csv": out}

    rows, fitted = (out / "cohort.parquet").read_frame(), {}
    if look_shifted(rows.year):
        run.note(SHIFTED)
    for task in study.tasks:
        own = rows[rows.task == task.name].reset_index(drop=True)
        if task.labels:
            _account_for_labels(run, task, (out / "attrition.parquet").read_frame())
        if reason := out.facts["reasons"].get(task.name) or why_not_fitted(own, study.years.id):
            run.note(f"The task {task.name} is skipped: {reason}.")
        else:
            fitted[task.name] = own
            run.terminal.say(f"  {task.name}: {len(own):,} rows, {own.label.mean():.1%} positive")
    test = {name: own[own.split == "test"] for name, own in fitted.items()}
    if thin := [
        f"{name} in {group}"
        for name, own in test.items()
        for group in study.years.groups
        if not enough_patients(*own.loc[group.holds(own.year), ["label", "subject_id"]].to_numpy().T)
    ]:
        run.note(
            f"Too few to measure (under {MIN_CLASS} test patients with or without the outcome): {', '.join(thin)}."
        )
    training = rows.subject_id[learnable(rows, study.years.id, "train") & rows.task.isin(fitted)]
    offsets = (out / "offsets.parquet").read_frame().set_index("subject_id") if study.data.year_offsets else None
    return Rows(out, fitted, Calendar(offsets), training.drop_duplicates().sort_values(ignore_index=True))


def check_years(run: Run, rows: Rows) -> None:
    """Before any training, refuse years in which nothing could be tested."""
    years = pd.concat(own.year for own in rows.tasks.values())
    for group in run.study.years.ood:
        if not group.holds(years).any():
            raise InputError(f"years.ood: no task has a row in {group}. `ehrshift init` lists the data's years.")


def _account_for_labels(run: Run, task: tasks.Task, attrition: pd.DataFrame) -> None:
    own = attrition[attrition.task == task.name]
    if removed := [f"{row.removed:,} {row.rule}" for row in own.itertuples() if row.removed]:
        run.terminal.say(f"  {task.name}: of {own.left.max():,} labels, left out: {'; '.join(removed)}", "yellow")
    if task.horizon is None:
        run.note(f"The task {task.name} has no horizon, so its outcomes are taken to be known after {task.days} days.")


def _write(run: Run, source: Source, out: Artifact) -> None:
    study, persons = run.study, read_persons(source.events)
    calendar, notation = Calendar(), study.data.notation
    if study.data.year_offsets:
        calendar = Calendar.read(Place.of(study.data.year_offsets), persons, notation)
    cohort = Cohort(persons, calendar, study.years, study.seed)
    labelled = {t.name: tasks.custom(t, tasks.read_labels(t, notation), persons) for t in study.tasks if t.labels}
    reasons = {
        name: "none of its labels is of a patient in the data"
        for name, rows in labelled.items()
        if not rows.subject_id.isin(persons.index).any()
    }

    if built_in := {task.name: tasks.BUILT_IN[task.name] for task in study.tasks if not task.labels}:
        found = _stays(run, source)
        eligible = cohort.eligible(found, study.cohort.admissions)
        end = _end_of_data(study, found)
        if pd.notna(end):
            run.terminal.say(f"  the data ends on {end:%Y-%m-%d} (data.end)")
        for name, outcome in built_in.items():
            labelled[name] = outcome.label(eligible, end)
            if reason := "no visit matches cohort.inpatient" if found.empty else outcome.why_not(found):
                reasons[name] = reason

    rows = pd.concat([cohort.rows(task.name, labelled[task.name]) for task in study.tasks], ignore_index=True)
    years = pd.concat(cohort.years_found)
    if len(years) and not study.years.id.holds(years).any():
        raise InputError(
            f"years.id: no row lies in {study.years.id}; the rows run from {years.min():.0f} to {years.max():.0f}. "
            "Correct the years or, if dates are shifted per patient, as in MIMIC-IV, set data.year_offsets."
        )
    (out / "cohort.parquet").write_table(rows)
    (out / "attrition.parquet").write_table(cohort.attrition_table())
    (out / "attrition.csv").write_bytes(to_csv(cohort.attrition_table()))
    if calendar.offsets is not None:
        (out / "offsets.parquet").write_table(calendar.offsets.reset_index())
    out.commit(reasons=reasons)


def _stays(run: Run, source: Source) -> pd.DataFrame:
    settings = run.study.cohort
    icu = source.export.reader.icu if settings.icu is None else settings.icu
    jobs = [(source.events, shard, icu, settings) for shard in range(source.shards)]
    return pd.concat(run.map_shards("stays", stays.describe, jobs), ignore_index=True)


def _end_of_data(study: Study, found: pd.DataFrame) -> pd.Timestamp | None:
    if study.data.end:
        return pd.Timestamp(study.data.end)
    # One mistyped discharge, far past the last admission, must not pass for the end.
    plausible = found.discharge[found.discharge <= found.admission.max() + 90 * DAY]
    return None if study.data.year_offsets else day(plausible).max()
