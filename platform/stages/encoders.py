"""The encoders stage: pretraining over each architecture's grid."""

from dataclasses import replace
from typing import Any

import pandas as pd

from ..data.hashing import uniform
from ..store import Artifact
from ..train.catalogue import MODELS
from ..train.saved import Training
from ..train.settings import Network, Schedule
from ..tune import grids
from ..tune.grids import TrainingSettings
from .features import Features
from .run import Run
from .searches import Search, search_all

MIN_PATIENTS = 100
HELD_OUT = 0.2


def training(run: Run, timelines: Artifact, train: pd.DataFrame, validation: pd.DataFrame, **settings: Any) -> Training:
    """A neural trial under its key. `settings` are the `network` and the `schedule`."""
    inputs = {"timelines": timelines, "train": train, "validation": validation, **settings}
    inputs |= {"context": run.study.features.context, "seed": run.study.seed}
    return Training(run.store.artifact("network", 1, **inputs), **inputs)


def grid_trials(
    run: Run,
    architecture: str,
    timelines: Artifact,
    train: pd.DataFrame,
    validation: pd.DataFrame,
    settings: TrainingSettings,
) -> list[Training]:
    assert settings.epochs is not None
    assert settings.batch_days is not None
    schedule = Schedule(settings.epochs, settings.patience, settings.batch_days, settings.day_dropout)
    return [
        training(run, timelines, train, validation, network=Network(architecture, **point), schedule=schedule)
        for point in grids.points(getattr(run.study.grids, architecture))
    ]


def smaller(run: Run, trial: Training, share: float) -> Training:
    """The same pretraining on a share of its patients. A smaller share is part of every larger one."""
    kept = trial.train[uniform("size", run.study.seed, trial.train.subject_id) < share]
    return training(run, trial.timelines, kept, trial.validation, network=trial.network, schedule=trial.schedule)


def untrained(run: Run, trial: Training) -> Training:
    schedule = replace(trial.schedule, epochs=0)
    return training(run, trial.timelines, trial.train, trial.validation, network=trial.network, schedule=schedule)


def pretrain(run: Run, features: Features) -> dict[str, Search]:
    """By architecture; empty where the study has no CLMBR model, or the data cannot carry one."""
    study = run.study
    architectures = dict.fromkeys(
        model.encoder for name in study.models if (model := MODELS[name]).encoder and model.head
    )
    if features.vocabulary is None or features.timelines is None:
        return {}
    if not features.vocabulary.facts["nodes"]:
        run.note(
            f"The neural models are skipped: no code is shared by {study.features.min_patients} training patients."
        )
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
    for architecture in filter(None, architectures):
        trials = grid_trials(
            run, architecture, features.timelines, points[~held_out], points[held_out], study.pretraining
        )
        grid = getattr(study.grids, architecture)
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
