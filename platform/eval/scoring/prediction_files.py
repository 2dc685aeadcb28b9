"""Predictions made by any tool, read from a file and checked."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.special import expit
from scipy.special import logit as log_odds

from ...data.cohort.domains import Domains
from ...data.features.counts import POINT
from ...data.settings import Notation
from ...data.sources.files.listing import SUFFIX
from ...data.sources.files.reading import parts_at, read
from ...data.sources.files.schema import Column, Schema
from ...data.sources.files.values import MISSING, SCIENTIFIC, in_full
from ...errors import InputError
from ...runtime.store import Place
from ..names import oracle_of
from .characteristics import SPLITS, one_spelling

TRAITS = ("sex", "race", "ethnicity")
SCHEMA = Schema(
    {
        "subject_id": Column("text", ("subject_id", "person_id", "patient_id")),
        "prediction_time": Column("time"),
        "label": Column("boolean", ("label", "boolean_value")),
        "probability": Column("number", ("probability", "predicted_boolean_probability")),
        "label_time": Column("time"),
        **dict.fromkeys(("logit", "age"), Column("number")),
        **dict.fromkeys(("year", "label_year"), Column("integer")),
        **dict.fromkeys(("task", "model", "split", *TRAITS), Column("text")),
    },
    required=(("subject_id",), ("prediction_time",), ("label",), ("probability", "logit")),
)
DEFAULTS = {"task": "outcome", "model": "model", "split": "test"}
MEDS_SPLITS = {"tuning": "validation", "held_out": "test"}
LARGEST_LOGIT = 1000.0  # beyond that of any probability but 0 and 1, so the ranking is kept

ROUNDING = 0.01  # how far a probability may lie from its logit's
OLDEST = 150  # a median age beyond this is in another unit than years

Task = tuple[pd.DataFrame, dict[str, np.ndarray]]  # rows, and each model's logits for them


def read_predictions(
    file: Place, notation: Notation, domains: Domains, horizon: float | None
) -> tuple[dict[str, Task], list[str]]:
    """The rows of the given domains, and notes on them. `label_year` is NaN where nothing tells it."""
    if horizon is not None and not 0 <= horizon <= 36_500:
        raise InputError(f"--horizon: {horizon:g} is not a number of days from 0 to 36,500.")
    rows = _read(file, notation)
    given = {column for column in rows if rows[column].notna().any()}
    rows = _dated(_checked(rows, given), given, horizon)
    used = rows[np.any([group.holds(rows) for group in domains.groups], axis=0)]
    for group in domains.groups:
        if not group.holds(used).any():
            raise InputError(
                f"--{group.role}: no row of {file} lies in {group}; "
                f"its rows run from {rows.year.min()} to {rows.year.max()}."
            )
    if not (used.split == "test").any():
        raise InputError(f"{file}, column split: no row of these years is a test row. Without that column, all are.")
    notes = {
        "Some rows lie outside the given years, and are left out.": len(used) < len(rows),
        f"The predictions have no split, so all are test rows. If a model was fitted on any in {domains.id}, it looks "
        "better there than it is, and seems to decay.": "split" not in given,
    }
    return dict(_tasks(file, used)), [note for note, applies in notes.items() if applies]


def _read(place: Place, notation: Notation) -> pd.DataFrame:
    """Indexed by file and row. A part's path can stand for its columns, as in `model=a/held_out/0.parquet`."""
    parts = {}
    for file in parts_at(place, "predictions"):
        table = pa.concat_tables([SCHEMA.empty(), *read([file], SCHEMA, notation)])
        rows = table.to_pandas().assign(subject_id=in_full(table["subject_id"]).to_pandas()).dropna(how="all")
        for step in SUFFIX.sub("", file.name).split("/") if file.place != place or "/" in file.name else ():
            column, _, value = step.rpartition("=")
            if column in DEFAULTS or (not column and step.lower() in (*SPLITS, *MEDS_SPLITS)):
                rows = rows.fillna({column or "split": unquote(value)})
        parts[str(file)] = rows
    if not any(map(len, parts.values())):
        raise InputError(f"{place} holds no predictions.")
    return pd.concat(parts)


