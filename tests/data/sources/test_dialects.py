"""What databases, spreadsheets and statistics programs write by default gives the rows that were written."""

import gzip
import io
import zipfile
from datetime import datetime

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import exports
import inline
from ehrshift.data.cohort.calendar import Calendar
from ehrshift.data.cohort.domains import Domains
from ehrshift.data.settings import DataSettings, Notation
from ehrshift.data.sources.files import lines
from ehrshift.data.sources.files.reading import read_all
from ehrshift.data.sources.files.schema import Column, Schema
from ehrshift.data.sources.files.values import BadValue, typed
from ehrshift.errors import InputError
from ehrshift.eval.scoring.prediction_files import read_predictions
from ehrshift.runtime.store import Place

SCHEMA = Schema(
    {"id": Column("integer"), "time": Column("time"), "note": Column("text")},
    required=(("id",), ("time",)),
    orders=(("id", "time", "note"),),
)
EVENING, MORNING = datetime(2018, 8, 3, 22, 20, 52), datetime(2019, 1, 13, 7, 30)
ROWS = [(42_000_000, EVENING, "café 37°"), (7, MORNING, None)]
PLAIN = "id,time,note\n42000000,2018-08-03 22:20:52,café 37°\n7,2019-01-13 07:30:00,\n"
BODY = PLAIN.partition("\n")[2]


