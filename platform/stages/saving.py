"""Saves each final model whole, and logs it to MLflow."""

from typing import Any

import pandas as pd

from ..data.cohort.labels import end_of_day
from ..data.features.ranges import shareable_ranges
from ..data.features.tokens import LEVELS, STATE, code_of
from ..data.settings import READING
from ..eval.privacy.derived import NOTE
from ..runtime.store import MANIFEST, Artifact, Place
from ..train import saved_model
from ..train.catalogue import MODELS
from .cohort import Rows
from .events import Source
from .predictions import Fit, Predictions, folder_name
from .publishing import published
from .run import Run


def save_models(run: Run, source: Source, rows: Rows, predictions: Predictions, measured: Artifact) -> None:
    study = run.study.plain()
    shown = published(run, rows, predictions.artifact, measured)
    recalibration = shown["recalibration"].set_index(["task", "model"]).to_dict("index")
    for task, models in predictions.fits.items():
        times = rows.tasks[task].prediction_time
        if any(fit.private for fit in models.values()):
            run.note(
                f"The models of {task} are not logged to MLflow: their weights would reveal a hidden count of their "
                "training rows (report.min_cell)."
            )
        for name, fit in models.items():
            if MODELS[name].oracle_of:
                continue
            if pd.isna(recalibration[task, name]["intercept"]):
                recalibration[task, name] |= {"intercept": 0.0, "slope": 1.0, "note": NOTE}
                run.note(f"The saved {name} of {task} has no recalibration: it is {NOTE}. See recalibration.csv.")
            facts = {
                "task": task,
                "model": name,
                "settings": fit.searches[0].settings,
                "format": source.export.reader.name,
                "synthetic": source.ontology.facts["synthetic"],
                "data": {key: study["data"][key] for key in (*READING, "timezone")},
                "inpatient": study["cohort"]["inpatient"],
                "icu": study["cohort"]["icu"],
                "stays": source.has_stays,
                "end_of_day": times.equals(end_of_day(times)),
                "years": study["years"],
                "seed": study["seed"],
                "min_cell": study["report"]["min_cell"],
                "recalibration": recalibration[task, name],
            }
            out = run.store.artifact("saved", saved_model.FORMAT, fit=fit.artifacts, facts=facts)
            folder = f"models/{folder_name(task)}/{name}"
            if run.missing(out):
                _write(saved_model.create(out / folder, out.key), fit, facts, source)
                out.commit()
            run.results |= {
                f"{folder}/{file}": out for file in (*saved_model.create(out / folder, "").facts["files"], MANIFEST)
            }
            if not fit.private:
                run.tracker.model(f"{name}/{task}/{measured.key}", out / folder)


def _write(out: Artifact, fit: Fit, facts: dict[str, Any], source: Source) -> None:
    copies: dict[str, Place] = {}
    if MODELS[facts["model"]].head:
        head = fit.searches[0].winner
        copies |= {"head.safetensors": head / "weights.safetensors", "features.parquet": head / "features.parquet"}
    if fit.network and (made := fit.features).vocabulary and made.timelines:
        copies["weights.safetensors"] = fit.network / "weights.safetensors"
        copies["vocabulary.parquet"] = made.vocabulary / "vocabulary.parquet"
        copies["links.parquet"] = made.vocabulary / "links.parquet"
        facts = facts | {key: fit.network.facts[key] for key in ("network", "end_to_end", "context")}
        facts["inputs"] = made.timelines.facts["inputs"]
    for name, place in copies.items():
        place.copy_to(out / name)
    # The percentiles of a rare code are single patients' results, and the model has no use for them.
    names = saved_model.read_names(out, bool(fit.network))
    ranges = shareable_ranges((fit.features.ranges / "ranges.parquet").read_frame(), facts["min_cell"])
    (out / "ranges.parquet").write_table(
        ranges[ranges.code.isin(code_of(names[names.str.endswith(tuple(STATE + level for level in LEVELS))]))]
    )
    known = round(source.share_of(saved_model.learnt_codes(out, bool(fit.network))), 2)
    out.commit(**facts, known=known, files=[*copies, "ranges.parquet"])
