"""Deaths, stays and labels as real exports record them, and rows that the data cannot follow to their outcome."""

import numpy as np
import pandas as pd
import pytest

import exports
import inline
from ehrshift.data.cohort import ending
from ehrshift.errors import InputError

OPEN_ENDED = {"end": "2040-01-01"}
STAY = "1,10,9201,2018-03-01 14:00,2018-03-04 11:00"
DAY = pd.Timedelta(days=1)


def labels(folder, **settings):
    rows = exports.cohort(folder, **{"data": OPEN_ENDED, **settings})[0]
    return rows.groupby("task").label.agg(list).to_dict()


@pytest.mark.parametrize(
    ("destination", "tables", "cohort"),
    [
        (32218, {}, {}),
        (32218, {"death": ["1,2018-03-31"]}, {}),
        (32218, {"death": ["1,2018-01-01"]}, {}),
        (2000000001, {"concept": ["2000000001,Expired in a medical facility"]}, {}),
        (2000000001, {"concept_ancestor": ["2000000001,4216643"]}, {}),
        (2000000001, {}, {"died": 2000000001}),
    ],
)
def test_a_discharge_that_means_death(destination, tables, cohort, tmp_path):
    folder = exports.omop(tmp_path / "x", visit_occurrence=[f"{STAY},,{destination}"], **tables)
    assert labels(folder, tasks=["mortality", "readmission"], cohort=cohort) == {"mortality": [True]}


@pytest.mark.parametrize(
    ("text", "dead"),
    [("20 - Expired", True), ("Patient Died", True), ("Deadwood", False), ("Alive (not deceased)", False)],
)
def test_a_destination_in_words(text, dead, tmp_path):
    times = {"visit_start_date": "2018-03-01", "visit_end_date": "2018-03-04", "discharged_to_source_value": text}
    omop = exports.table(
        exports.omop(tmp_path / "x"), "visit_occurrence", {"person_id": 1, "visit_concept_id": 9201, **times}
    )
    rows = [
        ("1950-01-01", "MEDS_BIRTH"),
        ("2018-03-01", "HOSPITAL_ADMISSION"),
        ("2018-03-04", f"HOSPITAL_DISCHARGE//{text}//x"),
    ]
    meds = exports.meds(tmp_path / "y", [(1, *row) for row in rows])
    assert labels(omop, tasks="mortality") == labels(meds, tasks="mortality") == {"mortality": [dead]}


def test_a_death_in_a_discharge_s_text_or_in_a_unit_s_destination(tmp_path):
    rows = [
        ("1950-01-01", "MEDS_BIRTH"),
        ("2018-03-01", "HOSPITAL_ADMISSION"),
        ("2018-03-04", "HOSPITAL_DISCHARGE", None, "DIED"),
    ]
    folders = [
        exports.meds(tmp_path / name, [(1, *row) for row in rows], extra=[name])
        for name in ("text_value", "discharge_location")
    ]
    unit = {
        "visit_detail_start_date": "2018-03-02",
        "visit_detail_end_date": "2018-03-04",
        "discharged_to_concept_id": 4216643,
    }
    folders.append(
        exports.table(exports.omop(tmp_path / "x", visit_occurrence=[STAY]), "visit_detail", {"person_id": 1, **unit})
    )
    assert [labels(folder, tasks="mortality") for folder in folders] == [{"mortality": [True]}] * 3


@pytest.mark.parametrize("death", [[], [{"person_id": 1, "death_date": "2018-03-04"}]])
def test_a_destination_that_is_copied_to_every_unit_does_not_date_the_death_at_the_first(death, tmp_path):
    folder = exports.omop(tmp_path / "x", visit_occurrence=[STAY])
    ends = ["2018-03-01"] if death else ["2018-03-01", "2018-03-04"]
    unit = {"person_id": 1, "visit_detail_start_date": "2018-03-01", "discharged_to_concept_id": 4216643}
    exports.table(folder, "visit_detail", *({**unit, "visit_detail_end_date": end} for end in ends))
    if death:
        exports.table(folder, "death", *death)
    assert labels(folder, tasks="mortality") == {"mortality": [True]}


