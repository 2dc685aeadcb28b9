"""Files as users save them give what clean files give, or a message that names the cause."""

import csv
import gzip
import re
import shutil

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import exports
from ehrshift.data import settings
from ehrshift.data.settings import DataSettings, Notation
from ehrshift.data.sources import cdm, omop
from ehrshift.data.sources.files.values import BadValue, parse, typed
from ehrshift.errors import InputError

BIG = 9007199254740993  # 2^53 + 1
TABLES = {
    "person": [f"{BIG},1950,6,15,8532", "-7,1960,,,8507"],
    "visit_occurrence": [f"{BIG},10,9201,2018-08-03 22:20:52,2018-08-06 10:00:00,,4216643"],
    "condition_occurrence": [f"{BIG},111,2018-08-03 22:20:52,10", "-7,0,2018-09-01 08:00:00,,,,NA"],
    "measurement": [f"{BIG},222,2018-08-04 07:30:00,1.5,1,2", "-7,222,2018-08-13 07:30:00,,,,,positive"],
}


def each_text(change):
    def apply(folder):
        for path in list(folder.glob("*.csv")):
            path.write_bytes(change(path.read_text()).encode())

    return apply


def each_frame(write):
    def apply(folder):
        for path in list(folder.glob("*.csv")):
            frame = pd.read_csv(path, dtype=str, keep_default_na=False)
            path.unlink()
            write(frame, path)

    return apply


def in_parts(frame, path):
    path.with_suffix("").mkdir()
    for number in range(len(frame)):
        frame[number : number + 1].to_csv(path.with_suffix("") / f"part-{number:05}.csv", index=False)
    (path.with_suffix("") / "_SUCCESS").touch()


def numbered(frame, path):
    for number in range(len(frame)):
        frame[number : number + 1].to_csv(path.with_stem(f"{path.stem}_{number:03}"), index=False)


def typed_parquet(frame, path, zone=None):
    frame = frame.replace("", None)
    for name in frame:
        if name.endswith("datetime"):
            frame[name] = pd.to_datetime(frame[name]).astype("datetime64[ns]").dt.tz_localize(zone)
        elif name == "person_id":
            frame[name] = frame[name].astype("int64")
        elif not name.endswith("source_value"):
            frame[name] = frame[name].astype(float)
    frame.to_parquet(path.with_suffix(".snappy.parquet"))


def in_cdm_order(version, header=None):
    def write(frame, path):
        frame = frame.rename(
            columns=dict(zip(cdm.columns("visit_occurrence"), cdm.columns("visit_occurrence", version), strict=True))
        )
        full = frame.reindex(columns=cdm.columns(path.stem, version), fill_value="")
        if path.stem != "person":
            full[full.columns[0]] = "1"  # row ids, all alike
        top = ",".join(cdm.columns(path.stem, header)) + "\n" if header else ""
        path.write_text(top + full.to_csv(index=False, header=False))

    return each_frame(write)


def with_litter(folder):
    (folder / "._person.csv").write_bytes(b"\0\5\26\7")
    shutil.copytree(folder, folder / "__MACOSX")
    (folder / "death.csv").write_text("person_id,death_date\n")
    (folder / "drug_exposure.csv").touch()
    (folder / "cause_of_death.csv").write_text("a,b\n1,2\n")
    (folder / "payer_plan_period.csv").write_text("a,b\n1,2\n")


def times_as(form):
    return each_text(lambda text: re.sub(r"\d{4}-\d\d-\d\d [\d:]+", lambda m: f"{pd.Timestamp(m[0]):{form}}", text))


