"""The back-test of updates: each later year is predicted by models updated with what was known when it began.

Besides the cohort's columns, rows have `earliest`: the first year that a row can lie in, which differs from `year`
only where years are known in bands.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, stdtr

from ...data.cohort.attrition import enough, learnable
from ...data.cohort.years import Years
from ...train.heads import logistic
from ..jobs import Runner, serial
from ..names import in_order
from ..scoring.bootstrap import Sample, bootstrap_all, interval, prevalence_of
from ..scoring.contrasts import ALPHA, Contrast
from ..scoring.means import Mean, freedom
from ..scoring.scorer import BETTER, LOGIT_LIMIT, METRICS, Flags, Floats, limited, losses
from ..tables import Record, table
from ..thresholds import DEFAULT, ReportSettings

UPDATES = ("none", "intercept", "slope", "refit")  # from the simplest
RECENT_CLASS = 100  # a recalibration reaches back, year by year, until it has this many rows of each class

Line = tuple[float, float]  # intercept and slope


def later(rows: pd.DataFrame, years: Years) -> Flags:
    return np.asarray(np.any([group.holds(rows["year"]) for group in years.ood], axis=0))


def walk(rows: pd.DataFrame, years: Years) -> Iterator[tuple[int, Flags, Flags]]:
    """Each later year, its rows, and the rows whose outcome was known before it began."""
    ood, earliest = later(rows, years), rows["earliest"].to_numpy()
    for year in np.unique(earliest[ood]):
        yield int(year), ood & (earliest == year), rows["label_year"].to_numpy() < year


def roles(rows: pd.DataFrame, years: Years) -> tuple[Flags, Flags, str]:
    """The rows that a recalibration may learn from, those that choose among the updates, and the latter's split.

    Test rows serve only where there are no others.
    """
    ood, split = later(rows, years), rows["split"].to_numpy()
    unseen = ~learnable(rows, years.id, "train")  # on its own training rows a model looks better than it is
    if (split[ood] == "test").all():
        return unseen, ood, "test"
    name = "validation" if (split[ood] == "validation").any() else "train"
    return unseen & (split != "test"), ood & (split == name), name


def _recent(rows: pd.DataFrame, usable: Flags) -> Flags:
    label, year = rows["label"].to_numpy(bool), rows["year"].to_numpy()
    windows = (usable & (year >= first) for first in np.unique(year[usable])[::-1])
    return next((window for window in windows if enough(label[window], RECENT_CLASS)), usable)


def _lines(logit: Floats, label: Flags, least: int) -> dict[str, Line]:
    lines, logit = dict.fromkeys(UPDATES[:3], (0.0, 1.0)), limited(logit)
    if enough(label, least):
        shift = brentq(lambda a: expit(a + logit).mean() - label.mean(), -3 * LOGIT_LIMIT, 3 * LOGIT_LIMIT)
        (fitted,) = logistic.path(logit[:, None], label, [1e3])  # so weak a penalty matters only on separated classes
        lines |= {"intercept": (shift, 1.0), "slope": (fitted["intercept"][0], fitted["coefficients"][0])}
    return lines


def recalibrated(rows: pd.DataFrame, logit: Floats, years: Years, least: int = DEFAULT.min_class) -> dict[str, Floats]:
    """The logits that each update short of a refit would have given."""
    label = rows["label"].to_numpy(bool)
    updated, learners = {update: logit.copy() for update in UPDATES[:3]}, roles(rows, years)[0]
    for _, during, known in walk(rows, years):
        window = _recent(rows, learners & known)
        for update, (intercept, slope) in _lines(logit[window], label[window], least).items():
            if update != "none":
                updated[update][during] = intercept + slope * limited(logit[during])
    return updated


def simplest_unbeaten(
    logits: Mapping[str, Floats], label: Flags, subjects: np.ndarray, last: Flags, least: int = DEFAULT.min_class
) -> str:
    """An update is beaten by a less simple one whose log loss is lower in a paired test, Bonferroni-adjusted.

    All rows together show a lasting change best, but dilute a late one; so the `last` rows are tested as well.
    """
    if not enough(label, least):
        return "none"
    patient, names = pd.factorize(subjects)[0], list(logits)
    sets = [np.ones(len(label), bool)] + [last] * (enough(label[last], least) and not last.all())

    def p_value(update: str, rival: str, rows: Flags) -> float:
        gain = Mean.of(losses(logits[update], label) - losses(logits[rival], label), rows, patient)
        return float(stdtr(freedom(patient, rows & label, rows & ~label), -gain.value / max(gain.error, 1e-6)))

    for number, update in enumerate(names[:-1], 1):
        tests = [p_value(update, rival, rows) for rival in names[number:] for rows in sets]
        if min(tests) * len(tests) >= ALPHA:
            return update
    return names[-1]


def back_test(
    rows: pd.DataFrame,
    logits: Mapping[str, Floats],
    refits: Mapping[str, Floats],
    years: Years,
    *,
    replicates: int,
    seed: int,
    report: ReportSettings = DEFAULT,
    run: Runner = serial,
) -> dict[str, pd.DataFrame]:
    """The tables `repairs` and `recalibration` of one task. `refits` are walked forward already, for some models."""
    task, test = str(rows["task"].iloc[0]), (rows["split"] == "test").to_numpy()
    subjects, year, label = rows["subject_id"].to_numpy(), rows["year"].to_numpy(), rows["label"].to_numpy(bool)
    learners, judges, chosen_on = roles(rows, years)
    latest, last, least = _recent(rows, learners), years.ood[-1].holds(year[judges]), report.min_class
    updated: dict[str, dict[str, Floats]] = {}
    advice: list[Record] = []
    for model in in_order(logits):
        own = recalibrated(rows, logits[model], years, least) | ({"refit": refits[model]} if model in refits else {})
        judged = {update: logit[judges] for update, logit in own.items()}
        recommended = offered = simplest_unbeaten(judged, label[judges], subjects[judges], last, least)
        if recommended == "refit":
            offered = min(UPDATES[:3], key=lambda update: losses(judged[update], label[judges]).mean())
        intercept, slope = _lines(logits[model][latest], label[latest], least)[offered]
        note = "" if enough(label[judges], least) else f"too few outcomes in the later {chosen_on} rows"
        advice.append(
            {"model": model, "recommended": recommended, "intercept": intercept, "slope": slope, "note": note}
        )
        updated[model] = own

    samples = []
    for group in years.ood:  # named as in `evaluate`, so that the draws are the same
        mask = test & group.holds(year)
        chosen = {f"{update}/{model}": logit[mask] for model, own in updated.items() for update, logit in own.items()}
        samples.append(Sample(f"{task}/{group}", subjects[mask], label[mask], chosen, least))
    prevalence = prevalence_of(label[test & years.id.holds(year)])
    records: list[Record] = []
    for group, scores in zip(years.ood, bootstrap_all(samples, prevalence, replicates, seed, run), strict=True):
        for key, score in scores.items():
            update, _, model = key.partition("/")
            values, changes = (
                interval(each.replicates) for each in (score, Contrast.between(score, scores[f"none/{model}"]))
            )
            for metric in BETTER:
                value, (estimate, lower, upper) = values[METRICS.index(metric), 0], changes[METRICS.index(metric)]
                keys = {"model": model, "years": str(group), "update": update, "metric": metric}
                records.append(keys | {"value": value, "estimate": estimate, "lower": lower, "upper": upper})
    return {
        "repairs": table("repairs", records, task=task),
        "recalibration": table("recalibration", advice, task=task, chosen_on=chosen_on),
    }
