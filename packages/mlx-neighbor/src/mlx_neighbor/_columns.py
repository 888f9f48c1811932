"""The plan of a search: columns along the third box vector, and which can hold neighbors."""

import itertools
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

BLOCK = 8
# Finer bins shorten the run of candidates in a column, and make the table of starts longer.
ATOMS_PER_BIN = 1.5
# The stencil reaches this much further than asked, so that it serves a slightly smaller box.
MARGIN = 1.03
# Rounding may leave an atom outside the box by this part of the reach, which is enough for one that
# is a thousand reaches away. ROUNDING, a part of the box's size, is that of kernels/header.h.
OVERHANG, ROUNDING = 1e-3, 1e-6

Triple = tuple[float, float, float]


class Region(NamedTuple):
    """Where most atoms are. No pair is lost outside it, but the search is slower there.

    Attributes:
        center: In fractions of the box vectors, or in open space in units of length.
        size: Along each axis, in the same way. In a box it is at most 1.
        density: Atoms per volume around a typical atom.
    """

    center: Triple
    size: Triple
    density: float


@dataclass(frozen=True)
class Columns:
    """`counts` cells along the box vectors, and the half of the periodic column pairs in reach.

    A row of `stencil` is a column offset (da, db) and the least and greatest difference in the
    third fraction that two atoms within `reach` can have there. The first row is (0, 0).
    That holds in float32, and for atoms that are up to `overhang` outside the box.
    """

    box: NDArray[np.float64]
    reach: float
    overhang: float
    counts: tuple[int, int, int]
    stencil: NDArray[np.float64]

    def covers(self, box: NDArray[np.float64], reach: float) -> bool:
        """Whether the stencil misses nothing in `box`, and the columns still suit it."""
        deformation = np.linalg.solve(self.box, box)
        symmetric = (deformation + deformation.T) / 2
        least = (2 * np.diag(symmetric) - np.abs(symmetric).sum(axis=1)).min()
        return bool(reach <= 0.9999 * least * self.reach and symmetric.max() < 1.1)


def widths(box: NDArray[np.float64]) -> NDArray[np.float64]:
    """The distances between opposite faces."""
    result: NDArray[np.float64] = 1 / np.linalg.norm(np.linalg.inv(box), axis=0)
    return result


def plan_in_part(
    atoms: int, box: NDArray[np.float64], reach: float, density: float, size: NDArray[np.float64]
) -> Columns | None:
    """Columns over this part of each box vector, or None if that is too narrow for the reach.

    They are planned for a rectangular box in which no distance is longer, as an atom outside
    the part moves into it along each vector on its own.
    """
    lengths = np.linalg.norm(box, axis=1)
    shrink = np.linalg.svd(box / lengths[:, None], compute_uv=False).min()
    part = np.diag(shrink * lengths * size)
    if part.diagonal().min() < 1.2 * reach:
        return None
    density *= abs(np.linalg.det(box)) / (shrink * lengths).prod()
    return replace(plan_columns(atoms, part, reach, density, float(np.linalg.norm(box))), box=box)


def plan_columns(
    atoms: int, box: NDArray[np.float64], reach: float, density: float, extent: float = 0.0
) -> Columns:
    """Columns in which eight consecutive atoms fill about a cube, at `density` atoms a volume.

    Positions are rounded as in a box of the size `extent`, or else in this one.
    """
    along = box[2] / np.linalg.norm(box[2])
    slant = box[:2] @ along
    section = box[:2] - np.outer(slant, along)
    length = float(np.linalg.norm(box[2]))

    # Narrower than an eighth of the reach, columns would cost more to visit than they save.
    side = max((BLOCK / density) ** (1 / 3), reach / 8)
    across = np.maximum(np.rint(widths(box)[:2] / side), 1)
    # In a nearly empty box, memory follows the atoms and not the volume.
    while across.prod() > max(atoms / 2, 1):
        across = np.maximum(np.floor(across / 1.1), 1)
    na, nb = (int(n) for n in across)
    nc = int(np.clip(length / side * BLOCK / ATOMS_PER_BIN, 1, max(4 * atoms / (na * nb), 1)))

    rounding = ROUNDING * (extent or float(np.linalg.norm(box)))
    overhang = OVERHANG * reach + rounding
    allowance = 2 * overhang + 3 * rounding
    wide = min(MARGIN * reach + 5 * rounding, float(widths(box).min()))
    span = np.ceil(wide / widths(box)[:2] * across).astype(int)
    offsets = np.array(list(itertools.product(range(span[0] + 1), range(-span[1], span[1] + 1))))
    offsets = offsets[span[1] :]
    gaps = _least_distances(offsets, section / across[:, None])
    offsets, gaps = offsets[gaps < wide], gaps[gaps < wide]
    centers = -(offsets / across) @ slant / length
    extents = (np.sqrt(wide**2 - gaps**2) + np.abs(slant / across).sum()) / length
    stencil = np.column_stack([offsets, centers - extents, centers + extents])
    return Columns(box, wide - allowance, overhang, (na, nb, nc), stencil)


def _least_distances(offsets: NDArray[np.int_], edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """Between a column with these two cross-section `edges` and the columns at `offsets`."""
    least = np.where(np.abs(offsets).max(axis=1) <= 1, 0, np.inf)
    for axis, sign in itertools.product((0, 1), (-1, 1)):
        fixed, free = edges[axis], edges[1 - axis]
        base = np.outer(offsets[:, axis] + sign, fixed)
        middle = offsets[:, 1 - axis]
        nearest = np.clip(-base @ free / (free @ free), middle - 1, middle + 1)
        least = np.minimum(least, np.linalg.norm(base + np.outer(nearest, free), axis=1))
    return least
