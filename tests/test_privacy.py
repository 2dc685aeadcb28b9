"""What leaves the store names no rare text, and gives no hidden count away."""

import base64
import json
import re
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import exports
import inline
from ehrshift import api
from ehrshift.data.cohort.folds import split_of
from ehrshift.runtime.store import Place
from ehrshift.runtime.tracking import Tracker

pytestmark = pytest.mark.slow

PATIENTS, OWN = 2400, "MEDICATION//own supply, per wife JANE ROE 555-0142"
RARE = ["JANE ROE", "SECRET", "OF20", "4242.25"]  # OF20 marks what twenty patients have


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """Nothing foretells death. Of the validation patients of 2014, 8 die."""
    rng, subject = np.random.default_rng(0), np.arange(PATIENTS)
    year, split = np.array([2013, 2013, 2014, 2015])[subject % 4], split_of(subject, 0)
    dies, judges = rng.random(PATIENTS) < 0.4, np.flatnonzero((year == 2014) & (split == "validation"))
    dies[judges] = np.arange(len(judges)) < 8
    learners = np.flatnonzero((year == 2013) & (split == "train"))
    one, twenty = learners[0], learners[1:21]

    rows = []
    for n in subject:
        day = f"{year[n]}-03-{1 + n % 20:02}"
        rows += [
            (n, "1950-01-01", "MEDS_BIRTH"),
            (n, None, "GENDER//" + ("SECRET sex" if n == one else "FM"[n % 3 % 2])),
            (n, None, "RACE//" + ("SECRET race" if n == one else "race OF20" if n in twenty else "AB"[n % 5 % 2])),
            (n, None, "ETHNICITY//" + ("SECRET people" if n == one else "CD"[n % 7 % 2])),
            (n, f"{year[n]}-02-01 10:00", f"DRUG//{rng.integers(5)}"),
            (n, f"{day} 09:00", "HOSPITAL_ADMISSION"),
            (n, f"{day} 10:00", "CULTURE", None, "SECRET result" if n == one else "OF20" if n in twenty else "high"),
            (n, f"{year[n]}-03-25 10:00", "HOSPITAL_DISCHARGE//" + ("DIED" if dies[n] else "HOME")),
        ]
    rows += [(one, "2013-02-02 10:00", code) for code in (OWN, "NOTE//SECRET prefix//x")]
    rows += [(one, "2013-02-02 10:00", code, 4242.25) for code in ("LONE", "CULTURE")]
    rows += [(n, "2013-02-02 10:00", "TRIAL OF20", 1.0) for n in twenty]
    rows += [(n, "2015-02-02 10:00", "NEW OF20") for n in np.flatnonzero((year == 2015) & dies)[:20]]
    rows += [(0, "2016-06-01 09:00", "HOSPITAL_ADMISSION"), (0, "2016-06-09 09:00", "HOSPITAL_DISCHARGE//HOME")]
    folder = exports.meds(tmp_path_factory.mktemp("planted"), rows, extra=["text_value"])
    codes = [
        (OWN, "SECRET description", ["ANALGESIC", "SECRET parent"]),
        ("TRIAL OF20", "described OF20", ["parent OF20"]),
        ("DRUG//0", "Aspirin", ["ANALGESIC"]),
    ]
    (folder / "metadata").mkdir()
    pd.DataFrame(codes, columns=["code", "description", "parent_codes"]).to_parquet(folder / "metadata/codes.parquet")
    return folder


def run_study(export, out, *overrides, until="report"):
    study = {
        "data": {"path": export},
        "years": {"id": 2013, "ood": "2014-2015"},
        "tasks": "mortality",
        "models": ["count_lr", "count_lr_oracle", "clmbr_gru_lr", "ete_gru"],
        "bootstrap": 20,
        "features": {"min_rows": 1, "min_patients": 1},
        "pretraining": {"epochs": 1, "batch_days": 2000, "probes": False},
        "ete": {"epochs": 1, "batch_days": 2000},
        "grids": {"gru": {"width": 8, "rate": 0.01}, "lr": {"c": 1e-9}},
    }
    tracker = Tracker(f"sqlite:///{out}/mlflow.db", Place.of(out / "mlflow-files"), pytest.fail)
    inline.run(study, out, *overrides, tracker=tracker, until=until)
    return out


@pytest.fixture(scope="module")
def strict(export, tmp_path_factory):
    return run_study(export, tmp_path_factory.mktemp("strict"), "report.min_cell=30")


def text_of(path):
    if path.suffix == ".parquet":
        return str(pq.read_table(path).to_pydict())
    if path.suffix == ".db":
        with closing(sqlite3.connect(path)) as database:
            return "\n".join(database.iterdump())
    text, image = path.read_text(errors="replace"), r"base64,([^\"]+)"
    return re.sub(image, lambda match: base64.b64decode(match[1]).decode(errors="replace"), text)


def leaving(out):
    """The text of every file that may leave the hospital."""
    patterns = ("report.html", "figures/*", "models/**/*", "mlflow.db", "mlflow-files/**/*")
    return {path: text_of(path) for pattern in patterns for path in out.glob(pattern) if path.is_file()}


def exposed(out):
    return sorted({(path.name, rare) for path, text in leaving(out).items() for rare in RARE if rare in text})


def assert_predict_reproduces(out, export, model):
    rows = pd.read_parquet(out / "predictions.parquet").query("model == @model")
    scored = api.predict(out / "models/mortality" / model, export, rows, quiet=True)
    np.testing.assert_allclose(scored.logit, rows.logit, rtol=0, atol=1e-6)


