import numpy as np
import pandas as pd
import pytest

from ehrshift.runtime.store import Place, Store


def test_a_key_follows_settings_content_inputs_and_version(tmp_path):
    store = Store(Place.of(tmp_path))

    def key(version=1, rate=0.1, rows=(1, 2), upstream=0):
        return store.artifact(
            "a", version, rate=rate, rows=pd.DataFrame({"x": rows}), source=store.artifact("b", 1, n=upstream)
        ).key

    assert key() == key()
    assert len({key(), key(version=2), key(rate=0.2), key(rows=(2, 1)), key(upstream=1)}) == 5
    assert Store(Place.of(tmp_path / "moved")).artifact("a", 1, n=1).key == store.artifact("a", 1, n=1).key


def test_what_has_no_stable_form_cannot_enter_a_key(tmp_path):
    with pytest.raises(TypeError):
        Store(Place.of(tmp_path)).artifact("a", 1, names=np.array(["x"], object))


def test_files_count_only_with_the_manifest(tmp_path):
    artifact = Store(Place.of(tmp_path)).artifact("a", 1)
    (artifact / "w.safetensors").write_arrays({"w": np.arange(6.0).reshape(2, 3).T})
    assert not artifact.done
    artifact.commit(rows=np.int64(3))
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
