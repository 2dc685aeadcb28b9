"""Count features and timelines, against written-out cases and a slow version."""

import numpy as np
import pandas as pd
import pytest

import exports
import inline
from ehrshift.data.cohort.calendar import Calendar
from ehrshift.data.cohort.domains import Domains
from ehrshift.data.features.counts import BIN, BINS
from ehrshift.data.features.tokens import STATE
from ehrshift.stages.cohort import Rows
from ehrshift.stages.events import read_source
from ehrshift.stages.features import build_features
from ehrshift.train.batches import build
from ehrshift.train.sequences import read_hierarchy, read_sequences


class Made:
    """The features of some points, with everything fitted on all their patients."""

    def __init__(self, folder, points, shards=1, min_cell=1, **settings):
        self.points = pd.DataFrame(points, columns=["subject_id", "prediction_time"]).astype(
            {"prediction_time": "datetime64[us]"}
        )
        rows = self.points.assign(label=np.arange(len(points)) % 2 == 0, split="train", year=2018, label_year=2018)
        study = exports.study(folder, features={"min_patients": 1, **settings}, resources={"shards": shards})
        study["report"] = {"min_cell": min_cell}
        self.run = inline.start(study, f"{folder}-out{shards}")
        self.source = read_source(self.run)
        cohort = Rows(None, {"t": rows}, {}, Calendar(), Domains.of(self.run.study.years))
        self.features = build_features(self.run, self.source, cohort)

    def counts(self):
        counts, every = self.features.counts["t"], np.ones(len(self.points), bool)
        names = counts.fit(every, 1)
        readable = names.str.replace(BIN, " @ ").str.replace(STATE, " = ")
        return [set(readable[row > 0]) for row in counts.transform(every, names).toarray()]

    def days(self):
        """For each point, the nodes of each day that its encoder output depends on."""
        names = (self.features.vocabulary / "vocabulary.parquet").read_frame().name.str.replace(STATE, " = ")
        sequences = read_sequences(self.features.timelines, self.points, self.run.study.features.context)
        batch = build(sequences, np.arange(len(sequences.length)), read_hierarchy(self.features.timelines))
        bags = [set(names[bag]) for bag in np.split(batch.bags.values, batch.bags.starts[1:-1])]
        firsts = np.flatnonzero(batch.time[:, -1])
        found = {
            row: bags[firsts[firsts <= day][-1] : day + 1] for row, day in zip(batch.rows, batch.row_days, strict=True)
        }
        return [found[row] for row in range(len(self.points))]


BORN = [(1, "1950-06-15", "MEDS_BIRTH")]


def test_one_event_and_labels_at_several_distances(tmp_path):
    folder = exports.meds(tmp_path / "x", [*BORN, (1, "2018-01-01 10:00", "A")])
    later = ["-1us", "0s", "86399s", "1D", "191h", "8D", "10D", "31D", "100D"]
    made = Made(folder, [(1, pd.Timestamp("2018-01-01 10:00") + pd.Timedelta(delay)) for delay in later])
    expected = [set(), *({f"A @ {BINS[number]}"} for number in (0, 0, 1, 1, 2, 2, 3, 3))]
    assert made.counts() == [{"AGE//65-69", *names} for names in expected]
    assert made.days() == [[set()]] + [[set(), {"A"}]] * 8


def test_a_noon_prediction_sees_half_a_day_and_no_undated_event(tmp_path):
    rows = [
        (1, None, "SEX"),
        (1, "2018-01-01 09:00", "A"),
        (1, "2018-01-01 12:00", "B"),
        (1, "2018-01-01 15:00", "C"),
        (1, "2018-01-01", "UNDATED"),
    ]
    made = Made(exports.meds(tmp_path / "x", BORN + rows), [(1, "2018-01-01 12:00"), (1, "2018-01-01 23:59:59.999999")])
    assert made.days() == [[{"SEX"}, {"A", "B"}], [{"SEX"}, {"A", "B", "C", "UNDATED"}]]
    assert [any("UNDATED" in name for name in row) for row in made.counts()] == [False, True]


def test_a_later_death_leaves_no_trace(tmp_path):
    alike = [
        (n, time, code)
        for n in (1, 2)
        for time, code in (
            ("1950-01-01", "MEDS_BIRTH"),
            ("2018-01-01 09:00", "HOSPITAL_ADMISSION"),
            ("2018-01-01 10:00", "A"),
        )
    ]
    ends = [
        (1, "2018-01-03 10:00", "HOSPITAL_DISCHARGE//HOME"),
        (2, "2018-01-09 10:00", "HOSPITAL_DISCHARGE//DIED"),
        (2, "2018-01-09", "MEDS_DEATH"),
        (2, "2018-01-01 09:00", "ICD10CM/I46"),
    ]
    made = Made(exports.meds(tmp_path / "x", alike + ends), [(1, "2018-01-01 23:59"), (2, "2018-01-01 23:59")])
    assert made.counts()[0] == made.counts()[1]
    assert made.days() == [[set(), {"HOSPITAL_ADMISSION", "A"}]] * 2