def _checked(rows: pd.DataFrame, given: set[str]) -> pd.DataFrame:
    def refuse(bad: Any, column: str, problem: str = "") -> None:
        if bad.any():
            value, (file, row) = rows[column][bad].iloc[0], bad.idxmax()
            said = "no value. Fill or remove the row" if pd.isna(value) else f"{str(value)[:40]!r} {problem}"
            raise InputError(f"{file}, column {column}, data row {row + 1}: {said}.")

    for column in ("subject_id", *TRAITS):  # R's NA would pass for one patient, or for a subgroup
        rows[column] = rows[column].mask(rows[column].str.upper().isin(MISSING))
    score = "logit" if "logit" in given else "probability"
    for column in [*POINT, "label", score, *sorted(given & {*DEFAULTS, "year", "label_year", "label_time"})]:
        refuse(rows[column].isna(), column)
    shortened = rows.subject_id.str.fullmatch(SCIENTIFIC)
    refuse(shortened, "subject_id", "was shortened by a spreadsheet, which merges patients. Export ids in full")
    refuse((rows.probability < 0) | (rows.probability > 1), "probability", "is outside 0 to 1. Give risks as shares")
    apart = (expit(rows.logit) - rows.probability).abs() > ROUNDING
    refuse(apart, "probability", "is not the risk that its logit gives. Keep only the column to be evaluated")
    refuse((rows.age > OLDEST) & (rows.age.median() > OLDEST), "age", "is no age in years. Convert the column")
    refuse(rows.label_time < rows.prediction_time, "label_time", "is before the prediction_time. Correct it")
    rows = rows.assign(**{column: value for column, value in DEFAULTS.items() if column not in given})
    for column in ("task", "model"):
        refuse(rows[column] != one_spelling(rows[column]), column, "is spelt another way in other rows. Choose one")
    rows["split"] = rows.split.str.lower().replace(MEDS_SPLITS)
    refuse(~rows.split.isin(SPLITS), "split", "is no split. Write train, validation or test")

    # Patients are drawn in the order of their ids, so numbers must sort as numbers to give a study's own draws.
    ids = rows["subject_id"] = rows.subject_id.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True)
    with suppress(ValueError, OverflowError):
        ids = numbers if (numbers := ids.astype("int64")).nunique() == ids.nunique() else ids
    again = rows.duplicated(["task", "model", *POINT])
    refuse(again, "subject_id", "has a second prediction for that time. Remove it, or add a column task or model")
    return rows.assign(
        subject_id=ids if ids.dtype.kind == "i" else pd.factorize(ids, sort=True)[0],
        label=rows.label.astype(bool),
        logit=np.clip(rows.logit if score == "logit" else log_odds(rows.probability), -LARGEST_LOGIT, LARGEST_LOGIT),
    ).reset_index(drop=True)


def _dated(rows: pd.DataFrame, given: set[str], horizon: float | None) -> pd.DataFrame:
    """A `year` other than the prediction time's means shifted dates. A `label_year` later than expected means bands."""
    recorded = rows.prediction_time.dt.year
    year = (rows.year if "year" in given else recorded).astype("int64")
    known = rows.label_time
    if not given & {"label_time", "label_year"} and horizon is not None:
        known = rows.prediction_time + pd.Timedelta(days=horizon).as_unit("us")
    expected = known.dt.year + year - recorded
    label_year = rows.label_year if "label_year" in given else expected
    band_width = (label_year - expected).fillna(0).clip(lower=0)
    return rows.assign(year=year, label_year=np.maximum(label_year, year), earliest=year - band_width)


def _tasks(file: Place, rows: pd.DataFrame) -> Iterator[tuple[str, Task]]:
    for task, own in rows.groupby("task", sort=False):
        cohort = own.drop_duplicates([*POINT, "label", "split", "year", "label_year"]).sort_values(
            POINT, ignore_index=True
        )
        if (twice := cohort.duplicated(POINT)).any():
            raise InputError(
                f"{file}: the models of the task {task} disagree on the label, split or years of the row at "
                f"{cohort.prediction_time[twice].iloc[0]}. Give every model the same rows."
            )
        index, logits = pd.MultiIndex.from_frame(cohort[POINT]), {}
        for model, part in own.groupby("model", sort=False):
            if len(part) < len(cohort) and not oracle_of(model):
                raise InputError(
                    f"{file}: the model {model} predicts {len(part):,} of the {len(cohort):,} rows of the task {task}. "
                    "Comparisons are paired: give every model the same rows, or evaluate the models one by one."
                )
            logits[model] = part.set_index(POINT).logit.reindex(index).to_numpy(np.float64)
        yield task, (cohort.drop(columns=["model", "logit", "probability"]), logits)
