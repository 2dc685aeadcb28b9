"""Columns as users' files hold them, turned into typed columns. A value is parsed or refused, never lost."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from decimal import Decimal
from itertools import product
from typing import Literal

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from ....errors import InputError
from ...settings import Notation
from ...sql import connect

Kind = Literal["integer", "number", "time", "boolean", "text"]
TYPES = {
    "integer": pa.int64(),
    "number": pa.float64(),
    "time": pa.timestamp("us"),
    "boolean": pa.bool_(),
    "text": pa.string(),
}
# The last two are SAS's dot and bcp's NUL.
MISSING = ("", "NULL", "NA", "N/A", "#N/A", "NAN", "NAT", "NONE", "\\N", "<NA>", "(NULL)", ".", "\0")
SCIENTIFIC = r"-?\d([.,]\d+[eE]\+?|[eE]\+)\d\d?"
_CLOCKS = (
    *("", " %H:%M:%S", " %H:%M", " %H:%M:%S.%f", " %I:%M:%S %p", " %I:%M %p"),
    *(":%H:%M:%S", ":%H:%M:%S.%f"),  # SAS
    *(" %I.%M.%S.%f %p", " %I.%M.%S %p", " %H.%M.%S.%f", " %H.%M.%S"),  # Oracle
    *(" %I:%M%p", " %I:%M:%S:%g%p"),  # SQL Server
)
_NAMED_MONTHS = ("%d-%b-%Y", "%d %b %Y", "%d%b%Y", "%b %d %Y", "%b %d, %Y", "%B %d, %Y", "%d %B %Y")
UNAMBIGUOUS_DATES = tuple(day + clock for day in ("%Y-%m-%d", "%Y/%m/%d", *_NAMED_MONTHS) for clock in _CLOCKS)

# DuckDB's casts round 1.5 to an integer, read 03/08/18 as the year 3 and take PM for a time zone; hence the guards.
_PARSERS = {
    "integer": r"CASE WHEN regexp_full_match(v, '[+-]?\d+([.,]0)?|[+-]?\d+\.0*') THEN try_cast(split_part(replace(v, "
    r"',', '.'), '.', 1) AS BIGINT) END",
    "number": "CASE WHEN getvariable('mark') = '.' THEN try_cast(v AS DOUBLE) "
    "WHEN NOT contains(v, '.') THEN try_cast(replace(v, ',', '.') AS DOUBLE) END",
    "boolean": r"try_cast(regexp_replace(v, '^([01])\.0+$', '\1') AS BOOLEAN)",
    "time": r"""CASE WHEN regexp_matches(v, '^\d{4}[-/]') AND upper(right(v, 2)) NOT IN ('AM', 'PM')
                     THEN try_cast(v AS TIMESTAMP)
                     WHEN regexp_full_match(v, '\d{8}|\d{14}') THEN try_strptime(v, ['%Y%m%d', '%Y%m%d%H%M%S'])
                     WHEN regexp_matches(v, '(^|[^\d.])\d{4}')
                     THEN try_strptime(regexp_replace(v, '(\.\d{6})\d+', '\1'), getvariable('unambiguous')) END""",
}
# For each kind, the first pattern that a refused value matches tells the cause.
_REMEDIES = {
    "integer": {
        SCIENTIFIC: "has lost digits. Export ids in full; a spreadsheet shortens long ones",
        r"[+-]?\d+": "is too long for a 64-bit integer. Number the ids anew, in every file alike",
        r"[+-]?[\d.,' \u00a0]+": "is not a whole number. Write it with no fraction and no thousands separator",
        ".*": "is text, and this column takes whole numbers. In place of a record number (MRN) or a code, give the "
        "numeric id, such as the export's person_id or subject_id",
    },
    "number": {
        r".*\d\s*%": "is a percentage. Write the number alone, and a probability as a share: 0.637 for 63.7%",
        r"[<>≤≥].*": "is a bound, not a number. Write the number alone, or move it to a column of text",
        r"[+-]?\d*,\d+([eE][+-]?\d+)?": "has a comma. If the files write decimal commas, set data.decimal: ','; "
        "if it separates thousands, remove it",
        r"[+-]?\d*\.\d+([eE][+-]?\d+)?": "has a point, and data.decimal is ','. Write one mark in all files",
        ".*": "is not a number. Write it with no unit and no thousands separator, or leave the cell empty",
    },
    "boolean": {".*": "is not a label. Write 0 or 1, or true or false"},
    "time": {
        r"\d\d?[-/. ]?([A-Za-z]{3}|[-/.]\d\d?[-/.])[-/. ]?\d\d([ :].*)?": "has a year of two digits, which tells no "
        "century. Export dates as yyyy-mm-dd hh:mm:ss (in Oracle, set NLS_DATE_FORMAT and NLS_TIMESTAMP_FORMAT)",
        r"\d{5}(\.\d+)?": "is a count of days, whose start differs from program to program. Save it as yyyy-mm-dd",
        ".*": "is not a date in a known form. Save the column as yyyy-mm-dd hh:mm, with years of four digits",
    },
}
_LOCAL_DATES = [mark.join((*order, "%Y")) for order in (("%d", "%m"), ("%m", "%d")) for mark in "/.-"]


class BadValue(ValueError):
    def __init__(self, row: int, value: object, kind: Kind) -> None:
        text = str(value).strip()
        advice = next(advice for form, advice in _REMEDIES[kind].items() if re.fullmatch(form, text, re.S))
        if kind == "time" and (forms := " or ".join(map(repr, _forms_of(text)))):
            advice += f"; or add its form to data.date_format: {forms}"
        super().__init__(f"{text[:40]!r} {advice}.")
        self.row = row


def _forms_of(text: str) -> Iterator[str]:
    for day, clock in product(_LOCAL_DATES, _CLOCKS):
        with suppress(ValueError):
            datetime.strptime(text, day + clock)
            yield day + clock


def typed(column: pa.ChunkedArray, kind: Kind, notation: Notation) -> pa.ChunkedArray:
    if column.null_count == len(column):
        return pa.chunked_array([pa.nulls(len(column), TYPES[kind])])
    if kind == "time" and (pa.types.is_timestamp(column.type) or pa.types.is_date(column.type)):
        wall_clock = pc.local_timestamp(column) if getattr(column.type, "tz", None) else column
        return wall_clock.cast(TYPES[kind], safe=False)
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_nan(column), None, column)
        if kind == "integer":  # a float that large has already lost its last digits
            limit = 2.0 ** (53 if column.type == pa.float64() else 24)
            rounded, fractional = pc.greater_equal(pc.abs(column), limit), pc.not_equal(pc.floor(column), column)
            _refuse(column, pc.or_(rounded, fractional), kind)
    if kind in ("integer", "number") and (pa.types.is_floating(column.type) or pa.types.is_signed_integer(column.type)):
        return column.cast(TYPES[kind], safe=False)
    if kind == "number" and pa.types.is_decimal(column.type):
        return column.cast(TYPES[kind])
    text = column.cast(pa.string())
    if kind == "text":
        text = pc.utf8_trim_whitespace(text)
        return pc.if_else(pc.is_in(text, pa.array(["", "NULL", "\\N", "\0"])), None, text)
    if not (kind == "number" and notation.decimal == ",") and not (kind == "time" and notation.date_format):
        with suppress(pa.ArrowInvalid):
            pc.drop_null(text[:100]).cast(TYPES[kind])  # a cast is slow to fail, so try a few values first
            return text.cast(TYPES[kind])
    return parse(text, kind, notation)


def parse(text: pa.ChunkedArray, kind: Kind, notation: Notation) -> pa.ChunkedArray:
    """Every spelling that is accepted. `typed` leaves only the strictly written columns to Arrow's faster cast."""
    parser, text = _PARSERS[kind], in_full(text) if kind == "integer" else text
    if kind == "time" and notation.date_format:
        stated = "try_strptime(v, getvariable('stated'))"
        parser = f"CASE WHEN year({stated}) >= 1000 THEN {stated} ELSE {parser} END"
    distinct = pc.drop_null(pc.unique(text))
    with connect(
        raw=pa.table({"raw": distinct}),
        mark=notation.decimal,
        stated=notation.date_format,
        unambiguous=UNAMBIGUOUS_DATES,
        missing=MISSING,
    ) as database:
        try:
            parsed = database.sql(f"""
                SELECT raw, {parser} AS value,
                       value IS NULL AND NOT list_contains(getvariable('missing'), upper(v)) AS bad
                FROM (SELECT raw, trim(raw, ' \t\u00a0') AS v FROM raw)
            """).to_arrow_table()
        except duckdb.InvalidInputException as error:
            raise InputError(f"data.date_format: {str(error).splitlines()[0]}") from None
    position = pc.index_in(text, parsed["raw"].combine_chunks())
    _refuse(text, parsed["bad"].take(position), kind)
    return parsed["value"].take(position).cast(TYPES[kind])


