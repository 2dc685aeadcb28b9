"""Who is in a cohort: the subgroups that rows fall in, and their counts."""

from collections.abc import Iterable, Iterator, Mapping

import numpy as np
import pandas as pd

from ...data.cohort.domains import Domain
from ..tables import Record
from .scorer import Flags

AGE_BANDS = {"under 18": -np.inf, "18 to 44": 18, "45 to 64": 45, "65 to 79": 65, "80 or more": 80}
MAX_LEVELS = 8  # of one attribute; free-text fields can have hundreds
SPLITS = ("train", "validation", "test")

Levels = Mapping[tuple[str, str], Flags]  # (attribute, level) → (rows,)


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


def characteristics(rows: pd.DataFrame, levels: Levels, domains: Iterable[Domain]) -> Iterator[Record]:
    """Rows, events and patients of all splits in each domain: in all, by split and by subgroup."""
    label, patient = rows["label"].to_numpy(), rows["subject_id"].to_numpy()
    age = rows["age"].to_numpy(float, na_value=np.nan)
    parts = {
        ("all", "all"): np.ones(len(rows), bool),
        **{("split", split): (rows["split"] == split).to_numpy() for split in SPLITS},
        **levels,
    }
    for domain in domains:
        during = np.flatnonzero(domain.holds(rows))
        for (attribute, level), mask in parts.items():
            chosen = during[mask[during]]
            record: Record = {
                "years": domain.name,
                "period": domain.period,
                "attribute": attribute,
                "level": level,
                "rows": len(chosen),
                "events": label[chosen].sum(),
                "patients": len(pd.unique(patient[chosen])),
            }
            if attribute == "all" and not np.isnan(age[chosen]).all():
                record["age_q1"], record["age_median"], record["age_q3"] = np.nanpercentile(age[chosen], [25, 50, 75])
            yield record