SAME = {
    "parts": each_frame(in_parts),
    "numbered parts": each_frame(numbered),
    "tsv": each_frame(lambda frame, path: frame.to_csv(path.with_suffix(".tsv"), sep="\t", index=False)),
    "quoted tsv": each_frame(lambda frame, path: frame.to_csv(path, sep="\t", index=False, quoting=csv.QUOTE_ALL)),
    "gzip": each_frame(lambda frame, path: frame.to_csv(path.with_suffix(".csv.gz"), index=False)),
    "parquet of text": each_frame(lambda frame, path: frame.to_parquet(path.with_suffix(".parquet"))),
    "parquet": each_frame(typed_parquet),
    "parquet with a time zone": each_frame(lambda frame, path: typed_parquet(frame, path, "America/New_York")),
    "plurals": each_frame(lambda frame, path: frame.to_csv(path.with_stem(f"{path.stem}s"), index=False)),
    "CamelCase": each_frame(
        lambda frame, path: frame.to_csv(path.with_stem(path.stem.title().replace("_", "")), index=False)
    ),
    "upper-case names": each_frame(lambda frame, path: frame.to_csv(path.with_name(path.name.upper()), index=False)),
    "prefixed names": each_frame(lambda frame, path: frame.to_csv(path.with_name(f"cdm_{path.name}"), index=False)),
    "upper-case headers": each_frame(lambda frame, path: frame.rename(columns=str.upper).to_csv(path, index=False)),
    "quoted": each_frame(lambda frame, path: frame.to_csv(path, index=False, quoting=csv.QUOTE_ALL)),
    "reordered, with an index": each_frame(lambda frame, path: frame.iloc[::-1, ::-1].to_csv(path)),
    "a note over two lines": each_frame(lambda frame, path: frame.assign(note='a, "b"\nc').to_csv(path, index=False)),
    "byte-order mark": each_text(lambda text: "\ufeff" + text),
    "spaces": each_text(lambda text: text.replace(",", " , ")),
    "crlf": each_text(lambda text: text.replace("\n", "\r\n")),
    "empty rows": each_text(
        lambda text: "\n\n" + text.replace("\n", "\n\n  \n") + "," * text.split("\n")[0].count(",")
    ),
    "semicolons": each_text(lambda text: text.replace(",", ";")),
    "NULL for blanks": each_text(lambda text: re.sub(r",(?=,|\n)", ",NULL", text)),
    "ids as 123.0": each_text(lambda text: re.sub(r"(?m)^(-?\d+),", r"\1.0,", text)),
    "cdm 5.3 names": each_text(lambda text: text.replace("discharged_to", "discharge_to")),
    "times in the date column": each_text(lambda text: text.replace("_datetime", "_date")),
    "no header, 5.4": in_cdm_order("5.4"),
    "no header, 5.3": in_cdm_order("5.3"),
    "a 5.3 header over 5.4 rows": in_cdm_order("5.4", header="5.3"),
    "litter": with_litter,
    **{
        form: times_as(form)
        for form in ("%Y-%m-%dT%H:%M:%S", "%F %T.000", "%F %T+02:00", "%FT%TZ", "%d-%b-%Y %T", "%F %I:%M:%S %p")
    },
}


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return exports.events(exports.omop(tmp_path_factory.mktemp("clean") / "omop", **TABLES))


@pytest.fixture
def folder(tmp_path):
    return exports.omop(tmp_path / "omop", **TABLES)


def test_the_clean_export(clean):
    assert clean[["subject_id", "code"]].values.tolist() == [
        [-7, "GENDER//male"],
        [-7, "MEASUREMENT//222"],
        [-7, "CONDITION//SOURCE//NA"],
        [BIG, "GENDER//female"],
        [BIG, "MEASUREMENT//222"],
        [BIG, "CONDITION//111"],
    ]
    assert (clean.text[1], clean.value[4], clean.low[4], clean.high[4]) == ("positive", 1.5, 1, 2)
    assert (str(clean.time[5]), str(clean.available[5])) == ("2018-08-03 22:20:52", "2018-08-06 10:00:00")


@pytest.mark.parametrize("variant", SAME)
def test_a_variant_gives_the_same_events(variant, folder, clean):
    SAME[variant](folder)
    pd.testing.assert_frame_equal(exports.events(folder), clean)
    assert exports.dropped(exports.source(folder))["persons", "death known only from a discharge"] == 1


@pytest.mark.parametrize(
    ("change", "message", "setting"),
    [
        (
            times_as("%d/%m/%Y %T"),
            r"column \w+_datetime, data row 1: '0\d/08/2018.*data.date_format",
            {"date_format": "%d/%m/%Y %H:%M:%S"},
        ),
        (
            each_text(lambda text: text.replace(",", ";").replace("1.5", "1,5")),
            r"measurement.csv, column value_as_number.*'1,5'.*data.decimal",
            {"decimal": ","},
        ),
    ],
)
def test_what_is_ambiguous_is_refused_until_a_setting_settles_it(change, message, setting, folder, clean):
    change(folder)
    with pytest.raises(InputError, match=message):
        exports.events(folder)
    pd.testing.assert_frame_equal(exports.events(folder, data=setting), clean)


def rewrite(name, change):
    return lambda folder: (folder / name).write_bytes(change((folder / name).read_bytes()))


def cut_gzip(folder):
    (folder / "death.csv.gz").write_bytes(gzip.compress(b"person_id,death_date\n" + b"1,2018-01-01\n" * 999)[:-20])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            rewrite("measurement.csv", lambda b: b.replace(b"1.5", b"<5")),
            r"measurement.csv, column value_as_number, data row 1: '<5'",
        ),
        (
            rewrite("measurement.csv", lambda b: b.replace(b"08-13", b"02-30")),
            r"measurement_datetime, data row 2: '2018-02-30",
        ),
        (
            rewrite("person.csv", lambda b: b.replace(b"-7", b"9.0072E+15")),
            r"person_id, data row 2: '9.0072E\+15'.*spreadsheet",
        ),
        (rewrite("person.csv", lambda b: b.replace(b"person_id", b"id")), r"person.csv: no column person_id"),
        (
            rewrite("person.csv", lambda b: b.split(b"\n", 1)[1]),
            r"person.csv has no header row, and its 5 columns are not the CDM's 18",
        ),
        (
            rewrite("person.csv", lambda b: b + b"5,1950\n"),
            r"person.csv cannot be read: data row 3 has 2 cells for 5 columns",
        ),
        (
            rewrite("measurement.csv", lambda b: b.replace(b"1,2,,", b'1,2,,"tall')),
            r"value_source_value: the quotation mark",
        ),
        (
            lambda folder: (folder / "death.csv").write_text(
                'person_id,unit,death_date\n1,",2018-01-01\n2,",2018-01-01\n'
            ),
            r"column unit: the quotation mark",
        ),
        (cut_gzip, r"death.csv.gz cannot be read"),
        (lambda folder: (folder / "death.parquet").write_text("no"), r"death.parquet cannot be read"),
        (lambda folder: (folder / "death.xlsx").touch(), r"death.xlsx cannot be read"),
        (lambda folder: shutil.copy(folder / "person.csv", folder / "person.tsv"), r"both look like the table person"),
        (lambda folder: (folder / "person.csv").unlink(), r"data.path.*is not an OMOP export"),
        (
            lambda folder: pq.write_table(
                pa.table({"person_id": [float(BIG)], "death_date": ["2018-01-01"]}), folder / "death.parquet"
            ),
            r"death.parquet, column person_id",
        ),
    ],
)
def test_bad_input_is_named(change, message, folder):
    change(folder)
    with pytest.raises(InputError, match=re.compile(message, re.S)):
        exports.events(folder)


