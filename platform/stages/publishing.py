"""What the stages may publish to MLflow before the report is written. The report's own rule decides it."""

from ..data.cohort.attrition import enough_patients
from ..data.cohort.folds import Fold
from ..eval.privacy.disclosure import find_secrets, public
from ..eval.scoring.measure import head_counts
from ..eval.tables import Listed, Tables, stacked
from ..runtime.store import Artifact
from .cohort import Rows
from .run import Run


def hidden_splits(run: Run, rows: Rows) -> set[tuple[str, str, str]]:
    """Each task, domain and split that a model can learn from, and whose counts are small or hide a small one."""
    domains, min_cell = rows.domains, run.study.report.min_cell
    if min_cell == 1:
        return set()
    tables = stacked([head_counts(own, domains, min_cell) for own in rows.tasks.values()])
    cells = find_secrets(tables | {"attrition": rows.artifact.frame("attrition")}, domains, min_cell).cells
    hidden = set()
    for task, own in rows.tasks.items():
        label, patient = own.label.to_numpy(), own.subject_id.to_numpy()
        for domain in (domains.id, *(year for year in domains.years if year.role == "ood")):
            for split in ("train", "validation"):
                used = Fold(domain).rows(own, split)
                few = not enough_patients(label[used], patient[used], min_cell)
                if few or (task, domain.name, "split", split) in cells:
                    hidden.add((task, domain.name, split))
    return hidden


def published(run: Run, rows: Rows, predictions: Artifact, measured: Artifact[Listed]) -> Tables:
    """The metrics and the recalibrations, as the report will have them."""
    tables = {name: measured.frame(name) for name in ("characteristics", "metrics", "subgroups", "recalibration")}
    tables |= {"attrition": rows.artifact.frame("attrition"), "trials": predictions.frame("trials")}
    return public(tables, rows.domains, run.study.report.min_cell)
