"""The OMOP reader: which files are which tables, and what is taken from each."""

import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..settings import DataSettings, Notation
from ..sql import script
from . import cdm, layouts
from .billing import VOCABULARIES
from .files.reading import read
from .files.schema import Column, Schema
from .reader import Links, Reader, Tables

# table -> (the stem of its column names, the stem of its date columns)
CLINICAL = {
    "condition_occurrence": ("condition", "condition_start"),
    "procedure_occurrence": ("procedure", "procedure"),
    "drug_exposure": ("drug", "drug_exposure_start"),
    "device_exposure": ("device", "device_exposure_start"),
    "measurement": ("measurement", "measurement"),
    "observation": ("observation", "observation"),
}
# Below 9201, for exports with no vocabulary: hospital; intensive, critical and cardiac care; nursery; isolation.
INPATIENT_CARE = (8717, 32037, 581379, 581383, 581384, 32760)
ROLES = {
    "emergency": [9203, 8870],
    "died": [4216643, 32218],
    "hospice": [8546],
    "billing": [4296248],  # a diagnosis-related group
}
SELF_DESCRIBING = "^(?:ICD|ATC$)"  # vocabularies whose codes spell out their ancestors


def _schema(table: str, required: str, **columns: Column) -> Schema:
    """`required` lists columns with spaces between them, and alternatives with a bar."""
    groups = tuple(tuple(group.split("|")) for group in required.split())
    return Schema(columns, groups, (cdm.columns(table), cdm.columns(table, "5.3")))


def _integer(*names: str) -> Column:
    return Column("integer", names)


def _text(*names: str) -> Column:
    return Column("text", names)


def _when(name: str, stem: str) -> dict[str, Column]:
    return {f"{name}_date": Column("time", (f"{stem}_date",)), f"{name}_time": Column("time", (f"{stem}_datetime",))}


def schemas(settings: DataSettings) -> Mapping[str, Schema]:
    subject, visit, detail = _integer("person_id"), _integer("visit_occurrence_id"), _integer("visit_detail_id")
    destination = {
        "destination_concept": _integer("discharged_to_concept_id", "discharge_to_concept_id"),
        "destination_text": _text("discharged_to_source_value", "discharge_to_source_value"),
    }
    tables = {
        "person": _schema(
            "person",
            "subject_id year_of_birth|birth_datetime",
            subject_id=subject,
            birth_datetime=Column("time"),
            person_source_value=_text(),
            **_when("death", "death"),  # CDM 6 has no table of deaths
            **{f"{part}_of_birth": _integer() for part in ("year", "month", "day")},
            **{f"{trait}_concept_id": _integer() for trait in ("gender", "race", "ethnicity")},
            **{f"{trait}_source_value": _text() for trait in ("gender", "race", "ethnicity")},
        ),
        "death": _schema("death", "subject_id start_date|start_time", subject_id=subject, **_when("start", "death")),
        "observation_period": _schema(
            "observation_period",
            "subject_id start_date end_date",
            subject_id=subject,
            start_date=Column("time", ("observation_period_start_date", "observation_period_start_datetime")),
            end_date=Column("time", ("observation_period_end_date", "observation_period_end_datetime")),
        ),
        "visit_occurrence": _schema(
            "visit_occurrence",
            "subject_id concept start_date|start_time end_date|end_time",
            subject_id=subject,
            visit_id=visit,
            concept=_integer("visit_concept_id"),
            type=_integer("visit_type_concept_id"),
            **destination,
            **_when("start", "visit_start"),
            **_when("end", "visit_end"),
        ),
        "visit_detail": _schema(
            "visit_detail",
            "subject_id start_date|start_time",
            subject_id=subject,
            detail_id=detail,
            concept=_integer("visit_detail_concept_id"),
            care_site_id=_integer(),
            source_value=_text("visit_detail_source_value"),
            **destination,
            **_when("start", "visit_detail_start"),
            **_when("end", "visit_detail_end"),
        ),
    }
    results = {
        "value": Column("number", ("value_as_number",)),
        "low": Column("number", ("range_low",)),
        "high": Column("number", ("range_high",)),
        "value_as_concept_id": _integer(),
        "value_as_string": _text(),
        "value_source_value": _text(),
        "unit_concept_id": _integer(),
        "unit_source_value": _text(),
    }
    for table, (stem, when) in CLINICAL.items():
        ending = when.replace("_start", "_end")
        tables[table] = _schema(
            table,
            "subject_id start_date|start_time concept|source_concept|source_value",
            subject_id=subject,
            visit_id=visit,
            detail_id=detail,
            concept=_integer(f"{stem}_concept_id"),
            source_concept=_integer(f"{stem}_source_concept_id"),
            source_value=_text(f"{stem}_source_value"),
            type=_integer(f"{stem}_type_concept_id"),
            **_when("start", when),
            **({"stop": Column("time", (f"{ending}_date", f"{ending}_datetime"))} if ending != when else {}),
            **(results if table in ("measurement", "observation") else {}),
        )
    return tables


def _script(settings: DataSettings) -> str:
    tables = (f"SELECT '{t}' AS source, '{stem.upper()}' AS domain, * FROM {t}" for t, (stem, _) in CLINICAL.items())
    return f"CREATE VIEW clinical AS {' UNION ALL BY NAME '.join(tables)};" + script("omop")


_VOCABULARY = {
    "concept": {"concept_id": _integer(), "concept_name": _text(), "vocabulary_id": _text(), "concept_code": _text()},
    "concept_ancestor": {"descendant_concept_id": _integer(), "ancestor_concept_id": _integer()},
    "concept_relationship": {
        "concept_id_1": _integer(),
        "concept_id_2": _integer(),
        "relationship_id": _text(),
        "invalid_reason": _text(),
    },
    "care_site": {"care_site_id": _integer(), "care_site_name": _text()},
}


