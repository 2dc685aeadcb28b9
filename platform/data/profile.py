"""What an export suggests for a study: which visits are admissions, which units are ICUs, and which years to use."""

import pandas as pd

from ..store import Artifact
from .sql import connect
from .stays import NOT_ADMISSIONS, misses_admissions
from .years import Span, Years

ICU = r"(?i)icu\b|\bccu\b|\bitu\b|intensive|critical care|coronary care"
MOSTLY = 0.8


def visit_kinds(counts: pd.DataFrame) -> pd.DataFrame:
    """By name, with `chosen` for those to count as admissions: the default ones, and more if they miss most."""
    kinds = counts.groupby(["name", "inpatient"], as_index=False)[["visits", "overnight"]].sum()
    kinds["share"] = kinds.overnight / kinds.visits
    likely = (kinds.share >= MOSTLY) & ~kinds.name.isin(NOT_ADMISSIONS)
    kinds["chosen"] = kinds.inpatient | (likely & misses_admissions(counts))
    return kinds.sort_values(["overnight", "visits"], ascending=False)


def survey_care(events: Artifact, shard: int) -> pd.DataFrame:
    """Source values can hold ids, so only those that name an ICU are kept."""
    with connect(care=events.shard(shard, "care.parquet").read_table(), icu=ICU) as database:
        query = """SELECT name, care_site_id::VARCHAR AS care_site_id,
                          CASE WHEN matches(source_value, 'icu') THEN source_value END AS source, count(*) AS rows
                   FROM care GROUP BY ALL"""
        return database.sql(query).to_arrow_table().to_pandas()


def icu_candidates(care: pd.DataFrame, concepts: pd.Series, sites: pd.Series, usual: tuple[str, ...]) -> pd.DataFrame:
    """One row for each concept, care site and source value that looks like an ICU: `kind`, `value`, `rows`, `label`.

    Sites and source values are `chosen` only where no chosen concept covers their rows.
    """
    care = care.assign(concept=care.name.map(concepts).astype("str"), site=care.care_site_id.map(sites).astype("str"))
    named = {column: care[column].str.contains(ICU, na=False) for column in ("concept", "site")}
    looks = named["concept"] | named["site"] | care.source.notna() | care.name.isin(usual)
    share = (care.rows * looks).groupby(care.name).sum() / care.rows.groupby(care.name).sum()
    by_concept = care.name.isin(share.index[share >= MOSTLY].difference(["0"]))
    care["label"] = care.concept.fillna(care.site).fillna(care.source.astype("str")).fillna("")
    kinds = (
        ("icu", "name", "label", by_concept, by_concept),
        ("icu_care_sites", "care_site_id", "site", named["site"], ~by_concept),
        ("icu_source_values", "source", "label", care.source.notna(), ~by_concept & ~named["site"]),
    )
    parts = [
        care.assign(chosen=chosen)[rows]
        .sort_values("rows", ascending=False)
        .groupby(column)
        .agg(rows=("rows", "sum"), label=(label, "first"), chosen=("chosen", "any"))
        .reset_index(names="value")
        .assign(kind=kind)
        for kind, column, label, rows, chosen in kinds
    ]
    return pd.concat(parts).sort_values("rows", ascending=False, kind="stable")


def year_groups(by_year: pd.Series) -> Years | None:
    """About the first half of the rows to learn from, and the rest in one or two groups. None for a single year."""
    by_year = by_year.sort_index()
    share = by_year.cumsum() / by_year.sum()
    solid = share[(share > 0.01) & (share.shift(fill_value=0) < 0.99)]  # less the stray years at either end
    if len(solid) < 2:
        return None
    years = [int(year) for year in solid.index]
    split = int((solid.iloc[:-1] - 0.5).abs().argmin()) + 1
    later = years[split:]
    half = len(later) // 2
    ood = [Span(later[0], later[half] - 1), Span(later[half], later[-1])] if half >= 2 else [Span(later[0], later[-1])]
    return Years(Span(years[0], later[0] - 1), tuple(ood))
