"""The cohort stage: each task's rows, and which tasks can be fitted."""

from dataclasses import dataclass, replace

import pandas as pd

from ..data.cohort.attrition import culprit, enough_patients
from ..data.cohort.calendar import SHIFTED, Calendar, look_shifted
from ..data.cohort.domains import Domains
from ..data.cohort.folds import Fold
from ..data.cohort.selection import CohortFacts, Selection
from ..errors import InputError
from ..runtime.store import Artifact
from .events import Source
from .run import Run


@dataclass(frozen=True)
class Rows:
    artifact: Artifact[CohortFacts]
    tasks: dict[str, pd.DataFrame]  # those that can be fitted, each sorted by patient and prediction time
    skipped: dict[str, str]  # the others, each with its reason
    calendar: Calendar
    domains: Domains

    @property
    def fold(self) -> Fold:
        """That of every model but the oracles."""
        return Fold(self.domains.id)

    @property
    def training_patients(self) -> pd.Series:
        subjects = [own.subject_id[self.fold.train(own)] for own in self.tasks.values()]
        return pd.concat(subjects or [pd.Series()]).drop_duplicates().sort_values(ignore_index=True)


def build_cohort(run: Run, source: Source) -> Rows:
    study = run.study
    horizons, end = [(task.name, task.horizon) for task in study.tasks], study.data.end and pd.Timestamp(study.data.end)
    settings = replace(study.cohort, icu=source.export.reader.icu) if study.cohort.icu is None else study.cohort
    seed = study.seeds.split
    out = run.get(
        Selection(source.events, run.side_files, horizons, settings, study.years, end, seed, study.tasks, study.data)
    )
    run.results |= {"cohort.parquet": out, "attrition.csv": out}
    _say_choices(run, out.facts)

    calendar = Calendar(out.frame("offsets").set_index("subject_id") if study.data.year_offsets else None)
    rows = Rows(out, {}, {}, calendar, Domains.of(study.years, single_years=not calendar.banded))
    every, attrition = out.frame("cohort"), out.frame("attrition")
    if look_shifted(every.year):
        run.note(SHIFTED)
    for task in study.tasks:
        own = every[every.task == task.name].reset_index(drop=True)
        if task.labels:
            _account_for_labels(run, task.name, attrition)
        if reason := rows.fold.why_not_fitted(own):
            reason = ", since ".join(filter(None, [reason, culprit(attrition, task.name, not task.labels)]))
        if reason := out.facts["reasons"].get(task.name) or reason:
            rows.skipped[task.name] = reason
            run.note(f"The task {task.name} is skipped: {reason}.")
        else:
            rows.tasks[task.name] = own
            run.terminal.say(f"  {task.name}: {len(own):,} rows, {own.label.mean():.1%} positive")
    _note_thin_groups(run, rows)
    return rows


def _note_thin_groups(run: Run, rows: Rows) -> None:
    least, thin = run.study.report.min_class, []
    for name, own in rows.tasks.items():
        for group in rows.domains.groups:
            test = own[(own.split == "test") & group.holds(own)]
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


def check_years(rows: Rows) -> None:
    """Before any training, refuse years in which nothing could be tested."""
    for group in rows.domains.ood:
        if not any(group.holds(own).any() for own in rows.tasks.values()):
            raise InputError(f"years.ood: no task has a row in {group}. `ehrshift init` lists the data's years.")


def _say_choices(run: Run, facts: CohortFacts) -> None:
    for what, end in facts["ends"].items():
        when = f"on {end}" if end else "on an unknown day, so no row is left out for being near it"
        run.terminal.say(f"  the {what} end {when} (data.end)")
    if facts["zone"]:
        run.terminal.say(
            f"  The labels are in {facts['zone']}, and the events state no zone, so they are taken to be in it too. "
            "If they are not, set data.timezone to theirs.",
            "yellow",
        )


def _account_for_labels(run: Run, task: str, attrition: pd.DataFrame) -> None:
    own = attrition[attrition.task == task]
    if removed := [f"{row.removed:,} {row.rule}" for row in own.itertuples() if row.removed]:
        run.terminal.say(f"  {task}: of {own.left.max():,} labels, left out: {'; '.join(removed)}", "yellow")
