"""Tables as CSV that is safe to open in a spreadsheet."""

import re

import pandas as pd

_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")


def _as_text(value: object) -> object:
    if isinstance(value, str) and _FORMULA.match(value) and not _NUMBER.fullmatch(value):
        return "'" + value
    return value


def to_csv(table: pd.DataFrame) -> bytes:
    """UTF-8 CSV in which text that a spreadsheet would run as a formula has an apostrophe put before it."""
    text = [column for column in table if not pd.api.types.is_numeric_dtype(table[column])]
    safe = table.assign(**{column: table[column].map(_as_text) for column in text}).rename(columns=_as_text)
    return str(safe.to_csv(index=False, lineterminator="\r\n")).encode()  # so that a lone CR is quoted too
