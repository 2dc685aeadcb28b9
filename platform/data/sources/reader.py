"""What a reader of one source format provides, and the export that it finds."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from ..settings import DataSettings, Notation
from .files.listing import File
from .files.schema import Schema

NOTHING = r"^\b\B"  # a regular expression that matches no text

Tables = Mapping[str, tuple[File, ...]]


@dataclass(frozen=True)
class Links:
    """What a vocabulary says of some codes."""

    parents: pd.DataFrame  # child, parent: any ancestor may be listed as a parent
    nodes: pd.Series  # code -> the ontology node that it stands for, where that is not the code itself
    labels: pd.Series  # code -> its name for people

    def edges(self) -> pd.DataFrame:
        """`child` and `parent`, with `alias` where the child is a code that stands for the parent."""
        aliases = pd.DataFrame({"child": self.nodes.index, "parent": self.nodes.to_numpy()})
        return pd.concat([self.parents.assign(alias=False), aliases.assign(alias=True)]).astype(
            {"child": "str", "parent": "str"}
        )


@dataclass(frozen=True)
class Reader:
    name: str
    layout: str  # how a user would know such an export, to follow "this is not"
    sign: str  # the patient table by which its exports are known
    find: Callable[[list[File]], tuple[Tables, Tables]]  # patient tables, vocabulary tables
    schemas: Callable[[DataSettings], Mapping[str, Schema]]  # each has a `subject_id`
    # SQL that turns those tables, and `meanings`, into the ones that availability.sql lists.
    script: Callable[[DataSettings], str]
    links: Callable[[Tables, pd.Index, Notation], Links]
    inpatient: tuple[str, ...]
    icu: tuple[str, ...]
    # From the vocabulary and the names of stays: the names that have each role in the SQL, such as `billing`.
    meanings: Callable[[Tables, Sequence[str], Notation], Mapping[str, Iterable[object]]] = lambda *_: {}
    icu_in_events: bool = False  # whether the SQL needs to know what marks intensive care


@dataclass(frozen=True)
class Export:
    reader: Reader
    tables: Tables
    vocabulary: Tables


def code_pattern(names: Iterable[str]) -> str:
    """A regular expression for these codes, and for every code that continues one with `//`. `/` and `//` match."""
    choices = "|".join(re.sub("/+", "/+", escaped(name.removesuffix("//"))) for name in names)
    return f"^(?:{choices})(?://|$)" if choices else NOTHING


def escaped(text: str) -> str:
    """The text as RE2 matches it literally."""
    return re.sub(r"[^\w/ ]", lambda match: f"\\x{{{ord(match[0]):x}}}", text)
