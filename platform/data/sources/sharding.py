"""From an export to events sharded by patient, in two passes: files are dealt into shards, then each is finished."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from ...errors import InputError
from ...runtime.capacity import MAX_SHARDS
from ...runtime.steps import Jobs, Sharded
from ...runtime.store import Artifact, Place
from .. import settings as limits
from ..hashing import uniform
from ..settings import DataSettings, Notation
from ..sql import connect, script
from . import billing
from .files.clocks import Clock, one_of_each
from .files.listing import File
from .files.reading import estimate_rows, read
from .files.schema import Schema
from .reader import NOTHING, Reader, Tables, code_pattern

ROWS_A_SHARD = 1_500_000
ROWS_A_CHUNK = 1_000_000
ALWAYS = np.datetime64("0001-01-01", "us")  # the available time of what has no time, such as sex

WORDS = ["code", "text", "unit"]  # the columns of events that are dictionaries

# Delta encoding makes the sorted columns as small as a compressor would, and is read four times as fast.
LAYOUT = {
    "use_dictionary": WORDS,
    "column_encoding": dict.fromkeys(["subject_id", "available", "time"], "DELTA_BINARY_PACKED"),
    "compression": "none",
    "write_statistics": False,
}

# The tables that shards add up to, each with the number of its leading columns that identify a row.
TALLIES = {"codes": 1, "accounting": 3, "moves": 1, "visit_counts": 4, "unexplained": 2}
MOVES = {
    "billing": "billing codes wait for their stay's discharge",
    "back-dated": "what a unit charted waits until the patient came there",
    "undated": "a date without a time waits for the end of that day",
}


# Visits that often pass midnight and are no admission: clinic, emergency, home, long-term care, pharmacy, laboratory.
_OUTPATIENT = ("9202", "9203", "581477", "581476", "42898160", "581458", "32036")
OUTPATIENT = (
    *_OUTPATIENT,
    *(f"Visit/{name}" for name in (*_OUTPATIENT, "OP", "ER", "Outpatient Visit", "Emergency Room Visit")),
)


class EventFacts(Sharded):
    patients: int
    events: int
    clocks: list[Clock]  # JSON gives each back as a list, so read them through `read_clocks`


@dataclass(frozen=True)
class Marks:
    """The names that mark a stay, intensive care and a death at discharge, and what the vocabulary adds to them."""

    inpatient: Sequence[str]
    icu: Sequence[str]
    died: Sequence[str]
    meanings: Artifact = field(compare=False)
    digest: str  # of the meanings, so that a new vocabulary that means the same does not have the events read again


@dataclass(frozen=True)
class Dealt:
    table: str
    rows: int
    nameless: int
    chunks: list[Place]
    clocks: list[Clock]


def plan(tables: Tables) -> tuple[list[tuple[str, list[File]]], int]:
    """The first pass's jobs, largest first, each some files of one table; and the rows in all, roughly."""
    jobs: list[tuple[int, str, list[File]]] = []
    for table, files in tables.items():
        for number, file in enumerate(files):
            rows, _, parts = jobs.pop() if number and jobs[-1][0] < ROWS_A_CHUNK else (0, table, [])
            parts.append(file)
            jobs.append((rows + estimate_rows(file), table, parts))
    return [job[1:] for job in sorted(jobs, key=lambda job: -job[0])], sum(job[0] for job in jobs)


def count_shards(rows: int) -> int:
    return min(max(2, math.ceil(rows / ROWS_A_SHARD)), MAX_SHARDS)


def shard_of(subjects: np.ndarray, shards: int) -> np.ndarray:
    return np.asarray(uniform("shard", subjects) * shards, np.uint16)


def points_by_shard(points: pd.DataFrame, shards: int) -> list[pd.DataFrame]:
    """Each shard's rows, in their order and with their index."""
    parts = dict(list(points.groupby(shard_of(points.subject_id.to_numpy(), shards))))
    return [parts.get(shard, points[:0]) for shard in range(shards)]


def each_shard(events: Artifact[Sharded], *arguments: object, points: pd.DataFrame | None = None) -> Jobs:
    """For each shard: the events, its number, its own rows of `points` if there are any, and `arguments`."""
    shards = events.facts["shards"]
    if points is None:
        return [(events, shard, *arguments) for shard in range(shards)]
    return [(events, shard, part, *arguments) for shard, part in enumerate(points_by_shard(points, shards))]


