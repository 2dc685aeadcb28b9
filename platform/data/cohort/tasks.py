"""The tasks that a study can name: the built-in ones, and those with a file of labels."""

from dataclasses import dataclass
from typing import Annotated

import pandas as pd
from pydantic import Field

from ...errors import InputError
from ...runtime.store import Place
from ..settings import Notation
from ..sources.files.clocks import Clock, one_of_each
from ..sources.files.reading import read_all
from ..sources.files.schema import Column, Schema
from . import outcomes
from .labels import Labelled, day, end_of_day

BUILT_IN = {
    "mortality": outcomes.MORTALITY,
    "long_stay": outcomes.LONG_STAY,
    "readmission": outcomes.READMISSION,
    "icu": outcomes.ICU,
}

_COLUMNS = {
    "subject_id": Column("integer", ("subject_id", "person_id", "patient_id")),
    "prediction_time": Column("time"),
}
_KEY = (*_COLUMNS, "label")
POINTS = Schema(_COLUMNS, tuple((name,) for name in _COLUMNS))
LABELS = Schema(
    _COLUMNS | {"label": Column("boolean", ("boolean_value", "label", "value")), "label_time": Column("time")},
    (*POINTS.required, ("label",)),
)


@dataclass(frozen=True)
class Task:
    """A built-in task, or one whose `labels` come from a file and are known `horizon` days later."""

    name: Annotated[str, Field(min_length=1, max_length=100)]
    labels: str | None = None
    horizon: Annotated[float, Field(ge=0, le=36_500)] | None = None

    def __post_init__(self) -> None:
        if self.labels is None and self.name not in BUILT_IN:
            raise ValueError(f"choose among {', '.join(BUILT_IN)}, or write {{name: {self.name}, labels: FILE}}")
        if self.labels is None and self.horizon:
            raise ValueError("a horizon belongs to a task with a label file")
        if self.name == "all":
            raise ValueError("the attrition table uses the name 'all'; choose another")


def read_points(
    place: Place, setting: str, notation: Notation, clocks: set[Clock], schema: Schema = POINTS
) -> pd.DataFrame:
    """`clocks` are those of the events that these times will be compared with. It gains the file's own."""
    table = read_all(place, setting, schema, notation, clocks)
    one_of_each(clocks)
    rows = table.to_pandas(types_mapper=pd.ArrowDtype).dropna(how="all")
    for column in ("subject_id", "prediction_time"):
        if (empty := rows[column].isna()).any():
            raise InputError(
                f"{place}, column {column}, data row {empty.idxmax() + 1}: no value. Fill or remove the row."
            )
    return rows.astype({"subject_id": "int64", "prediction_time": "datetime64[us]"})


def read_labels(task: Task, notation: Notation, clocks: set[Clock] | None = None) -> pd.DataFrame:
    place = Place.of(task.labels or "")
    rows = read_points(place, f"tasks.{task.name}.labels", notation, set() if clocks is None else clocks, LABELS)
    rows = rows.astype({"label": "boolean", "label_time": "datetime64[us]"})
    if (early := rows.label_time < day(rows.prediction_time)).any():
        raise InputError(
            f"{place}, column label_time, data row {early.idxmax() + 1}: it is before the prediction_time."
        )
    distinct = rows.dropna(subset="label").drop_duplicates(list(_KEY))
    if len(both := distinct[distinct.duplicated(["subject_id", "prediction_time"])]):
        raise InputError(
            f"{place}: subject_id {both.subject_id.iloc[0]} is both positive and negative at "
            f"{both.prediction_time.iloc[0]}. Keep one label."
        )
    return rows


def needs_horizon(task: Task, rows: pd.DataFrame) -> bool:
    return task.horizon is None and bool((rows.label_time.isna() & rows.label.notna()).any())


def require_horizon(task: Task, rows: pd.DataFrame) -> None:
    if needs_horizon(task, rows):
        raise InputError(
            f"tasks.{task.name}.horizon: missing. Give the days from a prediction until its outcome is known, or a "
            "label_time in every row of the file. Without them, a model could learn outcomes from after its years."
        )


def custom(task: Task, rows: pd.DataFrame, persons: pd.DataFrame, end: pd.Timestamp | None) -> Labelled:
    """`rows` have passed `require_horizon`."""
    horizon = pd.Timedelta(days=task.horizon or 0).as_unit("us")
    known = rows.label_time.fillna(rows.prediction_time + horizon).clip(lower=rows.prediction_time)
    person = persons.reindex(rows.subject_id).set_axis(rows.index)
    death = person.death.mask(person.death == day(person.death), end_of_day(person.death))
    left_out = {
        "no label": rows.label.isna(),
        "a second row for one patient and time": rows.duplicated(list(_KEY)),
        "no such patient in the data": ~rows.subject_id.isin(persons.index),
        "before birth": rows.prediction_time < person.birth,
        "after death": rows.prediction_time > death,
    }
    if end is not None:
        # One wait for all rows: positives are often known sooner, and keeping them alone would raise the prevalence.
        waits, overdue = known - rows.prediction_time, day(known) > end
        wait = max(horizon, min(waits[overdue].max(), waits.quantile(0.99))) if overdue.any() else horizon
        left_out["its outcome falls after the end of the data"] = overdue | (day(rows.prediction_time + wait) > end)
    return Labelled(rows.subject_id, rows.prediction_time, rows.label.fillna(False).astype(bool), known, left_out)
