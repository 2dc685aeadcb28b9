"""The tables that the simulator writes, and their columns' types."""

import pyarrow as pa

from ..sources import cdm

TABLES = (*cdm.PATIENT_TABLES, "concept", "concept_ancestor", "cdm_source")


def schema(table: str) -> pa.Schema:
    return pa.schema([(column, _type(table, column)) for column in cdm.columns(table)])


def _type(table: str, column: str) -> pa.DataType:
    if column.endswith("_datetime"):
        return pa.timestamp("s")
    if column.endswith("_date"):
        return pa.date32()
    if column in ("value_as_number", "range_low", "range_high") or (table, column) == ("drug_exposure", "quantity"):
        return pa.float64()
    if column in ("domain_id", "vocabulary_id", "concept_class_id", "unique_device_id", "production_id"):
        return pa.string()
    if column.endswith(("_id", "_of_birth", "_of_separation")) or column in ("quantity", "refills", "days_supply"):
        return pa.int64()
    return pa.string()
