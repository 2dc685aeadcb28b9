"""Products with a matrix of features that is dense, or sparse and binary. Sums are in float64."""

from typing import Any

import numpy as np
from scipy import sparse

from ...runtime.compiled import compiled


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
        return _pass(*self.parts, v, 0.0, None, np.empty(self.rows))

    def sums(self, weights: np.ndarray) -> np.ndarray:
        """`weights @ x`"""
        return _pass(*self.parts, None, 0.0, weights, np.zeros(self.width))

    def both(self, weights: np.ndarray, v: np.ndarray, centre: float) -> np.ndarray:
        """`(weights * (x @ v - centre)) @ x`, in one pass."""
        return _pass(*self.parts, v, centre, weights, np.zeros(self.width))


@compiled
def _pass(dense: Any, starts: Any, columns: Any, v: Any, centre: float, weights: Any, out: np.ndarray) -> np.ndarray:
    """numba compiles a version for each set of arguments that are None, and leaves their branches out of it.

    The row's sum is written inline. As a function of its own, the order of its additions would vary between processes.
    """
    for row in range(len(out) if weights is None else len(weights)):
        total = 1.0
        if v is not None:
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
            total = a + b + c + d - centre
        if weights is None:
            out[row] = total
        else:
            total *= weights[row]
            if dense is not None:
                for i in range(len(out)):
                    out[i] += total * dense[row, i]
            if starts is not None:
                for entry in range(starts[row], starts[row + 1]):
                    out[columns[entry]] += total
    return out
