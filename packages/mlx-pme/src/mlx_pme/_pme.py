"""Smooth particle mesh Ewald, and the choice of its parameters."""

import functools
import math
from collections.abc import Sequence
from typing import Self

import numpy as np

from . import _inputs
from ._inputs import Floats, Values
from ._mesh_sum import MeshSum
from ._plain import MAX_POINTS, ORDERS, Grid
from ._plan import Plan, most_of
from ._sum import EwaldSum

# A mesh this small costs next to nothing, so `from_tolerance` refines one that is smaller. That
# serves systems of a few ions, whose forces are weak beside the mesh's error.
SMALL_SIDE = 40
# OpenMM keeps its mesh as the box changes, and so does `like_openmm`, this far. See _plan.py.
OPENMM_LEEWAY, OPENMM_STRETCH = 1.25, 1.5
# Where wave vectors take the mesh's place, they end where their Gaussian is this much of the
# tolerance.
WAVE_SHARE = 0.02


class PME(EwaldSum):
    """Coulomb's law in a periodic box, by smooth particle mesh Ewald.

    `from_tolerance` chooses the parameters. Those given here are used as they are, in any box. The
    method is that of Essmann et al., J. Chem. Phys. 103, 8577 (1995).

    Args:
        alpha: The splitting parameter, an inverse length: the direct sum is of erfc(alpha r) / r.
            About 3 / cutoff is usual.
        grid: The number of mesh points along each box vector, for a spacing of about 0.35 / alpha.
        cutoff: The distance at which the direct sum ends.
        order: That of the B-splines: 4, 5 or 6.
        prefactor: Coulomb's constant, which sets the units: 138.935458 for kJ/mol, nm and e, or
            14.399645 for eV, angstrom and e.
        slab: Whether the system repeats only along the first two box vectors.
    """

    def __init__(
        self,
        alpha: float,
        grid: Sequence[int],
        cutoff: float,
        order: int = 5,
        prefactor: float = 1.0,
        *,
        slab: bool = False,
    ) -> None:
        super().__init__(alpha, cutoff, prefactor, slab)
        if order not in ORDERS:
            raise ValueError(f"order must be one of {ORDERS}, not {order!r}")
        sizes = _inputs.on_host("grid", grid)
        if sizes.shape != (3,) or sizes.dtype.kind == "f" or sizes.min() < order:
            raise ValueError(f"grid must be three integers of at least {order}, not {grid!r}")
        _admit(sizes.astype(np.float64))
        self._grid: Grid = tuple(sizes.tolist())
        self._order = int(order)
        self._reciprocal = MeshSum(self._alpha, self.grid, self.order, self._prefactor, self._law)

    @classmethod
    def from_tolerance(
        cls,
        box: Values | None,
        cutoff: float,
        tolerance: float = 5e-4,
        prefactor: float = 1.0,
        *,
        slab: bool = False,
    ) -> Self:
        """Choose the parameters that give an accuracy, in a liquid.

        In a rectangular box the mesh is that of `like_openmm`, unless that is small. Nearly all of
        that rule's error is in the direct sum, so a larger alpha meets the tolerance at no cost.

        Args:
            box: Three lengths, or the (3, 3) box vectors as rows, in any unit of length. Or the
                (structures, 3, 3) boxes of a data set, or None if all is in open space.
            cutoff: The distance at which the direct sum ends, in that unit.
            tolerance: The RMS force error over the RMS force, from 1e-6 to 0.1.
            prefactor: Coulomb's constant, which sets the units: 138.935458 for kJ/mol, nm and e, or
                14.399645 for eV, angstrom and e.
            slab: Whether the system repeats only along the first two box vectors.

        Returns:
            An object that keeps to the tolerance: a later call with a box that needs more mesh
            points uses a mesh of its own.
        """
        rule = functools.partial(_refined_sizes, cutoff=cutoff, tolerance=tolerance)
        cells = _inputs.planned_boxes(box, cutoff)
        grid = _rounded(most_of(rule, cells))
        alpha = cls._alpha_for(cutoff, tolerance)
        # The spacing goes as the fifth root of the tolerance, and the error of order 5 only as
        # the fourth power of the spacing.
        order = 5 if tolerance >= 1e-4 else 6
        pme = cls(alpha, grid, cutoff, order, prefactor, slab=slab)
        pme._keep_to(Plan.made(rule, cells, pme.grid), WAVE_SHARE * tolerance)
        return pme

    @classmethod
    def like_openmm(
        cls, box: Values, cutoff: float, tolerance: float = 5e-4, prefactor: float = 1.0
    ) -> Self:
        """Choose the parameters that OpenMM takes from its Ewald error tolerance.

        Mesh sizes are rounded up to products of 2, 3, 5 and 7.

        Args:
            box: Three lengths, or the (3, 3) box vectors as rows, in any unit of length.
            cutoff: The distance at which the direct sum ends, in that unit.
            tolerance: OpenMM's. In water, the relative force error is about one and a half times
                this.
            prefactor: Coulomb's constant, which sets the units: 138.935458 for kJ/mol, nm and e, or
                14.399645 for eV, angstrom and e.

        Returns:
            An object that keeps its mesh until a box calls for a quarter more points along one of
            its vectors.
        """
        rule = functools.partial(cls._sizes_like_openmm, cutoff=cutoff, tolerance=tolerance)
        cell = _inputs.box(box)
        pme = cls(_openmm_alpha(cutoff, tolerance), _rounded(rule(cell)), cutoff, 5, prefactor)
        pme._keep_to(Plan.made(rule, cell[None], pme.grid, OPENMM_LEEWAY, OPENMM_STRETCH))
        return pme

    @property
    def grid(self) -> Grid:
        """The number of mesh points along each box vector."""
        return self._grid

    @property
    def order(self) -> int:
        """The order of the B-splines."""
        return self._order

    @staticmethod
    def _alpha_for(cutoff: float, tolerance: float) -> float:
        return math.sqrt(-math.log(0.4 * tolerance)) / cutoff

    @classmethod
    def _sizes_like_openmm(cls, cell: Floats, cutoff: float, tolerance: float) -> Floats:
        triangle = np.abs(np.linalg.qr(cell.T, mode="r"))  # OpenMM's form of the box, transposed
        heights = np.diag(triangle)
        # OpenMM takes no tilt over a half, and beyond that its rule would give too few points.
        reduced = (np.triu(triangle, 1) <= 0.51 * heights[:, None]).all()
        return _sizes(heights if reduced else np.linalg.norm(cell, axis=1), cutoff, tolerance)

    def _resized(self, sizes: Floats) -> MeshSum:
        nx, ny, nz = _rounded(sizes)
        _admit(np.array([nx, ny, nz], np.float64))
        return MeshSum(self._alpha, (nx, ny, nz), self.order, self._prefactor, self._law)

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}(alpha={self.alpha:g}, grid={self.grid}, "
            f"cutoff={self.cutoff:g}, order={self.order})"
        )


