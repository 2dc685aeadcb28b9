"""The results folder: whose files it holds, who may read them, and damage to them."""

import json
import os
import shutil
from fnmatch import fnmatch

import pytest

import inline
from ehrshift import api
from ehrshift.commands import running
from ehrshift.errors import InputError
from ehrshift.runtime.store import Place
from ehrshift.stages import delivery


@pytest.fixture(scope="module")
def run(small_study):
    study = {**small_study, "models": "count_lr", "tasks": "long_stay", "bootstrap": 20}

    def run(out, *overrides, **options):
        umask = os.umask(0o002)
        try:
            with pytest.MonkeyPatch.context() as patch:
                patch.setattr(running, "RayBackend", Backend)
                return api.run(study, out, overrides=overrides, **{"quiet": True, **options})
        finally:
            assert os.umask(umask) == 0o002

    return run


class Backend(inline.InProcess, running.RayBackend):
    """Starts no Ray."""


@pytest.fixture(scope="module")
def first(run, tmp_path_factory):
    out = tmp_path_factory.mktemp("folder") / "results"
    out.mkdir(0o755)
    run(out)
    return out


@pytest.fixture
def out(first, tmp_path):
    return shutil.copytree(first, tmp_path / "results")


def as_of_the_first_release(out):
    for manifest in (out / "store").glob("*/*/manifest.json"):
        manifest.write_text(json.dumps({k: v for k, v in json.loads(manifest.read_text()).items() if k != "sizes"}))
    record = json.loads((out / delivery.DELIVERED).read_text())
    (out / delivery.DELIVERED).write_text(json.dumps({k: v for k, v in record.items() if k not in delivery.RUN_FILES}))
    for path in out.rglob("*"):
        path.chmod(0o755 if path.is_dir() else 0o644)


def exposed(out):
    return [path.name for path in out.iterdir() if path.stat().st_mode & 0o077]


def test_all_that_a_run_writes_into_an_open_folder_is_private(first):
    assert {"cohort.parquet", "store", "ray.log", "mlflow.db", "mlflow-files"} <= {p.name for p in first.iterdir()}
    assert exposed(first) == []
    assert not [path for path in (first / "store").rglob("*") if path.stat().st_mode & 0o077]
    assert first.stat().st_mode & 0o777 == 0o755


@pytest.mark.parametrize(
    ("readers", "modes"), [("", (0o700, 0o600)), ("group", (0o770, 0o660)), ("all", (0o775, 0o664))]
)
def test_the_user_can_name_other_readers(readers, modes, run, monkeypatch, tmp_path):
    monkeypatch.setenv("EHRSHIFT_READERS", readers)
    run(tmp_path / "new/results", until="events")
    assert tuple((tmp_path / name).stat().st_mode & 0o777 for name in ("new", "new/results/accounting.csv")) == modes


@pytest.mark.parametrize(
    "name", ["timings.csv", "resolved.yaml", "ray.log", "decay.csv", "report.html", "figures/decay.svg", "models"]
)
def test_a_user_s_file_is_refused_before_anything_is_written(name, run, tmp_path):
    Place.of(tmp_path / name).write_bytes(b"mine")
    for dry_run in (False, True):
        with pytest.raises(InputError, match=f"holds {name}, not written by ehrshift"):
            run(tmp_path, dry_run=dry_run)
    assert {name: info.size for name, info in Place.of(tmp_path).walk().items()} == {name: 4}


def test_every_file_of_a_run_is_looked_for_beforehand(first):
    names = delivery.written(Place.of(first))
    assert len(names) > 25
    assert [name for name in names if not any(fnmatch(name, pattern) for pattern in delivery.STUDY)] == []


def test_a_folder_of_the_first_release_is_reused_and_made_private_once(run, out):
    as_of_the_first_release(out)
    (out / "figures/mine.svg").write_text("mine")
    assert run(out).timings.cached.all()
    assert exposed(out) == []
    (out / "report.html").chmod(0o644)
    run(out)
    assert exposed(out) == ["report.html"]
    assert (out / "figures/mine.svg").read_text() == "mine"


def test_an_earlier_study_leaves_no_empty_folder(run, out):
    run(out, "grids.lr.c=0.1", until="predictions")
    assert {path.name for path in out.iterdir() if path.is_dir()} == {"store", "meds_predictions", "mlflow-files"}


@pytest.mark.parametrize(
    ("pattern", "old"),
    [
        ("store/cohort/*/manifest.json", False),
        ("store/results/*/metrics.csv", False),
        ("store/saved/*/models/*/*/head.safetensors", False),
        ("store/cohort/*/cohort.parquet", True),
        ("models/*/*/head.safetensors", True),
    ],
)
def test_a_truncated_or_missing_file_is_made_again(pattern, old, run, out):
    if old:
        as_of_the_first_release(out)
    (file,) = out.glob(pattern)
    content = file.read_bytes()
    for damage in (lambda: os.truncate(file, len(content) // 2), file.unlink):
        damage()
        run(out, until="metrics")
        assert file.read_bytes().partition(b'"seconds"')[0] == content.partition(b'"seconds"')[0]


def test_a_truncated_list_of_the_results_is_made_again(run, out):
    before = delivery.written(Place.of(out))
    os.truncate(out / delivery.DELIVERED, 20)
    (out / "figures/mine.svg").write_text("mine")
    run(out)
    assert (delivery.written(Place.of(out)), (out / "figures/mine.svg").exists()) == (before, True)


def test_results_go_to_standard_output_and_progress_to_standard_error(run, out, capsys):
    run(out, quiet=False)
    shown, said = capsys.readouterr()
    for text in ("AUROC on test", "count_lr", str(out / "report.html"), "mlflow server"):
        assert (text in shown, text in said) == (True, False)
    assert ("cached" in shown, "cached" in said) == (False, True)
    run(out, quiet=False, dry_run=True)
    shown, said = capsys.readouterr()
    assert ("cached" in shown, "trials" in shown, said) == (True, True, "")
