"""What repairs a model: each later year is predicted by models that were repaired with what was known as it began.

Besides the cohort's columns, rows have `earliest`: the first year that a row can lie in, which differs from `year`
only where years are known in bands.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, stdtr

from ...data.cohort.attrition import enough
from ...data.cohort.domains import Domains
from ...data.cohort.folds import Fold
from ...data.features.counts import Counts, tally
from ...runtime.steps import NoFacts, Step, Work
from ...runtime.store import Artifact
from ...train.catalogue import HEADS
from ...train.heads import logistic
from ...train.heads.fitting import Point
from ...train.outputs import Outputs
from ..names import in_order
from ..scoring.bootstrap import Sample, Scores, Scoring, bootstrap_all, interval, reference_prevalence
from ..scoring.contrasts import ALPHA, Contrast
from ..scoring.means import Mean, freedom
from ..scoring.scorer import BETTER, LOGIT_LIMIT, METRICS, Flags, Floats, limited, losses
from ..tables import Record, Tables, TableStep, table

RECALIBRATIONS = ("none", "intercept", "slope")  # the repairs short of a "refit", from the simplest
RECENT_CLASS = 100  # a recalibration reaches back, year by year, until it has this many rows of each class

Line = tuple[float, float]  # intercept and slope


def later(rows: pd.DataFrame, domains: Domains) -> Flags:
    return np.asarray(np.any([group.holds(rows) for group in domains.ood], axis=0))


def walk(rows: pd.DataFrame, domains: Domains) -> Iterator[tuple[int, Flags, Flags]]:
    """Each later year, its rows, and the rows whose outcome was known before it began."""
    ood, earliest = later(rows, domains), rows["earliest"].to_numpy()
    for year in np.unique(earliest[ood]):
        yield int(year), ood & (earliest == year), rows["label_year"].to_numpy() < year


def roles(rows: pd.DataFrame, domains: Domains) -> tuple[Flags, Flags, str]:
    """The rows that a recalibration may learn from, those that choose among the repairs, and the latter's split.

    Test rows serve only where there are no others.
    """
    ood, split = later(rows, domains), rows["split"].to_numpy()
    unseen = ~Fold(domains.id).train(rows)  # on its own training rows a model looks better than it is
    if (split[ood] == "test").all():
        return unseen, ood, "test"
    name = "validation" if (split[ood] == "validation").any() else "train"
    return unseen & (split != "test"), ood & (split == name), name


def _recent(rows: pd.DataFrame, usable: Flags) -> Flags:
    label, year = rows["label"].to_numpy(bool), rows["year"].to_numpy()
    windows = (usable & (year >= first) for first in np.unique(year[usable])[::-1])
    return next((window for window in windows if enough(label[window], RECENT_CLASS)), usable)


def _lines(logit: Floats, label: Flags, least: int) -> dict[str, Line]:
    lines, logit = dict.fromkeys(RECALIBRATIONS, (0.0, 1.0)), limited(logit)
    if enough(label, least):
        shift = brentq(lambda a: expit(a + logit).mean() - label.mean(), -3 * LOGIT_LIMIT, 3 * LOGIT_LIMIT)
        fitted = logistic.regress(logit[:, None], label, 1e3)  # so weak a penalty matters only on separated classes
        lines |= {"intercept": (shift, 1.0), "slope": (fitted["intercept"][0], fitted["coefficients"][0])}
    return lines


def recalibrated(rows: pd.DataFrame, logit: Floats, domains: Domains, least: int) -> dict[str, Floats]:
    """The logits that each repair short of a refit would have given."""
    label = rows["label"].to_numpy(bool)
    repaired, learners = {repair: logit.copy() for repair in RECALIBRATIONS}, roles(rows, domains)[0]
    for _, during, known in walk(rows, domains):
        window = _recent(rows, learners & known)
        for repair, (intercept, slope) in _lines(logit[window], label[window], least).items():
            if repair != "none":
                repaired[repair][during] = intercept + slope * limited(logit[during])
    return repaired


def simplest_unbeaten(logits: Mapping[str, Floats], label: Flags, subjects: np.ndarray, last: Flags, least: int) -> str:
    """A repair is beaten by a less simple one whose log loss is lower in a paired test, Bonferroni-adjusted.

    All rows together show a lasting change best, but dilute a late one; so the `last` rows are tested as well.
    """
    if not enough(label, least):
        return "none"
    patient, names = pd.factorize(subjects)[0], list(logits)
    every = np.ones(len(label), bool)
    sets = [every, last] if enough(label[last], least) and not last.all() else [every]

    def p_value(repair: str, rival: str, rows: Flags) -> float:
        gain = Mean.of(losses(logits[repair], label) - losses(logits[rival], label), rows, patient)
        return float(stdtr(freedom(patient, rows & label, rows & ~label), -gain.value / max(gain.error, 1e-6)))

    for number, repair in enumerate(names[:-1], 1):
        tests = [p_value(repair, rival, rows) for rival in names[number:] for rows in sets]
        if min(tests) * len(tests) >= ALPHA:
            return repair
    return names[-1]


class Refit(Step[NoFacts]):
    """Each later year's logits, from a head fitted anew on the years just before it.

    The window is as long as the ID years, so that the selected setting still suits it, and so that a refit wins by
    being recent and not by having more rows. A year whose window is too small keeps the original model.
    """

    kind, version = "refit", 2

    rows: pd.DataFrame
    domains: Domains
    original: Floats  # the logits of the head as it was fitted in the ID years
    features: Counts | Outputs
    head: str
    point: Point
    min_rows: int
    seed: int

    def make(self, out: Artifact, work: Work) -> NoFacts:
        (out / "logits.safetensors").write_arrays({"logits": self.logits()})
        return NoFacts()

    def logits(self) -> Floats:
        rows, features, head, logits = self.rows, self.features, HEADS[self.head], self.original.copy()
        label, split, subjects = (rows[column].to_numpy() for column in ("label", "split", "subject_id"))
        first_train, length = Fold(self.domains.id).train(rows), len(self.domains.id.span.each())
        x: Any = features.transform(np.ones(len(rows), bool), features.fit(split == "train", self.min_rows))
        for year, during, known in walk(rows, self.domains):
            window = known & (rows["year"].to_numpy() >= year - length)
            train, validation = (window & (split == name) for name in ("train", "validation"))
            if not enough(label[train]) or not validation.any() or np.array_equal(train, first_train):
                continue
            parts = [x[mask] for mask in (train, validation, during)]
            if isinstance(features, Counts):
                kept = np.flatnonzero(features.common(tally(parts[0], subjects[train]), self.min_rows))
                parts = [part[:, kept] for part in parts]
            try:
                data = (parts[0], label[train]), (parts[1], label[validation])
                weights, _ = next(head.fit(*data, [self.point], self.seed))
            except FloatingPointError:
                continue
            logits[during] = head.predictor(weights)(parts[2])
        return logits


class Repairs(TableStep):
    """One task's `recalibration`, which recommends a repair for each model, and `repairs`, which scores them all."""

    kind, version = "repairs", 3

    rows: pd.DataFrame
    logits: Mapping[str, Floats]
    refits: Mapping[str, Artifact[NoFacts]]  # of the models that have a head
    scoring: Scoring

    def tables(self, work: Work) -> Tables:
        rows, domains, least = self.rows, self.scoring.domains, self.scoring.report.min_class
        task, subjects, label = str(rows["task"].iloc[0]), rows["subject_id"].to_numpy(), rows["label"].to_numpy(bool)
        repaired = {model: recalibrated(rows, self.logits[model], domains, least) for model in in_order(self.logits)}
        for model, refit in self.refits.items():
            repaired[model]["refit"] = (refit / "logits.safetensors").read_arrays()["logits"]

        learners, judges, chosen_on = roles(rows, domains)
        latest, last = _recent(rows, learners), domains.ood[-1].holds(rows)[judges]
        chosen = []
        for model, own in repaired.items():
            judged = {repair: logit[judges] for repair, logit in own.items()}
            recommended = offered = simplest_unbeaten(judged, label[judges], subjects[judges], last, least)
            if recommended == "refit":
                offered = min(RECALIBRATIONS, key=lambda repair: losses(judged[repair], label[judges]).mean())
            intercept, slope = _lines(self.logits[model][latest], label[latest], least)[offered]
            chosen.append({"model": model, "recommended": recommended, "intercept": intercept, "slope": slope})
        note = "" if enough(label[judges], least) else f"too few outcomes in the later {chosen_on} rows"

        names = {(model, repair): f"{repair}/{model}" for model, own in repaired.items() for repair in own}
        samples = []
        for group in domains.ood:  # named as in `Metrics`, so that the draws are the same
            mask = (rows["split"] == "test").to_numpy() & group.holds(rows)
            logits = {name: repaired[model][repair][mask] for (model, repair), name in names.items()}
            samples.append(Sample(f"{task}/{group}", subjects[mask], label[mask], logits, least))
        results = bootstrap_all(f"repairs ({task})", samples, reference_prevalence(rows, domains), self.scoring, work)
        records: list[Record] = []
        for group, scores in zip(domains.ood, results, strict=True):
            for (model, repair), name in names.items():
                if name in scores:
                    keys = {"model": model, "years": group.name, "update": repair}
                    records += (keys | found for found in _gains(scores[name], scores[names[model, "none"]]))
        return {
            "repairs": table("repairs", records, task=task),
            "recalibration": table("recalibration", chosen, task=task, chosen_on=chosen_on, note=note),
        }


def _gains(repaired: Scores, original: Scores) -> Iterator[Record]:
    values, changes = interval(repaired.replicates), interval(Contrast.between(repaired, original).replicates)
    for metric, (value, _, _), (estimate, lower, upper) in zip(METRICS, values, changes, strict=True):
        if metric in BETTER:
            yield {"metric": metric, "value": value, "estimate": estimate, "lower": lower, "upper": upper}
