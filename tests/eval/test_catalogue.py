"""A metric is one file and one line."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from eval.made_up import cohort
from scipy.special import expit
from sklearn.metrics import brier_score_loss

from ehrshift import api

pytestmark = pytest.mark.slow

BRIER = """
import numpy as np
from scipy.special import expit

def score(logit, label, weight):
    return np.average((expit(logit) - label) ** 2, weights=weight)
"""
CARELESS_LOSS = """
import numpy as np

def score(logit, label, weight):
    logit[label] *= -1
    return np.average(np.logaddexp(0, logit), weights=weight)
"""
# In a new process, since the scorer reads the definitions once, when it is imported.
PROGRAM = """
from ehrshift.eval import scoring
from ehrshift.eval.scoring.definitions import DEFINITIONS, Metric

scoring.__path__.append({folder!r})
DEFINITIONS["brier"] = Metric("Brier score", better=-1, module="brier")
DEFINITIONS["own_loss"] = Metric("Own loss", module="own_loss")

from ehrshift import api

api.evaluate(*{arguments!r}, **{options!r})
"""


def test_a_new_file_and_a_line_put_a_metric_in_every_result_even_of_a_finished_run(tmp_path):
    rows, logits = cohort(1500, ("a", "b"), years=[2011, 2012])
    rows = rows[["subject_id", "prediction_time", "label"]].drop_duplicates(["subject_id", "prediction_time"])
    file = pd.concat(rows.assign(model=model, logit=logit[rows.index]) for model, logit in logits.items())
    file.to_parquet(tmp_path / "p.parquet")
    arguments = (str(tmp_path / "p.parquet"), 2011, [2012], str(tmp_path / "out"))
    options = {"horizon": 1, "overrides": ["bootstrap=50"], "quiet": True}
    before = api.evaluate(*arguments, **options).metrics

    (tmp_path / "brier.py").write_text(BRIER)
    (tmp_path / "own_loss.py").write_text(CARELESS_LOSS)
    program = PROGRAM.format(folder=str(tmp_path), arguments=arguments, options=options)
    subprocess.run([sys.executable, "-c", program], check=True)

    metrics = pd.read_csv(tmp_path / "out/metrics.csv").set_index(["metric", "model", "years"])
    numbers = metrics[["estimate", "lower", "upper", "observed"]]
    later = file.query("model == 'a' and prediction_time >= '2012-01-01'")
    brier = numbers.loc["brier", "a", 2012]
    assert brier.observed == pytest.approx(brier_score_loss(later.label, expit(later.logit)))
    assert brier.lower < brier.observed < brier.upper
    np.testing.assert_allclose(numbers.loc["own_loss"], numbers.loc["log_loss"], err_msg="the same draws")
    np.testing.assert_allclose(numbers.drop(["brier", "own_loss"], level="metric"), before[numbers.columns])
    for name in ("comparisons", "decay", "repairs"):
        compared = pd.read_csv(tmp_path / f"out/{name}.csv").dropna(subset="estimate")
        assert set(compared.metric) - set(before.metric) == {"brier"}, "only it has a better direction"
    assert "Brier score" in (tmp_path / "out/report.html").read_text()
