"""From one task's predictions to its result tables."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from ...data.cohort.domains import Domain, Domains
from ...runtime.steps import Work
from ..names import in_order, oracle_of
from ..tables import Record, Tables, TableStep, table
from . import contrasts, curves
from .bootstrap import Sample, Scores, Scoring, bootstrap_all, interval, reference_prevalence
from .characteristics import characteristics, subgroups
from .definitions import DEFINITIONS
from .scorer import METRICS, Flags, Floats, limited


class Metrics(TableStep):
    """Scores each model on the test rows of one task."""

    kind, version = "metrics", 4

    rows: pd.DataFrame  # the task's whole cohort
    logits: Mapping[str, Floats]  # model → (rows,)
    scoring: Scoring

    def tables(self, work: Work) -> Tables:
        rows, domains, task = self.rows, self.scoring.domains, str(self.rows["task"].iloc[0])
        models, levels = in_order(self.logits), subgroups(rows, self.scoring.report.min_cell)
        fixed, test = [model for model in models if not oracle_of(model)], (rows["split"] == "test").to_numpy()
        samples: dict[tuple[Domain, tuple[str, str] | None], Sample] = {}  # by domain, and by subgroup or else None
        for domain in domains:
            during, has_oracle = test & domain.holds(rows), domain.role == "ood" and domain.year and not domains.banded
            samples[domain, None] = self._sample(f"{task}/{domain}", during, models if has_oracle else fixed)
            for subgroup, mask in levels.items() if domain in domains.groups else ():
                samples[domain, subgroup] = self._sample("/".join([task, domain.name, *subgroup]), during & mask, fixed)
        prevalence = reference_prevalence(rows, domains)
        results = bootstrap_all(f"bootstrap ({task})", list(samples.values()), prevalence, self.scoring, work)
        scores = dict(zip(samples, results, strict=True))

        by_domain = {domain: scores[domain, None] for domain in domains}
        records: dict[str, list[Record]] = {
            "decay": list(contrasts.decay(by_domain, models, domains)),
            "comparisons": list(contrasts.comparisons(by_domain, models, domains)),
            "characteristics": list(characteristics(rows, levels, domains)),
            **{name: [] for name in ("metrics", "subgroups", "calibration", "decisions", "reclassification")},
        }
        for (domain, part), sample in samples.items():
            keys = {"years": domain.name, "period": domain.period}
            keys |= {"attribute": part[0], "level": part[1]} if part else {}
            records["subgroups" if part else "metrics"] += (keys | r for r in _metrics(sample, scores[domain, part]))

        validation = self._sample("", (rows["split"] == "validation").to_numpy() & domains.id.holds(rows), fixed)
        challengers = curves.better_clmbr(validation.logits, validation.label)
        cuts = curves.thresholds(rows["label"].mean() if np.isnan(prevalence) else prevalence)
        for group in domains.groups:
            logits, label, scored = samples[group, None].logits, samples[group, None].label, by_domain[group]
            for model in (model for model in fixed if model in scored):
                keys = {"years": group.name, "model": model}
                records["calibration"] += (keys | found for found in curves.calibration(logits[model], label))
                records["decisions"] += (keys | found for found in curves.decisions(logits[model], label, cuts))
            for baseline, model in challengers.items():
                if baseline in scored and model in scored:
                    keys = {"years": group.name, "model": model, "baseline": baseline}
                    at = curves.PAPER_THRESHOLDS.get(task, cuts)
                    moves = curves.reclassification(logits[model], logits[baseline], label, at)
                    records["reclassification"] += (keys | move for move in moves)
        return {name: table(name, found, task=task) for name, found in records.items()}

    def _sample(self, name: str, mask: Flags, models: Sequence[str]) -> Sample:
        patient, label = self.rows["subject_id"].to_numpy()[mask], self.rows["label"].to_numpy(bool)[mask]
        logits = {model: self.logits[model][mask].astype(np.float64) for model in models}
        return Sample(name, patient, label, logits, self.scoring.report.min_class)


def head_counts(rows: pd.DataFrame, domains: Domains, min_cell: int) -> Tables:
    """The counts that `Metrics` will give in `characteristics` and `subgroups`, which need no model."""
    task, levels, test = rows["task"].iloc[0], subgroups(rows, min_cell), (rows["split"] == "test").to_numpy()
    tested = characteristics(rows[test], {key: mask[test] for key, mask in levels.items()}, domains.groups)
    in_subgroups = [each for each in tested if (each["attribute"], each["level"]) in levels]
    return {
        "characteristics": table("characteristics", characteristics(rows, levels, domains), task=task),
        "subgroups": table("subgroups", in_subgroups, task=task),
    }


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
