"""The reciprocal sum on a mesh: by the kernels that have passed their checks, or in plain MLX."""

import functools

import mlx.core as mx
import numpy as np

from . import _check
from ._inputs import Floats
from ._kernels import MeshKernels
from ._laws import Law
from ._plain import Grid, Mesh
from ._reciprocal import ReciprocalSum
from ._simt import backend, is_vmappable
from ._terms import Derivatives


class MeshSum(ReciprocalSum):
    def __init__(self, alpha: float, grid: Grid, order: int, prefactor: float, law: Law) -> None:
        self._alpha, self._grid, self._order, self._prefactor = alpha, grid, order, prefactor
        self._law = law
        self._admitted: dict[tuple[str, bool, bool, bool], MeshKernels | None] = {}
        _check.ROUTES[order].use_kernels()

    @property
    def highest_waves(self) -> Floats:
        return np.array([size / 2 for size in self._grid])

    @property
    def route(self) -> str:
        return "plain" if self._kernels(fused=True) is None else "kernels"

    @functools.cached_property
    def mesh(self) -> Mesh:
        return Mesh(
            self._alpha, self._grid, self._order, self._prefactor, self.inverse_longest, self._law
        )

    def energy(self, positions: mx.array, charges: mx.array, box: mx.array) -> mx.array:
        return self.mesh.energy(positions, charges, box)

    def energies(
        self, fractions: mx.array, charges: mx.array, boxes: mx.array, batch: mx.array
    ) -> mx.array:
        return self.mesh.energies(fractions, charges, boxes, batch)

    def forces(self, rows: mx.array, box: mx.array) -> mx.array:
        kernels = self._kernels(fused=True)
        return super().forces(rows, box) if kernels is None else kernels.forces(rows, box)

    def forces_and_virial(self, rows: mx.array, box: mx.array) -> tuple[mx.array, mx.array]:
        kernels = self._kernels(fused=True, virial=True)
        if kernels is None:
            return super().forces_and_virial(rows, box)
        return kernels.forces_and_virial(rows, box)

    def derivatives(self, rows: mx.array, box: mx.array, virial: bool, fused: bool) -> Derivatives:
        kernels = self._kernels(fused, virial)
        if kernels is None:
            return super().derivatives(rows, box, virial, fused)
        density = kernels.spread(rows, box)
        if virial:
            potential, stress = kernels.convolve_with_virial(density, box)
        else:
            potential, stress = kernels.convolve(density, box), None
        # Unit charges read the field and the potential, at uncharged atoms too.
        unit_charges = mx.where(mx.arange(4) < 3, rows, 1)
        field = kernels.interpolate(unit_charges, box, potential)
        return Derivatives(field[:, :3] * rows[:, 3:], 2 * field[:, 3], stress)

    def _kernels(self, fused: bool, virial: bool = False) -> MeshKernels | None:
        """Those for the default device, unless they have failed their check there."""
        target = backend()
        mapped = target != "host" and is_vmappable()  # a GPU has other kernels for that
        key = target, fused, virial, mapped
        if key not in self._admitted:
            if virial:
                kernels = self._kernels(fused)
                usable = kernels is not None and _check.virial_admitted(kernels, mapped)
            else:
                kernels = MeshKernels(self.mesh, fused=fused)
                usable = _check.ROUTES[self._order].use_kernels()
                usable = usable and (not fused or _check.admitted(kernels, mapped))
            self._admitted[key] = kernels if usable else None
        return self._admitted[key]
