"""The pairs of the direct sum and the excluded ones, from any source, in one form."""

from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np

from . import _inputs, _lattice
from ._inputs import Floats, Integers, Values

# A list that was made in float32 may lack pairs this close to the cutoff, relative to it.
ROUNDING = 1e-4


@runtime_checkable
class PairSource(Protocol):
    """A neighbor list whose separations are `positions[j] - positions[i] + shifts @ box`."""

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


class Pairs(NamedTuple):
    i: Integers
    j: Integers
    shifts: Integers
    vectors: Floats

    def chosen(self, which: np.ndarray | slice) -> "Pairs":
        return Pairs(self.i[which], self.j[which], self.shifts[which], self.vectors[which])

    def squares(self) -> Floats:
        squares: Floats = np.einsum("pk,pk->p", self.vectors, self.vectors)
        return squares


def excluded_pairs(exclusions: Values | None, positions: Floats, cell: Floats) -> Pairs:
    """The nearest image of each excluded pair, once, ordered by i and then by j > i."""
    count = len(positions)
    if isinstance(exclusions, tuple) and [getattr(a, "shape", 0) for a in exclusions] == [(2,)] * 2:
        raise ValueError("exclusions could be two pairs or (i, j): pass one (m, 2) array")
    a, b = _columns("exclusions", [] if exclusions is None else exclusions, count)
    if (a == b).any():
        raise ValueError(f"exclusions pairs atom {a[a == b][0]} with itself")
    i, j = np.divmod(np.unique(np.minimum(a, b) * count + np.maximum(a, b)), max(count, 1))
    shifts = _lattice.nearest_shifts(positions[j] - positions[i], cell)
    return _measured(i, j, shifts, positions, cell)


def direct_pairs(
    source: PairsLike | None, excluded: Pairs, positions: Floats, cell: Floats, cutoff: float
) -> Pairs:
    """Each pair within the cutoff that is not excluded, once.

    They are taken from `source` if it holds them all, and are otherwise searched for.
    """
    listed = None if source is None else _distinct(*_read(source, positions, cell, cutoff))
    if not len(positions):
        return excluded
    if listed is not None:
        pairs = _kept(_measured(*listed, positions, cell), excluded, len(positions), cutoff)
        if _complete(pairs, excluded, positions, cell, cutoff):
            return pairs
    found = _measured(*_lattice.search(positions, cell, cutoff), positions, cell)
    return _kept(found, excluded, len(positions), cutoff)


def _complete(
    pairs: Pairs, excluded: Pairs, positions: Floats, cell: Floats, cutoff: float
) -> bool:
    """Whether these are all the pairs, by counting them, which is far quicker than listing them."""
    radius = cutoff * (1 - ROUNDING)
    # The margin is for float64's rounding, so that this count cannot come out below the other.
    held = sum(np.count_nonzero(p.squares() <= radius**2 * (1 + 1e-9)) for p in (pairs, excluded))
    return bool(held >= _lattice.count(positions, cell, radius))


def _kept(pairs: Pairs, excluded: Pairs, count: int, cutoff: float) -> Pairs:
    squares = pairs.squares()
    kept = (squares <= cutoff**2) & ~_among(pairs, excluded, count)
    coincident = np.flatnonzero(kept & (squares <= (1e-7 * cutoff) ** 2))
    if coincident.size:
        a, b = pairs.i[coincident[0]], pairs.j[coincident[0]]
        raise ValueError(f"positions: atoms {a} and {b} coincide, and are not in exclusions")
    return pairs if kept.all() else pairs.chosen(kept)


def _measured(i: Integers, j: Integers, shifts: Integers, positions: Floats, cell: Floats) -> Pairs:
    vectors = shifts @ cell
    vectors += positions.take(j, axis=0)
    vectors -= positions.take(i, axis=0)
    return Pairs(i, j, shifts, vectors)


def _among(pairs: Pairs, excluded: Pairs, count: int) -> np.ndarray:
    """Which pairs are excluded ones. Other images of the same two atoms are not."""
    found = np.zeros(len(pairs.i), bool)
    if len(excluded.i):
        known = excluded.i * count + excluded.j
        keys = np.minimum(pairs.i, pairs.j) * count + np.maximum(pairs.i, pairs.j)
        at = np.searchsorted(known[:-1], keys)
        same = np.flatnonzero(known[at] == keys)
        sign = np.sign(pairs.j[same] - pairs.i[same])[:, None]
        found[same] = (sign * pairs.shifts[same] == excluded.shifts[at[same]]).all(axis=1)
    return found


def _columns(name: str, rows: Values, count: int) -> tuple[Integers, Integers]:
    array = _inputs.indices(name, rows, count)
    if array.size and array.shape[1:] != (2,):
        raise ValueError(f"{name} must have shape (m, 2), not {array.shape}")
    i, j = array.reshape(-1, 2).T
    return i, j


def _read(
    source: PairsLike, positions: Floats, cell: Floats, cutoff: float
) -> tuple[Integers, Integers, Integers]:
    count = len(positions)
    if isinstance(source, PairSource):
        source = (source.i, source.j, source.shifts)
    if not isinstance(source, tuple) or all(isinstance(row, tuple) for row in source):
        source = _columns("pairs", source, count)  # type: ignore[arg-type]
    if len(source) not in (2, 3):
        raise ValueError(f"pairs must be (i, j) or (i, j, shifts), not {len(source)} arrays")
    i, j = (_inputs.indices("pairs", column, count) for column in source[:2])
    if i.ndim != 1 or i.shape != j.shape:
        raise ValueError(f"pairs: i and j must both have shape (m,), not {i.shape} and {j.shape}")
    if len(source) == 2:
        if 2 * cutoff > _lattice.shortest_period(cell):
            raise ValueError(
                f"pairs need shifts, as the cutoff {cutoff:g} is over half the box's period"
            )
        return i, j, _lattice.nearest_shifts(positions[j] - positions[i], cell)
    shifts = _inputs.on_host("pairs", source[2])
    if shifts.shape != (len(i), 3):
        raise ValueError(f"pairs: shifts must have shape {(len(i), 3)}, not {shifts.shape}")
    if not ((shifts == np.rint(shifts)) & (np.abs(shifts) < 2**31)).all():
        raise ValueError("pairs: shifts must be whole numbers of box vectors")
    return i, j, shifts.astype(np.int64)


def _distinct(i: Integers, j: Integers, shifts: Integers) -> tuple[Integers, Integers, Integers]:
    """Without repeats, reversed copies, or an atom paired with itself in the same image."""
    # The sign of the first of j - i and the three shifts that is not zero.
    sign = np.sign(8 * np.sign(j - i) + np.sign(shifts) @ np.array([4, 2, 1]))
    i, j, shifts = np.minimum(i, j), np.maximum(i, j), shifts * sign[:, None]
    keys = i * (j.max(initial=0) + 1) + j
    order = np.argsort(keys)
    equal = np.diff(keys[order]) == 0
    if (shifts[order[1:][equal]] != shifts[order[:-1][equal]]).any():
        order = np.lexsort((*shifts.T, keys))  # slower, and needed only for several images
        equal &= (np.diff(shifts[order], axis=0) == 0).all(axis=1)
    order = np.delete(order, np.flatnonzero(equal))
    order = order[sign[order] != 0]
    return i[order], j[order], shifts[order]
