"""The metrics stage: each task's scores, explanation and repairs, and each final model's run in MLflow."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from ..data.features.usage import Tally, TimeBins
from ..eval.names import BASELINE
from ..eval.results import Combined
from ..eval.scoring.bootstrap import Scoring
from ..eval.scoring.measure import Metrics
from ..eval.shift.causes import Explanation
from ..eval.shift.recoding import Coding
from ..eval.shift.repairs import Refit, Repairs
from ..eval.tables import Listed
from ..runtime.store import Artifact
from ..train.catalogue import MODELS
from ..train.training import network_of
from ..tune.trials import HeadSearch
from .cohort import Rows
from .events import Source
from .features import Features
from .predictions import Fits, Predictions
from .publishing import published
from .run import Run

Logits = dict[str, dict[str, np.ndarray]]  # by task and model
COLUMNS = ["subject_id", "task", "label", "split", "year", "label_year"]  # all that explanations and repairs read


def measure(
    run: Run, source: Source, rows: Rows, features: Features, predictions: Predictions, probed: pd.DataFrame
) -> Artifact[Listed]:
    study, fits = run.study, predictions.fits
    scoring = Scoring(rows.domains, study.bootstrap, study.seeds.bootstrap, study.report)
    logits = {task: {name: fit.logits for name, fit in own.items()} for task, own in fits.items()}
    fixed = {task: {name: own[name] for name in own if not MODELS[name].oracle} for task, own in logits.items()}
    parts = [
        *(run.get(Metrics(rows.tasks[task], own, scoring)) for task, own in logits.items()),
        *_explain(run, source, rows, features, fits, fixed),
        *_repair(run, rows, fits, fixed, scoring),
    ]
    out = run.get(Combined(parts, probed))
    run.results |= {f"{name}.csv": out for name in out.facts["tables"]}
    _track(run, rows, fits, published(run, rows, predictions.artifact, out)["metrics"], out.key)
    return out


def _explain(
    run: Run, source: Source, rows: Rows, features: Features, fits: Fits, logits: Logits
) -> list[Artifact[Listed]]:
    bins, offsets, least = TimeBins(rows.domains), rows.calendar.offsets, run.study.report.min_class
    usage = run.get(Tally(source.events, None if offsets is None else offsets.reset_index(), bins))
    coding = run.get_remote("changes of coding", Coding(usage, source.events, source.ontology, bins, least))
    steps, seed = {}, run.study.seeds.bootstrap
    for task, own in logits.items():
        head = fits[task][BASELINE].searches[0].winner if BASELINE in own else None
        labelled = rows.tasks[task][COLUMNS]
        steps[task] = Explanation(labelled, features.counts[task], own, head, coding, rows.domains, seed, least)
    return list(run.get_all("explanations", steps).values())


def _repair(run: Run, rows: Rows, fits: Fits, logits: Logits, scoring: Scoring) -> Iterator[Artifact[Listed]]:
    dated, steps = {}, {}
    for task, models in logits.items():
        own = rows.tasks[task]
        dated[task] = own[COLUMNS].assign(earliest=rows.calendar.years(own.subject_id, own.prediction_time).earliest)
        for name, logit in models.items():
            search = fits[task][name].searches[0]
            if isinstance(trial := search.trials[0].step, HeadSearch):
                head = (trial.features, trial.head, search.settings, trial.min_rows, trial.seed)
                steps[task, name] = Refit(dated[task], rows.domains, logit, *head)
    refits = run.get_all("refits", steps)
    for task, models in logits.items():
        refitted = {name: refits[task, name] for name in models if (task, name) in refits}
        yield run.get(Repairs(dated[task], models, refitted, scoring))


def _track(run: Run, rows: Rows, fits: Fits, metrics: pd.DataFrame, key: str) -> None:
    for (task, model), own in metrics.groupby(["task", "model"], sort=False):
        fit, points = fits[task][model], []
        for row in own.itertuples():
            domain = rows.domains[row.years]
            for suffix, value in (("", row.estimate), ("_lower", row.lower), ("_upper", row.upper)):
                if not domain.parent:
                    points.append((f"{row.metric}{suffix}/{domain}", value, 0))
                if domain.year:  # the year is the step, so that MLflow charts a metric against it
                    points.append((f"{row.metric}{suffix}/by_year", value, domain.year))
        tags = {"model": model, "task": task, "stage": "final"}
        settings = fit.searches[0].settings if len(fit.searches) == 1 else {}
        if fit.network and MODELS[model].pretrained:
            settings |= {f"encoder.{name}": value for name, value in network_of(fit.network.facts).settings.items()}
        run.tracker.child(f"{model}/{task}/{key}", f"{model} {task}", tags, settings, points)
