"""The report stage: the page, its figures, and the tables that may leave the hospital."""

from importlib.metadata import distributions
from typing import Any

import pandas as pd

from ..data.sources.sharding import MOVES
from ..runtime.spreadsheet import to_csv
from ..runtime.store import Artifact, digest
from .events import Source
from .features import Features
from .pages import read_tables, write_page
from .run import Run

LIBRARIES = ("ehrshift", "ray", "torch", "numpy", "scipy", "numba", "duckdb", "pyarrow", "lightgbm", "mlflow")


def provenance(source: Source) -> dict[str, Any]:
    return {
        "synthetic": source.ontology.facts["synthetic"],
        "format": source.export.reader.name,
        "patients": source.events.facts["patients"],
        "events": source.events.facts["events"],
        "stays": source.has_stays,
        "ontology_coverage": source.ontology.facts["coverage"],
        "fingerprint": digest([source.export.tables, source.export.vocabulary]),
        # Those that are installed: a Ray job may bring this package in its working directory.
        "versions": {name: each.version for name in LIBRARIES for each in list(distributions(name=name))[:1]},
    }


def write_report(run: Run, source: Source, features: Features, measured: Artifact) -> None:
    study, origin = run.study.plain(), provenance(source)
    del study["resources"]
    cohort, predictions = run.results["attrition.csv"], run.results["trials.csv"]
    inputs = [measured, cohort, predictions, features.audits]
    out = run.store.artifact("report", 3, inputs=inputs, study=study, provenance=origin, notes=run.notes)
    if run.missing(out):
        moves = source.table("moves").set_index("rule").events.reindex(list(MOVES), fill_value=0)
        suspects = [
            (audit / "suspects.parquet").read_frame().assign(task=task) for task, audit in features.audits.items()
        ]
        tables = read_tables(measured) | {
            "attrition": (cohort / "attrition.parquet").read_frame(),
            "accounting": source.table("accounting"),
            "availability": moves.rename(MOVES).reset_index(),
            "suspects": pd.concat(suspects, ignore_index=True),
            "trials": (predictions / "trials.parquet").read_frame(),
        }
        write_page(run, out, tables, study, origin, {"suspects.csv": to_csv(tables["suspects"])})
    run.results |= dict.fromkeys(out.facts["files"], out)
    run.tracker.attach(out, out.facts["attached"])
