"""The evaluation of predictions that were made elsewhere: metrics, repairs and report, with no training."""

from dataclasses import field, replace

from ..data.cohort.domains import Domains
from ..data.settings import Notation
from ..data.sources.files.listing import list_files
from ..eval.names import oracle_of
from ..eval.results import Report, combine
from ..eval.scoring.bootstrap import Scoring
from ..eval.scoring.measure import Metrics
from ..eval.scoring.prediction_files import read_predictions
from ..eval.shift.repairs import Repairs
from ..eval.tables import Listed, write_tables
from ..runtime.steps import Step, Work
from ..runtime.store import Artifact, Place, digest
from ..stages.run import Run


class EvaluationFacts(Listed):
    notes: list[str]
    banded: bool


class Evaluation(Step[EvaluationFacts]):
    kind, version = "evaluation", 4

    file: Place = field(compare=False)
    fingerprint: str  # of the file
    notation: Notation
    horizon: float | None  # in days, for a file that has no `label_time`
    scoring: Scoring

    def make(self, out: Artifact, work: Work) -> EvaluationFacts:
        domains, parts = self.scoring.domains, []
        tasks, notes = read_predictions(self.file, self.notation, domains, self.horizon)
        banded = any((rows.earliest != rows.year).any() for rows, _ in tasks.values())
        scoring = replace(self.scoring, domains=domains.in_bands()) if banded else self.scoring
        for rows, logits in tasks.values():
            parts.append(Metrics(rows, logits, scoring).tables(work))
            if rows.label_year.notna().all():
                fixed = {model: logit for model, logit in logits.items() if not oracle_of(model)}
                parts.append(Repairs(rows, fixed, {}, scoring).tables(work))
        if "repairs" not in (tables := combine(parts)):
            notes.append(
                "The test of repairs is skipped: it must know when each outcome became known. "
                "Add a column label_time, or give the days from prediction to outcome as --horizon."
            )
        return EvaluationFacts(**write_tables(out, tables, csv=True), notes=notes, banded=banded)


def evaluate_file(run: Run, file: Place, horizon: float | None) -> Artifact[EvaluationFacts]:
    study, fingerprint = run.study, digest(list_files(file, "predictions"))
    scoring = Scoring(Domains.of(study.years), study.bootstrap, study.seeds.bootstrap, study.report)
    out = run.get(Evaluation(file, fingerprint, study.data.notation, horizon, scoring))
    for text in out.facts["notes"]:
        run.note(text)
    run.results |= {f"{name}.csv": out for name in out.facts["tables"]}

    described = {"name": study.name, "seed": study.seed, "bootstrap": study.bootstrap}
    origin = {"synthetic": False, "fingerprint": fingerprint}
    domains = scoring.domains.in_bands() if out.facts["banded"] else scoring.domains
    page = run.get(Report(out, {}, run.notes, described, origin, domains, study.report))
    run.results |= dict.fromkeys(page.facts["files"], page)
    return out
