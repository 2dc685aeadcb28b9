"""The steps that finish an evaluation: all tasks' tables together, and the report that is written from them."""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import pandas as pd

from ..data.cohort.domains import Domains
from ..runtime.spreadsheet import to_csv
from ..runtime.steps import Step, Work
from ..runtime.store import Artifact
from .privacy.disclosure import public
from .scoring.contrasts import ALPHA, holm, with_headlines
from .tables import Listed, Tables, read_tables, stacked, write_tables
from .thresholds import ReportSettings


def combine(parts: list[Tables]) -> Tables:
    """Stack the tasks' tables, and adjust the tests over all of them."""
    tables = stacked(parts)
    if "causes" in tables:  # all tasks, periods and causes are one family
        adjusted = holm(tables["causes"]["p"].to_numpy())
        tables["causes"] = tables["causes"].assign(p_holm=adjusted, named=adjusted < ALPHA)
    return tables | {name: with_headlines(tables[name]) for name in ("decay", "comparisons")}


class Combined(Step[Listed]):
    kind, version = "results", 3

    parts: Sequence[Artifact[Listed]]
    probes: pd.DataFrame

    def make(self, out: Artifact, work: Work) -> Listed:
        tables = combine([read_tables(part) for part in self.parts])
        return write_tables(out, tables | {"probes": self.probes}, csv=True)


class ReportFacts(TypedDict):
    files: list[str]  # for the results folder
    attached: list[str]  # those that may leave the hospital


class Report(Step[ReportFacts]):
    """The page, its figures, and the tables as they may leave the hospital."""

    kind, version = "report", 4

    measured: Artifact[Listed]
    others: Tables  # those of a study's other stages
    notes: Sequence[str]
    study: Mapping[str, Any]
    provenance: Mapping[str, Any]
    domains: Domains
    settings: ReportSettings

    def make(self, out: Artifact, work: Work) -> ReportFacts:
        from .report.page import render  # a cached run should not wait for Matplotlib

        tables = read_tables(self.measured) | self.others | {"notes": pd.DataFrame({"text": self.notes}, dtype="str")}
        shown = public(tables, self.domains, self.settings.min_cell)
        page = render(shown, self.domains, self.study, self.provenance, self.settings, work)
        shareable = {f"tables/{name}.csv": to_csv(table) for name, table in shown.items()}
        private = {"suspects.csv": to_csv(tables["suspects"])} if "suspects" in tables else {}
        for name, content in (page | shareable | private).items():
            (out / name).write_bytes(content)
        return ReportFacts(files=[*page, *private], attached=[*page, *shareable])
