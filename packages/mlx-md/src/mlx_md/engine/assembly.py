"""Puts together the objects that run one system with one integrator and one set of forces."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import mlx.core as mx

from mlx_neighbor import Exclusions

from .. import _simt
from ..custom import CustomForce
from ..integrators import Integrator
from ..model.arrays import Floats
from ..protocols import ConstraintSolver, Libraries
from ..restraints import RestraintForce
from ..state import Machinery
from ..system import System
from .forces import ForceField, Inputs, Lists
from .frame import Molecules
from .lists import ListMaker
from .loop import Loop
from .probe import Probe
from .stepper import Cursor, Stepper
from .transform import Transform
from .update import Updater


class Assembler(NamedTuple):
    """Holds what stays as it is for a simulation's life."""

    system: System
    libraries: Libraries
    constraints: ConstraintSolver
    molecules: Molecules
    kernels: bool

    def assemble(
        self,
        integrator: Integrator,
        restraints: RestraintForce | None,
        custom: Sequence[CustomForce],
        settings: Callable[[], mx.array],
        seed: int,
        cursor: Cursor,
        box: Floats,
    ) -> tuple[Loop, Probe]:
        """A loop that stands at `cursor`, and a probe of the same forces.

        `settings` gives the array of the present settings.
        """
        system = self.system
        field = ForceField(system, box, self.libraries, restraints, custom, self.kernels)

        def inputs(lists: Lists) -> Inputs:
            return Inputs(lists, settings(), {force.name: force.keywords() for force in custom})

        outside_forces = system.has_frozen_atoms or restraints is not None or bool(custom)
        recenter = system.remove_center_of_mass_motion and not outside_forces
        movable = int((system.masses > 0).sum())
        machinery = Machinery(
            field,
            Updater(system, self.constraints, self.kernels),
            _simt.to_device(system.masses[:, None]),
            max(3 * movable - self.constraints.count - 3 * recenter, 0),
            self.kernels,
            integrator.temperature is not None,
        )
        exclusions = Exclusions(system.atoms, system.nonbonded.exclusions)
        probe = Probe(field, ListMaker(field, exclusions, Transform()), inputs)
        probe.check_custom_forces(cursor.frame, box)
        maker = ListMaker(field, exclusions, Transform(lazy=machinery.route == "kernels"))
        stepper = Stepper(
            machinery, self.molecules, maker, integrator.step, inputs, [seed], recenter
        )
        return Loop(stepper, cursor, box), probe
