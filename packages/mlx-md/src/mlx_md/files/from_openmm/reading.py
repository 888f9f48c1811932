"""Numbers and expressions out of OpenMM's objects, and the error for what we cannot take."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ...expressions import TabulatedFunction
from ...model.arrays import Floats, Indices

Getter = Callable[[int], Iterable[Any]]  # such as a force's getBondParameters


class UnsupportedError(ValueError):
    """The OpenMM system has a force or a setting that mlx-md would not reproduce."""


def label_of(force: Any) -> str:
    label = type(force).__name__
    if force.getName() != label:
        label += f" '{force.getName()}'"
    return label


def refusal(force: Any, reason: str = "") -> UnsupportedError:
    label = label_of(force)
    if hasattr(force, "getEnergyFunction"):
        label += f" ({force.getEnergyFunction()})"
    return UnsupportedError(f"{label} is not supported{' ' if reason else ''}{reason}")


def plain(value: Any) -> Any:
    """An OpenMM quantity without its unit. A System, its forces and a State use our units."""
    try:
        return value.real  # a quantity passes this on to its number, far quicker than it converts
    except AttributeError:
        return value.value_in_unit(value.unit) if hasattr(value, "unit") else value


def read_table(get: Getter, count: int, width: int) -> Floats:
    """(count, width): the results of `get(0)` to `get(count - 1)`, with any tuple spread out."""
    values: list[float] = []
    for index in range(count):
        for value in get(index):
            if isinstance(value, tuple):
                values += value
            else:
                values.append(plain(value))
    return np.array(values, np.float64).reshape(count, width)


def read_terms(get: Getter, count: int, atoms: int, parameters: int) -> tuple[Indices, Floats]:
    """The atoms of each term, (count, atoms), and what follows them, (parameters, count)."""
    table = read_table(get, count, atoms + parameters)
    return table[:, :atoms].astype(np.int32), table[:, atoms:].T


def global_parameters(force: Any) -> dict[str, float]:
    """Their default values, by name."""
    return {
        force.getGlobalParameterName(k): plain(force.getGlobalParameterDefaultValue(k))
        for k in range(force.getNumGlobalParameters())
    }


def variables_of(force: Any) -> list[Any]:
    """The forces that are the collective variables of this one, if it has any."""
    count = getattr(force, "getNumCollectiveVariables", int)()
    return [force.getCollectiveVariable(k) for k in range(count)]


def with_variables(force: Any) -> list[Any]:
    return [force, *(each for own in variables_of(force) for each in with_variables(own))]


def set_defaults(forces: Iterable[Any], values: Mapping[str, float]) -> None:
    """Of the global parameters that have these names, also within collective variables."""
    for force in (each for outer in forces for each in with_variables(outer)):
        for k in range(getattr(force, "getNumGlobalParameters", int)()):
            if (name := force.getGlobalParameterName(k)) in values:
                force.setGlobalParameterDefaultValue(k, values[name])


def tabulated_functions(force: Any) -> dict[str, TabulatedFunction]:
    """By name. It is empty for a class of force that has none."""
    count = getattr(force, "getNumTabulatedFunctions", int)()
    return {
        force.getTabulatedFunctionName(k): tabulated_function(force.getTabulatedFunction(k))
        for k in range(count)
    }


def tabulated_function(function: Any) -> TabulatedFunction:
    """Any of OpenMM's six kinds, in whose values the first argument changes fastest."""
    kind, parts = type(function).__name__, function.getFunctionParameters()
    if kind == "Discrete1DFunction":
        return TabulatedFunction(np.array(parts))
    sizes = 0 if "1D" in kind else 2 if "2D" in kind else 3
    values = np.reshape(np.array(parts[sizes]), parts[:sizes] or -1, order="F")
    if kind.startswith("Discrete"):
        return TabulatedFunction(values)
    limits = np.reshape([plain(limit) for limit in parts[sizes + 1 :]], (-1, 2))
    return TabulatedFunction(values, limits, function.getPeriodic())
