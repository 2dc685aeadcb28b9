"""The encoders stage: pretraining over each architecture's grid."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from ..data.cohort.years import Span
from ..data.hashing import uniform
from ..errors import InputError
from ..runtime.steps import Job
from ..runtime.store import Artifact, Place
from ..study import Study
from ..train import saved_model
from ..train.catalogue import MODELS
from ..train.schedule import Network, Schedule
from ..train.training import Training, TrainingFacts
from ..tune import grids
from ..tune.grids import TrainingSettings
from .events import Source
from .features import Features, adopt, shareable_encoder
from .run import Run
from .searches import Search, search_all

MIN_PATIENTS = 100
HELD_OUT = 0.2


@dataclass(frozen=True)
class Encoder:
    network: Artifact
    features: Features  # the export in this encoder's vocabulary
    search: Search | None  # None for one that another study pretrained


def open_reused(study: Study) -> dict[str, Artifact]:
    """The saved encoders that a study names, unless one has seen what the study tests on."""
    models = {}
    for architecture, path in study.pretraining.reuse.items():
        setting = f"pretraining.reuse.{architecture}"
        models[architecture] = saved_model.open_model(Place.of(path), setting)
        facts = models[architecture].facts
        if not MODELS[facts["model"]].head or MODELS[facts["model"]].encoder != architecture:
            raise InputError(f"{setting}: {path} is {facts['model']}. Name a clmbr_{architecture} model.")
        # A saved model holds no patient id. It learnt from the training split of its seed, which is a hash.
        if facts["seed"] != study.seed:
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
    return models


def training(
    run: Run, timelines: Artifact, train: pd.DataFrame, validation: pd.DataFrame, **settings: Any
) -> Job[TrainingFacts]:
    """A neural trial under its key. `settings` are the `network`, the `schedule` and perhaps the `start`."""
    inputs = {"timelines": timelines, "train": train, "validation": validation, "start": None, **settings}
    inputs |= {"context": run.study.features.context, "seed": run.study.seed}
    return run.job(Training(**inputs))


def grid_trials(
    run: Run,
    architecture: str,
    grid: Any,
    timelines: Artifact,
    points: tuple[pd.DataFrame, pd.DataFrame],
    settings: TrainingSettings,
    start: Artifact | None = None,
) -> list[Job[TrainingFacts]]:
    assert settings.epochs is not None
    assert settings.batch_days is not None
    schedule = Schedule(settings.epochs, settings.patience, settings.batch_days, settings.day_dropout)
    return [
        training(run, timelines, *points, network=Network(architecture, **point), schedule=schedule, start=start)
        for point in grids.points(grid)
    ]


def smaller(run: Run, trial: Training, share: float) -> Job[TrainingFacts]:
    """The same pretraining on a share of its patients. A smaller share is part of every larger one."""
    kept = trial.train[uniform("size", run.study.seed, trial.train.subject_id) < share]
    return training(run, trial.timelines, kept, trial.validation, network=trial.network, schedule=trial.schedule)


def untrained(run: Run, trial: Training) -> Job[TrainingFacts]:
    schedule = replace(trial.schedule, epochs=0)
    return training(run, trial.timelines, trial.train, trial.validation, network=trial.network, schedule=schedule)


def build_encoders(run: Run, source: Source, features: Features, reused: Mapping[str, Artifact]) -> dict[str, Encoder]:
    """By architecture. One is absent where no model needs it, or the data cannot carry it."""
    wanted = run.study.pretrained
    searches = _pretrain(run, features, [name for name in wanted if name not in reused])
    encoders = {name: Encoder(search.winner, features, search) for name, search in searches.items()}
    for name, model in reused.items():
        if name in wanted:
            run.note(f"The {name} encoder is an earlier study's, pretrained in {model.facts['years']['id']}.")
            setting = f"pretraining.reuse.{name}"
            network = shareable_encoder(run, source, model, features.ranges, setting)
            encoders[name] = Encoder(network, adopt(run, source, network, setting), None)
    return encoders


def _pretrain(run: Run, features: Features, architectures: list[str]) -> dict[str, Search]:
    study = run.study
    if features.vocabulary is None or features.timelines is None:
        return {}
    if not features.timelines.facts["nodes"]:
        least = max(study.features.min_patients, study.report.min_cell)
        run.note(f"The neural models are skipped: no code is shared by {least} training patients.")
        return {}
    patients = (features.vocabulary / "pretrainable.parquet").read_frame()
    if architectures and len(patients) < MIN_PATIENTS:
        run.note(
            f"The CLMBR models are skipped: pretraining needs {MIN_PATIENTS} training patients with two or more days "
            f"after birth by the end of {study.years.id}, and the data has fewer."
        )
        return {}
    points = patients.rename(columns={"end": "prediction_time", "start": "first_target"})
    held_out = uniform("pretraining", study.seed, points.subject_id) < HELD_OUT

    searches = {}
    for architecture in architectures:
        grid, split = study.grids[architecture], (points[~held_out], points[held_out])
        trials = grid_trials(run, architecture, grid, features.timelines, split, study.pretraining)
        searches[architecture] = Search(f"clmbr_{architecture}", "", "pretraining", str(study.years.id), grid, trials)
    for workers in sorted({study.resources.workers_of(name) for name in searches}):
        names = [name for name in searches if study.resources.workers_of(name) == workers]
        title = f"pretraining ({', '.join(names)})" + (f" on {workers} workers" if workers > 1 else "")
        search_all(run, title, [searches[name] for name in names], workers)
    for name, search in searches.items():
        facts = search.winner.facts
        run.terminal.say(
            f"  {name} ({grids.varied(search.grid, search.settings)}): validation loss "
            f"{facts['validation_loss']:.4f} a term, against {facts['base_rate_loss']:.4f} for base rates"
        )
    return searches
