"""The metrics stage: each task's bootstrap, explanation and back-test, and each final model's run in MLflow."""

from functools import partial
from typing import Any

from ..eval.scoring import definitions
from ..eval.scoring.measure import combine, evaluate
from ..eval.shift.causes import with_names
from ..runtime.store import Artifact
from . import probes
from .cohort import Rows
from .events import Source
from .explain import explain
from .features import Features
from .pages import commit_tables, read_tables, stacked
from .predictions import Fits
from .publishing import published
from .repair import content, repair
from .run import Run


def measure(
    run: Run, source: Source, rows: Rows, features: Features, fits: Fits, probed: list[probes.Probed]
) -> Artifact:
    by_task = [_task(run, rows, task, fits) for task in fits]
    follow_ups = [*explain(run, source, rows, features, fits), *repair(run, rows, fits)]
    out = run.store.artifact("results", 2, tasks=by_task, follow_ups=follow_ups, probes=probed)
    if run.missing(out):
        tables = combine([read_tables(task) for task in by_task]) | {"probes": probes.table(probed)}
        tables |= stacked([read_tables(each) for each in follow_ups])
        commit_tables(out, tables | {"causes": with_names(tables["causes"])}, csv=True)
    for name in out.facts["tables"]:
        run.results[f"{name}.csv"] = out

    metrics = published(run, out)["metrics"]
    for (task, model), own in metrics.groupby(["task", "model"], sort=False):
        fit, points = fits[task][model], []
        for row in own.itertuples():
            for suffix, value in (("", row.estimate), ("_lower", row.lower), ("_upper", row.upper)):
                if row.period == "group":
                    points.append((f"{row.metric}{suffix}/{row.years}", value, 0))
                if row.years.isdigit():  # the year is the step, so that MLflow charts a metric against it
                    points.append((f"{row.metric}{suffix}/by_year", value, int(row.years)))
        tags = {"model": model, "task": task, "stage": "final"}
        settings = fit.searches[0].settings if len(fit.searches) == 1 else {}
        if fit.network and not fit.network.facts["end_to_end"]:
            settings |= {f"encoder.{key}": value for key, value in fit.network.facts["network"].items()}
        run.tracker.child(f"{model}/{task}/{out.key}", f"{model} {task}", tags, settings, points)
    return out


def _task(run: Run, rows: Rows, task: str, fits: Fits) -> Artifact:
    study, own = run.study, rows.tasks[task]
    settings: dict[str, Any] = {
        "replicates": study.bootstrap,
        "seed": study.seed,
        "single_years": not rows.calendar.banded,
        "report": study.report,
    }
    out = run.store.artifact(
        "metrics",
        3,
        rows=content(own),
        fits={name: fit.artifacts for name, fit in fits[task].items()},
        settings=[settings, study.years, definitions.recipe()],
    )
    if run.missing(out):
        logits = {name: fit.logits() for name, fit in fits[task].items()}
        runner = partial(run.map_tasks, f"bootstrap ({task})")
        commit_tables(out, evaluate(own, logits, study.years, **settings, run=runner))
    return out