def test_a_destination_that_nobody_comes_back_from_must_be_explained(tmp_path):
    visits = [f"{n},{n},9201,2010-03-01,2010-03-04,,{[77, 8546, 1, 1][n % 4]}" for n in range(120)]
    visits += [f"{n},{n + 200},9201,2012-03-01,2012-03-04,,1" for n in range(120) if n % 4 > 1]
    folder = exports.omop(tmp_path / "x", person=[f"{n},1950" for n in range(120)], visit_occurrence=visits)
    with pytest.raises(InputError, match=r"cohort.died: nobody who was discharged to 77 ever"):
        labels(folder, tasks="mortality")
    assert [sum(labels(folder, tasks="mortality", cohort={"died": died})["mortality"]) for died in (77, [])] == [30, 0]
    assert labels(folder, tasks="long_stay")


def test_cdm_6_has_its_deaths_in_the_person_table(tmp_path):
    folder = exports.omop(tmp_path / "x", visit_occurrence=[STAY])
    exports.table(folder, "person", {"person_id": 1, "year_of_birth": 1950, "death_datetime": "2018-03-04 09:00"})
    assert labels(folder, tasks="mortality") == {"mortality": [True]}


def test_a_placeholder_is_no_death(tmp_path):
    folder = exports.omop(tmp_path / "x", visit_occurrence=[STAY], death=["1,1970-01-01"])
    assert labels(folder, tasks="mortality") == {"mortality": [False]}
    assert exports.dropped(exports.source(folder)) == {("death", "dated 1970-01-01, a placeholder"): 1}


@pytest.mark.parametrize(("concept", "tables"), [(32037, {}), (38004515, {"concept_ancestor": ["38004515,9201"]})])
@pytest.mark.parametrize("cohort", [{}, {"inpatient": [9201, 262]}])
def test_a_visit_below_an_inpatient_concept_is_a_stay(concept, tables, cohort, tmp_path):
    visits = [STAY, f"1,11,{concept},2018-03-10 10:00,2018-03-20 10:00", "1,12,9201,2019-03-01,2019-03-03"]
    found = labels(exports.omop(tmp_path / "x", visit_occurrence=visits, **tables), cohort=cohort)
    assert (found["readmission"], found["long_stay"]) == ([True, False, False], [False, True, False])


def test_a_visit_in_intensive_care_is_icu_care(tmp_path):
    visits = [STAY, "1,11,32037,2018-03-04 11:00,2018-03-09 10:00"]
    assert labels(exports.omop(tmp_path / "x", visit_occurrence=visits), tasks="icu") == {"icu": [True]}


def test_overnight_visits_that_are_not_counted_are_reported_by_year(tmp_path):
    def visits(concept, year, count):
        return [f"1,,{concept},{year}-01-{day:02} 20:00,{year}-01-{day + 1:02} 09:00" for day in range(1, count + 1)]

    rows = visits(9201, 2016, 30) + visits(581385, 2017, 12) + visits(581385, 2018, 3) + visits(9203, 2019, 20)
    notes = exports.cohort(exports.omop(tmp_path / "x", visit_occurrence=rows), tasks="long_stay")[2].notes
    assert "(581385) are not counted as stays; see cohort.inpatient. By year: 2017: 12; 2018: <11." in notes[0]


PERIODS = {
    "ends the day after the discharge": (["2018-03-05"], [], False),
    "ends on day 29": (["2018-04-02"], [], False),
    "ends on day 30": (["2018-04-03"], [], True),
    "ends with the discharge, the last record": (["2018-03-04"], [], True),
    "ends with a later record": (["2018-03-20"], ["2018-03-20,"], True),
    "ends with a prescription's end": (["2018-03-20"], ["2018-03-04,2018-03-20"], True),
    "is followed at once by another": (["2018-03-05", "2018-03-06,2019-01-01"], [], True),
    "is followed by another after a gap": (["2018-03-05", "2018-06-01,2019-01-01"], [], False),
}


def test_a_readmission_row_needs_thirty_days_of_observation(tmp_path):
    cases = list(enumerate(PERIODS.values()))
    folder = exports.omop(
        tmp_path / "x",
        person=[f"{n},1950" for n, _ in cases],
        visit_occurrence=[f"{n}{STAY[1:]}" for n, _ in cases],
        observation_period=[f"{n},{'' if ',' in p else '2010-01-01,'}{p}" for n, (own, *_) in cases for p in own],
    )
    columns = ["person_id", "drug_concept_id", "drug_exposure_start_date", "drug_exposure_end_date"]
    drugs = [dict(zip(columns, [n, 1, *drug.split(",")], strict=True)) for n, (_, own, _) in cases for drug in own]
    rows, removed, _ = exports.cohort(
        exports.table(folder, "drug_exposure", *drugs), tasks="readmission", data=OPEN_ENDED
    )
    assert [list(PERIODS)[n] for n in rows.subject_id] == [name for name, case in PERIODS.items() if case[2]]
    assert removed == {("readmission", "observation ends within 30 days of discharge"): 3}


