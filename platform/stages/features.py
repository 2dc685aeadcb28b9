"""The features stage: value ranges, count features and their leak audit, the vocabulary and the timelines."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from ..data.cohort.attrition import learnable, split_of
from ..data.cohort.calendar import Calendar
from ..data.features import audit, counts, timelines, tokens, vocabulary
from ..data.features.counts import POINT, Counts
from ..data.features.vocabulary import Vocabulary
from ..data.sources.ontology import Ontology
from ..data.sources.sharding import points_by_shard, read_persons
from ..errors import InputError
from ..runtime.store import Artifact
from ..train.catalogue import MODELS
from .cohort import Rows
from .events import Source
from .run import Run


@dataclass(frozen=True)
class Features:
    ranges: Artifact
    ontology: Artifact
    vocabulary: Artifact | None = None  # None, like the timelines, where no model has an encoder
    timelines: Artifact | None = None
    counts: dict[str, Counts] = field(default_factory=dict)  # by task
    audits: dict[str, Artifact] = field(default_factory=dict)


def build_features(run: Run, source: Source, rows: Rows) -> Features:
    span = run.study.years.id
    bounds = rows.calendar.bounds(rows.training_patients, span.first, span.last)
    ranges = fit_ranges(run, source, bounds)
    counted = count(run, source, ranges, rows.tasks)
    features = Features(ranges, source.ontology, counts=counted, audits=_audit(run, source, rows, counted))
    if not any(MODELS[model].encoder for model in run.study.models):
        return features

    if run.study.pretraining.patients == "all":
        everyone = read_persons(source.events).index.to_series()
        placed = ~np.isnan(rows.calendar.shift(everyone)[0])
        training = everyone[placed & (split_of(everyone.to_numpy(), run.study.seed) == "train")]
        bounds = rows.calendar.bounds(training, span.first, span.last)
    nodes = _vocabulary(run, source, ranges, bounds)
    return _with_timelines(run, source, features, nodes, run.study.features.inputs)


def fit_ranges(run: Run, source: Source, bounds: pd.DataFrame) -> Artifact:
    min_cell = run.study.report.min_cell
    ranges = run.store.artifact("ranges", 2, events=source.events, bounds=bounds, min_cell=min_cell)
    if run.missing(ranges):
        jobs = [(source.events, *shard) for shard in enumerate(points_by_shard(bounds, source.shards))]
        surveys = run.map_shards("value ranges", tokens.survey_values, jobs)
        (ranges / "ranges.parquet").write_table(shareable_ranges(tokens.fit_ranges(surveys), min_cell))
        ranges.commit()
    return ranges


def shareable_ranges(ranges: pd.DataFrame, min_cell: int) -> pd.DataFrame:
    """The percentiles of a few patients are their own results. No saved model may hold them, so none may need them."""
    return ranges[ranges.patients >= min_cell] if "patients" in ranges else ranges


def count(run: Run, source: Source, ranges: Artifact, tasks: Mapping[str, pd.DataFrame]) -> dict[str, Counts]:
    steps = {task: counts.CountFeatures(source.events, ranges, own[POINT]) for task, own in tasks.items()}
    made = run.fill("count features", steps, source.shards)
    return {task: Counts(out, steps[task].points, run.study.report.min_cell) for task, out in made.items()}


def adopt(run: Run, source: Source, model: Artifact, setting: str) -> Features:
    """This export as a saved model reads it: with the model's own ranges, vocabulary and ontology."""
    features = Features(model, _ontology_of(run, source, model, setting))
    if "network" not in model.facts:
        return features
    saved, own = (len((artifact / "links.parquet").read_table(["child"])) for artifact in (model, source.ontology))
    if "min_cell" in model.facts and saved and not own:
        run.note(
            "The encoder learnt with a vocabulary, and this export has none, so its rare codes get no ancestors. "
            "Set data.vocabulary."
        )
    return _with_timelines(run, source, features, model, model.facts["inputs"])


def _ontology_of(run: Run, source: Source, model: Artifact, setting: str) -> Artifact:
    if model.facts["format"] != source.export.reader.name:
        raise InputError(
            f"{setting}: {model.place} learnt the codes of {model.facts['format']} data, and cannot read those of "
            f"{source.export.reader.name}. Give it an export of the same format."
        )
    if "network" not in model.facts:
        return source.ontology
    ontology = run.store.artifact("ontology", 1, own=source.ontology, model=model)
    if run.missing(ontology):
        # The export's vocabulary places the codes that are new to the model, and may not move any other.
        saved, own = ((artifact / "links.parquet").read_frame() for artifact in (model, source.ontology))
        known = Vocabulary.read(model / "vocabulary.parquet").names.union(pd.Index(saved.child).unique())
        edges = pd.concat([saved, own[~own.child.isin(known)]])
        codes = pd.Index(source.table("codes").code).union(
            tokens.code_of(known[known.str.contains(tokens.STATE)]).unique()
        )
        Ontology.build(codes, edges)[0].write(ontology / "ontology.parquet")
        (ontology / "links.parquet").write_table(edges)
        ontology.commit()
    return ontology


