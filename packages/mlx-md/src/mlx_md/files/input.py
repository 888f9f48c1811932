"""From a user's files to all that a run starts from."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..model.arrays import Floats, atom_vectors
from ..model.box import box_vectors, checked_box, standard_form
from ..model.topology import Names, Topology
from ..model.units import in_units
from ..system import System
from ..system.hydrogen_mass import repartition_hydrogen_mass
from ..system.sites import place_sites
from ..system.whole import LONGEST_BOND, chemical_bonds, whole_molecules
from . import amber, charmm, gromacs, structures
from .boxes import box_to_simulate
from .checkpoint import Particles, read_particles
from .formats import Format, identify
from .from_openmm import from_openmm
from .from_openmm.reading import plain
from .limits import check_file_size, check_size
from .parameterised import ForceFieldOptions
from .prepared import Input, read_prepared
from .reading import Coordinates, FileError, PathLike, blame
from .run_files import SYSTEM_NAME, run_folder_of
from .state import read_state
from .velocities import suit_new_masses, with_new_masses

Paths = PathLike | Iterable[PathLike]

_STRUCTURES = (Format.PDB, Format.MMCIF)
_FINISHED = (Format.SYSTEM, Format.PREPARED)
_TOPOLOGIES = (Format.PRMTOP, Format.PSF, Format.TOP, *_STRUCTURES, *_FINISHED)
_PLACEHOLDER = 0.1001  # nm; the edge of the cell that a PDB file has when it has none


def read_input(
    topology: PathLike,
    coordinates: PathLike | None = None,
    *,
    params: Paths = (),
    forcefield: Paths = (),
    box: ArrayLike | None = None,
    cutoff: float | None = None,
    switch: float | None = None,
    ewald_tolerance: float | None = None,
    hydrogen_mass: float | None = None,
    constraints: str | None = None,
    include_dirs: Paths = (),
) -> Input:
    """Read a system and its coordinates, knowing each format by its content.

    An option of None stands for what a System XML or prepared system says, and otherwise for the
    default that is named here. OpenMM quantities are converted.

    Args:
        topology: An AMBER prmtop, CHARMM PSF, GROMACS top, PDB, mmCIF, OpenMM System XML or
            prepared system. The folder of a finished run, or a state or checkpoint in a run's
            folder, stands for its system, and without `coordinates` for those too.
        coordinates: A PDB, mmCIF, GRO, AMBER restart, CHARMM crd or restart, OpenMM State XML,
            checkpoint, or the folder of a finished run. Needed if `topology` has no positions.
        params: CHARMM topology, parameter and stream files, or a list of them, for a PSF.
        forcefield: OpenMM XML files, for a PDB or mmCIF file.
        box: Three lengths in nm, those and three angles in degrees, or (3, 3) row vectors. It wins
            over the coordinates' box, which wins over the topology's.
        cutoff: Of the pair terms, in nm. By default 0.9.
        switch: Where Lennard-Jones starts to be switched off, in nm. By default it is not.
        ewald_tolerance: The relative force error that sets PME's parameters. By default 5e-4.
        hydrogen_mass: To repartition to, in amu. Velocities keep their temperature.
        constraints: "none", "hbonds" (the default) or "allbonds". Water is always rigid.
        include_dirs: Folders with the includes of a GROMACS topology.

    Returns:
        The system and its coordinates, with whole molecules. The first box vector lies along x, and
        the second in the xy plane.

    Raises:
        ValueError: Names the file and the cause, also for an option that cannot apply.
    """
    path, coordinates = _system_and_coordinates(Path(topology), coordinates)
    cutoff, switch = in_units(cutoff, "nm"), in_units(switch, "nm")
    parameter_files, forcefields, folders = _paths(params), _paths(forcefield), _paths(include_dirs)
    options = ForceFieldOptions(cutoff, switch, ewald_tolerance, constraints)
    given_box = None if box is None else box_vectors(box)
    kind = identify(path)
    _check_options(path, kind, coordinates, parameter_files, forcefields, folders, options)
    check_file_size(path, kind)

    source = path if coordinates is None else Path(coordinates)
    saved = None if coordinates is None else _read_coordinates(source)
    openmm_system = names = None
    with blame(path, kind):
        cell = given_box if given_box is not None or saved is None else saved.box
        if kind is Format.PREPARED:
            prepared = read_prepared(path)
            system = _reconfigured(prepared.system, options, path)
            saved = saved or Coordinates(
                prepared.positions, prepared.velocities, masses=system.masses
            )
            cell = system.box if cell is None else cell
        elif kind in _STRUCTURES:
            names, own = structures.read_structure(path, kind)
            own = _checked(own)
            saved = saved or own
            cell = _required(own.box if cell is None else cell, source)
            openmm_system = structures.apply_forcefield(path, names, forcefields, options)
        elif kind is Format.SYSTEM:
            openmm_system = structures.read_system(path, options)
            cell = _system_box(openmm_system, source) if cell is None else cell
            names = _names_beside(source, openmm_system.getNumParticles())
        elif kind is Format.PRMTOP:
            openmm_system, names, cell = amber.read_prmtop(path, cell, options)
        elif kind is Format.PSF:
            cell = _required(cell, source)
            openmm_system, names = charmm.read_psf(path, parameter_files, options)
        else:
            cell = _required(cell, source)
            openmm_system, names = gromacs.read_top(path, folders, options)
    assert saved is not None

    cell, rotation = standard_form(cell)
    with blame(path):
        if openmm_system is not None:
            openmm_system.setDefaultPeriodicBoxVectors(*cell.tolist())
            system = from_openmm(openmm_system, names)
        own_masses = system.masses
        if hydrogen_mass is not None:
            system = _repartitioned(system, in_units(hydrogen_mass, "amu"), openmm_system)
        system = replace(
            system,
            box=box_to_simulate(cell, system.nonbonded.cutoff),
            topology=system.topology or Topology.generic(system.molecules),
        )
    with blame(source):
        _check_match(system, saved, path)
        _check_box(system, saved.positions, given_box is not None)
        # Molecules were cut by the box that they were saved in, which an option may have replaced.
        saved_box = cell @ rotation.T if saved.box is None else saved.box
        positions = place_sites(system, _whole(system, saved.positions, saved_box, path) @ rotation)
    if saved.velocities is None:
        return Input(system, positions, None, openmm_system)
    velocities = saved.velocities @ rotation
    if saved.masses is not None:
        velocities = with_new_masses(velocities, positions, system, saved.masses)
    elif not suit_new_masses(velocities, positions, system, own_masses):
        velocities = with_new_masses(velocities, positions, system, own_masses)
    return Input(system, positions, velocities, openmm_system)


def read_positions(path: PathLike, system: System) -> tuple[Floats, Floats]:
    """Other positions for `system`, with whole molecules, and their box or else the system's."""
    saved, name = _read_coordinates(Path(path)), Path("the system")
    saved_box = system.box if saved.box is None else saved.box
    cell, rotation = standard_form(saved_box)
    with blame(path):
        _check_match(system, saved, name)
        return _whole(system, saved.positions, saved_box, name) @ rotation, cell


