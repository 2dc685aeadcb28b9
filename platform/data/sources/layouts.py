"""Which of an export's files are which tables. A file that may hold a table's rows is taken, or stops the run."""

import re
from collections import defaultdict
from collections.abc import Iterable
from posixpath import commonpath, dirname

from ...errors import InputError
from .cdm import PATIENT_TABLES, VOCABULARY_TABLES, columns
from .files.listing import SUFFIX, File
from .files.reading import column_names
from .reader import Tables


def _spelt(tables: Iterable[str]) -> str:
    return "|".join(table.replace("_", "[_ -]?") for table in tables)


_TABLES = {table.replace("_", ""): table for table in PATIENT_TABLES + VOCABULARY_TABLES}
_PART = r"[_. -]?(?:part[_-]?)?\d[\d_-]*(?:part_\d+)?"  # `_001`, BigQuery's `000000000000`, Redshift's `0000_part_00`
_NAME = re.compile(rf"(?:(.*)[_. -])?({_spelt(_TABLES.values())})s?({_PART}|_data_table)?")
# The tables of the CDM and of Athena that are not read, and whose names hold that of one that is.
_OTHERS = (
    *("condition_era", "drug_era", "drug_strength", "drug_cost", "device_cost", "procedure_cost", "visit_cost"),
    *("concept_class", "concept_synonym", "concept_cpt4", "concept_recommended", "source_to_concept_map"),
)
_OTHER = re.compile(_spelt(_OTHERS))
# By these words a name resembles a table's. The first that it holds counts.
_WORDS = {
    **{_spelt([table]): table for table in sorted(_TABLES.values(), key=len, reverse=True)},
    **{table.partition("_")[0]: table for table in PATIENT_TABLES if table.endswith(("_occurrence", "_exposure"))},
}
_MEDS_METADATA = ("metadata/dataset.json", "metadata/codes.parquet")


