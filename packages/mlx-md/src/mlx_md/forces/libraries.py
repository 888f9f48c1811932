"""What mlx-md asks of its three libraries. Anything with these members can stand in for them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol, Self

import mlx.core as mx

from mlx_constraints import Constraints
from mlx_neighbor import Schedule, ScheduleBuilder
from mlx_pme import PME, DispersionPME

from ..model.arrays import Floats
from ..system import Nonbonded, System
from .nonbonded.ewald import EwaldSum


class LongRange(Protocol):
    """The reciprocal part of an Ewald sum, for charges in which Coulomb's constant is one.

    The pressure also needs mlx-pme's `mesh_virial`, or else the `virial` of its `reciprocal`. Only
    the first keeps the virial on the device.
    """

    @property
    def alpha(self) -> float: ...

    def mesh(self, rows: mx.array, box: mx.array) -> mx.array:
        """From (n, 4) rows of position and charge, those of force and of half the charge times the
        potential. Lazy."""
        ...

    def constant_energy(self, charges: Floats, volume: float) -> float:
        """The self energy, and that of the background which makes the box neutral."""
        ...


class ConstraintSolver(Protocol):
    """Lazy solvers on (atoms, 4) arrays. A status is all zero, or holds one more than an atom."""

    @property
    def count(self) -> int: ...

    def solve(
        self, reference: mx.array, correction: mx.array, displacement: mx.array, box: None
    ) -> tuple[mx.array, mx.array]: ...

    def solve_velocities(
        self, positions: mx.array, correction: mx.array, velocities: mx.array, box: None
    ) -> tuple[mx.array, mx.array]: ...


class NeighborSearch(Protocol):
    """Makes schedules in the layout of `mlx_neighbor.SCHEDULE_VERSION`."""

    @property
    def capacity(self) -> int: ...

    def build(
        self, positions: mx.array, weights: mx.array, box: mx.array | None, corrections: mx.array
    ) -> tuple[Schedule, mx.array]: ...

    def covers(self, box: Floats | None) -> bool: ...

    def with_room_for(self, needed: int) -> Self: ...


CONSTRAINT_TOLERANCE = 1e-5


def particle_mesh(system: System, box: Floats) -> LongRange:
    nonbonded = system.nonbonded
    assert nonbonded is not None
    if nonbonded.electrostatics == "ewald":
        return EwaldSum.of(nonbonded, box)
    if nonbonded.alpha is not None and nonbonded.grid is not None:
        return PME(nonbonded.alpha, nonbonded.grid, nonbonded.cutoff)
    return PME.like_openmm(box, nonbonded.cutoff, nonbonded.ewald_tolerance)


def dispersion_mesh(nonbonded: Nonbonded, box: Floats) -> LongRange:
    """For LJ-PME. In place of charges, it takes the roots of the atoms' own c6."""
    cutoff = nonbonded.modifier.cutoff
    if nonbonded.lj_alpha is not None and nonbonded.lj_grid is not None:
        return DispersionPME(nonbonded.lj_alpha, nonbonded.lj_grid, cutoff)
    return DispersionPME.like_openmm(box, cutoff, nonbonded.ewald_tolerance)


def constraint_solver(system: System) -> ConstraintSolver:
    pairs, lengths = system.constraint_pairs, system.constraint_lengths
    return Constraints(pairs, lengths, system.masses, CONSTRAINT_TOLERANCE)


@dataclass(frozen=True)
class Libraries:
    """The three functions with which a simulation makes its solvers.

    Attributes:
        long_range: From the system and a (3, 3) box. It is called again when the box has changed
            much, and must then give the same `alpha`. It is not called for a reaction field.
        constraints: From the system. The minimizer calls it with other masses.
        neighbors: From the number of atoms, a box or None, the cutoff and the skin in nm, and
            exclusions. In open space or a nearly empty box, it also gets mlx-neighbor's `region`.
    """

    long_range: Callable[[System, Floats], LongRange] = particle_mesh
    constraints: Callable[[System], ConstraintSolver] = constraint_solver
    neighbors: Callable[..., NeighborSearch] = ScheduleBuilder
