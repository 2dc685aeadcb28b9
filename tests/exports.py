"""Little exports written out by hand, and what the stages make of them."""

from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import inline
from ehrshift.data.sources.sharding import read_events
from ehrshift.stages.events import read_source

YEARS = {"id": "2000-2019", "ood": "2020-2030"}
HEADERS = {
    "person": "person_id,year_of_birth,month_of_birth,day_of_birth,gender_concept_id",
    "visit_occurrence": "person_id,visit_occurrence_id,visit_concept_id,visit_start_datetime,visit_end_datetime,"
    "visit_type_concept_id,discharged_to_concept_id",
    "visit_detail": "person_id,visit_detail_concept_id,visit_detail_start_datetime,visit_detail_end_datetime,"
    "care_site_id,visit_detail_source_value",
    "observation_period": "person_id,observation_period_start_date,observation_period_end_date",
    "death": "person_id,death_date",
    "condition_occurrence": "person_id,condition_concept_id,condition_start_datetime,visit_occurrence_id,"
    "condition_type_concept_id,condition_source_concept_id,condition_source_value",
    "drug_exposure": "person_id,drug_concept_id,drug_exposure_start_datetime,visit_occurrence_id,drug_type_concept_id",
    "measurement": "person_id,measurement_concept_id,measurement_datetime,value_as_number,range_low,range_high,"
    "value_as_concept_id,value_source_value",
    "concept": "concept_id,concept_name,vocabulary_id,concept_code",
    "concept_ancestor": "descendant_concept_id,ancestor_concept_id",
    "concept_relationship": "concept_id_1,concept_id_2,relationship_id,invalid_reason",
}


def omop(folder, **tables):
    """Each table is a list of rows in the order of HEADERS; a short row is filled with blanks."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    for table, rows in {"person": ["1,1950,6,15,8532"], **tables}.items():
        width = HEADERS[table].count(",")
        lines = [HEADERS[table], *(row + "," * (width - row.count(",")) for row in rows)]
        (folder / f"{table}.csv").write_text("\n".join(lines) + "\n")
    return folder


def table(folder, name, *rows):
    """A table of any columns, each row a dict."""
    pd.DataFrame(rows, dtype=object).to_csv(Path(folder, f"{name}.csv"), index=False)
    return folder


def meds(folder, rows, name="0.parquet", extra=()):
    """Rows are (subject, time, code, numeric value, *extra), and may stop early."""
    columns = ["subject_id", "time", "code", "numeric_value", *extra]
    frame = pd.DataFrame([(*row, *[None] * (len(columns) - len(row))) for row in rows], columns=columns)
    for column in {"time", "end"} & set(columns):
        frame[column] = pd.to_datetime(frame[column], format="ISO8601").astype("datetime64[us]")
    path = Path(folder, "data", name)
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pandas(frame.astype({"numeric_value": "float32"}), preserve_index=False), path)
    return Path(folder)


def study(folder, **settings):
    return {
        "years": YEARS,
        "resources": {"shards": 1},
        **settings,
        "data": {"path": str(folder), **settings.get("data", {})},
    }


def source(folder, **settings):
    return read_source(inline.start(study(folder, **settings), f"{folder}-out"))


def events(folder, **settings):
    found = source(folder, **settings)
    columns = ["subject_id", "available", "time", "code", "value", "low", "high", "text"]
    shards = [read_events(found.events, shard, columns).to_pandas() for shard in range(found.shards)]
    return pd.concat(shards).astype({"code": "str", "text": "str"}).sort_values(columns, ignore_index=True)


def available(folder, **settings):
    """The available time of each dated code, to the minute."""
    found = events(folder, **settings).dropna(subset="time")
    return dict(zip(found.code, found.available.dt.strftime("%Y-%m-%d %H:%M"), strict=True))


def dropped(found):
    rows = found.table("accounting").query("outcome in ('dropped', 'noted')")
    return {(row.table, row.reason): row.rows for row in rows.itertuples()}


def cohort(folder, **settings):
    """The cohort, the rules that removed anything, and the run."""
    run = inline.run(study(folder, **settings), f"{folder}-out", until="cohort")
    rules = pd.read_csv(f"{folder}-out/attrition.csv").query("removed > 0")
    removed = {(row.task, row.rule): row.removed for row in rules.itertuples()}
    return pd.read_parquet(f"{folder}-out/cohort.parquet"), removed, run
