"""A second run recomputes what depends on a change, and nothing else."""

import os
import shutil
from collections import Counter

import pandas as pd
import pytest

import inline
from ehrshift import api
from ehrshift.errors import InputError, RunError

pytestmark = pytest.mark.slow

RESULTS = {"predictions": 1, "metrics": 2, "explanation": 2, "repairs": 2, "results": 1}


def made(out):
    return {path.parent for path in (out / "store").glob("*/*/manifest.json")}


@pytest.fixture(scope="module")
def first(small_study, tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    shutil.copytree(small_study["data"]["path"], folder / "export")
    inline.run({**small_study, "data": {"path": folder / "export"}}, folder / "out")
    return folder


@pytest.fixture
def again(first, small_study, tmp_path):
    """Runs in a moved copy of the first run's folders, and counts the new artifacts by kind."""
    shutil.copytree(first, tmp_path, dirs_exist_ok=True)

    def run(*overrides, until="metrics"):
        before = made(tmp_path / "out")
        inline.run({**small_study, "data": {"path": tmp_path / "export"}}, tmp_path / "out", *overrides, until=until)
        return dict(Counter(path.parent.name for path in made(tmp_path / "out") - before))

    return run


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ("resources={shards: 5, workers: 3}", {}),
        ("grids.lr.c=[1, 0.01]", {}),
        ("bootstrap=50", {"metrics": 2, "repairs": 2, "results": 1}),
        ("grids.lr.c=[0.1]", {"head": 6, "refit": 6, "saved": 6, **RESULTS}),
        ("features.min_rows=5", {"head": 2, "refit": 2, "saved": 2, **RESULTS}),
        ("ete.epochs=1", {"network": 4, "outputs": 4, "saved": 4, **RESULTS}),
        ("grids.gru.rate=[0.01, 1e30]", {"network": 3, "predictions": 1}),
        ("cohort.icu=1", {"cohort": 1, "saved": 10}),
    ],
)
def test_a_changed_setting(change, expected, again):
    assert again(change) == expected


def test_a_new_task_reuses_the_encoders(again):
    new = again("tasks=[long_stay, readmission, mortality]")
    assert (new["network"], new["metrics"]) == (2, 1), "its two end-to-end models, and its own bootstrap"
    assert not new.keys() & {"events", "ranges", "counts", "vocabulary", "timelines"}


def test_a_replaced_file(again, tmp_path):
    os.utime(tmp_path / "export/concept.parquet")
    assert again(until="features") == {"meanings": 1, "ontology": 1, "audit": 2, "vocabulary": 1, "timelines": 1}
    os.utime(tmp_path / "export/measurement.parquet")
    assert again(until="cohort") == {"events": 1, "ontology": 1, "cohort": 1}


def test_files_without_a_manifest_are_never_read(again, first, tmp_path):
    for kind in ("counts", "head", "predictions"):
        for manifest in (tmp_path / "out/store" / kind).glob("*/manifest.json"):
            for file in manifest.parent.rglob("*.*"):
                file.write_bytes(file.read_bytes()[:50])
            manifest.unlink()
    (tmp_path / "out/predictions.parquet").unlink()
    assert again() == {"counts": 2, "head": 6, "predictions": 1}
    assert (tmp_path / "out/predictions.parquet").read_bytes() == (first / "out/predictions.parquet").read_bytes()


def test_bad_input_leaves_earlier_results_whole(again, tmp_path):
    def results():
        return {path: path.read_bytes() for path in (tmp_path / "out").glob("*.*")}

    before = results()
    with pytest.raises(InputError, match=r"years\.id"):
        again("data.codes=source", "years={id: 1950, ood: 1951}")
    assert results() == before
    assert len(before) > 8


def test_the_folder_never_mixes_two_studies(again, first, tmp_path):
    again(until="cohort")
    assert (tmp_path / "out/report.html").exists()
    again("seed=1", until="cohort")
    assert not (tmp_path / "out/metrics.csv").exists()
    assert not list((tmp_path / "out").glob("figures/*"))
    assert again() == {}
    assert (tmp_path / "out/metrics.csv").read_bytes() == (first / "out/metrics.csv").read_bytes()


def test_shuffled_rows_and_other_shards_give_the_same_results(first, small_study, tmp_path):
    (tmp_path / "export").mkdir()
    for path in (first / "export").glob("*.parquet"):
        pd.read_parquet(path).sample(frac=1, random_state=0).to_parquet(tmp_path / "export" / path.name, index=False)
    inline.run({**small_study, "data": {"path": tmp_path / "export"}}, tmp_path, "resources.shards=5", until="metrics")
    for name, read in (
        ("cohort.parquet", pd.read_parquet),
        ("predictions.parquet", pd.read_parquet),
        ("metrics.csv", pd.read_csv),
    ):
        pd.testing.assert_frame_equal(read(tmp_path / name), read(first / "out" / name), atol=1e-4, rtol=1e-3)


def test_a_diverged_trial_is_recorded_and_only_a_whole_grid_of_them_fails_the_run(again, tmp_path):
    again("grids.gru.rate=[0.01, 1e30]")
    failed = pd.read_csv(tmp_path / "out/trials.csv").query("status == 'failed'")
    assert sorted(failed.model) == ["clmbr_gru", "ete_gru", "ete_gru"]
    assert not failed.selected.any()
    with pytest.raises(RunError, match="Every trial of clmbr_gru failed: the loss diverged"):
        again("grids.gru.rate=1e30")
    assert not list((tmp_path / "out/store").glob("*/*/checkpoint*"))


def test_a_dry_run_lists_stages_and_trials_and_does_nothing(first, small_study, capsys):
    before = sorted((first / "out").rglob("*"))
    result = api.run(
        {**small_study, "data": {"path": first / "export"}},
        first / "out",
        overrides=["grids.gru.rate=[1, 2, 3]"],
        dry_run=True,
    )
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"features cached", "encoders to run", "clmbr_gru 3 1 3", "ete_gru 3 2 6", "count_lr 2 2 4"} <= set(lines)
    assert list(result.timings.stage) == ["events", "cohort", "features"]
    assert sorted((first / "out").rglob("*")) == before
