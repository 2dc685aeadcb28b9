import base64
import re
from xml.etree import ElementTree

import jinja2
import numpy as np
import pytest
from eval.made_up import DOMAINS, YEARS, cohort, results, run_tables, study
from scipy import stats

from ehrshift.data.cohort.domains import Domains
from ehrshift.data.cohort.years import Span, Years
from ehrshift.eval.names import LOOKS
from ehrshift.eval.privacy.disclosure import public
from ehrshift.eval.report.curve_figures import correlation, regression_band
from ehrshift.eval.report.exhibits import Results
from ehrshift.eval.report.page import render
from ehrshift.eval.results import combine
from ehrshift.eval.thresholds import ReportSettings
from ehrshift.runtime.steps import Work
from ehrshift.train.catalogue import MODELS

PROVENANCE = {"synthetic": True, "format": "OMOP", "patients": 6000, "events": 1_234_567, "ontology_coverage": 0.9}
PROVENANCE |= {"stays": True, "fingerprint": "f", "versions": {"numpy": "2"}}


def rendered(tables, described, provenance=PROVENANCE, domains=DOMAINS):
    """The page, and the text of each figure by name."""
    files = render(public(tables, domains, 11), domains, described, provenance, ReportSettings(), Work())
    page = files.pop("report.html").decode()
    assert sorted(map(base64.b64decode, re.findall(r"base64,([^\"]+)", page))) == sorted(files.values())
    page = re.sub(r"base64,[^\"]+", "", page)
    assert not re.search(r"\b(nan|None)\b|&lt;NA&gt;", page)
    texts = {path: " ".join(ElementTree.fromstring(image).itertext()) for path, image in files.items()}
    return page, {re.fullmatch(r"figures/(\w+)\.svg", path)[1]: text for path, text in texts.items()}


@pytest.fixture(scope="module")
def full():
    tables = results(*cohort(12_000, MODELS, drift=1)) | run_tables(size=12_000)
    return tables, *rendered(tables, study())


def test_every_analysis_has_its_figure_marked_as_synthetic(full):
    _, page, figures = full
    twice = {name + ending for name in ("by_year", "differences", "reclassification") for ending in ("", "_gbm")}
    pretraining = {"pretraining_loss_gru", "pretraining_loss_transformer", "pretraining_size"}
    once = {"performance", "loss_and_calibration", "decay", "calibration", "decisions", "subgroups_mortality"}
    assert set(figures) == twice | pretraining | once
    assert all("SYNTHETIC" in text for text in figures.values())
    assert page.count("<figcaption>") == len(figures)
    assert "Synthetic data." in page


def test_the_findings_are_the_headlines(full):
    tables, page, _ = full
    assert re.findall(r"<strong>([^<]+) degraded\.", page) == ["Count-LR", "Count-GBM"]
    drop = tables["decay"].query("headline and model == 'count_lr' and metric == 'auroc'")["estimate"].item()
    assert f"a change of −{-drop:.3f}" in page
    assert "CLMBR-GRU + LR held up better than Count-LR" in page


def test_the_page_has_no_outside_link_path_id_or_small_count(full):
    _, page, _ = full
    assert not re.search(r"(src|href)=\"(?!#|data:)|<script|/secret|7000000\d{3}", page)
    assert not re.search(r"<td>([1-9]|10)( \(|</td>)", page.partition('id="section-pretraining"')[0])
    assert "<td>no end</td><td>*</td>" in page
    assert "about 1,200,000 events" in page


def test_the_methods_and_warnings_follow_the_study(full):
    _, page, _ = full
    for text in ("at most 7 epochs", "at most 5 epochs", "leaves 7, 31", "c=0.1", "Palliative care", "90.0% of events"):
        assert text in page


def test_users_text_stays_text():
    name, model = "<script>$x^$\x01=1", "<b>$a_$"
    rows, logits = cohort(4000, (model, "other"), task=name)
    rows["race"] = rows["race"].replace("White", "<i>$\\y$")
    tables = results(rows, logits, single_years=False) | run_tables([name], 4000)
    described = study() | {"tasks": [{"name": name, "labels": "/secret/labels.csv", "horizon": 3}]}
    page, figures = rendered(tables, described, domains=Domains.of(YEARS, single_years=False))
    assert not re.search("<script|<b>|<i>|/secret", page)
    assert "&lt;script&gt;" in page
    assert "<script>$x^$" in figures["performance"]
    assert model in figures["performance"]
    assert "other" in figures["differences_1"]
    assert "<i>$\\y$" in figures["subgroups_task1"]


