"""Profiles an export for `ehrshift init`, and tries the study that it proposes as far as the cohort."""

from dataclasses import dataclass, replace
from itertools import product
from pathlib import PurePosixPath
from typing import Any

import pandas as pd

from ..data.cohort import profile
from ..data.cohort.calendar import Calendar
from ..data.cohort.tasks import BUILT_IN, Task, needs_horizon, read_labels
from ..data.cohort.visits import check, check_signs
from ..data.cohort.years import Years
from ..data.sources import omop
from ..data.sources.files.listing import SUFFIX, walk
from ..data.sources.reader import code_pattern
from ..data.sources.sharding import each_shard, read_persons
from ..errors import InputError
from ..runtime.store import Place
from ..runtime.terminal import Terminal
from ..stages.cohort import build_cohort, why_deaths_are_unsure
from ..stages.events import Source, ingest
from ..stages.run import Run
from ..study import Study

TOY = 100  # patients


@dataclass(frozen=True)
class Profile:
    study: Study
    source: Source
    visits: pd.DataFrame
    icu: pd.DataFrame
    by_year: pd.Series
    guessed: list[str]  # the tasks whose horizon nothing gave
    skipped: dict[str, str]  # the tasks that would not run, each with its reason


def survey(run: Run, years: Years | None = None) -> Profile:
    """What the run's study sets is kept, except that its years are chosen here unless they are given again."""
    trial = replace(run, terminal=Terminal(quiet=True), notes=[])
    source, visits = _choose_stays(run, trial)
    concepts, icu = _icu(run, source, visits)
    chosen = {kind: tuple(rows.value) for kind, rows in icu[icu.chosen].groupby("kind")}
    chosen["icu_care_sites"] = tuple(map(int, chosen.get("icu_care_sites", ())))
    study = _with_cohort(trial.study, **{k: v for k, v in chosen.items() if v and not getattr(run.study.cohort, k)})

    stays = pd.concat(source.events.shard(n, "stays.parquet").read_frame() for n in range(source.shards))
    tasks, labels, unreadable = _tasks(run, bool(len(stays)))
    calendar = Calendar.of(study.data, read_persons(source.events))

    def dated(rows: pd.DataFrame) -> pd.DataFrame:
        return rows.assign(year=calendar.years(rows.subject_id, rows.prediction_time).year.to_numpy())

    admissions = stays.rename(columns={"admission": "prediction_time"})
    rows = dated(pd.concat(labels.values()) if all(task.labels for task in tasks) else admissions)
    by_year = rows.year.dropna().astype(int).value_counts().sort_index()
    if not (proposed := years or profile.year_groups(by_year)):
        raise InputError(f"{study.data.path} has its admissions or labels in one year, and a study needs two or more.")
    guesses = {
        task.name: profile.horizon_for(task.name, dated(labels[task.name]), proposed.id.last)
        for task in tasks
        if task.labels and needs_horizon(task, labels[task.name])
    }
    study = replace(study, tasks=tuple(replace(task, horizon=guesses.get(task.name, task.horizon)) for task in tasks))

    # Where outcomes are scarce, half of the years may be too few to learn from, and a toy's split may lack a part.
    choices = [years] if years else [proposed, *profile.longer_years(by_year, proposed)]
    seeds = range(5) if source.events.facts["patients"] < TOY and not study.seed else [study.seed]
    for seed, groups in product(seeds, choices):
        tried, unfit = _tried(replace(trial, study=replace(study, seed=seed, years=groups)), source)
        if tried:
            visits = visits.assign(label=visits.name.map(concepts).astype("str").fillna(""))
            return Profile(tried, source, visits, icu, by_year, list(guesses), unreadable | unfit)
    reasons = "".join(f"\n  {task}: {reason}." for task, reason in unfit.items())
    raise InputError(f"No task can be fitted, and then tested in later years.{reasons}")


def _choose_stays(run: Run, trial: Run) -> tuple[Source, pd.DataFrame]:
    """The export and its kinds of visit. The trial's study gets the list of those that are admissions."""
    given, source = run.study, ingest(run)
    counts = source.table("visit_counts")
    visits = profile.visit_kinds(counts, given.report.min_cell)
    if given.cohort.inpatient is None:
        # Of MEDS's many usual spellings, only those in use are worth a reader's time.
        usual = [
            n for n in run.export.reader.inpatient if n.isdigit() or counts.name.str.contains(code_pattern([n])).any()
        ]
        added = list(visits.name[visits.chosen & ~visits.inpatient])
        trial.study = _with_cohort(given, inpatient=(*usual, *added) or None)
        source = ingest(trial) if added else source
    found = source.table("visit_counts"), source.table("unexplained")
    check(*found, trial.study.cohort, given.data)
    check_signs(*found, given.cohort, given.data)
    return source, visits


