"""Value ranges: what counts as a low or a high result, where the export gives no reference range."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...runtime.steps import NoFacts, Sharded, Step, Work
from ...runtime.store import Artifact
from ..sources.sharding import each_shard, read_events
from .tokens import SCALE, scales_of, within


class ValueRanges(Step[NoFacts]):
    kind, version = "ranges", 2

    events: Artifact[Sharded]
    bounds: pd.DataFrame  # the patients to learn from, each with an `end`
    min_cell: int

    def make(self, out: Artifact, work: Work) -> NoFacts:
        surveys = work.map_shards("value ranges", _survey, each_shard(self.events, points=self.bounds))
        (out / "ranges.parquet").write_table(shareable_ranges(_percentiles(surveys), self.min_cell))
        return {}


def shareable_ranges(ranges: pd.DataFrame, min_cell: int) -> pd.DataFrame:
    """The percentiles of a few patients are their own results. No saved model may hold them, so none may need them."""
    return ranges[ranges.patients >= min_cell] if "patients" in ranges else ranges


def _survey(events: Artifact, shard: int, bounds: pd.DataFrame) -> tuple[pa.Table, pd.DataFrame]:
    """A histogram of each scale's values, and its `patients`. The bins are fixed, so shards add up however cut."""
    table = read_events(events, shard, ["subject_id", "available", "code", "unit", "value"])
    value = table["value"].to_numpy()
    used = np.flatnonzero(within(table, bounds) & ~np.isnan(value))
    scale, scales = scales_of(table, used)
    patient = pd.factorize(table["subject_id"].to_numpy()[used])[0]
    scales["patients"] = np.bincount(
        pd.unique(patient * len(scales) + scale) % max(len(scales), 1), minlength=len(scales)
    )

    bins = value[used].view(np.int32) >> 13  # sign, exponent and ten bits: a bin spans 0.1% at most
    named = {name: pc.dictionary_encode(pa.array(scales[name], pa.string())).take(scale) for name in SCALE}
    each = {"least": value[used], "most": value[used], "count": np.ones(len(used), np.int64)}
    return _by_bin(pa.table({**named, "bin": bins, **each})), scales


def _by_bin(table: pa.Table) -> pa.Table:
    grouped = table.unify_dictionaries().group_by([*SCALE, "bin"], use_threads=False)
    sums = grouped.aggregate([("least", "min"), ("most", "max"), ("count", "sum")])
    return sums.rename_columns({"least_min": "least", "most_max": "most", "count_sum": "count"})


def _percentiles(surveys: Sequence[tuple[pa.Table, pd.DataFrame]]) -> pd.DataFrame:
    """Each scale's 10th and 90th percentile, as `low` and `high`, for results that have no reference range."""
    histograms, scales = zip(*surveys, strict=True)
    bins = _by_bin(pa.concat_tables(histograms)).to_pandas().sort_values("least")
    upto, total = bins.groupby(SCALE)["count"].cumsum(), bins.groupby(SCALE)["count"].transform("sum")
    low = bins[10 * upto >= total].groupby(SCALE).least.first()
    high = bins[10 * upto >= 9 * total].groupby(SCALE).most.first()
    ranges = pd.DataFrame({"low": low, "high": high}).reset_index().astype(dict.fromkeys(SCALE, "str"))
    return ranges.merge(pd.concat(scales).groupby(SCALE, as_index=False).sum()).sort_values(SCALE)
