"""Tables in users' files, be they text, Parquet or a workbook, read in typed batches."""

import csv
import re
import zipfile
import zlib
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from ....errors import InputError
from ....runtime.store import Place
from ...settings import Notation
from . import lines, sheets, text
from .clocks import Clock, clocks_of, moved_to
from .listing import File, check_parts, walk
from .schema import Schema, plain
from .values import BadValue, typed

# zipfile raises RuntimeError for a password, and for a compression that it lacks.
_UNREADABLE = (pa.ArrowInvalid, OSError, EOFError, RuntimeError, csv.Error, zipfile.BadZipFile, zlib.error)


def parts_at(place: Place, setting: str) -> list[File]:
    """The files of the one table at `place`."""
    parts = [file for file in walk(place, setting) if not file.document]
    if not parts:
        raise InputError(f"{setting}: {place} holds no table. Give a .csv, .tsv, .xlsx or .parquet file.")
    check_parts(parts)
    return parts


def read_all(
    place: Place, setting: str, schema: Schema, notation: Notation, clocks: set[Clock] | None = None
) -> pa.Table:
    """A small table, from one file or a folder of parts."""
    return pa.concat_tables([schema.empty(), *read(parts_at(place, setting), schema, notation, clocks)])


def read(
    files: Iterable[File], schema: Schema, notation: Notation, clocks: set[Clock] | None = None
) -> Iterator[pa.Table]:
    """Batches with exactly the schema's columns; one that neither the file nor its path has is null.

    `clocks` gains those that the times are on, unless the notation moves them all to one.
    """
    for file in files:
        offset, partitions = 0, list(file.partitions.items())
        in_path = {name: partitions[at] for name, at in schema.positions(list(file.partitions)).items()}
        try:
            with closing(_batches(file, schema, notation)) as batches:
                for batch, sources in batches:
                    columns = {}
                    for name, column in schema.columns.items():
                        source, value = in_path.get(name, (name, None))
                        raw = pa.chunked_array([batch[name] if name in sources else pa.repeat(value, batch.num_rows)])
                        try:
                            columns[name] = typed(raw, column.kind, notation)
                        except BadValue as bad:
                            where = f"{file}, column {sources.get(name, source)}, data row {offset + bad.row + 1}"
                            raise InputError(f"{where}: {bad}") from None
                        if column.kind == "time" and not _dates_alone(sources.get(name, source), columns[name]):
                            if notation.timezone:
                                columns[name] = moved_to(notation.timezone, raw, columns[name])
                            elif clocks is not None:
                                clocks |= clocks_of(raw, columns[name], str(file))
                    offset += batch.num_rows
                    yield pa.table(columns)
        except _UNREADABLE as error:
            raise InputError(
                f"{file} cannot be read: {str(error)[:200]}. Check that it is whole, or export it again."
            ) from None


def _dates_alone(name: str, times: pa.ChunkedArray) -> bool:
    """Some tools write a date as midnight in UTC. It is on no clock, and would be moved to the day before."""
    if not re.search("(?i)date *$|birth", name):
        return False
    return not (times.drop_null().to_numpy().view("int64") % 86_400_000_000).any()


def column_names(file: File) -> set[str]:
    """What a file calls its columns, as far as that can be told without a schema."""
    if file.fault:
        return set()
    try:
        with file.open() as stream:
            if _is_parquet(file, stream):
                return {plain(name) for name in (*pq.read_schema(stream).names, *file.partitions)}
            heads = sheets.as_text(file, stream, ".").values() if file.workbook else [next(lines.blocks(stream), b"")]
            return {name for head in heads for name in text.names_in(head)}
    except (*_UNREADABLE, InputError):
        return set()  # `read` says what is wrong


def estimate_rows(file: File) -> int:
    if not file.parquet:
        packed = file.workbook or file.name.lower().endswith((".gz", ".gzip", ".bz2", ".zst"))
        return file.size // (10 if packed else 80)
    try:
        with file.open() as stream:
            return int(pq.read_metadata(stream).num_rows)
    except _UNREADABLE:
        return 0  # `read` says what is wrong


def _is_parquet(file: File, stream: Any) -> bool:
    if file.parquet:
        return True
    magic = stream.read(4)
    stream.seek(0)
    return bool(magic == b"PAR1")


def _batches(file: File, schema: Schema, notation: Notation) -> Generator[text.Batch, None, None]:
    with file.open() as stream:
        if _is_parquet(file, stream):
            yield from _parquet(file, stream, schema)
        elif file.workbook:
            yield from text.batches(file, iter([_sheet(file, stream, schema, notation)]), schema)
        else:
            with closing(lines.ahead(lines.blocks(stream))) as blocks:
                yield from text.batches(file, blocks, schema)


def _parquet(file: File, stream: Any, schema: Schema) -> Iterator[text.Batch]:
    # Spark's INT96 times would be read as nanoseconds, which wrap around after the year 2262.
    parquet = pq.ParquetFile(stream, pre_buffer=False, coerce_int96_timestamp_unit="us")
    header = parquet.schema_arrow.names
    sources = {name: header[position] for name, position in schema.match(header, file).items()}
    for batch in parquet.iter_batches(250_000, columns=list(dict.fromkeys(sources.values()))):
        yield pa.record_batch({name: batch[source] for name, source in sources.items()}), sources


def _sheet(file: File, stream: Any, schema: Schema, notation: Notation) -> bytes:
    """The one sheet that has the required columns."""
    every = sheets.as_text(file, stream, notation.decimal)
    fitting = [name for name, content in every.items() if not schema.lacks([*text.names_in(content)])]
    if len(names := fitting or list(every)) > 1:
        raise InputError(
            f"{file}: {'each' if fitting else 'none'} of the sheets {', '.join(names)} has the table's columns. "
            "Save the one to be read as a file of its own."
        )
    return every[names[0]] if names else b""
