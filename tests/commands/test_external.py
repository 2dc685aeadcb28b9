"""The evaluation of a file of predictions."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import inline
from ehrshift.commands.evaluate import evaluate_file
from ehrshift.data.cohort.domains import Domains
from ehrshift.errors import InputError
from ehrshift.eval.scoring.prediction_files import read_predictions
from ehrshift.eval.tables import read_tables
from ehrshift.runtime.store import Place

YEARS = {"id": "2009-2014", "ood": ["2015-2017", "2018-2021"]}


def evaluate(file, out, horizon=None):
    run = inline.start({"data": {"path": file}, "years": YEARS, "bootstrap": 100}, out)
    return run, read_tables(evaluate_file(run, Place.of(file), horizon))


def plain(size=3000):
    """Risks that are too low from 2015 on."""
    rng = np.random.default_rng(0)
    time = pd.Timestamp("2009") + pd.to_timedelta(rng.integers(13 * 365, size=size), "D")
    logit = rng.normal(-1.5, 1.5, size)
    label = rng.logistic(size=size) < logit + 1.2 * (time.year >= 2015)
    columns = {"subject_id": [f"P{n}" for n in range(size)], "prediction_time": time, "label": label.astype(int)}
    return pd.DataFrame(columns | {"probability": 1 / (1 + np.exp(-logit))})


@pytest.mark.slow
def test_a_study_s_own_predictions_give_its_tables(small_study, tmp_path):
    study = {**small_study, "models": ["count_lr", "count_lr_oracle", "count_gbm"]}
    inline.run(study, tmp_path, "grids.gbm={rate: 0.2, leaves: 7, boosting: gbdt}", until="metrics")
    pd.read_parquet(tmp_path / "predictions.parquet").sample(frac=1, random_state=0).to_parquet(tmp_path / "p.parquet")
    run, _ = evaluate(tmp_path / "p.parquet", tmp_path / "again")
    for name in ("metrics", "comparisons", "decay", "subgroups", "repairs"):
        own, again = (
            sorted(line for line in file.read_bytes().splitlines() if b",refit," not in line)
            for file in (tmp_path / f"{name}.csv", run.results[f"{name}.csv"] / f"{name}.csv")
        )
        assert len(own) > 10
        assert again == own


def test_a_folder_in_meds_s_schema_with_certain_predictions_and_no_horizon(tmp_path):
    rows = plain().assign(subject_id=range(3000), probability=lambda rows: rows.probability.round(1))
    meds = rows.rename(columns={"label": "boolean_value", "probability": "predicted_boolean_probability"})
    (tmp_path / "parts").mkdir()
    for part in (0, 1):
        meds[part::2].astype({"boolean_value": bool}).to_parquet(tmp_path / f"parts/{part}.parquet")
    run, tables = evaluate(tmp_path / "parts", tmp_path)
    metrics, last = tables["metrics"].query("years == '2018-2021'"), rows[rows.prediction_time >= "2018"]
    assert {0, 1} <= set(last.probability)
    assert np.isfinite(metrics[["estimate", "lower", "upper"]]).all(axis=None)
    assert metrics.observed.iloc[0] == pytest.approx(roc_auc_score(last.label, last.probability))
    assert "repairs" not in tables
    assert b"--horizon" in (run.results["report.html"] / "report.html").read_bytes()
    again, _ = evaluate(tmp_path / "parts", tmp_path)
    assert (again.worked, again.notes, again.results) == (False, run.notes, run.results)


def test_four_columns_and_a_horizon_give_repairs_without_a_heavy_library(tmp_path):
    plain().assign(model="<b>mine</b>").to_csv(tmp_path / "p.csv.gz", index=False)
    program = f"""
