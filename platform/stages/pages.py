"""Artifacts of results: named tables, and the report that is written from them."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import pandas as pd

from ..runtime.spreadsheet import to_csv
from ..runtime.store import Artifact
from .run import Run


def commit_tables(out: Artifact, tables: Mapping[str, pd.DataFrame], csv: bool = False) -> None:
    for name, table in tables.items():
        (out / f"{name}.parquet").write_table(table)
        if csv:
            (out / f"{name}.csv").write_bytes(to_csv(table))
    out.commit(tables=list(tables))


def read_tables(artifact: Artifact, *names: str) -> dict[str, pd.DataFrame]:
    """Those named, or all."""
    return {name: (artifact / f"{name}.parquet").read_frame() for name in names or artifact.facts["tables"]}


def stacked(parts: Sequence[Mapping[str, pd.DataFrame]]) -> dict[str, pd.DataFrame]:
    """The tasks' tables of each name, one below the other."""
    names = dict.fromkeys(name for part in parts for name in part)
    return {name: pd.concat([part[name] for part in parts if name in part], ignore_index=True) for name in names}


def write_page(
    run: Run,
    out: Artifact,
    tables: Mapping[str, pd.DataFrame],
    study: Mapping[str, Any],
    provenance: Mapping[str, Any],
    private: Mapping[str, bytes],
) -> None:
    """Its facts list the `files` for the results folder, which take in `private`, and those that may be `attached`."""
    from ..eval.privacy.disclosure import public
    from ..eval.report.page import render

    tables = {**tables, "notes": pd.DataFrame({"text": run.notes}, dtype="str")}
    files = render(tables, study, provenance, run.study.report, partial(run.map_tasks, "figures"))
    shareable = {f"tables/{name}.csv": to_csv(t) for name, t in public(tables, run.study.report.min_cell).items()}
    for name, content in {**files, **shareable, **private}.items():
        (out / name).write_bytes(content)
    out.commit(files=[*files, *private], attached=[*files, *shareable])
