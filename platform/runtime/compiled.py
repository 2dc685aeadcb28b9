"""Compilation of inner loops."""

from collections.abc import Callable
from typing import TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., object])


def compiled(function: Function) -> Function:
    """Compile with numba on first use, and keep the machine code on disk for the next process.

    Sums may be reordered, which lets them vectorise; NaN and infinity keep their meaning.
    """
    options = {"cache": True, "nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz", "arcp"}}
    return cast(Function, numba.njit(**options)(function))


@compiled
def sigmoid(z: float) -> float:
    """Within 1e-10. exp(−z) is a Taylor series of exp(−z/64) squared six times, which vectorises where libm cannot."""
    t = min(max(z, -40.0), 40.0) * (-1 / 64)
    e = 1 + t * (1 + t * (1 / 2 + t * (1 / 6 + t * (1 / 24 + t * (1 / 120 + t * (1 / 720 + t * (1 / 5040)))))))
    for _ in range(6):
        e *= e
    return 1 / (1 + e)
