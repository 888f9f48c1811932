"""The forces that a System describes, on the kernels if those have passed their checks."""

from ..files.limits import check_memory
from ..forces.bonded.force import Bonded
from ..forces.bonded.forms import forms_among
from ..forces.force_field import built
from ..forces.interface import Force, Setup
from ..forces.libraries import ConstraintSolver, Libraries, LongRange
from ..forces.nonbonded.direct import Direct
from ..forces.nonbonded.mesh import Mesh
from ..forces.nonbonded.pair_function import Splitting
from ..model.arrays import Floats
from ..system import System
from .checks import molecule, report, steps


def forces_of_system(
    system: System, positions: Floats, box: Floats, libraries: Libraries, solver: ConstraintSolver
) -> tuple[list[Force], bool]:
    """The forces, and whether kernels are used."""

    if system.restraints:
        raise NotImplementedError("this system has terms or restraints that have no kernel yet")

    _refuse_unbuilt(system)

    def plan_mesh(box: Floats) -> LongRange:
        long_range = libraries.long_range(system, box)
        check_memory(system.atoms, getattr(long_range, "grid", (0, 0, 0)))
        return long_range

    mesh = Mesh(system, box, plan_mesh)
    alpha = mesh.long_range.alpha
    variant = steps.variant_of(system, solver, Splitting(alpha))
    kernels = report.use_kernels() and steps.route(variant).use_kernels()
    kernels = kernels and molecule.forms_route(forms_among(system.tables.values())).use_kernels()
    direct = Direct(system.nonbonded, Splitting(alpha), steps.virial_route(variant).use_kernels)
    bonded = Bonded(system, alpha, kernels)
    direct.identity = bonded.identity = alpha  # all else comes from the system
    setup = Setup(system, positions, box, kernels)
    return [direct, mesh, bonded, *(built(each, setup) for each in system.forces)], kernels


def _refuse_unbuilt(system: System) -> None:
    nonbonded = system.nonbonded
    if nonbonded.lj_pme or (nonbonded.electrostatics, nonbonded.epsilon_r) != ("pme", 1):
        raise ValueError("this nonbonded scheme has no kernel yet")
