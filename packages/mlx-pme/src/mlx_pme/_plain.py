"""Smooth particle mesh Ewald in plain MLX: the differentiable route, and the kernels' check.

Essmann et al., J. Chem. Phys. 103, 8577 (1995).
"""

import functools
import itertools
import math
from dataclasses import dataclass

import mlx.core as mx
import numpy as np
from numpy.polynomial import Polynomial
from numpy.typing import NDArray

from ._geometry import nan_if_too_long, parts, reciprocal_cell, strain_virial, times
from ._indexed import added
from ._laws import COULOMB, Law

Grid = tuple[int, int, int]

ORDERS = (4, 5, 6)
# The kernels index the padded mesh in 32 bits, and a few copies of it must fit in memory.
MAX_POINTS = 1 << 28


@functools.cache
def spline_coefficients(order: int) -> NDArray[np.float64]:
    """By power of t, the weights of `order` points for a charge `t` of a spacing past the first."""
    t, zero = Polynomial([0, 1]), Polynomial([0])
    weights = [Polynomial([1])]
    for degree in range(1, order):
        pairs = enumerate(itertools.pairwise([zero, *weights, zero]))
        weights = [((t + degree - k) * a + (k + 1 - t) * b) / degree for k, (a, b) in pairs]
    return np.stack([w.coef for w in weights], axis=1).astype(np.float64)


def spline_moduli(size: int, order: int) -> NDArray[np.float64]:
    """The spline's power at each frequency of an axis.

    An odd order has none at the Nyquist frequency. As in OpenMM, the neighbours' stands in.
    """
    moduli = np.abs(np.fft.fft(spline_coefficients(order)[0], size)) ** 2
    return np.where(moduli < 1e-7, (np.roll(moduli, 1) + np.roll(moduli, -1)) / 2, moduli)


