"""The reciprocal Coulomb sum of small structures under `mx.compile` on the CPU.

The kernels sum over wave vectors there, which is slow in plain MLX. So is a fine mesh for each
structure. Splines of order 8 keep the tolerance on a mesh with a fraction of the points. They
do not for dispersion, whose waves fall off more slowly.
"""

import functools
import math
from typing import Any

import mlx.core as mx
import numpy as np

from .._geometry import nan_if_too_long, reciprocal_cells
from .._indexed import added
from .._inputs import readable
from .._plain import Grid, Mesh, frequencies, spline_moduli
from .._plan import STRETCH
from .._simt import to_host
from .structures import Settings, Structures

ORDER = 8
# This serves systems of a few ions, whose forces are weak beside the mesh's error.
LEAST_SIDE = 20


class CoarseMesh(Mesh):
    """Its sizes are even, and it leaves out the waves at the Nyquist frequency."""

    def energies(
        self, fractions: mx.array, charges: mx.array, boxes: mx.array, batch: mx.array
    ) -> mx.array:
        (nx, ny, nz), atoms = self.grid, len(charges)
        points, weights = self.splines(fractions * mx.array(self.grid))
        (i, j, k), (u, v, w) = mx.split(points, 3, axis=1), mx.split(weights, 3, axis=1)
        # The long axis comes last, where the CPU's loops are quickest.
        across = (j.swapaxes(1, 2) * nz + k).reshape(atoms, 1, ORDER**2)
        index = (batch.reshape(atoms, 1, 1) * nx + i).swapaxes(1, 2) * (ny * nz) + across
        plane = (v.swapaxes(1, 2) * w).reshape(atoms, 1, ORDER**2)
        shares = (charges.reshape(atoms, 1, 1) * u).swapaxes(1, 2) * plane
        density = added(shares.flatten(), index.flatten(), len(boxes) * nx * ny * nz)
        real, imaginary = _spectrum(density.reshape(-1, nx, ny, nz))

        products, factors = _tables(self.grid)
        reciprocal, volumes = reciprocal_cells(boxes)
        # The CPU's matmul keeps all digits.
        metric = (reciprocal @ reciprocal.swapaxes(1, 2)).reshape(-1, 9, 1)
        squares = (metric * mx.array(products)).sum(axis=1).reshape(real.shape)
        # A Gaussian of exp(-40) counts for nothing, and one that underflows is slow.
        squares = mx.minimum(squares, 40 * (self.alpha / math.pi) ** 2)
        influence = self.law.wave(squares, self.alpha) * mx.array(factors).reshape(real.shape[1:])
        each = (real * real + imaginary * imaginary) * influence
        fit = mx.vmap(lambda box: mx.array(nan_if_too_long(box, self.inverse_longest)))(boxes)
        total = each.flatten(2).sum(axis=2).sum(axis=1)
        return total * fit * self.wave_factor / volumes


def serving(settings: Settings, s: Structures) -> CoarseMesh:
    """For the boxes, or if they have no values, for those that the settings' own mesh serves."""
    alpha = settings.alpha
    limits: tuple[float, ...] = (0.0, 0.0, 0.0)
    if readable(s.boxes):
        lengths = np.linalg.norm(to_host(s.boxes), axis=2).max(axis=0)
    else:
        limits = settings.waves(s).inverse_longest
        lengths = 1 / (STRETCH * np.array(limits))
    # The mesh must hold the waves that count, and the splines' error goes as the eighth power of
    # the spacing. Both factors are measured, for a mesh error of about a third of the tolerance.
    decay = (math.pi * settings.reach / alpha) ** 2
    per_length = max(1.7 * settings.reach, 0.44 * alpha * math.exp(decay / 8))
    nx, ny, nz = (max(2 * math.ceil(per_length * length / 2), LEAST_SIDE) for length in lengths)
    return CoarseMesh(alpha, (nx, ny, nz), ORDER, settings.prefactor, limits)


@functools.lru_cache(maxsize=4)
def _tables(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """For each wave of the half spectrum, the nine products of its numbers, and its weight."""
    index = np.indices((*grid[:2], grid[2] // 2 + 1)).reshape(3, -1)
    waves = np.stack([frequencies(n, 1)[k] for n, k in zip(grid, index, strict=True)])
    moduli = np.prod([spline_moduli(n, ORDER)[k] for n, k in zip(grid, index, strict=True)], axis=0)
    counted = waves.any(axis=0) & (np.array(grid) != 2 * waves.T).all(axis=1)
    factors = counted * np.where(waves[2], 2, 1) / moduli
    waves[:, 0] = 1  # in place of the zero wave, which has no weight
    return (waves[:, None] * waves).reshape(9, -1).astype(np.float32), factors.astype(np.float32)


def _spectrum(meshes: mx.array) -> list[mx.array]:
    """The real and imaginary parts of each mesh's half spectrum.

    This and `_transposed` are each other's `mx.vjp`, at under half the cost of MLX's own.
    """

    def parts(meshes: mx.array) -> tuple[mx.array, mx.array]:
        spectrum = mx.fft.rfftn(mx.stop_gradient(meshes), axes=(1, 2, 3))
        return spectrum.real, spectrum.imag

    function: Any = mx.custom_function(parts)
    function.vjp(lambda _, given, __: _transposed(*given))
    return list(function(meshes))


def _transposed(real: mx.array, imaginary: mx.array) -> mx.array:
    _, nx, ny, half = real.shape
    # The inverse transform takes the mean, and counts each inner wave for its opposite too.
    scale = nx * ny * (half - 1) * mx.array([2.0, *[1.0] * (half - 2), 2.0])

    def meshes(*parts: mx.array) -> mx.array:
        interleaved = mx.stack([mx.stop_gradient(part) * scale for part in parts], axis=4)
        return mx.fft.irfftn(interleaved.flatten(3).view(mx.complex64), axes=(1, 2, 3))

    function: Any = mx.custom_function(meshes)
    function.vjp(lambda _, given, __: tuple(_spectrum(given)))
    found: mx.array = function(real, imaginary)
    return found
