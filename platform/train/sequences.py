"""Reads stored timelines as the sequences that some prediction points may see."""

import tempfile
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pyarrow as pa

from ..data.features.tokens import MICROS_A_DAY, last_of, locate, micros, within
from ..data.sources.sharding import points_by_shard
from ..runtime.steps import Sharded
from ..runtime.store import Artifact
from .batches import Hierarchy, Lists, Sequences, offsets


def read_hierarchy(timelines: Artifact[Sharded]) -> Hierarchy:
    def lists(column: pa.ChunkedArray) -> Lists:
        array = column.combine_chunks()
        return Lists(array.offsets.to_numpy().copy(), array.values.to_numpy().copy())

    tokens, nodes = (timelines / "tokens.parquet").read_table(["nodes"]), (timelines / "nodes.parquet").read_table()
    roots = np.flatnonzero(nodes["root"].to_numpy()).astype(np.int32)
    return Hierarchy(lists(tokens["nodes"]), lists(nodes["children"]), roots)


def read_sequences(timelines: Artifact[Sharded], points: pd.DataFrame, context: int) -> Sequences:
    """`points` has `subject_id` and `prediction_time`, and either `label` or, for pretraining, `first_target`.

    Tokens and days go to nameless scratch files a shard at a time, so they need not fit in memory.
    """
    points = points.reset_index(drop=True)
    found = []
    tokens_before = days_before = 0
    with ExitStack() as stack:
        kinds = np.int32, np.int64, np.int32, np.float32  # of the tokens, and of each day's start, date and age
        scratch = [(stack.enter_context(tempfile.TemporaryFile()), kind) for kind in kinds]
        scratch[1][0].write(np.int64(0).tobytes())  # where the first day starts
        for shard, part in enumerate(points_by_shard(points, timelines.facts["shards"])):
            if part.empty:
                continue
            table = timelines.shard(shard).read_table()
            table = table.filter(within(table, last_of(part)))
            subject, time = table["subject_id"].to_numpy(), micros(table["available"].to_numpy())
            date = time // MICROS_A_DAY
            new_day = (subject[1:] != subject[:-1]) | (date[1:] != date[:-1])
            opens = np.flatnonzero(np.append(True, new_day))  # each day's first token
            starts, stops = locate(subject, time, part.subject_id.to_numpy(), micros(part.prediction_time))
            birth, last = np.searchsorted(opens, starts), np.searchsorted(opens, stops) - 1
            closes = np.append(opens[1:], len(subject))
            whole = stops == closes[last]  # the point sees all of its last day
            places = {"birth": birth + days_before, "last": last + days_before, "cut": stops + tokens_before}
            found.append(part.assign(**places, shared=whole & (last - birth < context)))
            arrays = table["token"].to_numpy(), closes + tokens_before, date[opens], table["age"].to_numpy()[opens]
            for (file, kind), array in zip(scratch, arrays, strict=True):
                file.write(array.astype(kind).data)
                file.flush()
            tokens_before, days_before = tokens_before + len(subject), days_before + len(opens)
        tokens, day_starts, date, age = (np.asarray(np.memmap(file, kind, "r")) for file, kind in scratch)

    # Encoders are causal, so one pass over a patient serves all rows that see whole days from birth on.
    rows = pd.concat(found).sort_values(["subject_id", "shared", "cut"], kind="stable")
    continued = rows.shared & rows.duplicated(["subject_id", "shared"], keep="last")
    ends = rows[~continued]
    return Sequences(
        days=Lists(day_starts, tokens),
        date=date,
        age=age,
        subject=ends.subject_id.to_numpy(),
        birth=ends.birth.to_numpy(),
        last=ends["last"].to_numpy(),
        length=np.minimum(ends["last"] - ends.birth + 1, context).to_numpy(),
        cut=ends.cut.to_numpy(),
        rows=Lists(offsets(np.diff(np.flatnonzero(~continued), prepend=-1)), rows.index.to_numpy()),
        row_day=rows["last"].sort_index().to_numpy(),
        label=points.label.to_numpy(np.float32) if "label" in points else None,
        first_target=micros(points.first_target) // MICROS_A_DAY if "first_target" in points else None,
    )
