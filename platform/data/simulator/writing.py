"""Write a synthetic OMOP export, a chunk of patients at a time."""

import gzip
import json
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv as csv
import pyarrow.parquet as parquet

from ...errors import InputError
from ...runtime.steps import NoFacts, Step, Work
from ...runtime.store import Artifact
from . import cdm_tables, concepts
from .admissions import draw_stays
from .column_types import TABLES, schema
from .patients import draw_patients
from .records import draw_record
from .simulation import Simulation

CHUNK_EVENTS = 1_000_000
CHUNK_PATIENTS = 10_000


class Hospital(Step[NoFacts]):
    kind, version = "simulation", 1

    settings: Simulation

    def make(self, out: Artifact, work: Work) -> NoFacts:
        out.place.delete()
        out.place.make_folder()
        simulate(self.settings, Path((out / "omop").path))
        return {}


def simulate(settings: Simulation, out: Path, progress: Callable[[int], None] | None = None) -> None:
    """Fill the new or empty folder `out`. `progress` gets the number of patients just written.

    `simulation.json` comes last, so a folder without it is unfinished.
    """
    _claim(out)
    recoding = "recoding" in settings.shifts
    chunk = min(CHUNK_PATIENTS, int(CHUNK_EVENTS / (settings.days * settings.codes)))
    with ExitStack() as stack:
        files = {name: _File(out / f"{name}.{settings.format}", schema(name), stack) for name in TABLES}
        risk = {"subject_id": pa.int64(), "task": pa.string(), "prediction_time": pa.timestamp("us"), "risk": "float64"}
        files["true_risk"] = _File(out / "true_risk.parquet", pa.schema(risk), stack)
        for name, rows in cdm_tables.reference_tables(recoding).items():
            files[name].append(rows)
        for first in range(0, settings.patients, chunk):
            count = min(chunk, settings.patients - first)
            for name, rows in _draw_chunk(settings, first, count, files["visit_occurrence"].rows + 1).items():
                files[name].append(rows)
            if progress:
                progress(count)

    retired = np.flatnonzero(concepts.leaves().retired & recoding)
    planted = {
        "retired_concept_ids": (concepts.LEAF_ID + retired).tolist(),
        "new_concept_ids": (concepts.SUCCESSOR_ID + retired).tolist(),
        "fatal_concept_id": concepts.LEAF_ID + concepts.FATAL if settings.fatal_code else None,
    }
    (out / "simulation.json").write_text(
        json.dumps(asdict(settings) | planted, indent=1, default=np.generic.item) + "\n"
    )


def _claim(out: Path) -> None:
    try:
        out.mkdir(parents=True, exist_ok=True)
        if any(out.iterdir()):
            raise InputError(f"out is {out}, which is not empty: name a new or empty folder")
    except OSError as error:
        raise InputError(f"out is {out} ({error.strerror}): name a new or empty folder that you may write") from error


def _draw_chunk(settings: Simulation, first: int, count: int, first_visit: int) -> dict[str, cdm_tables.Rows]:
    # A stream for each part, so that a setting which changes one part leaves the draws of the others alone.
    streams = np.random.default_rng([settings.seed, first]).spawn(5)
    person = first + 1 + np.arange(count)
    patients = draw_patients(count, settings, streams[0])
    stays = draw_stays(patients, settings, streams[1])
    clinic, events = draw_record(patients, stays, settings, streams[2])
    return {
        **cdm_tables.person_tables(patients, stays, person, streams[3]),
        **cdm_tables.visit_tables(stays, clinic, person, first_visit, streams[4]),
        **cdm_tables.event_tables(events, person, first_visit),
        "true_risk": cdm_tables.true_risks(stays, person),
    }


class _File:
    """One table on disk. Columns that are not given are null, except a leading row id, which is numbered."""

    def __init__(self, path: Path, schema: pa.Schema, stack: ExitStack) -> None:
        self.schema, self.rows = schema, 0
        if path.suffix == ".parquet":
            self.writer = stack.enter_context(parquet.ParquetWriter(path, schema))
        else:
            # A fixed `mtime` keeps the bytes the same from run to run.
            sink = gzip.GzipFile(path, "wb", compresslevel=1, mtime=0) if path.suffix == ".gz" else path.open("wb")
            options = csv.WriteOptions(batch_size=8192)
            self.writer = stack.enter_context(csv.CSVWriter(stack.enter_context(sink), schema, write_options=options))

    def append(self, rows: cdm_tables.Rows) -> None:
        count = len(next(iter(rows.values())))
        rows = {self.schema.names[0]: self.rows + 1 + np.arange(count)} | rows
        columns = []
        for field in self.schema:
            values = rows.get(field.name)
            if not isinstance(values, np.ndarray):
                columns.append(pa.repeat(pa.scalar(values, field.type), count))
            else:
                columns.append(pa.array(values.astype(np.int32) if field.type == pa.date32() else values, field.type))
        self.writer.write_table(pa.Table.from_arrays(columns, schema=self.schema))
        self.rows += count
