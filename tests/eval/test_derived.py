"""No published score, test or repair is a formula in a hidden count."""

import numpy as np
import pandas as pd
import pytest
from eval.made_up import DOMAINS, cohort, results, run_tables
from scipy.special import logit as log_odds

from ehrshift.eval.privacy.disclosure import find_secrets, public
from ehrshift.eval.scoring.measure import head_counts
from ehrshift.eval.tables import table

RISK = 0.2


def with_deaths(rows, chosen, deaths):
    rows.loc[chosen, "label"] = np.arange(chosen.sum()) < deaths


@pytest.fixture(scope="module")
def tables():
    """Of the test rows, 8 die in 2014, and 8 men in 2017-2021. Other counts are hidden with theirs."""
    rows, logits = cohort(12_000, base=-1)
    rows["subject_id"], test = rows.index, rows.split == "test"
    with_deaths(rows, test & (rows.year == 2014), 8)
    with_deaths(rows, test & (rows.year >= 2017) & (rows.sex == "male"), 8)
    exact = results(rows, logits | {"flat": np.full(len(rows), log_odds(RISK))}, replicates=21)
    repairs = [{"task": "mortality", "model": model, "intercept": 0.3, "value": 0.3} for model in ("flat", "count_lr")]
    exact |= {name: table(name, repairs) for name in ("recalibration", "repairs", "loss_split")}
    tests = [
        {"years": years, "p": 0.002, "p_holm": p}
        for years, p in (("2014", 0.01), ("2009-2012", 0.01), ("2009-2012", 0.1))
    ]
    exact["causes"] = table("causes", tests, task="mortality", cause="prevalence")
    return exact, public(exact, DOMAINS, 11)


@pytest.mark.parametrize("name", ["metrics", "subgroups"])
def test_a_flat_model_s_scores_go_with_their_counts_and_another_s_are_rounded(tables, name):
    exact, shown = (each[name] for each in tables)
    hidden = shown.events.isna() & exact.estimate.notna()
    flat = exact[hidden].query("model == 'flat' and metric == 'calibration_ratio'")
    assert len(flat)
    assert list(flat.observed * RISK * flat.rows) == pytest.approx(list(flat.events)), "the attack"

    assert set(shown[hidden].query("model == 'flat'").dropna(subset=["lower", "upper"], how="all").metric) == {"auroc"}
    kept = shown.loc[hidden & (shown.model == "count_lr"), ["estimate", "lower", "upper"]]
    np.testing.assert_allclose(kept, exact.loc[kept.index, kept.columns], rtol=0, atol=5e-4)
    np.testing.assert_allclose(kept, kept.round(4), rtol=0, atol=1e-12)


def test_a_change_does_not_give_a_withheld_score_back(tables):
    exact, shown = tables
    years = shown["metrics"].query("note.str.startswith('withheld') and years > '2013'").years.unique()
    changes = "years in @years and metric == 'log_loss'"
    assert len(years)
    assert set(exact["decay"].query(changes).dropna(subset="estimate").model) == {"flat", "count_lr"}
    assert set(shown["decay"].query(changes).dropna(subset=["estimate", "observed", "p"], how="all").model) == {
        "count_lr"
    }


def test_a_flat_model_s_repairs_are_withheld(tables):
    _, shown = tables
    for name, column in (("recalibration", "intercept"), ("repairs", "value"), ("loss_split", "model")):
        assert list(shown[name].dropna(subset=column).model) == ["count_lr"]


def test_the_test_of_a_hidden_prevalence_has_no_p_value(tables):
    rows, logits = cohort(12_000)
    with_deaths(rows, rows.year == 2014, 8)
    shown = public(results(rows, logits, replicates=2) | {"causes": tables[0]["causes"]}, DOMAINS, 11)["causes"]
    assert (list(shown.p.isna()), list(shown.p_holm.isna())) == ([True, False, False], [True, True, False])


def test_few_validation_deaths_are_hidden_with_a_count_that_no_model_rests_on():
    rows, logits = cohort(6000)
    with_deaths(rows, (rows.split == "validation") & (rows.year <= 2012), 8)
    shown = public(results(rows, logits, replicates=2) | run_tables(size=6000), DOMAINS, 11)
    events = (
        shown["characteristics"]
        .query("years == '2009-2012' and attribute in ('all', 'split')")
        .set_index("level")
        .events
    )
    assert set(events.index[events.isna()]) == {"validation", "all"}
    assert list(shown["trials"].dropna(subset="validation_loss").stage) == ["pretraining"]


@pytest.mark.parametrize("size", [400, 3000])
def test_what_will_be_hidden_is_known_before_any_model_is_fitted(size):
    rows, logits = cohort(size)
    attrition = {"attrition": run_tables(size=size)["attrition"]}
    early = find_secrets(head_counts(rows, DOMAINS, 11) | attrition, DOMAINS, 11).cells
    assert early == find_secrets(results(rows, logits, replicates=2) | attrition, DOMAINS, 11).cells != set()


@pytest.mark.parametrize(("min_cell", "least"), [(1, 10), (11, 11), (30, 30)])
def test_one_threshold_decides_what_is_scored(min_cell, least):
    rows, logits = cohort(6000)
    rows["subject_id"] = rows.index
    for year, deaths in ((2014, least - 1), (2015, least)):
        with_deaths(rows, (rows.split == "test") & (rows.year == year), deaths)
    rows.loc[: 2 * min_cell - 2, "race"] = ["enough"] * min_cell + ["too few"] * (min_cell - 1)
    found = results(rows, logits, replicates=2, min_cell=min_cell)
    auroc = found["metrics"].query("metric == 'auroc'").set_index("years")
    assert (pd.isna(auroc.estimate["2014"]), pd.isna(auroc.estimate["2015"])) == (True, False)
    assert f"fewer than {least} patients" in auroc.note["2014"]
    assert set(found["characteristics"].level) & {"enough", "too few"} == {"enough"}


def test_a_small_removal_costs_no_trial_of_the_id_years_its_loss():
    lines = [("mortality", "candidates", 0, 12_004), ("mortality", "rule", 4, 12_000)]
    attrition = pd.DataFrame(lines, columns=["task", "rule", "removed", "left"])
    rows, logits = cohort(12_000, years=range(2012, 2022))  # the ID group is the smallest
    shown = public(results(rows, logits, replicates=2) | run_tables() | {"attrition": attrition}, DOMAINS, 11)
    assert shown["attrition"].removed.isna().any()
    assert shown["trials"].query("model == 'count_lr'").validation_loss.item() == 0.4
