"""CMAP grids as bicubic patches: MacKerell, Feig and Brooks, J. Comput. Chem. 25, 1400 (2004)."""

import numpy as np
import scipy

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
    knots = np.arange(len(grid) + 1)
    closed = np.pad(grid, (0, 1), "wrap")
    spline = scipy.interpolate.CubicSpline
    # SciPy puts the power first, highest leading, then the interval, then the other axes.
    along_x = spline(knots, closed, axis=0, bc_type="periodic").c  # (i, a, knots)
    along_x[..., -1] = along_x[..., 0]
    both = spline(knots, along_x, axis=2, bc_type="periodic").c  # (j, b, i, a)
    patches: Floats = both[::-1, :, ::-1].transpose(3, 1, 2, 0).reshape(-1, 4, 4)
    return patches
