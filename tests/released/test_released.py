"""What 0.1.0 stored still opens.

The archive holds a synthetic export, a study file and the results folder that 0.1.0 made of them, less most of its
cache. The export is from `ehrshift simulate --patients 800 --days 5 --codes 2 --prevalence 4 --format parquet`.
"""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient

import inline
from ehrshift import api, study
from ehrshift.runtime.store import Place
from ehrshift.runtime.tracking import Tracker

MODELS = ["count_lr", "count_gbm", "clmbr_gru_lr", "clmbr_transformer_lr", "ete_gru"]
pytestmark = pytest.mark.filterwarnings("ignore::ehrshift.errors.PredictionWarning")  # so small a study knows few codes


@pytest.fixture
def home(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("0.1.0.tar.xz"), tmp_path, filter="tar")
    return tmp_path


def settings(home):
    return study.load(Place.of(home / "study.yaml")).plain()


def scores_as_before(model, folder, home, predictions):
    rows = predictions.query("model == @model")
    np.testing.assert_allclose(api.predict(folder, home / "export", rows, quiet=True).logit, rows.logit, atol=1e-5)
    assert rows.logit.nunique() > 1


@pytest.mark.parametrize("model", MODELS)
def test_a_saved_model_scores_as_it_did(model, home):
    predictions = pd.read_parquet(home / "results/predictions.parquet")
    scores_as_before(model, home / "results/models/long_stay" / model, home, predictions)


def test_its_predictions_can_be_evaluated_and_its_study_read(home):
    found = api.evaluate(
        home / "results/predictions.parquet", "2009-2015", "2016-2021", home / "again", quiet=True,
        overrides=["bootstrap=20", "report.min_cell=10"],
    )  # fmt: skip
    keys, before = ["model", "years", "metric"], pd.read_csv(home / "results/metrics.csv")
    np.testing.assert_allclose(found.metrics.sort_values(keys).estimate, before.sort_values(keys).estimate)
    assert study.load(Place.of(home / "results/resolved.yaml")).models == tuple(MODELS)


@pytest.mark.slow
def test_running_again_loses_no_file_model_or_run(home):
    out = home / "results"
    predictions, client = pd.read_parquet(out / "predictions.parquet"), MlflowClient(f"sqlite:///{out}/mlflow.db")
    experiment = client.get_experiment_by_name("ehrshift").experiment_id
    before = {run.info.run_id: run.data.tags for run in client.search_runs([experiment])}
    (out / "models/notes.txt").write_text("mine")

    tracker = Tracker.for_results(Place.of(out), pytest.fail)
    inline.run(settings(home), out, tracker=tracker)
    tracker.close("FINISHED")

    assert (out / "models/notes.txt").read_text() == "mine"
    assert before.keys() < {run.info.run_id for run in client.search_runs([experiment])}
    assert {path.name for path in (out / "models/long_stay").iterdir()} == set(MODELS)
    (final,) = (key for key, tags in before.items() if (tags["stage"], tags.get("model")) == ("final", "ete_gru"))
    scores_as_before("ete_gru", client.download_artifacts(final, "model/data/saved", str(home)), home, predictions)


def test_its_encoder_serves_a_new_study(home):
    reuse = f"pretraining.reuse.gru={home}/results/models/long_stay/clmbr_gru_lr"
    run = inline.run(settings(home), home / "later", reuse, "models=clmbr_gru_lr", until="predictions")
    assert len(run.backend.trials) == 1, "the head alone is fitted"
    before, after = (pd.read_parquet(home / f"{out}/predictions.parquet") for out in ("results", "later"))
    both = before.merge(after, on=["subject_id", "prediction_time", "model"])
    assert len(both) == len(after) > 500
    np.testing.assert_allclose(both.logit_x, both.logit_y, atol=1e-2)
