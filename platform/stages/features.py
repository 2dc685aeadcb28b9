"""The features stage: value ranges, count features and their leak audit, the vocabulary and the timelines."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from ..data.cohort.folds import split_of
from ..data.features.audit import Audit, AuditFacts
from ..data.features.counts import POINT, CountFeatures, Counts
from ..data.features.ranges import ValueRanges
from ..data.features.timelines import TimelineFacts, Timelines
from ..data.features.vocabulary import VocabularyFit
from ..data.sources.sharding import read_persons
from ..errors import InputError
from ..runtime.store import Artifact
from ..train.adoption import JointOntology, ShareableEncoder
from ..train.catalogue import MODELS
from ..train.saved_model import SavedFacts
from .cohort import Rows
from .events import Source
from .run import Run


@dataclass(frozen=True)
class Features:
    ranges: Artifact
    vocabulary: Artifact | None = None  # None, like the timelines, where no model has an encoder
    timelines: Artifact[TimelineFacts] | None = None
    counts: dict[str, Counts] = field(default_factory=dict)  # by task
    audits: dict[str, Artifact[AuditFacts]] = field(default_factory=dict)


def build_features(run: Run, source: Source, rows: Rows) -> Features:
    study, span, min_cell = run.study, rows.fold.domain.span, run.study.report.min_cell
    bounds = rows.calendar.bounds(rows.training_patients, span.first, span.last)
    ranges = run.get(ValueRanges(source.events, bounds, min_cell))
    counted = count(run, source, ranges, rows.tasks)
    audits = _audit(run, source, rows, counted)
    if not any(MODELS[model].encoder for model in study.models):
        return Features(ranges, counts=counted, audits=audits)

    if study.pretraining.patients == "all":
        everyone = read_persons(source.events).index.to_series()
        placed = ~np.isnan(rows.calendar.shift(everyone)[0])
        training = everyone[placed & (split_of(everyone.to_numpy(), study.seeds.split) == "train")]
        bounds = rows.calendar.bounds(training, span.first, span.last)
    inputs, min_patients = study.features.inputs, study.features.min_patients
    nodes = run.get(VocabularyFit(source.events, ranges, source.ontology, bounds, inputs, min_patients, min_cell))
    timelines = run.get(Timelines(source.events, ranges, nodes, source.ontology, inputs))
    return Features(ranges, nodes, timelines, counted, audits)


def count(run: Run, source: Source, ranges: Artifact, tasks: Mapping[str, pd.DataFrame]) -> dict[str, Counts]:
    steps = {task: CountFeatures(own[POINT], source.events, ranges) for task, own in tasks.items()}
    made = run.fill("count features", steps, source.shards)
    return {task: Counts(out, steps[task].points, run.study.report.min_cell) for task, out in made.items()}


def _audit(run: Run, source: Source, rows: Rows, counted: dict[str, Counts]) -> dict[str, Artifact[AuditFacts]]:
    least = run.study.report.min_class
    steps = {
        task: Audit(counted[task], own[["subject_id", "label"]], rows.fold.train(own), source.ontology, least)
        for task, own in rows.tasks.items()
    }
    audits = run.get_all("leak audit", steps)
    for task, out in audits.items():
        if found := out.facts["suspects"]:
            run.terminal.say(f"  Possible leak: {found} of the codes predict {task} alone. See the report.", "yellow")
            for suspect in out.frame("suspects").itertuples():
                run.terminal.say(f"    {suspect.code} ({suspect.window}): AUROC {suspect.auroc:.2f}", "yellow")
    return audits


def adopt(run: Run, source: Source, model: Artifact[SavedFacts], setting: str) -> Features:
    """This export as a saved model reads it: with the model's own ranges, vocabulary and ontology."""
    _require_format(source, model, setting)
    if "network" not in model.facts:
        return Features(model)
    saved, own = (len((artifact / "links.parquet").read_table(["child"])) for artifact in (model, source.ontology))
    if "min_cell" in model.facts and saved and not own:
        run.note(
            "The encoder learnt with a vocabulary, and this export has none, so its rare codes get no ancestors. "
            "Set data.vocabulary."
        )
    ontology = run.get(JointOntology(source.events, source.ontology, model))
    return Features(model, model, run.get(Timelines(source.events, model, model, ontology, model.facts["inputs"])))


def shareable_encoder(
    run: Run, source: Source, model: Artifact[SavedFacts], ranges: Artifact, setting: str
) -> Artifact[SavedFacts]:
    """An earlier study's encoder, less the nodes that few patients here have, so that it is safe to save again."""
    min_cell = run.study.report.min_cell
    if model.facts.get("min_cell", 1) >= min_cell:
        return model
    _require_format(source, model, setting)
    ontology = run.get(JointOntology(source.events, source.ontology, model))
    out = run.get(ShareableEncoder(source.events, model, ontology, ranges, min_cell))
    if out.facts["withheld"]:
        run.note(
            f"{setting}: the encoder ignores {out.facts['withheld']:,} of its nodes, which fewer than {min_cell} "
            "patients here have (report.min_cell). It was saved under no such rule, so they may be one patient's text."
        )
    return out


def _require_format(source: Source, model: Artifact[SavedFacts], setting: str) -> None:
    if model.facts["format"] != source.export.reader.name:
        raise InputError(
            f"{setting}: {model.place} learnt the codes of {model.facts['format']} data, and cannot read those of "
            f"{source.export.reader.name}. Give it an export of the same format."
        )
