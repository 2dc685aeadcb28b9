"""How evaluation hands out work without knowing what runs it."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

T = TypeVar("T")

# Calls a top-level function on each tuple of arguments, and returns the results in order.
Runner = Callable[[Callable[..., Any], Sequence[tuple[Any, ...]]], list[Any]]


def serial(function: Callable[..., T], jobs: Sequence[tuple[Any, ...]]) -> list[T]:
    return [function(*arguments) for arguments in jobs]