def _rows(vocabulary: Tables, table: str, wanted: pc.Expression, notation: Notation) -> pd.DataFrame:
    """Some rows of a vocabulary table. The others pass through memory a batch at a time."""
    columns = _VOCABULARY[table]
    required = list(columns)[: 1 if table in ("concept", "care_site") else 3]  # the key, or what makes up a link
    schema = _schema(table, " ".join(required), **columns)
    batches = read(vocabulary.get(table, ()), schema, notation)
    kept = pa.concat_tables([schema.empty(), *(batch.filter(wanted) for batch in batches)])
    return kept.to_pandas(types_mapper={pa.int64(): pd.Int64Dtype()}.get)


def look_up(vocabulary: Tables, table: str, ids: pd.Index, notation: Notation) -> pd.DataFrame:
    """The rows of a vocabulary table whose first column is one of `ids`."""
    wanted = pc.field(next(iter(_VOCABULARY[table]))).isin(pa.array(ids, pa.int64()))
    return _rows(vocabulary if len(ids) else {}, table, wanted, notation)


def meanings(vocabulary: Tables, inpatient: Sequence[str], notation: Notation) -> Mapping[str, Iterable[object]]:
    """The concepts that have each role: the well-known ones, their descendants, and those whose names say so."""
    listed = [int(name) for name in inpatient if re.fullmatch(r"-?\d{1,18}", name)]
    roots = {"inpatient": [*listed, *(INPATIENT_CARE if 9201 in listed else ())], **ROLES}
    ancestors = pc.field("ancestor_concept_id").isin([concept for ids in roots.values() for concept in ids])
    pairs = _rows(vocabulary, "concept_ancestor", ancestors, notation).dropna()
    found = {
        role: {*ids, *pairs.descendant_concept_id[pairs.ancestor_concept_id.isin(ids)]} for role, ids in roots.items()
    }

    def having(column: str, pattern: str) -> pc.Expression:
        return pc.match_substring_regex(pc.field(column), pattern)

    said = {
        "billing": having("vocabulary_id", VOCABULARIES)
        | having("concept_name", r"(?i)\bdrg\b|diagnosis.related group"),
        "died": having("concept_name", r"(?i)^(patient |discharged:? )?(died|expired|deceased|dead|death)\b"),
        "hospice": having("concept_name", "(?i)hospice"),
    }
    concepts = pa.table(_rows(vocabulary, "concept", reduce(operator.or_, said.values()), notation))
    return found | {
        role: found[role] | {*concepts.filter(rule)["concept_id"].drop_null().to_pylist()}
        for role, rule in said.items()
    }


def is_synthetic(vocabulary: Tables, notation: Notation) -> bool:
    schema = _schema("cdm_source", "", cdm_source_name=_text())
    batches = read(vocabulary.get("cdm_source", ()), schema, notation)
    return any("ehrshift simulator" in batch["cdm_source_name"].to_pylist() for batch in batches)


def links(vocabulary: Tables, codes: pd.Index, notation: Notation) -> Links:
    used = codes.to_series().str.extract(r"^(?!GENDER|RACE|ETHNICITY)[A-Z]+//(-?\d+)$")[0].dropna().astype("int64")
    ids = pd.Index(used.unique())
    maps = look_up(vocabulary, "concept_relationship", ids, notation)
    maps = maps[(maps.relationship_id == "Maps to") & ~maps.invalid_reason.isin(["D", "U"])]
    maps = maps.iloc[:, :2].set_axis(["child", "parent"], axis=1).dropna()
    pairs: list[pd.DataFrame] = []
    wanted, seen = ids.union(maps.parent.unique()), ids[:0]
    while not pairs or len(wanted):  # the second pass finds how the ancestors relate; a whole closure needs no third
        rows = look_up(vocabulary, "concept_ancestor", wanted, notation).dropna()
        pairs.append(rows.set_axis(["child", "parent"], axis=1))
        seen = seen.union(wanted)
        wanted = pd.Index(pairs[-1].parent.unique()).difference(seen)
    # An ancestor gets the same links whether or not it is in use itself, or test patients would shape the ontology.
    hierarchy = pd.concat(pairs)
    outside = ~maps.child.isin(hierarchy.child) & ~maps.child.isin(hierarchy.parent)
    edges = pd.concat([hierarchy, maps[outside]]).query("child != parent and parent != 0")
    concepts = look_up(vocabulary, "concept", seen, notation).drop_duplicates("concept_id").set_index("concept_id")

    spelt = concepts[concepts.vocabulary_id.str.contains(SELF_DESCRIBING, na=False) & concepts.concept_code.notna()]
    spelt_names = spelt.vocabulary_id + "/" + spelt.concept_code
    placed = used[used.isin(edges.child) | used.isin(spelt.index)]
    parents = pd.concat(
        [
            "OMOP/" + edges.astype("str"),
            pd.DataFrame({"child": "OMOP/" + spelt.index.astype("str"), "parent": spelt_names.to_numpy()}),
        ]
    )
    return Links(parents, "OMOP/" + placed.astype("str"), used.map(concepts.concept_name).dropna())


READER = Reader(
    "OMOP",
    "an OMOP export (a folder with a person table)",
    "person",
    layouts.omop_tables,
    schemas,
    _script,
    links,
    inpatient=("9201", "262", "8717"),
    icu=("32037", "581379"),
    meanings=meanings,
)
