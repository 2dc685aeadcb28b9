import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, log_loss, roc_auc_score

from ehrshift.eval.scoring.bootstrap import Sample, bootstrap, draws, interval
from ehrshift.eval.scoring.scorer import ACE, AUROC, INTERCEPT, SLOPE, Scorer


def plain(logit, label, reference):
    risk, prevalence = expit(logit), label.mean()
    cost = prevalence * (1 - reference) / (reference * (1 - prevalence))
    refit = LogisticRegression(C=np.inf, solver="newton-cholesky", tol=1e-12).fit(logit[:, None], label)
    return [
        roc_auc_score(label, logit),
        average_precision_score(label, logit, sample_weight=np.where(label, 1, cost)),
        np.abs(refit.predict_proba(logit[:, None])[:, 1] - risk).mean(),
        log_loss(label, risk),
        refit.coef_[0, 0],
        refit.intercept_[0],
        label.sum() / risk.sum(),
    ]


SHAPES = {
    "calibrated": lambda truth, rng: truth,
    "tied": lambda truth, rng: truth.round(),
    "overconfident": lambda truth, rng: 3 * truth + 4,
    "reversed": lambda truth, rng: -truth,
    "nearly constant": lambda truth, rng: -6 + truth / 100,
    "with outliers": lambda truth, rng: np.where(rng.random(len(truth)) < 0.02, 15, truth),
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("rows", [120, 2000])
def test_replicates_equal_scikit_learn_on_the_resampled_rows(shape, rows):
    rng = np.random.default_rng(rows)
    truth = rng.normal(-1.5, 1.5, rows)
    label, logit = rng.random(rows) < expit(truth), SHAPES[shape](truth, rng)
    ids, patient = np.unique(rng.integers(rows // 2, size=rows), return_inverse=True)
    scores = bootstrap(Sample("group", ids[patient], label, {"model": logit}), 0.1, 6, 3)["model"]
    assert scores.observed == pytest.approx(plain(logit, label, 0.1), rel=1e-4, abs=1e-5)
    for weights, found in zip(next(draws(len(ids), 6, 3, "group")), scores.replicates.T, strict=True):
        drawn = np.repeat(np.arange(rows), weights[patient])
        assert found == pytest.approx(plain(logit[drawn], label[drawn], 0.1), rel=1e-4, abs=1e-5)


def test_the_refit_converges_in_every_replicate_of_small_awkward_groups():
    rng = np.random.default_rng(0)
    for _ in range(150):
        label = np.arange(60) < rng.integers(10, 50)
        logit = (rng.standard_t(2, 60) + rng.uniform(0, 8) * label) * rng.choice([0.01, 1, 10]) + rng.normal(0, 3)
        scores = bootstrap(Sample("", np.arange(60), label, {"model": logit}), 0.2, 100, 0)["model"]
        assert (np.isnan(scores.replicates[ACE]) == np.isnan(scores.replicates[AUROC])).all()


def test_each_replicate_draws_as_many_patients_as_there_are():
    weights = np.vstack(list(draws(40_000, 30, 0, "group")))
    assert weights.shape == (30, 40_000)
    assert (weights.sum(axis=1) == 40_000).all()
    assert (weights == 0).mean() == pytest.approx(np.exp(-1), abs=0.005)


def test_a_replicate_with_one_class_has_no_numbers():
    scorer = Scorer(np.array([1.0, 0, 2, -1]), np.array([True, True, False, False]), np.arange(4), 0.5)
    assert np.isnan(scorer.score(np.array([[2, 2, 0, 0], [0, 0, 1, 3]], np.uint8))).all()


def test_risks_that_round_to_one_are_ranked_on_their_logits():
    label = np.arange(40) >= 20
    scores = bootstrap(Sample("", np.arange(40), label, {"model": 100.0 + np.arange(40)}), 0.5, 2, 0)["model"]
    assert scores.observed[AUROC] == 1


def test_separated_classes_have_an_ace_but_no_calibration_line():
    logit = np.linspace(-2, 2, 40)
    label = logit > 0
    observed = bootstrap(Sample("", np.arange(40), label, {"model": logit}), 0.5, 2, 0)["model"].observed
    assert observed[ACE] == pytest.approx(np.abs(label - expit(logit)).mean(), abs=1e-6)
    assert np.isnan(observed[[SLOPE, INTERCEPT]]).all()


def test_interval_equals_numpy_percentiles():
    values = np.random.default_rng(0).normal(size=(3, 101))
    values[1, ::3] = np.nan
    assert interval(values) == pytest.approx(np.nanpercentile(values, [50, 2.5, 97.5], axis=1).T)


def test_the_ace_expected_of_a_perfect_model_is_what_perfect_models_score():
    rng, scored, expected = np.random.default_rng(0), [], []
    for index in range(150):
        logit = rng.normal(-3, 1.5, 1000)
        sample = Sample(str(index), np.arange(1000), rng.random(1000) < expit(logit), {"model": logit})
        scores = bootstrap(sample, 0.1, 50, 0)["model"]
        scored.append([scores.observed[ACE], np.median(scores.replicates[ACE])])
        expected.append([scores.sampling_ace, np.sqrt(2) * scores.sampling_ace])
    assert np.mean(expected, axis=0) == pytest.approx(np.mean(scored, axis=0), rel=0.15)


@pytest.fixture(scope="module")
def script():
    return runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "interval_coverage.py"))


@pytest.mark.parametrize("rows_a_patient", [1, 3])
def test_intervals_hold_the_true_value(script, rows_a_patient):
    held = script["coverage"](script["true_values"](200_000), rows_a_patient, sets=150, replicates=200)
    assert held.between(0.88, 0.995).all(), held


def test_a_smaller_later_group_does_not_look_less_calibrated(script):
    assert script["false_degradation"]("calibrated", 3000, 300, sets=100, replicates=100) <= 0.05
