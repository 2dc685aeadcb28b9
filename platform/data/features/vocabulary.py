"""An encoder's vocabulary: the nodes that enough training patients have, and how they hang together."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from ...errors import InputError
from ...runtime.steps import NoFacts, Sharded, Step, Work
from ...runtime.store import Artifact, Place
from .. import settings as limits
from ..sources.ontology import Ontology, incidence, read_graph, write_graph
from ..sources.sharding import ALWAYS, each_shard, read_events
from .tokens import MICROS_A_DAY, STATE, Tokens, code_of, micros

WITHHELD = "(withheld "  # begins the name of a node that may not be named
_NOT_IN_PAPER = f"(?i)^(?:OBSERVATION|GENDER|SEX|RACE|ETHNICITY)/|{STATE}"


def is_input(names: pd.Index, inputs: str) -> np.ndarray:
    return np.asarray(~names.str.contains(_NOT_IN_PAPER) if inputs == "paper" else np.ones(len(names), bool))


def expand(tokens: pd.Index, ontology: Ontology) -> tuple[sparse.csr_array, pd.Index]:
    """The nodes that each token brings, and their names. A state is a node of its own, below its code."""
    states = np.flatnonzero(tokens.str.contains(STATE, regex=False))
    own = incidence(states, np.arange(len(states)), (len(tokens), len(states)))
    nodes = sparse.hstack([ontology.nodes[ontology.names.get_indexer(code_of(tokens))], own], format="csr")
    return nodes, ontology.names.append(tokens[states])


def survey(
    events: Artifact, shard: int, bounds: pd.DataFrame, ranges: Artifact, ontology: Artifact, inputs: str
) -> tuple[pd.Series, np.ndarray]:
    """How many patients of `bounds` have each node; and those who have two or more days to pretrain on."""
    tokens = Tokens.read(events, shard, ranges.frame("ranges"), bounds)
    kept = is_input(tokens.names, inputs)[tokens.token]
    subject, time = tokens.subject[kept], tokens.time[kept]
    patient, patients = pd.factorize(subject)
    had = incidence(patient, tokens.token[kept], (len(patients), len(tokens.names)))
    nodes, names = expand(tokens.names, Ontology.read(ontology / "ontology.parquet"))
    counts = pd.Series(np.bincount((had @ nodes).indices, minlength=len(names)), names)

    dated = time > micros(ALWAYS)
    days = pd.Series(time[dated] // MICROS_A_DAY).groupby(subject[dated]).agg(["min", "max"])
    last = pd.Series(micros(bounds.start) // MICROS_A_DAY, bounds.subject_id).reindex(days.index)
    return counts[counts > 0], days.index[(days["max"] > days["min"]) & (days["max"] >= last)].to_numpy()


def shareable_links(events: Artifact[Sharded], ontology: Artifact, min_cell: int, work: Work) -> pd.DataFrame:
    """The links of what enough patients have. The export at hand gives a rarer code its ancestors."""
    common = shared(work.map_shards("shared codes", _census, each_shard(events, ontology)), min_cell)
    links = ontology.frame("links")
    return links[links.child.isin(common)]


def _census(events: Artifact, shard: int, ontology: Artifact) -> pd.Series:
    """How many of all patients have each name of the ontology, as a code or as an ancestor of one."""
    table, known = read_events(events, shard, ["subject_id", "code"]), Ontology.read(ontology / "ontology.parquet")
    codes = table["code"].combine_chunks()
    name = known.names.get_indexer(codes.dictionary.to_pandas())[codes.indices.to_numpy()]
    patient, patients = pd.factorize(table["subject_id"].to_numpy())
    had = incidence(patient, name, (len(patients), len(known.names)))
    had += had @ known.nodes  # a code that stands for a node is not among its own nodes
    counts = pd.Series(np.bincount(had.indices, minlength=len(known.names)), known.names)
    return counts[counts > 0]


def shared(surveys: Sequence[pd.Series], min_patients: int) -> pd.Index:
    """The names that so many patients have in all shards together, sorted."""
    patients = pd.concat(surveys).groupby(level=0).sum()
    return pd.Index(patients.index[patients >= min_patients], dtype="str")


@dataclass(frozen=True)
class Vocabulary:
    names: pd.Index
    parents: sparse.csr_array  # (nodes, nodes); a node with none is a child of the root

    @classmethod
    def fit(cls, surveys: Sequence[pd.Series], ontology: Ontology, min_patients: int) -> "Vocabulary":
        names = shared(surveys, min_patients)
        if len(names) > limits.MAX_NODES:
            raise InputError(
                f"features.min_patients: {min_patients} leaves a vocabulary of {len(names):,} nodes, and the limit is "
                f"{limits.MAX_NODES:,}. Raise it."
            )
        closure = _restrict(*expand(names, ontology), names)
        above = closure > closure.T  # drops the node itself, and the links that make a cycle
        return cls(names, above > above @ above)  # a parent is an ancestor that is no ancestor's ancestor

    def transform(self, tokens: pd.Index, ontology: Ontology) -> sparse.csr_array:
        """(tokens, nodes). A code outside the vocabulary still brings those of its ancestors that are in it."""
        return _restrict(*expand(tokens, ontology), self.names)

    def naming_only(self, names: pd.Index) -> "Vocabulary":
        """The other nodes keep their places, for the weights' sake, under names that no code brings."""
        blanks = pd.Index([f"{WITHHELD}{place})" for place in range(len(self.names))], dtype="str")
        return Vocabulary(self.names.where(self.names.isin(names), blanks), self.parents)

    def write(self, place: Place) -> None:
        write_graph(place, self.names, "parents", self.parents)

    @classmethod
    def read(cls, place: Place) -> "Vocabulary":
        return cls(*read_graph(place, "parents"))


class VocabularyFit(Step[NoFacts]):
    kind, version = "vocabulary", 2

    events: Artifact[Sharded]
    ranges: Artifact
    ontology: Artifact
    bounds: pd.DataFrame  # the patients to learn from, each with a `start` and an `end`
    inputs: str
    min_patients: int
    min_cell: int

    def make(self, out: Artifact, work: Work) -> NoFacts:
        jobs = each_shard(self.events, self.ranges, self.ontology, self.inputs, points=self.bounds)
        surveys, long_enough = zip(*work.map_shards("vocabulary", survey, jobs), strict=True)
        ontology = Ontology.read(self.ontology / "ontology.parquet")
        fitted = Vocabulary.fit(surveys, ontology, max(self.min_patients, self.min_cell))
        fitted.write(out / "vocabulary.parquet")
        (out / "links.parquet").write_table(shareable_links(self.events, self.ontology, self.min_cell, work))
        pretrainable = self.bounds.subject_id.isin(np.concatenate(long_enough))
        (out / "pretrainable.parquet").write_table(self.bounds[pretrainable])
        return {}


def _restrict(nodes: sparse.csr_array, names: pd.Index, wanted: pd.Index) -> sparse.csr_array:
    column = wanted.get_indexer(names)
    return nodes @ incidence(np.flatnonzero(column >= 0), column[column >= 0], (len(names), len(wanted)))
