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
