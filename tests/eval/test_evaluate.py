import io

import numpy as np
import pandas as pd
import pytest
from eval.made_up import cohort, results
from pandas.testing import assert_frame_equal
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from ehrshift.data.cohort.years import Span, Years
from ehrshift.eval.results import combine
from ehrshift.eval.scoring import bootstrap
from ehrshift.eval.scoring.contrasts import PRIMARY_PAIRS, holm
from ehrshift.eval.tables import table

MODELS = ("count_lr", "clmbr_gru_lr", "clmbr_transformer_lr", "count_lr_oracle")


@pytest.fixture(scope="module")
def drifted():
    rows, logits = cohort(12_000, MODELS, drift=1)
    return rows, logits, results(rows, logits)


def test_metrics_are_of_the_test_rows_of_each_period(drifted):
    rows, logits, tables = drifted
    found = tables["metrics"].query("metric == 'auroc' and model == 'count_lr'")
    assert len(found) == 3 + 13
    for row in found.itertuples():
        chosen = (rows["split"] == "test") & Span.parse(row.years).holds(rows["year"])
        assert (row.rows, row.events) == (chosen.sum(), rows["label"][chosen].sum())
        assert row.observed == pytest.approx(roc_auc_score(rows["label"][chosen], logits["count_lr"][chosen]))
        assert row.lower < row.estimate < row.upper


def test_real_degradation_is_a_headline_of_the_model_that_has_it(drifted):
    headlines = drifted[2]["decay"].query("headline")
    assert set(zip(headlines["model"], headlines["years"], strict=True)) == {("count_lr", "2017-2021")}
    assert {"auroc", "ace"} <= set(headlines["metric"])
    assert headlines["p"].min() < 1e-6  # far below what counting 100 replicates could give
    assert set(drifted[2]["comparisons"].query("headline")["baseline"]) == {"count_lr"}


def test_without_shift_degradation_is_rarely_a_headline():
    runs = [results(*cohort(6000, seed=seed), single_years=False) for seed in range(20)]
    assert all(run["decay"].query("primary")["p"].notna().all() for run in runs)
    assert sum(run["decay"]["headline"].any() for run in runs) <= 3


def test_an_improvement_is_no_headline_of_decay():
    rows, logits = cohort(12_000, drift=1)
    decay = results(rows.assign(year=4030 - rows["year"]), logits, single_years=False)["decay"]
    assert (decay["p_holm"] < 0.05).any()
    assert not decay["headline"].any()


def test_holm_runs_over_all_tasks(drifted):
    assert holm(np.array([0.01, 0.04, 0.03, 0.5])) == pytest.approx([0.04, 0.09, 0.09, 0.5])
    decay = combine([drifted[2], results(*cohort(4000, task="icu"), single_years=False)])["decay"]
    assert decay["p_holm"].min() == pytest.approx(decay.query("primary")["p"].min() * (3 + 1) * 3)
    assert (decay["p_holm"].notna() == decay["primary"]).all()


def test_the_planned_pairs_are_the_paper_s():
    assert [" ".join(pair).replace("clmbr_", "") for pair in PRIMARY_PAIRS] == [
        *("gru_lr count_lr", "transformer_lr count_lr", "gru_lr ete_gru", "transformer_lr ete_transformer"),
        *("gru_lr transformer_lr", "gru_gbm count_gbm", "transformer_gbm count_gbm", "gru_gbm transformer_gbm"),
    ]


def test_row_order_and_the_size_of_jobs_change_nothing(drifted, monkeypatch):
    rows, logits, tables = drifted
    order = np.random.default_rng(0).permutation(len(rows))
    monkeypatch.setattr(bootstrap, "JOB_SIZE", 1)
    shuffled = results(rows.iloc[order], {model: logits[model][order] for model in reversed(MODELS)})
    for name in tables:
        assert_frame_equal(shuffled[name], tables[name], check_exact=True)


def test_other_models_change_no_estimate(drifted):
    rows, logits, tables = drifted
    alone = results(rows, {"clmbr_gru_lr": logits["clmbr_gru_lr"]})
    for name in ("metrics", "subgroups", "decay"):
        among = tables[name].query("model == 'clmbr_gru_lr'").reset_index(drop=True)
        assert_frame_equal(*(each.drop(columns="p_holm", errors="ignore") for each in (alone[name], among)))


def test_spellings_of_one_level_are_one_subgroup():
    rows, logits = cohort(2000)
    typed = rows.assign(race=rows.race.mask(rows.index % 4 == 0, rows.race.str.upper()))
    assert_frame_equal(*(results(each, logits, replicates=2)["subgroups"] for each in (typed, rows)))


