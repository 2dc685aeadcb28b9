import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa

from ehrshift.data.sources.sharding import points_by_shard
from ehrshift.runtime.store import Artifact, Place
from ehrshift.train.sequences import read_sequences


def test_memory_holds_one_shard_however_many_there_are(tmp_path):
    timelines = Artifact(Place.of(tmp_path), "timelines", "{}")
    points = pd.DataFrame({"subject_id": np.arange(400), "prediction_time": pd.Timestamp("2030-01-01")})
    times = np.repeat(pd.date_range("2000-01-01", periods=1000, unit="us"), 10)
    for shard, part in enumerate(points_by_shard(points, 100)):
        rows = {"subject_id": np.repeat(part.subject_id, len(times)), "available": np.tile(times, len(part))}
        timelines.shard(shard).write_table(pd.DataFrame(rows).assign(age=np.float32(1), token=np.int32(3)))
    timelines.commit({"shards": 100})
    arrow = pa.total_allocated_bytes()

    tracemalloc.start()
    sequences = read_sequences(timelines, points, 4000)
    held, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert (len(sequences.days.values), len(sequences.date)) == (4_000_000, 400_000)
    assert held + pa.total_allocated_bytes() - arrow < sequences.date.nbytes / 2
    assert peak < sequences.days.values.nbytes / 2
