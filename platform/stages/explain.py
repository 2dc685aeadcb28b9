"""Why models decay: the export's changes of coding, then each task's causes."""

import re

import numpy as np
import pandas as pd

from ..data.cohort.attrition import learnable
from ..data.cohort.years import Span
from ..data.features import usage
from ..data.features.counts import BIN, Counts
from ..data.features.tokens import STATE
from ..data.features.usage import Steps
from ..eval.scoring.contrasts import ALPHA
from ..eval.shift import causes, recoding
from ..eval.tables import table
from ..runtime.store import Artifact
from ..train.catalogue import MODELS
from .cohort import Rows
from .events import Source
from .features import Features
from .pages import commit_tables, read_tables
from .predictions import Fits
from .repair import content
from .run import Run

MIN_ROWS, MIN_SHARE = 25, 0.002  # of a covariate


def explain(run: Run, source: Source, rows: Rows, features: Features, fits: Fits) -> list[Artifact]:
    """For each task, the artifact with its tables `drift`, `causes`, `loss_split` and `code_changes`."""
    steps = Steps(run.study.years, monthly=not rows.calendar.banded)
    least = run.study.report.min_class
    coding, found, jobs = _coding(run, source, rows, steps, least), [], []
    for task, models in fits.items():
        own = rows.tasks[task][["subject_id", "task", "label", "split", "year", "label_year"]]
        fixed = {name: fit for name, fit in models.items() if not MODELS[name].oracle_of}
        out = run.store.artifact(
            "explanation",
            1,
            coding=coding,
            counts=features.counts[task].artifact,
            rows=content(own),
            fits={name: fit.artifacts for name, fit in fixed.items()},
            seed=run.study.seed,
            report=run.study.report,
        )
        found.append(out)
        if run.missing(out):
            logits = {name: fit.logits() for name, fit in fixed.items()}
            head = fixed["count_lr"].artifacts[0] if "count_lr" in fixed else None
            jobs.append((out, own, features.counts[task], logits, head, coding, steps, run.study.seed, least))
    run.map_shards("explanations", _write_task, jobs)
    return found


def _coding(run: Run, source: Source, rows: Rows, steps: Steps, least: int) -> Artifact:
    offsets = None if rows.calendar.offsets is None else rows.calendar.offsets.reset_index()
    tallied = run.store.artifact("usage", 1, events=source.events, offsets=offsets, steps=steps)
    if run.missing(tallied):
        jobs = [(tallied, source.events, shard, rows.calendar, steps) for shard in range(source.shards)]
        run.map_shards("use of codes", usage.tally, jobs)
        tallied.commit(shards=source.shards)
    out = run.store.artifact("coding", 1, usage=tallied, ontology=source.ontology, least=least)
    if run.missing(out):
        run.map_tasks("changes of coding", _write_coding, [(out, tallied, source, steps, least)])
    return out


def _write_coding(out: Artifact, tallied: Artifact, source: Source, steps: Steps, least: int) -> None:
    used = usage.read_usage(tallied, pd.Index(source.table("codes").code), steps)
    changes, recodings = recoding.code_changes(used, steps, least)
    changes["name"] = source.labels().reindex(changes.code).fillna("").to_numpy()
    commit_tables(out, {"changes": changes, "recodings": recodings, "unknown": recoding.unknown_share(used, steps)})


def _codes(features: pd.Index) -> pd.Index:
    return pd.Index([re.split(f"[{STATE}{BIN}]", name, maxsplit=1)[0] for name in features], dtype="str")


def _write_task(
    out: Artifact,
    rows: pd.DataFrame,
    counts: Counts,
    logits: dict[str, np.ndarray],
    head: Artifact | None,
    coding: Artifact,
    steps: Steps,
    seed: int,
    least: int,
) -> None:
    known, task, years = read_tables(coding), rows.task.iloc[0], steps.years
    changes, unknown = known["changes"], known["unknown"]
    common = counts.fit(np.ones(len(rows), bool), max(MIN_ROWS, int(MIN_SHARE * len(rows))))
    # Significant or not: a code that may have been recoded must not pass for case mix.
    steady = ~_codes(common).isin(changes.code[changes.change.isin(["appeared", "vanished"])])
    own = pd.Index((head / "features.parquet").read_frame().name) if head else common
    names = own.append(common.difference(own))
    x = counts.transform(np.ones(len(rows), bool), names)
    covariates = x[:, names.get_indexer(common[steady])].astype(np.float64)
    tables = causes.explain(rows, covariates, logits, years, seed=seed, single_years=steps.monthly, min_class=least)

    sums = [unknown[steps.within(Span.parse(span))].sum() for span in tables["drift"].years]
    tables["drift"]["unknown_share"] = [each.unknown / each.events if each.events else np.nan for each in sums]
    recodings = [{"years": row.when, "cause": "recoding", "p": row.p} for row in known["recodings"].itertuples()]
    tables["causes"] = pd.concat([table("causes", recodings, task=task), tables["causes"]], ignore_index=True)

    # A code's effect is how far its features moved count-LR's mean logit, from the ID years to the last OOD group.
    x, label = x[:, : len(own)], rows.label.to_numpy()
    if head:
        weights = (head / "weights.safetensors").read_arrays()
    else:
        weights = causes.fit_scores(x, label, learnable(rows, years.id, "train"))
    first, last = (x[span.holds(rows.year.to_numpy())] for span in (years.id, years.ood[-1]))
    moved = last.sum(axis=0) / max(last.shape[0], 1) - first.sum(axis=0) / first.shape[0]
    effects = pd.Series(weights["coefficients"] * moved * bool(last.shape[0]), _codes(own)).groupby(level=0).sum()
    changed = changes[changes.p < ALPHA]
    changed = changed.assign(effect=effects.reindex(changed.code, fill_value=0.0).to_numpy())
    changed = changed.iloc[np.lexsort((-changed.patients, -changed.effect.abs()))]
    commit_tables(out, tables | {"code_changes": table("code_changes", changed.to_dict("records"), task=task)})