def _openmm_alpha(cutoff: float, tolerance: float) -> float:
    decay = -math.log(2 * _inputs.tolerance(tolerance))
    return math.sqrt(decay) / _inputs.positive("cutoff", cutoff)


def _sizes(lengths: Floats, cutoff: float, tolerance: float) -> Floats:
    sizes: Floats = 2 * _openmm_alpha(cutoff, tolerance) * lengths / (3 * tolerance**0.2)
    return sizes


def _refined_sizes(cell: Floats, cutoff: float, tolerance: float) -> Floats:
    sizes = _sizes(np.linalg.norm(cell, axis=1), cutoff, tolerance)
    refined: Floats = sizes * np.clip(SMALL_SIDE / np.cbrt(sizes.prod()), 1, 1.5)
    return refined


def _rounded(sizes: Floats) -> list[int]:
    sizes = np.maximum(sizes, max(ORDERS))
    _admit(sizes)
    return [_smooth(math.ceil(size)) for size in sizes]


def _smooth(size: int) -> int:
    """The next size with no prime factor above 7."""
    while (2 * 3 * 5 * 7) ** size.bit_length() % size:
        size += 1
    return size


def _admit(sizes: Floats) -> None:
    if sizes.prod() > MAX_POINTS:
        raise ValueError(
            f"a grid of {' x '.join(f'{s:.0f}' for s in sizes)} is over the limit of "
            f"{MAX_POINTS:,} points; are the box and the cutoff in the same unit?"
        )
