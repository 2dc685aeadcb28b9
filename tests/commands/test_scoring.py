"""`predict` reads the times as they are meant, and says what an export lacks of the model's inputs."""

import shutil

import numpy as np
import pandas as pd
import pytest

import exports
import inline
from ehrshift import api
from ehrshift.data.features.ranges import ValueRanges
from ehrshift.data.features.tokens import STATE, Tokens
from ehrshift.errors import InputError, PredictionWarning

MODELS = ["count_lr", "clmbr_gru_lr"]


@pytest.fixture(scope="module")
def out(small_study, tmp_path_factory):
    out = tmp_path_factory.mktemp("scoring")
    inline.run({**small_study, "models": MODELS, "tasks": "long_stay", "bootstrap": 20}, out, until="metrics")
    return out


@pytest.fixture
def rows(out):
    return pd.read_parquet(out / "predictions.parquet").query("model == 'count_lr'")[::10]


def copy(hospital, tmp_path, *without):
    return shutil.copytree(hospital, tmp_path / "x", ignore=lambda *_: [f"{table}.parquet" for table in without])


@pytest.mark.filterwarnings("error::ehrshift.errors.PredictionWarning")
def test_a_date_or_its_last_minute_is_the_end_of_that_day(out, rows, hospital):
    forms = ["%F", "%F 23:59", "%F 23:59:59", "%F 23:59:59.997", "%F 06:00"]
    at = pd.concat(rows[["subject_id"]].assign(prediction_time=rows.prediction_time.dt.strftime(f)) for f in forms)
    scored = api.predict(out / "models/long_stay/count_lr", hospital, at, quiet=True)
    *ends, morning = np.split(scored.logit.to_numpy(), len(forms))
    np.testing.assert_allclose(ends, [rows.logit] * 4, atol=1e-5)
    assert not np.allclose(morning, rows.logit, atol=0.01)
    assert list(scored.prediction_time) == list(pd.to_datetime(at.prediction_time, format="ISO8601"))


@pytest.mark.parametrize("model", MODELS)
def test_an_export_without_tables_that_the_model_reads_is_refused(model, out, rows, hospital, tmp_path):
    folder = copy(hospital, tmp_path, "measurement", "visit_occurrence")
    pd.read_parquet(folder / "drug_exposure.parquet")[:0].to_parquet(folder / "drug_exposure.parquet")
    with pytest.raises(InputError, match="the model reads") as refusal:
        api.predict(out / "models/long_stay" / model, folder, rows, quiet=True)
    setting = str(refusal.value).split("'")[1]
    assert set(setting[len("data.absent=[") : -1].split(", ")) == {"measurement", "drug_exposure", "visit_occurrence"}
    scored = api.predict(out / "models/long_stay" / model, folder, rows, overrides=[setting], quiet=True)
    assert scored.probability.notna().all()


def test_a_code_that_is_known_only_through_an_ancestor_is_not_known(out, rows, hospital, tmp_path):
    folder, pairs = copy(hospital, tmp_path), [pd.read_parquet(hospital / "concept_ancestor.parquet")]
    for table in ("condition_occurrence", "drug_exposure", "procedure_occurrence", "measurement"):
        events, column = pd.read_parquet(folder / f"{table}.parquet"), f"{table.partition('_')[0]}_concept_id"
        old = events[column].astype("int64")
        pairs.append(
            pd.DataFrame({"ancestor_concept_id": old.unique(), "descendant_concept_id": old.unique() + 10**10})
        )
        events.assign(**{column: old + 10**10}).to_parquet(folder / f"{table}.parquet")
    pd.concat(pairs).to_parquet(folder / "concept_ancestor.parquet")
    with pytest.warns(
        PredictionWarning, match=r"codes of 1\d% of the events \(\d\d% in its study\); it reads 8\d% more"
    ):
        api.predict(out / "models/long_stay/clmbr_gru_lr", folder, rows, quiet=True)


def temperatures(folder, column):
    """Each of 20 patients has a body temperature in °C, and 80 more have one in °F."""
    rows = [(n, 36 + n / 10, 586323) for n in range(20)] + [(20 + n, 96 + n / 10, 9289) for n in range(80)]
    if column == "unit":
        return exports.meds(folder, [(n, "2018-01-01", "T", *rest) for n, *rest in rows], extra=["unit"])
    common = {"measurement_concept_id": 3020891, "measurement_date": "2018-01-01"}
    results = [{"person_id": n, "value_as_number": value, column: unit, **common} for n, value, unit in rows]
    return exports.table(exports.omop(folder, person=[f"{n},1950" for n in range(100)]), "measurement", *results)


@pytest.mark.parametrize("column", ["unit_concept_id", "unit_source_value", "unit"])
def test_values_in_different_units_are_never_compared(column, tmp_path):
    folder = temperatures(tmp_path / "x", column)
    source, run = exports.source(folder), inline.start(exports.study(folder), tmp_path / "out")
    bounds = pd.DataFrame({"subject_id": range(100), "end": pd.Timestamp("2019-01-01").as_unit("us")})
    ranges = run.get(ValueRanges(source.events, bounds, run.study.report.min_cell)).frame("ranges")

    def having(state, ranges):
        tokens = Tokens.read(source.events, 0, ranges, bounds)
        return list(tokens.subject[tokens.names[tokens.token].str.endswith(STATE + state)])

    assert (having("low", ranges), having("high", ranges)) == ([0, *range(20, 27)], [18, 19, *range(92, 100)])
    assert having("normal", ranges[ranges.unit == "9289"]) == list(range(27, 92)), "an unknown unit has no state"
    pooled = ranges[ranges.unit == "9289"].drop(columns="unit")
    assert having("low", pooled) == list(range(27)), "a model of format 1 keeps its one range"


def test_results_in_a_unit_that_the_model_has_not_seen_are_named(out, rows, hospital, tmp_path):
    folder = copy(hospital, tmp_path)
    pd.read_parquet(folder / "measurement.parquet").assign(unit_concept_id=8753).to_parquet(
        folder / "measurement.parquet"
    )
    with pytest.warns(PredictionWarning, match="100% of the results with no reference range are in units"):
        api.predict(out / "models/long_stay/count_lr", folder, rows, quiet=True)
