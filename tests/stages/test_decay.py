"""With one planted shift at a time: decay is found only where it was put, with its cause and its repair."""

import json

import numpy as np
import pandas as pd
import pytest

import inline
from ehrshift import api
from ehrshift.data.cohort.domains import Domains
from ehrshift.data.cohort.years import Span
from ehrshift.eval.shift.repairs import Refit

pytestmark = pytest.mark.slow

STUDY = {
    "years": {"id": "2009-2012", "ood": ["2013-2016", "2017-2021"]},
    "models": "count_lr",
    "bootstrap": 200,
    "grids": {"lr": {"c": [0.003, 0.01, 0.03, 0.1]}},
}
LAST = "2017-2021"


def study(folder, shifts, tasks, patients=8000, until="metrics"):
    api.simulate(folder / "x", patients, days=15, codes=10, prevalence=4, shifts=shifts, format="parquet", quiet=True)
    return inline.run({**STUDY, "data": {"path": folder / "x"}, "tasks": tasks}, folder, until=until)


def table(folder, name, *index):
    return pd.read_csv(folder / f"{name}.csv", dtype={"years": str}).set_index(list(index)).sort_index()


def headlines(folder):
    return set(table(folder, "decay", "task", "metric").query("headline").index)


def named(folder):
    """The years in which each cause is named, by task and cause."""
    causes = table(folder, "causes", "task", "cause").query("named")
    return {key: set(own.years) for key, own in causes.groupby(["task", "cause"])}


def recommended(folder):
    return table(folder, "recalibration", "task").recommended.to_dict()


def holds(row, value):
    return row.lower <= value <= row.upper


@pytest.fixture(scope="module")
def steady(tmp_path_factory):
    folder = tmp_path_factory.mktemp("steady")
    return folder, study(folder, (), "icu")


def test_without_a_shift_there_is_no_decay_no_cause_and_no_repair(steady):
    folder, _ = steady
    primary = table(folder, "decay", "metric").query("primary")
    assert primary.p_holm.notna().sum() == 3, "each primary metric was tested"
    assert headlines(folder) == set()
    assert len(pd.read_csv(folder / "causes.csv")) == 22, "two causes, in nine years and two groups"
    assert named(folder) == {}
    assert pd.read_csv(folder / "code_changes.csv").empty
    assert holds(table(folder, "loss_split", "years", "part").loc[LAST, "total"], 0)
    assert recommended(folder) == {"icu": "none"}


def test_a_recoding_costs_discrimination_from_its_month_on_and_only_a_refit_wins_it_back(tmp_path):
    study(tmp_path, ("recoding",), "icu", patients=30_000, until="report")
    assert ("icu", "auroc") in headlines(tmp_path)
    decay = table(tmp_path, "decay", "metric", "years").loc["auroc"]
    assert all(holds(decay.loc[year], 0) for year in ("2013", "2014"))

    assert named(tmp_path) == {("icu", "recoding"): {"2015-10"}}
    planted = json.loads((tmp_path / "x/simulation.json").read_text())
    codes = pd.read_csv(tmp_path / "code_changes.csv")
    concept = codes.code.str.rpartition("/")[2].astype(int)
    for change, key in (("vanished", "retired_concept_ids"), ("appeared", "new_concept_ids")):
        assert set(concept[codes.change == change]) <= set(planted[key])
        assert ((codes.change == change) & (codes.when == "2015-10")).sum() > 0.8 * len(planted[key])
    assert codes.effect.abs().is_monotonic_decreasing
    unknown = table(tmp_path, "drift", "years").unknown_share
    assert unknown["2014"] < 0.01 < unknown["2015"] < 0.3 < unknown["2016"]

    assert recommended(tmp_path) == {"icu": "refit"}
    gain = table(tmp_path, "repairs", "years", "metric", "update").loc[LAST, "auroc"]
    lost = -decay.estimate[LAST]
    assert gain.estimate["refit"] > lost / 2
    assert max(gain.estimate["intercept"], gain.estimate["slope"]) < lost / 4
    page = (tmp_path / "report.html").read_text()
    assert "Codes were replaced in 2015-10." in page
    assert codes.name[0] in page
    assert "A refitted head for Count-LR." in page


