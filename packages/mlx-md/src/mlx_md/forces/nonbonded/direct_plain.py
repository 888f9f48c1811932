"""Lennard-Jones and short-range Coulomb forces in plain MLX, over exact pairs."""

import math

import mlx.core as mx
import numpy as np

from mlx_neighbor import NeighborList

from ... import _simt
from ...model.arrays import pair_keys
from ...model.lennard_jones import mesh_coefficients
from ...system import MixedLennardJones, Nonbonded
from ..geometry import sum_of_outer, times
from ..interface import Contribution
from .pair_function import IMPULSE_SHELL, Splitting
from .screening import dispersion_on_mesh

# Each pair's two atoms, and the vector that takes the second to its image.
Listed = tuple[mx.array, mx.array, mx.array]


class PlainPairs:
    """Keeps a list of its own. `rows` have each atom's position and charge, and may be padded."""

    def __init__(self, nonbonded: Nonbonded, splitting: Splitting) -> None:
        self._nonbonded, self._splitting = nonbonded, splitting
        cutoff, exclusions = nonbonded.cutoff, nonbonded.exclusions
        self.fixed: Listed | None = None  # if set, there is no search
        if nonbonded.has_cutoff:
            self._list = NeighborList(cutoff, skin=cutoff / 5, exclusions=exclusions, half=True)
        else:
            pairs = np.transpose(np.triu_indices(len(nonbonded.charges), 1)).astype(np.int32)
            kept = pairs[~np.isin(pair_keys(pairs), pair_keys(exclusions))]
            i, j = (_simt.to_device(column, np.int32) for column in kept.T)
            self.fixed = i, j, mx.array(0.0)

    def pairs(self, rows: mx.array, box: mx.array | None) -> Listed:
        if self.fixed:
            return self.fixed
        self._list.update(rows[: len(self._nonbonded.charges), :3], box)
        pairs = self._list.pairs
        offsets = mx.array(0.0) if box is None else times(pairs.shifts.astype(mx.float32), box)
        return pairs.i, pairs.j, offsets

    def over_pairs(
        self, rows: mx.array, wells: mx.array, pairs: Listed, virial: bool
    ) -> Contribution:
        """`wells` has each atom's a and b of nonbonded.h. With `virial`, the forces have the
        impulse of cutoff_impulse.h."""
        i, j, offsets = pairs
        d = rows[j, :3] - rows[i, :3] + offsets
        r, nonbonded = mx.sqrt((d * d).sum(axis=1)), self._nonbonded

        def energies(r: mx.array) -> mx.array:
            return self.energies(rows[:, 3], wells, i, j, r)

        slope = mx.grad(lambda r: energies(r).sum())(r)
        if virial:
            for column, cutoff in enumerate([nonbonded.modifier.cutoff, nonbonded.cutoff]):
                shell = IMPULSE_SHELL * cutoff
                depth = (cutoff - r) / shell
                density = mx.where((depth >= 0) & (depth < 1), (4 - 6 * depth) / shell, 0)
                slope = slope - energies(mx.full(r.shape, cutoff))[:, column] * density
        on_i = d * (slope / r)[:, None]
        forces = mx.zeros((len(rows), 3)).at[i].add(on_i).at[j].add(-on_i)
        shares = mx.zeros((len(rows), 2)).at[i].add(energies(r))
        return Contribution(forces, shares, -sum_of_outer(d, on_i) if virial else None)

    def energies(
        self, charges: mx.array, wells: mx.array, i: mx.array, j: mx.array, r: mx.array
    ) -> mx.array:
        """(pairs, 2) Lennard-Jones and Coulomb, for pairs at distances within the cutoff."""
        coulomb = charges[i] * charges[j] * self._coulomb(r)
        return mx.stack([self._lennard_jones(wells, i, j, r), coulomb], axis=1)

    def _coulomb(self, r: mx.array) -> mx.array:
        """The energy of two unit charges."""
        nonbonded, alpha = self._nonbonded, self._splitting.alpha
        if not nonbonded.has_cutoff:
            return 1 / r
        if nonbonded.electrostatics == "reaction-field":
            k, c = nonbonded.reaction_field
            return 1 / r + k * r * r - c
        shift = nonbonded.coulomb_shift * math.erfc(alpha * nonbonded.cutoff) / nonbonded.cutoff
        return (1 - mx.erf(alpha * r)) / r - shift

    def _lennard_jones(self, wells: mx.array, i: mx.array, j: mx.array, r: mx.array) -> mx.array:
        lj, upload = self._nonbonded.lennard_jones, _simt.to_device
        kind, _, cutoff = self._nonbonded.modifier
        if isinstance(lj, MixedLennardJones):
            sigma6 = (wells[i, 0] + wells[j, 0]) ** 6
            c6 = wells[i, 1] * wells[j, 1] / 12 * sigma6
            coefficients = {12: c6 * sigma6, 6: -c6}
        else:
            types = mx.array(lj.types)
            tables = {12: lj.c12, 6: -lj.c6} | ({} if lj.c4 is None else {4: -lj.c4})
            coefficients = {n: upload(table)[types[i], types[j]] for n, table in tables.items()}
        energy = mx.zeros_like(r)
        for n, coefficient in coefficients.items():
            energy = energy + coefficient * self._power(n, r)
        if self._nonbonded.lj_pme:
            roots, alpha = upload(mesh_coefficients(lj)), self._splitting.lj_alpha
            shift = dispersion_on_mesh(mx.array(cutoff**2), alpha) if kind == "shift" else 0
            energy = energy + roots[i] * roots[j] * (dispersion_on_mesh(r * r, alpha) - shift)
        return mx.where(r > cutoff, 0, energy) if cutoff < self._nonbonded.cutoff else energy

    def _power(self, n: int, r: mx.array) -> mx.array:
        """What the modifier makes of r^-n."""
        modifier = self._nonbonded.modifier
        inner = r**-n - modifier.shift(n)
        if self._nonbonded.switch is None:
            return inner
        return mx.where(r < modifier.start, inner, modifier.switched(n, r))
