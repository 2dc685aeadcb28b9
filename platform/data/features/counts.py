"""Count features: which tokens a row's patient had, in each of four time bins before the prediction time."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from ...runtime.compiled import compiled
from ...runtime.steps import PointStep, Sharded
from ...runtime.store import Artifact
from ..cohort.attrition import age
from ..sources.ontology import as_lists, from_lists, incidence
from ..sources.sharding import points_by_shard
from .tokens import MICROS_A_DAY, Tokens, last_of, locate, micros

BINS = ("day 0", "days 1-7", "days 8-30", "31 days or more")
BIN = "\x1e"  # joins a token to its time bin
POINT = ["subject_id", "prediction_time"]


class CountFeatures(PointStep):
    """Its key has the points and not the task, so tasks that predict at the same times share their features."""

    kind, version = "counts", 1

    events: Artifact
    ranges: Artifact

    @property
    def writer(self) -> tuple[object, ...]:
        return write, self.events, self.ranges


def write(events: Artifact, ranges: Artifact, shard: int, wanted: Mapping[Artifact, pd.DataFrame]) -> None:
    """Write one shard of each wanted artifact: every feature of its points, unpruned, with the features' names."""
    ends = last_of(pd.concat(wanted.values()))
    tokens = Tokens.read(events, shard, ranges.frame("ranges"), ends)
    births = events.shard(shard, "persons.parquet").read_frame().set_index("subject_id")
    for out, points in wanted.items():
        times = micros(points.prediction_time).copy()
        starts, stops = locate(tokens.subject, tokens.time, points.subject_id.to_numpy(), times)
        ends_of_rows, features = _mark(tokens.time, tokens.token, len(tokens.names), starts, stops, times)
        column, used = pd.factorize(features)
        names = tokens.names[used // len(BINS)] + BIN + pd.Index(BINS, dtype="str")[used % len(BINS)]
        clinical = sparse.csr_array((np.ones(len(column), bool), column, ends_of_rows), (len(points), len(used)))

        years = age(births.birth.reindex(points.subject_id).set_axis(points.index), points.prediction_time)
        bands = pd.get_dummies((years // 5 * 5).astype("Int64"), dtype=bool)
        names = names.append(pd.Index([f"AGE//{first}-{first + 4}" for first in bands.columns], dtype="str"))
        matrix = sparse.hstack([clinical, sparse.csr_array(bands.to_numpy(bool))], format="csr")
        out.shard(shard).write_table(pa.table({"features": as_lists(matrix)}))
        out.shard(shard, "names.parquet").write_table(pa.table({"name": pa.array(names, pa.string())}))


@compiled
def _mark(
    time: np.ndarray, token: np.ndarray, width: int, starts: np.ndarray, stops: np.ndarray, times: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The features of rows that are sorted by patient and time, as CSR. A feature is 4 × its token + its time bin.

    A row scans the events of its last 31 days. Older ones are passed once, and kept for the patient's later rows.
    """
    ends = np.zeros(len(times) + 1, np.int64)
    features = np.empty(1 << 16, np.int32)
    last_row = np.full(4 * width, -1)  # the row that last had each feature
    old, old_of = np.empty(width, np.int32), np.full(width, -1)  # a patient's tokens of 31 days or more; whose they are
    size = olds = cursor = 0
    patient = -1
    for row in range(len(times)):
        if stops[row] > starts[row]:
            if starts[row] != patient:
                patient, cursor, olds = starts[row], starts[row], 0
            while cursor < stops[row] and times[row] - time[cursor] >= 31 * MICROS_A_DAY:
                if old_of[token[cursor]] != patient:
                    old_of[token[cursor]], old[olds] = patient, token[cursor]
                    olds += 1
                cursor += 1
            while size + olds + min(stops[row] - cursor, 3 * width) > len(features):
                features = np.concatenate((features, features))
            features[size : size + olds] = 4 * old[:olds] + 3
            size += olds
            for event in range(cursor, stops[row]):
                ago = times[row] - time[event]
                feature = 4 * token[event] + (ago >= MICROS_A_DAY) + (ago >= 8 * MICROS_A_DAY)
                if last_row[feature] != row:
                    last_row[feature], features[size] = row, feature
                    size += 1
        ends[row + 1] = size
    return ends, features[:size]


def tally(matrix: sparse.csr_array, subjects: np.ndarray) -> dict[str, np.ndarray]:
    """How many `rows`, and how many `patients`, have each feature."""
    patient, patients = pd.factorize(subjects)
    by_patient = incidence(patient, np.arange(len(patient)), (len(patients), len(patient))) @ matrix
    return {
        name: np.bincount(m.indices, minlength=m.shape[1]) for name, m in (("rows", matrix), ("patients", by_patient))
    }


@dataclass(frozen=True)
class Counts:
    """The stored features of some points. Masks and results follow the order of `points`."""

    artifact: Artifact[Sharded]
    points: pd.DataFrame
    min_patients: int = 1  # of a fitted feature: a saved model names it, and rare text could point to a person

    def shards(self, mask: np.ndarray) -> Iterator[tuple[np.ndarray, sparse.csr_array, pd.Index]]:
        """Shard by shard: the positions of the masked rows, their features, and the features' names."""
        parts = points_by_shard(self.points.reset_index(drop=True), self.artifact.facts["shards"])
        for shard, part in enumerate(parts):
            rows = part.index.to_numpy()
            if mask[rows].any():
                names = pd.Index(self.artifact.shard(shard, "names.parquet").read_frame().name)
                matrix = from_lists(self.artifact.shard(shard).read_table()["features"], len(names))
                yield rows[mask[rows]], matrix[mask[rows]], names

    def fit(self, mask: np.ndarray, min_rows: int) -> pd.Index:
        """The features that at least `min_rows` of the masked rows have, and that are not a few patients' own."""
        subject, tallies = self.points.subject_id.to_numpy(), []
        for rows, matrix, names in self.shards(mask):
            tallies.append(pd.DataFrame(tally(matrix, subject[rows]), names).query("rows > 0"))
        seen = pd.concat(tallies).groupby(level=0).sum()
        return seen.index[self.common(seen, min_rows)]

    def common(self, tallied: Mapping[str, np.ndarray], min_rows: int) -> np.ndarray:
        return np.asarray((tallied["rows"] >= min_rows) & (tallied["patients"] >= self.min_patients))

    def blocks(self, mask: np.ndarray, features: pd.Index) -> Iterator[tuple[np.ndarray, sparse.csr_array]]:
        """Shard by shard: the positions of the masked rows, and which of `features` they have, as booleans."""
        for rows, matrix, names in self.shards(mask):
            by_feature = matrix.tocsc()
            by_feature.resize(len(rows), len(names) + 1)  # an empty last column, for the features that the shard lacks
            yield rows, by_feature[:, names.get_indexer(features)].tocsr()

    def transform(self, mask: np.ndarray, features: pd.Index) -> sparse.csr_array:
        rows, blocks = zip(*self.blocks(mask, features), strict=True)
        return sparse.vstack(blocks, format="csr")[np.argsort(np.concatenate(rows))]
