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
from ..forces.nonbonded.pair_function import Splitting
from ..model.arrays import Floats
from ..model.box import volume_of
from ..system import System
from .checks import molecule, report, steps

# With more pairs than this the GPU sets the pace, and not the host. The pair force then keeps a
# launch of its own, so that the mesh's convolution runs beside it and not after it.
MOST_MERGED_PAIRS = 7e6
LIQUID_DENSITY = 100.0  # atoms per nm^3, which is taken for a system without a box


def forces_of_system(
    system: System,
    positions: Floats,
    box: Floats | None,
    libraries: Libraries,
    solver: ConstraintSolver,
) -> tuple[list[Force], bool]:
    """The forces, and whether kernels are used."""
    nonbonded, splitting = system.nonbonded, Splitting()
    own: list[Force] = []
    if nonbonded and box is not None:
        mesh = Mesh(system, box, libraries, lambda grid: check_memory(system.atoms, grid))
        splitting, own = mesh.splitting, [mesh] if mesh.terms else []
    variant = steps.variant_of(system, solver, splitting)
    corrections = corrections_of(nonbonded, splitting.lj_alpha)
    forms = forms_among([*system.tables.values(), *corrections.values()])
    kernels = report.use_kernels() and steps.route(variant).use_kernels()
    kernels = kernels and molecule.forms_route(forms).use_kernels()
    if nonbonded:
        direct = Direct(nonbonded, splitting, box is not None, kernels)
        direct.virial_agrees = steps.virial_route(variant).use_kernels
        direct.identity = splitting  # all else comes from the system
        direct.merges = _pairs_within(nonbonded.cutoff, system.atoms, box) <= MOST_MERGED_PAIRS
        own.insert(0, direct)
    bonded = Bonded(system, splitting.alpha, kernels, splitting.lj_alpha)
    bonded.identity = splitting
    setup = Setup(system, positions, box, kernels)
    return [*own, bonded, *(built(each, setup) for each in system.forces)], kernels


def _pairs_within(cutoff: float, atoms: int, box: Floats | None) -> float:
    density = LIQUID_DENSITY if box is None else atoms / volume_of(box)
    return atoms * min(density * 4 / 3 * math.pi * cutoff**3, atoms) / 2
