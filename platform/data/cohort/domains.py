"""A domain is a named set of rows that is scored. Nothing parses its name."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from .years import Span, Years


@dataclass(frozen=True)
class Domain:
    name: str
    role: Literal["id", "ood"]  # in or out of the distribution that models learn from
    order: int  # of time: a group comes before its parts, and they before the next group
    span: Span
    parent: "Domain | None" = None  # the group that it is part of

    def __str__(self) -> str:
        return self.name

    def holds(self, rows: pd.DataFrame) -> np.ndarray:
        return np.asarray(self.span.holds(rows["year"]))

    @property
    def year(self) -> int | None:
        """Its one year; None if it has several."""
        return self.span.first if self.span.first == self.span.last else None

    @property
    def period(self) -> str:
        """As result tables give it. A group of one year is a group."""
        return "year" if self.parent else "group"


@dataclass(frozen=True)
class Domains:
    """A study's groups, from the ID group on, and the parts into which they divide."""

    groups: tuple[Domain, ...]
    parts: tuple[Domain, ...]
    banded: bool = False  # whether a row's year is known only to within a few

    @classmethod
    def of(cls, years: Years, single_years: bool = True) -> "Domains":
        groups: list[Domain] = []
        parts: list[Domain] = []
        for span in years.groups:
            group = Domain(str(span), "ood" if groups else "id", len(groups) + len(parts), span)
            groups.append(group)
            for year in () if group.year else span.each():
                parts.append(Domain(str(year), group.role, len(groups) + len(parts), Span(year, year), group))
        domains = cls(tuple(groups), tuple(parts))
        return domains if single_years else domains.in_bands()

    def in_bands(self) -> "Domains":
        """Groups have no parts where years are known only in bands."""
        return Domains(self.groups, (), banded=True)

    def __iter__(self) -> Iterator[Domain]:
        return iter((*self.groups, *self.parts))

    def __getitem__(self, name: str) -> Domain:
        return self._by_name[name]

    @cached_property
    def _by_name(self) -> dict[str, Domain]:
        return {domain.name: domain for domain in self}

    @property
    def id(self) -> Domain:
        return self.groups[0]

    @property
    def ood(self) -> tuple[Domain, ...]:
        return self.groups[1:]

    @property
    def years(self) -> list[Domain]:
        """The domains of one year each, in order."""
        return sorted((domain for domain in self if domain.year), key=lambda domain: domain.order)

    def parts_of(self, group: Domain) -> list[Domain]:
        return [part for part in self.parts if part.parent == group]
