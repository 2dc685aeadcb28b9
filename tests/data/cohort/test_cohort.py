"""Little timelines with their labels beside them."""

import numpy as np
import pandas as pd
import pytest

import exports
from ehrshift.data.cohort.calendar import Calendar
from ehrshift.data.cohort.domains import Domain
from ehrshift.data.cohort.folds import Fold, split_of
from ehrshift.data.cohort.years import Span
from ehrshift.errors import InputError

OPEN_ENDED = {"end": "2040-01-01"}
IN = "2018-03-01 14:00"


def case(name, expected, *visits, death=(), icu=(), born="1950,6,15"):
    """`expected` is the first stay's mortality, long stay, ICU and readmission: 1, 0, or - for no row."""
    return name, (expected, visits, death, icu, born)


CASES = dict(
    [
        case("six nights", "0000", f"{IN},2018-03-07 23:00"),
        case("seven nights, under seven times 24 hours", "0100", f"{IN},2018-03-08 01:00"),
        case("home on the admission day", "----", f"{IN},2018-03-01 23:00"),
        case("discharge before admission", "----", f"{IN},2018-02-20 10:00"),
        case("no discharge", "----", f"{IN},"),
        case("still a patient", "----", f"{IN},2018-03-09 10:00,32220"),
        case("18 tomorrow", "----", f"{IN},2018-03-03 10:00", born="2000,3,2"),
        case("18 today", "0000", f"{IN},2018-03-03 10:00", born="2000,3,1"),
        case("dies on the discharge date", "100-", f"{IN},2018-03-03 10:00", death=["2018-03-03"]),
        case("dies the day after", "0000", f"{IN},2018-03-03 10:00", death=["2018-03-04"]),
        case("dies on the admission day", "----", f"{IN},2018-03-03 10:00", death=["2018-03-01"]),
        case("a died discharge with no death row", "100-", f"{IN},2018-03-03 10:00,,4216643"),
        case("two deaths", "100-", f"{IN},2018-03-03 10:00", death=["2019-01-01", "2018-03-02"]),
        case("visits that touch", "0100", f"{IN},2018-03-04 10:00", "2018-03-04 10:00,2018-03-09 10:00"),
        case(
            "a visit inside another",
            "0100",
            f"{IN},2018-03-09 10:00",
            "2018-03-02 10:00,2018-03-03 10:00",
            "2018-03-05 10:00,2018-03-06 10:00",
        ),
        case("back on the discharge date", "000-", f"{IN},2018-03-04 10:00", "2018-03-04 10:01,2018-03-09 10:00"),
        case("back on day 1", "0001", f"{IN},2018-03-04 23:00", "2018-03-05 01:00,2018-03-09 10:00"),
        case(
            "back on day 30, for a stay outside the cohort",
            "0001",
            f"{IN},2018-03-04 01:00",
            "2018-04-03 22:00,2018-04-03 23:00",
        ),
        case("back on day 31", "0000", f"{IN},2018-03-04 23:00", "2018-04-04 01:00,2018-04-09 10:00"),
        case(
            "a 40-day stay, and back five days later",
            "0101",
            f"{IN},2018-04-10 10:00",
            "2018-04-15 10:00,2018-04-18 10:00",
        ),
        case("ICU after midnight", "0010", f"{IN},2018-03-04 10:00", icu=["2018-03-02 00:00:01,2018-03-03 10:00"]),
        case(
            "ICU in the evening, and again later",
            "00-0",
            f"{IN},2018-03-04 10:00",
            icu=["2018-03-01 20:00,2018-03-01 22:00", "2018-03-03 10:00,"],
        ),
        case(
            "ICU from before the admission", "00-0", f"{IN},2018-03-04 10:00", icu=["2018-02-28 20:00,2018-03-02 10:00"]
        ),
        case(
            "ICU in another stay",
            "0000",
            f"{IN},2018-03-04 10:00",
            "2019-01-01 10:00,2019-01-05 10:00",
            icu=["2019-01-02 10:00,2019-01-03 10:00"],
        ),
        case(
            "ICU in an earlier stay too",
            "0010",
            f"{IN},2018-03-04 10:00",
            "2017-01-01 10:00,2017-01-05 10:00",
            icu=["2017-01-01 11:00,2017-01-03 10:00", "2018-03-03 10:00,"],
        ),
        case(
            "ICU after the death date",
            "100-",
            f"{IN},2018-03-04 10:00",
            death=["2018-03-02"],
            icu=["2018-03-03 10:00,"],
        ),
    ]
)


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    tables = {"person": [], "visit_occurrence": [], "death": [], "visit_detail": []}
    for person, (_, visits, deaths, icus, born) in enumerate(CASES.values()):
        tables["person"].append(f"{person},{born}")
        tables["visit_occurrence"] += [f"{person},{100 * person + n},9201,{visit}" for n, visit in enumerate(visits)]
        tables["death"] += [f"{person},{death}" for death in deaths]
        tables["visit_detail"] += [f"{person},32037,{icu}" for icu in icus]
    return exports.cohort(exports.omop(tmp_path_factory.mktemp("cases") / "x", **tables), data=OPEN_ENDED)


