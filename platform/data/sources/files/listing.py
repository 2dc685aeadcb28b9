"""The files at a place that may hold rows, and what stands for each of them in a key."""

import hashlib
import re
import zipfile
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import accumulate
from posixpath import dirname, join
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from ....errors import InputError
from ....runtime.store import Place
from . import versions

_TEXT = "csv|tsv|psv|txt|tab|dat|rpt|lst|out|tbl"
_SHEETS = "xlsx|xlsm|xlsb|xls|ods"
_PARQUET = r"(\.(snappy|zstd|gz|gzip|lz4))?\.(parquet|parq|pq)"
SUFFIX = re.compile(rf"(\.({_TEXT}|{_SHEETS})|{_PARQUET})(\.(gz|gzip|bz2|zst|zip))?$|\.(gz|gzip|bz2|zst|zip)$", re.I)

# What systems, writers and people leave beside tables. What neither pattern lists is taken to hold rows.
_LITTER = re.compile(
    r"(^|/)(\.|~\$|__MACOSX/|_(delta_log|spark_metadata|symlink_format_manifest)/)|\$folder\$$"
    r"|(^|/)_(SUCCESS|(common_)?metadata|(started|committed)_\w+)$"
    r"|(^|/)_?(readme[^/]*|(licen[cs]e|changelog|(md5|sha\d*|check)sums?)(\.\w+)?|thumbs\.db|desktop\.ini)$"
    r"|manifest(\.\w+)?$|(schema|metadata)\.(json|ini|xml)$|\.(crc|md5|sha\d*|sig|done|ok)(sum)?(\.txt)?$",
    re.I,
)
_DOCUMENT = re.compile(
    r"\.(md|rst|pdf|docx?|pptx?|html?|png|jpe?g|svg|log|ya?ml|toml|py|r|rmd|sh|bat|ipynb|sas|sql|ddl|fmt|ctl)$", re.I
)

SIDE_BYTES = 256 << 20  # of labels, offsets or predictions, this much counts by content
END_BYTES = 16 << 10
REMOTE_FILES = 32  # each file of an object store costs a request or two


@dataclass(frozen=True)
class File:
    """A source file. Its place is no part of a key, so moving its folder changes nothing."""

    name: str
    size: int
    modified: int
    place: Place = field(compare=False)
    member: str = ""  # its path inside the zip archive at `place`
    content: str = ""  # a hash of all of it, or of its two ends
    fault: str = ""  # why it cannot be read, as the end of a sentence

    def __str__(self) -> str:
        return f"{self.place} ({self.member})" if self.member else str(self.place)

    @property
    def parquet(self) -> bool:
        return bool(re.search(f"{_PARQUET}$", self.member or self.name, re.I))

    @property
    def workbook(self) -> bool:
        return bool(re.search(rf"\.({_SHEETS})$", self.member or self.name, re.I))

    @property
    def document(self) -> bool:
        """A note or a script that lies among the tables."""
        return bool(self.fault and _DOCUMENT.search(self.member or self.name))

    @property
    def partitions(self) -> dict[str, str | None]:
        """The columns that Hive and Spark write into the path alone, as in `year=2018/part-0.parquet`."""
        pairs = (step.split("=", 1) for step in self.name.split("/")[:-1] if "=" in step)
        return {key: None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value) for key, value in pairs}

    @contextmanager
    def open(self) -> Iterator[Any]:
        with self.place.open() as stream:
            if not self.member:
                yield stream
                return
            with zipfile.ZipFile(stream) as archive, archive.open(self.member) as member:
                yield pa.PythonFile(member, "r")


def list_files(place: Place, setting: str) -> list[File]:
    """The file at `place`, or the files below it, as they enter keys: the first `SIDE_BYTES` by content alone."""
    return list(fingerprinted([file for file in walk(place, setting) if not file.document], SIDE_BYTES, timed=False))