def _with_cohort(study: Study, **changes: Any) -> Study:
    return replace(study, cohort=replace(study.cohort, **changes))


def _tried(trial: Run, source: Source) -> tuple[Study | None, dict[str, str]]:
    """The study less the tasks, and the later years, that `run` would skip or refuse; and those tasks' reasons."""
    study, rows = trial.study, build_cohort(trial, source)
    unfit = dict(rows.skipped)
    if unsure := why_deaths_are_unsure(rows):
        unfit |= {task.name: unsure for task in study.tasks if not task.labels and BUILT_IN[task.name].needs_deaths}
    tasks = tuple(task for task in study.tasks if task.name not in unfit)
    ood = tuple(span for span in study.years.ood if any(span.holds(rows.tasks[t.name].year).any() for t in tasks))
    return replace(study, tasks=tasks, years=Years(study.years.id, ood)) if ood else None, unfit


def _icu(run: Run, source: Source, visits: pd.DataFrame) -> tuple[pd.Series, pd.DataFrame]:
    """The names of the visits' and the units' concepts, and what looks like intensive care."""
    min_cell, jobs = run.study.report.min_cell, each_shard(source.events)
    if source.export.reader.icu_in_events:
        codes = pd.concat(run.map_shards("care units", profile.survey_icu_codes, jobs)).groupby("value").sum()
        codes = codes[(codes.patients >= min_cell) | codes.index.isin(source.export.reader.icu)].reset_index()
        return pd.Series(dtype="str"), codes.assign(kind="icu", label="", chosen=True)
    care = profile.common_sources(run.map_shards("care units", profile.survey_care, jobs), min_cell)
    ids = pd.concat([visits.name, care.name.astype("str")]).str.extract(r"^(-?\d+)$")[0].dropna()
    concepts, sites = _names(run, "concept", ids), _names(run, "care_site", care.care_site_id.dropna())
    return concepts, profile.icu_candidates(care, concepts, sites, source.export.reader.icu)


def _names(run: Run, table: str, ids: pd.Series) -> pd.Series:
    wanted = pd.Index(ids.astype("int64").unique())
    rows = omop.look_up(run.export.vocabulary, table, wanted, run.study.data.notation)
    return rows.drop_duplicates(f"{table}_id").set_index(f"{table}_id")[f"{table}_name"].rename(index=str)


def _tasks(run: Run, stays: bool) -> tuple[list[Task], dict[str, pd.DataFrame], dict[str, str]]:
    """The tasks to try, their labels, and the reason for each label file that was found and cannot be read."""
    study = run.study
    asked = study.tasks != Study(study.data, study.years).tasks
    tasks = list(study.tasks) if asked else [*(study.tasks if stays else ()), *_label_files(study)]
    labels, unreadable = {}, {}
    for task in (task for task in tasks if task.labels):
        try:
            labels[task.name] = read_labels(task, study.data.notation)
        except InputError as error:
            if asked:
                raise
            run.note(str(error))  # it may quote a value, so it stays out of the study file
            unreadable[task.name] = "its file cannot be read"
    if len(unreadable) == len(tasks):
        raise InputError(
            f"{study.data.path} has no admissions that cohort.inpatient lists, and no label file in labels/ or tasks/ "
            "that can be read. Add --set 'cohort.inpatient=[CODE]' or --set 'tasks=[{name: NAME, labels: FILE}]'."
        )
    return [task for task in tasks if task.name not in unreadable], labels, unreadable


def _label_files(study: Study) -> list[Task]:
    """A file in labels/ or tasks/ is a task, and so is a folder of parts there."""
    root = Place.of(study.data.path)
    paths = [PurePosixPath(file.name).parts for file in walk(root, "data.path") if SUFFIX.search(file.name)]
    found = {SUFFIX.sub("", parts[1]): "/".join(parts[:2]) for parts in paths if parts[0] in ("labels", "tasks")}
    return [
        Task(f"{name}_labels" if name in (*BUILT_IN, "all") else name, (root / path).uri)
        for name, path in found.items()
    ]