def test_sicker_patients_are_named_as_case_mix_though_the_prevalence_rises(tmp_path):
    study(tmp_path, ("case_mix",), "mortality")
    assert table(tmp_path, "drift", "years").lower[LAST] > 0
    assert list(named(tmp_path)) == [("mortality", "case mix")]
    assert LAST in named(tmp_path)["mortality", "case mix"]
    parts = table(tmp_path, "loss_split", "years", "part").loc[LAST]
    assert parts.lower["case mix"] > 0
    assert holds(parts.loc["rest"], 0), "the risk of a given patient did not change"
    assert parts.estimate["case mix"] > parts.estimate["rest"]


def test_a_surge_is_found_in_its_one_year_and_named_as_prevalence(tmp_path):
    study(tmp_path, ("icu_surge",), "icu")
    ace = table(tmp_path, "decay", "metric", "years").loc["ace"]
    assert set(ace.index[ace.lower > 0]) == {"2020"}
    assert list(named(tmp_path)) == [("icu", "prevalence")]
    assert named(tmp_path)["icu", "prevalence"] - {LAST} == {"2020"}
    parts = table(tmp_path, "loss_split", "years", "part").loc["2020"]
    assert parts.lower["rest"] > 0
    assert abs(parts.estimate["case mix"]) < parts.estimate["total"] / 10


def test_a_rise_in_deaths_spoils_the_calibration_of_that_task_alone_and_a_new_intercept_repairs_it(tmp_path):
    study(tmp_path, ("mortality_rise",), ["mortality", "readmission"])
    assert headlines(tmp_path) == {("mortality", "ace")}, "the odds rise alike for all, so the ranking holds"
    assert list(named(tmp_path)) == [("mortality", "prevalence")]
    assert named(tmp_path)["mortality", "prevalence"] - {"2013-2016", LAST} == set(map(str, range(2014, 2022)))
    parts = table(tmp_path, "loss_split", "task", "years", "part").loc["mortality", LAST]
    assert parts.lower["rest"] > 0
    assert abs(parts.estimate["case mix"]) < parts.estimate["total"] / 10

    assert recommended(tmp_path) == {"mortality": "intercept", "readmission": "none"}
    offer = table(tmp_path, "recalibration", "task").loc["mortality"]
    assert offer.intercept == pytest.approx(np.log(3), abs=0.35), "the planted odds ratio is 3"
    ace = table(tmp_path, "repairs", "task", "years", "metric", "update").loc["mortality", LAST, "ace"]
    assert ace.value["intercept"] < ace.value["none"] / 2
    assert ace.upper["intercept"] < 0
    test = pd.read_parquet(tmp_path / "predictions.parquet").query("task == 'mortality' and split == 'test'")
    test = test[test.year > 2016]
    offered = 1 / (1 + np.exp(-offer.intercept - offer.slope * test.logit))
    assert abs(offered.mean() - test.label.mean()) < abs(test.probability.mean() - test.label.mean()) / 2


def test_shorter_stays_make_the_model_overestimate_long_ones_and_a_lower_intercept_repairs_it(tmp_path):
    study(tmp_path, ("discharge_practice",), "long_stay")
    assert ("long_stay", "ace") in headlines(tmp_path)
    observed_over_expected = table(tmp_path, "metrics", "metric", "years").loc["calibration_ratio"]
    assert holds(observed_over_expected.loc["2009-2012"], 1)
    assert observed_over_expected.upper[LAST] < 1
    assert list(named(tmp_path)) == [("long_stay", "prevalence")]
    assert recommended(tmp_path) == {"long_stay": "intercept"}
    assert table(tmp_path, "recalibration", "task").intercept["long_stay"] < 0


def test_no_refit_sees_a_label_from_its_future_or_of_a_test_patient(steady):
    folder, run = steady
    (trial,) = run.backend.trials
    rows = pd.read_parquet(folder / "cohort.parquet").assign(earliest=lambda rows: rows.year)

    def logits(flipped):
        changed = rows.assign(label=rows.label ^ flipped)
        head = (trial.features, "lr", {"c": 0.03}, trial.min_rows, trial.seed)
        refit = Refit(changed, Domains.of(run.study.years), np.zeros(len(rows)), *head)
        return refit.logits()[Span(2009, 2016).holds(rows.year)]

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
