"""On simulated data the models learn, and none beats the true risk."""

import numpy as np
import pandas as pd
import pytest

import inline
from ehrshift import api
from ehrshift.train.heads.fitting import log_loss

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    folder = tmp_path_factory.mktemp("learning")
    api.simulate(folder / "export", 5000, days=15, codes=10, prevalence=5, shifts=(), format="parquet", quiet=True)
    small = {"width": 32, "rate": 0.01}
    study = {
        "data": {"path": folder / "export"},
        "years": {"id": "2009-2016", "ood": "2017-2021"},
        "tasks": ["mortality", "long_stay"],
        "bootstrap": 20,
        "pretraining": {"epochs": 6, "batch_days": 400, "sizes": 0.2},
        "ete": {"epochs": 4, "batch_days": 1000},
        "grids": {"gru": small, "transformer": {**small, "layers": 1, "heads": 2}, "lr": {"c": [0.001, 0.01, 0.1, 1]}},
    }
    inline.run(study, folder, until="metrics")
    return folder


def test_each_encoder_beats_the_base_rates(out):
    trials = pd.read_csv(out / "trials.csv").query("stage == 'pretraining'")
    assert len(trials) == 2
    assert (trials.validation_loss < 0.97 * trials.base_rate_loss).all()


def test_a_head_does_better_on_a_pretrained_encoder_than_on_an_untrained_one(out):
    probes = pd.read_csv(out / "probes.csv")
    loss = probes.pivot_table("log_loss", ["encoder", "task"], "kind")
    assert len(loss) == 4
    assert (loss.grid < loss.untrained).all()
    sizes = probes.query("kind == 'size'").groupby(["encoder", "pretraining_patients"]).pretraining_loss.first()
    assert (sizes.groupby("encoder").diff().dropna() < 0).tolist() == [True, True]


def test_a_probe_of_the_winner_is_the_final_model(out):
    probes = pd.read_csv(out / "probes.csv").query("kind == 'grid' and encoder == 'gru'")
    metrics = pd.read_csv(out / "metrics.csv").query(
        "model == 'clmbr_gru_lr' and metric == 'log_loss' and period == 'group'"
    )
    assert list(probes.log_loss) == pytest.approx(list(metrics.observed), rel=1e-3)


def test_every_model_lies_between_the_prevalence_and_the_true_risk(out):
    truth = pd.read_parquet(out / "export/true_risk.parquet")
    rows = pd.read_parquet(out / "predictions.parquet").query("split == 'test' or year > 2016")
    rows = rows.merge(truth, how="left", validate="many_to_one")
    assert rows.risk.notna().all()
    assert rows.groupby(["task", "model"]).ngroups == 10
    for _, own in rows.groupby(["task", "model"]):
        label, prevalence = own.label.to_numpy(), own.label.mean()
        advantage = np.log(np.where(label, own.probability / own.risk, (1 - own.probability) / (1 - own.risk)))
        assert advantage.mean() < 2 * advantage.std() / np.sqrt(len(own))
        assert log_loss(own.logit, label) < log_loss(np.full(len(own), np.log(prevalence / (1 - prevalence))), label)
