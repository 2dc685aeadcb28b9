"""Excel's and OpenDocument's workbooks, turned into text so that one set of rules reads both."""

import csv
import io
from typing import Any

from ....errors import InputError
from .listing import File

EXCEL_ROWS = 1 << 20
EXCEL_DIGITS = 15


def as_text(file: File, stream: Any, decimal: str) -> dict[str, bytes]:
    """Each sheet that is not empty, as CSV."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(stream.read()))
        sheets = {name: book.get_sheet_by_name(name, load_merged_cells=False).to_python() for name in book.sheet_names}
    except CalamineError as error:
        raise InputError(f"{file} cannot be read: {error}. Save it again, with no password, or as CSV.") from None
    texts = {}
    for name, rows in sheets.items():
        if len(rows) >= EXCEL_ROWS:
            raise InputError(f"{file}: the sheet {name} is full, so rows were probably cut off. Export them as CSV.")
        if rows:
            csv.writer(text := io.StringIO()).writerows([_written(cell, decimal) for cell in row] for row in rows)
            texts[name] = text.getvalue().encode()
    return texts


def _written(cell: object, decimal: str) -> object:
    if not isinstance(cell, int | float) or isinstance(cell, bool):
        return cell
    if abs(cell) >= 10**EXCEL_DIGITS:  # its last digits are lost, and written so it passes for no id
        return f"{cell:.{EXCEL_DIGITS - 1}E}".replace(".", decimal)
    return int(cell) if cell == int(cell) else repr(cell).replace(".", decimal)
