import re
import shlex
import shutil
import socket
import subprocess
from pathlib import Path

import pandas as pd
import pytest
from mlflow import MlflowClient

import inline
from ehrshift.runtime.store import Place, Store
from ehrshift.runtime.tracking import Tracker

pytestmark = pytest.mark.slow


def publish(study, out, *overrides, tracker=None):
    tracker = tracker or Tracker.for_results(Place.of(out), pytest.fail)
    inline.run(
        study,
        out,
        "grids.gru.rate=[0.01, 0.001]",
        "models=[count_lr, clmbr_gru_lr, ete_gru]",
        *overrides,
        tracker=tracker,
    )
    tracker.close("FINISHED")


def runs(out):
    client = MlflowClient(f"sqlite:///{out}/mlflow.db")
    return client, client.search_runs([client.get_experiment_by_name("ehrshift").experiment_id])


@pytest.fixture(scope="module")
def out(small_study, tmp_path_factory):
    out = tmp_path_factory.mktemp("tracked")
    publish(small_study, out)
    return out


def test_the_study_is_the_parent_of_its_trials_and_final_models(out):
    client, found = runs(out)
    (parent,) = (run for run in found if run.data.tags["stage"] == "study")
    children = [run for run in found if run is not parent]
    assert pd.Series(run.data.tags["stage"] for run in children).value_counts().to_dict() == {
        "final": 6,
        "ete": 4,
        "head": 4,
        "pretraining": 2,
    }
    assert {run.data.tags["mlflow.parentRunId"] for run in children} == {parent.info.run_id}
    assert {run.info.status for run in found} == {"FINISHED"}
    assert sum("selected" in run.data.tags for run in children) == 7
    assert (parent.data.params["years.id"], parent.data.tags["version.ray"], parent.data.tags["synthetic"]) == (
        "2009-2014",
        "2.61.0",
        "true",
    )
    assert parent.data.tags["fingerprint"] in (out / "report.html").read_text()
    assert {"report.html", "study.yaml", "tables", "figures"} == {
        file.path for file in client.list_artifacts(parent.info.run_id)
    }


def test_the_manual_s_filters_find_runs(out):
    client, found = runs(out)
    filters = re.findall(r"(?m)\| `(tags\..* = .*)` \|$", (Path(__file__).parents[2] / "docs/mlflow.md").read_text())
    counts = [
        len(client.search_runs([found[0].info.experiment_id], f.replace("mortality", "long_stay"))) for f in filters
    ]
    assert counts == [3, 2, 1, 1, 1]


def test_curves_and_intervals_are_those_of_the_tables(out):
    client, found = runs(out)
    named = {run.info.run_name: run for run in found}
    curve = client.get_metric_history(named["clmbr_gru: rate=0.01"].info.run_id, "validation_loss")
    assert [point.step for point in curve] == [1, 2]
    assert min(point.value for point in curve) == pytest.approx(pd.read_csv(out / "trials.csv").validation_loss[1])

    assert named["clmbr_gru_lr long_stay"].data.params["encoder.width"] == "8"
    assert "encoder.heads" not in named["clmbr_gru_lr long_stay"].data.params
    final = named["count_lr long_stay"]
    table = (
        pd.read_csv(out / "metrics.csv")
        .query("model == 'count_lr' and task == 'long_stay' and metric == 'auroc'")
        .set_index("years")
    )
    assert final.data.metrics["auroc_lower/2018-2021"] == pytest.approx(table.lower["2018-2021"])
    by_year = {str(point.step): point.value for point in client.get_metric_history(final.info.run_id, "auroc/by_year")}
    assert by_year == pytest.approx(table.estimate[table.index.str.isdigit()].dropna().to_dict())


def test_only_aggregates_leave_the_results_folder(out):
    tables = list((out / "mlflow-files").rglob("*.csv"))
    assert len(tables) > 8
    for path in tables:
        table = pd.read_csv(path)
        assert "subject_id" not in table
        counts = table.filter(["rows", "events", "patients", "removed", "left"]).apply(pd.to_numeric, errors="coerce")
        assert not ((counts > 0) & (counts < 11)).any(axis=None), path.name
    assert pd.read_csv(out / "metrics.csv").events.between(1, 10).any(), "the local tables keep small counts"


def test_a_server_that_is_down_costs_nothing_and_later_runs_add_each_thing_once(
    out, small_study, tmp_path, monkeypatch
):
    shutil.copytree(out / "store", tmp_path / "store")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    warnings = []
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        publish(
            small_study,
            tmp_path,
            tracker=Tracker(f"http://127.0.0.1:{refusing.getsockname()[1]}", warn=warnings.append),
        )
    assert len(warnings) == 1
    assert (tmp_path / "report.html").exists()

    for overrides, studies in (((), 1), (["resources.cpus=1"], 1), (["bootstrap=30"], 2)):
        publish(small_study, tmp_path, *overrides)
        assert len(runs(tmp_path)[1]) == studies * len(runs(out)[1])


