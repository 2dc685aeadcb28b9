"""The cohort stage: each task's rows, and which tasks can be fitted."""

from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from ..data.cohort import ending, stays, tasks
from ..data.cohort.attrition import Cohort, culprit, enough_patients, learnable, why_not_fitted
from ..data.cohort.calendar import SHIFTED, Calendar, look_shifted
from ..data.cohort.domains import Domains
from ..data.cohort.folds import Fold
from ..data.cohort.years import Years
from ..data.sources.files.reading import list_files
from ..data.sources.sharding import read_persons
from ..errors import InputError
from ..runtime.spreadsheet import to_csv
from ..runtime.store import Artifact, Place
from .events import Source
from .run import Run


@dataclass(frozen=True)
class Rows:
    artifact: Artifact
    tasks: dict[str, pd.DataFrame]  # those that can be fitted, each sorted by patient and prediction time
    calendar: Calendar
    training_patients: pd.Series  # of the ID years
    skipped: dict[str, str] = field(default_factory=dict)  # the tasks that cannot be fitted, each with its reason
    years: Years | None = None

    @cached_property
    def domains(self) -> Domains:
        assert self.years
        return Domains.of(self.years, single_years=not self.calendar.banded)

    @property
    def fold(self) -> Fold:
        """That of every model but the oracles."""
        return Fold(self.domains.id)


def build_cohort(run: Run, source: Source) -> Rows:
    study = run.study
    out = run.store.artifact(
        "cohort",
        2,
        events=source.events,
        files={key: list_files(Place.of(path), key) for key, path in study.side_files.items()},
        tasks=[(task.name, task.horizon) for task in study.tasks],
        settings=[study.cohort, study.years, study.data.end, study.seed],
    )
    if run.missing(out):
        _write(run, source, out)
    run.results |= {"cohort.parquet": out, "attrition.csv": out}

    rows, attrition = ((out / f"{name}.parquet").read_frame() for name in ("cohort", "attrition"))
    fitted, skipped = {}, {}
    if look_shifted(rows.year):
        run.note(SHIFTED)
    for task in study.tasks:
        own = rows[rows.task == task.name].reset_index(drop=True)
        if task.labels:
            _account_for_labels(run, task, attrition)
        if reason := why_not_fitted(own, study.years.id):
            reason = ", since ".join(filter(None, [reason, culprit(attrition, task.name, not task.labels)]))
        if reason := out.facts["reasons"].get(task.name) or reason:
            skipped[task.name] = reason
            run.note(f"The task {task.name} is skipped: {reason}.")
        else:
            fitted[task.name] = own
            run.terminal.say(f"  {task.name}: {len(own):,} rows, {own.label.mean():.1%} positive")
    _note_thin_groups(run, fitted)
    training = rows.subject_id[learnable(rows, study.years.id, "train") & rows.task.isin(fitted)]
    offsets = (out / "offsets.parquet").read_frame().set_index("subject_id") if study.data.year_offsets else None
    return Rows(
        out, fitted, Calendar(offsets), training.drop_duplicates().sort_values(ignore_index=True), skipped, study.years
    )


def _note_thin_groups(run: Run, fitted: dict[str, pd.DataFrame]) -> None:
    least, thin = run.study.report.min_class, []
    for name, own in fitted.items():
        for group in run.study.years.groups:
            test = own[(own.split == "test") & group.holds(own.year)]
            if not enough_patients(test.label.to_numpy(), test.subject_id.to_numpy(), least):
                thin.append(f"{name} in {group}")
    if thin:
        run.note(f"Too few to measure (under {least} test patients with or without the outcome): {', '.join(thin)}.")


def why_deaths_are_unsure(rows: Rows) -> str | None:
    if fatal := rows.artifact.facts["fatal"]:
        return (
            f"nobody who was discharged to {', '.join(fatal)} ever came back, yet not all are known to have died. "
            "If a destination means death, list it in cohort.died; if none does, set cohort.died: []"
        )
    return None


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


def _write(run: Run, source: Source, out: Artifact) -> None:
    study, persons = run.study, read_persons(source.events)
    calendar, notation = Calendar(), study.data.notation
    if study.data.year_offsets:
        calendar = Calendar.read(Place.of(study.data.year_offsets), persons, notation)
    cohort = Cohort(persons, calendar, study.years, study.seed)
    stated, shifted = study.data.end and pd.Timestamp(study.data.end), bool(study.data.year_offsets)
    labelled, reasons, fatal = {}, {}, []

    if custom := [task for task in study.tasks if task.labels]:
        end = stated or (None if shifted else ending.end_of_records(persons))
        _say_end(run, "records", end)
        clocks = set(source.clocks)
        for task in custom:
            labelled[task.name] = tasks.custom(task, tasks.read_labels(task, notation, clocks), persons, end)
            if not labelled[task.name].subject_id.isin(persons.index).any():
                reasons[task.name] = "none of its labels is of a patient in the data"
        if clocks and not source.clocks:
            run.terminal.say(
                f"  The labels are in {min(clocks).zone}, and the events state no zone, so they are taken to be in it "
                "too. If they are not, set data.timezone to theirs.",
                "yellow",
            )

    if built_in := {task.name: tasks.BUILT_IN[task.name] for task in study.tasks if not task.labels}:
        found = _stays(run, source)
        last = None if shifted else ending.end_of_stays(found)
        end = stated or last
        _say_end(run, "stays", end)
        found["too_late"] = ending.too_late(found, end)
        eligible = cohort.eligible(found, study.cohort.admissions, last and max(last, stated or last))
        for name, outcome in built_in.items():
            labelled[name] = outcome.label(eligible, end)
            if reason := "no visit matches cohort.inpatient" if found.empty else outcome.why_not(found):
                reasons[name] = reason
        if study.cohort.died is None and any(outcome.needs_deaths for outcome in built_in.values()):
            fatal = stays.fatal_destinations(eligible)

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
    out.commit(reasons=reasons, fatal=fatal)


def _stays(run: Run, source: Source) -> pd.DataFrame:
    settings = run.study.cohort
    icu = source.export.reader.icu if settings.icu is None else settings.icu
    jobs = [(source.events, shard, icu, settings) for shard in range(source.shards)]
    return pd.concat(run.map_shards("stays", stays.describe, jobs), ignore_index=True)


def _say_end(run: Run, what: str, end: pd.Timestamp | None) -> None:
    when = "on an unknown day, so no row is left out for being near it" if end is None else f"on {end:%Y-%m-%d}"
    run.terminal.say(f"  the {what} end {when} (data.end)")
