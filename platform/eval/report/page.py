"""The report: one self-contained page, and each of its figures as a file."""

import base64
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jinja2

from ...data.cohort.domains import Domains
from ...data.cohort.tasks import BUILT_IN
from ...runtime.steps import Work
from ...train.catalogue import ENCODERS, HEADS, MODELS
from ..names import model_title, task_title
from ..tables import Tables
from ..thresholds import ReportSettings
from . import curve_figures, figures, findings, listings, shift_sections
from .drawing import draw
from .exhibits import Results, count

SECTIONS = {
    "time": (figures.performance, figures.decay, figures.by_year),
    "why": (shift_sections.why,),
    "models": (figures.differences, curve_figures.reclassification),
    "calibration": (curve_figures.calibration, curve_figures.decisions),
    "subgroups": (figures.subgroups,),
    "pretraining": (curve_figures.pretraining_loss, curve_figures.pretraining_size),
}


def render(
    shown: Tables,
    domains: Domains,
    study: Mapping[str, Any],
    provenance: Mapping[str, Any],
    settings: ReportSettings,
    work: Work,
) -> dict[str, bytes]:
    """Files by relative path, from the `public` tables.

    For predictions that were made elsewhere, `study` has only `name`, `seed` and `bootstrap`, and `provenance` only
    `synthetic` and `fingerprint`.
    """
    # Under its bare name, a label file's task would get the title and the definition of the built-in one.
    custom = [task for task in study.get("tasks", ()) if task["labels"]]
    renamed = {task["name"]: f"{task['name']} (label file)" for task in custom if task["name"] in BUILT_IN}
    results = Results({name: table.replace({"task": renamed}) for name, table in shown.items()}, domains)
    drawable = results["metrics"]["estimate"].notna().any()
    sections = {
        name: [exhibit for make in makers for exhibit in make(results)] if drawable else []
        for name, makers in SECTIONS.items()
    }
    exhibits = [exhibit for section in sections.values() for exhibit in section]
    drawn = work.map_tasks("figures", draw, [(exhibit.chart, provenance["synthetic"]) for exhibit in exhibits])
    images = {exhibit.name: image for exhibit, image in zip(exhibits, drawn, strict=True)}

    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
    )
    environment.filters.update(
        task=task_title,
        model=model_title,
        joined=findings.joined,
        without_paths=listings.without_paths,
        base64=lambda image: base64.b64encode(image).decode(),
        cell=lambda value: count(None if 0 < value < settings.min_cell else value),
        # The exact total would give away a hidden count of the accounting table.
        roughly=lambda value: count(None if value < settings.min_cell else float(f"{value:.2g}")),
    )
    page = environment.get_template("report.html").render(
        study=study,
        provenance=provenance,
        min_cell=settings.min_cell,
        min_class=settings.min_class,
        groups=results.groups,
        tasks=results.tasks,
        models=list(results.looks),
        catalogue=[MODELS[model] for model in results.looks if model in MODELS],
        outcomes=BUILT_IN,
        custom=custom,
        parts={**ENCODERS, **HEADS},
        summary=findings.summary(results),
        findings=findings.findings(results),
        primary_tests=findings.primary_tests(results),
        causes=shift_sections.causes(results),
        recommendations=shift_sections.recommendations(results),
        repairs=shift_sections.repairs(results),
        chosen_on=sorted(set(results["recalibration"]["chosen_on"])),
        sections=sections,
        images=images,
        prevalence=listings.prevalence(results),
        cohorts={task: [listings.cohort(results, task, kind) for kind in ("group", "year")] for task in results.tasks},
        books=listings.bookkeeping(results),
        selection=listings.selection(results),
        trials=len(results["trials"]),
        notes=list(results["notes"]["text"]),
    )
    return {"report.html": page.encode()} | {f"figures/{name}.svg": image for name, image in images.items()}
