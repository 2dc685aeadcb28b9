"""Holds the arguments of a public function to its annotations."""

import functools
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Any, ParamSpec, TypeVar, Union, get_args, get_origin

import numpy as np

from ..errors import InputError

P = ParamSpec("P")
T = TypeVar("T")

_WIDER: dict[Any, Any] = {int: Integral, float: Real, bool: (Integral, np.bool_)}  # numpy's numbers serve too
_WORDS: dict[Any, str] = {
    str: "text",
    os.PathLike: "a path",
    int: "a whole number",
    float: "a number",
    bool: "True or False",
    Sequence: "a list",
    Mapping: "a mapping",
    NoneType: "None",
}


def checked(function: Callable[P, T]) -> Callable[P, T]:
    """A wrong argument is named by its type and never shown: it may be patients' rows."""
    signature = inspect.signature(function)

    @functools.wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> T:
        for name, given in signature.bind(*arguments, **options).arguments.items():
            parameter = signature.parameters[name]
            for key, value in given.items() if parameter.kind is parameter.VAR_KEYWORD else [(name, given)]:
                if not _fits(value, parameter.annotation):
                    raise InputError(
                        f"{function.__name__}: {key} must be {_words(parameter.annotation)}, "
                        f"and this {type(value).__name__} is not."
                    )
        return function(*arguments, **options)

    return call


def _fits(value: object, kind: Any) -> bool:
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, UnionType):
        return any(_fits(value, part) for part in parts)
    if origin is Sequence:
        return isinstance(value, Sequence) and not isinstance(value, str) and all(_fits(v, parts[0]) for v in value)
    return isinstance(value, _WIDER.get(origin, origin))


def _words(kind: Any) -> str:
    origin, parts = get_origin(kind) or kind, get_args(kind)
    if origin in (Union, UnionType):
        return " or ".join(map(_words, parts))
    return _WORDS.get(origin, f"a {origin.__name__}") + (f" of {_words(parts[0])}" if origin is Sequence else "")
