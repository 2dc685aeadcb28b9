"""Tells an export's format by its layout, and finds its files."""

import re
from collections.abc import Collection

from ..errors import InputError
from ..store import Place
from . import meds, omop
from .files import SUFFIX, File, list_files
from .reader import Export
from .settings import DataSettings

# The first that finds its sign reads the export.
READERS = (
    omop.READER,
    meds.READER,
)

_TABLE_LIKE = re.compile(
    "person|patient|death|visit|condition|diagnos|procedure|drug|device|measure|observ|^data/", re.I
)
_NOT_NEEDED = re.compile("[_ -]?(era|period|strength)([^a-z]|$)", re.I)  # the CDM's other tables with such names
_ARCHIVE = re.compile(r"\.(xlsx?|zip|7z|xz|tar|tgz|json|jsonl|sas7bdat|rds|feather|arrow|avro|orc)(\.gz)?$", re.I)


def find_export(settings: DataSettings, aside: Collection[Place] = ()) -> Export:
    """`aside` are files and folders that may lie inside the export and are no part of it: labels, and results."""
    root = Place.of(settings.path)
    inside = tuple(f"{place}/" for place in aside if place != root and f"{place}/".startswith(f"{root}/"))
    files = [file for file in list_files(root, "data.path") if not f"{file.place}/".startswith(inside)]
    for reader in READERS:
        tables, vocabulary = reader.find(files)
        if reader.sign in tables:
            break
    else:
        raise InputError(
            f"data.path: {root} is not {' or '.join(reader.layout for reader in READERS)}. "
            f"It holds: {', '.join(file.name for file in files[:8]) or 'no files'}."
        )
    if settings.vocabulary:
        _, more = reader.find(list_files(Place.of(settings.vocabulary), "data.vocabulary"))
        if not more:
            raise InputError(
                f"data.vocabulary: {settings.vocabulary} holds no {reader.name} vocabulary. "
                "Name the folder with CONCEPT.csv and CONCEPT_ANCESTOR.csv, or with codes.parquet."
            )
        vocabulary = {
            t: tuple(dict.fromkeys((*more.get(t, ()), *vocabulary.get(t, ())))) for t in {**vocabulary, **more}
        }

    taken = {file.name for parts in (*tables.values(), *vocabulary.values()) for file in parts}
    unread = [
        file.name
        for file in files
        if file.name not in taken and _TABLE_LIKE.search(file.name) and not _NOT_NEEDED.search(file.name)
        if not file.name.startswith(("labels/", "tasks/"))
        if SUFFIX.search(file.name) or _ARCHIVE.search(file.name)
    ]
    for name in filter(_ARCHIVE.search, unread):
        as_if, _ = reader.find([File(_ARCHIVE.sub(".csv", name), 0, 0, root)])
        if as_if.keys() - tables.keys() or "data" in as_if:
            raise InputError(f"{root / name} is in a format that is not read. Save it as CSV, TSV or Parquet.")
    return Export(reader, tables, vocabulary, tuple(unread))
