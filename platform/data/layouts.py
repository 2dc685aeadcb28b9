"""Which of an export's files are which tables."""

import re
from collections import defaultdict

from ..errors import InputError
from .cdm import PATIENT_TABLES, VOCABULARY_TABLES
from .files import SUFFIX, File
from .reader import Tables

_TABLES = {table.replace("_", ""): table for table in PATIENT_TABLES + VOCABULARY_TABLES}
_SPELT = "|".join(table.replace("_", "[_ -]?") for table in _TABLES.values())
_NAME = re.compile(rf"(?:(.*)[_. -])?({_SPELT})s?([_. -]?(?:part[_-]?)?\d[\d_-]*)?")


def omop_tables(files: list[File]) -> tuple[Tables, Tables]:
    """A table is a file, numbered files or a folder of parts, under its name in any case and after any prefix."""
    spellings: dict[str, dict[tuple[str, ...], list[File]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        if suffix := SUFFIX.search(file.name):
            parts = file.name[: suffix.start()].lower().split("/")
            for depth in reversed(range(len(parts))):
                if match := _NAME.fullmatch(SUFFIX.sub("", parts[depth])):
                    form = "/" if depth < len(parts) - 1 else suffix[0].lower() + ("#" if match[3] else "")
                    table = _TABLES[re.sub("[_ -]", "", match[2])]
                    spellings[table][match[1] or "", "/".join(parts[:depth]), form].append(file)
                    break
    # A prefix is the export's own when `person` has it too: `cause_of_death.csv` beside `person.csv` is no death table.
    prefixes = {prefix for prefix, _, _ in spellings.get("person", ())}
    prefixes = {""} if "" in prefixes else prefixes | {""}
    tables = {}
    for table in PATIENT_TABLES:
        found = [parts for (prefix, *_), parts in spellings[table].items() if prefix in prefixes or _numbered(prefix)]
        if len(found) > 1:
            raise InputError(
                f"{found[0][0].place} and {found[1][0].place} both look like the table {table}. "
                f"Remove one or, if they are parts of it, put them in a folder named {table}."
            )
        if found:
            tables[table] = tuple(found[0])
    # Local concepts often come in a file of their own beside Athena's, so all spellings count.
    vocabulary = {t: tuple(f for parts in spellings[t].values() for f in parts) for t in VOCABULARY_TABLES}
    return tables, {table: parts for table, parts in vocabulary.items() if parts}


def _numbered(prefix: str) -> bool:
    return re.fullmatch(r"\d+[a-z]?", prefix) is not None


def meds_tables(files: list[File]) -> tuple[Tables, Tables]:
    data = tuple(file for file in files if file.name.lower().startswith("data/") and SUFFIX.search(file.name))
    codes = tuple(file for file in files if file.name.lower() in ("metadata/codes.parquet", "codes.parquet"))
    return {"data": data} if data else {}, {"codes": codes} if codes else {}
