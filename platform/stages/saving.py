"""Saves each final model whole, and logs it to MLflow."""

import pandas as pd

from ..data.cohort.labels import end_of_day
from ..data.settings import READING
from ..eval.privacy.derived import NOTE
from ..eval.tables import Listed
from ..runtime.store import Artifact
from ..train.catalogue import MODELS
from ..train.saved_model import Origin, Save
from ..tune.collect import folder_name
from .cohort import Rows
from .events import Source
from .features import Features
from .predictions import Predictions
from .publishing import published
from .run import Run


def save_models(run: Run, source: Source, rows: Rows, predictions: Predictions, measured: Artifact[Listed]) -> None:
    study = run.study.plain()
    tables = published(run, rows, predictions.artifact, measured)
    recalibration = tables["recalibration"].set_index(["task", "model"]).to_dict("index")
    for task, models in predictions.fits.items():
        times = rows.tasks[task].prediction_time
        if any(fit.private for fit in models.values()):
            run.note(
                f"The models of {task} are not logged to MLflow: their weights would reveal a hidden count of their "
                "training rows (report.min_cell)."
            )
        for name, fit in models.items():
            if MODELS[name].oracle:
                continue
            if pd.isna(recalibration[task, name]["intercept"]):
                recalibration[task, name] |= {"intercept": 0.0, "slope": 1.0, "note": NOTE}
                run.note(f"The saved {name} of {task} has no recalibration: it is {NOTE}. See recalibration.csv.")
            origin = Origin(
                task=task,
                model=name,
                settings=fit.searches[0].settings,
                format=source.export.reader.name,
                synthetic=source.ontology.facts["synthetic"],
                data={key: study["data"][key] for key in (*READING, "timezone")},
                inpatient=study["cohort"]["inpatient"],
                icu=study["cohort"]["icu"],
                stays=source.has_stays,
                end_of_day=times.equals(end_of_day(times)),
                years=study["years"],
                seed=run.study.seeds.split,
                min_cell=run.study.report.min_cell,
                recalibration=recalibration[task, name],
            )
            folder = f"models/{folder_name(task)}/{name}"
            head = fit.searches[0].winner if MODELS[name].head else None
            made = fit.features if fit.network else Features(fit.features.ranges)
            out = run.get(
                Save(folder, origin, made.ranges, head, fit.network, made.vocabulary, made.timelines, source.share_of)
            )
            run.results |= {f"{folder}/{file}": out for file in out.facts["files"]}
            if not fit.private:
                run.tracker.model(f"{name}/{task}/{measured.key}", out / folder)
