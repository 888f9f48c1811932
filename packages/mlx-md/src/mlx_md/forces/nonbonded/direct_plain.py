"""Lennard-Jones and screened Coulomb forces in plain MLX, over exact pairs."""

import mlx.core as mx

from mlx_neighbor import NeighborList

from ... import _simt
from ...system import MixedLennardJones, Nonbonded
from ..geometry import sum_of_outer, times
from ..interface import Contribution

# The shell in which pairs are taken to be crossing the cutoff, as a share of the cutoff. A wider
# one has less noise; with this one, the bias is under 1% of the impulse in a Lennard-Jones liquid.
IMPULSE_SHELL = 0.04


class PlainPairs:
    """Keeps a list of its own. `rows` have each atom's position and charge, and may be padded."""

    def __init__(self, nonbonded: Nonbonded, alpha: float) -> None:
        self._nonbonded, self._alpha = nonbonded, alpha
        cutoff = nonbonded.cutoff
        self._list = NeighborList(
            cutoff, skin=cutoff / 5, exclusions=nonbonded.exclusions, half=True
        )

    def evaluate(self, rows: mx.array, box: mx.array, virial: bool) -> Contribution:
        self._list.update(rows[: len(self._nonbonded.charges), :3], box)
        pairs = self._list.pairs
        return self.over_pairs(rows, box, pairs.i, pairs.j, pairs.shifts, virial)

    def over_pairs(
        self,
        rows: mx.array,
        box: mx.array,
        i: mx.array,
        j: mx.array,
        shifts: mx.array,
        virial: bool,
    ) -> Contribution:
        """With `virial`, the forces have the impulse of cutoff_impulse.h."""
        d = rows[j, :3] - rows[i, :3] + times(shifts.astype(mx.float32), box)
        r, cutoff = mx.sqrt((d * d).sum(axis=1)), self._nonbonded.cutoff

        def energies(r: mx.array) -> mx.array:
            coulomb = rows[i, 3] * rows[j, 3] * (1 - mx.erf(self._alpha * r)) / r
            return mx.stack([self._lennard_jones(i, j, r), coulomb], axis=1)

        slope = mx.grad(lambda r: energies(r).sum())(r)
        if virial:
            shell = IMPULSE_SHELL * cutoff
            density = mx.where(cutoff - r < shell, (4 - 6 * (cutoff - r) / shell) / shell, 0)
            slope = slope - energies(mx.full(r.shape, cutoff)).sum(axis=1) * density
        on_i = d * (slope / r)[:, None]
        forces = mx.zeros((len(rows), 3)).at[i].add(on_i).at[j].add(-on_i)
        shares = mx.zeros((len(rows), 2)).at[i].add(energies(r))
        return Contribution(forces, shares, -sum_of_outer(d, on_i) if virial else None)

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
