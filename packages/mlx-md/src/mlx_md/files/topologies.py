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
from .checkpoint import fingerprint
from .coordinates import checked
from .formats import Format, identify
from .from_openmm import from_openmm
from .from_openmm.reading import plain
from .origin import Origin, spelled
from .prepared import read_prepared
from .reading import Coordinates, FileError, blame
from .request import STRUCTURES, Request


class Built(NamedTuple):
    system: System
    box: Floats  # (3, 3) as it was given, perhaps tilted or not reduced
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
    with blame(path, kind):
        if kind is Format.PREPARED:
            prepared = read_prepared(path)
            system, origin = prepared.system, prepared.origin
            masses = origin.thawed(system).masses
            saved = saved or Coordinates(prepared.positions, prepared.velocities, masses=masses)
            return Built(system, system.box if cell is None else cell, saved, origin)
        if kind in (Format.PRMTOP, Format.PSF):
            assert saved is not None
            if kind is Format.PRMTOP:
                system = amber.read_prmtop(path, cell, options)
            else:
                system = charmm.read_psf(path, request.params, _required(cell, source), options)
            return Built(system, system.box, saved, Origin(constraints=request.constraints))
        if kind in STRUCTURES:
            structure = structures.read_structure(path, kind)
            own = checked(structure.coordinates)
            saved = saved or own
            cell = _required(own.box if cell is None else cell, source)
            openmm_system, names = structures.apply_forcefield(
                path, structure, cell if own.box is None else own.box, request.forcefield, options
            )
        elif kind is Format.SYSTEM:
            assert saved is not None
            openmm_system = structures.read_system(path, options)
            cell = _system_box(openmm_system, source) if cell is None else cell
            names = _names_beside(source, saved, cell, openmm_system.getNumParticles())
        else:
            assert saved is not None
            return _read_top(path, request, source, saved, _required(cell, source))
    assert saved is not None
    with blame(path):
        openmm_system.setDefaultPeriodicBoxVectors(*standard_form(cell)[0].tolist())
        system = from_openmm(openmm_system, names)
    origin = Origin(constraints=None if kind is Format.SYSTEM else request.constraints)
    return Built(system, cell, saved, origin, openmm_system)


def _read_top(path: Path, request: Request, source: Path, saved: Coordinates, box: Floats) -> Built:
    options = gromacs.TopOptions(
        request.include_dirs,
        request.defines,
        request.mdp_constraints or request.options.constraints,
        request.distance_restraint_k,
    )
    top = gromacs.read_top(path, box, options, source, saved)
    origin = Origin(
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


def _required(box: Floats | None, source: Path) -> Floats:
    if box is None:
        raise FileError(
            source,
            "it has no periodic box, or only the 1 angstrom placeholder, and PME needs one; give "
            "the box in nm (CHARMM-GUI has it, in angstroms, in sysinfo.dat)",
        )
    return box


def _system_box(openmm_system: Any, source: Path) -> Floats:
    box = np.array([plain(vector) for vector in openmm_system.getDefaultPeriodicBoxVectors()])
    # A System whose box was never set has a cube of 2 nm.
    return _required(None if (box == 2 * np.eye(3)).all() else box, source)


def _names_beside(source: Path, saved: Coordinates, box: Floats, atoms: int) -> Any:
    """A System has no names, but its coordinates may, and so may the run that they come from."""
    if saved.topology:
        return saved.topology if saved.topology.atoms == atoms else None
    file = source / "topology.pdb" if source.is_dir() else source
    if not file.exists() or (kind := identify(file)) not in STRUCTURES:
        return None
    with blame(file, kind):
        topology = structures.with_standard_bonds(structures.read_structure(file, kind), box)
    return topology if topology.atoms == atoms else None