def in_full(ids: pa.ChunkedArray) -> pa.ChunkedArray:
    """The text of ids, with `4.2e+07` written as `42000000` wherever no digit can have been lost."""
    short = pc.unique(ids.filter(pc.match_substring_regex(ids, f"^ *{SCIENTIFIC} *$")))
    if not len(short):
        return ids
    full = pa.array([_in_full(text.strip()) for text in short.to_pylist()], ids.type)
    return pc.coalesce(full.take(pc.index_in(ids, short)), ids)


def _in_full(text: str) -> str | None:
    number = Decimal(text.replace(",", "."))
    digits, written = number.adjusted() + 1, len(number.as_tuple().digits)
    if number != int(number) or digits > 15:  # a double holds no more
        return None
    # R takes this form only where it is the shorter one. Six digits are what printf's %g rounds to.
    by_r = "e+" in text and len(text.lstrip("-")) < digits and written != 6
    # Java, and so Spark, writes every digit that is not 0. SAS writes alike, and rounds from 13 digits on.
    by_java = "+" not in text and digits <= 12
    return str(int(number)) if written >= digits or by_r or by_java else None


def _refuse(column: pa.ChunkedArray, bad: pa.ChunkedArray, kind: Kind) -> None:
    row = pc.index(bad, True).as_py()
    if row >= 0:
        raise BadValue(row, column[row].as_py(), kind)
