"""The columns that are wanted of a table, and where a file's header has them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa

from ....errors import InputError
from .listing import File
from .values import TYPES, Kind


@dataclass(frozen=True)
class Column:
    kind: Kind
    names: tuple[str, ...] = ()  # what files call it, the first one present being used; by default its own name


@dataclass(frozen=True)
class Schema:
    columns: Mapping[str, Column]
    required: tuple[tuple[str, ...], ...]  # of each group, a file must have at least one column
    orders: tuple[tuple[str, ...], ...] = ()  # standard column orders, for a file without a header

    def empty(self) -> pa.Table:
        return pa.schema({name: TYPES[column.kind] for name, column in self.columns.items()}).empty_table()

    def positions(self, header: Sequence[str]) -> dict[str, int]:
        """The position in `header` of each column that is there."""
        names, found = [plain(name) for name in header], {}
        for name, column in self.columns.items():
            if present := [n for n in column.names or (name,) if n in names]:
                found[name] = names.index(present[0])
        return found

    def lacks(self, header: Sequence[str]) -> tuple[str, ...]:
        """The first group of required columns of which `header` has none."""
        found = self.positions(header)
        return next((group for group in self.required if not found.keys() & set(group)), ())

    def match(self, header: Sequence[str], file: File) -> dict[str, int]:
        """The `positions`, if the header or the file's path has each required column, and no wanted one twice."""
        if group := self.lacks([*header, *file.partitions]):
            wanted = " or ".join(n for name in group for n in self.columns[name].names or (name,))
            raise InputError(
                f"{file}: no column {wanted}; the header holds {', '.join(header)[:300]!r}. "
                "The first row must name the columns."
            )
        names, found = [plain(name) for name in header], self.positions(header)
        if twice := [names[position] for position in found.values() if names.count(names[position]) > 1]:
            raise InputError(f"{file}: two columns are named {twice[0]}. Remove one.")
        return found


def plain(name: str) -> str:
    return re.sub(r"[\s-]+", "_", name.strip(' \t"\ufeff\u00a0').lower())