def deal(table: str, files: list[File], schema: Schema, notation: Notation, shards: int, folder: Place) -> Dealt:
    """Write the files' rows as chunks, each an Arrow file with one record batch for each shard."""
    rows, nameless, chunks = 0, 0, []
    clocks: set[Clock] = set()
    for number, chunk in enumerate(_chunks(read(files, schema, notation, clocks), shards)):
        rows += chunk.num_rows
        if blank := chunk["subject_id"].null_count:
            nameless += blank
            chunk = chunk.filter(pc.is_valid(chunk["subject_id"]))
        if not chunk.num_rows:
            continue
        shard = shard_of(chunk["subject_id"].to_numpy(), shards)
        (batch,) = chunk.take(np.argsort(shard, kind="stable")).combine_chunks().to_batches()
        sizes = np.bincount(shard, minlength=shards)
        chunks.append(folder / f"{number}.arrow")
        options = pa.ipc.IpcWriteOptions(compression="lz4")
        with chunks[-1].create() as stream, pa.ipc.new_file(stream, batch.schema, options=options) as writer:
            for start, size in zip(sizes.cumsum() - sizes, sizes, strict=True):
                writer.write_batch(batch.slice(start, size))
    return Dealt(table, rows, nameless, chunks, one_of_each(clocks))


