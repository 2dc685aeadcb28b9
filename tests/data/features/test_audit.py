"""The leak audit finds a code that is the outcome, wherever before the prediction it lies."""

import numpy as np
import pandas as pd
import pytest

import exports
import inline

NOON = pd.Timestamp("2018-06-01 12:00")
PATIENTS = range(200)


def positive(patient):
    return patient % 4 == 0


def audit(folder, events, label=positive):
    """`events` are (patient, how long before the prediction, code, …)."""
    rows = [(n, "1950-01-01", "MEDS_BIRTH") for n in PATIENTS] + [(0, "2019-12-01 10:00", "LAST")]
    exports.meds(
        folder / "x", rows + [(n, NOON - pd.Timedelta(ago), *rest) for n, ago, *rest in events], extra=["text_value"]
    )
    labels = {"subject_id": PATIENTS, "prediction_time": NOON, "label": [label(n) for n in PATIENTS]}
    pd.DataFrame(labels).to_parquet(folder / "labels.parquet")
    task = {"name": "t", "labels": folder / "labels.parquet", "horizon": 1}
    study = exports.study(folder / "x", tasks=[task], models="count_lr", resources={"shards": 3})
    inline.run(study, folder / "out", until="features", quiet=False)
    (path,) = folder.glob("out/store/audit/*/suspects.parquet")
    return pd.read_parquet(path).set_index("code")


def test_each_suspect_is_named_with_its_window(tmp_path, capsys):
    events = [(n, ago, f"AT {ago}") for n in PATIENTS[::4] for ago in ("2h", "30h", "10D", "100D")]
    events += [(n, ("2h", "30h", "10D", "100D")[n // 4 % 4], "SPREAD") for n in PATIENTS[::4]]
    events += [(n, ("30h", "10D")[n // 4 % 2], "RECENT") for n in PATIENTS[::4]]
    events += [(n, "100D", "RECENT") for n in PATIENTS]
    events += [(n, "30h", "CULTURE", None, "grew" if positive(n) else None) for n in PATIENTS]
    events += [(n, ago, "INNOCENT") for n in PATIENTS[::3] for ago in ("2h", "10D")]
    found = audit(tmp_path, events)
    assert found.window.to_dict() == {
        "AT 2h": "day 0",
        "AT 30h": "days 1-7",
        "AT 10D": "days 8-30",
        "AT 100D": "31 days or more",
        "SPREAD": "any time",
        "RECENT": "days 1-7, days 8-30",
        "CULTURE = grew": "days 1-7",
    }
    assert (found.auroc == 1).all()
    assert (found.rows == found.patients).all()
    assert "AT 30h (days 1-7)" in "".join(capsys.readouterr())


@pytest.mark.parametrize(("every", "expected"), [(8, ["SURE"]), (20, [])])
def test_a_code_that_only_positives_have_needs_enough_patients(every, expected, tmp_path):
    assert list(audit(tmp_path, [(n, "10D", "SURE") for n in PATIENTS[::every]]).index) == expected


def test_many_windows_of_many_codes_raise_no_alarm_by_luck(tmp_path):
    rng = np.random.default_rng(0)
    events = [(n, f"{rng.choice([2, 30, 240, 2400])}h", f"C{c}") for c in range(600) for n in rng.choice(200, 25)]
    assert audit(tmp_path, events, lambda n: n % 3 > 0).empty
