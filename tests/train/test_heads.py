import lightgbm
import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from ehrshift.train.catalogue import HEADS
from ehrshift.train.heads import gbm, logistic, lr
from ehrshift.train.heads.fitting import log_loss
from ehrshift.tune import grids
from ehrshift.tune.trials import search


def problem(kind, rows=600):
    rng = np.random.default_rng(0)
    x = (
        rng.normal(size=(2 * rows, 10)) @ rng.normal(size=(10, 40)) + 3
    )  # collinear and off centre, like representations
    if kind == "sparse":
        x = (rng.random((2 * rows, 200)) < rng.random(200) ** 3).astype(float)
    signal = x @ rng.normal(size=x.shape[1])
    y = rng.random(2 * rows) < expit(2 * (signal - signal.mean()) / signal.std() - 1.5)
    x = sparse.csr_array(x) if kind == "sparse" else x.astype(np.float32)
    return (x[:rows], y[:rows]), (x[rows:], y[rows:])


@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_every_point_of_the_path_is_scikit_learn_s_fit_from_cold(kind):
    (x, y), (held_out, _) = problem(kind)
    strengths = lr.LrGrid().c
    for c, (weights, _) in zip(strengths, logistic.path(x, y, strengths), strict=True):
        cold = LogisticRegression(C=c, solver="newton-cholesky", tol=1e-12, max_iter=500).fit(x.astype(float), y)
        expected = cold.decision_function(held_out.astype(float))
        assert np.abs(logistic.predict(weights, held_out) - expected).max() < 0.01 * expected.std()


@pytest.mark.parametrize("kind", ["dense", "sparse"])
def test_fits_that_are_out_of_the_running_change_neither_the_winner_nor_their_own_losses_much(kind):
    train, (x, y) = problem(kind)
    exact = [logistic.predict(weights, x) for weights, _ in logistic.path(*train, HEADS["lr"].grid().c)]
    losses, weights = search(HEADS["lr"], train, (x, y), grids.points(HEADS["lr"].grid()), 0)
    assert losses == pytest.approx([log_loss(logits, y) for logits in exact], rel=0.01)
    np.testing.assert_allclose(logistic.predict(weights, x), exact[np.argmin(losses)], atol=1e-3)


GRIDS = {
    "lr": lr.LrGrid(),
    "gbm": gbm.GbmGrid(rate=(0.1,), leaves=(4,), boosting=("gbdt", "dart", "goss"), trees=(60,)),
}


@pytest.mark.parametrize("kind", ["dense", "sparse"])
@pytest.mark.parametrize("name", HEADS)
def test_a_search_keeps_the_point_with_the_least_validation_loss(name, kind):
    train, (x, y) = problem(kind)
    losses, weights = search(HEADS[name], train, (x, y), grids.points(GRIDS[name]), 0)
    assert len(set(losses)) == len(grids.points(GRIDS[name]))
    assert log_loss(HEADS[name].predictor(weights)(x), y) == min(losses)
    assert min(losses) < 0.95 * log_loss(np.full(len(y), np.log(y.mean() / (1 - y.mean()))), y)


@pytest.mark.parametrize("name", HEADS)
def test_with_no_features_a_head_gives_the_prevalence(name):
    data = sparse.csr_array((100, 0)), np.arange(100) < 20
    _, weights = search(HEADS[name], data, data, grids.points(GRIDS[name])[:1], 0)
    assert expit(HEADS[name].predictor(weights)(data[0])) == pytest.approx(0.2, abs=1e-3)


def test_a_point_that_does_not_converge_costs_no_earlier_one(monkeypatch):
    monkeypatch.setattr(logistic, "MAX_STEPS", 3)
    losses, weights = search(HEADS["lr"], *problem("sparse"), [{"c": 1e-6}, {"c": 100}], 0)
    assert [loss is None for loss in losses] == [False, True]
    assert weights


def test_trees_stop_where_lightgbm_s_own_early_stopping_does():
    train, validation = problem("dense")
    point = {"rate": 0.1, "leaves": 31, "boosting": "gbdt", "trees": 1000, "patience": 10}
    (loss,), _ = search(HEADS["gbm"], train, validation, [point], 0)
    settings = {"objective": "binary", "early_stopping_round": 10, "verbosity": -1, "seed": 0}
    stock = lightgbm.train(settings, lightgbm.Dataset(*train), 1000, [lightgbm.Dataset(*validation)])
    assert loss == pytest.approx(stock.best_score["valid_0"]["binary_logloss"])
