"""Tables as dictionaries of equally long arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Columns = dict[str, Array]


def select(table: Columns, rows: Array) -> Columns:
    return {name: column[rows] for name, column in table.items()}


def stack(tables: list[Columns]) -> Columns:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
