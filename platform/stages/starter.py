"""`ehrshift init`: profiles an export and writes a commented study file for it."""

import json
import os
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import PurePosixPath

import pandas as pd

from ..data import omop, profile
from ..data.calendar import SHIFTED, Calendar, look_shifted
from ..data.events import read_persons
from ..data.files import SUFFIX, list_files
from ..data.tasks import BUILT_IN, Task, read_labels
from ..data.years import Years
from ..errors import InputError
from ..store import Place
from ..study import Study
from .events import Source, ingest
from .run import Run

SHOWN = 15


@dataclass(frozen=True)
class Profile:
    source: Source
    visits: pd.DataFrame
    icu: pd.DataFrame
    inpatient: tuple[str, ...]
    tasks: tuple[Task, ...]
    by_year: pd.Series
    years: Years


def survey(run: Run) -> Profile:
    study, data = run.study, run.study.data
    source = ingest(run, study.cohort.inpatient)
    visits = profile.visit_kinds(source.table("visit_counts"))
    added = tuple(visits.name[visits.chosen & ~visits.inpatient]) if study.cohort.inpatient is None else ()
    inpatient = (*(study.cohort.inpatient or source.export.reader.inpatient), *added)
    if added:
        source = ingest(run, inpatient)

    care = pd.concat(
        run.map_shards("care units", profile.survey_care, [(source.events, n) for n in range(source.shards)])
    )
    ids = pd.concat([visits.name, care.name.astype("str")]).str.extract(r"^(-?\d+)$")[0].dropna().astype("int64")
    concepts = _names(source, study, "concept", ids)
    sites = _names(source, study, "care_site", care.care_site_id.dropna())
    icu = profile.icu_candidates(care.reset_index(drop=True), concepts, sites, source.export.reader.icu)
    if source.export.reader is not omop.READER:
        uses = source.table("codes")
        uses = uses.groupby(uses.code.str.replace("//.*", "", regex=True)).events.sum()
        uses = uses[uses.index.str.contains(r"(?i)icu.*(?:adm|start|in$)|intensive")]
        icu = pd.DataFrame({"kind": "icu", "value": uses.index, "rows": uses.to_numpy(), "label": "", "chosen": True})

    stays = pd.concat(source.events.shard(n, "stays.parquet").read_frame() for n in range(source.shards))
    custom = [task for task in study.tasks if task.labels] or _label_files(study)
    chosen = (*(Task(name) for name in BUILT_IN if len(stays)), *custom)
    if not chosen:
        raise InputError(
            f"{data.path} has no admissions under {', '.join(inpatient)}, and no label file in labels/ or tasks/. Add "
            "--set 'cohort.inpatient=[CODE]' or --set 'tasks=[{name: NAME, labels: FILE}]'."
        )
    rows = stays.rename(columns={"admission": "prediction_time"})
    if stays.empty:
        rows = pd.concat(read_labels(task, data.notation) for task in custom)
    calendar = Calendar()
    if data.year_offsets:
        calendar = Calendar.read(Place.of(data.year_offsets), read_persons(source.events), data.notation)
    by_year = (
        calendar.years(rows.subject_id, rows.prediction_time).year.dropna().astype(int).value_counts().sort_index()
    )
    if not (years := profile.year_groups(by_year)):
        raise InputError(f"{data.path} has its admissions or labels in one year, and a study needs two or more.")
    return Profile(
        source,
        visits.assign(label=visits.name.map(concepts).astype("str").fillna("")),
        icu,
        inpatient,
        chosen,
        by_year,
        years,
    )


def _names(source: Source, study: Study, table: str, ids: pd.Series) -> pd.Series:
    rows = omop.look_up(source.export.vocabulary, table, pd.Index(ids.astype("int64").unique()), study.data.notation)
    return rows.drop_duplicates(f"{table}_id").set_index(f"{table}_id")[f"{table}_name"].rename(index=str)


def _label_files(study: Study) -> list[Task]:
    """A file in labels/ or tasks/ is a task, and so is a folder of parts there."""
    root = Place.of(study.data.path)
    paths = [PurePosixPath(file.name).parts for file in list_files(root, "data.path") if SUFFIX.search(file.name)]
    found = {SUFFIX.sub("", parts[1]): "/".join(parts[:2]) for parts in paths if parts[0] in ("labels", "tasks")}
    return [
        Task(f"{name}_labels" if name in (*BUILT_IN, "all") else name, (root / path).uri)
        for name, path in found.items()
    ]