def test_one_model_one_later_year_and_nothing_but_predictions():
    years = Years(Span(2011, 2011), (Span(2012, 2012),))
    rows, logits = cohort(2000, ("mine",), task="sepsis", years=[2011, 2012])
    rows = rows.assign(split="test", age=np.nan, sex="unknown", race="unknown", ethnicity="unknown")
    described, origin = {"name": "", "seed": 0, "bootstrap": 100}, {"synthetic": False, "fingerprint": "f"}
    page, figures = rendered(results(rows, logits, years), described, origin, Domains.of(years))
    assert "No model was shown to degrade between 2011 and 2012" in page
    assert "made elsewhere" in page
    assert not any(name.startswith(("differences", "subgroups")) for name in figures)
    assert "synthetic" not in (page + "".join(figures.values())).lower()


def test_a_task_without_numbers_does_not_stop_the_others():
    parts = [results(*cohort(size, task=task), replicates=20) for task, size in (("icu", 60), ("mortality", 3000))]
    empty = {name: table[:0] for name, table in run_tables().items()}
    page, figures = rendered(combine(parts) | empty, study(["icu", "mortality"]))
    assert "Count-LR could not be tested" in page
    assert "too few outcomes" in figures["performance"]


@pytest.mark.parametrize("size", [0, 40])
def test_no_numbers_at_all_still_give_a_page(size):
    tables = results(*cohort(size), YEARS) if size else {}
    page, figures = rendered(tables, study())
    assert "could be tested" in page
    assert not figures


def test_a_name_that_the_templates_are_not_given_is_an_error():
    with pytest.raises(jinja2.UndefinedError, match="seed"):
        rendered({}, {key: value for key, value in study().items() if key != "seed"})


def test_an_unknown_result_is_an_error_and_an_absent_one_is_empty():
    assert Results({}, DOMAINS)["repairs"]["update"].empty
    with pytest.raises(KeyError, match="repiars"):
        Results({}, DOMAINS)["repiars"]


def test_abbreviations_are_spelt_out_before_the_findings(full):
    header = full[1].partition("</header>")[0]
    for text in ("CLMBR (clinical language model", "end-to-end (ETE)", "ACE, the absolute calibration error"):
        assert text in header


def test_each_look_has_a_colour_and_a_marker_of_its_own():
    assert len({look.colour for look in LOOKS.values()}) == len({look.marker for look in LOOKS.values()}) == len(LOOKS)


def test_the_correlation_and_its_band_equal_scipy():
    x, y = np.random.default_rng(0).normal(size=(2, 9))
    fit = stats.linregress(x, y)
    assert correlation(x, y) == pytest.approx((fit.rvalue, fit.pvalue))
    line, (_, upper) = regression_band(x, y, np.zeros(1))
    assert (line[0], upper[0] - line[0]) == pytest.approx((fit.intercept, stats.t.ppf(0.975, 7) * fit.intercept_stderr))


def words(tasks, stays):
    """The page of a study too small to have figures."""
    names = [task["name"] for task in tasks]
    tables = combine([results(*cohort(40, task=name), replicates=2) for name in names])
    return " ".join(rendered(tables, study(tasks), PROVENANCE | {"stays": stays})[0].split())


def test_a_label_file_s_task_gets_no_stays_or_adults_even_under_a_built_in_name():
    page = words([{"name": "mortality", "labels": "x", "horizon": 0}, {"name": "aki", "labels": "y"}], stays=False)
    assert not re.search(r"(?i)\bstays?\b|under 18 ?,|admission|Hospital mortality|10 rows", page)
    assert "known 0 days after" in page
    assert (
        "aki</strong>: labels and prediction times were supplied by the authors; a label is known at the time" in page
    )
    assert "no code was held back" in page
    assert "fewer than 11 patients in either class" in page


def test_the_rules_on_stays_are_given_for_the_built_in_tasks_alone():
    page = words([{"name": "icu"}, {"name": "aki", "labels": "y", "horizon": 3}], stays=True)
    assert "For ICU admission, a row is a hospital stay." in page
    assert "For aki, the rows are those of the authors" in page
    assert "ICD, CPT, HCPCS or DRG, in any table, became available at the discharge" in page
