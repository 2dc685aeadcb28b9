"""`ehrshift init`: writes a commented study file for an export's profile."""

import json
import os
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..data.cohort.calendar import SHIFTED, look_shifted
from ..data.settings import DataSettings
from ..study import Study
from .survey import Profile

SHOWN = 15


def compose(found: Profile, folder: str) -> str:
    """The study file's text, for a file in `folder`."""
    return "\n".join(_lines(found, found.study, folder)) + "\n"


def _lines(found: Profile, study: Study, folder: str) -> Iterator[str]:
    def path(text: str) -> str:
        near = "://" not in text + folder and os.path.commonpath([text, folder]) == folder
        return os.path.relpath(text, folder) if near else text

    def count(number: int) -> str:
        """A study file gets shared, so it keeps the report's rule for small counts."""
        return f"<{study.report.min_cell}" if 0 < number < study.report.min_cell else f"{number:,}"

    source, given = found.source, study.plain()
    changed = _changes(given, Study(DataSettings(""), study.years).plain())
    accounting = source.table("accounting")
    yield f"# {count(source.events.facts['patients'])} patients in {source.export.reader.name}. Check these choices."
    yield from _comment(
        f"{count(r.rows):>12} {r.table}: {r.outcome} {r.reason}"
        for r in accounting.query("outcome != 'kept'").itertuples()
    )
    yield f"# The ontology covers {source.ontology.facts['coverage']:.0%} of events (see data.vocabulary)."
    yield "data:"
    for key, value in changed["data"].items():
        yield f"  {key}: {_value(path(value) if key in ('path', 'vocabulary', 'year_offsets') else value)}"
    if look_shifted(found.by_year.index):
        yield from _comment(textwrap.wrap(SHIFTED, 110), "  ")
        yield "  # year_offsets: patients.csv"

    if len(found.visits) or "cohort" in changed:
        yield "\ncohort:\n  # Kinds of visit. * = taken as admissions."
        yield from _comment(
            (
                f"{'*' if r.chosen else ' '} {r.name:>10} {count(r.visits):>10} visits, "
                f"{count(r.overnight):>10} overnight  {r.label}"
                for r in found.visits[:SHOWN].itertuples()
            ),
            "  ",
        )
        if study.cohort.inpatient is not None:
            yield f"  inpatient: {_value(study.cohort.inpatient)}"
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
            if values := given["cohort"][kind]:
                yield f"  {kind}: {_value(values)}"
        if study.cohort.died is not None:
            yield f"  died: {_value(study.cohort.died)}"
        yield f"  admissions: {study.cohort.admissions}  # all, or one a patient"

    yield "\ntasks:"
    for task in study.tasks:
        labelled: dict[str, object] = {"name": task.name, "labels": path(task.labels or "/")}
        labelled |= {} if task.horizon is None else {"horizon": float(task.horizon)}
        guess = "  # CHECK the horizon, a guess: the days until the outcome is known" * (task.name in found.guessed)
        yield f"  - {_value(labelled) if task.labels else task.name}{guess}"
    for name, reason in found.skipped.items():
        yield from _comment(textwrap.wrap(f"Left out: {name}, because {reason}.", 110), "  ")
    yield f"\n# {'Labels' if all(task.labels for task in study.tasks) else 'Admissions'} by year."
    yield from _comment(textwrap.wrap("; ".join(f"{year}={count(rows)}" for year, rows in found.by_year.items()), 110))
    yield f"years: {{id: {study.years.id}, ood: [{', '.join(map(str, study.years.ood))}]}}"
    yield f"\nmodels: [{', '.join(study.models)}]"
    for key, value in changed.items():
        if key not in ("data", "cohort", "tasks", "models"):
            yield f"{key}: {_value(value)}"
    yield "\n# Unset, sizes suit the cohort. The results folder's resolved.yaml lists every key. For example:"
    yield "# pretraining: {epochs: 10}\n# grids: {gru: {width: 128, rate: [0.01, 0.003]}, lr: {c: [0.01, 0.1, 1]}}"


def _changes(given: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _changes(value, defaults[key])
        if isinstance(value, dict) and isinstance(defaults.get(key), dict)
        else value
        for key, value in given.items()
        if value != defaults.get(key)
    }


def _comment(lines: Iterable[str], indent: str = "") -> Iterator[str]:
    """Names from the data may hold line breaks, and must stay inside the comment."""
    return (f"{indent}# {''.join(c if c.isprintable() else ' ' for c in line)}".rstrip() for line in lines)


def _value(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    return str(value) if str(value).removeprefix("-").isdecimal() else json.dumps(value, ensure_ascii=False)
