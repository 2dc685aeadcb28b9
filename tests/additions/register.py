"""A reader of one table, with a row for each admission and its diagnosis."""

import pandas as pd

from ehrshift.data.sources.files.schema import Column, Schema
from ehrshift.data.sources.reader import Links, Reader

KINDS = {"subject_id": "integer", "birth": "time", "start": "time", "stop": "time", "code": "text"}
SCHEMA = Schema({name: Column(kind) for name, kind in KINDS.items()}, tuple((name,) for name in KINDS))
SQL = """
    CREATE VIEW people AS
    SELECT DISTINCT subject_id, birth::DATE AS birth, '' AS sex, '' AS race, '' AS ethnicity, NULL::TEXT AS source_id
    FROM register;
    CREATE VIEW visits AS
    SELECT subject_id, NULL::TEXT AS visit_id, 'STAY' AS name, start, start::DATE AS first_day, stop,
           true AS inpatient, false AS emergency, NULL::TEXT AS destination
    FROM register;
    CREATE VIEW records AS
    SELECT 'register' AS source, subject_id, start AS time, false AS static, stop, NULL::TEXT AS visit_id, code,
           NULL::TIMESTAMP AS since, NULL::DOUBLE AS value, NULL::DOUBLE AS low, NULL::DOUBLE AS high,
           NULL::TEXT AS unit, NULL::TEXT AS text, false AS billing
    FROM register;
"""


def find(files):
    found = tuple(file for file in files if file.name == "register.csv")
    return {"register": found} if found else {}, {}


READER = Reader(
    "register",
    "a register (a folder with register.csv)",
    "register",
    find=find,
    schemas=lambda settings: {"register": SCHEMA},
    script=lambda settings: SQL,
    links=lambda *_: Links(pd.DataFrame(columns=["child", "parent"]), pd.Series(dtype="str"), pd.Series(dtype="str")),
    inpatient=("STAY",),
    icu=(),
)
