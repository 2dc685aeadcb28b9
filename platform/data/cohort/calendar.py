"""Places each patient's dates in true years. Offsets relabel years; no timestamp ever moves."""

from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ...errors import InputError
from ...runtime.store import Place
from ..settings import DataSettings
from ..sources.files.reading import read_all
from ..sources.files.schema import Column, Schema
from ..sources.files.values import in_full

_OFFSETS = Schema(
    {
        "subject_id": Column("integer", ("subject_id", "person_id", "patient_id")),
        "years": Column("integer"),
        "anchor_year": Column("integer"),
        "anchor_year_group": Column("text"),
    },
    required=(("subject_id",), ("years", "anchor_year"), ("years", "anchor_year_group")),
)

SHIFTED = (
    "Most rows are dated in the future, so dates seem to be shifted per patient. Then year groups say nothing about "
    "change over time until data.year_offsets places each patient in true years."
)


def look_shifted(years: Any) -> bool:
    return len(years) > 0 and bool(np.median(years) > date.today().year)


@dataclass(frozen=True)
class Calendar:
    # By subject_id, `low` and `high`: the least and most years to add to a recorded year. None: dates are true.
    offsets: pd.DataFrame | None = None

    @classmethod
    def of(cls, data: DataSettings, persons: pd.DataFrame) -> "Calendar":
        if not data.year_offsets:
            return cls()
        place = Place.of(data.year_offsets)
        given = read_all(place, "data.year_offsets", _OFFSETS, data.notation).to_pandas(types_mapper=pd.ArrowDtype)
        given = given.dropna(how="all")
        band = given.anchor_year_group.astype("str").str.extract(r"^(\d{4})(?:\s*[-–]\s*(\d{4}))?$").astype("Int64")
        low = given.years.astype("Int64").fillna(band[0] - given.anchor_year.astype("Int64"))
        offsets = pd.DataFrame(
            {"subject_id": given.subject_id, "low": low, "high": low + (band[1] - band[0]).fillna(0)}
        )
        if (bad := offsets.isna().any(axis=1) | (offsets.high < offsets.low) | (offsets.low.abs() > 5000)).any():
            raise InputError(
                f"{place}: data row {bad.idxmax() + 1} gives no offset. Each row needs subject_id "
                "and years, or subject_id, anchor_year and an anchor_year_group such as '2008 - 2010'."
            )
        offsets = offsets.astype("int64").drop_duplicates().set_index("subject_id")
        if offsets.index.has_duplicates:
            twice = offsets.index[offsets.index.duplicated()][0]
            raise InputError(f"{place}, column subject_id: {twice} has two different offsets. Keep one.")

        # MIMIC in OMOP hashes person_id, and keeps the original id in person_source_value.
        written = in_full(pa.chunked_array([pa.array(persons.source_id.astype("str"), pa.string())]))
        digits = written.to_pandas().set_axis(persons.index).str.extract(r"^(-?\d{1,18})(?:\.0)?$")[0]
        candidates = (persons.index.to_series(), digits.dropna().astype("int64"))
        ids = max((ids[ids.isin(offsets.index)] for ids in candidates), key=len)
        if len(ids) < len(persons) / 2:
            raise InputError(
                f"{place}, column subject_id: only {len(ids):,} of the {len(persons):,} patients have an offset. "
                "Its ids must be the export's subject_id, person_id or person_source_value."
            )
        return cls(offsets.loc[ids].set_axis(ids.index))

    @property
    def banded(self) -> bool:
        return self.offsets is not None and bool((self.offsets.high > self.offsets.low).any())

    def shift(self, subjects: pd.Series) -> tuple[np.ndarray, np.ndarray]:
        """The least and most years to add for each patient; NaN for one who has no offset."""
        if self.offsets is None:
            return np.zeros(len(subjects)), np.zeros(len(subjects))
        found = self.offsets.reindex(subjects)
        return found.low.to_numpy(float), found.high.to_numpy(float)

    def years(self, subjects: pd.Series, times: pd.Series) -> pd.DataFrame:
        """The `earliest` and `latest` true year of each time, and the `year` between them that it is counted in."""
        low, high = self.shift(subjects)
        year = times.dt.year
        return pd.DataFrame({"earliest": year + low, "year": year + (low + high) // 2, "latest": year + high})

    def bounds(self, subjects: pd.Series, first: int, last: int) -> pd.DataFrame:
        """Each patient's `start` and `end` of those true years, in their own dates. If unsure, the earliest `end`."""
        low, high = self.shift(subjects)

        def new_year(year: np.ndarray) -> np.ndarray:
            return (year.astype(np.int64) - 1970).astype("datetime64[Y]").astype("datetime64[us]")

        start, end = new_year(first - (low + high) // 2), new_year(last + 1 - high) - np.timedelta64(1, "us")
        return pd.DataFrame({"subject_id": subjects.to_numpy(), "start": start, "end": end})