def test_no_rare_text_leaves_the_store(strict, export):
    assert exposed(strict) == []
    logged = {path.name: text for path, text in leaving(strict).items() if "mlflow-files" in path.parts}
    assert "ANALGESIC" in logged["links.parquet"]
    assert "ANALGESIC" in logged["vocabulary.parquet"]
    assert_predict_reproduces(strict, export, "ete_gru")


def test_an_export_that_cannot_give_rare_codes_their_ancestors_is_pointed_out(strict, tmp_path):
    bare = exports.meds(tmp_path / "x", [(1, "2015-01-01 10:00", "DRUG//0")])
    at = pd.DataFrame({"subject_id": [1], "prediction_time": "2016-01-01"})
    with pytest.warns(Warning, match="its rare codes get no ancestors"):
        api.predict(strict / "models/mortality/ete_gru", bare, at, quiet=True)


def test_an_encoder_with_rare_text_is_saved_again_without_it(export, tmp_path):
    lax = run_study(export, tmp_path / "lax", "report.min_cell=1", "models=clmbr_gru_lr", until="metrics")
    assert {rare for _, rare in exposed(lax)} == set(RARE), "the search finds what is there"
    old = shutil.copytree(lax / "models/mortality/clmbr_gru_lr", tmp_path / "old")
    manifest = json.loads((old / "manifest.json").read_text())
    del manifest["facts"]["min_cell"]  # as the first release saved it
    (old / "manifest.json").write_text(json.dumps(manifest))

    settings = ["report.min_cell=30", f"pretraining.reuse.gru={old}", "models=clmbr_gru_lr", "grids.lr.c=1"]
    again = run_study(export, tmp_path / "again", *settings, until="metrics")
    assert exposed(again) == []
    assert_predict_reproduces(again, export, "clmbr_gru_lr")


def counts_of(out, years, split):
    cell = pd.read_csv(out / "characteristics.csv").query("years == @years and level == @split")
    return cell.rows.item(), cell.events.item()


def deaths_from(loss, rows, risk):
    """The attack: a model that gives everyone one risk has a loss that is linear in the deaths."""
    return rows * (loss + np.log1p(-risk)) / (np.log1p(-risk) - np.log(risk))


def shared(out, name):
    (path,) = out.glob(f"mlflow-files/**/tables/{name}.csv")
    return pd.read_csv(path, dtype={"years": str})


def logged(out):
    query = "SELECT name, key, step, value FROM metrics JOIN runs USING (run_uuid)"
    with closing(sqlite3.connect(out / "mlflow.db")) as database:
        return pd.read_sql(query, database)


def test_an_oracle_s_loss_gives_the_hidden_deaths_only_in_the_hospital_s_own_table(strict):
    (rows, _), (learners, deaths) = (counts_of(strict, "2014", split) for split in ("validation", "train"))
    oracle = "model == 'count_lr_oracle' and years == '2014'"
    loss = pd.read_csv(strict / "trials.csv", dtype={"years": str}).query(oracle).validation_loss.item()
    assert deaths_from(loss, rows, deaths / learners) == pytest.approx(8, abs=0.01)

    assert shared(strict, "characteristics").query("years == '2014' and level == 'validation'").events.isna().all()
    assert shared(strict, "trials").query(oracle).validation_loss.isna().all()
    assert f"{loss:.4f}" not in (strict / "report.html").read_text()
    assert logged(strict).query("name == 'count_lr_oracle mortality 2014: grid'").empty


def test_mlflow_has_the_losses_of_trials_whose_counts_are_shown(strict):
    trials = pd.read_csv(strict / "trials.csv").query("model in ('count_lr', 'ete_gru')")
    best = logged(strict).query("key == 'best_validation_loss' and name.str.match('(count_lr|ete_gru) mortality')")
    assert sorted(best.value) == pytest.approx(sorted(trials.validation_loss.round(4)), abs=1e-9)


def test_a_flat_oracle_s_scores_do_not_give_the_deaths_that_hide_the_small_count(strict):
    """All deaths less those of training and test are the 8."""
    oracle = "model == 'count_lr_oracle' and years == '2014'"
    ratio = pd.read_csv(strict / "metrics.csv").query(f"{oracle} and metric == 'calibration_ratio'").iloc[0]
    learners, deaths = counts_of(strict, "2014", "train")
    assert learners * ratio.events / ratio.rows / ratio.observed == pytest.approx(deaths, abs=0.01)

    for name in ("metrics", "comparisons"):
        assert list(shared(strict, name).query(oracle).dropna(subset="estimate").metric) == ["auroc"]
    final = logged(strict).query("name == 'count_lr_oracle mortality' and step == 2014")
    assert set(final.key) == {"auroc/by_year", "auroc_lower/by_year", "auroc_upper/by_year"}


def test_a_model_of_few_training_deaths_stays_out_of_mlflow(export, tmp_path):
    out = run_study(export, tmp_path, "report.min_cell=400", "models=[count_lr, ete_gru]", until="metrics")
    learners, deaths = counts_of(out, "2013", "train")
    intercept = Place.of(out / "models/mortality/count_lr/head.safetensors").read_arrays()["intercept"]
    assert learners / (1 + np.exp(-intercept[0])) == pytest.approx(deaths, abs=0.01)
    assert deaths < 400
    assert logged(out).empty
    assert not list(out.glob("mlflow-files/**/*.safetensors"))
