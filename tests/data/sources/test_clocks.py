"""Events and labels at the same instants, saved in different zones."""

import pandas as pd
import pytest

import exports
import inline
from ehrshift.errors import InputError

INSTANTS = pd.to_datetime(["2018-01-10 17:00", "2018-07-10 16:00"], utc=True)  # noon in New York
NEW_YORK = "America/New_York"


def save(path, zone, **columns):
    """As Parquet, or as text that ends in an offset."""
    (name, times), *_ = columns.items()
    frame = pd.DataFrame({**columns, name: times.tz_convert(zone), "subject_id": 1})
    path.parent.mkdir(parents=True, exist_ok=True)
    frame.to_parquet(path) if path.suffix == ".parquet" else frame.to_csv(path, index=False)
    return path


def study(tmp_path, events, labels, **data):
    save(tmp_path / f"x/data/0.{events[1]}", events[0], time=INSTANTS + pd.Timedelta("1h"), code="LATER")
    file = save(tmp_path / f"labels.{labels[1]}", labels[0], prediction_time=INSTANTS, label=True)
    rows = exports.cohort(tmp_path / "x", tasks=[{"name": "t", "labels": file, "horizon": 1}], data=data)[0]
    return list(rows.prediction_time.dt.hour), list(exports.events(tmp_path / "x", data=data).available.dt.hour)


@pytest.mark.parametrize(("events", "labels"), [("parquet", "parquet"), ("csv", "parquet"), ("parquet", "csv")])
def test_two_zones_are_refused_until_the_study_names_its_clock(events, labels, tmp_path):
    with pytest.raises(
        InputError, match=r"data/0.* in (America/New_York|UTC-0.:00), and .*labels.* in UTC\. .*data.timezone"
    ):
        study(tmp_path, (NEW_YORK, events), ("UTC", labels))
    assert study(tmp_path, (NEW_YORK, events), ("UTC", labels), timezone=NEW_YORK) == ([12, 12], [13, 13])


def test_one_zone_under_two_spellings_is_one_clock(tmp_path):
    assert study(tmp_path, ("US/Eastern", "parquet"), (NEW_YORK, "csv")) == ([12, 12], [13, 13])


def test_zones_that_differ_in_summer_alone(tmp_path):
    with pytest.raises(InputError, match="Europe/London"):
        study(tmp_path, ("Europe/London", "parquet"), ("UTC", "csv"))


def test_the_files_of_one_export_share_a_clock(tmp_path):
    for number, zone in enumerate(["Asia/Kolkata", "UTC"]):
        save(tmp_path / f"x/data/{number}.csv", zone, time=INSTANTS, code="A")
    with pytest.raises(InputError, match=r"UTC\+05:30"):
        exports.events(tmp_path / "x")
    assert exports.events(tmp_path / "x", data={"timezone": "Asia/Kolkata"}).time.dt.hour.tolist() == [22, 22, 21, 21]


def test_a_date_is_not_moved_to_the_evening_before(tmp_path):
    folder = exports.omop(tmp_path / "x", death=["1,2018-03-01 00:00:00 UTC"])
    persons = exports.source(folder, data={"timezone": NEW_YORK}).events.shard(0, "persons.parquet").read_frame()
    assert persons.death[0] == pd.Timestamp("2018-03-01")


def test_an_unknown_zone(tmp_path):
    with pytest.raises(InputError, match=r"data.timezone: 'Boston'.*America/New_York"):
        exports.source(tmp_path, data={"timezone": "Boston"})


def test_events_with_no_zone_are_on_the_study_s_clock(tmp_path, capsys):
    file = save(tmp_path / "labels.csv", "UTC", prediction_time=INSTANTS, label=True)
    settings = exports.study(exports.omop(tmp_path / "x"), tasks=[{"name": "t", "labels": file, "horizon": 1}])
    for overrides, hours in (((), [17, 16]), ([f"data.timezone={NEW_YORK}"], [12, 12])):
        inline.run(settings, tmp_path / "out", *overrides, until="cohort", quiet=False)
        assert ("The labels are in UTC" in capsys.readouterr().err) == (not overrides)
        assert pd.read_parquet(tmp_path / "out/cohort.parquet").prediction_time.dt.hour.tolist() == hours
