"""Whether two objects that were made apart, such as two closures, would compute the same."""

import dataclasses
import functools
from types import CellType, FunctionType, MappingProxyType, MethodType
from typing import Any

import mlx.core as mx
import numpy as np

from .. import _simt
from ..dynamics.moves.interface import Move


def equivalent(first: Any, second: Any) -> bool:
    """Compares functions by their code and what they capture, and arrays, dataclasses, moves and
    descriptions of forces by what they hold. Anything else is compared with `==`."""
    seen: dict[tuple[int, int], object] = {}  # holds each pair, so that no id is used again
    pending = [(first, second)]
    while pending:
        a, b = pair = pending.pop()
        if a is b or (id(a), id(b)) in seen:
            continue
        if type(a) is not type(b):
            return False
        if type(a) in (int, float, str, mx.Dtype) and a == b:  # most of what a stack compares
            continue
        seen[id(a), id(b)] = pair
        ours, theirs = _parts(a), _parts(b)
        if ours is None or theirs is None:
            if not _equal(a, b):
                return False
        elif len(ours) == len(theirs):
            pending += zip(ours, theirs, strict=True)
        else:
            return False
    return True


def _parts(value: Any) -> list[Any] | None:
    """All that decides what it does, or None if it is not taken apart."""
    if type(value) is list or isinstance(value, tuple):
        return list(value)
    if type(value) in (dict, MappingProxyType):
        return list(value.items())
    if isinstance(value, FunctionType):
        defaults = value.__defaults__, value.__kwdefaults__
        return [value.__code__, id(value.__globals__), value.__closure__, defaults, vars(value)]
    if isinstance(value, CellType):
        try:
            return [value.cell_contents]
        except ValueError:  # a variable that has no value
            return []
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    is_record = dataclasses.is_dataclass(value) or isinstance(value, Move)
    if not isinstance(value, type) and (is_record or hasattr(type(value), "build")):
        return [object.__getstate__(value)]
    return None


def _equal(a: Any, b: Any) -> bool:
    if isinstance(a, mx.array | np.ndarray):
        if a.shape != b.shape or a.dtype != b.dtype:
            return False
        if isinstance(a, np.ndarray):
            return np.array_equal(a, b)
        try:
            return bool(_simt.to_host(mx.array_equal(a, b)))
        except RuntimeError as error:
            if "without a primitive" not in str(error):  # else it is left over from a trace
                raise
            return False
    # Other containers, such as an mlx.nn.Module, have attributes that their `==` overlooks.
    if isinstance(a, dict | list):
        return False
    try:
        return bool(a == b)
    except ValueError:  # it holds arrays
        return False
