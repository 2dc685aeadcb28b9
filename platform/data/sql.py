"""DuckDB, as every query here uses it."""

from importlib.resources import files

import duckdb
import pyarrow as pa

Database = duckdb.DuckDBPyConnection


def connect(**inputs: object) -> Database:
    """A private database in which each input is a table or, for `getvariable`, a value.

    Users' text reaches a query only that way. The database can touch neither the disk nor the network.
    """
    database = duckdb.connect(config={"threads": pa.cpu_count(), "temp_directory": ""})
    database.execute("""
        SET enable_external_access = false;
        SET enable_progress_bar = false;
        CREATE MACRO end_of_day(t) AS t::DATE + INTERVAL 1 DAY - INTERVAL 1 MICROSECOND;
        CREATE MACRO settled(t) AS CASE WHEN t::TIME = TIME '00:00:00' THEN end_of_day(t) ELSE t END;
        CREATE MACRO matches(code, pattern) AS regexp_matches(code, getvariable(pattern));
    """)
    for name, value in inputs.items():
        if isinstance(value, pa.Table):
            database.register(name, value)
        else:
            database.execute(f"SET VARIABLE {name} = ?", [list(value) if isinstance(value, tuple) else value])
    return database


def script(name: str) -> str:
    return files(__package__).joinpath(f"sources/{name}.sql").read_text(encoding="utf-8")