@pytest.mark.parametrize("name", CASES)
def test_labels(name, labelled):
    rows = labelled[0].query("subject_id == @person", local_dict={"person": list(CASES).index(name)})
    expected, visits = CASES[name][:2]
    left = "2018-03-09" if name == "visits that touch" else visits[0].split(",")[1][:10]
    found = ""
    for task, day in (("mortality", IN[:10]), ("long_stay", IN[:10]), ("icu", IN[:10]), ("readmission", left)):
        own = rows[(rows.task == task) & (rows.prediction_time.astype(str) == f"{day} 23:59:59.999999")]
        found += "".join(own.label.astype(int).astype(str)) or "-"
    assert found == expected


def test_attrition_adds_up(labelled):
    rows, removed, run = labelled
    assert {rule: count for (task, rule), count in removed.items() if task == "all"} == {
        "joined to a visit that it overlaps": 3,
        "under 18 on the admission day": 1,
        "discharge before admission": 1,
        "no discharge yet": 2,
        "discharge or death by the end of the admission day": 3,
    }
    for task, table in pd.read_csv(f"{run.out}/attrition.csv").groupby("task"):
        assert (-table.left.diff()[1:] == table.removed[1:]).all()
        assert task == "all" or table.left.iloc[-1] == (rows.task == task).sum()


def stays(*spans, concept=9201, person=1):
    return [f"{person},{n},{concept},{start} 10:00,{end} 10:00" for n, (start, end) in enumerate(spans)]


def test_readmission_near_the_end_of_the_data_is_left_out_whatever_its_label(tmp_path):
    visits = stays(("2018-01-01", "2018-01-05"), ("2018-06-01", "2018-06-05"), ("2018-06-10", "2018-06-20"))
    rows, removed, _ = exports.cohort(exports.omop(tmp_path / "x", visit_occurrence=visits), tasks=["readmission"])
    assert [str(time.date()) for time in rows.label_time] == ["2018-02-04"]
    assert removed == {("readmission", "discharged within 30 days of the end of the data"): 2}


def test_no_model_learns_from_an_outcome_known_after_its_years(tmp_path):
    visits = stays(("2019-06-01", "2019-06-05"), ("2019-12-10", "2019-12-15"), ("2019-12-28", "2020-01-03"))
    rows, _, _ = exports.cohort(
        exports.omop(tmp_path / "x", visit_occurrence=visits), tasks=["long_stay", "readmission"], data=OPEN_ENDED
    )
    assert list(rows.year) == [2019, 2019, 2019, 2019, 2019, 2020]
    fold = Fold(Domain("early", "id", 0, Span(2000, 2019)))
    assert list(fold.rows(rows, rows.split[0])) == [True, True, False, True, False, False]


def test_ten_admissions_share_a_split_and_one_can_be_drawn(tmp_path):
    visits = stays(*((f"{year}-01-01", f"{year}-01-05") for year in (1990, *range(2008, 2018))))
    folder = exports.omop(tmp_path / "x", visit_occurrence=visits)
    rows, _, _ = exports.cohort(folder, data=OPEN_ENDED)
    assert (len(rows), rows.split.nunique()) == (40, 1)
    drawn = [
        exports.cohort(folder, tasks=["long_stay"], cohort={"admissions": "one"}, seed=seed)[0] for seed in range(6)
    ]
    assert [len(rows) for rows in drawn] == [1] * 6
    assert len({rows.year[0] for rows in drawn}) > 1


def test_the_split_is_a_hash_of_seed_and_patient():
    subjects = np.arange(-20_000, 20_000)
    split = split_of(subjects, 0)
    assert [(split == name).mean() for name in ("train", "validation", "test")] == pytest.approx(
        [0.7, 0.15, 0.15], abs=0.007
    )
    assert (split_of(subjects[::-7], 0) == split[::-7]).all()
    assert (split_of(subjects, 1) == split).mean() == pytest.approx(0.7**2 + 2 * 0.15**2, abs=0.01)


@pytest.mark.parametrize("setting", [{"icu": 77}, {"icu_care_sites": 5}, {"icu_source_values": "MICU"}, {}])
def test_icu_by_concept_site_or_source_value(setting, tmp_path):
    folder = exports.omop(
        tmp_path / "x",
        visit_occurrence=stays(("2018-01-01", "2018-01-05")),
        visit_detail=["1,77,2018-01-03 10:00,,5,MICU"],
    )
    rows, _, run = exports.cohort(folder, tasks=["icu"], cohort=setting)
    assert list(rows.label) == [bool(setting)]
    assert any("cohort.icu" in note for note in run.notes) == (not setting)


