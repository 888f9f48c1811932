"""From a topology in any format to a system, before its nonbonded scheme is chosen."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..model.arrays import Floats
from ..model.box import standard_form
from ..system import System
from . import amber, charmm, gromacs, structures
from .building.build import Completed, complete
from .checkpoint import fingerprint
from .coordinates import checked
from .formats import Format, identify
from .from_openmm import from_openmm
from .from_openmm.reading import plain, set_defaults
from .origin import Origin, spelled
from .parameterised import STAND_IN_BOX
from .pdb_input import Structure
from .pdb_input.entry import read_entry
from .prepared import read_prepared
from .reading import Coordinates, FileError, blame
from .request import STRUCTURES, Request

_STAND_IN = np.diag(STAND_IN_BOX)


class Built(NamedTuple):
    system: System
    # (3, 3) as it was given, perhaps tilted or not reduced. If None, `system` may have a stand-in.
    box: Floats | None
    saved: Coordinates
    origin: Origin
    openmm_system: Any = None
    unused_defines: tuple[str, ...] = ()


def read_topology(
    path: Path,
    kind: Format,
    request: Request,
    source: Path,
    saved: Coordinates | None,
    box: Floats | None,
) -> Built:
    """`saved` is from the file `source`, or None for the topology's own. `box` wins over its."""
    options = request.options
    cell = box if box is not None or saved is None else saved.box
    some_box = _STAND_IN if cell is None else cell
    origin = Origin(constraints=None if kind is Format.SYSTEM else request.constraints)
    with blame(path, kind):
        if kind is Format.PREPARED:
            prepared = read_prepared(path)
            system, origin = prepared.system, prepared.origin
            masses = origin.thawed(system).masses
            saved = saved or Coordinates(prepared.positions, prepared.velocities, masses=masses)
            cell = system.box if cell is None or system.box is None else cell
            return Built(system, cell, saved, origin)
        if kind in (Format.PRMTOP, Format.PSF):
            assert saved is not None
            if kind is Format.PRMTOP:
                system = amber.read_prmtop(path, cell, options)
                if cell is None and not np.array_equal(np.asarray(system.box), _STAND_IN):
                    cell = system.box
            else:
                system = charmm.read_psf(path, request.params, some_box, options)
            return Built(system, cell, saved, origin)
        if kind in STRUCTURES:
            structure = structures.read_structure(path, kind)
            own, lines = checked(structure.coordinates), None
            forcefield = structures.ForceFieldFiles(request.forcefield)
            if request.preparation:
                model, new_box, changes = _completed(
                    path, kind, structure, forcefield, request, box
                )
                names = model.topology
                own = Coordinates(model.positions, box=own.box if new_box is None else new_box)
                cell = cell if new_box is None else None
                origin = replace(origin, changes=changes)
            else:
                cut_by, lines = some_box if own.box is None else own.box, structure.lines
                names = structures.with_standard_bonds(structure.topology(), own.positions, cut_by)
            saved = saved or own
            cell = own.box if cell is None else cell
            inputs = path, lines, names, forcefield, options
            if repeated := structures.repeated_system(*inputs):
                return Built(repeated, cell, saved, origin)
            openmm_system = structures.apply_forcefield(*inputs)
            # The scheme that is chosen later reaches `nonbonded` alone, and no further force.
            kinds = {type(force).__name__ for force in openmm_system.getForces()}
            in_open_space = cell is None or options.electrostatics == "coulomb"
            if openmm_system.usesPeriodicBoundaryConditions() and (
                kinds & {"GBSAOBCForce", "CustomGBForce"}
                or (in_open_space and "CustomNonbondedForce" in kinds)
            ):
                openmm_system = structures.apply_forcefield(*inputs, periodic=False)
        elif kind is Format.SYSTEM:
            assert saved is not None
            openmm_system = structures.read_system(path, options)
            set_defaults(openmm_system.getForces(), saved.parameters or {})
            if not openmm_system.usesPeriodicBoundaryConditions():
                cell = None
            elif cell is None:
                cell = some_box = _system_box(openmm_system, source)
            names = _names_beside(source, saved, some_box, openmm_system.getNumParticles())
        else:
            assert saved is not None
            return _read_top(path, request, source, saved, some_box)._replace(box=cell)
    assert saved is not None
    with blame(path):
        if cell is not None:
            openmm_system.setDefaultPeriodicBoxVectors(*standard_form(cell)[0].tolist())
        system = from_openmm(openmm_system, names)
    return Built(system, cell, saved, origin, openmm_system)


def _completed(
    path: Path,
    kind: Format,
    structure: Structure,
    forcefield: structures.ForceFieldFiles,
    request: Request,
    box: Floats | None,
) -> Completed:
    assert request.preparation
    entry, options, loaded = read_entry(path, kind), request.options, forcefield.loaded
    with blame(path):
        return complete(structure, entry, loaded, request.preparation, box, options.cutoff)


def _read_top(path: Path, request: Request, source: Path, saved: Coordinates, box: Floats) -> Built:
    options = gromacs.TopOptions(
        request.include_dirs,
        request.defines,
        request.mdp_constraints or request.options.constraints,
        request.distance_restraint_k,
    )
    top = gromacs.read_top(path, box, options, source, saved)
    if top.is_martini and None in (request.options.cutoff, request.options.epsilon_r):
        raise FileError(
            path,
            "the default cutoff scheme is wrong for Martini; give the mdp file, or the scheme, "
            "which for Martini 3 is --cutoff-nm 1.1 --lj-modifier shift --no-tail-correction "
            "--electrostatics reaction-field --epsilon-r 15",
        )
    origin = Origin(
        notes=top.notes,
        constraints=request.constraints,
        defines=spelled(request.defines),
        lasting_restraints=top.system.restraints,
        distance_restraint_k=request.distance_restraint_k,
    )
    if request.defines:
        # A later stage may have only the run's folder, and must know what the macros have added.
        origin = replace(origin, defines_only_restrain=False, lasting_restraints=None)
        with suppress(ValueError):
            bare = gromacs.read_top(path, box, replace(options, defines={}), source, saved).system
            same = fingerprint(bare) == fingerprint(top.system)
            origin = replace(origin, defines_only_restrain=same, lasting_restraints=bare.restraints)
    saved = replace(saved, positions=top.positions)
    return Built(top.system, box, saved, origin, unused_defines=top.unused_defines)


def _system_box(openmm_system: Any, source: Path) -> Floats:
    box = np.array([plain(vector) for vector in openmm_system.getDefaultPeriodicBoxVectors()])
    if (box == 2 * np.eye(3)).all():  # as in a System whose box was never set
        cause = (
            "it has no periodic box, or only the 1 angstrom placeholder, and the System needs one"
        )
        raise FileError(source, f"{cause}; give the box in nm")
    return box


def _names_beside(source: Path, saved: Coordinates, box: Floats, atoms: int) -> Any:
    """A System has no names, but its coordinates may, and so may the run that they come from."""
    if saved.topology:
        return saved.topology if saved.topology.atoms == atoms else None
    file = source / "topology.pdb" if source.is_dir() else source
    if not file.exists() or (kind := identify(file)) not in STRUCTURES:
        return None
    with blame(file, kind):
        structure = structures.read_structure(file, kind)
        positions = structure.coordinates.positions
        topology = structures.with_standard_bonds(structure.topology(), positions, box)
    return topology if topology.atoms == atoms else None