def test_periods_that_follow_an_unread_table_do_not_leave_the_positives_alone(tmp_path):
    visits = [f"{n}{STAY[1:]}" for n in range(40)] + [f"{n},11,9201,2018-03-10,2018-03-12" for n in range(10)]
    periods = [f"{n},2010-01-01,2018-03-{13 if n < 10 else 5:02}" for n in range(40)]
    tables = {"person": [f"{n},1950" for n in range(40)], "visit_occurrence": visits, "observation_period": periods}
    assert np.mean(labels(exports.omop(tmp_path / "x", **tables), tasks="readmission")["readmission"]) == 10 / 50


def steady(folder, *more, cut=None, keep_open=True, **tables):
    """Three admissions a day through 2019 and 2020, of 2, 4 and 12 nights, each of a patient of their own."""
    visits = []
    for person in range(3 * 731):
        start = pd.Timestamp("2019-01-01 10:00") + person // 3 * DAY
        stop = start + (2, 4, 12)[person % 3] * DAY
        if (ended := not cut or stop < pd.Timestamp(cut)) or keep_open:
            visits.append(f"{person},{person},9201,{start},{stop if ended else ''}")
    return exports.omop(
        folder, person=[f"{n},1950" for n in range(3 * 731)], visit_occurrence=[*visits, *more], **tables
    )


@pytest.mark.parametrize("keep_open", [True, False])
def test_the_last_admissions_are_left_out_by_their_date(keep_open, tmp_path):
    rows = exports.cohort(steady(tmp_path / "x", cut="2021-01-01", keep_open=keep_open), tasks="long_stay")[0]
    assert set(rows.groupby("prediction_time").label.mean()) == {1 / 3}
    assert str(rows.prediction_time.max().date()) == "2020-12-01"


def test_an_export_that_followed_every_stay_loses_none(tmp_path):
    assert len(exports.cohort(steady(tmp_path / "x"), tasks="long_stay")[0]) == 3 * 731


def test_stays_on_a_few_days_show_no_cut(tmp_path):
    visits = [
        f"{n},,9201,{2010 + n % 2 * 10}-03-01,{2010 + n % 2 * 10}-03-{3 + n % (11 - n % 2 * 4):02}" for n in range(200)
    ]
    folder = exports.omop(tmp_path / "x", person=[f"{n},1950" for n in range(200)], visit_occurrence=visits)
    assert len(exports.cohort(folder, tasks="long_stay")[0]) == 200


@pytest.mark.parametrize(
    ("stray", "rule"),
    [
        ("2201-05-01,2201-05-04", "admitted after the end of the data"),
        ("2021-11-01,2021-11-04", "admitted after the end of the data"),
        ("2018-05-01,2099-01-01", "a visit of over 365 days"),
        ("1970-01-01,2020-06-01", "a visit of over 365 days"),
    ],
)
def test_a_stray_date_moves_neither_the_end_of_the_data_nor_other_stays(stray, rule, tmp_path):
    conditions = {"condition_occurrence": ["0,5,2019-01-01 10:00", "0,6,2018-01-01 10:00", "0,7,2020-08-01 10:00"]}
    clean, dirty = steady(tmp_path / "x", **conditions), steady(tmp_path / "y", f"0,9999,9201,{stray}", **conditions)
    (expected, before, _), (rows, removed, _) = exports.cohort(clean), exports.cohort(dirty)
    pd.testing.assert_frame_equal(rows, expected)
    assert removed == before | {("all", f"a stray date: {rule}"): 1}
    assert exports.available(dirty) == exports.available(clean)


def test_the_last_day_of_sparse_and_of_shifted_dates_is_the_last():
    sparse = pd.Series(pd.to_datetime(["2010-01-01", "2010-01-02", "2019-05-05"]))
    assert ending.last_day(sparse) == sparse[2]
    assert ending.last_day(sparse + 150 * 365 * DAY) == sparse[2] + 150 * 365 * DAY
    ragged = pd.Series(pd.Timestamp("2000-01-01") + np.random.default_rng(0).integers(0, 7000, 300) * DAY)
    assert ending.last_day(ragged) == ragged.max()
    onward = pd.Series(pd.date_range("1900", "2100", freq="30D"))
    assert ending.last_day(onward) == onward.max(), "many dates in the future are no strays"