def rows(tmp_path, content, name="t.csv"):
    (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return [tuple(row.values()) for row in read_all(Place.of(tmp_path / name), "t", SCHEMA, Notation()).to_pylist()]


def zipped(**members):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(f"{name}.csv", text)
    return content.getvalue()


def workbook(**sheets):
    book = openpyxl.Workbook()
    for name, content in sheets.items():
        sheet = book.create_sheet(name)
        for row in content:
            sheet.append(row)
    book.save(content := io.BytesIO())
    return content.getvalue()


WRITTEN = {
    **{f"{name}.csv": PLAIN.encode(name) for name in ("utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")},
    "utf-16.csv.gz": gzip.compress(PLAIN.encode("utf-16")),
    "gzip with no suffix": gzip.compress(PLAIN.encode()),
    "one.csv.zip": zipped(one=PLAIN),
    "two.zip": zipped(a="".join(PLAIN.splitlines(True)[:2]), b="".join(PLAIN.splitlines(True)[::2])),
    "mac.csv": PLAIN.replace("\n", "\r"),
    "title.csv": "Ward 3, as of 2021\nExported:,2021-03-04,\n\n" + PLAIN + ",,\nEnd of report,,\n",
    "sep.csv": "sep=;\r\n" + PLAIN.replace(",", ";").replace("\n", "\r\n"),
    "excel's unicode text.txt": PLAIN.replace(",", "\t").replace("café 37°", '"café 37°"').encode("utf-16"),
    "excel.xlsx": workbook(about=[["Made in March"]], rows=[["Deaths"], [], ["ID", "Time", "Note"], *ROWS]),
    "write.csv": '"","id","time","note"\n"1",4.2e+07,2018-08-03 22:20:52,"café 37°"\n"2",7,2019-01-13 07:30:00,NA\n',
    "table.txt": '"id" "time" "note"\n"1" 4.2e+07 "2018-08-03 22:20:52" "café 37°"\n"2" 7 "2019-01-13 07:30" NA\n',
    "sas.csv": "id,time,note\n42000000,03AUG2018:22:20:52.000,café 37°\n7,13JAN2019:07:30:00, \n",
    "spark.csv": '4.2E7,2018-08-03T22:20:52.000Z,café 37°\n7.0,2019-01-13T07:30:00.000Z,""\n',
    "bcp.dat": "42000000\t2018-08-03 22:20:52.0000000\tcafé 37°\r\n7\tJan 13 2019  7:30AM\t\0\r\n".encode("cp1252"),
    "sqlcmd.csv": "Changed database context to 'cdm'.\nid,time,note\n--,----,----\n" + BODY + "\n(2 rows affected)\n",
    "localised.csv": (PLAIN + "\n(2 lignes affectées)\n").encode("cp1252"),
    "ssms.rpt": "\ufeffid          time                        note\r\n"
    "----------- --------------------------- ----------\r\n"
    "42000000    2018-08-03 22:20:52.0000000 café 37°\r\n"
    "7           2019-01-13 07:30:00.0000000 NULL\r\n"
    "\r\n(2 rows affected)\r\n\r\n\r\nCompletion time: 2024-03-04T10:11:12.1234567+01:00\r\n",
    "sqlplus.lst": "SQL> select id, time, note from t;\n"
    "\n\tID TIME                            NOTE\n---------- ------------------------------- --------\n"
    "  42000000 03-AUG-2018 10.20.52.000000 PM  café 37°\n"
    "\n\tID TIME                            NOTE\n---------- ------------------------------- --------\n"
    "\t 7 13-JAN-2019 07.30.00.000000 AM\n"
    "\n2 rows selected.\n\nSQL> spool off\n",
    "0000_part_00": BODY.replace(",", "|"),
    "bigquery.csv": PLAIN.replace(":52", ":52 UTC").replace(":00,", ":00.000000 UTC,"),
    "psql.txt": "    id    |          time          |   note\n----------+------------------------+----------\n"
    " 42000000 | 2018-08-03 22:20:52+00 | café 37°\n        7 | 2019-01-13 07:30:00+00 | \n(2 rows)\n\n",
    "mysql.txt": "+--+--+--+\n| id | time | note |\n+--+--+--+\n| 42000000 | 2018-08-03 22:20:52 | café 37° |\n"
    "| 7 | 2019-01-13 07:30:00 | NULL |\n+--+--+--+\n2 rows in set (0.01 sec)\n",
}


@pytest.mark.parametrize("name", WRITTEN)
def test_what_tools_write(name, tmp_path):
    assert rows(tmp_path, WRITTEN[name], name) == ROWS


@pytest.mark.parametrize("content", ["", "id,time", "id,time\n--,----\n\n(0 rows affected)\n", "(0 rows)\n"])
def test_a_table_with_no_rows(content, tmp_path):
    assert rows(tmp_path, content) == []


@pytest.mark.parametrize(
    ("cell", "text"),
    [
        (r'"5\", standing"', '5", standing'),
        (r'"5\" tall"', '5" tall'),
        (r'"5\""', '5"'),
        ('"\\"a\\"\nb"', '"a"\nb'),
        (r'"C:\scans\"', "C:\\scans\\"),
        (r'"{""a"": ""\""b""}"', r'{"a": "\"b"}'),
    ],
)
def test_spark_s_escapes_and_the_standard_s_backslashes(cell, text, tmp_path):
    found = rows(tmp_path, f"id,time,note\n1,2018-01-01,{cell}\n2,2018-01-01,\\N\n")
    assert [note for *_, note in found] == [text, None]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_what_lies_far_into_a_file_or_across_its_blocks(encoding, tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "HEAD_BYTES", 1001)
    monkeypatch.setattr(lines, "BLOCK_BYTES", 5001)
    many = "".join(f"{number},2018-01-01,µg\n" for number in range(2000))
    content = f'id,time,note\n{many}1,2018-01-01,"5\\", x"\n1,2018-01-01,Sjögren\n{many}\n(4002 rows affected)'
    found = rows(tmp_path, content.encode(encoding).replace("ö".encode(), b"\xf6"))
    assert [note for *_, note in found] == ["µg"] * 2000 + ['5", x', "Sjögren"] + ["µg"] * 2000


def test_the_last_line_of_a_text_is_no_footer(tmp_path):
    for text in ("a\n", "a\nEnd of report"):
        assert rows(tmp_path, f'id,time,note\n7,{MORNING},"{text}"\n') == [(7, MORNING, text.strip())]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_texts_of_several_lines_across_blocks(end, tmp_path, monkeypatch):
    monkeypatch.setattr(lines, "HEAD_BYTES", 1001)
    monkeypatch.setattr(lines, "BLOCK_BYTES", 5001)
    notes = [f'{number} "a"' + f"{end}b" * (number % 40 + 1) for number in range(500)]
    cells = ('"' + note.replace('"', '""') + '"' for note in notes)
    content = "note,id,time,height" + "".join(f'{end}{cell},1,2018-01-01,5" tall' for cell in cells)
    assert [note for *_, note in rows(tmp_path, content)] == notes


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", PLAIN + "8,2019-01-01,JANE ROE, by phone\n", "data row 3 has 4 cells for 3 columns"),
        ("t.csv", PLAIN + "8", "data row 3 has 1 cells"),
        ("t.csv", PLAIN + "A8;2019-01-01;JANE ROE\n", "data row 3 has 1 cells"),
        ("t.csv", PLAIN + "JANE ROE called\n" + BODY, "data row 3 has 1 cells"),
        ("t.csv", "A1,2019-01-01,JANE ROE\n" + PLAIN, "has rows above its header"),
        ("t.csv", "A1,2019-01-01,JANE ROE\n", "has no header row. Add a row that names the columns, among them id"),
        ("t", '{"id": 1, "note": "JANE ROE"}\n', "has no header row"),
        ("t", b"Obj\x01\x04\x14avro.codec\x08null JANE", "is in a format that is not read"),
        ("t.csv", "Report\nid,day\n1,2018-01-01\n", "no column time; the header holds 'id, day'"),
        ("t.csv", 'id,time,note\n1,2018-01-01,"x\n2,2018-01-01,JANE ROE\n', "note: the quotation mark in data row 1"),
        ("t.csv", 'id,time,note\n1,2018-01-01,"x\n2,2018-01-01,JANE"\n', "the quotation mark before 'x'"),
        ("t.rpt", "id time\n-- ----\n123 2018-01-01 JANE\n", "does not line up"),
        ("t.zip", zipped(one=PLAIN)[:-9], "is no whole zip archive"),
        ("t.xlsx", workbook(a=[["id", "time"]], b=[["id", "time"]]), "each of the sheets a, b"),
        ("t.xlsx", workbook(a=[["id", "time"], [9007199254740993, EVENING]]), "has lost digits"),
    ],
    ids=lambda value: value if isinstance(value, str) else "bytes",
)
def test_a_refusal_names_the_cause_and_shows_no_row(name, content, message, tmp_path):
    with pytest.raises(InputError, match=message) as refusal:
        rows(tmp_path, content, name)
    assert "JANE" not in str(refusal.value)


