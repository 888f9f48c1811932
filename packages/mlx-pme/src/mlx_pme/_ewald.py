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
from ._sum import EwaldSum

# Of atoms times wave vectors. Several float32 arrays of this size are alive at once.
MAX_TERMS = 100_000_000
MAX_WAVES = 2_000_000


class Ewald(EwaldSum):
    """A sum over wave vectors, with no mesh: slow, and a reference for `PME`.

    It takes the integer wave vectors k with sum((k / kmax)^2) <= 1. `kmax` is one number, or one
    for each box vector. The other parameters are those of `PME`.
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
        self._kmax = limits = np.broadcast_to(limits, 3)
        if 2 * math.pi / 3 * limits.prod() > MAX_WAVES:
            raise ValueError(f"kmax {self.kmax} gives over {MAX_WAVES:,} wave vectors; use PME")
        waves = half_space(limits.astype(np.int64))  # k and -k give the same
        inside = ((waves / limits) ** 2).sum(axis=1) <= 1 + 1e-12
        self._waves = mx.array(waves[inside].astype(np.float32))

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
        """Parameters for a relative RMS force error of `tolerance`, as for `PME`."""
        cell = _inputs.box(box)
        decay = -math.log(_inputs.tolerance(tolerance) / 4)
        alpha = math.sqrt(decay) / _inputs.positive("cutoff", cutoff)
        rule = functools.partial(_kmax, alpha=alpha, decay=decay)
        ewald = cls(alpha, rule(cell).tolist(), cutoff, prefactor, slab=slab)
        ewald._plan = Plan.made(rule, cell, ewald.kmax)
        return ewald

    @property
    def kmax(self) -> tuple[float, ...]:
        """The highest wave number along each box vector."""
        return tuple(self._kmax.tolist())

    def _highest_waves(self) -> Floats:
        return self._kmax

    def _resized(self, sizes: Floats) -> "Ewald":
        return Ewald(self.alpha, sizes.tolist(), self.cutoff, self.prefactor)

    def _wave_energy(self, positions: mx.array, charges: mx.array, box: mx.array) -> mx.array:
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
        total *= nan_if_too_long(box, self._inverse_longest())
        return self._prefactor / math.pi * total / volume

    def __repr__(self) -> str:
        return f"Ewald(alpha={self.alpha:g}, kmax={self.kmax}, cutoff={self.cutoff:g})"


def _kmax(cell: Floats, alpha: float, decay: float) -> Floats:
    lengths = np.linalg.norm(cell, axis=1)
    # In a skewed cell, the limits must grow by this to take in a whole sphere of wave vectors.
    skew = np.linalg.norm(cell / lengths[:, None], ord=2)
    kmax: Floats = np.maximum(alpha * math.sqrt(decay + 2) / math.pi * skew * lengths, 1)
    return kmax
