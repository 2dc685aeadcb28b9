"""Probes: how well an LR head does on each encoder of the grid, on smaller pretraining sets, and on none."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, cast

import pandas as pd

from ..data.features.counts import POINT
from ..data.hashing import uniform
from ..eval.tables import TABLES, table
from ..train.catalogue import DEFAULT_PRETRAINING, Model
from ..train.training import Training
from ..tune import grids
from ..tune.trials import Probe
from .cohort import Rows
from .encoders import Pretrained
from .predictions import Fits
from .run import Run
from .searches import Search


def probe(run: Run, rows: Rows, encoders: Mapping[Model, Pretrained], fits: Fits) -> pd.DataFrame:
    study, wanted = run.study, []
    for model, encoder in encoders.items():
        head = replace(model, head="lr")
        # The table tells encoders apart by their architecture alone, so it can hold only one objective's.
        listed = model.objective == DEFAULT_PRETRAINING and head.name in study.models
        if study.pretraining.probes and encoder.search and listed:
            wanted += [(head, *variant) for variant in _variants(run, encoder.search)]
    trials = [run.job(training) for *_, training in wanted]
    run.try_all("encoders to compare with", trials)

    points = {}
    for task, own in rows.tasks.items():
        masks = {"train": rows.fold.train(own), "validation": rows.fold.validation(own), "test": own.split == "test"}
        marked = own[[*POINT, "label", "year"]].assign(**masks)
        points[task] = marked.assign(fitted=marked.train | marked.validation).query("fitted or test")
    probes = []
    for (head, kind, settings, training), trial in zip(wanted, trials, strict=True):
        if (facts := trial.out.facts)["failure"]:
            continue
        if kind == "grid":  # as in the paper, these reuse the winner's C; smaller and untrained ones tune their own
            lr = {task: [fits[task][head.name].searches[0].settings] for task in points}
        else:
            lr = dict.fromkeys(points, grids.points(study.grids.of(head)))
        step = Probe(trial.out, training.timelines, points, lr, rows.domains.groups, study.report.min_class)
        labels = {
            "encoder": head.encoder,
            "kind": kind,
            "settings": json.dumps(settings),
            "pretraining_patients": 0 if kind == "untrained" else facts["patients"],
            "pretraining_loss": facts["validation_loss"] or float("nan"),
        }
        probes.append((run.job(step), labels))
    run.try_all("probing encoders", [job for job, _ in probes])
    parts = [job.out.frame("scores").assign(**labels) for job, labels in probes]
    return pd.concat(parts, ignore_index=True)[list(TABLES["probes"].types)] if parts else table("probes")


def _variants(run: Run, search: Search) -> Iterator[tuple[str, dict[str, Any], Training]]:
    """The kind (grid, size or untrained), the settings and the training of each encoder that is probed."""
    trainings = [cast(Training, trial.step) for trial in search.trials]
    for point, training in zip(grids.points(search.grid), trainings, strict=True):
        yield "grid", point, training
    best, sizes = trainings[search.best()], run.study.pretraining.sizes
    draw = uniform("size", best.seed, best.train.subject_id)  # one draw, so a smaller share is part of every larger
    for share in sorted({*sizes, 1}) if sizes else ():
        if (draw < share).any():
            yield "size", search.settings, replace(best, train=best.train[draw < share])
    yield "untrained", search.settings, replace(best, schedule=replace(best.schedule, epochs=0))
