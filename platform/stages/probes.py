"""Probes: how well an LR head does on each encoder of the grid, on smaller pretraining sets, and on none."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, cast

import pandas as pd

from ..data.features.counts import POINT
from ..data.hashing import uniform
from ..runtime.steps import NoFacts
from ..runtime.store import Artifact
from ..train.catalogue import DEFAULT_PRETRAINING, Model
from ..train.training import Training, TrainingFacts
from ..tune import grids
from ..tune.trials import Probe
from .cohort import Rows
from .encoders import Pretrained
from .predictions import Fits
from .run import Run
from .searches import Search

COLUMNS = [
    "encoder", "kind", "settings", "pretraining_patients", "pretraining_loss", "task", "years", "log_loss", "auroc",
]  # fmt: skip


@dataclass(frozen=True)
class Probed:
    encoder: str
    kind: str  # grid, size or untrained
    settings: dict[str, Any]
    network: Artifact[TrainingFacts]
    scores: Artifact[NoFacts]


def probe(run: Run, rows: Rows, encoders: Mapping[Model, Pretrained], fits: Fits) -> list[Probed]:
    study, wanted = run.study, []
    for model, encoder in encoders.items():
        head = replace(model, head="lr")
        in_table = model.objective == DEFAULT_PRETRAINING and head.name in study.models
        if study.pretraining.probes and encoder.search and in_table:
            wanted += [(head, *variant) for variant in _variants(run, encoder.search)]
    trials = [run.job(training) for *_, training in wanted]
    run.try_all("encoders to compare with", trials)

    points = {}
    for task, own in rows.tasks.items():
        masks = {"train": rows.fold.train(own), "validation": rows.fold.validation(own), "test": own.split == "test"}
        marked = own[[*POINT, "label", "year"]].assign(**masks)
        points[task] = marked.assign(fitted=marked.train | marked.validation).query("fitted or test")
    found, probes = [], []
    for (head, kind, settings, training), trial in zip(wanted, trials, strict=True):
        if trial.out.facts["failure"]:
            continue
        if kind == "grid":  # as in the paper, these all get the winner's C. The others are rivals, and get their own.
            lr = {task: [fits[task][head.name].searches[0].settings] for task in points}
        else:
            lr = dict.fromkeys(points, grids.points(study.grids.of(head)))
        step = Probe(trial.out, training.timelines, points, lr, rows.domains.groups, study.report.min_class)
        probes.append(run.job(step))
        found.append(Probed(training.network.architecture, kind, settings, trial.out, probes[-1].out))
    run.try_all("probing encoders", probes)
    return found


def _variants(run: Run, search: Search) -> Iterator[tuple[str, dict[str, Any], Training]]:
    """The kind, the settings and the training of each encoder that is probed."""
    trainings = [cast(Training, trial.step) for trial in search.trials]
    for point, training in zip(grids.points(search.grid), trainings, strict=True):
        yield "grid", point, training
    best, sizes = trainings[search.best()], run.study.pretraining.sizes
    draw = uniform("size", best.seed, best.train.subject_id)  # one draw, so a smaller share is part of every larger
    for share in sorted({*sizes, 1}) if sizes else ():
        if (draw < share).any():
            yield "size", search.settings, replace(best, train=best.train[draw < share])
    yield "untrained", search.settings, replace(best, schedule=replace(best.schedule, epochs=0))


def table(probed: list[Probed]) -> pd.DataFrame:
    parts = [
        each.scores.frame("scores").assign(
            encoder=each.encoder,
            kind=each.kind,
            settings=json.dumps(each.settings),
            pretraining_patients=0 if each.kind == "untrained" else each.network.facts["patients"],
            pretraining_loss=each.network.facts["validation_loss"] or float("nan"),
        )
        for each in probed
    ]
    return pd.concat(parts, ignore_index=True)[COLUMNS] if parts else pd.DataFrame(columns=COLUMNS)