def _system_and_coordinates(
    path: Path, coordinates: PathLike | None
) -> tuple[Path, PathLike | None]:
    """The file with the topology and that with the positions, where `path` may stand for both."""
    if path.is_dir():
        if not (path / SYSTEM_NAME).exists():
            raise FileError(path, f"the folder has no {SYSTEM_NAME}, so it holds no run")
        return path / SYSTEM_NAME, coordinates or path
    if coordinates is None and (kind := identify(path)) in (Format.STATE, Format.CHECKPOINT):
        if _system_beside(path, kind) is None:
            cause = f"this is {kind}, and the {SYSTEM_NAME} of its run is not beside it"
            raise FileError(path, f"{cause}, or is damaged; give the topology first")
        return (run_folder_of(path) or path.parent) / SYSTEM_NAME, path
    return path, coordinates


def _system_beside(path: Path, kind: Format) -> System | None:
    """That of the run which wrote this state or checkpoint."""
    folder = run_folder_of(path)
    particles = read_checkpoint(path) if kind is Format.CHECKPOINT else None
    if folder is not None or particles is not None:
        with suppress(FileError):
            system = read_prepared((folder or path.parent) / SYSTEM_NAME).system
            return system if particles is None or particles.fits(system) else None
    return None


def read_checkpoint(path: Path) -> Particles:
    with blame(path, Format.CHECKPOINT):
        return read_particles(path)


def _paths(given: Paths) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else [Path(p) for p in given]


def _check_options(
    path: Path,
    kind: Format,
    coordinates: PathLike | None,
    params: list[Path],
    forcefield: list[Path],
    include_dirs: list[Path],
    options: ForceFieldOptions,
) -> None:
    if kind not in _TOPOLOGIES:
        raise FileError(path, f"this is {kind}, not a topology; give the topology first")
    for what, given, applies, needed in (
        ("CHARMM parameter files", params, kind is Format.PSF, True),
        ("force-field XML files", forcefield, kind in _STRUCTURES, True),
        ("include folders", include_dirs, kind is Format.TOP, False),
        ("constraints", options.constraints, kind not in _FINISHED, False),
    ):
        if given and not applies:
            raise FileError(path, f"{what} cannot be given for {kind}")
        if needed and applies and not given:
            raise FileError(path, f"{kind} needs {what}")
    if coordinates is None and kind not in (*_STRUCTURES, Format.PREPARED):
        raise FileError(path, f"{kind} has no positions; give a coordinate file too")
    for folder in include_dirs:
        if not folder.is_dir():
            raise FileError(folder, "there is no such folder")