def omop_tables(files: list[File]) -> tuple[Tables, Tables]:
    """A table is a file, numbered files or a folder of parts, under its name in any case and after any prefix."""
    spellings: dict[str, dict[tuple[str, ...], list[File]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        if not file.document and (named := _table_of(file)):
            spellings[named[0]][named[1:]].append(file)
    if _is_conversion(files, spellings):
        return {}, {}
    # A prefix is the export's own when `person` has it too: `cause_of_death.csv` beside `person.csv` is no death table.
    prefixes = {prefix for prefix, _, _ in spellings["person"]}
    prefixes = {""} if "" in prefixes else prefixes | {""}
    tables = {}
    for table in PATIENT_TABLES:
        found = [
            parts
            for (prefix, *_), parts in spellings[table].items()
            if (prefix in prefixes or _numbered(prefix)) and not _holds_points(column_names(parts[0]), table)
        ]
        if len(found) > 1:
            raise InputError(
                f"{found[0][0]} and {found[1][0]} both look like the table {table}. "
                f"Remove one or, if they are parts of it, put them in a folder named {table}."
            )
        if found:
            tables[table] = tuple(found[0])
    # Local concepts often come in a file of their own beside Athena's, so all spellings count.
    vocabulary = {t: tuple(f for parts in spellings[t].values() for f in parts) for t in VOCABULARY_TABLES}
    vocabulary = {table: parts for table, parts in vocabulary.items() if parts}
    if "person" in tables or not tables:
        _check_the_rest(files, tables | vocabulary, _TABLES.values() if tables else vocabulary)
    return tables, vocabulary


def _table_of(file: File) -> tuple[str, str, str, str] | None:
    """The table that a path names, with its prefix, its folder and its form, which all parts of a table share."""
    steps, found = file.name.lower().split("/"), None
    for depth, step in reversed(list(enumerate(steps))):
        stem = SUFFIX.sub("", step)
        if not found and _OTHER.search(stem):
            return None
        if "=" not in step and (match := _NAME.fullmatch(stem)):
            table = _TABLES[re.sub("[_ -]", "", match[2])]
            if found and found[0] != table:
                break
            form = "/" if depth < len(steps) - 1 else "#" if match[3] else step
            found = table, match[1] or "", "/".join(steps[:depth]), form
    return found


def _numbered(prefix: str) -> bool:
    return re.fullmatch(r"\d+[a-z]?", prefix) is not None


def _holds_points(names: set[str], table: str) -> bool:
    """Labels, predictions and the times to predict at are often named after an outcome, such as death."""
    return "prediction_time" in names and not _fits(names, table)


def _fits(names: set[str], table: str) -> bool:
    own = columns(table)
    if table in VOCABULARY_TABLES:
        return set(own[:2]) <= names
    dates = {name for name in own if re.fullmatch(rf"{table.partition('_')[0]}\w*_date(time)?|year_of_birth", name)}
    return "person_id" in names and bool(dates & names)


def _check_the_rest(files: list[File], found: Tables, tables: Iterable[str]) -> None:
    """Refuse a file that was not taken, if its name or its columns are those of one of `tables`."""
    taken, tables = {file for parts in found.values() for file in parts}, set(tables)
    home = commonpath([dirname(file.name) for file in taken] or [""]).lower()
    # The numbered parts of one folder are alike, so one stands for all.
    rest = {re.sub(r"[\da-f-]{8,}|\d+", "", file.name): file for file in reversed(files) if file not in taken}
    for file in reversed(rest.values()):
        path = file.name.lower().removeprefix(home)
        if _OTHER.search(path):
            continue
        like = next((table for word, table in _WORDS.items() if table in tables and re.search(word, path)), None)
        if file.document and (like in found or re.sub(r"^/|[_ -]|\.\w+$", "", path) not in _TABLES):
            continue  # but with no death table, `death.sql` or `death.html` may be a dump of it
        names = column_names(file)
        if "prediction_time" in names:
            continue
        # Many a file has a patient's id and birth, or a concept's id and name, without being those tables.
        table = next((t for t in PATIENT_TABLES if t in tables and t != "person" and _fits(names, t)), None)
        if like and (like not in found or not names or _fits(names, like)):
            table = table or like
        if table and file.fault:
            raise InputError(f"{file} {file.fault}.")
        if table:
            raise InputError(
                f"{file} looks like the table {table}, or a part of it. If it is, put it in a folder named {table}, "
                "with the table's other files if there are any. If not, move it out of the export."
            )


def _is_conversion(files: list[File], spellings: dict[str, dict[tuple[str, ...], list[File]]]) -> bool:
    """A converter to MEDS leaves OMOP's tables in the folders of its stages, such as `pre_MEDS/`."""
    on_top = all(any(not folder for _, folder, _ in spellings[table]) for table in ("person", "visit_occurrence"))
    homes = meds_folders(files) if not on_top else []
    return "" in homes or (bool(homes) and all(folder for _, folder, _ in spellings["person"]))


def meds_folders(files: list[File]) -> list[str]:
    """The folders that have MEDS events in their `data/`."""
    first: dict[str, File] = {}
    for file in files:
        if (match := re.match(r"(.*?/)??data/", file.name, re.I)) and not file.document:
            first.setdefault(match[1] or "", file)
    described = {file.name.rpartition("metadata/")[0] for file in files if file.name.endswith(_MEDS_METADATA)}
    return [folder for folder, file in first.items() if folder in described or holds_events(file)]


def holds_events(file: File) -> bool:
    return {"code", "time"} <= column_names(file)


def meds_tables(files: list[File]) -> tuple[Tables, Tables]:
    data = tuple(file for file in files if file.name.lower().startswith("data/") and not file.document)
    codes = tuple(file for file in files if file.name.lower() in ("metadata/codes.parquet", "codes.parquet"))
    return {"data": data} if data else {}, {"codes": codes} if codes else {}
