"""From a user's files to all that a run starts from."""

import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..model.arrays import Floats
from ..model.box import box_vectors, checked_box, standard_form
from ..model.topology import Topology
from ..model.units import in_units
from ..system import System
from ..system.sites import place_sites
from .adjustments import with_chosen_scheme, with_groups, with_masses
from .boxes import box_to_simulate
from .building.options import Preparation
from .coordinates import check_match, made_whole, read_coordinates
from .earlier_runs import system_and_coordinates
from .formats import Format, identify
from .limits import check_file_size
from .mdp import Mdp
from .mdp.system import with_restraints_and_momentum
from .next_stage import for_next_stage
from .parameterised import ForceFieldOptions
from .prepared import ON_DEMAND, Input
from .reading import FileError, PathLike, blame, noting_inputs
from .request import FINISHED, Defines, Request, macros
from .scheme import same_scheme
from .solvent import ImplicitSolvent, has_solvent, options_for_solvent, with_solvent
from .topologies import Built, read_topology
from .velocities import saved_velocities

Paths = PathLike | Iterable[PathLike]

# A block of solvent has more molecules than this, and atoms in most of the corners of its bounds.
# A corner is this share of each edge, which a sphere does not reach.
BLOCK_MOLECULES, CORNER = 100, 0.2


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
    mdp: PathLike | Mdp | None = None,
    defines: Defines = (),
    index: PathLike | None = None,
    flexible_water: bool = False,
    lj_modifier: str | None = None,
    tail_correction: bool | None = None,
    electrostatics: str | None = None,
    epsilon_r: float | None = None,
    epsilon_rf: float | None = None,
    implicit: str | ImplicitSolvent | None = None,
    preparation: Preparation | None = None,
) -> Input:
    """Read a system and its coordinates, knowing each format by its content.

    An option of None stands for what `mdp`, a System XML or a prepared system says, and otherwise
    for the default that is named here. But CHARMM36 has its own: a cutoff of 1.2 nm, the force
    switch from 1.0 nm, and no tail correction. OpenMM quantities are converted.

    Args:
        topology: An AMBER prmtop, CHARMM PSF, GROMACS top, PDB, mmCIF, OpenMM System XML or
            prepared system. The folder of a finished run, or a state or checkpoint in a run's
            folder, stands for its system, and without `coordinates` for those too.
        coordinates: A PDB, mmCIF, GRO, AMBER restart, CHARMM crd or restart, OpenMM State XML,
            checkpoint, or the folder of a finished run. Needed if `topology` has no positions.
        params: CHARMM topology, parameter and stream files, or a list of them, for a PSF.
        forcefield: OpenMM XML files, for a PDB or mmCIF file.
        box: Three lengths in nm, those and three angles in degrees, or (3, 3) row vectors. It wins
            over the coordinates' box, which wins over the topology's. If there is none, the system
            is in open space.
        cutoff: Of the pair terms, in nm. By default 0.9, and in open space none.
        switch: Where Lennard-Jones starts to be switched off, in nm. By default it is not.
        ewald_tolerance: The relative force error that sets PME's parameters. By default 5e-4.
        hydrogen_mass: To repartition to, in amu. Velocities keep their temperature.
        constraints: "none", "hbonds" (the default) or "allbonds", of all but water.
        include_dirs: Folders with the includes of a GROMACS topology.
        mdp: A GROMACS mdp file, for all that it says of the system: the nonbonded scheme, macros,
            constraints, masses and frozen groups. `Stage` also takes its dynamics.
        defines: Macros of a GROMACS topology, such as `["POSRES", "FC=500"]` or `{"FC": 500}`. They
            are added to those of `mdp`.
        index: A GROMACS index file, whose groups then serve in selections. By default, the groups
            of the run that `topology` or `coordinates` comes from.
        flexible_water: Whether water has harmonic bonds and angles. A GROMACS topology says so
            itself.
        lj_modifier: How Lennard-Jones meets its cutoff: "none" (the default), "shift", "switch",
            "force-switch", or "pme" for LJ-PME.
        tail_correction: Whether Lennard-Jones has one. By default it has, but not for a PSF or with
            LJ-PME.
        electrostatics: "pme" (the default), "ewald", "reaction-field" (the default in open space,
            given a cutoff), or "coulomb" for open space with no cutoff, even if a file has a box.
        epsilon_r: The relative permittivity, which divides all Coulomb terms. By default 1.
        epsilon_rf: That beyond the cutoff of a reaction field. By default, or if zero, infinite.
        implicit: A solvent: "HCT", "OBC1", "OBC2", "GBn", "GBn2", or an `ImplicitSolvent`.
            The system is then in open space, even if the files have a box.
        preparation: How to complete a PDB or mmCIF file with atoms, water and ions. By default
            it must have all its atoms.

    Returns:
        The system and its coordinates, with whole molecules. The first box vector lies along x, and
        the second in the xy plane.

    Raises:
        ValueError: Names the file and the cause, also for an option that cannot apply.
    """
    path, coordinates = system_and_coordinates(Path(topology), coordinates)
    options = ForceFieldOptions(
        cutoff=in_units(cutoff, "nm"),
        switch=in_units(switch, "nm"),
        ewald_tolerance=ewald_tolerance,
        constraints=constraints,
        flexible_water=flexible_water,
        lj_modifier=lj_modifier,
        tail_correction=tail_correction,
        electrostatics=electrostatics,
        epsilon_r=epsilon_r,
        epsilon_rf=epsilon_rf,
    )
    given = Request(
        _paths(params), _paths(forcefield), _paths(include_dirs), options, macros(defines)
    )
    given = replace(given, preparation=preparation)
    if preparation and preparation.solvate and (implicit or electrostatics == "coulomb"):
        raise ValueError("a solvated structure is periodic, and has no use for an implicit solvent")
    given_box = None if box is None else box_vectors(box)
    kind = identify(path)
    given.check(path, kind, coordinates is not None)
    settings = mdp if isinstance(mdp, Mdp | None) else Mdp(mdp)
    request, notes = given.with_mdp(settings, kind) if settings else (given, [])
    check_file_size(path, kind)
    solvent = (
        implicit if isinstance(implicit, ImplicitSolvent | None) else ImplicitSolvent(implicit)
    )
    if solvent and kind in FINISHED:
        raise FileError(path, f"{kind} keeps the solvent that it has, and cannot be given another")

    source = path if coordinates is None else Path(coordinates)
    saved = None if coordinates is None else read_coordinates(source)
    with noting_inputs() as opened:
        built = read_topology(path, kind, request, source, saved, given_box)
    notes += given.check_unused(built.unused_defines, path, settings)
    system, origin, saved = built.system, built.origin, built.saved
    if kind is not Format.PREPARED:
        origin = replace(origin, force_field=_force_field(path, request, opened))
    if kind in FINISHED:
        of_run = path != Path(topology)
        system, origin = for_next_stage(path, system, origin, request, settings, of_run)

    cell, rotation = (None, np.eye(3)) if built.box is None else standard_form(built.box)
    # Molecules were cut by the box that they were saved in, which an option may have replaced.
    saved_box = cell @ rotation.T if saved.box is None and cell is not None else saved.box
    solvated = kind not in FINISHED and bool(solvent or has_solvent(system))
    if options.electrostatics == "coulomb" or solvated:
        cell = None
    with blame(path):
        if solvated:
            request = replace(request, options=options_for_solvent(request.options))
        if given_box is not None and cell is None:
            raise ValueError("its nonbonded scheme is not periodic, so it cannot be given a box")
        names = with_groups(system.topology or Topology.generic(system.molecules), saved, index)
        system = replace(system, topology=names)
        system, reason = with_chosen_scheme(
            system, cell, origin, request.options, kind, settings, options
        )
        if solvated:
            system, said = with_solvent(system, solvent, path if kind is Format.PRMTOP else None)
            notes, reason = notes + said, "for an implicit solvent"
        own_masses = origin.thawed(system).masses
        system, origin = with_masses(system, origin, hydrogen_mass, settings)
        if cell is not None:
            system = replace(system, box=box_to_simulate(cell, system.cutoff))
    with blame(source):
        check_match(system, saved, path)
        if system.box is not None:
            _check_box(system.box, system.cutoff, saved.positions, given_box is not None)
        elif kind not in FINISHED and request.options.electrostatics is None:
            _check_no_box_is_lost(system, saved.positions)
        whole = made_whole(system, saved.positions, saved_box, path)
        positions = place_sites(system, whole @ rotation)
    velocities = saved_velocities(saved, rotation, positions, origin.thawed(system), own_masses)
    if settings:
        system = with_restraints_and_momentum(settings, system)
    origin = replace(origin, scheme=reason, notes=(*origin.notes, *notes))
    openmm_system = None if kind is Format.PREPARED else _for_openmm(system, built)
    return Input(system, positions, velocities, openmm_system, origin, settings)


