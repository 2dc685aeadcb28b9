"""Nothing from the future, or from test patients, reaches a model: seeded properties over generated exports."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import inline
from ehrshift import api
from ehrshift.data.features.counts import POINT
from ehrshift.data.features.timelines import Timelines
from ehrshift.data.sources import omop
from ehrshift.stages.cohort import build_cohort
from ehrshift.stages.events import read_source
from ehrshift.stages.features import build_features, count
from ehrshift.train import training
from ehrshift.train.batches import build
from ehrshift.train.sequences import read_hierarchy, read_sequences

ID_END = pd.Timestamp("2014-12-31 23:59:59.999999")


def known_at(rows, when, table, visits):
    """When each row may first be seen, worked out from the export alone. It errs on the early side."""
    time = rows[f"{when}_datetime"].fillna(pd.to_datetime(rows[f"{when}_date"]))
    if table not in ("condition_occurrence", "procedure_occurrence"):
        return time
    stays = visits[visits.visit_concept_id.isin([9201, 262])].set_index("visit_occurrence_id").visit_end_datetime
    return pd.concat([time, rows.visit_occurrence_id.map(stays)], axis=1).max(axis=1)


def disturb(source, target, chosen, rng):
    """A copy in which the rows that `chosen(patients, times)` marks are recoded, revalued, dropped or doubled."""
    shutil.copytree(source, target)
    visits, changed = pd.read_parquet(source / "visit_occurrence.parquet"), 0
    for table, (stem, when) in omop.CLINICAL.items():
        rows = pd.read_parquet(source / f"{table}.parquet")
        marked = np.asarray(chosen(rows.person_id, known_at(rows, when, table, visits)))
        new = rows[marked].sample(frac=1.3, replace=True, random_state=rng)
        choices = [*rows[f"{stem}_concept_id"].unique()[:20], *range(1, 9)]  # known codes, and ones never seen
        new[f"{stem}_concept_id"] = rng.choice(choices, len(new))
        if "value_as_number" in new:
            new["value_as_number"] = rng.normal(0, 1000, len(new))
        pd.concat([rows[~marked], new]).sample(frac=1, random_state=rng).to_parquet(
            target / f"{table}.parquet", index=False
        )
        changed += marked.sum()
    assert changed > 1000
    return target


@pytest.fixture(scope="module", params=[1, 2])
def original(request, small_study, tmp_path_factory):
    folder = tmp_path_factory.mktemp("leaks")
    api.simulate(
        folder / "export", 900, seed=request.param, days=12, codes=6, prevalence=6, format="parquet", quiet=True
    )
    study = {
        **small_study,
        "seed": request.param,
        "data": {"path": folder / "export"},
        "features": {"min_patients": 10, "min_rows": 10},
    }
    return study, inline.run(study, folder / "out", until="predictions")


def inputs(run, features, source, points):
    """What each model reads for the points, with the transforms of `features` applied to the events of `source`."""
    counted = count(run, source, features.ranges, {"": points})[""]
    lines = run.get(Timelines(source.events, features.ranges, features.vocabulary, source.ontology, "all"))

    every = np.ones(len(points), bool)
    names = replace(counted, min_patients=1).fit(every, 1)
    batch = build(read_sequences(lines, points, 4000), np.arange(len(points)), read_hierarchy(lines))
    networks = [run.job(trial).out for trial in run.backend.trials if isinstance(trial, training.Training)]
    assert len(networks) == 6  # CLMBR, and end to end for two tasks, with each architecture
    return {
        "names": list(names),
        "counts": replace(counted, min_patients=1).transform(every, names).toarray(),
        "days": [batch.bags.starts, batch.bags.values, batch.time, batch.row_days],
        "outputs": [training.apply(network, lines, [points])[0] for network in networks],
    }


def test_what_becomes_available_after_a_prediction_does_not_change_its_inputs(original, tmp_path):
    study, run = original
    rng, source = np.random.default_rng(study["seed"]), read_source(run)
    rows = build_cohort(run, source)
    features = build_features(run, source, rows)
    points = pd.concat(rows.tasks.values())[POINT].sample(frac=1, random_state=rng).drop_duplicates("subject_id")
    points["prediction_time"] -= pd.to_timedelta(rng.choice([0, 0, 6, 12], len(points)), "h")
    points = points.sort_values("subject_id", ignore_index=True)
    limit = points.set_index("subject_id").prediction_time

    def changed(name, shift):
        folder = disturb(study["data"]["path"], tmp_path / name, lambda who, when: when > who.map(limit) - shift, rng)
        return inputs(
            run, features, read_source(inline.start({**study, "data": {"path": folder}}, tmp_path / "out")), points
        )

    before = inputs(run, features, source, points)
    np.testing.assert_equal(changed("later", pd.Timedelta(0)), before)
    earlier = changed("earlier too", pd.Timedelta("6h"))
    assert earlier["names"] != before["names"]
    assert all((a != b).any() for a, b in zip(earlier["outputs"], before["outputs"], strict=True))


def fitted(run):
    """Every fitted file of a run: by kind, and for trials in the order in which they ran."""
    files = {}
    for kind, name in (("ranges", "ranges.parquet"), ("vocabulary", "vocabulary.parquet")):
        (path,) = (path for path in (run.store.place / kind).walk() if path.endswith(name))
        files[kind] = (run.store.place / kind / path).read_table().to_pydict()
    for number, trial in enumerate(run.backend.trials):
        files[f"weights {number}"] = (run.job(trial).out / "weights.safetensors").read_bytes()
        if (run.job(trial).out / "features.parquet").exists():
            files[f"pruning {number}"] = (run.job(trial).out / "features.parquet").read_table().to_pydict()
    return files


@pytest.mark.parametrize("patients", ["cohort", "all"])
@pytest.mark.slow
def test_test_patients_and_later_years_leave_everything_fitted_identical(patients, original, tmp_path):
    study, _ = original
    rng = np.random.default_rng(study["seed"])

    def run_on(folder):
        settings = {
            **study,
            "data": {"path": folder},
            "models": ["count_lr", "count_gbm", "clmbr_gru_lr", "ete_transformer"]
            if study["seed"] == 1
            else ["count_lr", "clmbr_transformer_lr", "ete_gru"],
        }
        return inline.run(
            settings, tmp_path / f"{folder.name}-out", f"pretraining.patients={patients}", until="predictions"
        )

    before = run_on(study["data"]["path"])
    cohort = pd.read_parquet(f"{before.out}/cohort.parquet")
    test = cohort.subject_id[cohort.split == "test"]
    after = run_on(
        disturb(study["data"]["path"], tmp_path / "x", lambda who, when: who.isin(test) | (when > ID_END), rng)
    )

    pd.testing.assert_frame_equal(pd.read_parquet(f"{after.out}/cohort.parquet"), cohort)
    assert fitted(after) == fitted(before)
    logits = [pd.read_parquet(f"{run.out}/predictions.parquet").query("split == 'test'") for run in (before, after)]
    assert (logits[0].logit != logits[1].logit).groupby(logits[0].model).any().all(), "every model read the change"

    (pretraining,) = (t for t in before.backend.trials if isinstance(t, training.Training) and "label" not in t.train)
    seen = pd.concat([pretraining.train, pretraining.validation]).subject_id
    assert not seen.isin(cohort.subject_id[cohort.split != "train"]).any()
    assert seen.isin(cohort.subject_id).all() == (patients == "cohort")


@pytest.mark.slow
def test_a_fatal_diagnosis_stamped_at_admission(tmp_path):
    api.simulate(
        tmp_path / "x", 3000, days=12, codes=6, prevalence=6, fatal_code=True, shifts=(), format="parquet", quiet=True
    )
    fatal = f"CONDITION//{pd.read_json(tmp_path / 'x/simulation.json', typ='series').fatal_concept_id}"
    study = {
        "data": {"path": tmp_path / "x"},
        "years": {"id": "2009-2015", "ood": "2016-2021"},
        "tasks": "mortality",
        "models": "count_lr",
        "bootstrap": 20,
    }
    truth = pd.read_parquet(tmp_path / "x/true_risk.parquet")

    def outcome(availability):
        inline.run(study, tmp_path / "out", f"data.availability={availability}")
        rows = pd.read_parquet(tmp_path / "out/predictions.parquet").query("year > 2015").merge(truth)
        excess = roc_auc_score(rows.label, rows.logit) - roc_auc_score(rows.label, rows.risk)
        return (
            excess,
            list(pd.read_csv(tmp_path / "out/suspects.csv").code),
            fatal in (tmp_path / "out/report.html").read_text(),
        )

    excess, suspects, reported = outcome("safe")
    assert (excess < 0, suspects, reported) == (True, [], False)
    excess, suspects, reported = outcome("recorded")
    assert (excess > 0.05, suspects[0], reported) == (True, fatal, True)
