"""The steps that let a saved encoder read another export."""

import pandas as pd

from ..data.cohort.calendar import Calendar
from ..data.features.ranges import shareable_ranges
from ..data.features.tokens import STATE, code_of
from ..data.features.vocabulary import Vocabulary, shareable_links, shared, survey
from ..data.sources.ontology import Ontology
from ..data.sources.sharding import each_shard, read_persons
from ..runtime.steps import NoFacts, Sharded, Step, Work
from ..runtime.store import Artifact
from .saved_model import SavedFacts


class ReusedFacts(SavedFacts):
    withheld: int  # nodes that lost their names


class JointOntology(Step[NoFacts]):
    """The export's vocabulary places the codes that are new to the model, and may not move any other."""

    kind, version = "joint_ontology", 1

    events: Artifact
    own: Artifact
    model: Artifact

    def make(self, out: Artifact, work: Work) -> NoFacts:
        saved, own = self.model.frame("links"), self.own.frame("links")
        known = Vocabulary.read(self.model / "vocabulary.parquet").names.union(pd.Index(saved.child).unique())
        edges = pd.concat([saved, own[~own.child.isin(known)]])
        with_states = code_of(known[known.str.contains(STATE)]).unique()
        ontology, _ = Ontology.build(pd.Index(self.events.frame("codes").code).union(with_states), edges)
        ontology.write(out / "ontology.parquet")
        (out / "links.parquet").write_table(edges)
        return {}


class ShareableEncoder(Step[ReusedFacts]):
    """An encoder that keeps only the names that enough patients here have, and the percentiles of codes in `ranges`."""

    kind, version = "reused", 1

    events: Artifact[Sharded]
    model: Artifact[SavedFacts]
    ontology: Artifact
    ranges: Artifact
    min_cell: int

    def make(self, out: Artifact, work: Work) -> ReusedFacts:
        everyone = Calendar().bounds(read_persons(self.events).index.to_series(), 1, 9998)
        jobs = each_shard(self.events, self.model, self.ontology, "all", points=everyone)
        surveys, _ = zip(*work.map_shards("vocabulary", survey, jobs), strict=True)
        saved = Vocabulary.read(self.model / "vocabulary.parquet")
        kept = saved.naming_only(shared(surveys, self.min_cell))
        kept.write(out / "vocabulary.parquet")
        (out / "links.parquet").write_table(shareable_links(self.events, self.ontology, self.min_cell, work))
        theirs, own = self.model.frame("ranges"), self.ranges.frame("ranges")
        (out / "ranges.parquet").write_table(shareable_ranges(theirs[theirs.code.isin(own.code)], self.min_cell))
        (self.model / "weights.safetensors").copy_to(out / "weights.safetensors")
        return {**self.model.facts, "withheld": (kept.names != saved.names).sum()}
