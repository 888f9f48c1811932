"""The plain Ewald sum: Ewald, Ann. Phys. 369, 253 (1921)."""

import functools
import math
from collections.abc import Sequence
from typing import Self

import mlx.core as mx
import numpy as np

from . import _inputs
from ._geometry import long_sum, nan_if_too_long, parts, reciprocal_cell, repeated
from ._inputs import Floats, Values
from ._lattice import half_space
from ._plan import Plan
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
        if len(positions) * len(self._waves) > MAX_TERMS:
            raise ValueError(
                f"{len(positions):,} atoms and {len(self._waves):,} wave vectors are over plain "
                f"Ewald's limit of {MAX_TERMS:,} terms; use PME"
            )
        reciprocal, volume = reciprocal_cell(box)
        waves, count = self._waves, len(self._waves)
        # Arrays are (waves, atoms). A derivative sums over the waves, which takes `repeated`.
        x, y, z = (
            repeated((positions * vector).sum(axis=1), count) for vector in parts(reciprocal)
        )
        turns = waves[:, :1] * x + waves[:, 1:2] * y + waves[:, 2:] * z
        phases = 2 * math.pi * (turns - mx.stop_gradient(mx.round(turns)))
        each = repeated(charges, count)
        real, imaginary = (long_sum((each * f(phases)).T) for f in (mx.cos, mx.sin))
        vectors = (waves[:, :, None] * repeated(reciprocal, count)).sum(axis=1)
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
        box: Values,
        cutoff: float,
        tolerance: float = 5e-4,
        prefactor: float = 1.0,
        *,
        slab: bool = False,
    ) -> Self:
        """Choose the parameters that give an accuracy, in a liquid.

        Args:
            box: Three lengths, or the (3, 3) box vectors as rows, in any unit of length.
            cutoff: The distance at which the direct sum ends, in that unit.
            tolerance: The RMS force error over the RMS force, from 1e-6 to 0.1.
            prefactor: Coulomb's constant, which sets the units: 138.935458 for kJ/mol, nm and e, or
                14.399645 for eV, angstrom and e.
            slab: Whether the system repeats only along the first two box vectors.

        Returns:
            An object that keeps to the tolerance: a later call with a larger box takes more waves.
        """
        cell = _inputs.box(box)
        decay = -math.log(_inputs.tolerance(tolerance) / 4)
        alpha = math.sqrt(decay) / _inputs.positive("cutoff", cutoff)
        rule = functools.partial(_kmax, alpha=alpha, decay=decay)
        ewald = cls(alpha, rule(cell).tolist(), cutoff, prefactor, slab=slab)
        ewald._keep_to(Plan.made(rule, cell, ewald.kmax))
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