def compose(found: Profile, study: Study, folder: str) -> str:
    """The study file's text, for a file in `folder`."""
    return "\n".join(_lines(found, study, folder)) + "\n"


def _lines(found: Profile, study: Study, folder: str) -> Iterator[str]:
    def path(text: str) -> str:
        near = "://" not in text + folder and os.path.commonpath([text, folder]) == folder
        return os.path.relpath(text, folder) if near else text

    def count(number: int) -> str:
        """A study file gets shared, so it keeps the report's rule for small counts."""
        return f"<{study.report.min_cell}" if 0 < number < study.report.min_cell else f"{number:,}"

    source, given = found.source, study.plain()
    defaults = replace(study, data=type(study.data)(""), cohort=type(study.cohort)()).plain()
    accounting = source.table("accounting")
    yield f"# {source.events.facts['patients']:,} patients in {source.export.reader.name}. Check the choices below."
    yield from _comment(
        f"{count(r.rows):>12} {r.table}: {r.outcome} {r.reason}"
        for r in accounting.query("outcome != 'kept'").itertuples()
    )
    yield f"# The ontology covers {source.ontology.facts['coverage']:.0%} of events (see data.vocabulary)."
    yield "data:"
    for key, value in given["data"].items():
        if value != defaults["data"][key]:
            yield f"  {key}: {_value(path(value) if key in ('path', 'vocabulary', 'year_offsets') else value)}"
    if look_shifted(found.by_year.index):
        yield from _comment(textwrap.wrap(SHIFTED, 110), "  ")
        yield "  # year_offsets: patients.csv"

    if len(found.visits):
        yield "\ncohort:\n  # Kinds of visit, and the share that last overnight. * = taken as admissions."
        yield from _comment(
            (
                f"{'*' if r.chosen else ' '} {r.name:>10} {count(r.visits):>10} visits {r.share:>5.0%}  {r.label}"
                for r in found.visits[:SHOWN].itertuples()
            ),
            "  ",
        )
        yield f"  inpatient: {_value(found.inpatient)}"
        for kind, title in (
            ("icu", "Concepts or codes"),
            ("icu_care_sites", "Care sites"),
            ("icu_source_values", "Source values"),
        ):
            rows = found.icu[found.icu.kind == kind]
            if len(rows):
                yield f"  # {title} that look like an ICU. A star marks those taken; any one match makes ICU care."
                yield from _comment(
                    (
                        f"{'*' if r.chosen else ' '} {r.value:>20} {count(r.rows):>8} rows  {r.label}"
                        for r in rows[:SHOWN].itertuples()
                    ),
                    "  ",
                )
            if values := given["cohort"][kind] or list(rows.value[rows.chosen]):
                yield f"  {kind}: {_value(values)}"
        yield f"  admissions: {study.cohort.admissions}  # all, or one a patient"

    yield "\ntasks:"
    for task in found.tasks:
        labelled = {"name": task.name, "labels": path(task.labels or "/"), "horizon": task.days}
        yield (
            f"  - {_value(labelled)}  # horizon: days until the outcome is known" if task.labels else f"  - {task.name}"
        )
    yield f"\n# {'Admissions' if len(found.visits) else 'Labels'} by year."
    yield from _comment(textwrap.wrap("; ".join(f"{year}={count(rows)}" for year, rows in found.by_year.items()), 110))
    yield f"years: {{id: {found.years.id}, ood: [{', '.join(map(str, found.years.ood))}]}}"
    yield f"\nmodels: [{', '.join(study.models)}]"
    yield "\n# Unset, sizes suit the cohort. The results folder's resolved.yaml lists every key. For example:"
    yield "# pretraining: {epochs: 10}\n# grids: {gru: {width: 128, rate: [0.01, 0.003]}, lr: {c: [0.01, 0.1, 1]}}"


def _comment(lines: Iterable[str], indent: str = "") -> Iterator[str]:
    """Names from the data may hold line breaks, and must stay inside the comment."""
    return (f"{indent}# {''.join(c if c.isprintable() else ' ' for c in line)}".rstrip() for line in lines)


def _value(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    return str(value) if str(value).removeprefix("-").isdecimal() else json.dumps(value, ensure_ascii=False)
