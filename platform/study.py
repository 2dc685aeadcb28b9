"""The study file: read, changed by `--set`, and checked whole before any work starts."""

import copy
import difflib
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from itertools import islice
from typing import Annotated, Any, get_args, get_type_hints

import yaml
from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError, with_config

from .data.cohort.folds import Seeds
from .data.cohort.tasks import BUILT_IN, Task
from .data.cohort.years import Span, Years
from .data.settings import CohortSettings, DataSettings, FeatureSettings
from .errors import InputError, without_secrets
from .eval.thresholds import ReportSettings
from .runtime.capacity import Resources
from .runtime.store import Place
from .train.axes import Values
from .train.catalogue import DEFAULT_MODELS, ENCODERS, MODELS, Model
from .tune.grids import EteSettings, Grids, PretrainingSettings

MAX_VALUES, MAX_DEPTH = 100_000, 20  # of a YAML text, with each alias written out
MAX_PROBLEMS = 10


def _named(value: object) -> object:
    return {"name": value} if isinstance(value, str) else value


@with_config(ConfigDict(extra="forbid", coerce_numbers_to_str=True, str_strip_whitespace=True))
@dataclass(frozen=True)
class Study:
    data: DataSettings
    years: Years
    name: str = "study"
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    cohort: CohortSettings = field(default_factory=CohortSettings)
    tasks: Values[Annotated[Task, BeforeValidator(_named)]] = tuple(Task(name) for name in BUILT_IN)
    models: Values[str] = DEFAULT_MODELS
    bootstrap: Annotated[int, Field(ge=20, le=100_000)] = 1000
    features: FeatureSettings = field(default_factory=FeatureSettings)
    pretraining: PretrainingSettings = field(default_factory=PretrainingSettings)
    ete: EteSettings = field(default_factory=EteSettings)
    grids: Grids = field(default_factory=Grids)
    resources: Resources = field(default_factory=Resources)
    report: ReportSettings = field(default_factory=ReportSettings)

    def __post_init__(self) -> None:
        for model in self.models:
            if model not in MODELS:
                raise ValueError(f"models: there is no model {model!r}.{_hint(model, list(MODELS))}")
        for key, names in (("models", self.models), ("tasks", [task.name for task in self.tasks])):
            if twice := [name for name in names if names.count(name) > 1]:
                raise ValueError(f"{key}: {twice[0]!r} is listed twice. Remove one")
        for key, named in (
            ("resources.workers", self.resources.workers),
            ("pretraining.reuse", self.pretraining.reuse),
        ):
            for encoder in () if isinstance(named, int) else named:
                if encoder not in ENCODERS:
                    raise ValueError(f"{key}: there is no encoder {encoder!r}.{_hint(encoder, list(ENCODERS))}")

    @property
    def seeds(self) -> Seeds:
        return Seeds(split=self.seed, training=self.seed, bootstrap=self.seed)

    @property
    def side_files(self) -> dict[str, str]:
        """The label files and the offsets, by their keys."""
        paths = {f"tasks.{task.name}.labels": task.labels for task in self.tasks}
        return {key: path for key, path in (paths | {"data.year_offsets": self.data.year_offsets}).items() if path}

    @property
    def inputs(self) -> list[Place]:
        """Everything that a run reads."""
        paths = [self.data.path, self.data.vocabulary, *self.side_files.values(), *self.pretraining.reuse.values()]
        return [Place.of(path) for path in paths if path]

    @property
    def pretrained(self) -> list[Model]:
        """The pretrained encoders that some model needs, be they made here or reused."""
        models = [MODELS[name] for name in self.models]
        return list({m.pretraining: None for m in models if m.encoder and (m.head or self.ete.start == "pretrained")})

    def sized(self, patients: int) -> "Study":
        """With every unset size chosen for this many training patients."""
        return replace(
            self,
            grids=self.grids.sized(patients),
            pretraining=self.pretraining.sized(patients),
            ete=self.ete.sized(patients),
        )

    def plain(self) -> dict[str, Any]:
        """As a study file would give it."""
        return dict(_ADAPTER.dump_python(self, mode="json"))

    def described(self) -> dict[str, Any]:
        """The same less the resources, which change no result."""
        return {key: value for key, value in self.plain().items() if key != "resources"}