@pytest.mark.parametrize(
    ("form", "message"), [("%d/%m/%y", "needs %Y"), ("%d/%m/%Y", "'03/08/18'"), ("%Y %Q", "data.date_format")]
)
def test_a_stated_form_does_not_let_a_two_digit_year_in(form, message, folder):
    (folder / "death.csv").write_text("person_id,death_date\n-7,03/08/18\n")
    with pytest.raises(InputError, match=message):
        exports.events(folder, data={"date_format": form})


def test_placeholders_and_huge_numbers(folder):
    (folder / "death.csv").write_text("person_id,death_date,death_datetime\n-7,2019-01-01,1900-01-01\n-7,1900-01-01,\n")
    (folder / "measurement.csv").write_text((folder / "measurement.csv").read_text().replace("1,2,", "1,1.79e308,"))
    found = exports.source(folder)
    assert str(found.events.shard(0, "persons.parquet").read_frame().death[0].date()) == "2019-01-01"
    assert exports.dropped(found)["death", "before birth"] == 1
    assert exports.events(folder).high.max() > 1e38


def column(*values):
    return pa.chunked_array([pa.array(values)])


@pytest.mark.parametrize(
    "text", ["20180803", "2018-08-03", "03-AUG-2018", "03AUG2018", "2018/08/03", "Aug 3, 2018", 20180803]
)
def test_dates(text):
    assert str(typed(column(text), "time", Notation())[0]) == "2018-08-03 00:00:00"


@pytest.mark.parametrize(
    ("text", "kind"),
    [
        *((text, "time") for text in ("03/08/18", "03-08-18", "03-AUG-18", "43315", "epoch", "2018083")),
        ("1.5", "integer"),
        ("2", "boolean"),
    ],
)
def test_values_that_a_lax_parser_would_misread(text, kind):
    with pytest.raises(BadValue):
        typed(column(text), kind, Notation())


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ((str(BIG), "-1", "007", None), "integer"),
        (("1.25", "-1e-3", "5", None), "number"),
        (("2018-08-03", "2018-08-03T22:20", "2018-08-03 22:20:52.25", None), "time"),
        (("true", "False", "1", "0", None), "boolean"),
    ],
)
def test_the_fast_cast_agrees_with_the_parser(values, kind):
    assert typed(column(*values), kind, Notation()) == parse(column(*values), kind, Notation())


def test_a_patient_past_the_limit_is_refused(folder, monkeypatch):
    monkeypatch.setattr(settings, "MAX_EVENTS_A_PATIENT", 3)
    with pytest.raises(InputError, match=f"patient {BIG} has 4 rows, and the limit is 3"):
        exports.events(folder)


@pytest.mark.parametrize("version", ["5.3", "5.4"])
def test_columns_and_types_agree_with_the_cdm(version, public_data):
    spec = pd.read_csv(public_data / f"cdm_spec/OMOP_CDMv{version}_Field_Level.csv", encoding="latin-1")
    kinds = {"integer": "integer", "bigint": "integer", "float": "number", "date": "time", "datetime": "time"}
    fields = {
        table: rows.set_index("cdmFieldName").cdmDatatype.str.lower() for table, rows in spec.groupby("cdmTableName")
    }
    for table in (*cdm.PATIENT_TABLES, *cdm.VOCABULARY_TABLES):
        assert cdm.columns(table, version) == tuple(fields[table].index)
    absent = set()
    for table, schema in omop.schemas(DataSettings("")).items():
        for name, wanted in schema.columns.items():
            present = [source for source in wanted.names or (name,) if source in fields[table]]
            assert all(kinds.get(fields[table][source], "text") == wanted.kind for source in present)
            absent |= set() if present else {f"{table}.{name}"}
    # The two tables of results are read alike.
    expected = {"measurement.value_as_string", "observation.low", "observation.high"}
    expected |= {"person.death_date", "person.death_time"}  # of CDM 6
    assert absent == expected | ({"observation.value_source_value"} if version == "5.3" else set())