@pytest.mark.parametrize("shared", [False, True])
def test_files_lie_beside_the_database_and_none_comes_from_the_working_directory(shared, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("uv.lock", "pyproject.toml"):
        (tmp_path / name).write_text("private")
    out = tmp_path / "what%20if?"
    home = tmp_path / "team" if shared else out
    if shared:
        monkeypatch.setenv("MLFLOW_TRACKING_URI", "sqlite:///team/mlflow.db")
    saved = Store(Place.of(out)).artifact("saved", 1, {})
    saved.commit({})

    tracker = Tracker.for_results(Place.of(out), pytest.fail)
    tracker.describe("study", {"name": "study"}, {"versions": {}, "fingerprint": "", "synthetic": True})
    tracker.child("final", "final", {}, {}, [])
    tracker.model("final", saved.place)

    assert (home / "mlflow.db").exists()
    (model,) = home.glob("mlflow-files/*/artifacts/model")
    assert not {"uv.lock", "pyproject.toml"} & {path.name for path in model.iterdir()}


@pytest.mark.parametrize(("uri", "own"), [("postgresql+psycopg://db/x", True), ("https://tracker", False)])
def test_only_a_server_is_trusted_to_keep_files(uri, own, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    out = Place.of(tmp_path)
    assert Tracker.for_results(out, pytest.fail).files == (out / "mlflow-files" if own else None)


def track(out, key="study", warn=pytest.fail):
    """A study with one file."""
    report = Store(Place.of(out)).artifact("report", 1, {})
    (report / "report.html").write_bytes(key.encode())
    tracker = Tracker.for_results(Place.of(out), warn)
    tracker.describe(key, {"name": "study"}, {"versions": {}, "fingerprint": "", "synthetic": True})
    tracker.attach(report, ["report.html"])
    return tracker


@pytest.fixture
def copy(out, tmp_path):
    """A results folder that holds the database alone."""
    return Path(shutil.copy(out / "mlflow.db", tmp_path)).parent


def test_mlflow_s_variables_choose_the_experiment(copy, monkeypatch):
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "team")
    tracker = track(copy)
    number = tracker.client.get_experiment_by_name("team").experiment_id
    assert tracker.parent.info.experiment_id == number
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", number)
    assert track(copy, "another").parent.info.experiment_id == number


def test_tracking_goes_on_after_a_run_or_the_experiment_is_deleted(copy):
    first, said = track(copy), []
    first.client.delete_run(first.parent.info.run_id)
    second = track(copy)
    assert second.parent.info.run_id != first.parent.info.run_id
    first.client.delete_experiment(first.parent.info.experiment_id)
    third = track(copy, "another", said.append)
    assert third.parent.info.run_id in {run.info.run_id for run in runs(copy)[1]}
    assert said == ["  MLflow's experiment 'ehrshift' had been deleted, and is restored."]


@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_moved_folder_writes_where_it_is_and_keeps_its_earlier_files(move, out, tmp_path):
    old, new = tmp_path / "old place", tmp_path / "new%20place"
    old.mkdir()
    shutil.copy(out / "mlflow.db", old)
    earlier = track(old, "earlier").parent
    move(old, new)
    left = Place.of(old).walk().keys()
    later = track(new, "later")
    assert Place.of(old).walk().keys() == left
    shutil.rmtree(old, ignore_errors=True)
    for run, text in ((earlier, "earlier"), (later.parent, "later")):
        assert Path(later.client.download_artifacts(run.info.run_id, "report.html", tmp_path)).read_text() == text


def test_the_password_of_a_tracking_uri_is_not_shown(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    said = []
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://me:hunter2@127.0.0.1:{refusing.getsockname()[1]}")
        track(tmp_path, warn=said.append)
    assert ("***@127.0.0.1" in said[0], "hunter2" in said[0]) == (True, False)


def test_the_server_s_command_needs_no_path_and_switches_off_mlflow_s_calls(tmp_path):
    command = Tracker.for_results(Place.of(tmp_path / "it's here"), pytest.fail).server_command
    done = subprocess.run(["/bin/sh", "-c", f"{command} --help"], env={"PATH": str(tmp_path)}, capture_output=True)
    assert b"--backend-store-uri" in done.stdout, done.stderr
    words = shlex.split(command)
    assert {"MLFLOW_DISABLE_TELEMETRY=true", "MLFLOW_MODEL_CATALOG_URI="} <= set(words)
    assert words[-1] == f"sqlite:///{tmp_path}/it's here/mlflow.db"
