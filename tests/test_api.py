"""The API as a guest in its caller's process, and what it refuses."""

import io
import json
import logging
import os
import shutil
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import exports
import inline
from ehrshift import api, served
from ehrshift.commands import predict as scoring
from ehrshift.errors import InputError, PredictionWarning, without_secrets

pytestmark = pytest.mark.filterwarnings("ignore::ehrshift.errors.PredictionWarning")

ROWS = pd.DataFrame({"subject_id": [1], "prediction_time": ["2018-01-02"], "name": ["JANE ROE"]})


@pytest.fixture(scope="module")
def model(small_study, tmp_path_factory):
    out = tmp_path_factory.mktemp("model")
    inline.run(small_study, out, "models=count_lr", "tasks=long_stay", "bootstrap=20", until="metrics")
    return out / "models/long_stay/count_lr"


@pytest.fixture
def predict(model, hospital):
    return lambda out=None, **options: api.predict(model, hospital, ROWS, out, **{"quiet": True, **options})


def during_scoring(monkeypatch, action):
    score = scoring.score
    monkeypatch.setattr(scoring, "score", lambda run, *rest: (action(run), score(run, *rest))[1])


def test_overlapping_calls_take_turns_and_leave_the_caller_s_output_alone(predict, monkeypatch, capfd):
    def streams():
        return sys.stdout, sys.stderr, os.fstat(1).st_ino, os.fstat(2).st_ino, dict(os.environ)

    seen, waiting, running = [], threading.Event(), []

    def look(run):
        running.append(run)
        if not seen:
            pool.submit(predict, quiet=False)
            waiting.wait(60)
        seen.append((streams(), len(running)))
        print("the caller's own")
        running.remove(run)

    predict()  # its imports may set variables
    before = streams()
    during_scoring(monkeypatch, look)
    monkeypatch.setattr(api.Terminal, "say", lambda self, text, *style: "Waiting" in text and waiting.set())
    with ThreadPoolExecutor(2) as pool:
        pool.submit(predict).result()
    assert (waiting.is_set(), seen, streams()) == (True, [(before, 1)] * 2, before)
    assert capfd.readouterr().out.count("the caller's own") == 2


def test_the_libraries_chatter_goes_to_the_log_and_the_caller_s_does_not(predict, monkeypatch, capfd):
    screen, logs = io.StringIO(), []

    def chatter(run):
        logger = logging.getLogger("library")
        monkeypatch.setattr(logger, "handlers", [logging.StreamHandler(screen)])  # as its import would, halfway
        logger.warning("retrying https://me:hunter2@host")
        warnings.warn("deprecated", stacklevel=1)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(logger.warning, "the caller's own")
            pool.submit(logging.getLogger("ehrshift").error, "a task failed")
        logs.append((run.out / "ray.log").read_bytes().decode())

    during_scoring(monkeypatch, chatter)
    predict()
    logging.getLogger("library").warning("afterwards")
    assert screen.getvalue() == "the caller's own\nafterwards\n"
    assert all(text in logs[0] for text in ("retrying https://***@host", "deprecated", "a task failed"))
    assert capfd.readouterr() == ("", "")


def test_notes_reach_the_caller_of_a_served_model(model, hospital, monkeypatch):
    during_scoring(monkeypatch, lambda run: run.note("Coded another way."))
    with pytest.warns(PredictionWarning, match="Coded another way"):
        (said,) = served.Served(str(model)).predict(ROWS.assign(data=str(hospital))).warnings
    assert "Coded another way." in said


@pytest.mark.parametrize(
    ("override", "key"),
    [
        ("data.availability=recorded", "data.availability"),
        ("data={decimal: ., availability: recorded}", "data.availability"),
        ("data.meds={discharge: OUT, billing: []}", "data.meds.billing"),
        (" data.codes =source", "data.codes"),
        ("data.meds=", "data.meds"),
        ("data={}", "data"),
        ("data.path=other", "data.path"),
        ("features.context=2", "features.context"),
        ("resources_x=1", "resources_x"),
    ],
)
def test_a_key_that_is_the_model_s_or_has_no_effect_is_refused(override, key, predict, tmp_path):
    with pytest.raises(InputError, match=f"--set {key}: predict takes only"):
        predict(overrides=[override])
    with pytest.raises(InputError, match="evaluate takes only"):
        api.evaluate("p.csv", 2010, [2011], tmp_path, overrides=[override])


