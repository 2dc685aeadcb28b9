"""Year groups: the years that models learn from (ID) and the later ones that test them (OOD)."""

import re
from dataclasses import dataclass
from itertools import pairwise
from numbers import Integral
from typing import Annotated, Any

from pydantic import BeforeValidator, PlainSerializer, PlainValidator

from ..settings import listed

LONGEST = 200  # years in a group; dates that are shifted per patient spread over about a century


@dataclass(frozen=True)
class Span:
    """Calendar years from `first` to `last`, both included."""

    first: int
    last: int

    @classmethod
    def parse(cls, value: object) -> "Span":
        text = str(value) if isinstance(value, str | Integral | Span) else ""
        match = re.fullmatch(r"\s*(\d{4})\s*(?:[-–]\s*(\d{4})\s*)?", text)
        if not match or (match[2] and match[2] < match[1]):
            raise ValueError("write a year or a rising range of years, such as 2015 or 2009-2012")
        span = cls(int(match[1]), int(match[2] or match[1]))
        if len(span.each()) > LONGEST:
            raise ValueError(f"a group has at most {LONGEST} years; keep to those of your data")
        return span

    def holds(self, year: Any) -> Any:
        """Whether a year, or each of an array of years, lies in the span."""
        return (year >= self.first) & (year <= self.last)

    def each(self) -> range:
        return range(self.first, self.last + 1)

    def __str__(self) -> str:
        return str(self.first) if self.first == self.last else f"{self.first}-{self.last}"


YearGroup = Annotated[Span, PlainValidator(Span.parse), PlainSerializer(str)]


@dataclass(frozen=True)
class Years:
    id: YearGroup
    ood: Annotated[tuple[YearGroup, ...], BeforeValidator(listed)]

    def __post_init__(self) -> None:
        if not self.ood:
            raise ValueError("ood needs at least one year group")
        for earlier, later in pairwise(self.groups):
            if later.first <= earlier.last:
                raise ValueError(f"{later} must begin after {earlier} ends")

    @property
    def groups(self) -> tuple[Span, ...]:
        return (self.id, *self.ood)
