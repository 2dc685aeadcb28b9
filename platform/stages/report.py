"""The report stage: the page, its figures, and the tables that may leave the hospital."""

from functools import partial
from importlib.metadata import version
from typing import Any

import pandas as pd

from ..data.events import MOVES
from ..eval.tables import to_csv
from ..store import Artifact, digest
from .events import Source
from .features import Features
from .metrics import read_tables
from .run import Run

LIBRARIES = ("ehrshift", "ray", "torch", "numpy", "scipy", "numba", "duckdb", "pyarrow", "lightgbm", "mlflow")


def provenance(source: Source) -> dict[str, Any]:
    return {
        "synthetic": source.ontology.facts["synthetic"],
        "format": source.export.reader.name,
        "patients": source.events.facts["patients"],
        "events": source.events.facts["events"],
        "ontology_coverage": source.ontology.facts["coverage"],
        "fingerprint": digest([source.export.tables, source.export.vocabulary]),
        "versions": {name: version(name) for name in LIBRARIES},
    }


def write_report(run: Run, source: Source, features: Features, measured: Artifact) -> None:
    study, origin = run.study.plain(), provenance(source)
    del study["resources"]
    cohort, predictions = run.results["attrition.csv"], run.results["trials.csv"]
    inputs = [measured, cohort, predictions, features.audits]
    out = run.store.artifact("report", 1, inputs=inputs, study=study, provenance=origin, notes=run.notes)
    if run.missing(out):
        from ..eval.disclosure import public
        from ..eval.report import render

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
            "notes": pd.DataFrame({"text": run.notes}, dtype="str"),
        }
        files = render(tables, study, origin, run.study.report, partial(run.map_tasks, "figures"))
        files["suspects.csv"] = to_csv(tables["suspects"])
        shareable = {f"tables/{name}.csv": to_csv(t) for name, t in public(tables, run.study.report.min_cell).items()}
        for name, content in (files | shareable).items():
            (out / name).write_bytes(content)
        out.commit(files=list(files), attached=[name for name in files | shareable if name != "suspects.csv"])
    run.results |= dict.fromkeys(out.facts["files"], out)
    run.tracker.attach(out, out.facts["attached"])
