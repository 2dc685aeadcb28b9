import numpy as np
import pandas as pd
import pytest
from eval.made_up import DOMAINS, cohort, results

from ehrshift.eval.privacy.disclosure import public
from ehrshift.eval.scoring.bootstrap import Scoring
from ehrshift.eval.shift.repairs import Repairs, recalibrated
from ehrshift.eval.tables import table
from ehrshift.eval.thresholds import ReportSettings
from ehrshift.runtime.steps import Work
from ehrshift.runtime.store import Artifact, Place


def dated(size, doubt=0, **options):
    rows, logits = cohort(size, **options)
    slow = np.random.default_rng(0).random(size) < 0.2
    return rows.assign(earliest=rows.year - doubt, label_year=rows.year + doubt + slow), logits["count_lr"]


def run(rows, logit, **refits):
    return Repairs(rows, {"count_lr": logit}, refits, Scoring(DOMAINS, 100, 0, ReportSettings())).tables(Work())


@pytest.mark.parametrize("doubt", [0, 1])
@pytest.mark.parametrize("year", [2013, 2017, 2021])
def test_no_recalibration_sees_a_label_from_its_future_a_test_row_or_the_model_s_own_rows(year, doubt):
    rows, logit = dated(8000, doubt)

    def repaired(flipped):
        found = recalibrated(rows.assign(label=rows.label ^ flipped), logit, DOMAINS, 11)
        return np.array(list(found.values()))[:, rows.year == year]

    fitted_on = (rows.split == "train") & (rows.label_year <= 2012)
    barred = (rows.label_year >= year - doubt) | (rows.split == "test") | fitted_on
    np.testing.assert_array_equal(repaired(barred), repaired(False))
    assert (repaired(~barred)[1:] != repaired(False)[1:]).all()


def test_test_labels_do_not_move_the_recommendation():
    rows, logit = dated(20_000, drift=0.5)
    flipped = rows.assign(label=rows.label ^ (rows.split == "test"))
    pd.testing.assert_frame_equal(run(flipped, logit)["recalibration"], run(rows, logit)["recalibration"])


@pytest.mark.parametrize(
    ("expected", "intercept", "slope"), [("none", 0, 1), ("intercept", 1, 1), ("slope", -0.5, 0.4), ("refit", 0, 1)]
)
def test_the_simplest_sufficient_repair_is_recommended(expected, intercept, slope, tmp_path):
    rows, truth = dated(40_000)
    rng = np.random.default_rng(1)
    hidden = rng.normal(0, 1.5, len(rows)) * (expected == "refit")
    rows["label"] = rng.logistic(size=len(rows)) < truth + hidden
    refit = Artifact(Place.of(tmp_path), "", "")
    (refit / "logits.safetensors").write_arrays({"logits": truth + hidden})
    (chosen,) = run(rows, (truth - intercept) / slope, count_lr=refit)["recalibration"].itertuples()
    assert chosen.recommended == expected
    if expected == "refit":
        assert chosen.slope < 0.9, "it offers the best of the simpler repairs"
    else:
        assert (chosen.intercept, chosen.slope) == pytest.approx((intercept, slope), abs=0.2)


def test_no_repair_repeats_the_metrics_and_a_small_task_gets_no_recommendation():
    rows, logit = dated(6000)
    repairs = run(rows, logit)["repairs"].query("update == 'none'")
    both = repairs.merge(results(rows, {"count_lr": logit})["metrics"], on=["years", "metric"])
    assert len(both) == 8
    assert list(both.value) == list(both.estimate_y)
    (chosen,) = run(*dated(60))["recalibration"].itertuples()
    assert (chosen.recommended, chosen.intercept, chosen.slope, "too few" in chosen.note) == ("none", 0, 1, True)


def test_rare_codes_and_prevalences_of_small_counts_stay_in_the_hospital():
    rows, logits = cohort(600)
    exact = results(rows, logits, replicates=2)
    counted = exact["characteristics"].query("attribute == 'all'").assign(prevalence=lambda t: t.events / t.rows)
    codes = [{"code": "rare", "patients": 10}, {"code": "common", "patients": 11}]
    shift = {"drift": table("drift", counted.to_dict("records")), "code_changes": table("code_changes", codes)}
    shown = public(exact | shift, DOMAINS, 11)
    assert list(shown["code_changes"].code) == ["common"]
    assert "patients" not in shown["code_changes"]
    hidden = shown["characteristics"].query("attribute == 'all'").events.isna().to_numpy()
    assert 0 < hidden.sum() < len(hidden)
    assert shown["drift"].prevalence[hidden].isna().all()
    assert shown["drift"].prevalence.notna().any()
