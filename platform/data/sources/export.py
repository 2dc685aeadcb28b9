"""Tells an export's format by its layout, and finds its files."""

import re
from collections.abc import Collection
from functools import partial
from itertools import chain

from ...errors import InputError
from ...runtime.store import Place
from ..settings import DataSettings
from . import layouts, meds, omop
from .files.listing import File, check_parts, fingerprinted, walk
from .reader import Export

# The first that finds its sign reads the export.
READERS = (
    omop.READER,
    meds.READER,
)

TABLE_BYTES = 8 << 20  # of each table, this much counts by content
_LABELS = ("labels/", "tasks/")
# What marks a folder as results, finished or not, or as a saved model.
_OUTPUT = re.compile(r"(.*?/)??(\.delivered\.json|store/(lock|\w+/[\da-f]{20}/.*)|(head|weights)\.safetensors)")
_RESULTS = ("store/", "models/", "figures/", "mlflow-files/")


def find_export(settings: DataSettings, aside: Collection[Place] = ()) -> Export:
    """`aside` are files and folders that may lie inside the export and are no part of it: labels, and results."""
    root = Place.of(settings.path)
    inside = [place.uri.removeprefix(f"{root}/") + "/" for place in aside if place.uri.startswith(f"{root}/")]
    files = walk(root, "data.path", partial(_own, inside))
    for reader in READERS:
        tables, vocabulary = reader.find(files)
        if reader.sign in tables:
            break
    else:
        raise InputError(f"data.path: {root} {_what_it_is(root, files)}")
    if settings.vocabulary:
        _, more = reader.find(walk(Place.of(settings.vocabulary), "data.vocabulary", partial(_own, [])))
        if not more:
            raise InputError(
                f"data.vocabulary: {settings.vocabulary} holds no {reader.name} vocabulary. "
                "Name the folder with CONCEPT.csv and CONCEPT_ANCESTOR.csv, or with codes.parquet."
            )
        vocabulary = {
            t: tuple({str(file): file for file in (*more.get(t, ()), *vocabulary.get(t, ()))}.values())
            for t in {**vocabulary, **more}
        }
    tables, vocabulary = (
        {table: fingerprinted(parts, TABLE_BYTES) for table, parts in found.items()} for found in (tables, vocabulary)
    )
    # A concept that comes twice does no harm, as a patient's row would.
    for parts in (*tables.values(), *([file] for file in chain(*vocabulary.values()))):
        check_parts(parts)
    return Export(reader, tables, vocabulary)


def _own(aside: list[str], names: Collection[str]) -> list[str]:
    """Less the labels, and what any run has written. The export may itself have been a results folder."""
    outputs = {match[1] or "" for name in names if (match := _OUTPUT.fullmatch(name))}
    folders = (*aside, *(outputs - {""}), *(_RESULTS if "" in outputs else ()))
    return [name for name in names if not f"{name}/".startswith(folders) and not name.lower().startswith(_LABELS)]


def _what_it_is(root: Place, files: list[File]) -> str:
    if folders := layouts.meds_folders(files):
        if files[0].member and root.uri.lower().endswith(".zip"):
            return "is an archive of a MEDS export. Unpack it."
        choices = " or ".join(f"{root}/{folder}" for folder in folders[:5])
        return f"holds a MEDS export, and is none itself. Name the folder of one export, such as: {choices}"
    if files and layouts.holds_events(files[0]):
        above = re.fullmatch(r"(.*)/data(/.*)?", root.uri)
        remedy = (
            f"Name the folder above data/: {above[1]}" if above else "Put them in data/, and name the folder above."
        )
        return f"holds the events of a MEDS export, and not the whole export. {remedy}"
    return (
        f"is not {' or '.join(reader.layout for reader in READERS)}. "
        f"It holds: {', '.join(file.name for file in files[:8]) or 'no files'}."
    )
