"""Lennard-Jones and screened Coulomb forces in plain MLX, over exact pairs."""

import mlx.core as mx

from mlx_neighbor import NeighborList, PairSums

from .. import _simt
from ..system import MixedLennardJones, Nonbonded
from .frame import Frame, times
from .pairs import IMPULSE_SHELL


class PlainPairs:
    """Has the methods of ScheduledPairs, but keeps a list of its own, and slots are atoms."""

    def __init__(self, nonbonded: Nonbonded, alpha: float) -> None:
        self._nonbonded, self._alpha = nonbonded, alpha
        self._atoms = len(nonbonded.charges)
        cutoff = nonbonded.cutoff
        self._list = NeighborList(
            cutoff, skin=cutoff / 5, exclusions=nonbonded.exclusions, half=True
        )

    def in_box(self, listed: None, box: mx.array) -> None:
        return None

    def places(self, listed: None) -> mx.array:
        return mx.zeros((0, 4))

    def pack(self, listed: None, frame: Frame, charges: mx.array) -> mx.array:
        return mx.pad(frame.positions + frame.corrections, [(0, -self._atoms % 8), (0, 0)])

    def to_atoms(self, listed: None, values: mx.array) -> mx.array:
        return values[: self._atoms]

    def evaluate(self, listed: None, frame: Frame, energy: bool) -> PairSums:
        return self.sums(frame.rows, frame.box, *self._pairs(frame))

    def impulse(self, listed: None, frame: Frame) -> PairSums:
        return self.sums(frame.rows, frame.box, *self._pairs(frame), impulse=True)

    def sums(
        self,
        rows: mx.array,
        box: mx.array,
        i: mx.array,
        j: mx.array,
        shifts: mx.array,
        impulse: bool = False,
    ) -> PairSums:
        """Over the given pairs. With `impulse`, the forces are those of cutoff_impulse.h."""
        d = rows[j, :3] - rows[i, :3] + times(shifts.astype(mx.float32), box)
        r, cutoff = mx.sqrt((d * d).sum(axis=1)), self._nonbonded.cutoff

        def energies(r: mx.array) -> mx.array:
            coulomb = rows[i, 3] * rows[j, 3] * (1 - mx.erf(self._alpha * r)) / r
            return mx.stack([self._lennard_jones(i, j, r), coulomb, 0 * r], axis=1)

        if impulse:
            shell = IMPULSE_SHELL * cutoff
            density = mx.where(cutoff - r < shell, (4 - 6 * (cutoff - r) / shell) / shell, 0)
            slope = -(energies(mx.full(r.shape, cutoff)).sum(axis=1) * density)[:, None]
            values = mx.zeros_like(d)
        else:
            slope, values = mx.grad(lambda r: energies(r).sum())(r)[:, None], energies(r)
        push = mx.pad(d * slope / r[:, None], [(0, 0), (0, 1)])
        zeros = mx.zeros_like(rows)
        shares = zeros.at[i].add(mx.concatenate([values, -slope * r[:, None]], axis=1))
        return PairSums(zeros.at[i].add(push).at[j].add(-push), zeros[:1], shares)

    def _pairs(self, frame: Frame) -> tuple[mx.array, mx.array, mx.array]:
        self._list.update(frame.rows[: self._atoms, :3], frame.box)
        pairs = self._list.pairs
        return pairs.i, pairs.j, pairs.shifts

    def _lennard_jones(self, i: mx.array, j: mx.array, r: mx.array) -> mx.array:
        lj, upload = self._nonbonded.lennard_jones, _simt.to_device
        if isinstance(lj, MixedLennardJones):
            sigma, epsilon = upload(lj.sigma), upload(lj.epsilon)
            s6 = ((sigma[i] + sigma[j]) / (2 * r)) ** 6
            energy = 4 * mx.sqrt(epsilon[i] * epsilon[j]) * s6 * (s6 - 1)
        else:
            types = mx.array(lj.types)
            c12, c6 = (upload(c)[types[i], types[j]] for c in (lj.c12, lj.c6))
            energy = c12 * r**-12 - c6 * r**-6
        switch, cutoff = self._nonbonded.switch, self._nonbonded.cutoff
        if switch is None:
            return energy
        x = mx.maximum((r - switch) / (cutoff - switch), 0)
        return energy * (1 - 10 * x**3 + 15 * x**4 - 6 * x**5)