@dataclass(frozen=True)
class Mesh:
    """What defines the reciprocal sum, apart from the box."""

    alpha: float
    grid: Grid
    order: int
    prefactor: float
    # For each box vector, one over the length beyond which the potential is NaN.
    inverse_longest: tuple[float, ...] = (0.0, 0.0, 0.0)
    law: Law = COULOMB

    @property
    def wave_factor(self) -> float:
        return self.prefactor * self.law.wave_factor(self.alpha)

    def spread(self, positions: mx.array, charges: mx.array, box: mx.array) -> mx.array:
        """The charge at each mesh point."""
        scaled = times(positions, reciprocal_cell(box)[0].T * mx.array(self.grid))
        index, shares = self._shares(scaled, charges)
        return added(shares.flatten(), index.flatten(), math.prod(self.grid)).reshape(self.grid)

    def splines(self, scaled: mx.array) -> tuple[mx.array, mx.array]:
        """From positions in mesh spacings, the (n, 3, order) points and weights along each axis."""
        sizes = mx.array(self.grid)
        cells = mx.stop_gradient(mx.floor(scaled))
        t = (scaled - cells)[:, :, None]
        coefficients = mx.array(spline_coefficients(self.order)[::-1].astype(np.float32))
        weights = functools.reduce(lambda total, c: total * t + c, coefficients)
        # The remainder is taken in integers, so that it is in range for NaN too.
        points = (cells.astype(mx.int32)[:, :, None] + mx.arange(self.order)) % sizes[:, None]
        return points, weights

    def _shares(self, scaled: mx.array, charges: mx.array) -> tuple[mx.array, mx.array]:
        """The points that each atom touches, and its shares."""
        (i, j, k), (u, v, w) = map(_on_own_axes, self.splines(scaled))
        index = (i * self.grid[1] + j) * self.grid[2] + k
        return index, charges.reshape(len(charges), 1, 1, 1) * u * v * w

    def influence(self, box: mx.array) -> mx.array:
        """The factor from the half spectrum of the charges to that of the potential."""
        reciprocal, volume = reciprocal_cell(box)
        shape = (self.grid[0], self.grid[1], self.grid[2] // 2 + 1)

        def table(axis: int, values: NDArray[np.float64]) -> mx.array:
            kept = values[: shape[axis]].astype(np.float32)
            return mx.array(kept).reshape([-1 if a == axis else 1 for a in range(3)])

        components = [parts(column) for column in parts(reciprocal.T.reshape(3, 3, 1, 1, 1))]

        def screened(nyquist: int) -> mx.array:
            m = [table(a, frequencies(n, nyquist)) for a, n in enumerate(self.grid)]
            x, y, z = (m[0] * a + m[1] * b + m[2] * c for a, b, c in components)
            square = x * x + y * y + z * z
            safe = mx.where(square > 0, square, 1)
            return mx.where(square > 0, self.law.wave(safe, self.alpha), 0)

        u, v, w = (table(a, 1 / spline_moduli(n, self.order)) for a, n in enumerate(self.grid))
        scale = nan_if_too_long(box, self.inverse_longest) * self.wave_factor / volume
        # A Nyquist frequency has either sign, and in a skewed cell the two differ in length.
        return (screened(1) + screened(-1)) * (scale.reshape(1, 1, 1) * u * v * w)

    def convolve(self, density: mx.array, box: mx.array) -> mx.array:
        """The potential at each mesh point."""
        spectrum = mx.fft.rfftn(density) * (self.influence(box) * density.size)
        return mx.fft.irfftn(spectrum, s=self.grid, axes=(0, 1, 2))

    def energy(self, positions: mx.array, charges: mx.array, box: mx.array) -> mx.array:
        return self.energy_of(self.spread(positions, charges, box), box)

    def energies(
        self, fractions: mx.array, charges: mx.array, boxes: mx.array, batch: mx.array
    ) -> mx.array:
        index, shares = self._shares(fractions * mx.array(self.grid), charges)
        points = math.prod(self.grid)
        index = index + points * batch.reshape(len(batch), 1, 1, 1)
        densities = added(shares.flatten(), index.flatten(), points * len(boxes))
        found: mx.array = mx.vmap(self.energy_of)(densities.reshape(-1, *self.grid), boxes)
        return found

    def energy_of(self, density: mx.array, box: mx.array) -> mx.array:
        """Half the sum of charge times potential, taken over the half spectrum."""
        nz = self.grid[2]
        if nz % 2:
            # For an odd length, MLX's `mx.jvp` of the real transform's gradient has the wrong
            # shape, and CUDA cannot compile the complex transform's gradient, which casts to real.
            # Padded to twice the length, the mesh has the same waves at every other place.
            padded = mx.concatenate([density, mx.zeros_like(density)], axis=2)
            spectrum = mx.fft.rfftn(padded)[:, :, ::2]
        else:
            spectrum = mx.fft.rfftn(density)
        real, imaginary = spectrum.real, spectrum.imag
        # A wave stands for its opposite too, unless that is in the half spectrum as well.
        share = np.where(2 * np.arange(nz // 2 + 1) % nz, 1, 0.5).astype(np.float32)
        each = (real * real + imaginary * imaginary) * self.influence(box)
        return (each.sum(axis=0).sum(axis=0) * mx.array(share)).sum()

    def virial_of(self, density: mx.array, box: mx.array) -> mx.array:
        """(3, 3). A strain leaves the charges on the mesh as they are."""
        return strain_virial(lambda deformation: self.energy_of(density, times(box, deformation)))


def _on_own_axes(values: mx.array) -> tuple[mx.array, mx.array, mx.array]:
    """The three parts of an (n, 3, order) array, to broadcast to (n, order, order, order)."""
    # Under `mx.vmap` over any axis but the first, MLX misplaces several new axes that `None` adds.
    n, _, order = values.shape
    x, y, z = mx.split(values, 3, axis=1)
    return x.reshape(n, order, 1, 1), y.reshape(n, 1, order, 1), z.reshape(n, 1, 1, order)


def frequencies(size: int, nyquist: int) -> NDArray[np.float64]:
    k = np.arange(size, dtype=np.float64)
    return np.where(2 * k == size, nyquist * k, np.where(2 * k < size, k, k - size))
