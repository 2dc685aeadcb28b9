"""The predictions stage: representations, heads and end-to-end models, and a logit from each for every row."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

from ..data.cohort import learnable, why_not_fitted
from ..data.counts import POINT, Counts
from ..data.years import Span
from ..errors import InputError
from ..eval.tables import to_csv
from ..store import Artifact
from ..train import outputs
from ..train.catalogue import MODELS
from ..train.outputs import Outputs
from ..tune import grids
from ..tune.trials import HeadSearch
from .cohort import Rows
from .encoders import grid_trials
from .features import Features
from .run import Run
from .searches import COLUMNS, Search, search_all


@dataclass(frozen=True)
class Fit:
    """One model of one task. An oracle has a search for each year."""

    searches: list[Search]
    outputs: Outputs | None = None  # of an end-to-end model; a head's trial holds its logits itself

    @property
    def artifacts(self) -> list[Artifact]:
        return [self.outputs.artifact] if self.outputs else [search.winner for search in self.searches]

    def logits(self) -> np.ndarray:
        if self.outputs:
            return self.outputs.transform(np.ones(len(self.outputs.points), bool))[:, 0].astype(np.float64)
        parts = [(artifact / "logits.safetensors").read_arrays()["logits"] for artifact in self.artifacts]
        return np.asarray(np.fmax.reduce(parts))  # each row has a number in one part at most


Fits = dict[str, dict[str, Fit]]  # by task and model


def predict(run: Run, rows: Rows, features: Features, encoders: Mapping[str, Search]) -> Fits:
    ete = {(search.task, search.model): search for search in _end_to_end(run, rows, features)}
    search_all(run, "end-to-end models", list(ete.values()))

    networks = {(task, name): search.winner for task in rows.tasks for name, search in encoders.items()}
    networks |= {key: search.winner for key, search in ete.items()}
    applied = _apply(run, rows, features, networks)

    heads: dict[tuple[str, str], list[Search]] = {}
    for task, own in rows.tasks.items():
        for name in run.study.models:
            model = MODELS[name]
            inputs = applied.get((task, model.encoder)) if model.encoder else features.counts[task]
            if model.head and inputs:
                spans = _oracle_years(run, rows, own) if model.oracle_of else [run.study.years.id]
                heads[task, name] = [_head(run, name, task, own, inputs, span) for span in spans]
    if rows.calendar.banded and any(MODELS[name].oracle_of for name in run.study.models):
        run.note("The oracles are skipped: they are fitted in single years, and the years are known only in bands.")
    search_all(run, "heads", [search for searches in heads.values() for search in searches], neural=False)

    found = {key: Fit(searches) for key, searches in heads.items() if searches}
    found |= {key: Fit([search], applied[key]) for key, search in ete.items()}
    if not found:
        raise InputError("models: none of them can be fitted on this data. Add count_lr. " + " ".join(run.notes))
    fits = {
        task: {name: found[task, name] for name in run.study.models if (task, name) in found} for task in rows.tasks
    }
    _write(run, rows, encoders, fits)
    return fits


def _end_to_end(run: Run, rows: Rows, features: Features) -> Iterator[Search]:
    if features.timelines is None or features.vocabulary is None or not features.vocabulary.facts["nodes"]:
        return
    span = run.study.years.id
    for task, own in rows.tasks.items():
        train, validation = (
            own.loc[learnable(own, span, split), [*POINT, "label"]] for split in ("train", "validation")
        )
        for name in run.study.models:
            if (architecture := MODELS[name].encoder) and not MODELS[name].head:
                trials = grid_trials(run, architecture, features.timelines, train, validation, run.study.ete)
                yield Search(name, task, "ete", str(span), getattr(run.study.grids, architecture), trials)


def _apply(
    run: Run, rows: Rows, features: Features, networks: Mapping[tuple[str, str], Artifact]
) -> dict[tuple[str, str], Outputs]:
    """Each network's outputs for all rows of the task that it is listed under."""
    if features.timelines is None:
        return {}
    applied = {}
    wanted: dict[Artifact, dict[Artifact, pd.DataFrame]] = {}
    for (task, name), network in networks.items():
        own, span = rows.tasks[task], run.study.years.id
        points = own[POINT].assign(fitted=learnable(own, span, "train") | learnable(own, span, "validation"))
        applied[task, name] = Outputs(run.store.artifact("outputs", 1, network=network, points=points), points)
        wanted.setdefault(network, {})[applied[task, name].artifact] = points
    writers = [(partial(outputs.write, network, features.timelines), outs) for network, outs in wanted.items()]
    run.fill("representations", writers, features.timelines.facts["shards"], neural=True)
    return applied


def _oracle_years(run: Run, rows: Rows, own: pd.DataFrame) -> list[Span]:
    years = [] if rows.calendar.banded else [Span(year, year) for group in run.study.years.ood for year in group.each()]
    return [span for span in years if not why_not_fitted(own, span)]


def _head(run: Run, name: str, task: str, own: pd.DataFrame, inputs: Counts | Outputs, span: Span) -> Search:
    head = MODELS[name].head or ""
    grid = getattr(run.study.grids, head)
    settings = {
        "labels": own.label.to_numpy(),
        "train": learnable(own, span, "train"),
        "validation": learnable(own, span, "validation"),
        "scored": span.holds(own.year).to_numpy() | (not MODELS[name].oracle_of),
        "head": head,
        "grid": grids.points(grid),
        "min_rows": run.study.features.min_rows if isinstance(inputs, Counts) else 0,
        "seed": run.study.seed,
    }
    trial = HeadSearch(run.store.artifact("head", 1, features=inputs.artifact, **settings), inputs, **settings)
    return Search(name, task, "head", str(span), grid, [trial])


def _write(run: Run, rows: Rows, encoders: Mapping[str, Search], fits: Fits) -> None:
    searches = [*encoders.values(), *(s for models in fits.values() for fit in models.values() for s in fit.searches)]
    out = run.store.artifact(
        "predictions",
        1,
        cohort=rows.artifact,
        fits=[(task, name, fit.artifacts) for task, models in fits.items() for name, fit in models.items()],
        trials=[trial.out for search in searches for trial in search.trials],
    )
    run.results |= {"predictions.parquet": out, "trials.csv": out}
    if not run.missing(out):
        return
    trials = pd.DataFrame([row for search in searches for row in search.rows()], columns=COLUMNS)
    trials = trials.astype({"validation_loss": float, "base_rate_loss": float, "epochs": "Int64"})
    (out / "trials.parquet").write_table(trials)
    (out / "trials.csv").write_bytes(to_csv(trials))
    parts = _predictions(rows, fits)
    first = next(parts)
    with (out / "predictions.parquet").create() as stream, pq.ParquetWriter(stream, first.schema) as writer:
        writer.write_table(first)
        for part in parts:
            writer.write_table(part)
    out.commit()


def _predictions(rows: Rows, fits: Fits) -> Iterator[pa.Table]:
    for task, models in fits.items():
        for name, fit in models.items():
            logit = fit.logits()
            scored = rows.tasks[task].assign(model=name, logit=logit, probability=expit(logit))[~np.isnan(logit)]
            yield pa.Table.from_pandas(scored, preserve_index=False)
