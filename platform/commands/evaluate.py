"""The evaluation of predictions that were made elsewhere: metrics, back-test and report, with no training."""

from functools import partial

from ..data.sources.files.reading import list_files
from ..eval.names import oracle_of
from ..eval.scoring import definitions
from ..eval.scoring.measure import combine, evaluate
from ..eval.scoring.prediction_files import read_predictions
from ..runtime.store import Artifact, Place, digest
from ..stages import repair
from ..stages.pages import commit_tables, read_tables, stacked, write_page
from ..stages.run import Run


def evaluate_file(run: Run, file: Place, horizon: float | None) -> Artifact:
    """The artifact with the result tables. `horizon` is in days, for a file that has no `label_time`."""
    study = run.study
    files = list_files(file, "predictions")
    settings = [
        study.years,
        study.seed,
        study.bootstrap,
        study.data.notation,
        horizon,
        study.report,
        definitions.recipe(),
    ]
    out = run.store.artifact("evaluation", 3, files=files, settings=settings)
    if run.missing(out):
        _write(run, out, file, horizon)
    for text in (out / "notes.json").read_json():
        run.note(text)
    run.results |= {f"{name}.csv": out for name in out.facts["tables"]}

    plain = study.plain()
    described = {key: plain[key] for key in ("name", "years", "seed", "bootstrap", "report")}
    page = run.store.artifact("report", 3, inputs=[out], study=described, notes=run.notes)
    if run.missing(page):
        write_page(run, page, read_tables(out), described, {"synthetic": False, "fingerprint": digest(files)}, {})
    run.results |= dict.fromkeys(page.facts["files"], page)
    return out


def _write(run: Run, out: Artifact, file: Place, horizon: float | None) -> None:
    study, measured, repairs = run.study, [], []
    tasks, notes = read_predictions(file, study.data.notation, study.years, horizon)
    exact = all((rows.earliest == rows.year).all() for rows, _ in tasks.values())
    for task, (rows, logits) in tasks.items():
        runner = partial(run.map_tasks, f"bootstrap ({task})")
        measured.append(
            evaluate(
                rows,
                logits,
                study.years,
                replicates=study.bootstrap,
                seed=study.seed,
                single_years=exact,
                report=study.report,
                run=runner,
            )
        )
        if rows.label_year.notna().all():
            repairs.append(repair.tables(run, rows, {m: x for m, x in logits.items() if not oracle_of(m)}, {}))
    if not repairs:
        notes.append(
            "The back-test of updates is skipped: it must know when each outcome became known. "
            "Add a column label_time, or give the days from prediction to outcome as --horizon."
        )
    (out / "notes.json").write_json(notes)
    commit_tables(out, combine(measured) | stacked(repairs), csv=True)