def test_result_states(tmp_path):
    history = [f"1,7,2010-01-01 10:00,{value}" for value in range(1, 101)]
    results = {
        "9": "low",
        "10": "normal",
        "90": "normal",
        "91": "high",
        "50,60,70": "low",
        "95,,99": "normal",
        "95,0,0": "high",
        ",,,4181412": "4181412",
        ",,,0,trace": "trace",
    }
    times = pd.date_range("2021-01-01 10:00", periods=len(results), freq="2D")
    rows = [f"1,7,{time},{result}" for time, result in zip(times, results, strict=True)]
    made = Made(exports.omop(tmp_path / "x", measurement=history + rows), [(1, time) for time in times])
    today = [{name for name in row if name.endswith(BINS[0])} for row in made.counts()]
    assert today == [{f"MEASUREMENT//7{end} @ {BINS[0]}" for end in ("", f" = {state}")} for state in results.values()]


def test_the_paper_s_inputs_leave_out_demographics_and_states(tmp_path):
    folder = exports.omop(tmp_path / "x", measurement=["1,7,2018-01-01 10:00,5,1,2"])
    points = [(1, "2018-06-01"), (1, "2018-07-01")]
    assert Made(folder, points, inputs="paper").days()[0] == [set(), {"MEASUREMENT", "MEASUREMENT//7"}]
    assert Made(folder, points).days()[0] == [
        {"GENDER", "GENDER//female"},
        {"MEASUREMENT", "MEASUREMENT//7", "MEASUREMENT//7 = high"},
    ]


def test_a_million_measurements_over_twenty_thousand_days(tmp_path):
    folder = exports.meds(
        tmp_path / "x", [(1, "1940-01-01", "MEDS_BIRTH"), (1, None, "SEX"), (1, "2017-01-01 10:00", "LAST")]
    )
    days = pd.date_range(end="2016-12-31 10:00", periods=20_000, unit="us").repeat(50)
    pd.DataFrame({"subject_id": 1, "time": days, "code": "HR"}).to_parquet(folder / "data/1.parquet")
    made = Made(folder, [(1, "2016-01-01"), (1, "2018-01-01")], context=100)
    assert made.days() == [[{"SEX"}] + [{"HR"}] * 99, [{"SEX"}] + [{"HR"}] * 98 + [{"LAST"}]]
    assert made.counts()[0] >= {f"HR @ {name}" for name in BINS}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.slow
def test_against_a_slow_version_for_any_number_of_shards(seed, tmp_path):
    rng = np.random.default_rng(seed)

    def times(count):
        return pd.Timestamp("2018-01-01") + pd.to_timedelta(6 * rng.integers(0, 300, count), "h")

    events = pd.DataFrame(
        {"subject": rng.integers(0, 12, 400), "time": times(400), "code": rng.choice(list("ABCDEFG"), 400)}
    )
    folder = exports.meds(tmp_path / "x", [*events.itertuples(index=False), (12, None, "ALONE")])
    points = sorted({*zip(rng.integers(0, 13, 80), times(80), strict=True)})
    events.loc[events.time.dt.hour == 0, "time"] += pd.Timedelta("1D") - pd.Timedelta("1us")

    counts, days = [], []
    for subject, time in points:
        seen = events[(events.subject == subject) & (events.time <= time)]
        ago = [(time - when).days for when in seen.time]
        counts.append(
            {f"{code} @ {BINS[(d >= 1) + (d >= 8) + (d >= 31)]}" for code, d in zip(seen.code, ago, strict=True)}
        )
        days.append([set(), *[set(day.code) for _, day in seen.groupby(seen.time.dt.date)][-14:]])
        if subject == 12:
            counts[-1], days[-1] = {f"ALONE @ {BINS[3]}"}, [{"ALONE"}]
    for shards in (1, 30):
        made = Made(folder, points, shards, context=15)
        assert made.counts() == counts
        assert made.days() == days


def test_what_only_a_few_patients_have_is_no_feature_however_many_their_rows(tmp_path):
    rows = [(n, "2018-01-01 10:00", "SHARED") for n in range(11)] + [(0, "2018-01-01 10:00", "OWN")]
    made = Made(
        exports.meds(tmp_path / "x", rows),
        [(n, f"2018-01-01 12:{minute}") for n in range(11) for minute in range(10, 40)],
        min_cell=11,
    )
    assert [name.partition(BIN)[0] for name in made.features.counts["t"].fit(np.ones(330, bool), 25)] == ["SHARED"]


def test_features_of_fewer_training_rows_than_the_least_are_dropped(tmp_path):
    rows = [(n, "2018-01-01 10:00", code) for n in range(6) for code in ("ALL", "EVEN" if n % 2 == 0 else "ODD")]
    made = Made(exports.meds(tmp_path / "x", rows), [(n, "2018-01-01 12:00") for n in range(6)], shards=3)
    kept = made.features.counts["t"].fit(np.arange(6) < 5, 3)
    assert [name.partition(BIN)[0] for name in kept] == ["ALL", "EVEN"]
