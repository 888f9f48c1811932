"""The reciprocal part of a plain Ewald sum, over the wave vectors that OpenMM takes."""

import math
from pathlib import Path

import mlx.core as mx
import numpy as np

from ... import _simt
from ..._simt.route import Comparison
from ...model.arrays import Floats
from ...system import Nonbonded
from ..geometry import inverse, sum_of_outer, times, volume
from ..transfer import rows_of

# Of atoms times wave vectors, which a step's time is proportional to.
MOST_WORK = 10**10
# The plain route takes so many of those at a time.
PLAIN_WORK = 2**22

_FACTORS, _FORCES = (
    _simt.Kernel(Path(__file__).parent / name) for name in ("structure_factors.h", "wave_forces.h")
)


class EwaldSum:
    """As `libraries.LongRange`. Along each box vector, a wave's index is under that of `grid`."""

    def __init__(self, alpha: float, grid: tuple[int, int, int], kernels: bool) -> None:
        self.alpha, self.grid = alpha, grid
        self.route = "kernels" if kernels else "plain"
        every = np.indices([2 * size - 1 for size in grid]).reshape(3, -1).T + 1 - grid
        # Of each wave and its opposite, one is enough.
        self._indices = rows_of(every[len(every) // 2 + 1 :].astype(np.float64))
        self._damping = (math.pi / alpha) ** 2

    @classmethod
    def of(cls, nonbonded: Nonbonded, box: Floats) -> "EwaldSum":
        """With the scheme's alpha and grid, or else with those for its tolerance."""
        tolerance = nonbonded.ewald_tolerance
        alpha = nonbonded.alpha or math.sqrt(-math.log(2 * tolerance)) / nonbonded.cutoff
        a, b, c = nonbonded.grid or (
            _enough_waves(alpha * edge, tolerance) for edge in np.linalg.norm(box, axis=1)
        )
        waves, atoms = (2 * a - 1) * (2 * b - 1) * (2 * c - 1) // 2, len(nonbonded.charges)
        if not 0 < waves <= MOST_WORK / max(atoms, 1000):
            raise ValueError(
                f"a plain Ewald sum of {atoms:,} atoms cannot have {waves:,} wave vectors: the "
                f"limit is {MOST_WORK // max(atoms, 1000):,}. Use PME"
            )
        return cls(alpha, (a, b, c), ROUTE.use_kernels())

    def mesh(self, rows: mx.array, box: mx.array) -> mx.array:
        return self._sums(rows, box)[0]

    def mesh_virial(self, rows: mx.array, box: mx.array) -> tuple[mx.array, mx.array]:
        result, waves = self._sums(rows, box)
        vectors, energies = waves[:, :3], waves[:, 3:]
        softening = 2 * (1 / mx.square(vectors).sum(axis=1, keepdims=True) + self._damping)
        virial = energies.sum() * mx.eye(3) - sum_of_outer(vectors * softening * energies, vectors)
        return result, virial

    def constant_energy(self, charges: Floats, volume: float) -> float:
        background = math.pi / (2 * volume * self.alpha**2) * charges.sum() ** 2
        return -float(self.alpha / math.sqrt(math.pi) * charges @ charges + background)

    def _sums(self, rows: mx.array, box: mx.array) -> tuple[mx.array, mx.array]:
        """The rows of `mesh`, and for each wave its vector over 2 pi and its energy."""
        if self.route == "plain":
            count = max(PLAIN_WORK // len(rows), 1)
            starts = range(0, len(self._indices), count)
            parts = [self._plain(rows, box, self._indices[k : k + count]) for k in starts]
            results, waves = zip(*parts, strict=True)
            return sum(results[1:], results[0]), mx.concatenate(list(waves))
        count = len(self._indices)
        (table,) = _FACTORS(
            count,
            rows=rows,
            box=box,
            indices=self._indices,
            waves=(count, 8),
            count=len(rows),
            damping=self._damping,
        )
        (result,) = _FORCES(len(rows), rows=rows, waves=table, result=rows.shape, count=count)
        return result, table[:, :4]

    def _plain(self, rows: mx.array, box: mx.array, indices: mx.array) -> tuple[mx.array, mx.array]:
        waves, charges = times(indices, inverse(box).T), rows[:, 3:]
        squares = mx.square(waves).sum(axis=1)
        weights = mx.exp(-self._damping * squares) / (math.pi * volume(box) * squares)
        turns = times(rows, waves.T)
        angles = 2 * math.pi * (turns - mx.round(turns))
        cosines, sines = charges * mx.cos(angles), charges * mx.sin(angles)
        c, s = cosines.sum(axis=0), sines.sum(axis=0)
        pulls = 4 * math.pi * weights * (c * sines - s * cosines)
        columns = [pulls * waves[:, 0], pulls * waves[:, 1], pulls * waves[:, 2]]
        columns.append(weights * (c * cosines + s * sines))
        result = mx.stack([column.sum(axis=1) for column in columns], axis=1)
        mx.eval(result)  # which frees the arrays that have a number for each atom and wave
        return result, mx.concatenate([waves, (weights * (c * c + s * s))[:, None]], axis=1)


def _enough_waves(width: float, tolerance: float) -> int:
    """For an edge of `width` / alpha, by the estimate of the error in OpenMM's theory guide."""

    def error(count: int) -> float:
        return 0.05 * math.sqrt(width) * count * math.exp(-((math.pi * count / width) ** 2))

    count = 10
    while error(count) > tolerance:
        count += 1
    while count > 1 and error(count - 1) < tolerance:
        count -= 1
    return count | 1


def compare() -> Comparison:
    random = np.random.default_rng(0)
    box = _simt.to_device([[2.0, 0, 0], [0.3, 2.2, 0], [-0.4, 0.5, 1.8]])
    rows = rows_of(random.uniform(-1, 3, (50, 3)), random.normal(size=50))
    fused = EwaldSum(3.0, (4, 5, 3), kernels=True).mesh_virial(rows, box)
    with mx.stream(mx.cpu):
        plain = EwaldSum(3.0, (4, 5, 3), kernels=False).mesh_virial(rows, box)
        mx.eval(plain)
    names = "Ewald sum", "Ewald sum's virial"
    return {
        n: (_simt.disagreement(*both), 5e-5) for n, *both in zip(names, fused, plain, strict=True)
    }


ROUTE = _simt.Route("mlx-md", compare)
