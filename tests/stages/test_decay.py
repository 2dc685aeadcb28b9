"""With one planted shift at a time, the explanation names it and the back-test finds its repair."""

import json

import numpy as np
import pandas as pd
import pytest

import inline
from ehrshift import api
from ehrshift.data.cohort.years import Span
from ehrshift.stages.repair import refit

pytestmark = pytest.mark.slow

STUDY = {
    "years": {"id": "2009-2012", "ood": ["2013-2016", "2017-2021"]},
    "models": "count_lr",
    "bootstrap": 50,
    "grids": {"lr": {"c": [0.003, 0.01, 0.03, 0.1]}},
}


def study(folder, shifts, tasks, patients=8000, until="metrics"):
    api.simulate(folder / "x", patients, days=15, codes=10, prevalence=4, shifts=shifts, format="parquet", quiet=True)
    return inline.run({**STUDY, "data": {"path": folder / "x"}, "tasks": tasks}, folder, until=until)


def named(folder):
    causes = pd.read_csv(folder / "causes.csv", dtype={"years": str}).query("named")
    return {cause: set(own.years) for cause, own in causes.groupby("cause")}


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    folder = tmp_path_factory.mktemp("steady")
    return folder, study(folder, (), "icu")


def test_without_a_shift_nothing_is_named(steady):
    folder, _ = steady
    assert len(pd.read_csv(folder / "causes.csv")) == 22, "two causes, in nine years and two groups"
    assert named(folder) == {}
    assert pd.read_csv(folder / "code_changes.csv").empty
    assert list(pd.read_csv(folder / "recalibration.csv").recommended) == ["none"]


def test_the_recoding_is_named_with_its_month_and_codes_and_needs_a_refit(tmp_path):
    study(tmp_path, ("recoding",), "long_stay", patients=30_000, until="report")
    assert named(tmp_path) == {"recoding": {"2015-10"}}
    planted, codes = (
        json.loads((tmp_path / "x/simulation.json").read_text()),
        pd.read_csv(tmp_path / "code_changes.csv"),
    )
    concept = codes.code.str.rpartition("/")[2].astype(int)
    for change, key in (("vanished", "retired_concept_ids"), ("appeared", "new_concept_ids")):
        assert set(concept[codes.change == change]) <= set(planted[key])
        assert ((codes.change == change) & (codes.when == "2015-10")).sum() > 0.8 * len(planted[key])
    assert codes.effect.abs().is_monotonic_decreasing
    unknown = pd.read_csv(tmp_path / "drift.csv").set_index("years").unknown_share
    assert unknown["2014"] < 0.01 < unknown["2015"] < 0.3 < unknown["2016"]
    page = (tmp_path / "report.html").read_text()
    assert "Codes were replaced in 2015-10." in page
    assert codes.name[0] in page
    assert "A refitted head for Count-LR." in page


def test_case_mix_is_named_as_case_mix(tmp_path):
    study(tmp_path, ("case_mix",), "mortality")
    assert list(named(tmp_path)) == ["case mix"]
    assert "2017-2021" in named(tmp_path)["case mix"]
    assert pd.read_csv(tmp_path / "drift.csv").set_index("years").lower["2017-2021"] > 0, "though prevalence rose"
    parts = pd.read_csv(tmp_path / "loss_split.csv").query("years == '2017-2021'").set_index("part")
    assert parts.estimate["case mix"] > 0
    assert parts.estimate["total"] == pytest.approx(parts.estimate["case mix"] + parts.estimate["rest"])


def test_the_surge_is_named_as_prevalence(tmp_path):
    study(tmp_path, ("icu_surge",), "icu")
    assert list(named(tmp_path)) == ["prevalence"]
    assert named(tmp_path)["prevalence"] - {"2017-2021"} == {"2020"}


def test_a_lasting_change_of_prevalence_is_repaired_by_recalibration(tmp_path):
    study(tmp_path, ("mortality_rise",), "mortality")
    assert list(named(tmp_path)) == ["prevalence"]
    (advice,) = pd.read_csv(tmp_path / "recalibration.csv").itertuples()
    assert advice.recommended in ("intercept", "slope")
    ace = pd.read_csv(tmp_path / "repairs.csv").query("metric == 'ace' and years == '2017-2021'").set_index("update")
    assert ace.value[advice.recommended] < ace.value["none"] / 2
    assert ace.upper[advice.recommended] < 0
    test = pd.read_parquet(tmp_path / "predictions.parquet").query("split == 'test' and year > 2016")
    offered = 1 / (1 + np.exp(-advice.intercept - advice.slope * test.logit))
    assert abs(offered.mean() - test.label.mean()) < abs(test.probability.mean() - test.label.mean()) / 2


def test_no_refit_sees_a_label_from_its_future_or_of_a_test_patient(steady):
    folder, run = steady
    (trial,) = run.backend.trials
    rows = pd.read_parquet(folder / "cohort.parquet").assign(earliest=lambda rows: rows.year)

    def logits(flipped):
        changed = rows.assign(label=rows.label ^ flipped)
        return refit(trial, {"c": 0.03}, changed, run.study.years)[Span(2009, 2016).holds(rows.year)]

    unknown = (rows.label_time >= "2016-01-01") | (rows.split == "test")
    assert (unknown & (rows.split == "train") & (rows.year == 2015)).any(), "stays that run over the new year"
    np.testing.assert_array_equal(logits(unknown), logits(False))
    assert (logits(rows.year == 2015) != logits(False)).any()


def test_years_in_bands_get_no_single_year_or_month(small_study, tmp_path):
    people = pd.read_parquet(f"{small_study['data']['path']}/person.parquet").person_id
    offsets = pd.DataFrame({"subject_id": people, "anchor_year": 2010, "anchor_year_group": "2009 - 2011"})
    offsets.to_csv(tmp_path / "offsets.csv", index=False)
    settings = {**small_study, "models": "count_gbm", "tasks": "long_stay"}
    inline.run(settings, tmp_path, f"data.year_offsets={tmp_path}/offsets.csv", "grids.gbm={rate: 0.1, boosting: gbdt}")
    for name, column in (("drift", "years"), ("causes", "years"), ("repairs", "years"), ("code_changes", "when")):
        periods = set(pd.read_csv(tmp_path / f"{name}.csv")[column])
        assert periods
        assert periods <= {"2009-2014", "2015-2017", "2018-2021"}
