"""Lennard-Jones and screened Coulomb forces in plain MLX, over exact pairs."""

import mlx.core as mx

from mlx_neighbor import NeighborList, PairSums

from .. import _simt
from ..system import MixedLennardJones, Nonbonded
from .frame import Frame, times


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
        self._list.update(frame.rows[: self._atoms, :3], frame.box)
        return self.sums(frame.rows, frame.box, *self._list.pairs)

    def sums(
        self, rows: mx.array, box: mx.array, i: mx.array, j: mx.array, shifts: mx.array
    ) -> PairSums:
        d = rows[j, :3] - rows[i, :3] + times(shifts.astype(mx.float32), box)
        r = mx.sqrt((d * d).sum(axis=1))

        def energies(r: mx.array) -> mx.array:
            coulomb = rows[i, 3] * rows[j, 3] * (1 - mx.erf(self._alpha * r)) / r
            return mx.stack([self._lennard_jones(i, j, r), coulomb, 0 * r], axis=1)

        slope = mx.grad(lambda r: energies(r).sum())(r)[:, None]
        push = mx.pad(d * slope / r[:, None], [(0, 0), (0, 1)])
        zeros = mx.zeros_like(rows)
        shares = zeros.at[i].add(mx.concatenate([energies(r), -slope * r[:, None]], axis=1))
        return PairSums(zeros.at[i].add(push).at[j].add(-push), zeros[:1], shares)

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
