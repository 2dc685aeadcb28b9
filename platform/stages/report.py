"""The report stage: the page, its figures, and the tables that may leave the hospital."""

from importlib.metadata import distributions
from typing import Any

import pandas as pd

from ..data.sources.sharding import MOVES
from ..eval.results import Report
from ..eval.tables import Listed
from ..runtime.store import Artifact, digest
from .cohort import Rows
from .events import Source
from .features import Features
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


def write_report(
    run: Run, source: Source, rows: Rows, features: Features, predictions: Artifact, measured: Artifact[Listed]
) -> None:
    moves = source.table("moves").set_index("rule").events.reindex(list(MOVES), fill_value=0)
    suspects = [audit.frame("suspects").assign(task=task) for task, audit in features.audits.items()]
    tables = {
        "attrition": rows.artifact.frame("attrition"),
        "accounting": source.table("accounting"),
        "availability": moves.rename(MOVES).reset_index(),
        "suspects": pd.concat(suspects, ignore_index=True),
        "trials": predictions.frame("trials"),
    }
    study, origin = run.study.described(), provenance(source)
    out = run.get(Report(measured, tables, run.notes, study, origin, rows.domains, run.study.report))
    run.results |= dict.fromkeys(out.facts["files"], out)
    run.tracker.attach(out, out.facts["attached"])
