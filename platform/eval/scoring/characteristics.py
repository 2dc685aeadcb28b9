"""Who is in a cohort: the periods and subgroups that rows fall in, and their counts."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ...data.cohort.years import Span, Years
from ..tables import Record
from .scorer import Flags

AGE_BANDS = {"under 18": -np.inf, "18 to 44": 18, "45 to 64": 45, "65 to 79": 65, "80 or more": 80}
MAX_LEVELS = 8  # of one attribute; free-text fields can have hundreds
SPLITS = ("train", "validation", "test")

Levels = Mapping[tuple[str, str], Flags]  # (attribute, level) → (rows,)


@dataclass(frozen=True)
class Period:
    span: Span
    kind: str  # "group" or "year"; a year group of one year is a "group"


def periods(years: Years, single_years: bool) -> list[Period]:
    spans = [Span(year, year) for group in years.groups for year in group.each()] if single_years else []
    return [Period(group, "group") for group in years.groups] + [
        Period(span, "year") for span in spans if span not in years.groups
    ]


def one_spelling(values: pd.Series) -> pd.Series:
    """Values that differ only in case, Unicode form or a last full stop all take the commonest of their spellings."""
    spellings = values.value_counts().sort_index().sort_values(ascending=False, kind="stable").index.to_series()
    folded = spellings.str.normalize("NFKC").str.casefold().str.removesuffix(".")
    return values.map(spellings.groupby(folded).transform("first"))


def subgroups(rows: pd.DataFrame, min_cell: int) -> Levels:
    """The rows of each level of age, sex, race and ethnicity. An attribute with one level divides nothing."""
    bands = pd.cut(rows["age"].astype(float), [*AGE_BANDS.values(), np.inf], right=False, labels=list(AGE_BANDS))
    levels = {}
    for attribute in ("age", "sex", "race", "ethnicity"):
        values = (bands if attribute == "age" else rows[attribute]).astype("str").fillna("unknown")
        values = one_spelling(values.mask(values.str.lower() == "unknown", "unknown"))
        counts = values.value_counts().sort_index().sort_values(ascending=False, kind="stable")
        if attribute != "age":  # the report names each level, and rare text could point to a person
            named = counts.index[rows["subject_id"].groupby(values).nunique()[counts.index] >= min_cell]
            named = named[: MAX_LEVELS - (len(counts) > MAX_LEVELS)]
            values = values.where(values.isin([*named, "unknown"]), "all others")
        order = [*(AGE_BANDS if attribute == "age" else counts.index.drop("unknown", errors="ignore")), "all others"]
        masks = {(attribute, level): (values == level).to_numpy() for level in [*order, "unknown"]}
        present = {key: mask for key, mask in masks.items() if mask.any()}
        if len(present) > 1:
            levels.update(present)
    return levels


def characteristics(rows: pd.DataFrame, levels: Levels, spans: list[Period]) -> Iterator[Record]:
    """Rows, events and patients of all splits in each period: in all, by split and by subgroup."""
    year, label, patient = (rows[column].to_numpy() for column in ("year", "label", "subject_id"))
    age = rows["age"].to_numpy(float, na_value=np.nan)
    parts = {
        ("all", "all"): np.ones(len(rows), bool),
        **{("split", split): (rows["split"] == split).to_numpy() for split in SPLITS},
        **levels,
    }
    for period in spans:
        during = np.flatnonzero(period.span.holds(year))
        for (attribute, level), mask in parts.items():
            chosen = during[mask[during]]
            record: Record = {
                "years": str(period.span),
                "period": period.kind,
                "attribute": attribute,
                "level": level,
                "rows": len(chosen),
                "events": label[chosen].sum(),
                "patients": len(pd.unique(patient[chosen])),
            }
            if attribute == "all" and not np.isnan(age[chosen]).all():
                record["age_q1"], record["age_median"], record["age_q3"] = np.nanpercentile(age[chosen], [25, 50, 75])
            yield record
