"""Tabulated functions: cubic splines, and tables that are read at whole numbers."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..model.arrays import Floats
from .graph import ONE, ZERO, Node, apply, lookup, ordered
from .parser import Function

MAX_ENTRIES = 2**24  # float32 counts no further
MAX_COEFFICIENTS = 2**27
_HEAD = 12  # numbers before the table: each axis's lower end, upper end and cells for a unit


@dataclass(frozen=True, eq=False)
class TabulatedFunction:
    """A function of one, two or three arguments, for use in an expression.

    Attributes:
        values: With an axis for each argument: `values[i, j]` is at the ith x and the jth y.
        limits: (lowest, highest) for each argument, between which the values are evenly spaced.
            They are joined by a natural cubic spline, and the function is zero outside. Without
            limits the arguments are rounded to indices, and one that is outside gives NaN. But
            one that comes from `floor` or `ceil` may be one off the end, and then reads the end.
        periodic: Whether the spline repeats. The first and last values along each axis must agree.
    """

    values: Any
    limits: Any = None
    periodic: bool = False

    def __post_init__(self) -> None:
        values = np.array(self.values, np.float64)
        if not (1 <= values.ndim <= 3 and values.size and np.isfinite(values).all()):
            raise ValueError("a tabulated function needs finite values, with one to three axes")
        most = MAX_ENTRIES if self.limits is None else MAX_COEFFICIENTS // 4**values.ndim
        if values.size > min(most, MAX_ENTRIES):
            raise ValueError(
                f"this tabulated function may have {min(most, MAX_ENTRIES):,} values, "
                f"not {values.size:,}"
            )
        values.flags.writeable = False
        object.__setattr__(self, "values", values)
        if self.limits is not None:
            object.__setattr__(self, "limits", self._checked_limits())
        elif self.periodic:
            raise ValueError("a periodic tabulated function needs limits")

    def _checked_limits(self) -> tuple[tuple[float, ...], ...]:
        values, limits = self.values, np.atleast_2d(np.array(self.limits, np.float64))
        if limits.shape != (values.ndim, 2) or not all(0 < b - a < math.inf for a, b in limits):
            raise ValueError(f"the limits must be {values.ndim} rising pair(s), not {self.limits}")
        if min(values.shape) < 2 + self.periodic:
            raise ValueError(f"this spline needs {2 + self.periodic} values along each axis")
        for axis in range(values.ndim if self.periodic else 0):
            if np.ptp(values.take([0, -1], axis), axis).max() > 1e-6 * max(1, abs(values).max()):
                raise ValueError("a periodic function must have the same values at both ends")
        return tuple(map(tuple, limits.tolist()))

    @functools.cached_property
    def coefficients(self) -> Floats:
        """The flat array that a device reads. It is the value of the function's parameter.

        That of a function with other values or limits, of the same shape, may replace it.
        """
        head, table = np.zeros((_HEAD // 3, 3)), self.values
        if self.limits is not None:
            from scipy.interpolate import CubicSpline

            # Each axis becomes one of cells, and adds a last one for its cubic's four coefficients.
            for axis, (low, high) in enumerate(self.limits):
                points = self.values.shape[axis]
                head[axis] = low, high, (points - 1) / (high - low)
                if self.periodic:
                    table = table.take([*range(points - 1), 0], axis)
                ends = "periodic" if self.periodic else "natural"
                cubics = CubicSpline(np.arange(points), table, axis, ends).c
                table = np.moveaxis(cubics, (0, 1), (-1, axis))
        return np.concatenate([head.ravel(), table.ravel()])

    def function(self, table: str) -> Function:
        """For `parse`. It reads `coefficients` as the table of that name."""
        build = self._entry if self.limits is None else self._spline
        return Function(self.values.ndim, lambda *arguments: build(table, arguments))

    def _entry(self, table: str, arguments: Sequence[Node]) -> Node:
        row, inside = ZERO, ONE
        for argument, size in zip(arguments, self.values.shape, strict=True):
            index = apply("floor", argument + 0.5)
            if any(node.operation in ("floor", "ceil") for node in ordered([argument])):
                # In float32, a distance just within a table's range may fall into the next cell.
                index = apply("select", _between(index, -1, size), _clamped(index, size - 1), index)
            row, inside = row * size + index, inside * _between(index, 0, size - 1)
        row = _clamped(row, self.values.size - 1)
        return apply("select", inside, lookup(table, _HEAD, row, 1), math.nan)

    def _spline(self, table: str, arguments: Sequence[Node]) -> Node:
        row, inside, fractions = ZERO, ONE, []
        for axis, x in enumerate(arguments):
            low, high, scale = (lookup(table, 3 * axis + k) for k in range(3))
            cells, place = self.values.shape[axis] - 1, (x - low) * scale
            if self.periodic:
                place -= cells * apply("floor", place / cells)
            else:
                inside *= _between(x, low, high)
            cell = _clamped(apply("floor", place), cells - 1)
            row = row * cells + cell
            fractions.append(place - cell)
        stride = 4 ** len(arguments)
        terms = [lookup(table, _HEAD + k, row, stride) for k in range(stride)]
        for t in reversed(fractions):
            fours = (terms[k : k + 4] for k in range(0, len(terms), 4))
            terms = [((a * t + b) * t + c) * t + d for a, b, c, d in fours]
        return apply("select", inside, terms[0], 0)


def _between(x: Node, low: Node | float, high: Node | float) -> Node:
    return apply("step", x - low) * apply("step", high - x)


def _clamped(x: Node, highest: int) -> Node:
    """NaN gives zero."""
    return apply("select", apply("step", x), apply("min", x, highest), 0)
