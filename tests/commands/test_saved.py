"""Saved models: scoring another export, loading through MLflow, and lending their encoder to a later study."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import polars
import pytest
from meds_evaluation.evaluate import evaluate_binary_classification
from scipy.special import expit
from sklearn.metrics import roc_auc_score

import exports
import inline
from ehrshift import api
from ehrshift.data.sources import omop
from ehrshift.errors import InputError
from ehrshift.runtime.store import Place
from ehrshift.runtime.tracking import Tracker
from ehrshift.train.catalogue import MODELS
from ehrshift.train.training import Training
from processes import ehrshift

SAVED = [name for name, model in MODELS.items() if not model.oracle_of]
POINT = ["subject_id", "prediction_time"]
ABSENT = f"data.absent=[visit_occurrence, {', '.join(omop.CLINICAL)}]"


@pytest.fixture(scope="module")
def kept(small_study, tmp_path_factory):
    """What is left when the study's folder is gone."""
    out, kept = tmp_path_factory.mktemp("study"), tmp_path_factory.mktemp("kept")
    tracker = Tracker(f"sqlite:///{kept}/mlflow.db", Place.of(kept / "files"), pytest.fail)
    inline.run(
        {**small_study, "models": SAVED, "tasks": "long_stay"},
        out,
        "grids.gbm={rate: 0.1, leaves: 7}",
        until="metrics",
        tracker=tracker,
    )
    for name in ("models/long_stay", "meds_predictions", "predictions.parquet"):
        shutil.move(out / name, kept)
    shutil.rmtree(out)
    return kept


def trained(kept, model):
    return pd.read_parquet(kept / "predictions.parquet").query("model == @model").sample(frac=1, random_state=0)


@pytest.mark.parametrize("model", SAVED)
def test_predict_reproduces_the_study(model, kept, hospital):
    rows = trained(kept, model)
    scored = api.predict(kept / "long_stay" / model, hospital, rows, overrides=["resources.shards=3"], quiet=True)
    assert (scored[POINT].to_numpy() == rows[POINT].to_numpy()).all()
    np.testing.assert_allclose(scored.probability, rows.probability, rtol=0, atol=1e-5)
    assert rows.probability.nunique() > 5