def test_differences_are_paired():
    rows, logits = cohort(4000)
    found = results(rows, logits | {"mine": logits["count_lr"] + 1}, single_years=False)["comparisons"]
    ranks = found.query("metric == 'auroc'")
    assert set(ranks["kind"]) == {"absolute", "relative"}
    assert (ranks[["estimate", "lower", "upper"]] == 0).all(axis=None)
    assert (ranks["p"] == 1).all()


def test_repeating_each_patients_rows_does_not_narrow_the_intervals():
    rows, logits = cohort(4000)
    once = results(rows, logits, single_years=False)["metrics"]
    tenfold = results(pd.concat([rows] * 10), {"count_lr": np.tile(logits["count_lr"], 10)}, single_years=False)
    assert tenfold["metrics"][["lower", "upper"]].to_numpy() == pytest.approx(once[["lower", "upper"]], abs=1e-5)


@pytest.mark.parametrize("events", [0, 1, 9])
def test_a_year_with_too_few_events_has_a_reason_and_no_number(events):
    rows, logits = cohort(16_000)
    chosen = rows.index[(rows["year"] == 2015) & (rows["split"] == "test")]
    rows.loc[chosen, "label"] = np.arange(len(chosen)) < events
    tables = results(rows, logits, replicates=20)
    for name in ("metrics", "decay"):
        assert (tables[name]["estimate"].isna() == (tables[name]["years"] == "2015")).all()
        assert (tables[name]["estimate"].isna() == (tables[name]["note"] != "")).all()


def test_extreme_and_equal_predictions_give_finite_metrics_or_a_reason():
    rows, logits = cohort(4000)
    odd = {"certain": np.where(logits["count_lr"] > 0, np.inf, -np.inf), "equal": np.zeros(4000), "never": -np.inf}
    metrics = results(rows, {name: np.broadcast_to(logit, 4000) for name, logit in odd.items()})["metrics"]
    metrics = metrics.query("period == 'group'")
    assert (np.isfinite(metrics[["estimate", "lower", "upper"]]).all(axis=1) == (metrics["note"] == "")).all()
    assert set(metrics.query("note != ''")["metric"]) == {"calibration_slope", "calibration_intercept"}
    ace = metrics.query("model == 'equal' and metric == 'ace'")
    assert ace["observed"].to_numpy() == pytest.approx(0.5 - ace["events"] / ace["rows"], abs=1e-5)


def test_an_oracle_is_scored_only_in_single_ood_years_where_it_was_fitted(drifted):
    rows, logits, _ = drifted
    logits = logits | {"count_lr_oracle": np.where(rows["year"] == 2014, np.nan, logits["count_lr_oracle"])}
    oracle = results(rows, logits, replicates=20)["metrics"].query("model == 'count_lr_oracle'")
    assert set(oracle["years"]) == {str(year) for year in range(2013, 2022)}
    assert set(oracle[oracle["estimate"].isna()]["years"]) == {"2014"}
    banded = results(rows, logits, replicates=20, single_years=False)
    assert all(each["years"].str.contains("-").all() for each in banded.values())


def test_a_group_of_one_year_is_listed_once():
    tables = results(*cohort(3000, years=[2011, 2012]), Years(Span(2011, 2011), (Span(2012, 2012),)))
    assert list(tables["metrics"].query("metric == 'auroc'")["years"]) == ["2011", "2012"]


def test_reclassification_uses_the_model_that_is_better_on_id_validation_rows(drifted):
    rows, logits, _ = drifted
    spoilt = (rows["split"] == "validation") & (rows["year"] <= 2012)
    logits = logits | {"clmbr_gru_lr": np.where(spoilt, 3, np.where(rows["label"], 9, -9))}
    tables = results(rows, logits, replicates=2, single_years=False)
    assert set(tables["reclassification"]["model"]) == {"clmbr_transformer_lr"}
    row = next(tables["reclassification"].query("years == '2017-2021' and threshold == 0.3").itertuples())
    test = ((rows["split"] == "test") & (rows["year"] >= 2017)).to_numpy()
    label = rows["label"].to_numpy()[test]
    new, old = (expit(logits[model][test]) > 0.3 for model in (row.model, "count_lr"))
    assert row.to_right == ((new != old) & (new == label)).sum()
    assert row.to_wrong == ((new != old) & (old == label)).sum()
    decision = tables["decisions"].query("model == 'count_lr' and years == '2017-2021' and threshold == 0.3")
    assert decision["net_benefit"].item() == pytest.approx((old & label).mean() - (old & ~label).mean() * 3 / 7)


def test_empty_tables_have_the_same_columns_and_all_survive_parquet(drifted):
    for name, filled in drifted[2].items():
        assert table(name).dtypes.to_dict() == filled.dtypes.to_dict()
        for each in (table(name), filled):
            assert_frame_equal(pd.read_parquet(io.BytesIO(each.to_parquet())), each)
