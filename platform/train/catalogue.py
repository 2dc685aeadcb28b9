"""The encoders and heads that a study can name, and the models that they make.

Each is named here as text and imported on first use, so that reading the tables needs no library: a cached run does
not wait for torch, and the encoders run where pydantic is missing.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, cast

from .settings import Network

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import nn

    from .heads import Data, Point, Weights


def _load(name: str) -> Any:
    return resolve_name(f"{__package__}.{name}")


@dataclass(frozen=True)
class Architecture:
    title: str
    core: str  # module:class, in this folder
    grid_class: str = "grids:NetworkGrid"

    @property
    def grid(self) -> Any:
        return _load(self.grid_class)


@dataclass(frozen=True)
class Head:
    title: str
    module: str  # in this folder, with a `Grid`, a `fit` and a `predictor`

    @property
    def grid(self) -> Any:
        return _load(self.module).Grid

    @property
    def fit(self) -> "Callable[[Data, Data, Sequence[Point], int], Iterator[Weights]]":
        """From the training rows, the validation rows, the grid's points and a seed, to each point's weights."""
        return _load(self.module).fit  # type: ignore[no-any-return]

    @property
    def predictor(self) -> "Callable[[Weights], Callable[[Any], ndarray]]":
        """From weights, to a function from features to logits."""
        return _load(self.module).predictor  # type: ignore[no-any-return]


ENCODERS = {
    "gru": Architecture("GRU", "gru:Gru"),
    "transformer": Architecture("transformer", "transformer:Transformer", "grids:TransformerGrid"),
}

HEADS = {
    "lr": Head("LR", "lr"),
    "gbm": Head("GBM", "gbm"),
}

DEFAULT_MODELS = ("count_lr", "clmbr_gru_lr", "clmbr_transformer_lr", "ete_gru", "ete_transformer")


def core(network: Network) -> "nn.Module":
    """The part of an encoder that turns each day's inputs into its state."""
    return cast("nn.Module", _load(ENCODERS[network.architecture].core)(network))


@dataclass(frozen=True)
class Model:
    title: str
    encoder: str | None  # None: the model reads count features
    head: str | None  # None: the encoder is trained end to end
    oracle_of: str | None = None  # an oracle refits that model inside each OOD year


def _models() -> dict[str, Model]:
    """In the order that reports show them: the default ones first."""
    models = {f"ete_{name}": Model(f"End-to-end {each.title}", name, None) for name, each in ENCODERS.items()}
    for name, head in HEADS.items():
        models[f"count_{name}"] = Model(f"Count-{head.title}", None, name)
        models[f"count_{name}_oracle"] = Model(f"Count-{head.title} oracle", None, name, oracle_of=f"count_{name}")
        for encoder, each in ENCODERS.items():
            models[f"clmbr_{encoder}_{name}"] = Model(f"CLMBR-{each.title} + {head.title}", encoder, name)
    return {name: models[name] for name in (*DEFAULT_MODELS, *models)}


MODELS = _models()
