"""The tasks: when each predicts, what is positive, and which rows it leaves out."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd

from ..errors import InputError
from ..store import Place
from .files import Column, Schema, read_all
from .settings import Notation, Task

DAY = pd.Timedelta(days=1).as_unit("us")
LONG_STAY = 7 * DAY
READMISSION_WINDOW = 30 * DAY

_COLUMNS = {
    "subject_id": Column("integer", ("subject_id", "person_id", "patient_id")),
    "prediction_time": Column("time"),
    "label": Column("boolean", ("boolean_value", "label")),
}


@dataclass(frozen=True)
class Labelled:
    """Series over the same candidate rows."""

    subject_id: pd.Series
    prediction_time: pd.Series
    label: pd.Series
    label_time: pd.Series
    left_out: dict[str, pd.Series] = field(default_factory=dict)  # rule -> the rows that it removes


def day(times: pd.Series) -> pd.Series:
    return times.dt.normalize()


def end_of_day(times: pd.Series) -> pd.Series:
    return day(times) + DAY - pd.Timedelta(1, "us")


def _at_admission(stays: pd.DataFrame, label: pd.Series, left_out: dict[str, pd.Series]) -> Labelled:
    return Labelled(stays.subject_id, end_of_day(stays.admission), label, stays.discharge, left_out)


def _died(stays: pd.DataFrame) -> pd.Series:
    return day(stays.death).between(day(stays.admission), day(stays.discharge))


def mortality(stays: pd.DataFrame, end: pd.Timestamp | None) -> Labelled:
    return _at_admission(stays, _died(stays), {})


def long_stay(stays: pd.DataFrame, end: pd.Timestamp | None) -> Labelled:
    return _at_admission(stays, day(stays.discharge) - day(stays.admission) >= LONG_STAY, {})


def icu(stays: pd.DataFrame, end: pd.Timestamp | None) -> Labelled:
    label = stays.icu_start.notna() & ~(day(stays.icu_start) > day(stays.death))
    return _at_admission(stays, label, {"in ICU by the prediction time": day(stays.icu_start) <= day(stays.admission)})


def readmission(stays: pd.DataFrame, end: pd.Timestamp | None) -> Labelled:
    gap = day(stays.next_admission) - day(stays.discharge)
    left_out = {"died in the stay": _died(stays), "next stay starts on the discharge date": gap < DAY}
    if end is not None:
        left_out["discharged within 30 days of the end of the data"] = end - day(stays.discharge) <= READMISSION_WINDOW
    at = end_of_day(stays.discharge)
    return Labelled(stays.subject_id, at, gap <= READMISSION_WINDOW, at + READMISSION_WINDOW, left_out)


BUILT_IN: dict[str, Callable[[pd.DataFrame, pd.Timestamp | None], Labelled]] = {
    "mortality": mortality,
    "long_stay": long_stay,
    "readmission": readmission,
    "icu": icu,
}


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
    known = rows.prediction_time + pd.Timedelta(days=task.horizon).as_unit("us")
    return Labelled(rows.subject_id, rows.prediction_time, rows.label.fillna(False).astype(bool), known, left_out)