def shareable_encoder(run: Run, source: Source, model: Artifact, ranges: Artifact, setting: str) -> Artifact:
    """An earlier study's encoder as this study may save it again, and therefore as this study reads it.

    Unless it was saved under as strict a `report.min_cell`, it keeps only the names that enough patients here have,
    and the percentiles of the codes in this study's own `ranges`.
    """
    min_cell, facts = run.study.report.min_cell, model.facts
    if facts.get("min_cell", 1) >= min_cell:
        return model
    ontology = _ontology_of(run, source, model, setting)
    out = run.store.artifact("reused", 1, model=model, ontology=ontology, ranges=ranges, min_cell=min_cell)
    if run.missing(out):
        everyone = Calendar().bounds(read_persons(source.events).index.to_series(), 1, 9998)
        parts = enumerate(points_by_shard(everyone, source.shards))
        jobs = [(source.events, shard, model, ontology, part, "all") for shard, part in parts]
        surveys, _ = zip(*run.map_shards("vocabulary", vocabulary.survey, jobs), strict=True)
        saved = Vocabulary.read(model / "vocabulary.parquet")
        kept = saved.naming_only(vocabulary.shared(surveys, min_cell))
        kept.write(out / "vocabulary.parquet")
        (out / "links.parquet").write_table(_shareable_links(run, source, ontology))
        theirs, own = ((artifact / "ranges.parquet").read_frame() for artifact in (model, ranges))
        (out / "ranges.parquet").write_table(shareable_ranges(theirs[theirs.code.isin(own.code)], min_cell))
        (model / "weights.safetensors").copy_to(out / "weights.safetensors")
        out.commit(**facts | {"withheld": (kept.names != saved.names).sum()})
    if out.facts["withheld"]:
        run.note(
            f"{setting}: the encoder ignores {out.facts['withheld']:,} of its nodes, which fewer than {min_cell} "
            "patients here have (report.min_cell). It was saved under no such rule, so they may be one patient's text."
        )
    return out


def _shareable_links(run: Run, source: Source, ontology: Artifact) -> pd.DataFrame:
    """The links of what enough patients have. The export at hand gives a rarer code its ancestors."""
    jobs = [(source.events, shard, ontology) for shard in range(source.shards)]
    common = vocabulary.shared(run.map_shards("shared codes", vocabulary.census, jobs), run.study.report.min_cell)
    links = (ontology / "links.parquet").read_frame()
    return links[links.child.isin(common)]


def _audit(run: Run, source: Source, rows: Rows, counted: dict[str, Counts]) -> dict[str, Artifact]:
    audits, jobs, least = {}, [], run.study.report.min_class
    for task, own in rows.tasks.items():
        mask = learnable(own, run.study.years.id, "train")
        audits[task] = run.store.artifact(
            "audit",
            2,
            counts=counted[task].artifact,
            ontology=source.ontology,
            rows=[own[["label"]], mask],
            least=least,
        )
        if run.missing(audits[task]):
            jobs.append((audits[task], counted[task], own[["subject_id", "label"]], mask, source, least))
    run.map_shards("leak audit", _write_audit, jobs)
    for task, out in audits.items():
        if found := out.facts["suspects"]:
            run.terminal.say(f"  Possible leak: {found} of the codes predict {task} alone. See the report.", "yellow")
            for suspect in (out / "suspects.parquet").read_frame().itertuples():
                run.terminal.say(f"    {suspect.code} ({suspect.window}): AUROC {suspect.auroc:.2f}", "yellow")
    return audits


def _write_audit(
    out: Artifact, features: Counts, rows: pd.DataFrame, mask: np.ndarray, source: Source, least: int
) -> None:
    suspects = audit.suspects(features, rows, mask, source.labels(), least)
    (out / "suspects.parquet").write_table(suspects)
    out.commit(suspects=len(suspects))


def _vocabulary(run: Run, source: Source, ranges: Artifact, bounds: pd.DataFrame) -> Artifact:
    settings, min_cell = run.study.features, run.study.report.min_cell
    out = run.store.artifact(
        "vocabulary",
        2,
        ranges=ranges,
        ontology=source.ontology,
        bounds=bounds,
        settings=[settings.inputs, settings.min_patients, min_cell],
    )
    if run.missing(out):
        parts = enumerate(points_by_shard(bounds, source.shards))
        jobs = [(source.events, shard, ranges, source.ontology, part, settings.inputs) for shard, part in parts]
        surveys, long_enough = zip(*run.map_shards("vocabulary", vocabulary.survey, jobs), strict=True)
        ontology = Ontology.read(source.ontology / "ontology.parquet")
        fitted = Vocabulary.fit(surveys, ontology, max(settings.min_patients, min_cell))
        fitted.write(out / "vocabulary.parquet")
        (out / "links.parquet").write_table(_shareable_links(run, source, source.ontology))
        (out / "pretrainable.parquet").write_table(bounds[bounds.subject_id.isin(np.concatenate(long_enough))])
        out.commit(nodes=len(fitted.names))
    return out


def _with_timelines(run: Run, source: Source, features: Features, nodes: Artifact, inputs: str) -> Features:
    out = run.store.artifact("timelines", 1, vocabulary=nodes, ontology=features.ontology)
    if run.missing(out):
        fitted = Vocabulary.read(nodes / "vocabulary.parquet")
        ontology = Ontology.read(features.ontology / "ontology.parquet")
        timelines.write_tables(out, pd.Index(source.table("codes").code), fitted, ontology, inputs)
        jobs = [(source.events, shard, features.ranges, out) for shard in range(source.shards)]
        run.map_shards("timelines", timelines.write, jobs)
        out.commit(shards=source.shards, inputs=inputs)
    return replace(features, vocabulary=nodes, timelines=out)
