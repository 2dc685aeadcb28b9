"""Products with a matrix of features that is dense, or sparse and binary. Sums are in float64."""

from typing import Any

import numpy as np
from scipy import sparse

from ..compiled import compiled


class Matrix:
    def __init__(self, x: Any) -> None:
        self.rows, self.width = x.shape
        # Unsigned indices need no check for a negative sign, and short ones halve what is read from memory.
        self.parts: tuple[Any, Any, Any] = (
            (None, x.indptr.astype(np.uint64), x.indices.astype(np.uint16 if self.width <= 1 << 16 else np.uint32))
            if sparse.issparse(x)
            else (np.ascontiguousarray(x), None, None)
        )

    def times(self, v: np.ndarray) -> np.ndarray:
        """`x @ v`"""
        return _times(*self.parts, v, np.empty(self.rows))

    def sums(self, weights: np.ndarray) -> np.ndarray:
        """`weights @ x`"""
        return _sums(*self.parts, weights, None, 0.0, np.zeros(self.width))

    def both(self, weights: np.ndarray, v: np.ndarray, centre: float) -> np.ndarray:
        """`(weights * (x @ v - centre)) @ x`, in one pass."""
        return _sums(*self.parts, weights, v, centre, np.zeros(self.width))


@compiled
def _row(dense: Any, starts: Any, columns: Any, row: int, v: np.ndarray) -> float:
    a = b = c = d = 0.0
    if dense is not None:
        for i in range(len(v)):
            a += dense[row, i] * v[i]
    if starts is not None:
        own = columns[starts[row] : starts[row + 1]]
        for i in range(len(own) // 4):  # four sums, so that an addition need not wait for the last
            a, b, c, d = a + v[own[4 * i]], b + v[own[4 * i + 1]], c + v[own[4 * i + 2]], d + v[own[4 * i + 3]]
        for column in own[len(own) // 4 * 4 :]:
            a += v[column]
    return a + b + c + d


@compiled
def _times(dense: Any, starts: Any, columns: Any, v: np.ndarray, out: np.ndarray) -> np.ndarray:
    for row in range(len(out)):
        out[row] = _row(dense, starts, columns, row, v)
    return out


@compiled
def _sums(
    dense: Any, starts: Any, columns: Any, weights: np.ndarray, v: Any, centre: float, out: np.ndarray
) -> np.ndarray:
    for row, weight in enumerate(weights):
        if v is not None:
            weight *= _row(dense, starts, columns, row, v) - centre
        if dense is not None:
            for i in range(len(out)):
                out[i] += weight * dense[row, i]
        if starts is not None:
            for entry in range(starts[row], starts[row + 1]):
                out[columns[entry]] += weight
    return out
