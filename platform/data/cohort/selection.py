"""The step that labels every task's rows, and applies the cohort's rules to them."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import TypedDict

import pandas as pd

from ...errors import InputError
from ...runtime.spreadsheet import to_csv
from ...runtime.steps import Step, Work
from ...runtime.store import Artifact
from ..settings import CohortSettings, DataSettings
from ..sources.files.listing import File
from ..sources.sharding import EventFacts, each_shard, read_clocks, read_persons
from . import ending, stays
from .attrition import Cohort
from .calendar import Calendar
from .labels import Labelled
from .tasks import BUILT_IN, Task, custom, read_labels
from .years import Years


class CohortFacts(TypedDict):
    reasons: dict[str, str]  # why a task has no usable label
    fatal: list[str]  # the destinations at discharge that may mean death
    ends: dict[str, str | None]  # the last day of the `records` and of the `stays`, where it is known
    zone: str | None  # that of the labels, where the events state none


class Selection(Step[CohortFacts]):
    """The key has what the label files and the offsets hold, and not where they lie."""

    kind, version = "cohort", 3

    events: Artifact[EventFacts]
    files: Mapping[str, Sequence[File]]
    horizons: list[tuple[str, float | None]]
    settings: CohortSettings
    years: Years
    end: pd.Timestamp | None
    seed: int
    tasks: Sequence[Task] = field(compare=False)
    data: DataSettings = field(compare=False)

    def make(self, out: Artifact, work: Work) -> CohortFacts:
        persons = read_persons(self.events)
        cohort = Cohort(persons, Calendar.of(self.data, persons), self.years, self.seed)
        facts = CohortFacts(reasons={}, fatal=[], ends={}, zone=None)
        labelled = self._from_files(persons, facts) | self._from_stays(cohort, facts, work)
        rows = pd.concat([cohort.rows(task.name, labelled[task.name]) for task in self.tasks], ignore_index=True)
        years = pd.concat(cohort.years_found)
        if len(years) and not self.years.id.holds(years).any():
            raise InputError(
                f"years.id: no row lies in {self.years.id}; the rows run from {years.min():.0f} to {years.max():.0f}. "
                "Correct the years or, if dates are shifted per patient, as in MIMIC-IV, set data.year_offsets."
            )
        (out / "cohort.parquet").write_table(rows)
        (out / "attrition.parquet").write_table(cohort.attrition_table())
        (out / "attrition.csv").write_bytes(to_csv(cohort.attrition_table()))
        if cohort.calendar.offsets is not None:
            (out / "offsets.parquet").write_table(cohort.calendar.offsets.reset_index())
        return facts

    def _from_files(self, persons: pd.DataFrame, facts: CohortFacts) -> dict[str, Labelled]:
        if not (given := [task for task in self.tasks if task.labels]):
            return {}
        end = self.end or (None if self.data.year_offsets else ending.end_of_records(persons))
        facts["ends"]["records"] = end and f"{end:%Y-%m-%d}"
        labelled, clocks = {}, read_clocks(self.events)
        for task in given:
            labelled[task.name] = custom(task, read_labels(task, self.data.notation, clocks), persons, end)
            if not labelled[task.name].subject_id.isin(persons.index).any():
                facts["reasons"][task.name] = "none of its labels is of a patient in the data"
        if clocks and not read_clocks(self.events):
            facts["zone"] = min(clocks).zone
        return labelled

    def _from_stays(self, cohort: Cohort, facts: CohortFacts, work: Work) -> dict[str, Labelled]:
        if not (outcomes := {task.name: BUILT_IN[task.name] for task in self.tasks if not task.labels}):
            return {}
        parts = work.map_shards("stays", stays.describe, each_shard(self.events, self.settings))
        found = pd.concat(parts, ignore_index=True)
        last = None if self.data.year_offsets else ending.end_of_stays(found)
        end = self.end or last
        facts["ends"]["stays"] = end and f"{end:%Y-%m-%d}"
        found["too_late"] = ending.too_late(found, end)
        eligible = cohort.eligible(found, self.settings.admissions, last and max(last, self.end or last))
        for name, outcome in outcomes.items():
            if reason := "no visit matches cohort.inpatient" if found.empty else outcome.why_not(found):
                facts["reasons"][name] = reason
        if self.settings.died is None and any(outcome.needs_deaths for outcome in outcomes.values()):
            facts["fatal"] = stays.fatal_destinations(eligible)
        return {name: outcome.label(eligible, end) for name, outcome in outcomes.items()}
