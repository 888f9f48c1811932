"""CMAP grids as bicubic patches: MacKerell, Feig and Brooks, J. Comput. Chem. 25, 1400 (2004)."""

import numpy as np

from ...model.arrays import Floats, Indices
from ...terms import Cmaps


def cmap_patches(cmaps: Cmaps) -> tuple[Floats, Indices, Indices]:
    """The patches of all maps, and for each term its map's first patch and its size.

    Patch `first + size * a + b` holds the 4 x 4 coefficients of x^i y^j, where x and y run from 0
    to 1 across the cell (a, b).
    """
    sizes = np.array([len(grid) for grid in cmaps.energies], np.int32)
    firsts = np.cumsum(sizes**2, dtype=np.int32) - sizes**2
    patches = np.concatenate([np.empty((0, 4, 4)), *map(_patches, cmaps.energies)])
    return patches, firsts[cmaps.map], sizes[cmaps.map]


def _patches(grid: Floats) -> Floats:
    along_x = _periodic_spline(grid)  # (i, a, knots)
    both = _periodic_spline(along_x.transpose(2, 0, 1))  # (j, b, i, a)
    return both.transpose(3, 1, 2, 0).reshape(-1, 4, 4)


def _periodic_spline(values: Floats) -> Floats:
    """(4, *shape), the coefficients of 1, x, x^2 and x^3 in each interval of the first axis.

    Every simulation's self-check has a CMAP, and importing SciPy's splines takes 0.2 s.
    """
    same = np.eye(len(values))
    ahead, behind = np.roll(same, 1, axis=1), np.roll(same, -1, axis=1)
    # These slopes make the second derivative continuous.
    to_slopes = np.linalg.solve(behind + 4 * same + ahead, 3 * (ahead - behind))
    slope, rise = np.tensordot(to_slopes, values, 1), np.roll(values, -1, axis=0) - values
    next_slope = np.roll(slope, -1, axis=0)
    return np.stack(
        [values, slope, 3 * rise - 2 * slope - next_slope, slope + next_slope - 2 * rise]
    )
