import csv
import io

import numpy as np
import pandas as pd
import pytest
from eval.made_up import DOMAINS, cohort, results, run_tables
from pandas.testing import assert_frame_equal, assert_series_equal

from ehrshift.data.cohort.years import Span
from ehrshift.eval.privacy.disclosure import public
from ehrshift.eval.tables import Table
from ehrshift.eval.thresholds import ReportSettings
from ehrshift.runtime.spreadsheet import to_csv

COUNTS = ["rows", "events", "patients", "removed", "left", "to_right", "to_wrong", "true_positives", "false_positives"]


def small(values):
    values = pd.Series(values).dropna()
    return bool(((values > 0) & (values < 11)).any())


@pytest.fixture(scope="module", params=[400, 3000, 12_000])
def both(request):
    rows, logits = cohort(request.param, ("count_lr", "clmbr_gru_lr"), base=-2)
    exact = results(rows, logits, replicates=2) | run_tables(size=request.param)
    return exact, public(exact, DOMAINS, 11)


@pytest.mark.parametrize("name", ["unforeseen", "availability"])
def test_a_table_or_a_column_with_no_rule_is_an_error(name):
    with pytest.raises(LookupError, match=f"{name}: .* no small-count rule for stays"):
        public({name: pd.DataFrame({"stays": [3]})}, DOMAINS, 11)


def test_a_table_cannot_be_declared_without_a_rule():
    with pytest.raises(ValueError, match="needs a small-count rule"):
        Table("stays:int", [])


def test_no_table_shows_a_small_count(both):
    exact, shown = both
    assert set(shown) == set(exact)
    assert small(exact["characteristics"]["events"])
    for name, table in shown.items():
        assert not any(small(table[column]) for column in COUNTS if column in table), name
        if {"rows", "events"} <= set(table):
            assert not small(table["rows"] - table["events"]), name
    assert_frame_equal(shown["metrics"][["estimate", "lower"]], exact["metrics"][["estimate", "lower"]])


@pytest.mark.parametrize("column", ["rows", "events"])
def test_no_hidden_count_is_a_total_less_its_shown_parts(both, column):
    cohort, metrics, subgroups = (both[1][name] for name in ("characteristics", "metrics", "subgroups"))
    metrics, subgroups = (table.query("model == 'count_lr' and metric == 'ace'") for table in (metrics, subgroups))
    sums = []
    for totals, parts in ((cohort.query("attribute == 'all'"), cohort), (metrics, subgroups)):
        total = totals.set_index("years")[column]
        sums += [(total[years], part[column]) for (years, _), part in parts.groupby(["years", "attribute"])]
    for table in (metrics, *(part for _, part in cohort.groupby(["attribute", "level"]))):
        count = table.set_index("years")[column]
        for group in table.query("period == 'group'")["years"]:
            sums.append((count[group], count[[str(year) for year in Span.parse(group).each()]]))
    assert any(parts.isna().any() for _, parts in sums)
    for total, parts in sums:
        assert pd.isna(total) + parts.isna().sum() != 1
        assert not small([total - parts.sum()])


def test_curves_give_no_small_count_away(both):
    exact, shown = both
    for _, curve in shown["decisions"].groupby(["model", "years"]):
        events, rows = curve["events"].iloc[0], curve["rows"].iloc[0]
        assert not small(-np.diff([events, *curve["true_positives"], 0]))
        assert not small(-np.diff([rows - events, *curve["false_positives"], 0]))
    for key, curve in shown["calibration"].groupby(["model", "years"]):
        before = exact["calibration"].groupby(["model", "years"]).get_group(key)
        assert curve["observed"] @ curve["rows"] == pytest.approx(before["events"].sum())
        assert curve["predicted"] @ curve["rows"] == pytest.approx(before["predicted"] @ before["rows"])
    moves = shown["reclassification"]
    assert (moves["share_to_wrong"].isna() == moves["to_wrong"].isna()).all()


def test_reclassification_cannot_be_had_from_the_decision_curves(both):
    exact, shown = both
    keys = ["years", "threshold"]
    right = exact["decisions"].assign(right=lambda table: table.true_positives - table.false_positives)
    right = right.pivot_table("right", keys, "model").reindex(columns=["clmbr_gru_lr", "count_lr"])
    moves = exact["reclassification"].set_index(keys)
    assert all(moves.to_right - moves.to_wrong == (right.clmbr_gru_lr - right.count_lr)[moves.index])
    assert (shown["reclassification"].to_right.isna() == shown["reclassification"].to_wrong.isna()).all()


