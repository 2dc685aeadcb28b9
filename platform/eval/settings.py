"""The `report` section of a study file."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ReportSettings:
    min_cell: int = 11  # the smallest count of patients that may leave the hospital

    def __post_init__(self) -> None:
        if isinstance(self.min_cell, bool) or not isinstance(self.min_cell, int) or self.min_cell < 1:
            raise ValueError(f"min_cell must be a whole number, 1 or more (1 hides nothing), not {self.min_cell!r}")
