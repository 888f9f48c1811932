"""Smooth particle mesh Ewald, and the choice of its parameters."""

import math
from collections.abc import Sequence
from typing import Self

import mlx.core as mx
import numpy as np

from . import _inputs
from ._check import ROUTE
from ._geometry import times
from ._inputs import Floats, Values
from ._kernels import MeshKernels
from ._plain import Grid, Mesh
from ._simt import backend
from ._sum import EwaldSum
from ._terms import Derivatives

ORDERS = (4, 5, 6)
# The kernels index the padded mesh in 32 bits, and a few copies of it must fit in memory.
MAX_POINTS = 1 << 28
# A mesh this small costs next to nothing, so `from_tolerance` refines one that is smaller. That
# serves systems of a few ions, whose forces are weak beside the mesh's error.
SMALL_SIDE = 40


class PME(EwaldSum):
    """Coulomb's law in a periodic box, with the long range on a mesh.

    `alpha` splits the sum, `grid` is the number of mesh points along each box vector, `cutoff`
    ends the direct sum, `order` is that of the B-splines, and `prefactor` is Coulomb's constant.
    With `slab`, the system repeats only along the first two box vectors.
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
        self._mesh = Mesh(self.alpha, tuple(sizes.tolist()), int(order), self.prefactor)
        self._plans: dict[str, MeshKernels | None] = {}
        self._kernels()  # now, so that a first call under mx.compile evaluates nothing

    @classmethod
    def from_tolerance(
        cls,
        box: Values,
        cutoff: float,
        tolerance: float = 5e-4,
        prefactor: float = 1.0,
        *,
        slab: bool = False,
    ) -> Self:
        """Parameters for an RMS force error of `tolerance` times the RMS force, in a liquid.

        In a rectangular box the mesh is that of `like_openmm`, unless that is small. Nearly all of
        that rule's error is in the direct sum, so a larger alpha meets the tolerance at no cost.
        """
        lengths = np.linalg.norm(_inputs.box(box), axis=1)
        sizes = _sizes(lengths, cutoff, tolerance)
        grid = _rounded(sizes * np.clip(SMALL_SIDE / np.cbrt(sizes.prod()), 1, 1.5))
        alpha = math.sqrt(-math.log(0.4 * tolerance)) / cutoff
        # The spacing goes as the fifth root of the tolerance, and the error of order 5 only as
        # the fourth power of the spacing.
        order = 5 if tolerance >= 1e-4 else 6
        return cls(alpha, grid, cutoff, order, prefactor, slab=slab)

    @classmethod
    def like_openmm(
        cls, box: Values, cutoff: float, tolerance: float = 5e-4, prefactor: float = 1.0
    ) -> Self:
        """The parameters that OpenMM takes from its Ewald error tolerance.

        Mesh sizes are rounded up to products of 2, 3, 5 and 7. In water the force error is about
        one and a half times `tolerance`.
        """
        # The diagonal of the box, when it is turned to OpenMM's triangular form.
        lengths = np.abs(np.diag(np.linalg.qr(_inputs.box(box).T, mode="r")))
        grid = _rounded(_sizes(lengths, cutoff, tolerance))
        return cls(_openmm_alpha(cutoff, tolerance), grid, cutoff, 5, prefactor)

    @property
    def grid(self) -> Grid:
        return self._mesh.grid

    @property
    def order(self) -> int:
        return self._mesh.order

    @property
    def route(self) -> str:
        return "plain" if self._kernels() is None else "kernels"

    def reciprocal_energy(self, positions: mx.array, charges: mx.array, box: mx.array) -> mx.array:
        return self._mesh.energy(positions, charges, box)

    def mesh(self, rows: mx.array, box: mx.array) -> mx.array:
        kernels = self._kernels()
        if kernels is None:
            return super().mesh(rows, box)
        density = kernels.spread(rows, box, bricks=backend() != "host")
        return kernels.interpolate(rows, box, kernels.convolve(density, box))

    def _reciprocal(self, rows: mx.array, box: mx.array, virial: bool, fused: bool) -> Derivatives:
        kernels = self._kernels()
        if kernels is None:
            return super()._reciprocal(rows, box, virial, fused)
        density = kernels.spread(rows, box)
        # Unit charges read the field and the potential, at uncharged atoms too.
        probes = mx.where(mx.arange(4) < 3, rows, 1)
        field = kernels.interpolate(probes, box, kernels.convolve(density, box, fused))
        stress = None
        if virial:
            # A strain leaves the charges on the mesh as they are.
            folded = kernels.folded(density)
            stress = mx.grad(lambda d: -self._mesh.energy_of(folded, times(box, d)))(mx.eye(3))
        return Derivatives(field[:, :3] * rows[:, 3:], 2 * field[:, 3], stress)

    def _kernels(self) -> MeshKernels | None:
        target = backend()
        if target not in self._plans:
            self._plans[target] = MeshKernels(self._mesh) if ROUTE.use_kernels() else None
        return self._plans[target]

    def __repr__(self) -> str:
        return (
            f"PME(alpha={self.alpha:g}, grid={self.grid}, cutoff={self.cutoff:g}, "
            f"order={self.order})"
        )


def _openmm_alpha(cutoff: float, tolerance: float) -> float:
    decay = -math.log(2 * _inputs.tolerance(tolerance))
    return math.sqrt(decay) / _inputs.positive("cutoff", cutoff)


def _sizes(lengths: Floats, cutoff: float, tolerance: float) -> Floats:
    sizes: Floats = 2 * _openmm_alpha(cutoff, tolerance) * lengths / (3 * tolerance**0.2)
    return sizes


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