def custom(folder, header, *rows, data=None, **task):
    (folder.parent / "labels.csv").write_text("\n".join([header, *rows]))
    tasks = [{"name": "own", "labels": folder.parent / "labels.csv", **task}]
    found, removed, _ = exports.cohort(folder, tasks=tasks, data=data or {})
    return found, {rule: count for (_, rule), count in removed.items()}


PLAIN = "subject_id,prediction_time,boolean_value"
TOO_LATE = "its outcome falls after the end of the data"


def test_a_label_whose_horizon_passes_the_end_of_the_data_is_left_out(tmp_path):
    folder, rows = steady(tmp_path / "x", cut="2021-01-01"), ["1,2019-12-31,0", "1,2020-01-02,1", "1,2020-06-01,0"]
    found, removed = custom(folder, PLAIN, *rows, horizon=365)
    assert (len(found), removed) == (1, {TOO_LATE: 2})
    assert custom(folder, PLAIN, *rows, horizon=365, data={"end": "2021-03-01"})[1] == {TOO_LATE: 1}


def test_observation_periods_tell_the_end_of_the_data(tmp_path):
    periods = [f"{n},2010-01-01,{'2020-12-31' if n % 2 else '2099-12-31'}" for n in range(40)]
    folder = exports.omop(tmp_path / "x", person=[f"{n},1950" for n in range(40)], observation_period=periods)
    assert custom(folder, PLAIN, "1,2019-06-01,0", "1,2020-06-01,0", horizon=365)[1] == {TOO_LATE: 1}


def test_a_stray_label_time_costs_its_own_row_alone(tmp_path):
    rows = [f"1,{day},1,{day}" for day in pd.date_range("2019-01-01", periods=200)] + ["1,2018-01-01,0,2099-12-31"]
    assert custom(exports.omop(tmp_path / "x"), f"{PLAIN},label_time", *rows, data={"end": "2020-12-31"})[1] == {
        TOO_LATE: 1
    }


def test_a_label_time_stands_for_the_horizon_and_early_positives_do_not_stay_alone(tmp_path):
    rows = ["1,2019-01-01,1,2019-01-05", "1,2020-12-01,1,2020-12-02", "1,2020-12-02,0,2021-03-01"]
    found, removed = custom(exports.omop(tmp_path / "x"), f"{PLAIN},label_time", *rows, data={"end": "2020-12-31"})
    assert (list(found.label_time), removed) == ([pd.Timestamp("2019-01-05")], {TOO_LATE: 2})


@pytest.mark.parametrize("rows", [(PLAIN, "1,2019-01-01,1"), (f"{PLAIN},label_time", "1,2019-01-01,1,")])
def test_labels_need_a_horizon_or_a_label_time(rows, tmp_path):
    with pytest.raises(InputError, match=r"tasks.own.horizon: missing.*label_time"):
        custom(exports.omop(tmp_path / "x"), *rows)


def test_a_label_after_death_is_left_out(tmp_path):
    folder = exports.omop(tmp_path / "x", death=["1,2019-01-01"])
    found, removed = custom(folder, PLAIN, "1,2019-01-01 12:00,1", "1,2019-01-02,0", horizon=1)
    assert (list(found.label), removed) == ([True], {"after death": 1})


def test_labels_as_ehrshot_writes_them(tmp_path):
    rows = ["1,2019-01-01T23:59:00,True,boolean", "1,2019-02-01T23:59:00,False,boolean"]
    found, _ = custom(exports.omop(tmp_path / "x"), "patient_id,prediction_time,value,label_type", *rows, horizon=7)
    assert list(found.label) == [True, False]


def test_a_cohort_that_one_rule_empties_names_it_and_writes_its_attrition(tmp_path):
    rows = [(n, *row) for n in range(3) for row in (("1950-01-01", "MEDS_BIRTH"), ("2018-01-01", "HOSPITAL_ADMISSION"))]
    with pytest.raises(InputError, match=r"the rule 'no discharge yet' removed all.*data.meds.discharge"):
        inline.run(exports.study(exports.meds(tmp_path / "x", rows), tasks="mortality"), tmp_path / "out")
    assert pd.read_csv(tmp_path / "out/attrition.csv").set_index("rule").removed["no discharge yet"] == 3
