"""What tasks and models are called, and how each model is drawn."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..data.cohort.tasks import BUILT_IN
from ..train.catalogue import MODELS, Model

TASK_TITLES = {name: outcome.title for name, outcome in BUILT_IN.items()}
BASELINE = Model(head="lr").name  # every other model is compared with it


@dataclass(frozen=True)
class Look:
    colour: str
    marker: str
    line: str


# Colours from the palettes of Okabe and Ito and of Paul Tol. Ten cannot all differ for every reader, so markers do.
LOOKS = {
    Model(head="lr").name: Look("#000000", "o", "-"),
    Model("clmbr", "gru", "lr").name: Look("#0072B2", "s", "-"),
    Model("clmbr", "transformer", "lr").name: Look("#D55E00", "D", "-"),
    Model("ete", "gru").name: Look("#56B4E9", "^", "--"),
    Model("ete", "transformer").name: Look("#E69F00", "v", "--"),
    Model(head="lr", oracle=True).name: Look("#009E73", "*", ":"),
    Model(head="gbm").name: Look("#777777", "P", "-."),
    Model(head="gbm", oracle=True).name: Look("#999933", "h", ":"),
    Model("clmbr", "gru", "gbm").name: Look("#332288", "X", "-."),
    Model("clmbr", "transformer", "gbm").name: Look("#CC79A7", "p", "-."),
}


def task_title(task: str) -> str:
    return TASK_TITLES.get(task, task)


def model_title(model: str) -> str:
    return MODELS[model].title if model in MODELS else model


def oracle_of(model: str) -> str | None:
    return MODELS[model].oracle_of if model in MODELS else None


def in_order(models: Iterable[str]) -> list[str]:
    """The catalogue's models in its order, then a user's own by name."""
    present = set(models)
    return [model for model in MODELS if model in present] + sorted(present - set(MODELS))


def looks(models: Iterable[str]) -> dict[str, Look]:
    """Models without a look of their own take those that the others leave free."""
    ordered = in_order(models)
    spare = [look for model, look in LOOKS.items() if model not in ordered] or [Look("#882255", "<", "--")]
    own = [model for model in ordered if model not in LOOKS]
    return {model: LOOKS.get(model) or spare[own.index(model) % len(spare)] for model in ordered}
