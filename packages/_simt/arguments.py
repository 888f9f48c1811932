"""A caller's numbers as arrays, without what NumPy's conversion drops: units and derivatives."""

from numbers import Real
from typing import Any

import mlx.core as mx
import numpy as np
from mlx.utils import tree_flatten
from numpy.typing import NDArray

from .device import to_host
from .transforms import in_transform


def as_array(name: str, values: Any) -> mx.array | NDArray[Any]:
    """An MLX array if `values` is one or a nested list with one, and otherwise a NumPy array.

    It may share memory with `values`. A quantity of OpenMM, Astropy, Pint or unyt is refused.
    """
    if not holds_mlx(name, values):
        return np.asarray(values)
    if isinstance(values, mx.array):
        return values
    return mx.stack([mx.array(as_array(name, part)) for part in values])


def as_number(name: str, value: Any) -> float:
    """One real number, from Python, NumPy or MLX."""
    if isinstance(value, Real):
        return float(value)
    array = as_array(name, value)
    array = to_host(array) if isinstance(array, mx.array) else array
    if array.size != 1 or array.dtype.kind not in "iuf":
        raise ValueError(f"{name} must be one number, not {value!r}")
    return float(array.item())


def traced(*values: Any) -> list[mx.array]:
    """In a transform, the MLX arrays in `values` as they are now, for a later `no_derivative`."""
    leaves: Any = tree_flatten(values) if in_transform() else []
    return [mx.array(leaf) for _, leaf in leaves if isinstance(leaf, mx.array)]


def holds_mlx(name: str, values: Any) -> bool:
    """Whether `values` is an MLX array or a nested list with one. It also refuses units."""
    if type(values) in (float, int):
        return False
    refuse_unit(name, values)
    if isinstance(values, list | tuple):
        return sum(holds_mlx(name, part) for part in values) > 0
    return isinstance(values, mx.array)


def refuse_unit(name: str, value: Any) -> None:
    """NumPy would drop the unit of a quantity of OpenMM, Astropy, Pint or unyt."""
    if hasattr(value, "unit") or hasattr(value, "units"):
        raise ValueError(f"{name} carries a unit: pass plain numbers, all in one system of units")
