"""From CSV to events against meds_etl and meds_reader, and from events to count features against FEMR."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

from ehrshift import api
from ehrshift import study as studies
from ehrshift.data.features import counts
from ehrshift.data.features.ranges import ValueRanges
from ehrshift.data.features.tokens import last_of
from ehrshift.runtime.cluster import RayBackend
from ehrshift.runtime.store import Place
from ehrshift.runtime.terminal import Terminal
from ehrshift.stages.events import Source, read_source
from ehrshift.stages.features import count
from ehrshift.stages.run import Run

from . import Result, environment, timed

PATIENTS, CODES_A_DAY, LABELS = 21_100, 12.5, 20_000
CORES = str(len(os.sched_getaffinity(0)))
UNLIMITED = {name: value for name, value in os.environ.items() if name != "OMP_NUM_THREADS"}
call = partial(subprocess.run, check=True, capture_output=True, text=True, env=UNLIMITED)


def events(work: Path) -> Iterator[Result]:
    export, out = work / f"{PATIENTS}/export", work / "records"
    if not (export / "simulation.json").exists():
        api.simulate(export, PATIENTS, codes=CODES_A_DAY, quiet=True)
    peers = environment(
        work / "peers/meds", "meds_etl[cpp]==0.3.11 polars==1.29.0 meds_reader==0.1.16 scipy", "--no-deps femr==0.2.4"
    )
    shutil.rmtree(out, ignore_errors=True)
    out.mkdir()
    study = studies.build({"data": {"path": str(export)}, "years": {"id": "2009-2012", "ood": ["2013-2021"]}}, ())
    with RayBackend(study.resources, Place.of(out)) as ray:
        for folder in ("warm", "ours"):  # the first pass starts Ray and its workers
            run = Run(study, Place.of(out / folder), Terminal(quiet=True), backend=ray)
            reading, source = timed(read_source, run)
            labels = _labels(source)
            counting, ours = timed(_count, run, source, labels)

    etl = [peers / "meds_etl_omop", export, out / "meds", "--num_proc", CORES, "--backend", "cpp"]
    convert = [peers / "meds_reader_convert", out / "meds", out / "reader", "--num_threads", CORES]
    seconds = sum(timed(call, command)[0] for command in (etl, convert))
    concepts = duckdb.sql(f"""
        SELECT vocabulary_id || '/' || concept_code AS code, upper(domain_id) || '//' || concept_id AS ours
        FROM read_csv('{export}/concept.csv', all_varchar = true)
        WHERE domain_id IN ('Condition', 'Procedure', 'Drug', 'Device', 'Measurement', 'Observation')
    """).df()
    shards = [source.events.shard(shard).path for shard in range(source.shards)]
    ours_read = duckdb.sql(f"""
        SELECT count(*), sum(hash(subject_id, time::DATE, code, value))
        FROM read_parquet({shards}) WHERE code IN (SELECT ours FROM concepts)
    """).fetchall()
    theirs_read = duckdb.sql(f"""
        SELECT count(*), sum(hash(subject_id, time::DATE, ours, numeric_value))
        FROM '{out}/meds/data/*.parquet' JOIN concepts USING (code) WHERE NOT starts_with("table", 'visit')
    """).fetchall()
    assert ours_read == theirs_read, (ours_read, theirs_read)
    note = f"the same {ours_read[0][0]:,} clinical events"
    yield Result("OMOP CSV to sharded events", "meds_etl, then meds_reader_convert", reading, seconds, note)

    labels.to_parquet(out / "labels.parquet")
    script, files = Path(__file__).with_name("their_femr.py"), ("reader", "labels.parquet", "femr.parquet")
    seconds = float(call([peers / "python", "-P", script, *(out / file for file in files), CORES]).stdout.split()[-1])
    # Only drugs and devices can agree: ehrshift holds billing codes back, and FEMR gives a result no plain code.
    plain = concepts[concepts.ours.str.match("DRUG|DEVICE")]
    theirs = pd.read_parquet(out / "femr.parquet").merge(plain)
    names = pd.Index([code + counts.BIN + name for code in plain.ours for name in counts.BINS])
    rows, columns = ours.transform(np.ones(LABELS, bool), names).nonzero()
    expected = names.get_indexer(theirs.ours + counts.BIN + np.array(counts.BINS)[theirs.bin])
    assert np.array_equal(*(np.sort(r * len(names) + c) for r, c in ((rows, columns), (theirs.row, expected))))
    note = f"the same {len(rows):,} drug and device features"
    yield Result(f"count features for {LABELS:,} labels", "FEMR's CountFeaturizer", counting, seconds, note)


def _labels(source: Source) -> pd.DataFrame:
    """At the end of some admission days."""
    stays = pd.concat(source.events.shard(shard, "stays.parquet").read_frame() for shard in range(source.shards))
    end = stays.admission.dt.normalize() + pd.Timedelta("23:59:59.999999")
    points = stays.assign(prediction_time=end)[counts.POINT].drop_duplicates().sort_values(counts.POINT)
    return points.sample(LABELS, random_state=0).sort_values(counts.POINT, ignore_index=True)


def _count(run: Run, source: Source, labels: pd.DataFrame) -> counts.Counts:
    """As FEMR does: fit the values' ranges, count, and gather one matrix in memory."""
    bounds = last_of(labels).assign(end=labels.prediction_time.max())
    ranges = run.get(ValueRanges(source.events, bounds, run.study.report.min_cell))
    counted = count(run, source, ranges, {"": labels})[""]
    everything = np.ones(LABELS, bool)
    counted.transform(everything, counted.fit(everything, 1))
    return counted
