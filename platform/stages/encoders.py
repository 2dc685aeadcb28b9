"""The encoders stage: pretraining over each encoder's grid."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ..data.cohort.domains import Domain
from ..data.cohort.years import Span
from ..data.hashing import uniform
from ..errors import InputError
from ..runtime.steps import Job, Sharded
from ..runtime.store import Artifact, Place
from ..study import Study
from ..train.catalogue import MODELS, OBJECTIVES, Model
from ..train.saved_model import SavedFacts, open_model
from ..train.training import Training, TrainingFacts
from ..tune import grids
from .cohort import Rows
from .events import Source
from .features import Features, adopt, shareable_encoder
from .run import Run
from .searches import Search, search_all

MIN_PRETRAINING_PATIENTS = 100
HELD_OUT = 0.2  # of those patients, for validation


@dataclass(frozen=True)
class Pretrained:
    network: Artifact[Any]  # a trial, or a saved model
    features: Features  # the export in this encoder's vocabulary
    search: Search | None  # None for one that another study pretrained


def open_reused(study: Study) -> dict[Model, Artifact[SavedFacts]]:
    """The saved encoders that a study names, unless one has seen what the study tests on."""
    models = {}
    for architecture, path in study.pretraining.reuse.items():
        setting = f"pretraining.reuse.{architecture}"
        saved = open_model(Place.of(path), setting)
        facts, model = saved.facts, MODELS[saved.facts["model"]]
        if not model.pretrained or model.encoder != architecture:
            example = Model(encoder=architecture).pretraining
            raise InputError(f"{setting}: {path} is {model.name}. Name a {example.name} model.")
        # A saved model holds no patient id. It learnt from the training split of its seed, which is a hash.
        if facts["seed"] != study.seeds.split:
            raise InputError(
                f"{setting}: the encoder was pretrained under seed {facts['seed']}, so it has seen this study's test "
                f"patients if it comes from the same records. Set seed: {facts['seed']}."
            )
        if (last := Span.parse(facts["years"]["id"]).last) > study.years.id.last:
            raise InputError(
                f"{setting}: the encoder has seen records up to {last}, later than the ID years {study.years.id}. "
                f"End years.id in {last} or later, or pretrain anew."
            )
        for key in ("availability", "codes"):
            if facts["data"][key] != getattr(study.data, key):
                raise InputError(
                    f"{setting}: the encoder was pretrained with data.{key}: {facts['data'][key]}. Set the same."
                )
        models[model.pretraining] = saved
    return models


def training_jobs(
    run: Run,
    model: Model,
    grid: Any,
    timelines: Artifact[Sharded],
    points: tuple[pd.DataFrame, pd.DataFrame],
    start: Artifact | None = None,
) -> list[Job[TrainingFacts]]:
    """One for each point of the grid. `points` are the training and the validation points."""
    study, networks = run.study, map(model.network, grids.points(grid))
    schedule = (study.pretraining if model.pretrained else study.ete).schedule
    context, seed = study.features.context, study.seeds.training
    return [run.job(Training(timelines, *points, network, schedule, context, seed, start)) for network in networks]


def build_encoders(
    run: Run, source: Source, rows: Rows, features: Features, reused: Mapping[Model, Artifact[SavedFacts]]
) -> dict[Model, Pretrained]:
    """One is absent where no model needs it, or the data cannot carry it."""
    wanted = run.study.pretrained
    searches = _pretrain(run, rows.fold.domain, features, [model for model in wanted if model not in reused])
    encoders = {search.model: Pretrained(search.winner, features, search) for search in searches}
    for model, saved in reused.items():
        if model in wanted:
            run.note(f"The {model.encoder} encoder is an earlier study's, pretrained in {saved.facts['years']['id']}.")
            setting = f"pretraining.reuse.{model.encoder}"
            network = shareable_encoder(run, source, saved, features.ranges, setting)
            encoders[model] = Pretrained(network, adopt(run, source, network, setting), None)
    return encoders


def _pretrain(run: Run, domain: Domain, features: Features, models: list[Model]) -> list[Search]:
    study = run.study
    if features.vocabulary is None or features.timelines is None:
        return []
    if not features.timelines.facts["nodes"]:
        least = max(study.features.min_patients, study.report.min_cell)
        run.note(f"The neural models are skipped: no code is shared by {least} training patients.")
        return []
    patients = features.vocabulary.frame("pretrainable")
    if models and len(patients) < MIN_PRETRAINING_PATIENTS:
        titles = " and ".join(dict.fromkeys(OBJECTIVES[str(model.objective)].title for model in models))
        run.note(
            f"The {titles} models are skipped: pretraining needs {MIN_PRETRAINING_PATIENTS} training patients with "
            f"two or more days after birth by the end of {domain}, and the data has fewer."
        )
        return []
    points = patients.rename(columns={"end": "prediction_time", "start": "first_target"})
    held_out = uniform("pretraining", study.seeds.training, points.subject_id) < HELD_OUT
    split = points[~held_out], points[held_out]

    searches, by_workers = [], defaultdict(list)
    for model in models:
        grid = study.grids.of(model)
        searches.append(Search(model, "", domain, grid, training_jobs(run, model, grid, features.timelines, split)))
        by_workers[study.resources.workers_of(str(model.encoder))].append(searches[-1])
    for workers, together in sorted(by_workers.items()):
        names = ", ".join(str(search.model.encoder) for search in together)
        search_all(run, f"pretraining ({names})" + (f" on {workers} workers" if workers > 1 else ""), together, workers)
    for search in searches:
        facts = search.winner.facts
        run.terminal.say(
            f"  {search.model.encoder} ({grids.varied(search.grid, search.settings)}): validation loss "
            f"{facts['validation_loss']:.4f} a term, against {facts['base_rate_loss']:.4f} for base rates"
        )
    return searches
