"""Coordinates in any format, and whether they fit a system."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from ..model.arrays import Floats, atom_vectors, pair_keys
from ..model.box import box_vectors, standard_form
from ..system import System
from ..system.whole import LONGEST_BOND, chemical_bonds, whole_molecules
from . import amber, charmm, gromacs
from .atom_order import misplaced_atom
from .earlier_runs import input_beside, read_checkpoint
from .formats import Format, identify
from .limits import check_file_size, check_size
from .pdb_input import read_mmcif, read_pdb
from .reading import Coordinates, FileError, PathLike, blame
from .state import State, read_state

PLACEHOLDER = 0.1001  # nm; the edge of the cell that a PDB file has when it has none


def read_coordinates(path: Path) -> Coordinates:
    def state(path: Path) -> Coordinates:
        found = read_checkpoint(path) if kind is Format.CHECKPOINT else read_state(path)
        parameters = found.parameters if isinstance(found, State) else None
        saved = Coordinates(found.positions, found.velocities, found.box, parameters=parameters)
        run = input_beside(path, kind)
        if run is None or run.system.atoms != len(found.positions):
            return saved
        return replace(
            saved, masses=run.origin.thawed(run.system).masses, topology=run.system.topology
        )

    readers: dict[Format, Callable[[Path], Coordinates]] = {
        Format.PDB: lambda path: read_pdb(path).coordinates,
        Format.MMCIF: lambda path: read_mmcif(path).coordinates,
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
        saved = checked(readers[kind](path))
    check_size(len(saved.positions), path)
    return saved


def read_positions(path: PathLike, system: System) -> tuple[Floats, Floats | None]:
    """Other positions for `system`, with whole molecules, and their box or else the system's."""
    saved, name = read_coordinates(Path(path)), Path("the system")
    saved_box = system.box if saved.box is None else saved.box
    cell, rotation = (None, np.eye(3)) if saved_box is None else standard_form(saved_box)
    with blame(path):
        check_match(system, saved, name)
        return made_whole(system, saved.positions, saved_box, name) @ rotation, cell


def checked(saved: Coordinates) -> Coordinates:
    """Check the numbers, and drop the placeholders that files hold for a box and velocities."""
    atoms = len(atom_vectors(saved.positions, "positions"))
    box, velocities = saved.box, saved.velocities
    if box is not None:
        box = None if abs(box).max() <= PLACEHOLDER else box_vectors(box)
    if velocities is not None and not atom_vectors(velocities, "velocities", atoms).any():
        velocities = None
    return replace(saved, box=box, velocities=velocities)


def check_match(system: System, saved: Coordinates, topology: Path) -> None:
    if len(saved.positions) != system.atoms:
        raise ValueError(f"it has {len(saved.positions)} atoms, but {topology} has {system.atoms}")
    assert system.topology is not None
    if saved.atom_names is None:
        return
    if (atom := misplaced_atom(system.topology, system.masses, saved.atom_names)) is not None:
        raise ValueError(
            f"its atoms are not in the order of {topology}: atom {atom + 1} is "
            f"{saved.atom_names[atom]} here, and {system.topology.atom_names[atom]} there"
        )


def made_whole(system: System, positions: Floats, box: Floats | None, topology: Path) -> Floats:
    bonds = chemical_bonds(system)
    # Constraints between beads, as in Martini's cholesterol, are longer than any chemical bond.
    long = system.constraint_pairs[system.constraint_lengths >= LONGEST_BOND]
    bonds = bonds[~np.isin(pair_keys(bonds), pair_keys(long))]
    spans = positions[bonds[:, 1]] - positions[bonds[:, 0]]
    if box is not None:
        reduced, rotation = standard_form(
            box
        )  # rounding finds the nearest image only in such a box
        box = reduced @ rotation.T
        spans = spans - np.rint(spans @ np.linalg.inv(box)) @ box
    stretched = np.linalg.norm(spans, axis=1) > 2 * LONGEST_BOND
    # A model may have a few gaps in its chains, which minimisation closes.
    if stretched.sum() > 0.01 * len(bonds):
        a, b = bonds[stretched.argmax()] + 1
        raise ValueError(
            f"it does not fit {topology}: {stretched.sum()} bonds are longer than "
            f"{2 * LONGEST_BOND} nm, such as that of atoms {a} and {b}; check the box and the "
            "order of the atoms"
        )
    return positions if box is None else whole_molecules(system, positions, box)
