"""From one task's predictions to its result tables."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from ...data.cohort.years import Years
from ..jobs import Runner, serial
from ..names import in_order, oracle_of
from ..tables import COLUMNS, Record, table
from ..thresholds import DEFAULT, ReportSettings
from . import contrasts, curves
from .bootstrap import Sample, Scores, bootstrap_all, interval, prevalence_of
from .characteristics import characteristics, periods, subgroups
from .definitions import DEFINITIONS
from .scorer import METRICS, Flags, limited


def evaluate(
    rows: pd.DataFrame,
    logits: Mapping[str, NDArray[Any]],
    years: Years,
    *,
    replicates: int,
    seed: int,
    single_years: bool,
    report: ReportSettings = DEFAULT,
    run: Runner = serial,
) -> dict[str, pd.DataFrame]:
    """Score each model on the test rows of one task. `rows` is its whole cohort, and `logits` are aligned with it."""
    if rows.empty:
        return combine([])
    task = str(rows["task"].iloc[0])
    models = in_order(logits)
    fixed = [model for model in models if not oracle_of(model)]
    patient, year = rows["subject_id"].to_numpy(), rows["year"].to_numpy()
    label, test = rows["label"].to_numpy(bool), (rows["split"] == "test").to_numpy()

    def sample(name: str, mask: Flags, scored: Sequence[str]) -> Sample:
        chosen = {model: np.asarray(logits[model])[mask].astype(np.float64) for model in scored}
        return Sample(f"{task}/{name}", patient[mask], label[mask], chosen, report.min_class)

    spans, levels = periods(years, single_years), subgroups(rows, report.min_cell)
    samples: list[tuple[Record, Sample]] = []
    for period in spans:
        name, during = str(period.span), test & period.span.holds(year)
        has_oracle = single_years and period.span.first == period.span.last > years.id.last
        samples.append(({"years": name, "period": period.kind}, sample(name, during, models if has_oracle else fixed)))
        for (attribute, level), mask in levels.items() if period.kind == "group" else ():
            keys = {"years": name, "attribute": attribute, "level": level}
            samples.append((keys, sample(f"{name}/{attribute}/{level}", during & mask, fixed)))

    prevalence = prevalence_of(label[test & years.id.holds(year)])
    results = bootstrap_all([each for _, each in samples], prevalence, replicates, seed, run)

    validation = sample("validation", (rows["split"] == "validation").to_numpy() & years.id.holds(year), fixed)
    challengers = curves.better_clmbr(validation.logits, validation.label)
    cuts = curves.thresholds(label.mean() if np.isnan(prevalence) else prevalence)
    records: dict[str, list[Record]] = {name: [] for name in COLUMNS}
    by_years = {}
    for (keys, each), scores in zip(samples, results, strict=True):
        records["metrics" if "period" in keys else "subgroups"] += (keys | found for found in _metrics(each, scores))
        if "period" in keys:
            by_years[keys["years"]] = scores
        if keys.get("period") != "group":
            continue
        for model in filter(scores.__contains__, fixed):
            named, logit = keys | {"model": model}, each.logits[model]
            records["calibration"] += (named | found for found in curves.calibration(logit, each.label))
            records["decisions"] += (named | found for found in curves.decisions(logit, each.label, cuts))
        for baseline, model in challengers.items():
            if baseline in scores and model in scores:
                moves = curves.reclassification(
                    each.logits[model], each.logits[baseline], each.label, curves.PAPER_THRESHOLDS.get(task, cuts)
                )
                records["reclassification"] += (keys | {"model": model, "baseline": baseline} | move for move in moves)
    records["decay"] += contrasts.decay(by_years, models, years)
    records["comparisons"] += contrasts.comparisons(by_years, models, years)
    records["characteristics"] += characteristics(rows, levels, spans)
    return combine([{name: table(name, found, task=task) for name, found in records.items()}])


def head_counts(rows: pd.DataFrame, years: Years, single_years: bool, min_cell: int) -> dict[str, pd.DataFrame]:
    """The counts that `evaluate` will give in `characteristics` and `subgroups`, which need no model."""
    task, levels, test = rows["task"].iloc[0], subgroups(rows, min_cell), (rows["split"] == "test").to_numpy()
    tested = characteristics(rows[test], {key: mask[test] for key, mask in levels.items()}, periods(years, False))
    return {
        "characteristics": table(
            "characteristics", characteristics(rows, levels, periods(years, single_years)), task=task
        ),
        "subgroups": table(
            "subgroups", (each for each in tested if (each["attribute"], each["level"]) in levels), task=task
        ),
    }


def combine(per_task: Sequence[Mapping[str, pd.DataFrame]]) -> dict[str, pd.DataFrame]:
    """Stack the tasks' tables, and adjust the primary tests over all of them."""
    tables = {
        name: pd.concat([each[name] for each in per_task] or [table(name, [])], ignore_index=True) for name in COLUMNS
    }
    return tables | {name: contrasts.with_headlines(tables[name]) for name in ("decay", "comparisons")}


def _metrics(sample: Sample, scored: Mapping[str, Scores]) -> Iterator[Record]:
    counts = {"rows": len(sample.label), "events": sample.label.sum(), "patients": len(np.unique(sample.patient))}
    too_small = f"fewer than {sample.min_class} patients with the outcome, or without it"
    for model in sample.logits:
        record = counts | {"model": model}
        if model not in scored:
            note = "the model has no predictions for these rows" if sample.large_enough else too_small
            yield from (record | {"metric": metric, "note": note} for metric in METRICS)
            continue
        scores, record["logit_sd"] = scored[model], np.sort(limited(sample.logits[model])).std()
        dropped = np.isnan(scores.replicates).sum(axis=1)
        for metric, observed, (estimate, lower, upper), lost in zip(
            METRICS, scores.observed, interval(scores.replicates), dropped, strict=True
        ):
            if np.isnan(observed) or np.isnan(estimate):
                yield record | {"metric": metric, "note": DEFINITIONS[metric].undefined}
                continue
            yield record | {
                "metric": metric,
                "estimate": estimate,
                "lower": lower,
                "upper": upper,
                "observed": observed,
                "dropped": lost,
                # A replicate carries the sample's noise and its own, hence √2 on the scale of the bootstrap median.
                "perfect_ace": np.sqrt(2) * scores.sampling_ace if metric == "ace" else np.nan,
            }
