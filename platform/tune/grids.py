"""The study file's grids and training settings. What is left unset is chosen from the cohort's size."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from itertools import product
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BeforeValidator, Field

from ..data.settings import Count, listed

_T = TypeVar("_T")
Values = Annotated[tuple[_T, ...], BeforeValidator(listed), Field(min_length=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, lt=1)]
Decay = Annotated[float, Field(ge=0, allow_inf_nan=False)]


@dataclass(frozen=True)
class GruGrid:
    width: Values[Count] | None = None
    rate: Values[Positive] = (1e-2, 3e-3)
    dropout: Values[Share] = (0.1,)
    decay: Values[Decay] = (0.1,)
    code_dropout: Values[Share] = (0.2,)


@dataclass(frozen=True)
class TransformerGrid(GruGrid):
    decay: Values[Decay] = (0.01,)
    layers: Values[Count] = (2,)
    heads: Values[Count] = (4,)
    head_width: Values[Count] | None = None
    feed_forward: Values[Count] | None = None


@dataclass(frozen=True)
class LrGrid:
    c: Values[Positive] = (1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0, 10.0, 100.0)


@dataclass(frozen=True)
class GbmGrid:
    rate: Values[Positive] = (0.03, 0.1)
    leaves: Values[Annotated[int, Field(ge=2, le=131_072)]] = (7, 31)
    boosting: Values[Literal["gbdt", "dart", "goss"]] = ("gbdt",)
    trees: Values[Count] = (1000,)
    patience: Values[Count] = (10,)


@dataclass(frozen=True)
class Grids:
    gru: GruGrid = field(default_factory=GruGrid)
    transformer: TransformerGrid = field(default_factory=TransformerGrid)
    lr: LrGrid = field(default_factory=LrGrid)
    gbm: GbmGrid = field(default_factory=GbmGrid)

    def sized(self, patients: int) -> "Grids":
        width = 32 if patients < 1000 else 64 if patients < 20_000 else 128
        transformer = replace(self.transformer, width=self.transformer.width or (width,))
        widest = max(transformer.width or ())
        return replace(
            self,
            gru=replace(self.gru, width=self.gru.width or (width,)),
            transformer=replace(
                transformer,
                head_width=transformer.head_width or (max(8, widest // max(transformer.heads)),),
                feed_forward=transformer.feed_forward or (2 * widest,),
            ),
        )


@dataclass(frozen=True)
class TrainingSettings:
    epochs: Count | None = None
    patience: Count = 3
    batch_days: Count | None = None
    day_dropout: Share = 0.2

    def sized(self, patients: int) -> Any:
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