import sys, inline
from ehrshift.commands.evaluate import evaluate_file, Place
run = inline.start({{"data": {{"path": "p"}}, "years": {YEARS}, "bootstrap": 100}}, {str(tmp_path)!r})
evaluate_file(run, Place({str(tmp_path / "p.csv.gz")!r}), 30)
print(sorted({{"ray", "torch"}} & set(sys.modules)))"""
    done = subprocess.run([sys.executable, "-c", program], cwd=Path(inline.__file__).parent, capture_output=True)
    assert done.stdout == b"[]\n", done.stderr
    run, tables = evaluate(tmp_path / "p.csv.gz", tmp_path, 30)
    assert tables["recalibration"][["recommended", "chosen_on"]].to_numpy().tolist() == [["intercept", "test"]]
    ace = tables["repairs"].query("metric == 'ace' and years == '2018-2021'").set_index("update").value
    assert ace["intercept"] < ace["none"] / 2
    page = (run.results["report.html"] / "report.html").read_bytes().decode()
    assert "A new intercept for &lt;b&gt;mine" in page
    assert "<b>mine" not in page


def read(file, horizon=None):
    study = inline.start({"data": {"path": file}, "years": YEARS}, file).study
    return read_predictions(Place.of(file), study.data.notation, Domains.of(study.years), horizon)


@pytest.mark.parametrize("path", ["model={}/split={}/0.csv", "model={}/{}/0.csv", "model={}/{}.csv"])
def test_the_paths_of_parts_give_their_split_and_model(path, tmp_path):
    rows = plain(90).assign(split=["train", "tuning", "held_out"] * 30)
    for model in ("a", "b%20c"):
        for split, part in rows.groupby("split"):
            file = tmp_path / "train" / path.format(model, split)
            file.parent.mkdir(parents=True, exist_ok=True)
            part.drop(columns="split").to_csv(file, index=False)
    tasks, notes = read(tmp_path / "train")
    found, logits = tasks["outcome"]
    assert (list(logits), notes) == (["a", "b c"], [])
    assert set(found.prediction_time[found.split == "test"]) == set(rows.prediction_time[rows.split == "held_out"])
    part.assign(label=[1, None] * 15).to_csv(file, index=False)
    with pytest.raises(InputError, match=f"{file}, column label, data row 2"):
        read(tmp_path / "train")


def test_what_is_assumed_or_left_out_is_said(tmp_path):
    rows = plain(50).assign(race=["NA", "Asian"] * 25, label_year=lambda rows: rows.prediction_time.dt.year + 1)
    rows.loc[0, "prediction_time"] = pd.Timestamp("1900")
    rows.to_csv(tmp_path / "p.csv", index=False)
    tasks, notes = read(tmp_path / "p.csv", horizon=1)
    found, _ = tasks["outcome"]
    assert ["outside the given years" in notes[0], "no split" in notes[1]] == [True, True]
    assert set(found.race.dropna()) == {"Asian"}
    assert (found.earliest == found.year).all(), "a label's year beyond the horizon is no band of years"


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda rows: rows.assign(probability=rows.probability * 100), r"probability, data row 1: .* outside 0 to 1"),
        (lambda rows: rows.drop(columns="probability"), "no column probability"),
        (lambda rows: rows.assign(label=rows.label.mask(rows.index == 4)), "label, data row 5: no value"),
        (lambda rows: rows.assign(split="holdout"), "'holdout' is no split"),
        (lambda rows: rows.assign(split="train"), "no row of these years is a test row"),
        (lambda rows: rows.assign(label_time="2001-01-01"), "before the prediction_time"),
        (lambda rows: rows.assign(prediction_time="2150-01-01"), "from 2150 to 2150"),
        (lambda rows: pd.concat([rows, rows]), "a second prediction"),
        (lambda rows: pd.concat([rows.assign(model="a"), rows[1:].assign(model="b")]), "b predicts 49 of the 50"),
        (lambda rows: pd.concat([rows.assign(model="a"), rows.assign(model="b", label=1)]), "disagree"),
        (lambda rows: rows.assign(subject_id=rows.subject_id.mask(rows.index > 6, "NA")), "id, data row 8: no value"),
        (lambda rows: rows.assign(subject_id="1.23457E+11"), "shortened by a spreadsheet"),
        (lambda rows: rows.assign(logit=0.0), "is not the risk that its logit gives"),
        (lambda rows: rows.assign(age=20_000), "no age in years"),
        (lambda rows: rows.assign(task=["Sepsis."] + ["sepsis"] * 49), "row 1: 'Sepsis.' is spelt another way"),
        (lambda rows: pd.concat([rows[:1].assign(subject_id=n) for n in ("7", "7.0")]), "a second prediction"),
        (lambda rows: rows[:0], "holds no predictions"),
    ],
)
def test_a_bad_file_is_refused(spoil, message, tmp_path):
    spoil(plain(50)).to_csv(tmp_path / "p.csv", index=False)
    with pytest.raises(InputError, match=message):
        evaluate(tmp_path / "p.csv", tmp_path)
