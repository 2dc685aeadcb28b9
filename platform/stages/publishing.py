"""What the stages may publish to MLflow before the report is written. The report's own rule decides it."""

import pandas as pd

from ..data.cohort.attrition import enough_patients, learnable
from ..data.cohort.years import Span
from ..eval.privacy.disclosure import hidden_cells, public
from ..eval.scoring.measure import head_counts
from ..runtime.store import Artifact
from .cohort import Rows
from .pages import read_tables, stacked
from .run import Run


def hidden_splits(run: Run, rows: Rows) -> set[tuple[str, str, str]]:
    """Each task, years and split that a model can learn from, and whose counts are small or hide a small one."""
    study, min_cell = run.study, run.study.report.min_cell
    if min_cell == 1:
        return set()
    tables = stacked([head_counts(own, study.years, not rows.calendar.banded, min_cell) for own in rows.tasks.values()])
    cells = hidden_cells(tables | {"attrition": (rows.artifact / "attrition.parquet").read_frame()}, min_cell)
    spans = [study.years.id, *(Span(year, year) for group in study.years.ood for year in group.each())]
    hidden = set()
    for task, own in rows.tasks.items():
        label, patient = own.label.to_numpy(), own.subject_id.to_numpy()
        for span in spans:
            for split in ("train", "validation"):
                used = learnable(own, span, split)
                if (task, str(span), "split", split) in cells or not enough_patients(
                    label[used], patient[used], min_cell
                ):
                    hidden.add((task, str(span), split))
    return hidden


def published(run: Run, measured: Artifact) -> dict[str, pd.DataFrame]:
    """The metrics and the recalibrations, as the report will have them."""
    tables = read_tables(measured, "characteristics", "metrics", "subgroups", "recalibration")
    tables |= {name: (run.results[f"{name}.csv"] / f"{name}.parquet").read_frame() for name in ("attrition", "trials")}
    return public(tables, run.study.report.min_cell)
