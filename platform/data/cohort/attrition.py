"""The cohort: which stays and labels a study uses, their split and year, and a count for every rule."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ..hashing import uniform
from ..settings import LONGEST_STAY
from .calendar import Calendar
from .folds import split_of
from .labels import Labelled, day
from .years import Years

ADULT = 18
MIN_CLASS = 10  # of each class, that a set needs to be given a number


# The settings that bear on a rule, by a word of its name.
REMEDIES = {
    "discharge": "Check the visits' end dates; in MEDS, data.meds.discharge lists the codes that end a stay",
    "birth": "Check the patients' dates of birth; in MEDS they are MEDS_BIRTH events",
    "under ": "The built-in tasks are for adults; a task with a label file takes any age",
    "in ICU": "Check cohort.icu",
    "offset": "Check data.year_offsets",
    "years": "Check years",
    "observation": "Check the table observation_period",
    "end of the data": "If the data ends later, set data.end",
}


def age(birth: pd.Series, times: pd.Series) -> pd.Series:
    """Age in whole years, which rises on the birthday."""

    def stamp(dates: pd.Series) -> pd.Series:
        return dates.dt.year * 10_000.0 + dates.dt.month * 100 + dates.dt.day

    return (stamp(times) - stamp(birth)) // 10_000


def enough(label: np.ndarray, least: int = MIN_CLASS) -> bool:
    return bool(least <= label.sum() <= len(label) - least)


def enough_patients(label: np.ndarray, patient: np.ndarray, least: int = MIN_CLASS) -> bool:
    """Patients are what the bootstrap resamples, so many rows of a few are not enough."""
    return all(len(pd.unique(patient[label == value])) >= least for value in (False, True))


def culprit(attrition: pd.DataFrame, task: str, from_stays: bool) -> str | None:
    """The rule that removed most of a task's rows, with its remedy; none, unless it took over half of those it met."""
    rules = attrition[attrition.task.isin([task, "all" if from_stays else task]) & (attrition.removed > attrition.left)]
    rules = rules[~rules.rule.str.startswith(("joined", "not the one"))]
    if rules.empty:
        return None
    rule = rules.sort_values("left").iloc[0]
    remedy = [f" ({text})" for word, text in REMEDIES.items() if word in rule.rule][-1:]
    return f"the rule '{rule.rule}' removed {'most' if rule.left else 'all'} of its rows{''.join(remedy)}"


@dataclass
class Cohort:
    """Applies the rules in order, and keeps the attrition table as it goes."""

    persons: pd.DataFrame
    calendar: Calendar
    years: Years
    seed: int
    attrition: list[tuple[str, str, int, int]] = field(default_factory=list)
    years_found: list[pd.Series] = field(default_factory=list)

    def eligible(self, stays: pd.DataFrame, admissions: str, last: pd.Timestamp | None) -> pd.DataFrame:
        """`last` is the last day that a stay can truly have, where that is known."""
        visits = int(stays.visits.sum())
        self.attrition.append(("all", "inpatient visits", 0, visits))
        self.attrition.append(("all", "joined to a visit that it overlaps", visits - len(stays), len(stays)))
        admitted = day(stays.admission)
        stays = self._apply(
            "all",
            stays,
            {
                "no date of birth": stays.birth.isna(),
                f"a stray date: a visit of over {LONGEST_STAY} days": stays.fault == "too long",
                f"under {ADULT} on the admission day": age(stays.birth, stays.admission) < ADULT,
                "discharge before admission": stays.fault == "reversed",
                "a stray date: admitted after the end of the data": admitted > (last or pd.NaT),
                "no discharge yet": stays.discharge.isna(),
                "discharge or death by the end of the admission day": (day(stays.discharge) <= admitted)
                | (day(stays.death) <= admitted),
            },
        )
        if admissions == "one":
            stays = self._in_years("all", stays, stays.admission)
            draw = pd.Series(uniform("admission", self.seed, stays.subject_id, stays.admission), stays.index)
            others = draw > draw.groupby(stays.subject_id).transform("min")
            stays = self._apply("all", stays, {"not the one stay drawn for its patient": others})
        return stays

    def rows(self, task: str, labelled: Labelled) -> pd.DataFrame:
        names = ("subject_id", "prediction_time", "label", "label_time")
        rows = pd.DataFrame({name: getattr(labelled, name) for name in names})
        self.attrition.append((task, "candidate rows", 0, len(rows)))
        rows = self._apply(task, rows, labelled.left_out)
        rows = self._in_years(task, rows, rows.prediction_time).sort_values(list(names), ignore_index=True)
        person = self.persons.reindex(rows.subject_id).set_axis(rows.index)
        rows.insert(1, "task", task)
        return rows.assign(
            split=split_of(rows.subject_id.to_numpy(), self.seed),
            year=self.calendar.years(rows.subject_id, rows.prediction_time).year.astype("int32"),
            label_year=self.calendar.years(rows.subject_id, rows.label_time).latest.astype("int32"),
            age=age(person.birth, rows.prediction_time),
            **{trait: person[trait].astype("str").fillna("unknown") for trait in ("sex", "race", "ethnicity")},
        )

    def attrition_table(self) -> pd.DataFrame:
        return pd.DataFrame(self.attrition, columns=["task", "rule", "removed", "left"])

    def _in_years(self, task: str, rows: pd.DataFrame, times: pd.Series) -> pd.DataFrame:
        when, last = self.calendar.years(rows.subject_id, times), self.years.id.last
        self.years_found.append(when.year.dropna())
        rules = {}
        if self.calendar.offsets is not None:
            rules["no year offset"] = when.year.isna()
            straddles = (when.earliest <= last) & (when.latest > last)
            rules["its band of years straddles the end of the ID years"] = straddles
        rules["outside the study's years"] = ~np.any([span.holds(when.year) for span in self.years.groups], axis=0)
        return self._apply(task, rows, rules)

    def _apply(self, task: str, rows: pd.DataFrame, rules: Mapping[str, pd.Series | np.ndarray]) -> pd.DataFrame:
        keep = np.ones(len(rows), bool)
        for rule, hit in rules.items():
            removed = keep & np.asarray(hit, bool)
            keep &= ~removed
            self.attrition.append((task, rule, int(removed.sum()), int(keep.sum())))
        return rows[keep]
