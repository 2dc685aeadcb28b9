"""Tables in users' files: CSV, TSV, gzip or Parquet, read in typed batches."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from ..errors import InputError
from ..store import Place
from .settings import Notation
from .values import TYPES, BadValue, Kind, typed

SUFFIX = re.compile(r"(\.(csv|tsv|txt))?\.(gz|bz2|zst)$|\.(csv|tsv|txt)$|(\.(snappy|zstd|gz))?\.(parquet|pq)$", re.I)
CODECS = {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}


@dataclass(frozen=True)
class File:
    """A source file. It enters keys by name, size and modification time, so moving its folder changes nothing."""

    name: str
    size: int
    modified: int
    place: Place = field(compare=False)

    @property
    def parquet(self) -> bool:
        return self.name.lower().endswith((".parquet", ".pq"))

    @property
    def codec(self) -> str | None:
        return CODECS.get(self.name.lower().rpartition(".")[2])


@dataclass(frozen=True)
class Column:
    kind: Kind
    names: tuple[str, ...] = ()  # what files call it, the first one present being used; by default its own name


@dataclass(frozen=True)
class Schema:
    columns: Mapping[str, Column]
    required: tuple[tuple[str, ...], ...]  # of each group, a file must have at least one column
    orders: tuple[tuple[str, ...], ...] = ()  # standard column orders, for a file without a header

    def empty(self) -> pa.Table:
        return pa.schema({name: TYPES[column.kind] for name, column in self.columns.items()}).empty_table()

    def match(self, header: list[str], file: File) -> dict[str, int]:
        """The position in `header` of each column that is there."""
        plain = [re.sub(r"[\s-]+", "_", name.strip(' \t"\ufeff\u00a0').lower()) for name in header]
        found = {}
        for name, column in self.columns.items():
            if present := [n for n in column.names or (name,) if n in plain]:
                if plain.count(present[0]) > 1:
                    raise InputError(f"{file.place}: two columns are named {present[0]}. Remove one.")
                found[name] = plain.index(present[0])
        for group in self.required:
            if not found.keys() & set(group):
                wanted = " or ".join(n for name in group for n in self.columns[name].names or (name,))
                raise InputError(
                    f"{file.place}: no column {wanted}; the header holds {', '.join(header)[:300]!r}. "
                    "The first row must name the columns."
                )
        return found


def list_files(place: Place, setting: str) -> list[File]:
    """The file at `place`, or the files below it, less the hidden ones that systems and tools leave."""
    if not place.exists():
        raise InputError(f"{setting}: {place} does not exist.")
    if (info := place.info()).is_file:
        return [File(info.base_name, info.size, info.mtime_ns, place)]
    hidden = re.compile(r"(^|/)([._]|~\$)")
    return [File(n, i.size, i.mtime_ns, place / n) for n, i in place.walk().items() if not hidden.search(n)]


def read_all(place: Place, setting: str, schema: Schema, notation: Notation) -> pa.Table:
    """A small table, from one file or a folder of parts."""
    parts = [file for file in list_files(place, setting) if SUFFIX.search(file.name)]
    if not parts:
        raise InputError(f"{setting}: {place} holds no table. Give a .csv, .tsv, .csv.gz or .parquet file.")
    return pa.concat_tables([schema.empty(), *read(parts, schema, notation)])


def read(files: Iterable[File], schema: Schema, notation: Notation) -> Iterator[pa.Table]:
    """Batches with exactly the schema's columns; one that the file lacks is null."""
    for file in files:
        offset = 0
        try:
            for batch, sources in (_parquet if file.parquet else _text)(file, schema):
                columns = {}
                for name, column in schema.columns.items():
                    raw = batch[name] if name in sources else pa.nulls(batch.num_rows)
                    try:
                        columns[name] = typed(pa.chunked_array([raw]), column.kind, notation)
                    except BadValue as bad:
                        where = f"{file.place}, column {sources[name]}, data row {offset + bad.row + 1}"
                        raise InputError(f"{where}: {bad}") from None
                offset += batch.num_rows
                yield pa.table(columns)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError, OSError, csv.Error) as error:
            remedy = "Save it as UTF-8." if "UTF8" in str(error) else "Check that it is whole, or export it again."
            raise InputError(f"{file.place} cannot be read: {str(error)[:300]}. {remedy}") from None


def estimate_rows(file: File) -> int:
    if not file.parquet:
        return file.size // (10 if file.codec else 80)
    try:
        with file.place.open() as stream:
            return int(pq.read_metadata(stream).num_rows)
    except (pa.ArrowInvalid, OSError):
        return 0  # `read` says what is wrong


