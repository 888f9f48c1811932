"""The forces that a System describes, on the kernels if those have passed their checks."""

import math

from ..files.limits import check_memory
from ..forces.bonded.force import Bonded
from ..forces.bonded.forms import forms_among
from ..forces.force_field import built
from ..forces.interface import Force, Setup
from ..forces.libraries import ConstraintSolver, Libraries
from ..forces.nonbonded.direct import Direct
from ..forces.nonbonded.excluded import corrections_of
from ..forces.nonbonded.mesh import Mesh
from ..model.arrays import Floats
from ..model.box import volume_of
from ..system import System
from .checks import molecule, report, steps

# With more pairs than this the GPU sets the pace, and not the host. The pair force then keeps a
# launch of its own, so that the mesh's convolution runs beside it and not after it.
MOST_MERGED_PAIRS = 7e6


def forces_of_system(
    system: System, positions: Floats, box: Floats, libraries: Libraries, solver: ConstraintSolver
) -> tuple[list[Force], bool]:
    """The forces, and whether kernels are used."""

    nonbonded = system.nonbonded
    mesh = Mesh(system, box, libraries, lambda grid: check_memory(system.atoms, grid))
    alpha, lj_alpha = splitting = mesh.splitting
    variant = steps.variant_of(system, solver, splitting)
    forms = forms_among([*system.tables.values(), *corrections_of(nonbonded, lj_alpha).values()])
    kernels = report.use_kernels() and steps.route(variant).use_kernels()
    kernels = kernels and molecule.forms_route(forms).use_kernels()
    direct = Direct(nonbonded, splitting, steps.virial_route(variant).use_kernels)
    bonded = Bonded(system, alpha, kernels, lj_alpha)
    direct.identity = bonded.identity = splitting  # all else comes from the system
    direct.merges = _pairs_within(nonbonded.cutoff, system.atoms, box) <= MOST_MERGED_PAIRS
    setup = Setup(system, positions, box, kernels)
    own: list[Force] = [direct, mesh, bonded] if mesh.terms else [direct, bonded]
    return [*own, *(built(each, setup) for each in system.forces)], kernels


def _pairs_within(cutoff: float, atoms: int, box: Floats) -> float:
    return atoms**2 / volume_of(box) * 2 / 3 * math.pi * cutoff**3
