"""The long-range parts of the Ewald sums, for the charges and for LJ-PME."""

from collections.abc import Callable
from typing import Any, cast

import mlx.core as mx
import numpy as np

from mlx_neighbor import Schedule

from ... import _simt
from ...model.arrays import Floats
from ...model.lennard_jones import mesh_coefficients
from ...system import System
from ..force_field import scaled_charges
from ..interface import Configuration, Contribution, Term, Wanted
from ..libraries import Libraries, LongRange, dispersion_mesh
from ..transfer import as_numpy
from .pair_function import Splitting
from .scheme_force import SchemeForce

# The mesh is planned again once an edge has grown by this factor, or the volume has shrunk by this.
LONGER, SMALLER = 1.05, 0.75
# That is looked at only now and then. With an edge this much longer, it cannot wait.
TOO_LONG = 1.15

Grid = tuple[int, int, int]


class Mesh(SchemeForce):
    """One group for both meshes, so that an integrator which names it leaves out neither.

    `admit` is given each grid that is planned, and may refuse it. A system with a reaction field
    has no `long_range`, and needs this force only for LJ-PME.
    """

    name = "mesh"
    conserves_momentum = by_slot = merges = True  # to the mesh's accuracy

    def __init__(
        self, system: System, box: Floats, libraries: Libraries, admit: Callable[[Grid], None]
    ) -> None:
        assert system.nonbonded is not None
        self._system, self._nonbonded = system, system.nonbonded
        self._libraries, self._admit = libraries, admit
        self.restore(box.tolist())
        self._terms = {}
        if self.long_range is not None:
            self._terms["coulomb_reciprocal"] = constant_term(
                3, self.long_range, scaled_charges(system)
            )
        if self.dispersion is not None:
            roots = mesh_coefficients(system.nonbonded.lennard_jones)
            self._terms["lj_reciprocal"] = constant_term(
                0 if self._terms else 3, self.dispersion, roots
            )
            self._roots = _simt.to_device(roots[:, None])

    @property
    def splitting(self) -> Splitting:
        return Splitting(*(0.0 if each is None else each.alpha for each in self._solvers))

    @property
    def route(self) -> str:
        routes = {getattr(solver, "route", "kernels") for solver in self._solvers}
        return "kernels" if routes == {"kernels"} else "plain"

    def prepare(self, schedule: Schedule) -> Any:
        if self.dispersion is None:
            return None
        # Padding repeats the last atom's value, and must put nothing on the mesh.
        return mx.where(schedule.atoms[:, None] < 0, 0, schedule.pack_values(self._roots))

    def evaluate(self, at: Configuration, wanted: Wanted) -> Contribution:
        return self._sums(at, at.lists.prepared.get(self.name), wanted)

    def _sums(self, at: Configuration, roots: mx.array | None, wanted: Wanted) -> Contribution:
        """The last column of `forces` is the Coulomb energy's, if there is no LJ-PME."""
        if self.dispersion is None:
            assert self.long_range is not None
            return _on_mesh(self.long_range, at.by_slot, at, wanted)
        if roots is None:
            roots = mx.pad(self._roots, [(0, len(at.by_slot) - len(self._roots)), (0, 0)])
        rows = mx.where(mx.array([True, True, True, False]), at.by_slot, roots)
        dispersion = _on_mesh(self.dispersion, rows, at, wanted)
        if self.long_range is None:
            return dispersion
        coulomb = _on_mesh(self.long_range, at.by_slot, at, wanted)
        energies = virial = None
        if wanted.energies:
            first = mx.array([True, False, False, False])
            energies = mx.where(first, dispersion.forces[:, 3:], coulomb.forces)
        if coulomb.virial is not None and dispersion.virial is not None:
            virial = coulomb.virial + dispersion.virial
        return Contribution(coulomb.forces + dispersion.forces, energies, virial)

    def suits(self, edges: Floats) -> bool:
        return bool((edges < TOO_LONG * self._edges).all())

    def follow_box(self, box: Floats) -> bool:
        change = np.linalg.norm(box, axis=1) / self._edges
        if change.max() < LONGER and change.prod() > SMALLER:
            return False
        self.restore(box.tolist())
        return True

    def saved(self) -> Any:
        return self._box.tolist()

    def restore(self, saved: Any) -> None:
        nonbonded, box = self._nonbonded, np.array(saved)
        solvers = (
            self._libraries.long_range(self._system, box) if nonbonded.is_ewald_sum else None,
            dispersion_mesh(nonbonded, box) if nonbonded.lj_pme else None,
        )
        grids = [getattr(solver, "grid", (0, 0, 0)) for solver in solvers]
        for grid in grids:
            self._admit(grid)
        self.long_range, self.dispersion = self._solvers = solvers
        self._box, self._edges = box, np.linalg.norm(box, axis=1)
        self.identity = self.splitting, *grids


def constant_term(column: int, solver: LongRange, charges: Floats) -> Term:
    in_one, in_two = (solver.constant_energy(charges, volume) for volume in (1.0, 2.0))
    return Term(column, constant=2 * in_two - in_one, times_volume=2 * (in_one - in_two))


def _on_mesh(solver: LongRange, given: mx.array, at: Configuration, wanted: Wanted) -> Contribution:
    """Its `forces` have the shares of the energy in their last column, wanted or not."""
    if not wanted.virial:
        rows = solver.mesh(given, at.box)
        return Contribution(rows, rows if wanted.energies else None)
    if mesh_virial := getattr(solver, "mesh_virial", None):
        rows, virial = mesh_virial(given, at.box)
        return Contribution(rows, rows, virial)
    rows, atoms = solver.mesh(given, at.box), at.near_box
    positions, charges, box = (as_numpy(a) for a in (atoms[:, :3], atoms[:, 3], at.box))
    on_host = cast(Any, solver).reciprocal(positions, charges, box, True).virial
    return Contribution(rows, rows, mx.array(np.asarray(on_host, np.float32)))
