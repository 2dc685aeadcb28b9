"""The predictions stage: representations, heads and end-to-end models, and a logit from each for every row."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from urllib.parse import quote

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from scipy.special import expit

from ..data.cohort.attrition import learnable, why_not_fitted
from ..data.cohort.years import Span
from ..data.features.counts import POINT, Counts
from ..errors import InputError
from ..runtime.spreadsheet import to_csv
from ..runtime.steps import NoFacts
from ..runtime.store import Artifact
from ..train import outputs
from ..train.catalogue import MODELS
from ..train.outputs import Outputs
from ..tune import grids
from ..tune.trials import HeadSearch
from .cohort import Rows
from .encoders import Encoder, grid_trials
from .events import Source
from .features import Features
from .publishing import hidden_splits
from .run import Run
from .searches import COLUMNS, Search, search_all


@dataclass(frozen=True)
class Fit:
    """One model of one task. An oracle has a search for each year."""

    searches: list[Search]
    features: Features
    network: Artifact | None = None
    outputs: Outputs | None = None  # of an end-to-end model; a head's trial holds its logits itself
    private: bool = False  # its training rows have a hidden count, which an intercept would give away

    @property
    def artifacts(self) -> list[Artifact]:
        return [self.outputs.artifact] if self.outputs else [search.winner for search in self.searches]

    def logits(self) -> np.ndarray:
        if self.outputs:
            return self.outputs.transform(np.ones(len(self.outputs.points), bool))[:, 0].astype(np.float64)
        parts = [(artifact / "logits.safetensors").read_arrays()["logits"] for artifact in self.artifacts]
        return np.asarray(np.fmax.reduce(parts))  # each row has a number in one part at most


Fits = dict[str, dict[str, Fit]]  # by task and model


@dataclass(frozen=True)
class Predictions:
    artifact: Artifact[NoFacts]  # with predictions.parquet and trials.parquet
    fits: Fits


def predict(run: Run, source: Source, rows: Rows, features: Features, encoders: Mapping[str, Encoder]) -> Predictions:
    hidden = hidden_splits(run, rows)
    withheld = {(task, years) for task, years, _ in hidden}  # the fits whose losses stay in the results folder

    def marked(search: Search) -> Search:
        return replace(search, withheld=(search.task, search.years) in withheld)

    ete = {(each.task, each.model): (marked(each), own) for each, own in _end_to_end(run, rows, features, encoders)}
    search_all(run, "end-to-end models", [search for search, _ in ete.values()])

    clmbr = {MODELS[name].encoder for name in run.study.models if MODELS[name].head}
    networks = {(task, n): (e.network, e.features) for task in rows.tasks for n, e in encoders.items() if n in clmbr}
    networks |= {key: (search.winner, own) for key, (search, own) in ete.items()}
    applied = _apply(run, rows, networks, source.shards)

    heads: dict[tuple[str, str], list[Search]] = {}
    for task, own in rows.tasks.items():
        for name in run.study.models:
            model = MODELS[name]
            inputs = applied.get((task, model.encoder)) if model.encoder else features.counts[task]
            if model.head and inputs:
                spans = _oracle_years(run, rows, own) if model.oracle_of else [run.study.years.id]
                heads[task, name] = [marked(_head(run, name, task, own, inputs, span)) for span in spans]
    if rows.calendar.banded and any(MODELS[name].oracle_of for name in run.study.models):
        run.note("The oracles are skipped: they are fitted in single years, and the years are known only in bands.")
    search_all(run, "heads", [search for searches in heads.values() for search in searches], neural=False)

    found = {key: Fit([search], own, search.winner, applied[key]) for key, (search, own) in ete.items()}
    for (task, name), searches in heads.items():
        network, made = networks.get((task, MODELS[name].encoder or ""), (None, features))
        if searches:
            found[task, name] = Fit(searches, made, network)
    if not found:
        raise InputError("models: none of them can be fitted on this data. Add count_lr. " + " ".join(run.notes))
    fits: Fits = {}
    for task in rows.tasks:
        private = (task, str(run.study.years.id), "train") in hidden
        fits[task] = {
            name: replace(found[task, name], private=private) for name in run.study.models if (task, name) in found
        }
    return Predictions(_write(run, rows, encoders, fits, withheld), fits)


def _end_to_end(
    run: Run, rows: Rows, features: Features, encoders: Mapping[str, Encoder]
) -> Iterator[tuple[Search, Features]]:
    span, pretrained = run.study.years.id, run.study.ete.start == "pretrained"
    for name in run.study.models:
        if not (architecture := MODELS[name].encoder) or MODELS[name].head:
            continue
        grid, made, start = run.study.grids[architecture], features, None
        if pretrained:
            if architecture not in encoders:
                run.note(f"{name} is skipped: ete.start is pretrained, and there is no pretrained {architecture}.")
                continue
            run.note(f"{name} starts from the pretrained encoder, and not from random weights.")
            made, start = encoders[architecture].features, encoders[architecture].network
            grid = grids.shaped_like(grid, start.facts["network"])
        if made.timelines and made.timelines.facts["nodes"]:
            for task, own in rows.tasks.items():
                train, validation = (
                    own.loc[learnable(own, span, s), [*POINT, "label"]] for s in ("train", "validation")
                )
                trials = grid_trials(run, architecture, grid, made.timelines, (train, validation), run.study.ete, start)
                yield Search(name, task, "ete", str(span), grid, trials), made


def _apply(
    run: Run, rows: Rows, networks: Mapping[tuple[str, str], tuple[Artifact, Features]], shards: int
) -> dict[tuple[str, str], Outputs]:
    """Each network's outputs for all rows of the task that it is listed under."""
    steps = {}
    for (task, name), (network, features) in networks.items():
        assert features.timelines
        own = rows.tasks[task]
        points = own[POINT].assign(fitted=rows.fold.train(own) | rows.fold.validation(own))
        steps[task, name] = outputs.Apply(network, features.timelines, points)
    made = run.fill("representations", steps, shards, neural=True)
    return {key: Outputs(out, steps[key].points) for key, out in made.items()}