def _parquet(file: File, schema: Schema) -> Iterator[tuple[pa.RecordBatch, dict[str, str]]]:
    with file.place.open() as stream:
        parquet = pq.ParquetFile(stream, pre_buffer=False)
        header = parquet.schema_arrow.names
        sources = {name: header[position] for name, position in schema.match(header, file).items()}
        for batch in parquet.iter_batches(250_000, columns=list(dict.fromkeys(sources.values()))):
            yield pa.record_batch({name: batch[source] for name, source in sources.items()}), sources


def _text(file: File, schema: Schema) -> Iterator[tuple[pa.RecordBatch, dict[str, str]]]:
    def stream() -> Any:
        return file.place.fs.open_input_stream(file.place.path, compression=file.codec)

    with closing(stream()) as start:
        head = start.read(1 << 20)
    if b"\0" in head[:1000]:
        raise InputError(f"{file.place} is not UTF-8 text. Save it as UTF-8.")
    lines = io.StringIO(head.decode("utf-8-sig", errors="replace"), newline="").readlines()
    skip = next((number for number, line in enumerate(lines) if not _blank(line)), None)
    if skip is None:
        return
    delimiter = max(",\t;|", key=lines[skip].count)
    # Athena's tab-separated files hold bare quotation marks, so there only a quoted header turns quoting on.
    quoted = delimiter != "\t" or lines[skip].startswith('"')
    rows = csv.reader(lines[skip:], delimiter=delimiter, quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE)
    first, *others = islice((row for row in rows if any(cell.strip() for cell in row)), 2)
    header, named = _header(file, schema, first, others[0] if others else None)
    positions = schema.match(header, file)
    if named and not others:
        return

    numbers = [str(number) for number in range(len(header))]
    wanted = [numbers[position] for position in sorted(set(positions.values()))]
    reading = pyarrow.csv.ReadOptions(
        column_names=numbers, skip_rows=skip + named, block_size=4 << 20, use_threads=False
    )
    parsing = pyarrow.csv.ParseOptions(
        delimiter=delimiter,
        quote_char='"' if quoted else False,
        newlines_in_values=quoted,
        invalid_row_handler=lambda row: "skip" if _blank(row.text) else "error",
    )
    converting = pyarrow.csv.ConvertOptions(
        include_columns=numbers if quoted else wanted,  # an open quotation mark can hide rows in any column
        column_types=dict.fromkeys(numbers, pa.binary()) | dict.fromkeys(wanted, pa.string()),
        null_values=[""],
        strings_can_be_null=True,
    )
    with closing(stream()) as content:
        for batch in pyarrow.csv.open_csv(content, reading, parsing, converting):
            for number in numbers if quoted else ():
                _check_quotes(file, header[int(number)], batch[number], delimiter, len(header))
            columns = {name: batch[numbers[position]] for name, position in positions.items()}
            yield pa.record_batch(columns), {name: header[position] for name, position in positions.items()}


def _blank(line: str) -> bool:
    return not line.strip(' ,;|"\t\r\n')


def _header(file: File, schema: Schema, first: list[str], second: list[str] | None) -> tuple[list[str], bool]:
    """The columns' names, and whether the first row is a header."""
    named = not re.fullmatch(r"[+-]?\d+(\.0*)?", first[0].strip())
    width = len(second if named and second else first)
    fitting = [list(order) for order in schema.orders if len(order) == width]
    if named:
        # Some exports put one CDM version's header above another version's rows.
        standard = tuple(name.strip().lower() for name in first) in schema.orders
        return fitting[0] if standard and fitting and width != len(first) else first, True
    if not fitting:
        widths = " or ".join(sorted({str(len(order)) for order in schema.orders}))
        misfit = f", and its {width} columns are not the CDM's {widths}" if widths else ""
        raise InputError(f"{file.place} has no header row{misfit}. Add a row that names the columns.")
    return fitting[0], False


def _check_quotes(file: File, name: str, column: pa.Array, delimiter: str, width: int) -> None:
    """Refuse a value that has swallowed whole rows, which is what an unclosed quotation mark does."""
    content = column.buffers()[2]
    if content is None or b"\n" not in content.to_pybytes():
        return
    lines, cells = (pc.count_substring(column, mark).fill_null(0).to_numpy() for mark in ("\n", delimiter))
    rows, rest = np.divmod(cells, max(width - 1, 1))
    swallowed = (rows > 0) & (rest == 0) & (rows <= lines) & (2 * rows >= lines)  # some of its lines may be blank
    if swallowed.any():
        start = column[int(swallowed.argmax())].as_py()[:40]
        raise InputError(
            f"{file.place}, column {name}: the quotation mark before {start!r} is not closed "
            "on its row, and hides the rows after it. Close it, or remove it."
        )
