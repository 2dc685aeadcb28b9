"""What a grid's settings may be, and the encoders' grids, which a study is checked against without torch."""

from dataclasses import dataclass, replace
from typing import Annotated, Any, Self, TypeVar

from pydantic import BeforeValidator, Field

from ..data.settings import listed

_T = TypeVar("_T")
Values = Annotated[tuple[_T, ...], BeforeValidator(listed), Field(min_length=1)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, lt=1)]
Decay = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Width = Annotated[int, Field(ge=1, le=16_384)]
Parts = Annotated[int, Field(ge=1, le=256)]


@dataclass(frozen=True)
class NetworkGrid:
    """The settings that every encoder has. Those that a subclass adds go to its encoder's class, as keywords."""

    width: Values[Width] | None = None
    rate: Values[Positive] = (1e-2, 3e-3)
    dropout: Values[Share] = (0.1,)
    decay: Values[Decay] = (0.1,)
    code_dropout: Values[Share] = (0.2,)

    def sized(self, patients: int) -> Self:
        return replace(self, width=self.width or (32 if patients < 1000 else 64 if patients < 20_000 else 128,))


@dataclass(frozen=True)
class TransformerGrid(NetworkGrid):
    decay: Values[Decay] = (0.01,)
    layers: Values[Parts] = (2,)
    heads: Values[Parts] = (4,)
    head_width: Values[Width] | None = None
    feed_forward: Values[Annotated[int, Field(ge=1, le=65_536)]] | None = None

    def completed(self, point: dict[str, Any]) -> dict[str, Any]:
        """A point, with the sizes that are unset and follow from its own width and heads."""
        if not (width := point["width"]):
            return point
        return point | {
            "head_width": point["head_width"] or max(8, width // point["heads"]),
            "feed_forward": point["feed_forward"] or 2 * width,
        }
