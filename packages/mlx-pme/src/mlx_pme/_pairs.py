"""A caller's exclusions and neighbor list, from any source, as rows of integers."""

from typing import Any, Protocol, runtime_checkable

import mlx.core as mx
import numpy as np

from . import _inputs
from ._inputs import Integers, Values

# A list that was made in float32 may lack pairs this close to the cutoff, relative to it.
ROUNDING = 1e-4


@runtime_checkable
class PairSource(Protocol):
    """A neighbor list whose separations are `positions[j] - positions[i] + shifts @ box`.

    If it has a `mask`, that is false in its padding. If it has `far`, that is twice its cutoff.
    """

    @property
    def i(self) -> Values:
        """(pairs,) integers: the first atom of each pair."""

    @property
    def j(self) -> Values:
        """(pairs,) integers: the second atom."""

    @property
    def shifts(self) -> Values:
        """(pairs, 3) integers: the periodic image of the second atom, in box vectors."""


PairsLike = PairSource | tuple[Values, Values] | tuple[Values, Values, Values] | Values


def exclusion_rows(given: Values | None, atoms: int) -> mx.array | None:
    """(m, 2) int32, or None if there are none. An MLX array is not read."""
    if isinstance(given, tuple) and [getattr(a, "shape", 0) for a in given] == [(2,)] * 2:
        raise ValueError("exclusions could be two pairs or (i, j): pass one (m, 2) array")
    rows = _two_columns("exclusions", [] if given is None else given)
    if isinstance(rows, np.ndarray):
        checked_exclusions(rows, atoms)
    return _inputs.lazy_indices("exclusions", rows) if len(rows) else None


def checked_exclusions(rows: Values, atoms: int) -> Integers:
    found = _inputs.indices("exclusions", rows, atoms)
    if (same := found[:, 0] == found[:, 1]).any():
        raise ValueError(f"exclusions pairs atom {found[same][0, 0]} with itself")
    return found


class PairList:
    """Checks the shapes of a neighbor list, and its values unless they are on the device."""

    def __init__(self, source: PairsLike, atoms: int) -> None:
        self._mask = self._far = None
        if isinstance(source, PairSource):
            self._mask, self._far = getattr(source, "mask", None), getattr(source, "far", None)
            source = (source.i, source.j, source.shifts)
        if not isinstance(source, tuple) or all(isinstance(row, tuple) for row in source):
            rows = _two_columns("pairs", source)
            source = (rows[:, 0], rows[:, 1])
        if len(source) not in (2, 3):
            raise ValueError(f"pairs must be (i, j) or (i, j, shifts), not {len(source)} arrays")
        self._columns = i, j, *shifts = [_inputs.array("pairs", column) for column in source]
        if i.ndim != 1 or i.shape != j.shape:
            raise ValueError(
                f"pairs: i and j must both have shape (m,), not {i.shape} and {j.shape}"
            )
        for column in i, j:
            if isinstance(column, np.ndarray):
                _inputs.check_indices("pairs", column, atoms)
        for column in shifts:
            if column.shape != (len(i), 3):
                raise ValueError(f"pairs: shifts must have shape {(len(i), 3)}, not {column.shape}")
            inexact = isinstance(column, np.ndarray) and column.dtype.kind == "f"
            if inexact and not ((column == np.rint(column)) & (np.abs(column) < 2**31)).all():
                raise ValueError("pairs: shifts must be whole numbers of box vectors")

    def rows(self, cutoff: float) -> mx.array:
        """(m, 2), or (m, 5) with shifts. If it says that it is too short, its indices are -1."""
        i, j, *shifts = (
            (c if isinstance(c, mx.array) else mx.array(c.astype(np.int32))).astype(mx.int32)
            for c in self._columns
        )
        rows = mx.concatenate([i[:, None], j[:, None], *shifts], axis=1)
        if self._mask is not None:  # padding becomes the first atom with itself
            rows = mx.where(mx.asarray(self._mask)[:, None], rows, 0)
        if self._far is not None:
            rows = mx.where(mx.asarray(self._far) >= 2 * cutoff * (1 - ROUNDING), rows, -1)
        return rows


def _two_columns(name: str, given: Any) -> mx.array | np.ndarray:
    rows = _inputs.array(name, given)
    if rows.size and rows.shape[1:] != (2,):
        raise ValueError(f"{name} must have shape (m, 2), not {rows.shape}")
    return rows.reshape(rows.size // 2, 2)