def test_a_section_changes_only_the_keys_that_it_names(model, hospital, tmp_path, monkeypatch):
    copy, seen = shutil.copytree(model, tmp_path / "model"), []
    manifest = json.loads((copy / "manifest.json").read_text())
    manifest["facts"]["data"]["availability"] = "recorded"
    (copy / "manifest.json").write_text(json.dumps(manifest))
    during_scoring(monkeypatch, lambda run: seen.append(run.study.data))
    api.predict(copy, hospital, ROWS, overrides=["data={decimal: ',', meds: {discharge: OUT}}"], quiet=True)
    assert (seen[0].availability, seen[0].decimal, seen[0].meds.discharge) == ("recorded", ",", ("OUT",))


@pytest.mark.parametrize(("name", "write"), [("own.csv", "to_csv"), ("own.parquet", "to_parquet")])
def test_predict_replaces_its_own_output_and_nothing_else(name, write, predict, tmp_path, monkeypatch):
    out = tmp_path / name
    predict(out)
    scored = predict(out)
    assert out.stat().st_mode & 0o077 == 0

    during_scoring(monkeypatch, lambda run: pytest.fail("refused too late"))
    for own in (pd.DataFrame({"person_id": [1]}), scored.assign(label=1)):
        getattr(own, write)(out, index=False)
        content = out.read_bytes()
        with pytest.raises(InputError, match="which predict did not write"):
            predict(out)
        assert out.read_bytes() == content


@pytest.mark.parametrize("name", ["manifest.json", "head.safetensors", "features.parquet", "ranges.parquet"])
def test_a_truncated_file_of_a_saved_model_is_named(name, model, hospital, tmp_path):
    copy = shutil.copytree(model, tmp_path / "model")
    os.truncate(copy / name, 20)
    with pytest.raises(InputError, match=f"{copy}.*{name}"):
        api.predict(copy, hospital, ROWS, quiet=True)


@pytest.mark.parametrize(
    "call",
    [
        lambda: api.evaluate(ROWS, 2010, [2011], "out"),
        lambda: api.evaluate("p.csv", 2010, [ROWS], "out"),
        lambda: api.evaluate("p.csv", 2010, [2011], "out", horizon=ROWS.name),
        lambda: api.predict("model", ROWS, ROWS),
        lambda: api.predict("model", "export", ROWS.to_dict("records")),
        lambda: api.init(ROWS),
        lambda: api.run(ROWS, "out"),
        lambda: api.run("study.yaml", "out", overrides="seed=1"),
        lambda: api.run({"data": {"path": ROWS}, "years": exports.YEARS}, "out"),
        lambda: api.run(exports.study("x", tasks=[{"name": "t", "labels": ROWS.to_dict("records")}]), "out"),
        lambda: api.simulate("out", 5, days=ROWS),
        lambda: api.demo(None),
    ],
)
def test_an_argument_of_a_wrong_type_is_named_and_not_shown(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=r"must be .* is not|: a (DataFrame|list): ") as raised:
        call()
    assert "JANE" not in str(raised.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "uri",
    [
        "postgresql://me:hunter2@host/db",
        "mssql+pyodbc://me:p@hunter2@host:1433/db",
        "mysql://me:my hunter2@host/db",
        "postgresql:/me:hunter2@host/db",  # as pathlib spells it
        "s3://AKIA:ab/hunter2+c@bucket/omop",
        "s3://bucket/omop?region=x&secret_key=hunter2",
        "https://hunter2@host/omop",
        "https://host/omop?X-Amz-Signature=hunter2",
        "jdbc:sqlserver://host;user=me;password=hunter2",
        "host=db user=me password=hunter2",
        "Driver={x};PWD={a;hunter2}",
    ],
)
def test_credentials_are_never_shown_or_kept(uri, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    for call in (
        lambda: api.init(uri),
        lambda: api.simulate(uri, 5),
        lambda: api.run(exports.study("x"), uri),
        lambda: api.run(exports.study("x", data={"vocabulary": uri}), "out"),
        lambda: api.run(exports.study("x", seed=uri), "out"),
        lambda: api.run(exports.study("x"), "out", overrides=[uri]),
    ):
        with pytest.raises(InputError) as raised:
            call()
        assert "hunter2" not in f"{raised.value} {capfd.readouterr()}"
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "text", ["/data/me@site/x", "s3://bucket/a@b/key=1", "http://host:5000 or me@site", "key=value"]
)
def test_other_text_is_not_taken_for_credentials(text):
    assert without_secrets(text) == text
