from dataclasses import field

import numpy as np
import pandas as pd
import pytest

from ehrshift.runtime.steps import Job, Step
from ehrshift.runtime.store import Place, Store


class Doubled(Step):
    kind, version = "doubled", 1

    rate: float = 0.1
    rows: object = None
    source: object = None
    threads: int = field(default=1, compare=False)

    def make(self, out, work):
        return {"twice": 2 * self.rate}


def test_a_key_follows_settings_content_inputs_and_version(tmp_path, monkeypatch):
    store = Store(Place.of(tmp_path))

    def key(store=store, rows=(1, 2), upstream=0, **fields):
        source = Job.of(store, Doubled(upstream)).out
        return Job.of(store, Doubled(rows=pd.DataFrame({"x": rows}), source=source, **fields)).out.key

    assert key() == key(threads=2) == key(Store(Place.of(tmp_path / "moved")))
    keys = {key(), key(rate=0.2), key(rows=(2, 1)), key(upstream=1)}
    monkeypatch.setattr(Doubled, "version", 2)
    assert len({*keys, key()}) == 5


def test_a_job_commits_its_step_s_facts_and_time(tmp_path):
    job = Job.of(Store(Place.of(tmp_path)), Doubled(4))
    job()
    assert (job.out.done, job.out.facts, job.out.seconds > 0) == (True, {"twice": 8}, True)


def test_what_has_no_stable_form_cannot_enter_a_key(tmp_path):
    with pytest.raises(TypeError):
        Job.of(Store(Place.of(tmp_path)), Doubled(rows=np.array(["x"], object)))


def test_files_count_only_with_the_manifest(tmp_path):
    artifact = Store(Place.of(tmp_path)).artifact("a", 1, {})
    (artifact / "w.safetensors").write_arrays({"w": np.arange(6.0).reshape(2, 3).T})
    assert not artifact.done
    artifact.commit({"rows": np.int64(3)})
    assert (artifact.done, artifact.facts) == (True, {"rows": 3})
    assert (artifact / "w.safetensors").read_arrays()["w"].tolist() == [[0, 3], [1, 4], [2, 5]]


def test_a_write_is_unseen_until_it_is_whole(tmp_path):
    place = Place.of(tmp_path / "file")
    place.write_bytes(b"old")
    writing = place.create()
    stream = writing.__enter__()
    stream.write(b"ne")
    stream.flush()
    assert place.read_bytes() == b"old", "this is what a kill would leave"
    writing.__exit__(OSError, OSError("disk full"), None)
    assert (place.read_bytes(), list(Place.of(tmp_path).walk())) == (b"old", ["file"])
