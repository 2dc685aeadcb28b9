"""The events stage: the export as patient shards, and the ontology of its codes."""

from dataclasses import dataclass

import pandas as pd

from ..data.cohort import visits
from ..data.settings import READING, DataSettings, Notation
from ..data.sources import omop, sharding
from ..data.sources.files.clocks import Clock, one_of_each
from ..data.sources.ontology import Ontology
from ..data.sources.reader import Export
from ..errors import InputError
from ..runtime.spreadsheet import to_csv
from ..runtime.store import Artifact, digest
from .run import Run


@dataclass(frozen=True)
class Source:
    export: Export
    events: Artifact
    ontology: Artifact

    @property
    def shards(self) -> int:
        return int(self.events.facts["shards"])

    @property
    def clocks(self) -> list[Clock]:
        return [Clock(*clock) for clock in self.events.facts["clocks"]]

    @property
    def has_stays(self) -> bool:
        return bool(self.table("visit_counts").inpatient.any())

    def table(self, name: str) -> pd.DataFrame:
        return (self.events / f"{name}.parquet").read_frame()

    def share_of(self, codes: pd.Index) -> float:
        """Of the events."""
        uses = self.table("codes")
        return float(uses.events[uses.code.isin(codes)].sum() / max(uses.events.sum(), 1))

    def labels(self) -> pd.Series:
        return (self.ontology / "labels.parquet").read_frame().set_index("code").label


def read_source(run: Run) -> Source:
    source = ingest(run)
    # Even with no built-in task: billing codes wait for the stays' discharges.
    visits.check(source.table("visit_counts"), source.table("unexplained"), run.study.cohort, run.study.data)
    if uncounted := visits.uncounted(source.table("visit_counts"), run.study.report.min_cell):
        run.note(uncounted)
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


def ingest(run: Run) -> Source:
    export, data, cohort = run.export, run.study.data, run.study.cohort
    inpatient = sorted(set(export.reader.inpatient if cohort.inpatient is None else cohort.inpatient))
    icu = sorted(set(export.reader.icu if cohort.icu is None else cohort.icu)) if export.reader.icu_in_events else []
    meanings = run.store.artifact("meanings", 1, files=export.vocabulary, inpatient=inpatient)
    if run.missing(meanings):
        run.map_shards("vocabulary's meanings", _write_meanings, [(meanings, export, inpatient, data.notation)])
    marks = sharding.Marks(inpatient, icu, sorted(set(cohort.died or ())), meanings)
    out = run.store.artifact(
        "events",
        5,
        files=export.tables,
        marks=[marks.inpatient, marks.icu, marks.died, meanings.facts["digest"]],
        settings=[data.notation, *(getattr(data, key) for key in READING)],
    )
    if run.missing(out):
        _shard(run, export, data, marks, out)
    ontology = run.store.artifact("ontology", 2, events=out, files=export.vocabulary)
    if run.missing(ontology):
        run.map_shards("ontology", _write_ontology, [(ontology, out, export, data.notation)])
    return Source(export, out, ontology)


def _write_meanings(out: Artifact, export: Export, inpatient: list[str], notation: Notation) -> None:
    """Events take these in by their digest, so a new vocabulary that means the same does not have them read again."""
    found = export.reader.meanings(export.vocabulary, inpatient, notation)
    pairs = sorted({(role, str(name)) for role, names in found.items() for name in names})
    (out / "meanings.parquet").write_table(pd.DataFrame(pairs, columns=["role", "name"], dtype="str"))
    out.commit(digest=digest(pairs))


def _shard(run: Run, export: Export, data: DataSettings, marks: sharding.Marks, out: Artifact) -> None:
    parts, rows = sharding.plan(export)
    shards, schemas = run.study.resources.shards or sharding.count_shards(rows), export.reader.schemas(data)
    out.place.delete()
    try:
        jobs = [(t, files, schemas[t], data.notation, shards, out / f"dealt/{n}") for n, (t, files) in enumerate(parts)]
        dealt = run.map_shards("reading files", sharding.deal, jobs)
        clocks = one_of_each(clock for job in dealt for clock in job.clocks)
        tallies = run.map_shards(
            "sharding", sharding.finish, [(out, shard, dealt, export.reader, data, marks) for shard in range(shards)]
        )
    finally:
        (out / "dealt").delete()
    sharding.summarise(out, dealt, tallies)
    (out / "accounting.csv").write_bytes(to_csv((out / "accounting.parquet").read_frame()))
    patients = sum(out.shard(shard, "persons.parquet").read_table(["subject_id"]).num_rows for shard in range(shards))
    if not patients:
        raise InputError(f"data.path: {data.path} holds no patient. Check that its tables have rows.")
    out.commit(
        shards=shards, patients=patients, clocks=clocks, events=(out / "codes.parquet").read_frame().events.sum()
    )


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
