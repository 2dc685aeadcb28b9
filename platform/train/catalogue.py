"""The objectives, encoders and heads that a study can name, and the models that they make.

Each is named here as text and imported on first use, so that reading the tables needs no library: a cached run does
not wait for torch, and the encoders run where pydantic is missing.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from .schedule import Network

if TYPE_CHECKING:
    from numpy import ndarray

    from .heads.fitting import Data, Point, Weights


def _load(name: str) -> Any:
    """A module, or module:class. A leading dot stands for this package."""
    return resolve_name(f"{__package__}{name}" if name.startswith(".") else name)


@dataclass(frozen=True)
class Component:
    title: str
    source: str  # an encoder's or objective's class, or a head's module
    grid_class: str | None = None  # the settings that a study can vary, as `grids.NAME`

    @property
    def code(self) -> Any:
        return _load(self.source)

    @property
    def grid(self) -> Any:
        return self.grid_class and _load(self.grid_class)

    def own(self, settings: Mapping[str, Any]) -> dict[str, Any]:
        """Those of `settings` that its grid has."""
        names = [axis.name for axis in fields(self.grid)] if self.grid else []
        return {name: settings[name] for name in names if name in settings}


class Head(Component):
    @property
    def fit(self) -> "Callable[[Data, Data, Sequence[Point], int], Iterator[tuple[Weights, float]]]":
        """From training rows, validation rows, a grid and a seed, to each point's weights and validation loss."""
        return self.code.fit  # type: ignore[no-any-return]

    @property
    def predictor(self) -> "Callable[[Weights], Callable[[Any], ndarray]]":
        """From weights, to a function from features to logits."""
        return self.code.predictor  # type: ignore[no-any-return]


@dataclass(frozen=True)
class Objective(Component):
    pretrains: bool = True  # it needs no labels, and a head reads its representations. Otherwise it gives the logit.


OBJECTIVES = {
    "clmbr": Objective("CLMBR", ".objectives.next_day:NextDay"),
    "ete": Objective("End-to-end", ".objectives.end_to_end:EndToEnd", pretrains=False),
}

ENCODERS = {
    "gru": Component("GRU", ".encoders.gru:Gru", ".axes:NetworkGrid"),
    "transformer": Component("transformer", ".encoders.transformer:Transformer", ".axes:TransformerGrid"),
}

HEADS = {
    "lr": Head("LR", ".heads.lr", ".heads.lr:LrGrid"),
    "gbm": Head("GBM", ".heads.gbm", ".heads.gbm:GbmGrid"),
}

DEFAULT_MODELS = ("count_lr", "clmbr_gru_lr", "clmbr_transformer_lr", "ete_gru", "ete_transformer")
DEFAULT_PRETRAINING = "clmbr"  # meant wherever a study or a table names a pretrained encoder by architecture alone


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

    @property
    def pretraining(self) -> "Model":
        """The pretrained encoder that its head reads, or that it can start from."""
        return Model(self.objective if self.pretrained else DEFAULT_PRETRAINING, self.encoder)

    def network(self, settings: Mapping[str, Any]) -> Network:
        """At a point of its grid. Settings of other encoders, which saved models of format 1 list, are left out."""
        assert self.objective
        assert self.encoder
        own = ENCODERS[self.encoder].own(settings)
        shared = {each.name: own.pop(each.name) for each in fields(Network) if each.name in own}
        of_objective = OBJECTIVES[self.objective].own(settings)
        return Network(self.objective, self.encoder, **shared, of_encoder=own, of_objective=of_objective)


def all_models() -> dict[str, Model]:
    """In the order that reports show them: the default ones first."""
    networks = [Model(objective, encoder) for objective in OBJECTIVES for encoder in ENCODERS]
    models = [network for network in networks if not network.pretrained]
    for head in HEADS:
        models += [Model(head=head), Model(head=head, oracle=True)]
        models += [replace(network, head=head) for network in networks if network.pretrained]
    named = {model.name: model for model in models}
    return {name: named[name] for name in (*DEFAULT_MODELS, *named)}


MODELS = all_models()
