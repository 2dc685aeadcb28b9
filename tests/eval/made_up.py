"""Made-up cohorts and predictions whose true risks are known."""

import numpy as np
import pandas as pd
from scipy.special import expit

from ehrshift import study as studies
from ehrshift.data.cohort.domains import Domains
from ehrshift.data.cohort.years import Span, Years
from ehrshift.eval.names import oracle_of
from ehrshift.eval.results import combine
from ehrshift.eval.scoring.bootstrap import Scoring
from ehrshift.eval.scoring.measure import Metrics
from ehrshift.eval.thresholds import ReportSettings
from ehrshift.runtime.steps import Work

YEARS = Years(Span(2009, 2012), (Span(2013, 2016), Span(2017, 2021)))
DOMAINS = Domains.of(YEARS)


def cohort(size, models=("count_lr",), *, task="mortality", seed=0, drift=0.0, base=-1.5, years=None):
    """Rows and logits. In the last year group, `drift` adds noise and an offset to the count models' logits."""
    rng = np.random.default_rng(seed)
    patient = rng.integers(size * 2 // 3, size=size)
    year = rng.choice(np.arange(2009, 2022) if years is None else years, size)
    truth = base + 1.5 * rng.normal(size=size)
    time = pd.to_datetime(pd.DataFrame({"year": year, "month": 6, "day": 1}))
    rows = pd.DataFrame(
        {
            "subject_id": 7_000_000_000 + patient,
            "task": task,
            "prediction_time": time,
            "label": rng.random(size) < expit(truth),
            "label_time": time,
            "split": np.select([patient % 20 < 14, patient % 20 < 17], ["train", "validation"], "test"),
            "year": year,
            "age": rng.uniform(18, 95, size),
            "sex": rng.choice(["female", "male"], size),
            "race": rng.choice(["White", "Black", "Asian", "unknown"], size, p=[0.6, 0.25, 0.14, 0.01]),
            "ethnicity": rng.choice(["Not Hispanic", "Hispanic"], size, p=[0.8, 0.2]),
        }
    )
    logits = {}
    for model in models:
        noise = np.random.default_rng([seed, *model.encode()]).normal(size=(2, size))
        logit = truth + (0.3 if "clmbr" in model else 0.6) * noise[0]
        if oracle_of(model):
            logit[year <= 2012] = np.nan
        elif model.startswith("count"):
            logit += drift * (year >= 2017) * (1 + 2 * noise[1])
        logits[model] = logit
    return rows, logits


def results(rows, logits, years=YEARS, replicates=100, single_years=True, min_cell=11):
    scoring = Scoring(Domains.of(years, single_years), replicates, 0, ReportSettings(min_cell))
    return combine([Metrics(rows, logits, scoring).tables(Work())])


def study(tasks=("mortality",)):
    settings = {
        "data": {"path": "/secret/export"},
        "tasks": list(tasks),
        "years": {"id": YEARS.id, "ood": YEARS.ood},
        "pretraining": {"epochs": 7},
        "ete": {"epochs": 5},
        "grids": {"gbm": {"leaves": [7, 31]}},
    }
    return studies.build(settings).sized(2000).described()


def run_tables(tasks=("mortality",), size=10_000):
    """The tables that the earlier stages of a run add to those of the evaluation."""
    rng = np.random.default_rng(0)
    points = [("grid", 2000)] * 4 + [("size", 500), ("size", 2000), ("untrained", 0)]
    probes = [
        (encoder, kind, '{"rate": 0.01}', patients, loss, task, str(group), loss + rng.normal(0.2, 0.004), 1 - loss)
        for encoder in ("gru", "transformer")
        for (kind, patients), loss in zip(points, rng.uniform(0.2, 0.23, len(points)), strict=True)
        for task in tasks
        for group in YEARS.groups
    ]
    attrition = [("all", "visits", 0, size + 403), ("all", "under 18", 400, size + 3), ("all", "no end", 3, size)]
    tables = {
        "attrition": ("task rule removed left", attrition + [(task, "candidate rows", 0, size) for task in tasks]),
        "accounting": (
            "table outcome reason rows",
            [("person", "read", "", 6004), ("person", "kept", "", 6000), ("person", "dropped", "a second row", 4)],
        ),
        "availability": ("rule events", [("billing", 12_345), ("undated", 7)]),
        "suspects": (
            "task code name window rows events patients sensitivity precision auroc",
            [(tasks[0], "Z51.5", "Palliative care", "days 1-7", 200, 197, 150, 0.5, 0.985, 0.75)],
        ),
        "trials": (
            "model task stage years settings validation_loss base_rate_loss epochs status selected edge note",
            [
                ("clmbr_gru", "", "pretraining", "2009-2012", '{"rate": 0.01}', 0.2, 0.3, 7, "ok", True, "", ""),
                ("count_lr", tasks[0], "head", "2009-2012", '{"c": 0.1}', 0.4, None, None, "ok", True, "c=0.1", ""),
                ("ete_gru", tasks[0], "ete", "2009-2012", "{}", None, None, 1, "failed", False, "", "lost /secret/x"),
            ],
        ),
        "probes": ("encoder kind settings pretraining_patients pretraining_loss task years log_loss auroc", probes),
        "notes": ("text", [("The width was chosen from the size of /secret/export, as 64.",)]),
    }
    return {name: pd.DataFrame(rows, columns=columns.split()) for name, (columns, rows) in tables.items()}