def test_no_number_is_exact_enough_to_give_a_count_or_an_age_away(both):
    exact, shown = both
    for name in ("metrics", "subgroups"):
        assert shown[name].observed[shown[name].events.isna()].isna().all()
    for name, column in (("decay", "observed"), ("comparisons", "observed"), ("probes", "auroc")):
        assert_series_equal(shown[name][column], exact[name][column].round(3))
    assert (shown["characteristics"][["age_q1", "age_median", "age_q3"]].dropna() % 1 == 0).all(axis=None)


def test_many_rows_of_a_few_patients_are_a_small_count():
    rows, logits = cohort(6000)
    few = rows.year == 2015
    rows.loc[few, "subject_id"] = rows.split[few].map({"train": 1, "validation": 2, "test": 3})
    shown = public(results(rows, logits, replicates=2), DOMAINS, 11)
    for name in ("characteristics", "metrics"):
        year = shown[name].query("years == '2015'")
        assert year.filter(regex="^(rows|events|patients|age_)").fillna(0).eq(0).all(axis=None)
    everyone = shown["characteristics"].query("attribute == 'all' and '2013' <= years <= '2016'")
    assert everyone.rows.isna().sum() == 2, "and it is not the group less the other years"


def test_the_text_of_a_rare_level_is_in_no_table():
    rows, logits = cohort(3000)
    rows.loc[:39, ["subject_id", "race"]] = 5, "as told by Jo Bloggs"
    levels = results(rows, logits, replicates=2)["characteristics"].query("attribute == 'race'").groupby("level")
    assert set(levels.groups) == {"White", "Black", "Asian", "all others", "unknown"}
    assert levels.get_group("all others").query("period == 'group'").rows.sum() == 40


def test_a_small_removal_is_hidden_with_another():
    shown = public(run_tables(), DOMAINS, 11)
    assert shown["attrition"]["removed"].tolist() == [0, pd.NA, pd.NA, 0]
    assert shown["attrition"]["left"].tolist() == [10_403, pd.NA, 10_000, 10_000]
    assert shown["accounting"]["rows"].tolist() == [pd.NA, 6000, pd.NA]


def test_a_lone_small_removal_cannot_be_had_from_the_cohort_table():
    lines = [("all", "stays", 0, 3004), ("mortality", "candidates", 0, 3004), ("mortality", "rule", 4, 3000)]
    attrition = pd.DataFrame(lines, columns=["task", "rule", "removed", "left"])
    shown = public(results(*cohort(3000), replicates=2) | {"attrition": attrition}, DOMAINS, 11)
    sizes = shown["characteristics"].query("attribute == 'all' and period == 'group'")["rows"]
    start_known = shown["attrition"]["left"][:2].notna().any()
    end_known = pd.notna(shown["attrition"]["left"][2]) or sizes.notna().all()
    assert not (start_known and end_known)


def test_a_suspect_stays_named_without_the_shares_that_reveal_a_count():
    row = public(run_tables(), DOMAINS, 11)["suspects"].iloc[0]
    assert (row["code"], row["rows"]) == ("Z51.5", 200)
    assert row[["events", "precision", "sensitivity", "auroc"]].isna().all()


def test_a_min_cell_of_one_hides_nothing():
    for name, table in public(run_tables(), DOMAINS, 1).items():
        assert_frame_equal(table, run_tables()[name])


@pytest.mark.parametrize("value", [0, -1, 2.5, True, "11"])
def test_a_bad_min_cell_is_refused(value):
    with pytest.raises(ValueError, match="min_cell"):
        ReportSettings(value)


def test_csv_keeps_formulas_as_text_and_numbers_as_numbers():
    formulas, plain = ["=1+1", "+A1", "-1+1", "@SUM(A1)", " =1", "\t=1"], ["2009-2012", "-0.5", "a,b", "a\r=1"]
    lines = list(csv.reader(io.StringIO(to_csv(pd.DataFrame({"=x": formulas + plain, "y": -1.5})).decode(), "")))
    assert lines[0] == ["'=x", "y"]
    assert lines[1:] == [[text, "-1.5"] for text in ["'" + formula for formula in formulas] + plain]