@pytest.mark.slow
def test_the_command_writes_representations_on_ray(kept, hospital, tmp_path):
    rows = trained(kept, "clmbr_gru_lr")[:50]
    rows[POINT].to_csv(tmp_path / "at.csv", index=False)
    program = "from ehrshift import api, cli; api.SMALL = 0; cli.main()"
    arguments = [
        "predict",
        kept / "long_stay/clmbr_gru_lr",
        "--data",
        hospital,
        "--at",
        "at.csv",
        "--out",
        "risk.parquet",
    ]
    subprocess.run([sys.executable, "-c", program, *arguments, "--representations"], cwd=tmp_path, check=True)

    scored, head = (
        pd.read_parquet(tmp_path / "risk.parquet"),
        Place.of(kept / "long_stay/clmbr_gru_lr/head.safetensors").read_arrays(),
    )
    np.testing.assert_allclose(
        expit(np.stack(scored.representation) @ head["coefficients"] + head["intercept"]), rows.probability, atol=1e-5
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["at.csv", "risk.parquet"]
    refused = ehrshift(tmp_path, *map(str, arguments[:-1]), "at.csv")
    assert (refused.returncode, "would overwrite" in refused.stderr) == (2, True)


@pytest.mark.parametrize("model", ["count_lr", "clmbr_transformer_lr", "ete_gru"])
def test_unknown_codes_unknown_patients_and_empty_histories(model, kept, hospital, tmp_path):
    common = pd.read_parquet(hospital / "drug_exposure.parquet").drug_concept_id.mode()[0]
    drugs = [f"{person},{concept},2018-01-01 10:00" for person, concept in ((2, common), (3, 777), (4, 888), (5, 999))]
    folder = exports.omop(
        tmp_path / "x",
        person=[f"{n},1950,1,1,8532" for n in range(1, 6)],
        drug_exposure=drugs,
        concept_ancestor=[f"999,{common}"],
    )
    at = pd.DataFrame({"subject_id": [9, 1, 2, 3, 4, 5, 2], "prediction_time": pd.Timestamp("2018-01-01 12:00")})

    scored = api.predict(kept / "long_stay" / model, folder, at, tmp_path / "risk.csv", overrides=[ABSENT], quiet=True)

    assert list(scored.status) == ["unknown patient", "no history", *["scored"] * 5]
    stranger, empty, known, unknown, other_unknown, child_of_known, again = scored.probability
    assert np.isnan(stranger)
    assert 0 < empty < 1
    assert unknown == other_unknown != known == again
    assert child_of_known == pytest.approx(empty if model == "count_lr" else known, abs=1e-6)
    assert pd.read_csv(tmp_path / "risk.csv").probability[1] == pytest.approx(empty)


def test_the_recalibration_is_an_option(kept, hospital, tmp_path):
    model = shutil.copytree(kept / "long_stay/count_lr", tmp_path / "model")
    manifest = json.loads((model / "manifest.json").read_text())
    manifest["facts"]["recalibration"] |= {"intercept": -1.0, "slope": 0.5}
    (model / "manifest.json").write_text(json.dumps(manifest))
    rows = trained(kept, "count_lr")[:9]
    for recalibrate, expected in ((False, rows.logit), (True, rows.logit / 2 - 1)):
        np.testing.assert_allclose(
            api.predict(model, hospital, rows, recalibrate=recalibrate, quiet=True).logit, expected
        )

    (model / "manifest.json").write_text(json.dumps({**manifest, "version": 99}))
    with pytest.raises(InputError, match="needs a later ehrshift"):
        api.predict(model, hospital, rows)


def test_an_export_of_another_format_is_refused(kept, tmp_path):
    at = pd.DataFrame({"subject_id": [1], "prediction_time": ["2018-01-02"]})
    with pytest.raises(InputError, match="codes of OMOP data"):
        api.predict(kept / "long_stay/count_lr", exports.meds(tmp_path / "x", [(1, "2018-01-01", "A")]), at, quiet=True)


@pytest.mark.slow
def test_a_logged_model_loads_in_another_process(kept, hospital, tmp_path):
    rows = trained(kept, "clmbr_gru_lr")[:20]
    rows[POINT].assign(data=str(hospital)).to_parquet(tmp_path / "at.parquet")
    program = f"""if True:
        import mlflow, pandas
        mlflow.set_tracking_uri("sqlite:///{kept}/mlflow.db")
        runs = mlflow.search_runs(experiment_names=["ehrshift"], filter_string="tags.logged_model = 'model'")
        assert len(runs) == {len(SAVED)}
        model = mlflow.pyfunc.load_model(f"runs:/{{runs.set_index('tags.model').run_id['clmbr_gru_lr']}}/model")
        model.predict(pandas.read_parquet("at.parquet")).to_parquet("risk.parquet")
    """
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    np.testing.assert_allclose(pd.read_parquet(tmp_path / "risk.parquet").probability, rows.probability, atol=1e-5)


def test_meds_evaluation_accepts_the_exported_predictions(kept):
    theirs = evaluate_binary_classification(polars.read_parquet(kept / "meds_predictions/long_stay/ete_gru.parquet"))
    rows = trained(kept, "ete_gru").query("split == 'test'")
    assert theirs["samples_equally_weighted"]["roc_auc_score"] == pytest.approx(
        roc_auc_score(rows.label, rows.logit), abs=1e-4
    )


@pytest.fixture
def later(kept, small_study, tmp_path):
    study = {
        **small_study,
        "models": ["clmbr_gru_lr", "ete_gru"],
        "grids": {"gru": {"width": 20, "rate": 1e-7}, "lr": small_study["grids"]["lr"]},
    }
    return lambda *overrides: inline.run(
        study, tmp_path, f"pretraining.reuse.gru={kept}/long_stay/clmbr_gru_lr", *overrides, until="metrics"
    )


@pytest.mark.slow
def test_a_later_study_reuses_an_encoder_frozen_and_as_a_start(later, kept, hospital, tmp_path):
    run = later("ete.start=pretrained", "features.min_patients=50")
    trainings = [trial for trial in run.backend.trials if isinstance(trial, Training)]
    assert ["label" in trial.train for trial in trainings] == [True, True], "nothing is pretrained"
    pretrained = Place.of(kept / "long_stay/clmbr_gru_lr/weights.safetensors").read_arrays()
    for name, weights in (run.job(trainings[0]).out / "weights.safetensors").read_arrays().items():
        assert not name.startswith("encoder.") or np.allclose(weights, pretrained[name], atol=1e-4)
    frozen = trained(tmp_path, "clmbr_gru_lr").query("task == 'long_stay'").sort_values(POINT)
    np.testing.assert_allclose(frozen.logit, trained(kept, "clmbr_gru_lr").sort_values(POINT).logit, atol=1e-5)

    rows = trained(tmp_path, "ete_gru").query("task == 'readmission'")
    np.testing.assert_allclose(
        api.predict(tmp_path / "models/readmission/ete_gru", hospital, rows, quiet=True).logit, rows.logit, atol=1e-5
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("seed=1", "has seen this study's test patients"),
        ("years={id: 2009-2012, ood: 2013-2021}", "has seen records up to 2014"),
        ("data.codes=source", "pretrained with data.codes: standard"),
        ("pretraining.reuse.transformer=.", "is not a saved model"),
    ],
)
def test_an_encoder_that_saw_what_is_tested_is_refused(change, message, later, tmp_path):
    with pytest.raises(InputError, match=message):
        later(change)
    assert not (tmp_path / "store").exists()