def value(text, kind):
    return typed(pa.chunked_array([[text]]), kind, Notation())[0].as_py()


@pytest.mark.parametrize(
    ("text", "number"),
    [("1e+05", 100_000), ("-4,2e+07", -42_000_000), ("1.23e+11", 123 * 10**9), ("1.2345678E7", 12_345_678)],
)
def test_ids_that_are_short_and_exact(text, number):
    assert value(text, "integer") == number


@pytest.mark.parametrize(
    ("text", "kind", "message"),
    [
        *(
            (text, "integer", "has lost digits")
            for text in ("9.0072E+15", "1.23E+11", "4.20E+07", "9e+15", "1.23457e+06", "1.23457e+11", "1.2345679E12")
        ),
        ("A00123", "integer", "MRN"),
        ("1" * 20, "integer", "too long"),
        ("63.7%", "number", "percentage"),
        ("<5", "number", "bound"),
        ("5 mg", "number", "no unit"),
        ("03-AUG-18 10.20.52.000000 PM", "time", "year of two digits.*NLS_DATE_FORMAT"),
        ("03AUG18:22:20:52", "time", "year of two digits"),
        ("43315", "time", "count of days"),
    ],
)
def test_a_refused_value_gets_its_true_cause(text, kind, message):
    with pytest.raises(BadValue, match=message):
        value(text, kind)


@pytest.mark.parametrize("year", [1800, 4000, 9999])
def test_fractions_of_a_second_in_any_year(year):
    assert value(f"{year}-12-31 23:59:59.9999999", "time") == datetime(year, 12, 31, 23, 59, 59, 999_999)
    assert value(f"31-DEC-{year} 11.59.59.250000000 PM", "time") == datetime(year, 12, 31, 23, 59, 59, 250_000)
    assert value(f"31DEC{year}:23:59:59.25", "time") == datetime(year, 12, 31, 23, 59, 59, 250_000)


@pytest.mark.parametrize("never", [datetime(4000, 1, 1), datetime(9999, 12, 31)])
def test_spark_s_far_discharge_is_no_discharge_yet(never, tmp_path):
    folder = exports.omop(tmp_path / "omop")
    visits = {"person_id": [1, 1], "visit_concept_id": [9201, 9201], "visit_start_datetime": [EVENING, MORNING]}
    visits["visit_end_datetime"] = [datetime(2018, 8, 5, 9), never]
    pq.write_table(pa.table(visits), folder / "visit_occurrence.parquet", use_deprecated_int96_timestamps=True)
    stays = exports.source(folder).events.shard(0, "stays.parquet").read_table().sort_by("admission")
    assert stays["discharge"].to_pylist() == [datetime(2018, 8, 5, 9), None]


def test_predictions_in_a_workbook_and_from_r(tmp_path):
    header = ["patient_id", "prediction_time", "label", "probability"]
    (tmp_path / "p.xlsx").write_bytes(workbook(p=[header, [100_000, EVENING, True, 0.5], [7, MORNING, False, 0.25]]))
    (tmp_path / "p.csv").write_text(f"{','.join(header)}\n1e+05,{EVENING},TRUE,0.5\n7,{MORNING},FALSE,2.5e-01\n")
    years = inline.start({"data": {"path": tmp_path}, "years": {"id": 2018, "ood": 2019}}, tmp_path).study.years
    for name in ("p.xlsx", "p.csv"):
        tasks, _ = read_predictions(Place.of(tmp_path / name), Notation(), Domains.of(years), None)
        found, logits = tasks["outcome"]
        assert found[["subject_id", "label"]].to_numpy().tolist() == [[7, False], [100_000, True]]
        assert logits["model"] == pytest.approx([-1.0986, 0], abs=1e-4)


def test_offsets_meet_source_ids_that_r_wrote(tmp_path):
    (tmp_path / "offsets.csv").write_text("patient_id,years\n100000,-100\n2e+05,-90\n")
    persons = pd.DataFrame({"source_id": ["1e+05", "200000", None]}, index=[1, 2, 3])
    calendar = Calendar.of(DataSettings("", year_offsets=str(tmp_path / "offsets.csv")), persons)
    assert calendar.offsets.low.to_dict() == {1: -100, 2: -90}
