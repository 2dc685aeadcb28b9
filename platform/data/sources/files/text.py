"""Tables in text, as databases, spreadsheets and statistics programs write them."""

import codecs
import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from ....errors import InputError
from .lines import BLOCK_BYTES
from .listing import File
from .schema import Schema, plain

Batch = tuple[pa.RecordBatch, dict[str, str]]  # a schema's columns as a file holds them, and what it calls them

TOP_LINES = 100  # the header is among these
FOOTER_LINES = 8
_DELIMITERS = ",\t;|"
_RULE = re.compile(r"[-+|,;\s]*--[-+|,;\s]*")  # the dashes under a header
_NAME = re.compile(r"([^\W\d][\w .()/%#:-]*)?")
_CLIENT_FOOTER = re.compile(r"\(\d[\d,.]* \D+\)|\d[\d,.]* rows? \w.*|(Completion time|Elapsed|Time):.*|SQL>.*")
_REMARK = re.compile(r'(?!\d|\S*\d\S*$)[^,;|\t"]+|"[^\d"][^"]*"')  # one cell of words, which an id is not
_OPEN = "is not closed on its row, and hides the rows after it. Close it, or remove it."


@dataclass(frozen=True)
class Layout:
    header: list[str]
    start: int  # the line on which the rows begin
    delimiter: str
    quoted: bool
    spans: tuple[tuple[int, int | None], ...] = ()  # where columns are aligned with spaces
    repeated: tuple[bytes, ...] = ()  # the header and its rule, which a database's client prints on every page
    bare_na: bool = False  # R quotes its texts, so that NA without quotation marks is no text


def names_in(head: bytes) -> set[str]:
    """What may be the names of columns, in a file's first lines."""
    rows = (_cells(line, _delimiter(line)) for line in _lines(head)[:TOP_LINES])
    return {plain(cell) for cells in rows if len(cells) > 1 and _are_names(cells) for cell in cells if cell}


def batches(file: File, blocks: Iterator[bytes], schema: Schema) -> Iterator[Batch]:
    head = next(blocks, b"")
    layout = _layout(file, _lines(head), schema)
    if layout is None:
        return
    positions = schema.match(layout.header, file)
    sources = {name: layout.header[position] for name, position in positions.items()}
    body = b"".join(head.removeprefix(codecs.BOM_UTF8).splitlines(keepends=True)[layout.start :])
    rows = (_standard(file, block, layout) for block in _without_footer(chain([body], blocks), layout))
    for batch in _parsed(file, rows, layout, set(positions.values())):
        yield pa.record_batch({name: batch[str(position)] for name, position in positions.items()}), sources