def _force_field(topology: Path, request: Request, opened: Iterable[str]) -> str:
    """In words. Only GROMACS's has a name of its own, which is that of its folder."""
    folders = [part for name in opened for part in Path(name).parts[:-1] if part.endswith(".ff")]
    own = [
        file.name if file.exists() else str(file) for file in request.forcefield + request.params
    ]
    return ", ".join(dict.fromkeys(own or folders)) or f"as in {topology.name}"


def _for_openmm(system: System, built: Built) -> Any:
    """OpenMM's own System, if there is one and it still has the scheme of `system`."""
    same = same_scheme(system, built.system) and system.forces == built.system.forces
    if built.openmm_system is None or not same:
        return ON_DEMAND
    for atom in np.flatnonzero(system.masses != built.system.masses).tolist():
        built.openmm_system.setParticleMass(atom, system.masses[atom])
    return built.openmm_system


def _paths(given: Paths) -> list[Path]:
    return [Path(given)] if isinstance(given, str | os.PathLike) else [Path(p) for p in given]


def _check_no_box_is_lost(system: System, positions: Floats) -> None:
    """A block of solvent is meant to be periodic, unlike a droplet."""
    off_center = positions - (positions.min(axis=0) + positions.max(axis=0)) / 2
    in_corner = (np.abs(off_center) > (0.5 - CORNER) * np.ptp(positions, axis=0)).all(axis=1)
    filled = len(np.unique(off_center[in_corner] > 0, axis=0)) >= 6
    if filled and system.molecules.max() >= BLOCK_MOLECULES:
        raise ValueError(
            "it has no periodic box, or only the 1 angstrom placeholder, but its atoms fill one; "
            "give the box in nm (CHARMM-GUI has it, in angstroms, in sysinfo.dat), or for open "
            "space the electrostatics coulomb or reaction-field"
        )


def _check_box(box: Floats, cutoff: float, positions: Floats, given: bool) -> None:
    checked_box(box, cutoff)
    extent, widths = np.ptp(positions, axis=0), np.diag(box)
    if given and cutoff and (extent > 2 * cutoff).all() and (widths > 6 * extent).all():
        raise ValueError(
            f"its atoms span {extent.max():.3g} nm, and the box given is {widths.max():.4g} nm; "
            "give the box in nm, not in angstroms"
        )
