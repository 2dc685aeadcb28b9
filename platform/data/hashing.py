"""Random draws that depend on their keys alone, and so not on row order, shards or workers."""

import zlib
from typing import Any

import numpy as np


def uniform(purpose: str, *keys: int | np.ndarray) -> np.ndarray:
    """A number in [0, 1) for each combination of integer keys. Purposes are independent of one another."""
    return np.asarray(fraction(hashed(purpose, *keys)))


def hashed(purpose: str, *keys: int | np.ndarray) -> np.ndarray:
    state = np.array([zlib.crc32(purpose.encode())], dtype=np.uint64)
    for key in keys:
        state = mix(state ^ np.asarray(key).astype(np.int64).view(np.uint64))
    return state


def fraction(state: Any) -> Any:
    """A hash's top 53 bits, as a number in [0, 1)."""
    return (state >> np.uint64(11)) * 2.0**-53


def mix(state: Any) -> Any:
    """The SplitMix64 step, on an array or on one number."""
    state = state + np.uint64(0x9E3779B97F4A7C15)
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))
