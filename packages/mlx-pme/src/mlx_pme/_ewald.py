"""The plain Ewald sum: Ewald, Ann. Phys. 369, 253 (1921)."""

import functools
import math
from collections.abc import Sequence
from typing import Self

import mlx.core as mx
import numpy as np

from . import _inputs
from ._geometry import long_sum, nan_if_too_long, parts, reciprocal_cell, repeated, times
from ._indexed import added
from ._inputs import Floats, Values
from ._lattice import half_space
from ._plan import Plan, most_of
from ._reciprocal import ReciprocalSum
from ._sum import EwaldSum

# Of atoms times wave vectors. Several float32 arrays of this size are alive at once.
MAX_TERMS = 100_000_000
MAX_WAVES = 2_000_000


class WaveVectorSum(ReciprocalSum):
    def __init__(self, alpha: float, kmax: Floats, prefactor: float) -> None:
        self._alpha, self._kmax, self._prefactor = alpha, kmax, prefactor
        if 2 * math.pi / 3 * kmax.prod() > MAX_WAVES:
            raise ValueError(
                f"kmax {tuple(kmax.tolist())} gives over {MAX_WAVES:,} wave vectors; use PME"
            )
        waves = half_space(kmax.astype(np.int64))  # k and -k give the same
        inside = ((waves / kmax) ** 2).sum(axis=1) <= 1 + 1e-12
        self._waves = mx.array(waves[inside].astype(np.float32))

    @property
    def highest_waves(self) -> Floats:
        return self._kmax

    def energy(self, positions: mx.array, charges: mx.array, box: mx.array) -> mx.array:
        real, imaginary = self._terms(times(positions, reciprocal_cell(box)[0].T), charges)
        return self._energy_of(long_sum(real), long_sum(imaginary), box)

    def energies(
        self, fractions: mx.array, charges: mx.array, boxes: mx.array, batch: mx.array
    ) -> mx.array:
        real, imaginary = (
            long_sum(each)[None] if len(boxes) == 1 else added(each, batch, len(boxes))
            for each in self._terms(fractions, charges)
        )
        found: mx.array = mx.vmap(self._energy_of)(real, imaginary, boxes)
        return found

    def _terms(self, fractions: mx.array, charges: mx.array) -> list[mx.array]:
        """The real and the imaginary (atoms, waves) terms of the structure factor."""
        waves, count = self._waves, len(self._waves)
        if len(fractions) * count > MAX_TERMS:
            raise ValueError(
                f"{len(fractions):,} atoms and {count:,} wave vectors are over plain "
                f"Ewald's limit of {MAX_TERMS:,} terms; use PME"
            )
        # Arrays are (waves, atoms). A derivative sums over the waves, which takes `repeated`.
        x, y, z = (repeated(along, count) for along in parts(fractions.T))
        turns = waves[:, :1] * x + waves[:, 1:2] * y + waves[:, 2:] * z
        phases = 2 * math.pi * (turns - mx.stop_gradient(mx.round(turns)))
        each = repeated(charges, count)
        return [(each * f(phases)).T for f in (mx.cos, mx.sin)]

    def _energy_of(self, real: mx.array, imaginary: mx.array, box: mx.array) -> mx.array:
        reciprocal, volume = reciprocal_cell(box)
        vectors = (self._waves[:, :, None] * repeated(reciprocal, len(self._waves))).sum(axis=1)
        squares = mx.square(vectors).sum(axis=1)
        weights = mx.exp(-((math.pi / self._alpha) ** 2) * squares) / squares
        total = long_sum(weights * (real * real + imaginary * imaginary))
        total *= nan_if_too_long(box, self.inverse_longest)
        return self._prefactor / math.pi * total / volume


class Ewald(EwaldSum):
    """Coulomb's law in a periodic box, by a sum over wave vectors: a slow reference for `PME`.

    Args:
        alpha: The splitting parameter, an inverse length: the direct sum is of erfc(alpha r) / r.
            About 3 / cutoff is usual.
        kmax: The highest wave number, for all box vectors or for each. The sum takes the integer
            wave vectors k with sum((k / kmax)^2) <= 1.
        cutoff: The distance at which the direct sum ends.
        prefactor: Coulomb's constant, which sets the units: 138.935458 for kJ/mol, nm and e, or
            14.399645 for eV, angstrom and e.
        slab: Whether the system repeats only along the first two box vectors.
    """

    def __init__(
        self,
        alpha: float,
        kmax: float | Sequence[float],
        cutoff: float,
        prefactor: float = 1.0,
        *,
        slab: bool = False,
    ) -> None:
        super().__init__(alpha, cutoff, prefactor, slab)
        limits = _inputs.on_host("kmax", kmax).astype(np.float64)
        if limits.shape not in ((), (3,)) or not (limits >= 1).all():
            raise ValueError(f"kmax must be one or three numbers of at least 1, not {kmax!r}")
        self._kmax = np.broadcast_to(limits, 3)
        self._reciprocal = self._resized(self._kmax)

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

        Args:
            box: Three lengths, or the (3, 3) box vectors as rows, in any unit of length. Or the
                (structures, 3, 3) boxes of a data set, or None if all is in open space.
            cutoff: The distance at which the direct sum ends, in that unit.
            tolerance: The RMS force error over the RMS force, from 1e-6 to 0.1.
            prefactor: Coulomb's constant, which sets the units: 138.935458 for kJ/mol, nm and e, or
                14.399645 for eV, angstrom and e.
            slab: Whether the system repeats only along the first two box vectors.

        Returns:
            An object that keeps to the tolerance: a later call with a larger box takes more waves.
        """
        cells = _inputs.planned_boxes(box, cutoff)
        decay = -math.log(_inputs.tolerance(tolerance) / 4)
        alpha = math.sqrt(decay) / _inputs.positive("cutoff", cutoff)
        rule = functools.partial(_kmax, alpha=alpha, decay=decay)
        ewald = cls(alpha, most_of(rule, cells).tolist(), cutoff, prefactor, slab=slab)
        ewald._keep_to(Plan.made(rule, cells, ewald.kmax))
        return ewald

    @property
    def kmax(self) -> tuple[float, ...]:
        """The highest wave number along each box vector."""
        return tuple(self._kmax.tolist())

    def _resized(self, sizes: Floats) -> WaveVectorSum:
        return WaveVectorSum(self._alpha, sizes, self._prefactor)

    def __repr__(self) -> str:
        return f"Ewald(alpha={self.alpha:g}, kmax={self.kmax}, cutoff={self.cutoff:g})"


def _kmax(cell: Floats, alpha: float, decay: float) -> Floats:
    lengths = np.linalg.norm(cell, axis=1)
    # In a skewed cell, the limits must grow by this to take in a whole sphere of wave vectors.
    skew = np.linalg.norm(cell / lengths[:, None], ord=2)
    kmax: Floats = np.maximum(alpha * math.sqrt(decay + 2) / math.pi * skew * lengths, 1)
    return kmax
