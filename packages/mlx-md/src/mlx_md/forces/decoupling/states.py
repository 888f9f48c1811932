"""The energy of one configuration in every alchemical state, for about the cost of one step.

Only the decoupled atoms' interactions differ between states. Their Coulomb energy is a quadratic
in its lambda, whose coefficients one mesh gives, and their soft cores take a loop over the states.
"""

import functools
from pathlib import Path

import mlx.core as mx
import numpy as np

from ... import _simt
from ...system import Nonbonded, find_molecules
from ...system.decoupling import tail_of_solute
from ..geometry import inverse, times, volume
from ..nonbonded.pair_function import Splitting, parameters_and_table, source_of
from .mesh import PROBE, DecoupledMesh
from .soft_core import SOURCE, SoftPairs, coupled, marked_wells


class SoluteEnergies:
    def __init__(
        self, nonbonded: Nonbonded, splitting: Splitting, periodic: bool, kernels: bool
    ) -> None:
        self._nonbonded, self._splitting = nonbonded, splitting
        self._periodic, self._kernels = periodic, kernels
        self.tail = tail_of_solute(nonbonded)
        wells, table = marked_wells(nonbonded), parameters_and_table(nonbonded)[1]
        # All pairs within a decoupled molecule are excluded, so those tell the molecules apart.
        molecules = find_molecules(len(wells), [nonbonded.exclusions])
        self._tables = {  # a kernel reads at least eight numbers
            "wells": _simt.to_device(np.pad(wells, [(0, 4), (0, 0)])),
            "table": _simt.to_device(np.zeros(8) if table is None else table),
            "molecules": _simt.to_device(np.pad(molecules, (0, 8)), np.int32),
            "solute": _simt.to_device(np.pad(nonbonded.decoupled, (0, 8)), np.int32),
        }

    def __call__(
        self, near_box: mx.array, box: mx.array, lambdas: mx.array, mesh: DecoupledMesh | None
    ) -> mx.array:
        """(states, 4): the energy less the decoupled state's, and its two derivatives, in kJ/mol.

        `lambdas` is (states, 4), and starts with those of Coulomb and Lennard-Jones. Without the
        `mesh`, these are of the pair force alone, and so lack the correction of excluded pairs.
        """
        shares = mesh.probed(near_box, box) if mesh else near_box
        if not self._kernels:
            return self._plain(near_box, box, lambdas, mesh, shares[:, 3])
        atoms, (linear, square) = len(near_box), mesh.background if mesh else (0.0, 0.0)
        spans = -(-atoms // _simt.lanes())
        (energies,) = _kernel(source_of(self._nonbonded, self._splitting), self._periodic)(
            len(lambdas) * spans,
            **self._tables,
            positions=near_box,
            mesh=shares,
            box=box,
            lambdas=lambdas,
            energies=lambdas.shape,
            atoms=atoms,
            solute_atoms=len(self._nonbonded.decoupled),
            spans=spans,
            alpha=self._splitting.alpha if mesh else 0,
            per_probe=1 / PROBE if mesh else 0,
            tail=self.tail.constant,
            tail_by_volume=self.tail.coefficient,
            linear_background=linear,
            square_background=square,
        )
        return energies

    def _plain(
        self,
        near_box: mx.array,
        box: mx.array,
        lambdas: mx.array,
        mesh: DecoupledMesh | None,
        shares: mx.array,
    ) -> mx.array:
        solute, pairs = self._nonbonded.decoupled, SoftPairs(self._nonbonded, self._splitting)
        i, j = (mx.array(each.ravel()) for each in np.meshgrid(solute, np.arange(len(near_box))))
        wells, molecules = self._tables["wells"], self._tables["molecules"]
        marked, apart = wells[: len(near_box), 0] < 0, molecules[i] != molecules[j]
        d, charges = near_box[j, :3] - near_box[i, :3], near_box[:, 3]
        if self._periodic:
            d = d - apart[:, None] * times(mx.round(times(d, inverse(box))), box)
        r = mx.maximum(mx.sqrt((d * d).sum(axis=1)), 1e-6)
        meets = mx.logical_and(apart, r < self._nonbonded.cutoff)
        weights = mx.where(marked[j], 0.5, 1)
        per_volume = 1 / volume(box) if self._periodic else 0.0

        def energy(state: mx.array) -> mx.array:
            coulomb, lennard_jones = state[0], state[1]
            each = coupled(charges, wells[: len(charges)], coulomb, lennard_jones)
            total = (meets * weights * pairs.energies(*each, i, j, mx.where(meets, r, 1)).T).sum()
            total += lennard_jones * (self.tail.constant + self.tail.coefficient * per_volume)
            if mesh:
                screened = charges[i] * charges[j] * mx.erf(self._splitting.alpha * r) / r
                linear = 2 / PROBE * (shares * ~marked).sum() + mesh.background[0] * per_volume
                square = (shares * marked).sum() + mesh.background[1] * per_volume
                square += mesh.self_energy - (screened * (~apart & (i != j))).sum() / 2
                total += coulomb * (linear + coulomb * square)
            return total

        results = (mx.value_and_grad(energy)(state) for state in lambdas)
        return mx.stack([mx.concatenate([value[None], slopes[:3]]) for value, slopes in results])


@functools.cache
def _kernel(definitions: str, periodic: bool) -> _simt.Kernel:
    return _simt.Kernel(
        Path(__file__).parent / "solute_energies.h",
        defines={"PERIODIC": int(periodic)},
        fragments={"pair": definitions + SOURCE},
        members=1,
    )
