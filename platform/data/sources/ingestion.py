"""The steps that read an export: what its vocabulary means, its events, and the ontology of their codes."""

from dataclasses import field
from typing import TypedDict

import pandas as pd

from ...runtime.spreadsheet import to_csv
from ...runtime.steps import Step, Work
from ...runtime.store import Artifact, digest
from ..settings import DataSettings, Notation
from . import omop, sharding
from .files.clocks import one_of_each
from .ontology import Ontology
from .reader import Reader, Tables
from .sharding import EventFacts, Marks


class MeaningFacts(TypedDict):
    digest: str


class OntologyFacts(TypedDict):
    coverage: float  # the share of events whose codes a vocabulary places
    synthetic: bool


class Meanings(Step[MeaningFacts]):
    """The names that the vocabulary gives a role, such as the kinds of stay and the billing codes."""

    kind, version = "meanings", 1

    vocabulary: Tables
    inpatient: list[str]
    notation: Notation
    reader: Reader = field(compare=False)  # the files settle it

    def make(self, out: Artifact, work: Work) -> MeaningFacts:
        found = self.reader.meanings(self.vocabulary, self.inpatient, self.notation)
        pairs = sorted({(role, str(name)) for role, names in found.items() for name in names})
        (out / "meanings.parquet").write_table(pd.DataFrame(pairs, columns=["role", "name"], dtype="str"))
        return MeaningFacts(digest=digest(pairs))


class Events(Step[EventFacts]):
    kind, version = "events", 6

    tables: Tables
    marks: Marks
    data: DataSettings
    reader: Reader = field(compare=False)
    shards: int | None = field(compare=False)

    def make(self, out: Artifact, work: Work) -> EventFacts:
        parts, rows = sharding.plan(self.tables)
        shards, schemas = self.shards or sharding.count_shards(rows), self.reader.schemas(self.data)
        out.place.delete()
        try:
            readings = [
                (table, files, schemas[table], self.data.notation, shards, out / f"dealt/{number}")
                for number, (table, files) in enumerate(parts)
            ]
            dealt = work.map_shards("reading files", sharding.deal, readings)
            clocks = one_of_each(clock for job in dealt for clock in job.clocks)
            jobs = [(out, shard, dealt, self.reader, self.data, self.marks) for shard in range(shards)]
            tallies = work.map_shards("sharding", sharding.finish, jobs)
        finally:
            (out / "dealt").delete()
        sharding.summarise(out, dealt, tallies)
        (out / "accounting.csv").write_bytes(to_csv(out.frame("accounting")))
        patients = sum(len(out.shard(shard, "persons.parquet").read_table(["subject_id"])) for shard in range(shards))
        return EventFacts(shards=shards, patients=patients, events=out.frame("codes").events.sum(), clocks=clocks)


class OwnOntology(Step[OntologyFacts]):
    """Of the codes in use, by the export's own vocabulary."""

    kind, version = "ontology", 2

    events: Artifact
    vocabulary: Tables
    notation: Notation
    reader: Reader = field(compare=False)

    def make(self, out: Artifact, work: Work) -> OntologyFacts:
        uses = self.events.frame("codes").set_index("code").events
        links = self.reader.links(self.vocabulary, uses.index, self.notation)
        edges = links.edges()
        ontology, covered = Ontology.build(uses.index, edges)
        (out / "links.parquet").write_table(edges[edges.child.isin(ontology.names)])
        ontology.write(out / "ontology.parquet")
        labels = links.labels[links.labels.index.isin(uses.index)]
        named = pd.DataFrame({"code": labels.index, "label": labels.to_numpy()}, dtype="str")
        (out / "labels.parquet").write_table(named)
        synthetic = omop.is_synthetic(self.vocabulary, self.notation)
        return OntologyFacts(coverage=uses[covered].sum() / max(uses.sum(), 1), synthetic=synthetic)
