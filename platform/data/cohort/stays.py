"""Each stay with what its outcomes need: the person's birth and death, the next admission, ICU care and follow-up."""

import pandas as pd
import pyarrow.compute as pc

from ...runtime.store import Artifact
from ..settings import CohortSettings
from ..sources.reader import NOTHING, code_pattern, escaped
from ..sources.sharding import read_events
from ..sql import connect
from .labels import DAY, died

SURE = 1e-6  # the chance, at most, that no patient of an ordinary destination ever returns

_STAYS = """
    CREATE TABLE icu AS
    SELECT subject_id, start, stop FROM care
    WHERE matches(name, 'icu') OR list_contains(getvariable('sites'), care_site_id)
        OR matches(source_value, 'sources')
    UNION ALL
    SELECT subject_id, time, stop FROM events WHERE time IS NOT NULL;

    SELECT s.*, birth, death,
           min(admission) OVER (PARTITION BY s.subject_id ORDER BY admission
                                RANGE BETWEEN CURRENT ROW AND UNBOUNDED FOLLOWING EXCLUDE GROUP) AS next_admission,
           (SELECT min(start) FROM icu WHERE icu.subject_id = s.subject_id AND start <= settled(discharge)
                -- Without an end, care that began earlier on the admission day is taken to last into the stay.
                AND CASE WHEN stop IS NULL THEN start::DATE >= admission::DATE
                         ELSE greatest(start, settled(stop)) >= admission END) AS icu_start,
           (SELECT min(day) FROM lapses WHERE lapses.subject_id = s.subject_id AND day >= admission::DATE) AS lapse
    FROM stays s JOIN persons USING (subject_id)
"""


def describe(events: Artifact, shard: int, settings: CohortSettings) -> pd.DataFrame:
    icu = code_pattern(settings.icu or ())
    table = read_events(events, shard, ["subject_id", "time", "stop", "code"])
    codes = table["code"].combine_chunks()
    marked = pc.match_substring_regex(codes.dictionary, icu).take(codes.indices)
    sources = "|".join(".*".join(map(escaped, value.split("*"))) for value in settings.icu_source_values)
    tables = ("stays", "persons", "care", "lapses")
    with connect(
        **{name: events.shard(shard, f"{name}.parquet").read_table() for name in tables},
        events=table.drop_columns("code").filter(marked),
        icu=icu,
        sites=settings.icu_care_sites,
        sources=f"(?s)^({sources})$" if sources else NOTHING,
    ) as database:
        return database.sql(_STAYS).to_arrow_table().to_pandas(date_as_object=False)


def fatal_destinations(stays: pd.DataFrame) -> list[str]:
    """The destinations that may mean death: some who went there are not known to have died, and none came back."""
    stays = stays[stays.discharge <= stays.admission.max() - 365 * DAY]  # who had a year to come back in
    by = stays.assign(died=died(stays), back=stays.next_admission.notna()).groupby("destination")
    sent, dead, back = by.size(), by.died.sum(), by.back.sum()
    alive = sent - dead
    return_rate_elsewhere = (stays.next_admission.notna().sum() - back) / ((~died(stays)).sum() - alive)
    unlikely = (1 - return_rate_elsewhere) ** alive < SURE
    mostly_dead = (dead >= 10) & (dead >= 0.8 * sent)
    return list(sent.index[(dead < sent) & (back == 0) & (unlikely | mostly_dead)])
