"""What repairs a model: its head refitted year by year, and the back-test of all updates."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from ..data.cohort.attrition import enough
from ..data.cohort.years import Years
from ..data.features.counts import Counts, tally
from ..eval.scoring import definitions
from ..eval.shift.repairs import back_test, walk
from ..runtime.store import Artifact
from ..train.catalogue import HEADS, MODELS
from ..train.heads.fitting import Point
from ..tune.trials import HeadSearch
from .cohort import Rows
from .pages import commit_tables
from .predictions import Fits
from .run import Run

COLUMNS = ["subject_id", "task", "label", "split", "year", "label_year", "earliest"]


def repair(run: Run, rows: Rows, fits: Fits) -> list[Artifact]:
    """For each task, the artifact with its tables `repairs` and `recalibration`."""
    study, jobs, dated = run.study, [], {}
    refits: dict[str, dict[str, Artifact]] = {task: {} for task in fits}
    fixed = {task: {name: fit for name, fit in own.items() if not MODELS[name].oracle_of} for task, own in fits.items()}
    for task, models in fixed.items():
        own = rows.tasks[task]
        dated[task] = own.assign(earliest=rows.calendar.years(own.subject_id, own.prediction_time).earliest)[COLUMNS]
        for name, fit in models.items():
            if isinstance((trial := fit.searches[0].trials[0]).step, HeadSearch):
                out = run.store.artifact("refit", 1, head=trial.out, rows=content(dated[task]), years=study.years)
                refits[task][name] = out
                if run.missing(out):
                    jobs.append((out, trial.step, trial.out, fit.searches[0].settings, dated[task], study.years))
    run.map_shards("refits", _write_refit, jobs)

    found = []
    for task, models in fixed.items():
        out = run.store.artifact(
            "repairs",
            2,
            rows=content(dated[task]),
            fits={name: fit.artifacts for name, fit in models.items()},
            refits=refits[task],
            settings=[study.bootstrap, study.seed, study.years, study.report, definitions.recipe()],
        )
        if run.missing(out):
            logits = {name: fit.logits() for name, fit in models.items()}
            commit_tables(out, tables(run, dated[task], logits, {n: _logits(a) for n, a in refits[task].items()}))
        found.append(out)
    return found


def content(rows: pd.DataFrame) -> np.ndarray:
    return np.asarray(pd.util.hash_pandas_object(rows))


def tables(
    run: Run, rows: pd.DataFrame, logits: Mapping[str, np.ndarray], refits: Mapping[str, np.ndarray]
) -> dict[str, pd.DataFrame]:
    study, runner = run.study, partial(run.map_tasks, "back-test")
    return back_test(
        rows, logits, refits, study.years, replicates=study.bootstrap, seed=study.seed, report=study.report, run=runner
    )


def _logits(artifact: Artifact) -> np.ndarray:
    return (artifact / "logits.safetensors").read_arrays()["logits"]


def _write_refit(
    out: Artifact, trial: HeadSearch, fitted: Artifact, point: Point, rows: pd.DataFrame, years: Years
) -> None:
    (out / "logits.safetensors").write_arrays({"logits": refit(trial, fitted, point, rows, years)})
    out.commit()


def refit(trial: HeadSearch, fitted: Artifact, point: Point, rows: pd.DataFrame, years: Years) -> np.ndarray:
    """Each later year's logits, from the head fitted anew on the years just before it.

    The window is as long as the ID years, so that the selected setting still suits it, and so that a refit wins by
    being recent and not by having more rows. A year whose window is too small keeps the original model.
    """
    label, split, head = rows.label.to_numpy(), rows.split.to_numpy(), HEADS[trial.head]
    logits, features = _logits(fitted).copy(), trial.features
    names, every = features.fit(split == "train", trial.min_rows), np.ones(len(rows), bool)
    x: Any = features.transform(every, names)
    for year, during, known in walk(rows, years):
        window = known & (rows.year.to_numpy() >= year - len(years.id.each()))
        train, validation = (window & (split == name) for name in ("train", "validation"))
        if not enough(label[train]) or not validation.any() or np.array_equal(train, trial.train):
            continue
        parts = [x[mask] for mask in (train, validation, during)]
        if isinstance(features, Counts):
            kept = np.flatnonzero(features.common(tally(parts[0], rows.subject_id.to_numpy()[train]), trial.min_rows))
            parts = [part[:, kept] for part in parts]
        try:
            (weights,) = head.fit((parts[0], label[train]), (parts[1], label[validation]), [point], trial.seed)
        except FloatingPointError:
            continue
        logits[during] = head.predictor(weights)(parts[2])
    return logits
