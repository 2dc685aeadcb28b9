"""Timelines, as they are stored: for each patient, the distinct tokens of each day, each at its first available time.

Shards hold `subject_id`, `available`, `age` (days) and `token`, sorted by the first two. Every timeline opens with
a day that stands for birth: it holds token 0, which brings no node, and whatever has no time, such as sex.
"""

import numpy as np
import pandas as pd
import pyarrow as pa

from ...runtime.compiled import compiled
from ...runtime.steps import Sharded, Step, Work
from ...runtime.store import Artifact
from ..sources.ontology import Ontology, as_lists
from ..sources.sharding import ALWAYS, each_shard
from .tokens import MICROS_A_DAY, STATE, Tokens, micros
from .vocabulary import Vocabulary, is_input


class TimelineFacts(Sharded):
    inputs: str
    nodes: int


class Timelines(Step[TimelineFacts]):
    kind, version = "timelines", 1

    events: Artifact[Sharded]
    ranges: Artifact
    vocabulary: Artifact
    ontology: Artifact
    inputs: str

    def make(self, out: Artifact, work: Work) -> TimelineFacts:
        """Write what turns tokens into nodes, and nodes into the terms of the objective; and then the shards."""
        vocabulary = Vocabulary.read(self.vocabulary / "vocabulary.parquet")
        states = vocabulary.names[vocabulary.names.str.contains(STATE, regex=False)]
        names = pd.Index(self.events.frame("codes").code).union(states).sort_values()
        names = names[is_input(names, self.inputs)]
        brought = as_lists(vocabulary.transform(names, Ontology.read(self.ontology / "ontology.parquet")))
        nodes = pa.concat_arrays([pa.array([[]], brought.type), brought])  # token 0 brings none
        (out / "tokens.parquet").write_table(
            pa.table({"name": pa.array(names.insert(0, ""), pa.string()), "nodes": nodes})
        )
        roots = np.diff(vocabulary.parents.indptr) == 0
        (out / "nodes.parquet").write_table(pa.table({"children": as_lists(vocabulary.parents.T), "root": roots}))
        work.map_shards("timelines", _write, each_shard(self.events, self.ranges, out))
        return TimelineFacts(shards=self.events.facts["shards"], inputs=self.inputs, nodes=len(roots))


def _write(events: Artifact, shard: int, ranges: Artifact, out: Artifact) -> None:
    """Write one shard, for every patient and year; readers cut what they may see."""
    persons = events.shard(shard, "persons.parquet").read_frame()
    everything = persons[["subject_id"]].assign(end=np.datetime64("9999-12-31", "us"))
    tokens = Tokens.read(events, shard, ranges.frame("ranges"), everything)
    known = pd.Index((out / "tokens.parquet").read_frame(["name"]).name)
    token = known.get_indexer(tokens.names).astype(np.int32)[tokens.token]
    subjects = persons.subject_id.to_numpy()
    patient, time, token = _distinct(tokens.subject, tokens.time, token, subjects, len(known), int(micros(ALWAYS)))
    birth = np.where(persons.birth.isna(), np.nan, micros(persons.birth) // MICROS_A_DAY)
    age = np.where(time == micros(ALWAYS), 0, time // MICROS_A_DAY - birth[patient]).astype(np.float32)
    table = pa.table(
        {"subject_id": subjects[patient], "available": time.view("datetime64[us]"), "age": age, "token": token}
    )
    out.shard(shard).write_table(table, write_statistics=False)


@compiled
def _distinct(
    subject: np.ndarray, time: np.ndarray, token: np.ndarray, subjects: np.ndarray, width: int, always: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The patient, time and token of the first use of each token on each day, after each patient's day of birth."""
    most = len(token) + len(subjects)
    patients, times, tokens = np.empty(most, np.int32), np.empty(most, np.int64), np.empty(most, np.int32)
    last_day = np.full(width, -1)  # where the day that last had each token starts
    event = size = 0
    for patient in range(len(subjects)):
        patients[size], times[size], tokens[size] = patient, always, 0
        day = moment = size
        size += 1
        while event < len(token) and subject[event] == subjects[patient]:
            if token[event] >= 0:
                if time[event] // MICROS_A_DAY != times[size - 1] // MICROS_A_DAY:
                    day = size
                if last_day[token[event]] != day:
                    if time[event] != times[size - 1]:
                        tokens[moment:size].sort()  # so that the order of rows in the source leaves no trace
                        moment = size
                    last_day[token[event]] = day
                    patients[size], times[size], tokens[size] = patient, time[event], token[event]
                    size += 1
            event += 1
        tokens[moment:size].sort()
    return patients[:size], times[:size], tokens[:size]