def test_admissions_under_other_concepts_stop_the_run_until_they_are_listed(tmp_path):
    visits = stays(("2018-01-01", "2018-01-05")) + stays(
        ("2017-01-01", "2017-01-05"), ("2016-01-01", "2016-01-05"), concept=581385
    )
    folder = exports.omop(tmp_path / "x", visit_occurrence=visits)
    with pytest.raises(InputError, match=r"only 1 of 3 overnight visits.*581385: 2, 9201: 1"):
        exports.cohort(folder)
    assert len(exports.cohort(folder, tasks=["long_stay"], cohort={"inpatient": 9201})[0]) == 1


@pytest.fixture
def shifted(tmp_path):
    visits = [row for person in (11, 12, 13, 14) for row in stays(("2151-01-01", "2151-01-05"), person=person)]
    folder = exports.omop(tmp_path / "x", visit_occurrence=visits)
    (folder / "person.csv").write_text(
        "person_id,year_of_birth,person_source_value\n" + "".join(f"{n + 10},2100,{n}\n" for n in (1, 2, 3, 4))
    )

    def with_offsets(text):
        (tmp_path / "offsets.csv").write_text(text)
        return exports.cohort(
            folder, tasks=["readmission"], data={"year_offsets": tmp_path / "offsets.csv"} if text else {}
        )

    return with_offsets


def test_offsets_relabel_years_and_move_no_timestamp(shifted):
    rows, removed, _ = shifted("subject_id,years\n11,-140\n12,-130\n13,-100\n")
    assert list(zip(rows.year, rows.prediction_time.dt.year, strict=True)) == [(2011, 2151), (2021, 2151)]
    assert removed == {("readmission", "no year offset"): 1, ("readmission", "outside the study's years"): 1}


def test_mimic_s_patients_file_gives_bands_and_joins_on_the_source_value(shifted):
    bands = ["1,F,2150,2014 - 2016", "2,M,2150,2017 - 2019", "3,M,2148,2017 - 2019", "4,F,2151,2017 - 2019"]
    rows, removed, _ = shifted("\n".join(["subject_id,gender,anchor_year,anchor_year_group", *bands]))
    assert rows[["subject_id", "year"]].values.tolist() == [[11, 2016], [13, 2021], [14, 2018]]
    assert removed == {("readmission", "its band of years straddles the end of the ID years"): 1}


def test_a_band_cuts_timelines_where_the_id_years_surely_still_hold():
    calendar = Calendar(pd.DataFrame({"low": [-136], "high": [-134]}, index=[1]))
    assert str(calendar.bounds(pd.Series([1]), 2010, 2019).end[0]) == "2153-12-31 23:59:59.999999"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("subject_id,years\n11,-140\n99,-140\n", "only 1 of the 4 patients have an offset"),
        ("subject_id,years\n11,-140\n11,-141\n", "11 has two different offsets"),
        ("subject_id,years\n11,\n", "gives no offset"),
        ("subject_id,shift\n11,-140\n", "no column years or anchor_year"),
    ],
)
def test_bad_offsets(text, message, shifted):
    with pytest.raises(InputError, match=message):
        shifted(text)


def test_shifted_years_are_shown_with_the_remedy(tmp_path):
    folder = exports.omop(
        tmp_path / "x", visit_occurrence=stays(("2110-01-01", "2110-01-05"), ("2200-01-01", "2200-01-05"))
    )
    with pytest.raises(InputError, match=r"from 2110 to 2200.*data.year_offsets"):
        exports.cohort(folder)


@pytest.fixture
def custom(tmp_path):
    folder = exports.omop(tmp_path / "x", person=["1,1950", "2,1960"])

    def with_labels(*parts):
        (tmp_path / "labels").mkdir()
        for number, rows in enumerate(parts):
            (tmp_path / f"labels/{number}.csv").write_text(f"Subject_ID,prediction_time,boolean_value\n{rows}")
        return exports.cohort(folder, tasks=[{"name": "sepsis", "labels": tmp_path / "labels", "horizon": 2}])

    return with_labels


def test_labels_are_joined_on_keys_however_they_are_cut_and_spelt(custom):
    rows, removed, _ = custom(
        "2,2018-01-01 12:00,1\n1,2019-01-01,FALSE\n9,2018-01-01,0\n",
        "1,2018-01-01,True\n2,2018-01-01 12:00,1.0\n2,2017-01-01,\n",
    )
    assert rows[["subject_id", "year", "label"]].values.tolist() == [[1, 2018, True], [1, 2019, False], [2, 2018, True]]
    assert str(rows.label_time[2]) == "2018-01-03 12:00:00"
    assert {rule for _, rule in removed} == {
        "no label",
        "a second row for one patient and time",
        "no such patient in the data",
    }


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,2018-01-01,1\n1,2018-01-01,0\n", "both positive and negative"),
        ("1,2018-01-01,maybe\n", "column boolean_value, data row 1: 'maybe'"),
        ("1,2018-01-01,1\n1,,1\n", "column prediction_time, data row 2: no value"),
    ],
)
def test_bad_labels(rows, message, custom):
    with pytest.raises(InputError, match=message):
        custom(rows)


def test_a_task_that_matches_nobody_is_named(custom):
    assert "sepsis is skipped: none of its labels" in custom("9,2018-01-01,1\n")[2].notes[0]
