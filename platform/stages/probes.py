"""Probes: how well an LR head does on each encoder of the grid, on smaller pretraining sets, and on none."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from ..data.cohort.attrition import learnable
from ..data.features.counts import POINT
from ..runtime.steps import Job
from ..runtime.store import Artifact
from ..train.catalogue import MODELS
from ..train.training import Training, TrainingFacts
from ..tune import grids
from ..tune.trials import Probe
from .cohort import Rows
from .encoders import Encoder, smaller, untrained
from .predictions import Fits
from .run import Run

COLUMNS = [
    "encoder",
    "kind",
    "settings",
    "pretraining_patients",
    "pretraining_loss",
    "task",
    "years",
    "log_loss",
    "auroc",
]


@dataclass(frozen=True)
class Probed:
    encoder: str
    kind: str  # grid, size or untrained
    settings: dict[str, Any]
    network: Artifact
    scores: Artifact


def probe(run: Run, rows: Rows, encoders: Mapping[str, Encoder], fits: Fits) -> list[Probed]:
    study = run.study
    heads = {model.encoder: name for name in study.models if (model := MODELS[name]).head == "lr"}
    wanted: list[tuple[str, str, dict[str, Any], Job[TrainingFacts]]] = []
    for name, encoder in encoders.items():
        if (search := encoder.search) and name in heads and study.pretraining.probes:
            trials, best = search.trials, search.trials[search.best()]
            assert isinstance(best.step, Training)
            wanted += [(name, "grid", *pair) for pair in zip(grids.points(search.grid), trials, strict=True)]
            sized = [smaller(run, best.step, share) for share in sorted(set(study.pretraining.sizes))]
            for trial in (*sized, best) if sized else ():
                assert isinstance(trial.step, Training)
                if len(trial.step.train):
                    wanted.append((name, "size", search.settings, trial))
            wanted.append((name, "untrained", search.settings, untrained(run, best.step)))
    run.try_all("encoders to compare with", [trial for *_, trial in wanted])

    points = {}
    for task, own in rows.tasks.items():
        masks = {split: learnable(own, study.years.id, split) for split in ("train", "validation")}
        marked = own[[*POINT, "label", "year"]].assign(**masks, test=own.split == "test")
        points[task] = marked.assign(fitted=marked.train | marked.validation).query("fitted or test")
    found, probes = [], []
    for name, kind, settings, trial in wanted:
        if not trial.out.facts["failure"]:
            # As in the paper, the grid's encoders all get the winner's C. The others are rivals, and get their own.
            lr = {
                task: [fits[task][heads[name]].searches[0].settings]
                if kind == "grid"
                else grids.points(study.grids["lr"])
                for task in points
            }
            groups, least = study.years.groups, study.report.min_class
            assert isinstance(trial.step, Training)
            probes.append(run.job(Probe(trial.out, trial.step.timelines, points, lr, groups, least)))
            found.append(Probed(name, kind, settings, trial.out, probes[-1].out))
    run.try_all("probing encoders", probes)
    return found


def table(probed: list[Probed]) -> pd.DataFrame:
    parts = [
        (each.scores / "scores.parquet")
        .read_frame()
        .assign(
            encoder=each.encoder,
            kind=each.kind,
            settings=json.dumps(each.settings),
            pretraining_patients=0 if each.kind == "untrained" else each.network.facts["patients"],
            pretraining_loss=each.network.facts["validation_loss"] or float("nan"),
        )
        for each in probed
    ]
    return pd.concat(parts, ignore_index=True)[COLUMNS] if parts else pd.DataFrame(columns=COLUMNS)
