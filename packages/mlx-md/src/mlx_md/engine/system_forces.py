"""The forces that a System describes, on the kernels if those have passed their checks."""

import math

import mlx_neighbor

from ..files.limits import check_memory
from ..forces.bonded.force import Bonded
from ..forces.bonded.forms import forms_among
from ..forces.decoupling.direct import DecoupledDirect
from ..forces.decoupling.mesh import DecoupledMesh
from ..forces.interface import Force, Setup
from ..forces.libraries import ConstraintSolver, Libraries
from ..forces.nonbonded.direct import Direct
from ..forces.nonbonded.excluded import corrections_of
from ..forces.nonbonded.mesh import Mesh
from ..forces.nonbonded.offset_forces import OffsetDirect, OffsetMesh
from ..forces.nonbonded.pair_function import Splitting
from ..forces.nonbonded.scheme_force import SchemeForce
from ..model.arrays import Floats
from ..model.box import volume_of
from ..system import Nonbonded, System
from ..terms import Pairs
from .checks import decoupling, molecule, offsets, report, steps

# With more pairs than this the GPU sets the pace, and not the host. The pair force then keeps a
# launch of its own, so that the mesh's convolution runs beside it and not after it.
MOST_MERGED_PAIRS = 7e6
LIQUID_DENSITY = 100.0  # atoms per nm^3, which is taken for a system without a box


def forces_of_system(
    system: System,
    box: Floats | None,
    libraries: Libraries,
    solver: ConstraintSolver,
) -> tuple[list[Force], bool]:
    """All but those of `System.forces`, and whether kernels are used."""
    schemes = [system, *(system.with_only(each, Pairs()) for each in system.further_nonbonded)]
    meshes = [_mesh(each, box, libraries, each is not system) for each in schemes]
    kernels = report.use_kernels() and all(
        _kernels_agree(each, solver, mesh, each is not system)
        for each, mesh in zip(schemes, meshes, strict=True)
    )
    forces = []
    for number, (each, mesh) in enumerate(zip(schemes, meshes, strict=True), 1):
        forces += _of_scheme(each, box, mesh, solver, kernels, f"_{number}" * (number > 1))
    return forces, kernels


def setup_of(
    system: System,
    positions: Floats,
    box: Floats | None,
    libraries: Libraries,
    solver: ConstraintSolver,
    kernels: bool,
) -> Setup:
    def scheme_forces(nonbonded: Nonbonded, pairs: Pairs) -> list[Force]:
        alone = system.with_only(nonbonded, pairs)
        mesh = _mesh(alone, box, libraries, further=True)
        if kernels and not _kernels_agree(alone, solver, mesh, further=True):
            raise RuntimeError("a nonbonded kernel is wrong on this device: see `mlx-md check`")
        return _of_scheme(alone, box, mesh, solver, kernels, "_variable")

    return Setup(system, positions, box, kernels, scheme_forces)


def _mesh(system: System, box: Floats | None, libraries: Libraries, further: bool) -> Mesh | None:
    nonbonded = system.nonbonded
    if box is None or nonbonded is None or not (nonbonded.is_ewald_sum or nonbonded.lj_pme):
        return None
    derives = further or any(each.changes_charges for each in nonbonded.offsets)
    kind = DecoupledMesh if len(nonbonded.decoupled) else OffsetMesh if derives else Mesh
    return kind(system, box, libraries, lambda grid: check_memory(system.atoms, grid))


def _kernels_agree(
    system: System, solver: ConstraintSolver, mesh: Mesh | None, further: bool
) -> bool:
    nonbonded, splitting = system.nonbonded, mesh.splitting if mesh else Splitting()
    corrections = corrections_of(nonbonded, splitting.lj_alpha)
    forms = forms_among([*system.tables.values(), *system.periodic_terms, *corrections.values()])
    variant = steps.variant_of(system, solver, splitting)
    routes = [steps.route(variant), molecule.forms_route(forms)]
    if system.periodic_terms or (nonbonded and nonbonded.periodic_exclusions):
        routes.append(molecule.PERIODIC_ROUTE)
    if further or (nonbonded and nonbonded.offsets):
        routes.append(offsets.ROUTE)
    if nonbonded and len(nonbonded.decoupled):
        routes.append(decoupling.route(variant))
    if (
        nonbonded
        and not nonbonded.has_cutoff
        and mlx_neighbor.route(all_pairs=True, search=False) != "kernels"
    ):
        return False
    return all(route.use_kernels() for route in routes)


def _of_scheme(
    system: System,
    box: Floats | None,
    mesh: Mesh | None,
    solver: ConstraintSolver,
    kernels: bool,
    suffix: str,
) -> list[Force]:
    """The system's own forces, with `suffix` after their names and those of their terms."""
    nonbonded, splitting = system.nonbonded, mesh.splitting if mesh else Splitting()
    pairs_and_mesh: list[SchemeForce] = []
    if nonbonded and nonbonded.direct_space:
        kind = OffsetDirect if suffix or nonbonded.offsets else Direct
        kind = DecoupledDirect if len(nonbonded.decoupled) else kind
        direct = kind(nonbonded, splitting, box is not None, kernels)
        direct.virial_agrees = steps.virial_route(
            steps.variant_of(system, solver, splitting)
        ).use_kernels
        if isinstance(direct, OffsetDirect):
            direct.slopes_agree = offsets.SLOPE_ROUTE.use_kernels
        direct.identity = splitting  # all else comes from the system
        direct.merges = _pairs_within(nonbonded.cutoff, system.atoms, box) <= MOST_MERGED_PAIRS
        pairs_and_mesh.append(direct)
    if isinstance(mesh, OffsetMesh | DecoupledMesh):
        mesh.use_kernels(kernels)
    pairs_and_mesh += [mesh] if mesh else []
    for force in pairs_and_mesh:
        force.add_to_names(suffix)
    forces: list[Force] = [*pairs_and_mesh]
    has_periodic = system.periodic_terms or (nonbonded and nonbonded.periodic_exclusions)
    for periodic in (False, True) if has_periodic else (False,):
        bonded = Bonded(system, splitting.alpha, kernels, splitting.lj_alpha, periodic, suffix)
        bonded.identity = splitting
        if bonded.name == "bonded" or not bonded.is_empty:
            forces.append(bonded)
    return forces


def _pairs_within(cutoff: float, atoms: int, box: Floats | None) -> float:
    density = LIQUID_DENSITY if box is None else atoms / volume_of(box)
    return atoms * min(density * 4 / 3 * math.pi * cutoff**3, atoms) / 2