def _parsed(file: File, blocks: Iterator[bytes], layout: Layout, wanted: set[int]) -> Iterator[pa.RecordBatch]:
    """The columns at the `wanted` positions, as text, under their numbers."""
    width = len(layout.header)
    # A block may end inside a quoted text of several lines. This line closes such a text and makes its row too wide,
    # so that Arrow hands the row to `judge`, which keeps it for the next block. Otherwise it is too wide by itself.
    stop = 'stop"' + layout.delimiter * width
    unfinished, column, rows = b"", 0, 0

    def judge(row: Any) -> str:
        nonlocal unfinished, column
        if row.text.endswith(stop):
            unfinished, column = row.text.removesuffix(stop).encode(), min(row.actual_columns - width, width) - 1
        return "skip" if row.text.endswith(stop) or _blank(row.text) else "error"

    numbers = [str(number) for number in range(width)]
    parsing = pyarrow.csv.ParseOptions(
        delimiter=layout.delimiter,
        quote_char=layout.quoted and '"',
        newlines_in_values=layout.quoted,
        invalid_row_handler=judge,
    )
    for block in blocks:
        content = b"".join((unfinished, block, stop.encode()))
        quotes = layout.quoted and (bool(unfinished) or b'"' in block)  # an open one can hide rows in any column
        reading = pyarrow.csv.ReadOptions(column_names=numbers, block_size=len(content) + 1, use_threads=False)
        converting = pyarrow.csv.ConvertOptions(
            include_columns=numbers if quotes else [numbers[position] for position in sorted(wanted)],
            column_types=dict.fromkeys(numbers, pa.string()),
            check_utf8=False,
            null_values=["", "NA"] if layout.bare_na else [""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=not layout.bare_na,
        )
        try:
            table = pyarrow.csv.read_csv(pa.BufferReader(content), reading, parsing, converting)
        except pa.ArrowInvalid as error:  # its message quotes the patient's row
            if not (ragged := re.search(r"Row #(\d+): Expected \d+ columns, got (\d+)", str(error))):
                raise
            raise InputError(
                f"{file} cannot be read: data row {rows + int(ragged[1])} has {ragged[2]} cells for {width} columns. "
                "Check that the file is whole, and export it with quotation marks around text that holds a separator."
            ) from None
        for batch in table.to_batches():
            for name, cells in zip(layout.header, batch.columns, strict=True) if quotes else ():
                _check_quotes(file, name, cells, layout.delimiter, width)
            yield batch
        rows += table.num_rows
        if len(unfinished) > BLOCK_BYTES:
            break
    if unfinished:
        raise InputError(f"{file}, column {layout.header[column]}: the quotation mark in data row {rows + 1} {_OPEN}")


def _layout(file: File, lines: list[str], schema: Schema) -> Layout | None:
    """The header is the first line that names the required columns. None: the file is empty."""
    filled = [(number, line) for number, line in enumerate(lines) if not _blank(line)][:TOP_LINES]
    for number, _ in filled:
        layout = _under_header(lines, number, schema)
        positions = schema.positions(layout.header)
        if positions and not schema.lacks([*layout.header, *file.partitions]):
            above = (_cells(other, layout.delimiter) for other in lines[:number])
            if any(_is_row(cells, len(layout.header), next(iter(positions.values()))) for cells in above):
                raise InputError(f"{file} has rows above its header, on line {number + 1}. Move the header to the top.")
            return layout
    if all(_CLIENT_FOOTER.fullmatch(line.strip()) for _, line in filled):
        return None
    if not any(set(line) & set(_DELIMITERS) for _, line in filled):  # nothing tells a title from the table
        return _without_header(file, lines, filled[0][0], schema)
    return _without_header(file, lines, next((n for n, line in filled if not _is_remark(line)), 0), schema)


def _without_header(file: File, lines: list[str], number: int, schema: Schema) -> Layout:
    """The layout of a table that begins on that line, and does not name the required columns."""
    line = lines[number]
    delimiter = _delimiter(line)
    cells = _cells(line, delimiter)
    if _are_names(cells):  # `Schema.match` says which column it lacks
        return _under_header(lines, number, schema)
    orders = [*schema.orders, *([name for name in order if name not in file.partitions] for order in schema.orders)]
    fitting = [list(order) for order in orders if len(order) == len(cells)]
    if not line.replace("\t", "").replace("\0", "").isprintable() and not fitting:
        raise InputError(f"{file} is in a format that is not read. Save it as CSV or Parquet.")
    if not fitting or not re.fullmatch(r"[+-]?\d[\d.eE+]*|", cells[0]):
        widths = " or ".join(sorted({str(len(order)) for order in schema.orders}))
        misfit = f", and its {len(cells)} columns are not the CDM's {widths}" if widths and not fitting else ""
        needed = ", ".join({(schema.columns[name].names or (name,))[0]: None for name, *_ in schema.required})
        raise InputError(f"{file} has no header row{misfit}. Add a row that names the columns, among them {needed}.")
    return Layout(fitting[0], number, delimiter, _quotes(line))


def _under_header(lines: list[str], number: int, schema: Schema) -> Layout:
    """The layout, if that line is the header."""
    line, below = lines[number], "".join(lines[number + 1 : number + 2])
    delimiter = _delimiter(line)
    if _RULE.fullmatch(below):
        repeated = (line.encode(), below.encode())
        if set(below.strip()) != {"-", " "} or not delimiter.isspace():
            return Layout(_cells(line, delimiter), number + 2, delimiter, _quotes(line), repeated=repeated)
        starts = [dashes.start() for dashes in re.finditer("-+", below)]
        spans = tuple(zip(starts, [*starts[1:], None], strict=True))
        header = [line.expandtabs()[start:end].strip() for start, end in spans]
        return Layout(header, number + 2, "\t", False, spans, repeated)

    header = _cells(line, delimiter)
    # Athena's tab-separated files hold bare quotation marks, so there only a quoted header turns quoting on.
    quoted = delimiter != "\t" or line.startswith('"')
    rows = csv.reader(
        (row + "\n" for row in lines[number + 1 : number + TOP_LINES] if not _blank(row)),
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
    )
    width = len(next(rows, header))
    fitting = [list(order) for order in schema.orders if len(order) == width]
    if width != len(header) and fitting and tuple(map(plain, header)) in schema.orders and '\\"' not in below:
        header = fitting[0]  # some exports put one CDM version's header above another version's rows
    elif width == len(header) + 1 and line.startswith('"') and below.startswith(f'"1"{delimiter}'):
        header = ["", *header]  # R's write.table gives its row numbers no name
    bare_na = line.startswith('"') and bool(re.search(rf"(^|[{delimiter}])(-?\d|NA\b)", below))
    return Layout(header, number + 1, delimiter, quoted, bare_na=bare_na)


def _lines(head: bytes) -> list[str]:
    return [line.decode().removeprefix("\ufeff") for line in head.splitlines()]


def _delimiter(line: str) -> str:
    return max(_DELIMITERS, key=line.count) if set(line) & set(_DELIMITERS) else " "


def _quotes(line: str) -> bool:
    """Between the tabs and bars of a database's own tools, a quotation mark is plain text."""
    return _delimiter(line) in ",;" or line.startswith('"')


def _cells(line: str, delimiter: str) -> list[str]:
    bare = delimiter in "\t|" and '"' + delimiter not in line and not line.endswith('"')  # no quotation is closed
    cells = line.split(delimiter) if bare else next(csv.reader([line], delimiter=delimiter), [])
    return [cell.strip(' "\u00a0') for cell in cells]


def _blank(line: str) -> bool:
    return not line.replace('""', "").strip(" ,;|\t\r\n\x1a") or bool(_RULE.fullmatch(line))


def _are_names(cells: Sequence[str]) -> bool:
    """A patient's row holds a number or a date, and must not be shown as if it were a header."""
    return all(_NAME.fullmatch(cell) for cell in cells) and not any(re.search(r"\d{4}", cell) for cell in cells)


def _is_row(cells: list[str], width: int, key: int) -> bool:
    """A title may be as wide as the table, but has no id in its first column or in the column `key`."""
    wide = len(cells) == width and sum(map(bool, cells)) > 1
    return wide and any(re.fullmatch(r"[\w.+-]*\d[\w.+-]*", cells[position]) for position in (0, key))


def _is_remark(line: str) -> bool:
    words = line.strip().rstrip(_DELIMITERS)  # a spreadsheet pads every line to the table's width
    return bool(_CLIENT_FOOTER.fullmatch(words) or _REMARK.fullmatch(words))


def _without_footer(blocks: Iterator[bytes], layout: Layout) -> Iterator[bytes]:
    """Drop the lines after the last row, such as `(40 rows affected)`. The same line among the rows is an error."""
    last = next(blocks)
    for block in blocks:
        if len(block) < 4096:
            last += block
        else:
            yield last
            last = block
    lines = last[-4096:].splitlines(keepends=True)[len(last) > 4096 :]
    # Between spaces, a row is one cell of words too.
    spaced, remarks, size = layout.spans or layout.delimiter == " ", 0, 0
    for line in reversed(lines):
        if not _blank(text := line.decode()):
            remarks += 1
            if remarks > FOOTER_LINES or not (_CLIENT_FOOTER.fullmatch(text.strip()) if spaced else _is_remark(text)):
                break
        size += len(line)
    yield last[: len(last) - size]


def _standard(file: File, block: bytes, layout: Layout) -> bytes:
    """A block of rows, in the one dialect that Arrow reads."""
    if layout.repeated:
        block = b"".join(line + b"\n" for line in block.splitlines() if line not in layout.repeated)
    if layout.spans:
        return "".join(_unaligned(file, line.decode(), layout) for line in block.splitlines()).encode()
    mark = re.escape(layout.delimiter.encode())
    if not layout.quoted and b'"' in block:  # Excel quotes just the cells that need it; the lookbehind is for speed
        cell = rb'"(?<![^%b\n]")((?:[^"%b\r\n]|"")*+)"(?=[%b\r\n])' % (mark, mark, mark)
        return re.sub(cell, lambda found: found[1].replace(b'""', b'"'), block)
    if layout.quoted and b"\\" in block and b'\\"' in block:
        # Spark writes \" where the standard has "". A row that is sound by the standard may end a path with \".
        def row(inside: bytes) -> bytes:
            cell = rb'(?:"(?:%b)*+"|[^"%b\r\n]*+)' % (inside, mark)
            return rb"^%b(?:%b%b){%d}(?=[\r\n])" % (cell, mark, cell, len(layout.header) - 1)

        def unescaped(found: re.Match[bytes]) -> bytes:
            return found[1] or re.sub(rb'\\(["\\])', lambda pair: pair[1].replace(b'"', b'""'), found[0])

        return re.sub(rb"(?ms)(%b)|%b" % (row(rb'[^"]++|""'), row(rb'[^"\\]++|\\.')), unescaped, block)
    return block


def _unaligned(file: File, line: str, layout: Layout) -> str:
    line = line.expandtabs()  # SQL*Plus pads with tabs
    if any(line[start - 1 : start].strip() for start, _ in layout.spans[1:]):
        raise InputError(f"{file}: a row does not line up with the dashes under the header. Export the table as CSV.")
    return "\t".join(line[start:end].strip() for start, end in layout.spans) + "\n" if line.strip() else ""


def _check_quotes(file: File, name: str, column: pa.Array, delimiter: str, width: int) -> None:
    """Refuse a value that has swallowed whole rows, which is what an unclosed quotation mark does."""
    content = column.buffers()[2]
    if content is None or b"\n" not in content.to_pybytes():
        return
    lines, cells = (pc.count_substring(column, mark).fill_null(0).to_numpy() for mark in ("\n", delimiter))
    rows, rest = np.divmod(cells, max(width - 1, 1))
    swallowed = (rows > 0) & (rest == 0) & (rows <= lines) & (2 * rows >= lines)  # some of its lines may be blank
    if swallowed.any():
        start = re.split(f"[\r\n{delimiter}]", column[int(swallowed.argmax())].as_py())[0][:12]
        raise InputError(f"{file}, column {name}: the quotation mark before {start!r} {_OPEN}")
