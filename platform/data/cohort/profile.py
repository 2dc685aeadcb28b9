"""What an export suggests for a study: which visits are admissions, which units are ICUs, and which years to use."""

import re
from collections.abc import Sequence

import pandas as pd

from ...runtime.store import Artifact
from ..sources.sharding import read_events
from ..sql import connect
from .visits import misses_admissions, nameable
from .years import Span, Years

ICU = r"(?i)icu\b|\bccu\b|\bitu\b|intensive|critical care|coronary care"
NOT_ICU = r"(?i)\bnon\b|step.?down|\bp(?:re|ost)\b"
MOSTLY = 0.8


def visit_kinds(counts: pd.DataFrame, min_cell: int) -> pd.DataFrame:
    """By name, with `chosen` for those to count as admissions: the default ones, and more if they miss most."""
    by_kind = counts.groupby(["name", "inpatient", "may_be_stay"], as_index=False)
    kinds = by_kind[["visits", "overnight", "patients"]].sum()
    kinds["share"] = kinds.overnight / kinds.visits
    likely = (kinds.share >= MOSTLY) & kinds.may_be_stay
    kinds["chosen"] = kinds.inpatient | (likely & misses_admissions(counts))
    return kinds[nameable(kinds.name, kinds.patients, min_cell)].sort_values(["overnight", "visits"], ascending=False)


def survey_icu_codes(events: Artifact, shard: int) -> pd.DataFrame:
    """The first parts of codes that look like the start of intensive care, with their `rows` and `patients`."""
    with connect(events=read_events(events, shard, ["subject_id", "code"])) as database:
        query = """SELECT split_part(code, '//', 1) AS value, count(*) AS rows, count(DISTINCT subject_id) AS patients
                   FROM events WHERE regexp_matches(value, '(?i)icu[^a-z]*(?:adm|start|in$)|intensive') GROUP BY ALL"""
        return database.sql(query).to_arrow_table().to_pandas()


def survey_care(events: Artifact, shard: int) -> pd.DataFrame:
    """Source values can hold ids, so only those that name an ICU are kept, with the `word` that does."""
    with connect(
        care=events.shard(shard, "care.parquet").read_table(), icu=ICU, not_icu=NOT_ICU, word=f"[A-Za-z]*(?:{ICU})"
    ) as database:
        query = """
            SELECT * EXCLUDE (subject_id), count(*) AS rows FROM (
                SELECT *, count(DISTINCT subject_id) OVER (PARTITION BY source) AS source_patients,
                       count(DISTINCT subject_id) OVER (PARTITION BY word) AS word_patients
                FROM (SELECT subject_id, name, care_site_id::VARCHAR AS care_site_id,
                             CASE WHEN matches(source_value, 'icu') AND NOT matches(source_value, 'not_icu')
                                  THEN source_value END AS source,
                             regexp_extract(source, getvariable('word')) AS word
                      FROM care))
            GROUP BY ALL"""
        return database.sql(query).to_arrow_table().to_pandas()


def common_sources(surveys: Sequence[pd.DataFrame], min_cell: int) -> pd.DataFrame:
    """The shards' surveys as one. A source value that few patients have gives way to its word, as `*MICU*`, or goes."""
    care = pd.concat(surveys, ignore_index=True).astype({"source": "str", "word": "str"})

    def common(column: str) -> pd.Series:
        patients = pd.concat(part.groupby(column)[f"{column}_patients"].first() for part in surveys)
        return care[column].map(patients.groupby(level=0).sum()) >= min_cell

    return care.assign(source=care.source.where(common("source"), ("*" + care.word + "*").where(common("word"))))


def icu_candidates(care: pd.DataFrame, concepts: pd.Series, sites: pd.Series, usual: tuple[str, ...]) -> pd.DataFrame:
    """One row for each concept, care site and source value that looks like an ICU: `kind`, `value`, `rows`, `label`.

    Sites and source values are `chosen` only where no chosen concept covers their rows.
    """
    care = care.assign(concept=care.name.map(concepts).astype("str"), site=care.care_site_id.map(sites).astype("str"))
    named = {
        column: care[column].str.contains(ICU, na=False) & ~care[column].str.contains(NOT_ICU, na=False)
        for column in ("concept", "site")
    }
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


def horizon_for(name: str, rows: pd.DataFrame, last_year: int) -> int:
    """A first guess at the days until a label is known: what its name says, as `readmission_30d` does, or else the
    longest usual one that leaves most rows of the ID years to learn from. Too long a guess costs rows; too short leaks.
    """
    if stated := re.search(r"(?i)(?<![a-z\d.])(\d{1,3})[ _-]?(d|days?|w|weeks?|mo|months?|y|yr|years?)(?![a-z])", name):
        return int(stated[1]) * {"d": 1, "w": 7, "m": 31, "y": 365}[stated[2][0].lower()]
    times = rows.prediction_time[rows.year <= last_year]
    to_spare = (last_year - rows.year[times.index] + 1) * 365 - times.dt.day_of_year
    return next((days for days in (365, 180, 90) if (to_spare >= days).mean() >= 2 / 3), 30)


def longer_years(by_year: pd.Series, years: Years) -> list[Years]:
    """The same with ID years that hold three quarters, nine tenths and nearly all of the rows."""
    share, last = by_year.cumsum() / by_year.sum(), int(by_year.index[-1])
    ends = dict.fromkeys(min(int(share.index[share >= least][0]), last - 1) for least in (0.75, 0.9, 1))
    return [Years(Span(years.id.first, end), (Span(end + 1, last),)) for end in ends if end > years.id.last]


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
