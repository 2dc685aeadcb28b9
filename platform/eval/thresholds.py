"""The `report` section of a study file."""

from dataclasses import dataclass

from ..data.cohort.attrition import MIN_CLASS


@dataclass(frozen=True)
class ReportSettings:
    min_cell: int = 11  # the smallest count of patients that may leave the hospital

    def __post_init__(self) -> None:
        if isinstance(self.min_cell, bool) or not isinstance(self.min_cell, int) or self.min_cell < 1:
            raise ValueError(f"min_cell must be a whole number, 1 or more (1 hides nothing), not {self.min_cell!r}")

    @property
    def min_class(self) -> int:
        """The patients of each class that a set needs to be given a number. A number must not bound a hidden count."""
        return max(self.min_cell, MIN_CLASS)
