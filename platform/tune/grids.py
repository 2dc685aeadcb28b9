"""The study file's grids and training settings. What is left unset is chosen from the cohort's size."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, make_dataclass, replace
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field

from ..data.settings import listed
from ..runtime.capacity import Count
from ..train.axes import Share
from ..train.catalogue import ENCODERS, HEADS, OBJECTIVES, Model
from ..train.schedule import Network, Schedule

MAX_POINTS = 1000
_LEAST = {"layers": 1, "heads": 1, "leaves": 2}  # and 0 for every other setting

_SECTIONS = [(name, part.grid, part.grid()) for name, part in (ENCODERS | HEADS | OBJECTIVES).items() if part.grid]


@dataclass(frozen=True)
class Grids(make_dataclass("Sections", _SECTIONS, frozen=True)):  # type: ignore[misc]
    """A grid for each component of the catalogue that has settings, under its name."""

    def __post_init__(self) -> None:
        for section in fields(self):
            if (size := math.prod(map(len, axes(self[section.name]).values()))) > MAX_POINTS:
                raise ValueError(
                    f"{section.name} has {size:,} combinations of values, and the limit is {MAX_POINTS:,}. List fewer"
                )

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

    def of(self, model: Model) -> Any:
        """The grid that is searched for a model: its head's, or else its encoder's and its objective's as one."""
        grid = self[model.head or model.encoder or ""]
        if model.head or not (own := getattr(self, model.objective or "", None)):
            return grid
        return make_dataclass("Joined", [], bases=(type(own), type(grid)), frozen=True)(**vars(grid), **vars(own))

    def sized(self, patients: int) -> Self:
        return replace(self, **{name: self[name].sized(patients) for name in ENCODERS})


@dataclass(frozen=True)
class TrainingSettings:
    epochs: Count | None = None
    patience: Count = 3
    batch_days: Count | None = None
    day_dropout: Share = 0.2

    def sized(self, patients: int) -> Self:
        epochs, batch_days = (20, 500) if patients < 5000 else (12, 1000) if patients < 20_000 else (6, 2000)
        return replace(self, epochs=self.epochs or epochs, batch_days=self.batch_days or batch_days)

    @property
    def schedule(self) -> Schedule:
        assert self.epochs
        assert self.batch_days
        return Schedule(self.epochs, self.patience, self.batch_days, self.day_dropout)


@dataclass(frozen=True)
class PretrainingSettings(TrainingSettings):
    patients: Literal["cohort", "all"] = "cohort"
    reuse: Mapping[str, str] = field(default_factory=dict)  # architecture -> the saved model whose encoder is taken
    probes: bool = True
    sizes: Annotated[tuple[Annotated[float, Field(gt=0, lt=1)], ...], BeforeValidator(listed)] = ()


@dataclass(frozen=True)
class EteSettings(TrainingSettings):
    start: Literal["random", "pretrained"] = "random"


def shaped_like(grid: Any, network: Network) -> Any:
    """The grid, with the sizes of one network in place of its own."""
    return replace(grid, width=(network.width,), **{name: (size,) for name, size in network.of_encoder.items()})


def axes(grid: Any) -> dict[str, list[Any]]:
    """Each setting's distinct values, rising, so that the order in which they are written changes nothing."""
    return {axis.name: sorted(set(getattr(grid, axis.name) or (None,))) for axis in fields(grid)}


def points(grid: Any) -> list[dict[str, Any]]:
    values = axes(grid)
    found = [dict(zip(values, point, strict=True)) for point in product(*values.values())]
    return list(map(grid.completed, found)) if hasattr(grid, "completed") else found


def varied(grid: Any, point: dict[str, Any]) -> str:
    """A point, told by the settings that the grid varies."""
    return (
        ", ".join(f"{name}={point[name]}" for name, values in axes(grid).items() if len(values) > 1)
        or "the one setting"
    )


def edges(grid: Any, winners: Sequence[dict[str, Any]]) -> str:
    """The settings that a wider grid might better, given the points that tie for the lowest loss.

    Those are numbers at an end that can be moved. Of two values, either is at an end, so that tells nothing.
    """
    found = []
    for name, values in axes(grid).items():
        value, *others = {point[name] for point in winners}
        ordered = len(values) > 2 and not isinstance(value, str)
        at_movable_end = value in (values[0], values[-1]) and value != _LEAST.get(name, 0)
        if ordered and at_movable_end and not others:
            found.append(f"{name}={value}")
    return ", ".join(found)
