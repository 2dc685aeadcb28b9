"""Differences between models and between years, their tests, and which of them are headlines."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd
from scipy.special import stdtr

from ...data.cohort.domains import Domain, Domains
from ...train.catalogue import ENCODERS, HEADS, MODELS, Model
from ..names import BASELINE, oracle_of
from ..tables import Record
from .bootstrap import Scores, interval
from .scorer import BETTER, METRICS, Floats

ALPHA = 0.05
PRIMARY_METRICS = ("auroc", "auprc", "ace")

ScoresByDomain = Mapping[Domain, Mapping[str, Scores]]  # and then by model


def _primary_pairs() -> Iterator[tuple[Model, Model]]:
    for head in HEADS:
        clmbr = [Model("clmbr", encoder, head) for encoder in ENCODERS]
        yield from ((model, Model(head=head)) for model in clmbr)
        yield from ((model, Model("ete", model.encoder)) for model in clmbr if head == "lr")
        yield from combinations(clmbr, 2)


PRIMARY_PAIRS = [(model.name, baseline.name) for model, baseline in _primary_pairs()]


@dataclass(frozen=True)
class Contrast:
    observed: Floats  # (metrics,)
    replicates: Floats  # (metrics, replicates)
    ace_bias: tuple[float, float]  # the range in which the small-sample bias of the difference in ACE lies
    rarer_class: int

    @classmethod
    def between(cls, first: Scores, second: Scores) -> "Contrast":
        # ACE's bias is `sampling_ace` for a calibrated model, and fades as the true error grows.
        bias = first.sampling_ace - second.sampling_ace
        return cls(
            first.observed - second.observed,
            first.replicates - second.replicates,
            (min(bias, 0), max(bias, 0)),
            min(first.rarer_class, second.rarer_class),
        )

    def __sub__(self, other: "Contrast") -> "Contrast":
        return Contrast(
            self.observed - other.observed,
            self.replicates - other.replicates,
            (self.ace_bias[0] - other.ace_bias[1], self.ace_bias[1] - other.ace_bias[0]),
            min(self.rarer_class, other.rarer_class),
        )

    def p_value(self, metric: str) -> float:
        """Two-sided, from the difference over its bootstrap standard error.

        Counting replicates could give nothing below 2 / replicates, which a large Holm family never passes. The
        standard error rests on the patients of the rarer class, so Student's t takes its degrees of freedom from them.
        """
        index = METRICS.index(metric)
        replicates = self.replicates[index][~np.isnan(self.replicates[index])]
        difference = self.observed[index]
        if len(replicates) < 2 or self.rarer_class < 2 or np.isnan(difference):
            return np.nan
        if metric == "ace":
            difference -= np.clip(difference, *self.ace_bias)
        error = max(replicates.std(ddof=1), 1e-6)  # the refit's tolerance: less than that is no difference
        return float(2 * stdtr(self.rarer_class - 1, -abs(difference) / error))


def _records(contrast: Contrast | None, primary: bool, **keys: str) -> Iterator[Record]:
    summary = interval(contrast.replicates) if contrast else None
    for metric in BETTER:
        index = METRICS.index(metric)
        record: Record = {**keys, "metric": metric, "primary": primary and metric in PRIMARY_METRICS}
        if contrast is None or summary is None or np.isnan(summary[index, 0]):
            yield record | {"note": "one side has no number"}
            continue
        estimate, lower, upper = summary[index]
        yield record | {
            "estimate": estimate,
            "lower": lower,
            "upper": upper,
            "observed": contrast.observed[index],
            "p": contrast.p_value(metric),
            "significant": lower > 0 or upper < 0,
            "dropped": np.isnan(contrast.replicates[index]).sum(),
        }


def _between(first: Scores | None, second: Scores | None) -> Contrast | None:
    return Contrast.between(first, second) if first and second else None


def decay(scores: ScoresByDomain, models: Sequence[str], domains: Domains) -> Iterator[Record]:
    """Each model's later performance minus its own in the ID years."""
    for model in models:
        for domain in domains:
            if domain.role == "ood" and not oracle_of(model):
                contrast = _between(scores[domain].get(model), scores[domains.id].get(model))
                yield from _records(contrast, domain == domains.ood[-1], model=model, years=domain.name)


def pairs(models: Sequence[str]) -> list[tuple[str, str]]:
    """(model, baseline): the primary pairs, each model with count-LR, and a user's own models with each other."""
    fixed = [model for model in models if not oracle_of(model)]
    own = sorted(model for model in fixed if model not in MODELS)
    wanted = [
        *PRIMARY_PAIRS,
        *((model, BASELINE) for model in fixed if model != BASELINE),
        *((model, baseline) for baseline, model in combinations(own, 2)),
    ]
    return [pair for pair in dict.fromkeys(wanted) if set(pair) <= set(fixed)]


def comparisons(scores: ScoresByDomain, models: Sequence[str], domains: Domains) -> Iterator[Record]:
    """Model minus baseline in each year group (absolute), and that difference less its ID value (relative)."""
    for model, baseline in pairs(models):
        gaps = {group: _between(scores[group].get(model), scores[group].get(baseline)) for group in domains.groups}
        at_first = gaps[domains.id]
        for group, gap in gaps.items():
            primary = (model, baseline) in PRIMARY_PAIRS and group == domains.ood[-1]
            keys = {"model": model, "baseline": baseline, "years": group.name}
            yield from _records(gap, primary, kind="absolute", **keys)
            if group != domains.id:
                yield from _records(gap - at_first if gap and at_first else None, primary, kind="relative", **keys)
    for domain, scored in scores.items():
        for model in scored:
            if (refitted := oracle_of(model)) and refitted in models:
                gap = _between(scored[model], scored.get(refitted))
                yield from _records(gap, False, kind="absolute", model=model, baseline=refitted, years=domain.name)


def holm(p: Floats) -> Floats:
    order = np.argsort(p, kind="stable")
    adjusted = np.empty(len(p))
    adjusted[order] = np.minimum(np.maximum.accumulate(p[order] * np.arange(len(p), 0, -1)), 1)
    return adjusted


def with_headlines(table: pd.DataFrame) -> pd.DataFrame:
    """Fill `p_holm` and `headline` of `decay` (one family, and only a loss is a headline) or of `comparisons`."""
    tested = table[table["primary"] & table["p"].notna()]
    families = [family for _, family in tested.groupby("kind")] if "kind" in table else [tested]
    adjusted = pd.Series(np.nan, index=table.index)
    for family in families:
        adjusted.loc[family.index] = holm(family["p"].to_numpy())
    headline = (adjusted < ALPHA) & table["significant"]
    if "kind" not in table:
        headline &= table["estimate"] * table["metric"].map(BETTER).astype(float) < 0
    return table.assign(p_holm=adjusted, headline=headline)