def walk(place: Place, setting: str, keep: Callable[[Collection[str]], Collection[str]] = list) -> list[File]:
    """The files that may hold rows, with archives opened. `keep` first chooses among all names, hidden ones too."""
    if not place.exists():
        raise InputError(f"{setting}: {place} does not exist.")
    if (info := place.info()).is_file:
        files = [File(info.base_name, info.size, info.mtime_ns, place)]
    else:
        found = place.walk()
        files = [
            File(name, found[name].size, found[name].mtime_ns, place / name, fault=fault or _format_fault(name))
            for name, fault in versions.current(place, dict.fromkeys(keep(found))).items()
            if not _LITTER.search(name)
        ]
    loose = {(file.name, file.size) for file in files}
    archives = [file for file in files if file.name.lower().endswith(".zip") and not file.fault]
    with ThreadPoolExecutor(16) as pool:
        members = dict(zip(archives, pool.map(lambda archive: _members(archive, loose), archives), strict=True))
    return [part for file in files for part in members.get(file, [file])]


def _format_fault(name: str) -> str:
    """A file with no suffix is read, since Redshift and BigQuery write none."""
    if SUFFIX.search(name) or not re.search(r"\.[^/]*$", name):
        return ""
    if re.search(r"\.(\d+|part\d*|[a-z]?a[a-z])$", name) and SUFFIX.search(name.rpartition(".")[0]):
        return "is a piece of a file that was split, perhaps within a row. Join the pieces into one file"
    return "is in a format that is not read. Save it as CSV or Parquet, or move it out of this folder"


def _members(file: File, loose: set[tuple[str, int]]) -> list[File]:
    """An archive of one file goes by its own name, and an archive of several stands for a folder."""
    try:
        with file.place.open() as stream, zipfile.ZipFile(stream) as archive:
            entries = {entry.filename: entry for entry in archive.infolist() if not entry.is_dir()}
    except (zipfile.BadZipFile, OSError):
        return [replace(file, fault="is no whole zip archive. Copy it again")]
    logged = any(map(versions.is_log, entries))
    entries = {name: entry for name, entry in sorted(entries.items()) if not _LITTER.search(name)}
    for folder in (dirname(file.name), file.name[:-4]):
        if len(entries) > 1 and all((join(folder, name), entry.file_size) in loose for name, entry in entries.items()):
            return []  # it has been unpacked where it lies
    alone = sum(not _DOCUMENT.search(name) for name in entries) == 1
    return [
        replace(
            file,
            name=file.name if alone and not _DOCUMENT.search(name) else f"{file.name}/{name}",
            size=entry.file_size,
            member=name,
            content=f"{entry.CRC:08x}",
            fault="lies in an archive with a table's log. Unpack the archive" if logged else _format_fault(name),
        )
        for name, entry in entries.items()
    ]


def fingerprinted(files: Sequence[File], budget: int, timed: bool = True) -> tuple[File, ...]:
    """With a hash of each file: of all of it while `budget` bytes last, smallest first, and then of its two ends.

    Unless `timed`, the modification time of a file that is hashed whole no longer counts.
    """
    chosen = sorted((file for file in files if not file.member), key=lambda file: (file.size, file.name))
    if chosen and not chosen[0].place.local:
        chosen = chosen[:REMOTE_FILES]

    def hashed(file: File, spent: int) -> File:
        whole, digest = spent <= budget or file.size <= 2 * END_BYTES, hashlib.sha256()
        try:
            with file.open() as stream:
                digest.update(stream.read(file.size if whole else END_BYTES))
                if not whole:
                    digest.update(stream.read_at(END_BYTES, file.size - END_BYTES))
        except OSError as error:
            return replace(file, fault=f"cannot be read: {error}")
        return replace(file, content=digest.hexdigest()[:20], modified=0 if whole and not timed else file.modified)

    with ThreadPoolExecutor(16) as pool:
        done = dict(zip(chosen, pool.map(hashed, chosen, accumulate(file.size for file in chosen)), strict=True))
    return tuple(done.get(file, file) for file in files)


def check_parts(files: Sequence[File]) -> None:
    """Refuse the parts of one table if one cannot be read, or seems to repeat another."""
    stems: dict[str, File] = {}
    for file in files:
        if file.fault:
            raise InputError(f"{file} {file.fault}.")
        stem = re.sub(r"([ _-]*(\(?copy( \d+)?\)?|\(\d+\)|backup|bak|old))+$", "", SUFFIX.sub("", file.name.lower()))
        if (first := stems.setdefault(stem, file)) is not file:
            raise InputError(f"{first} and {file} look like two copies of one part. Remove one, or rename it.")
