"""The events stage: the export as patient shards, and the ontology of its codes."""

from dataclasses import dataclass, replace

import pandas as pd

from ..data.cohort import visits
from ..data.sources.ingestion import Events, Meanings, OntologyFacts, OwnOntology
from ..data.sources.reader import Export
from ..data.sources.sharding import EventFacts, Marks
from ..errors import InputError
from ..runtime.store import Artifact
from .run import Run


@dataclass(frozen=True)
class Source:
    export: Export
    events: Artifact[EventFacts]
    ontology: Artifact[OntologyFacts]

    @property
    def shards(self) -> int:
        return self.events.facts["shards"]

    @property
    def has_stays(self) -> bool:
        return bool(self.table("visit_counts").inpatient.any())

    def table(self, name: str) -> pd.DataFrame:
        return self.events.frame(name)

    def share_of(self, codes: pd.Index) -> float:
        """Of the events."""
        uses = self.table("codes")
        return float(uses.events[uses.code.isin(codes)].sum() / max(uses.events.sum(), 1))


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
    export, reader, data, cohort = run.export, run.export.reader, run.study.data, run.study.cohort
    inpatient = sorted(set(reader.inpatient if cohort.inpatient is None else cohort.inpatient))
    icu = sorted(set(reader.icu if cohort.icu is None else cohort.icu)) if reader.icu_in_events else []
    meanings = run.get_remote("vocabulary's meanings", Meanings(export.vocabulary, inpatient, data.notation, reader))
    marks = Marks(inpatient, icu, sorted(set(cohort.died or ())), meanings, meanings.facts["digest"])
    reading = replace(data, path="", vocabulary=None, year_offsets=None, absent=(), end=None)  # these change no event
    events = run.get(Events(export.tables, marks, reading, reader, run.study.resources.shards))
    if not events.facts["patients"]:
        raise InputError(f"data.path: {data.path} holds no patient. Check that its tables have rows.")
    ontology = run.get_remote("ontology", OwnOntology(events, export.vocabulary, data.notation, reader))
    return Source(export, events, ontology)
