"""Made-up cohorts and predictions whose true risks are known."""

import numpy as np
import pandas as pd
from scipy.special import expit

from ehrshift.data.years import Span, Years
from ehrshift.eval.evaluate import evaluate
from ehrshift.eval.names import oracle_of

YEARS = Years(Span(2009, 2012), (Span(2013, 2016), Span(2017, 2021)))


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


def results(rows, logits, years=YEARS, replicates=100, seed=0, single_years=True, **more):
    return evaluate(rows, logits, years, replicates=replicates, seed=seed, single_years=single_years, **more)