def _oracle_years(run: Run, rows: Rows, own: pd.DataFrame) -> list[Span]:
    years = [] if rows.calendar.banded else [Span(year, year) for group in run.study.years.ood for year in group.each()]
    return [span for span in years if not why_not_fitted(own, span)]


def _head(run: Run, name: str, task: str, own: pd.DataFrame, inputs: Counts | Outputs, span: Span) -> Search:
    head = MODELS[name].head or ""
    grid = run.study.grids[head]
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
    trial = run.job(HeadSearch(inputs, **settings))
    return Search(name, task, "head", str(span), grid, [trial])


def _write(
    run: Run, rows: Rows, encoders: Mapping[str, Encoder], fits: Fits, withheld: set[tuple[str, str]]
) -> Artifact[NoFacts]:
    searches = [
        *(encoder.search for encoder in encoders.values() if encoder.search),
        *(s for models in fits.values() for fit in models.values() for s in fit.searches),
    ]
    out = run.store.artifact(
        "predictions",
        2,
        cohort=rows.artifact,
        fits=[(task, name, fit.artifacts) for task, models in fits.items() for name, fit in models.items()],
        trials=[trial.out for search in searches for trial in search.trials],
        withheld=sorted(withheld),
    )
    exported = {(t, name): f"meds_predictions/{folder_name(t)}/{name}.parquet" for t in fits for name in fits[t]}
    run.results |= dict.fromkeys(("predictions.parquet", "trials.csv", *exported.values()), out)
    if not run.missing(out):
        return out
    trials = pd.DataFrame([row for search in searches for row in search.rows()], columns=COLUMNS)
    trials = trials.astype({"validation_loss": float, "base_rate_loss": float, "epochs": "Int64"})
    trials["withheld"] = [key in withheld for key in zip(trials.task, trials.years, strict=True)]
    (out / "trials.parquet").write_table(trials)
    (out / "trials.csv").write_bytes(to_csv(trials))
    with (out / "predictions.parquet").create() as stream, ExitStack() as stack:
        writer = None
        for (task, name), path in exported.items():
            logit = fits[task][name].logits()
            scored = rows.tasks[task].assign(model=name, logit=logit, probability=expit(logit))[~np.isnan(logit)]
            table = pa.Table.from_pandas(scored, preserve_index=False)
            writer = writer or stack.enter_context(pq.ParquetWriter(stream, table.schema))
            writer.write_table(table)
            (out / path).write_table(_as_meds(scored[scored.split == "test"]))
    out.commit()
    return out


def _as_meds(rows: pd.DataFrame) -> pd.DataFrame:
    """In the schema that meds-evaluation reads. No threshold is chosen, so there is no predicted class."""
    return rows[POINT].assign(
        boolean_value=rows.label,
        predicted_boolean_value=pd.Series(pd.NA, rows.index, "boolean"),
        predicted_boolean_probability=rows.probability.astype(np.float32),
    )


def folder_name(task: str) -> str:
    """A task's name as one harmless part of a path."""
    return quote(task, safe=" ").replace(".", "%2E")
