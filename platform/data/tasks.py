"""The tasks that a study can name: the built-in ones, and those with a file of labels."""

from dataclasses import dataclass
from typing import Annotated

import pandas as pd
from pydantic import Field

from ..errors import InputError
from ..store import Place
from . import outcomes
from .files import Column, Schema, read_all
from .labels import Labelled
from .settings import Notation

BUILT_IN = {
    "mortality": outcomes.MORTALITY,
    "long_stay": outcomes.LONG_STAY,
    "readmission": outcomes.READMISSION,
    "icu": outcomes.ICU,
}

HORIZON = 90  # days, where none is given: a shorter one would let models learn outcomes from after their years

_COLUMNS = {
    "subject_id": Column("integer", ("subject_id", "person_id", "patient_id")),
    "prediction_time": Column("time"),
    "label": Column("boolean", ("boolean_value", "label")),
}


@dataclass(frozen=True)
class Task:
    """A built-in task, or one whose `labels` come from a MEDS label file and are known `horizon` days later."""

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

    @property
    def days(self) -> float:
        return HORIZON if self.horizon is None else self.horizon


def read_points(place: Place, setting: str, notation: Notation, labelled: bool) -> pd.DataFrame:
    columns = {name: column for name, column in _COLUMNS.items() if labelled or name != "label"}
    table = read_all(place, setting, Schema(columns, tuple((name,) for name in columns)), notation)
    rows = table.to_pandas(types_mapper=pd.ArrowDtype).dropna(how="all")
    for column in ("subject_id", "prediction_time"):
        if (empty := rows[column].isna()).any():
            raise InputError(
                f"{place}, column {column}, data row {empty.idxmax() + 1}: no value. Fill or remove the row."
            )
    return rows.astype({"subject_id": "int64", "prediction_time": "datetime64[us]"})


def read_labels(task: Task, notation: Notation) -> pd.DataFrame:
    place = Place.of(task.labels or "")
    rows = read_points(place, f"tasks.{task.name}.labels", notation, labelled=True).astype({"label": "boolean"})
    distinct = rows.dropna().drop_duplicates()
    if len(both := distinct[distinct.duplicated(["subject_id", "prediction_time"])]):
        raise InputError(
            f"{place}: subject_id {both.subject_id.iloc[0]} is both positive and negative at "
            f"{both.prediction_time.iloc[0]}. Keep one label."
        )
    return rows


def custom(task: Task, rows: pd.DataFrame, persons: pd.DataFrame) -> Labelled:
    person = persons.reindex(rows.subject_id).set_axis(rows.index)
    left_out = {
        "no label": rows.label.isna(),
        "a second row for one patient and time": rows.duplicated(),
        "no such patient in the data": ~rows.subject_id.isin(persons.index),
        "before birth": rows.prediction_time < person.birth,
    }
    known = rows.prediction_time + pd.Timedelta(days=task.days).as_unit("us")
    return Labelled(rows.subject_id, rows.prediction_time, rows.label.fillna(False).astype(bool), known, left_out)
