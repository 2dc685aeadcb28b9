"""The encoders and heads that a study can name, and the models that they make.

Each is named here as text and imported on first use, so that reading the tables needs no library: a cached run does
not wait for torch, and the encoders run where pydantic is missing.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, cast

from .schedule import Network

if TYPE_CHECKING:
    from numpy import ndarray
    from torch import nn

    from .heads.fitting import Data, Point, Weights


def _load(name: str) -> Any:
    return resolve_name(f"{__package__}.{name}")


@dataclass(frozen=True)
class Architecture:
    title: str
    core: str  # module:class, in this folder
    grid_class: str = "axes:NetworkGrid"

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
    "gru": Architecture("GRU", "encoders.gru:Gru"),
    "transformer": Architecture("transformer", "encoders.transformer:Transformer", "axes:TransformerGrid"),
}

HEADS = {
    "lr": Head("LR", "heads.lr"),
    "gbm": Head("GBM", "heads.gbm"),
}

DEFAULT_MODELS = ("count_lr", "clmbr_gru_lr", "clmbr_transformer_lr", "ete_gru", "ete_transformer")


def core(network: Network) -> "nn.Module":
    """The part of an encoder that turns each day's inputs into its state."""
    return cast("nn.Module", _load(ENCODERS[network.architecture].core)(network))


@dataclass(frozen=True)
class Objective:
    title: str
    pretrains: bool  # True: it needs no labels, and a head reads its representations. False: it gives the logit itself.


OBJECTIVES = {
    "clmbr": Objective("CLMBR", pretrains=True),
    "ete": Objective("End-to-end", pretrains=False),
}


@dataclass(frozen=True)
class Model:
    """Inputs and a head. The inputs are count features, or else an encoder that is trained for an objective.

    With no head it is the network alone: an end-to-end model, or a pretrained encoder. Nothing parses its name.
    """

    objective: str | None = None
    encoder: str | None = None
    head: str | None = None
    oracle: bool = False  # fitted anew inside each OOD year

    @property
    def name(self) -> str:
        return "_".join(filter(None, (self.objective or "count", self.encoder, self.head, "oracle" * self.oracle)))

    @property
    def title(self) -> str:
        head = HEADS[self.head].title if self.head else ""
        if not (self.objective and self.encoder):
            return f"Count-{head}" + " oracle" * self.oracle
        objective, encoder = OBJECTIVES[self.objective].title, ENCODERS[self.encoder].title
        if not self.pretrained:
            return f"{objective} {encoder}"
        return f"{objective}-{encoder} {f'+ {head}' if head else 'encoder'}"

    @property
    def pretrained(self) -> bool:
        return self.objective is not None and OBJECTIVES[self.objective].pretrains

    @property
    def oracle_of(self) -> str | None:
        return replace(self, oracle=False).name if self.oracle else None


def _models() -> dict[str, Model]:
    """In the order that reports show them: the default ones first."""
    networks = [Model(objective, encoder) for objective in OBJECTIVES for encoder in ENCODERS]
    models = [network for network in networks if not network.pretrained]
    for head in HEADS:
        models += [Model(head=head), Model(head=head, oracle=True)]
        models += [replace(network, head=head) for network in networks if network.pretrained]
    named = {model.name: model for model in models}
    return {name: named[name] for name in (*DEFAULT_MODELS, *named)}


MODELS = _models()
