"""The events stage: the export as patient shards, and the ontology of its codes."""

from dataclasses import dataclass

import pandas as pd

from ..data import events, omop, stays
from ..data.ontology import Ontology
from ..data.reader import Export
from ..data.settings import DataSettings, Notation
from ..errors import InputError
from ..eval.tables import to_csv
from ..store import Artifact
from .run import Run


@dataclass(frozen=True)
class Source:
    export: Export
    events: Artifact
    ontology: Artifact

    @property
    def shards(self) -> int:
        return int(self.events.facts["shards"])

    def table(self, name: str) -> pd.DataFrame:
        return (self.events / f"{name}.parquet").read_frame()

    def labels(self) -> pd.Series:
        return (self.ontology / "labels.parquet").read_frame().set_index("code").label


def read_source(run: Run) -> Source:
    source = ingest(run, run.study.cohort.inpatient)
    if run.study.cohort.inpatient is None:  # even with no built-in task: billing codes wait for the stays' discharges
        stays.check_default_inpatient(source.table("visit_counts"))
    if unread := source.export.unread:
        run.note(f"Not read, although named like a table: {', '.join(unread[:5])}{', …' if len(unread) > 5 else ''}.")
    accounting = source.table("accounting")
    rows = accounting.groupby("outcome").rows.sum()
    run.terminal.say(
        f"  {source.export.reader.name}: {rows['read']:,} rows read = {rows['kept']:,} kept + "
        f"{rows.get('dropped', 0):,} dropped; {source.events.facts['patients']:,} patients; "
        f"the ontology covers {source.ontology.facts['coverage']:.0%} of events"
    )
    for row in accounting.query("outcome == 'dropped'").nlargest(3, "rows").itertuples():
        run.terminal.say(f"    {row.rows:,} from {row.table}: {row.reason}")
    run.results["accounting.csv"] = source.events
    return source


def ingest(run: Run, inpatient: tuple[str, ...] | None) -> Source:
    export, data = run.export, run.study.data
    inpatient = export.reader.inpatient if inpatient is None else inpatient
    out = run.store.artifact(
        "events",
        3,
        files=export.tables,
        inpatient=sorted(set(inpatient)),
        settings=[data.availability, data.codes, sorted(data.timely_types), data.notation, data.meds],
    )
    if run.missing(out):
        _shard(run, export, data, inpatient, out)
    ontology = run.store.artifact("ontology", 2, events=out, files=export.vocabulary)
    if run.missing(ontology):
        run.map_shards("ontology", _write_ontology, [(ontology, out, export, data.notation)])
    return Source(export, out, ontology)


def _shard(run: Run, export: Export, data: DataSettings, inpatient: tuple[str, ...], out: Artifact) -> None:
    parts, rows = events.plan(export)
    shards, schemas = run.study.resources.shards or events.count_shards(rows), export.reader.schemas(data)
    out.place.delete()
    try:
        jobs = [(t, files, schemas[t], data.notation, shards, out / f"dealt/{n}") for n, (t, files) in enumerate(parts)]
        dealt = run.map_shards("reading files", events.deal, jobs)
        tallies = run.map_shards(
            "sharding", events.finish, [(out, shard, dealt, export.reader, data, inpatient) for shard in range(shards)]
        )
    finally:
        (out / "dealt").delete()
    events.summarise(out, dealt, tallies)
    (out / "accounting.csv").write_bytes(to_csv((out / "accounting.parquet").read_frame()))
    patients = sum(out.shard(shard, "persons.parquet").read_table(["subject_id"]).num_rows for shard in range(shards))
    if not patients:
        raise InputError(f"data.path: {data.path} holds no patient. Check that its tables have rows.")
    out.commit(shards=shards, patients=patients, events=(out / "codes.parquet").read_frame().events.sum())


def _write_ontology(out: Artifact, source: Artifact, export: Export, notation: Notation) -> None:
    uses = (source / "codes.parquet").read_frame().set_index("code").events
    links = export.reader.links(export.vocabulary, uses.index, notation)
    edges = links.edges()
    ontology, covered = Ontology.build(uses.index, edges)
    (out / "links.parquet").write_table(edges[edges.child.isin(ontology.names)])
    ontology.write(out / "ontology.parquet")
    labels = links.labels[links.labels.index.isin(uses.index)]
    (out / "labels.parquet").write_table(pd.DataFrame({"code": labels.index, "label": labels.to_numpy()}, dtype="str"))
    out.commit(
        coverage=uses[covered].sum() / max(uses.sum(), 1), synthetic=omop.is_synthetic(export.vocabulary, notation)
    )