_ADAPTER = TypeAdapter(Study)


class _Loader(yaml.BaseLoader):
    """Leaves every scalar as text, for pydantic to type: YAML would read `010` as 8 and `no` as false."""

    def construct_document(self, node: Any) -> Any:
        """A few lines of aliases that hold aliases can stand for billions of values."""
        level, values = [node], 1
        for _ in range(MAX_DEPTH):
            level = list(islice((child for parent in level for child in _children(parent)), MAX_VALUES))
            if (values := values + len(level)) > MAX_VALUES:
                raise OverflowError
        if level:
            raise RecursionError
        return super().construct_document(node)

    def construct_scalar(self, node: Any) -> Any:
        return None if node.style is None and node.value in ("", "~", "null") else node.value

    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is set twice; keep one", problem_mark=key.start_mark)
            seen.add(key.value)
        return {key: value for key, value in super().construct_mapping(node, deep).items() if value is not None}


def _children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [part for pair in node.value for part in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


def read(place: Place) -> dict[str, Any]:
    if not place.info().is_file:
        raise InputError(f"There is no study file {place}. `ehrshift init DATA` writes one.")
    settings = _yaml(place.read_bytes(), str(place))
    if not isinstance(settings, dict):
        raise InputError(f"{place} must hold keys and values, at least data.path and years.")
    return settings


def load(place: Place, overrides: Sequence[str] = ()) -> Study:
    folder, _, name = place.uri.rpartition("/")
    return build({"name": name.rpartition(".")[0] or name, **read(place)}, overrides, folder or "/", str(place))


def build(
    given: Mapping[str, Any],
    overrides: Sequence[str] = (),
    start: str = ".",
    source: str = "study",
    allowed: Sequence[str] | None = None,
) -> Study:
    """Relative paths begin at `start`; in an override, at the working directory.

    With `allowed`, overrides may set those keys and sections alone, and a section changes only the keys that it names.
    """
    settings = copy.deepcopy(dict(given))
    _anchor(settings, start)
    for override in overrides:
        key, equals, text = override.partition("=")
        if not equals:
            raise InputError(f"--set {override}: write key=value, such as bootstrap=200.")
        # No YAML value starts with either mark, but a date format and a decimal comma do.
        change: Any = text if text.startswith(("%", ",")) else _yaml(text, f"--set {key}")
        path = key.strip().split(".", MAX_DEPTH)
        for part in reversed(path):
            change = {part: change}
        _anchor(change, ".")
        for leaf in [path] if allowed is None else _leaves(change):
            if allowed is not None and not any(leaf[: name.count(".") + 1] == name.split(".") for name in allowed):
                raise InputError(
                    f"--set {_short('.'.join(leaf))}: {source} takes only {', '.join(allowed)}. "
                    "Any other key would have no effect, or change what a model reads."
                )
            _assign(settings, change, leaf)
    try:
        return _ADAPTER.validate_python(settings)
    except ValidationError as error:
        problems = list(dict.fromkeys(islice(_explain(error), MAX_PROBLEMS)))
        raise InputError("\n  ".join([f"{source}:", *problems])) from None


def _leaves(section: dict[str, Any]) -> Iterator[list[str]]:
    for key, value in section.items():
        for rest in _leaves(value) if isinstance(value, dict) and value else [[]]:
            yield [key, *rest]


def _yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except OverflowError:
        raise InputError(f"{source} holds over {MAX_VALUES:,} values, counting what its aliases repeat.") from None
    except RecursionError:
        raise InputError(f"{source} nests over {MAX_DEPTH} lists or sections in each other. No setting does.") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        remedy = "Indent with spaces, and put a path with backslashes in single quotes."
        raise InputError(
            f"{source}{line}: {error.problem}. {'' if 'twice' in str(error) else remedy}".strip()
        ) from None
    except yaml.YAMLError:
        raise InputError(f"{source} is not UTF-8 text. Save it as UTF-8.") from None


def _assign(settings: dict[str, Any], change: dict[str, Any], path: list[str]) -> None:
    key, *rest = path
    if rest:
        # A copy, since an alias may share the section with another.
        settings[key] = dict(settings[key]) if isinstance(settings.get(key), dict) else {}
        _assign(settings[key], change[key], rest)
    elif change[key] is None:
        settings.pop(key, None)
    else:
        settings[key] = change[key]


def _anchor(settings: dict[str, Any], start: str) -> None:
    tasks = settings.get("tasks")
    sections = [(settings.get("data"), key) for key in ("path", "vocabulary", "year_offsets")]
    if isinstance(pretraining := settings.get("pretraining"), dict) and isinstance(pretraining.get("reuse"), dict):
        sections += [(pretraining["reuse"], key) for key in pretraining["reuse"]]
    for section, key in sections + [
        (task, "labels") for task in (tasks if isinstance(tasks, list | tuple) else [tasks])
    ]:
        if isinstance(section, dict) and isinstance(section.get(key), str | os.PathLike):
            path = os.fspath(section[key])
            remote = "://" in start and "://" not in path and not path.startswith("/")
            section[key] = f"{start}/{path}" if remote else Place.of(path, start).uri


def _explain(error: ValidationError) -> Iterator[str]:
    for problem in error.errors():
        path = [
            str(part) for part in problem["loc"] if re.fullmatch(r"[^\[\]]+", str(part)) and part != "constrained-int"
        ]
        key, message = _short(".".join(path)), problem["msg"].removeprefix("Value error, ").rstrip(".")
        shown = _shown(problem["input"])
        if problem["type"] == "unexpected_keyword_argument":
            yield f"{key}: no such key.{_hint(path[-1], keys_at(path[:-1]))}"
        elif problem["type"] == "missing":
            yield f"{key}: missing. A study needs data.path and years: {{id: 2009-2012, ood: [2013-2016]}}."
        elif problem["type"].startswith("date_"):
            yield f"{key}: {shown} is not a date. Write it as 2021-08-22."
        elif problem["type"] == "dataclass_type":
            yield f"{key}: {shown} must be a section with keys among {', '.join(keys_at(path))}."
        elif problem["type"] != "too_short" or not problem["input"]:
            value = "" if isinstance(problem["input"], dict) else f"{shown}: "
            yield f"{key}{': ' if key else ''}{value}{message}{'' if message.endswith('?') else '.'}"
            if isinstance(problem["input"], str) and "," in problem["input"]:
                yield "A list needs brackets, as in [a, b]; on the command line, put it in quotes."


def _shown(value: object) -> str:
    """What is no setting's value is named by its type alone: it may be patients' rows."""
    parts = value if isinstance(value, list | tuple) else [value]
    plain = all(isinstance(part, str | int | float | None) for part in parts)
    return _short(repr(value)) if plain else f"a {type(value).__name__}"


def _short(text: str) -> str:
    text = without_secrets(text)  # first, since a URI that is cut may no longer look like one
    return text if len(text) <= 80 else f"{text[:80]}…"


def keys_at(path: Sequence[str]) -> list[str]:
    """The keys of a section; none, where the path names a value."""
    kinds: list[Any] = [Study]
    for part in path:
        if not part.isdigit():
            kinds = [get_type_hints(kinds[0]).get(part)]
            while kinds and not is_dataclass(kinds[0]):
                kinds = [*get_args(kinds[0]), *kinds[1:]]
            if not kinds or kinds[0] is Span:
                return []
    return [key.name for key in fields(kinds[0])]


def _hint(word: str, choices: list[str]) -> str:
    if "," in word:
        return f" Write a list as [{word}]"
    near = difflib.get_close_matches(word.lower(), choices, n=1)
    return f" Did you mean {near[0]}?" if near else f" Choose among {', '.join(choices)}."
