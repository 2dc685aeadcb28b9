"""The predictions stage: representations, heads and end-to-end models, and a logit from each for every row."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from ..data.cohort.domains import Domain
from ..data.cohort.folds import Fold
from ..data.features.counts import POINT, Counts
from ..errors import InputError
from ..runtime.steps import NoFacts
from ..runtime.store import Artifact
from ..train.catalogue import MODELS, Model
from ..train.outputs import Apply, Outputs
from ..train.training import NetworkFacts, network_of
from ..tune import grids
from ..tune.collect import Collect, meds_file
from ..tune.trials import HeadSearch
from .cohort import Rows
from .encoders import Pretrained, training_jobs
from .events import Source
from .features import Features
from .publishing import hidden_splits
from .run import Run
from .searches import Search, search_all


@dataclass(frozen=True)
class Fit:
    """One model of one task. An oracle has a search for each year."""

    searches: list[Search]
    features: Features
    network: Artifact[NetworkFacts] | None = None
    outputs: Outputs | None = None  # of an end-to-end model; a head's trial holds its logits itself
    private: bool = False  # its training rows have a hidden count, which an intercept would give away

    @cached_property
    def logits(self) -> np.ndarray:
        if self.outputs:
            return self.outputs.transform(np.ones(len(self.outputs.points), bool))[:, 0].astype(np.float64)
        parts = [(search.winner / "logits.safetensors").read_arrays()["logits"] for search in self.searches]
        return np.asarray(np.fmax.reduce(parts))  # each row has a number in one part at most


Fits = dict[str, dict[str, Fit]]  # by task and model


@dataclass(frozen=True)
class Predictions:
    artifact: Artifact[NoFacts]  # with predictions.parquet and trials.parquet
    fits: Fits


def predict(
    run: Run, source: Source, rows: Rows, features: Features, encoders: Mapping[Model, Pretrained]
) -> Predictions:
    models, hidden = [MODELS[name] for name in run.study.models], hidden_splits(run, rows)
    withheld = {(task, domain) for task, domain, _ in hidden}  # the fits whose losses stay in the results folder

    def marked(search: Search) -> Search:
        return replace(search, withheld=(search.task, search.domain.name) in withheld)

    ete = [(marked(search), made) for search, made in _end_to_end(run, rows, features, encoders)]
    search_all(run, "end-to-end models", [search for search, _ in ete])

    read_by_heads = {model.pretraining for model in models if model.pretrained}
    networks = {
        (task, model): (encoder.network, encoder.features)
        for task in rows.tasks
        for model, encoder in encoders.items()
        if model in read_by_heads
    }
    networks |= {(search.task, search.model): (search.winner, made) for search, made in ete}
    applied = _apply(run, rows, networks, source.shards)

    found: dict[tuple[str, Model], Fit] = {}
    for task, model in product(rows.tasks, (model for model in models if model.head)):
        inputs = applied.get((task, model.pretraining)) if model.encoder else features.counts[task]
        domains = _oracle_years(rows, task) if model.oracle else [rows.fold.domain]
        if inputs and domains:
            network, made = networks.get((task, model.pretraining), (None, features))
            searches = [marked(_head(run, model, task, rows.tasks[task], inputs, Fold(each))) for each in domains]
            found[task, model] = Fit(searches, made, network)
    if rows.calendar.banded and any(model.oracle for model in models):
        run.note("The oracles are skipped: they are fitted in single years, and the years are known only in bands.")
    search_all(run, "heads", [search for fit in found.values() for search in fit.searches], neural=False)

    for search, made in ete:
        found[search.task, search.model] = Fit([search], made, search.winner, applied[search.task, search.model])
    if not found:
        raise InputError("models: none of them can be fitted on this data. Add count_lr. " + " ".join(run.notes))
    fits: Fits = {}
    for task in rows.tasks:
        private = (task, rows.fold.domain.name, "train") in hidden
        fits[task] = {m.name: replace(found[task, m], private=private) for m in models if (task, m) in found}
    return Predictions(_collect(run, rows, encoders, fits), fits)


def _end_to_end(
    run: Run, rows: Rows, features: Features, encoders: Mapping[Model, Pretrained]
) -> Iterator[tuple[Search, Features]]:
    for name in run.study.models:
        if (model := MODELS[name]).head:
            continue
        grid, made, start = run.study.grids.of(model), features, None
        if run.study.ete.start == "pretrained":
            if not (encoder := encoders.get(model.pretraining)):
                run.note(f"{name} is skipped: ete.start is pretrained, and there is no pretrained {model.encoder}.")
                continue
            run.note(f"{name} starts from the pretrained encoder, and not from random weights.")
            made, start = encoder.features, encoder.network
            grid = grids.shaped_like(grid, network_of(start.facts))
        if made.timelines and made.timelines.facts["nodes"]:
            for task, own in rows.tasks.items():
                labelled = own[[*POINT, "label"]]
                points = labelled[rows.fold.train(own)], labelled[rows.fold.validation(own)]
                trials = training_jobs(run, model, grid, made.timelines, points, start)
                yield Search(model, task, rows.fold.domain, grid, trials), made


def _apply(
    run: Run, rows: Rows, networks: Mapping[tuple[str, Model], tuple[Artifact[Any], Features]], shards: int
) -> dict[tuple[str, Model], Outputs]:
    """Each network's outputs for all rows of the task that it is listed under."""
    steps = {}
    for (task, model), (network, features) in networks.items():
        assert features.timelines
        own = rows.tasks[task]
        points = own[POINT].assign(fitted=rows.fold.train(own) | rows.fold.validation(own))
        steps[task, model] = Apply(points, network, features.timelines)
    made = run.fill("representations", steps, shards, neural=True)
    return {key: Outputs(out, steps[key].points) for key, out in made.items()}


def _oracle_years(rows: Rows, task: str) -> list[Domain]:
    years = [] if rows.calendar.banded else rows.domains.years
    return [year for year in years if year.role == "ood" and not Fold(year).why_not_fitted(rows.tasks[task])]


def _head(run: Run, model: Model, task: str, own: pd.DataFrame, inputs: Counts | Outputs, fold: Fold) -> Search:
    grid = run.study.grids.of(model)
    step = HeadSearch(
        inputs,
        labels=own.label.to_numpy(),
        train=fold.train(own),
        validation=fold.validation(own),
        scored=fold.domain.holds(own) if model.oracle else np.ones(len(own), bool),
        head=str(model.head),
        grid=grids.points(grid),
        min_rows=run.study.features.min_rows if isinstance(inputs, Counts) else 0,
        seed=run.study.seeds.training,
    )
    return Search(model, task, fold.domain, grid, [run.job(step)])


def _collect(run: Run, rows: Rows, encoders: Mapping[Model, Pretrained], fits: Fits) -> Artifact[NoFacts]:
    searches = [encoder.search for encoder in encoders.values() if encoder.search]
    searches += [search for models in fits.values() for fit in models.values() for search in fit.searches]
    logits = [(task, name, fit.logits) for task, models in fits.items() for name, fit in models.items()]
    trials = pd.DataFrame([row for search in searches for row in search.rows()])
    trials = trials.astype({"validation_loss": float, "base_rate_loss": float, "epochs": "Int64"})
    out = run.get(Collect(rows.tasks, logits, trials))
    meds_files = [meds_file(task, name) for task, name, _ in logits]
    run.results |= dict.fromkeys(("predictions.parquet", "trials.csv", *meds_files), out)
    return out