def _chunks(batches: Iterable[pa.Table], shards: int) -> Iterator[pa.Table]:
    size = ROWS_A_CHUNK * min(max(shards // 100, 1), 4)  # every shard opens every chunk
    held: list[pa.Table] = []
    rows = 0
    for batch in batches:
        held.append(batch)
        rows += batch.num_rows
        if rows >= size:
            yield pa.concat_tables(held)
            held, rows = [], 0
    if held:
        yield pa.concat_tables(held)


def finish(
    out: Artifact, shard: int, dealt: Sequence[Dealt], reader: Reader, data: DataSettings, marks: Marks
) -> dict[str, pd.DataFrame]:
    """Write one shard's events, persons, stays, care units and lapses of observation, and return its tallies."""
    parts = {table: [schema.empty()] for table, schema in reader.schemas(data).items()}
    for job in dealt:
        for chunk in job.chunks:
            with chunk.open() as stream:
                parts[job.table].append(pa.table(pa.ipc.open_file(stream).get_batch(shard)))
    tables = {table: pa.concat_tables(pieces) for table, pieces in parts.items()}
    _check_size(tables.values())
    meanings = (marks.meanings / "meanings.parquet").read_table()
    with connect(**tables, meanings=meanings, **_variables(data, marks)) as database:
        database.execute(script("macros") + reader.script(data) + script("availability"))
        judged = database.sql("FROM judgement").to_arrow_table()
        database.register("judged", judged).execute(script("tallies"))
        events = _in_order(judged)
        out.shard(shard).write_table(events, **LAYOUT)
        for name, query in {
            "persons": "FROM persons",
            "stays": "SELECT subject_id, admission, discharge, fault, visits, destination FROM stays",
            "lapses": "FROM lapses",
            "care": "FROM care SEMI JOIN people USING (subject_id) WHERE start IS NOT NULL",
        }.items():
            out.shard(shard, f"{name}.parquet").write_table(database.sql(query).to_arrow_table())
        codes = events["code"].combine_chunks()
        uses = np.bincount(codes.indices.to_numpy(), minlength=len(codes.dictionary))
        return {
            "codes": pd.DataFrame({"code": codes.dictionary.to_pandas(), "events": uses}),
            **{name: database.sql(f"FROM {name}").to_arrow_table().to_pandas() for name in TALLIES if name != "codes"},
        }


def _variables(data: DataSettings, marks: Marks) -> dict[str, object]:
    def any_of(patterns: Sequence[str]) -> str:
        return "|".join(f"(?:{pattern})" for pattern in patterns)

    return {
        "safe": data.availability == "safe",
        "codes": data.codes,
        "timely_types": data.timely_types,
        "billing": any_of(data.billing),
        "timely": any_of(data.timely),
        "spelt_billing": any_of(data.meds.billing) or NOTHING,
        "named_code": billing.NAMED_CODE,
        "results": billing.MEDS_RESULTS,
        "back_dated": billing.BACK_DATED,
        **billing.SOURCE_VALUES,
        "inpatient": code_pattern(marks.inpatient),
        "outpatient": code_pattern(OUTPATIENT),
        "icu": code_pattern(marks.icu),
        "died": code_pattern(marks.died),
        "discharge": code_pattern(data.meds.discharge),
        "emergency": code_pattern(data.meds.emergency),
        "longest_stay": limits.LONGEST_STAY,
    }


def _in_order(judged: pa.Table) -> pa.Table:
    """The events that are kept, by patient and available time. Sorting numbers alone takes half of DuckDB's time."""
    kept = judged.filter(pc.is_null(judged["reason"])) if judged["reason"].null_count < len(judged) else judged
    by_time = np.argsort(kept["available"].to_numpy().view(np.int64))
    patient, patients = pd.factorize(kept["subject_id"].to_numpy(), sort=True)
    order = by_time[np.argsort(patient.astype(np.min_scalar_type(len(patients)))[by_time], kind="stable")]
    columns = {name: kept[name] for name in ("subject_id", "available", "time", "stop", "value", "low", "high")}
    columns |= {name: pc.dictionary_encode(kept[name]) for name in ("code", "text")}
    units = pc.dictionary_encode(kept["unit"].combine_chunks())
    spelt = pc.replace_substring(pc.utf8_lower(units.dictionary), " ", "")  # mg/dL and MG/DL are one unit
    columns["unit"] = pc.dictionary_encode(spelt).take(units.indices)
    return pa.table(columns).combine_chunks().take(order)


def _check_size(tables: Iterable[pa.Table]) -> None:
    subjects = pa.chunked_array([chunk for table in tables for chunk in table["subject_id"].chunks], pa.int64())
    if len(subjects) > limits.MAX_EVENTS_A_PATIENT:
        (most,) = pc.mode(subjects).to_pylist()
        if most["count"] > limits.MAX_EVENTS_A_PATIENT:
            raise InputError(
                f"data.path: patient {most['mode']} has {most['count']:,} rows, and the limit is "
                f"{limits.MAX_EVENTS_A_PATIENT:,}. If the id is a placeholder for many people, remove its rows."
            )


def summarise(out: Artifact, dealt: Sequence[Dealt], tallies: Sequence[dict[str, pd.DataFrame]]) -> None:
    """Write the shards' tallies as one set of tables."""
    counted = [(job.table, "read", "", job.rows) for job in dealt]
    counted += [(job.table, "dropped", "no patient id", job.nameless) for job in dealt]
    first_pass = pd.DataFrame(counted, columns=["table", "outcome", "reason", "rows"])
    for name, width in TALLIES.items():
        table = pd.concat([tally[name] for tally in tallies] + ([first_pass] if name == "accounting" else []))
        table = table.groupby(list(table.columns[:width]), as_index=False).sum()
        if name == "accounting":
            table = table.query("rows > 0 or outcome == 'read'")
            order = table.outcome.map({"read": 0, "kept": 1, "dropped": 2, "noted": 3})
            table = table.assign(order=order).sort_values(["table", "order"], kind="stable").drop(columns="order")
        (out / f"{name}.parquet").write_table(table)


def read_events(events: Artifact, shard: int, columns: list[str]) -> Any:
    """Columns of one shard, sorted by patient and available time, with `WORDS` as dictionaries."""
    with events.shard(shard).open() as stream:
        table = pq.ParquetFile(stream, read_dictionary=WORDS).read(columns)
    return table.unify_dictionaries().combine_chunks()


def read_clocks(events: Artifact[EventFacts]) -> set[Clock]:
    return {Clock(*clock) for clock in events.facts["clocks"]}


def read_persons(events: Artifact[Sharded]) -> pd.DataFrame:
    parts = [events.shard(shard, "persons.parquet").read_table() for shard in range(events.facts["shards"])]
    return pa.concat_tables(parts).to_pandas(date_as_object=False).set_index("subject_id").sort_index()
