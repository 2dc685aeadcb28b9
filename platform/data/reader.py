"""What a reader of one source format provides, and the export that it finds."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

import pandas as pd

from .files import File, Schema
from .settings import DataSettings, Notation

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
    # SQL that turns those tables into people, deaths, visits, care, records and ledger; see events.sql.
    script: Callable[[DataSettings], str]
    links: Callable[[Tables, pd.Index, Notation], Links]
    inpatient: tuple[str, ...]
    icu: tuple[str, ...]


@dataclass(frozen=True)
class Export:
    reader: Reader
    tables: Tables
    vocabulary: Tables
    unread: tuple[str, ...] = ()  # always empty: a file that looks like part of a table is read, or stops the run


def code_pattern(names: Iterable[str]) -> str:
    """A regular expression for these codes, and for every code that continues one of them with `//`."""
    choices = "|".join(re.sub(r"[^\w/ ]", lambda m: f"\\x{{{ord(m[0]):x}}}", name.removesuffix("//")) for name in names)
    return f"^({choices})(//|$)" if choices else "^\\b\\B"
