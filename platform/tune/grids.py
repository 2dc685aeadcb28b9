"""The study file's grids and training settings. What is left unset is chosen from the cohort's size."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, make_dataclass, replace
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field

from ..capacity import Count
from ..data.settings import listed
from ..train.catalogue import ENCODERS, HEADS
from ..train.grids import Share

_SECTIONS = [(name, part.grid, part.grid()) for name, part in (ENCODERS | HEADS).items()]


@dataclass(frozen=True)
class Grids(make_dataclass("Sections", _SECTIONS, frozen=True)):  # type: ignore[misc]
    """A grid for each encoder and head of the catalogue, under its name."""

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name)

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


@dataclass(frozen=True)
class PretrainingSettings(TrainingSettings):
    patients: Literal["cohort", "all"] = "cohort"
    reuse: Mapping[str, str] = field(default_factory=dict)  # architecture -> the saved model whose encoder is taken
    probes: bool = True
    sizes: Annotated[tuple[Annotated[float, Field(gt=0, lt=1)], ...], BeforeValidator(listed)] = ()


@dataclass(frozen=True)
class EteSettings(TrainingSettings):
    start: Literal["random", "pretrained"] = "random"


def shaped_like(grid: Any, network: Mapping[str, Any]) -> Any:
    """The grid, with the sizes of one network in place of its own."""
    sizes = ("width", "layers", "heads", "head_width", "feed_forward")
    return replace(grid, **{name: (network[name],) for name in sizes if hasattr(grid, name)})


def axes(grid: Any) -> dict[str, list[Any]]:
    """Each setting's distinct values, rising, so that the order in which they are written changes nothing."""
    return {axis.name: sorted(set(getattr(grid, axis.name) or (None,))) for axis in fields(grid)}


def points(grid: Any) -> list[dict[str, Any]]:
    return [dict(zip(axes(grid), values, strict=True)) for values in product(*axes(grid).values())]


def varied(grid: Any, point: dict[str, Any]) -> str:
    """A point, told by the settings that the grid varies."""
    return (
        ", ".join(f"{name}={point[name]}" for name, values in axes(grid).items() if len(values) > 1)
        or "the one setting"
    )


def edges(grid: Any, point: dict[str, Any]) -> str:
    """The settings of a point that a wider grid might better: its largest or smallest numbers, other than zero."""
    return ", ".join(
        f"{name}={point[name]}"
        for name, values in axes(grid).items()
        if len(values) > 1 and not isinstance(values[0], str) and point[name] and point[name] in (values[0], values[-1])
    )
