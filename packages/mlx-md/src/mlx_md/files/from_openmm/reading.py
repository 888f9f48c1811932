"""Numbers and expressions out of OpenMM's objects, and the error for what we cannot take."""

import re
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from ...model.arrays import Floats

NUMBER = r"(\d+\.?\d*(?:[eE][-+]?\d+)?)"


class UnsupportedError(ValueError):
    """The OpenMM system has a force or a setting that mlx-md would not reproduce."""


def refusal(force: Any, reason: str = "") -> UnsupportedError:
    label = type(force).__name__
    if force.getName() != label:
        label += f" '{force.getName()}'"
    if hasattr(force, "getEnergyFunction"):
        label += f" ({force.getEnergyFunction()})"
    return UnsupportedError(f"{label} is not supported{' ' if reason else ''}{reason}")


def plain(value: Any) -> Any:
    """A getter's result without its unit, which is always the one that we use."""
    return getattr(value, "_value", value)  # many times quicker than a conversion


def rows(get: Callable[[int], Iterable[Any]], count: int, width: int) -> Floats:
    """The results of `get(0)` to `get(count - 1)`, with any tuple of parameters spread out."""
    values: list[float] = []
    for index in range(count):
        for value in get(index):
            if isinstance(value, tuple):
                values += value
            else:
                values.append(plain(value))
    return np.array(values, np.float64).reshape(count, width)


def match(force: Any, form: str) -> list[float] | None:
    """The numbers at each # of `form`, if that is the custom force's expression, or else None."""
    expression = "".join(force.getEnergyFunction().split()).rstrip(";")
    found = re.fullmatch(NUMBER.join(map(re.escape, form.split("#"))), expression)
    return [float(number) for number in found.groups()] if found else None


def by_name(force: Any, names: list[str], values: Floats, *wanted: str) -> list[Floats]:
    """The columns of `values` that are called `wanted`, where `names` lists them all."""
    if force.getNumGlobalParameters():
        raise refusal(force, f"with the global parameter {force.getGlobalParameterName(0)}")
    for name in wanted:
        if name not in names:
            raise refusal(force, f"without a parameter named {name}")
    return [values[:, names.index(name)] for name in wanted]
