"""Each stay with what its outcomes need: the person's birth and death, the next admission and the first ICU care."""

from collections.abc import Sequence

import pandas as pd
import pyarrow.compute as pc

from ..errors import InputError
from ..store import Artifact
from .events import read_events
from .reader import code_pattern
from .settings import CohortSettings
from .sql import connect

# Visits that often pass midnight and are no admission: clinic, emergency, home, long-term care, pharmacy, laboratory.
NOT_ADMISSIONS = ("9202", "9203", "581477", "581476", "42898160", "581458", "32036", "Visit/OP", "Visit/ER")

_STAYS = """
    CREATE TABLE icu AS
    SELECT subject_id, start, stop FROM care
    WHERE matches(name, 'icu') OR list_contains(getvariable('sites'), care_site_id)
        OR list_contains(getvariable('sources'), source_value)
    UNION ALL
    SELECT subject_id, time, stop FROM events WHERE time IS NOT NULL;

    SELECT s.*, birth, death,
           min(admission) OVER (PARTITION BY s.subject_id ORDER BY admission
                                RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING EXCLUDE GROUP) AS next_admission,
           (SELECT min(start) FROM icu WHERE icu.subject_id = s.subject_id AND start <= settled(discharge)
                -- Without an end, care that began earlier on the admission day is taken to last into the stay.
                AND CASE WHEN stop IS NULL THEN start::DATE >= admission::DATE
                         ELSE greatest(start, settled(stop)) >= admission END) AS icu_start
    FROM stays s JOIN persons USING (subject_id)
"""


def describe(events: Artifact, shard: int, icu: Sequence[str], settings: CohortSettings) -> pd.DataFrame:
    table = read_events(events, shard, ["subject_id", "time", "stop", "code"])
    codes = table["code"].combine_chunks()
    marked = pc.match_substring_regex(codes.dictionary, code_pattern(icu)).take(codes.indices)
    with connect(
        **{name: events.shard(shard, f"{name}.parquet").read_table() for name in ("stays", "persons", "care")},
        events=table.drop_columns("code").filter(marked),
        icu=code_pattern(icu),
        sites=settings.icu_care_sites,
        sources=settings.icu_source_values,
    ) as database:
        return database.sql(_STAYS).to_arrow_table().to_pandas(date_as_object=False)


def _overnight(visits: pd.DataFrame) -> pd.DataFrame:
    return visits[~visits.name.isin(NOT_ADMISSIONS) & (visits.overnight > 0)]


def misses_admissions(visits: pd.DataFrame) -> bool:
    """Whether most overnight visits that could be admissions are not counted as such."""
    overnight = _overnight(visits)
    return bool(2 * overnight.overnight[overnight.inpatient].sum() < overnight.overnight.sum())


def check_default_inpatient(visits: pd.DataFrame) -> None:
    if misses_admissions(visits):
        rows = _overnight(visits)
        counts = rows.groupby("name").overnight.sum().nlargest(12)
        raise InputError(
            f"cohort.inpatient: the default finds only {rows.overnight[rows.inpatient].sum():,} of "
            f"{rows.overnight.sum():,} overnight visits. By visit concept they are "
            f"{', '.join(f'{name}: {n:,}' for name, n in counts.items())}. List the admissions in cohort.inpatient."
        )