def _read_coordinates(path: Path) -> Coordinates:
    def state(path: Path) -> Coordinates:
        found = read_checkpoint(path) if kind is Format.CHECKPOINT else read_state(path)
        system = _system_beside(path, kind)
        masses = system.masses if system and system.atoms == len(found.positions) else None
        return Coordinates(found.positions, found.velocities, found.box, masses=masses)

    readers: dict[Format, Callable[[Path], Coordinates]] = {
        Format.PDB: structures.read_pdb_coordinates,
        Format.MMCIF: lambda path: structures.read_structure(path, Format.MMCIF)[1],
        Format.GRO: gromacs.read_gro,
        Format.CHARMM_CRD: charmm.read_crd,
        Format.CHARMM_RESTART: charmm.read_restart,
        Format.AMBER_RESTART: amber.read_text_restart,
        Format.NETCDF: amber.read_netcdf_restart,
        Format.STATE: state,
        Format.RUN: state,
        Format.CHECKPOINT: state,
    }
    kind = identify(path)
    if kind not in readers:
        raise FileError(path, f"this is {kind}, not a coordinate file")
    check_file_size(path, kind)
    with blame(path, kind):
        saved = _checked(readers[kind](path))
    check_size(len(saved.positions), path)
    return saved


def _checked(saved: Coordinates) -> Coordinates:
    """Check the numbers, and drop the placeholders that files hold for a box and velocities."""
    atoms = len(atom_vectors(saved.positions, "positions"))
    box, velocities = saved.box, saved.velocities
    if box is not None:
        box = None if abs(box).max() <= _PLACEHOLDER else box_vectors(box)
    if velocities is not None and not atom_vectors(velocities, "velocities", atoms).any():
        velocities = None
    return replace(saved, box=box, velocities=velocities)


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


def _names_beside(source: Path, atoms: int) -> Any:
    """A System has no names, but its coordinates may, and so may the run that they come from."""
    if system := _system_beside(source, identify(source)):
        return system.topology if system.atoms == atoms else None
    file = source / "topology.pdb" if source.is_dir() else source
    if not file.exists() or (kind := identify(file)) not in _STRUCTURES:
        return None
    with blame(file, kind):
        topology = structures.read_structure(file, kind)[0]
    return topology if topology.getNumAtoms() == atoms else None


def _reconfigured(system: System, options: ForceFieldOptions, path: Path) -> System:
    nonbonded = system.nonbonded
    for name in ("cutoff", "switch"):
        if getattr(options, name) not in (None, fixed := getattr(nonbonded, name)):
            raise FileError(
                path, f"the {name} of a prepared system is fixed (at {fixed}); prepare it again"
            )
    if options.ewald_tolerance is None:
        return system
    nonbonded = replace(nonbonded, ewald_tolerance=options.ewald_tolerance, alpha=None, grid=None)
    return replace(system, nonbonded=nonbonded)


def _repartitioned(system: System, hydrogen_mass: float, openmm_system: Any) -> System:
    result = repartition_hydrogen_mass(system, hydrogen_mass)
    if openmm_system is not None:
        for atom in np.flatnonzero(result.masses != system.masses).tolist():
            openmm_system.setParticleMass(atom, result.masses[atom])
    return result


def _check_match(system: System, saved: Coordinates, topology: Path) -> None:
    if len(saved.positions) != system.atoms:
        raise ValueError(f"it has {len(saved.positions)} atoms, but {topology} has {system.atoms}")
    assert system.topology is not None
    if saved.atom_names is None:
        return
    # Programs name atoms differently, but agree on which names start with H.
    ours, theirs = _named_h(system.topology.atom_names), _named_h(saved.atom_names)
    if (ours & ~theirs).any() and (theirs & ~ours).any():
        atom = (ours != theirs).argmax()
        raise ValueError(
            f"its atoms are not in the order of {topology}: atom {atom + 1} is "
            f"{saved.atom_names[atom]} here, and {system.topology.atom_names[atom]} there"
        )


def _named_h(names: Names) -> NDArray[np.bool_]:
    return np.strings.startswith(np.strings.lstrip(names, "0123456789"), "H")


def _whole(system: System, positions: Floats, box: Floats, topology: Path) -> Floats:
    bonds = chemical_bonds(system)
    spans = (positions[bonds[:, 1]] - positions[bonds[:, 0]]) @ np.linalg.inv(box)
    stretched = np.linalg.norm((spans - np.rint(spans)) @ box, axis=1) > 2 * LONGEST_BOND
    # A model may have a few gaps in its chains, which minimisation closes.
    if stretched.sum() > 0.01 * len(bonds):
        a, b = bonds[stretched.argmax()] + 1
        raise ValueError(
            f"it does not fit {topology}: {stretched.sum()} bonds are longer than "
            f"{2 * LONGEST_BOND} nm, such as that of atoms {a} and {b}; check the box and the "
            "order of the atoms"
        )
    return whole_molecules(system, positions, box)


def _check_box(system: System, positions: Floats, given: bool) -> None:
    cutoff, widths = system.nonbonded.cutoff, np.diag(system.box)
    checked_box(system.box, cutoff)
    extent = np.ptp(positions, axis=0)
    if given and (extent > 2 * cutoff).all() and (widths > 6 * extent).all():
        raise ValueError(
            f"its atoms span {extent.max():.3g} nm, and the box given is {widths.max():.4g} nm; "
            "give the box in nm, not in angstroms"
        )
