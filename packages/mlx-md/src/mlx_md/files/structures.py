"""OpenMM's force fields applied to a PDB or mmCIF file, and finished OpenMM Systems."""

import io
import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike, NDArray

from ..model.arrays import Floats, Indices
from ..model.box import standard_form
from ..model.topology import Topology
from ..system import System
from .chemistry import find_water
from .formats import Format
from .from_openmm import from_openmm
from .from_openmm.reading import plain
from .parameterised import STAND_IN_BOX, ForceFieldOptions
from .pdb_input import Structure, read_mmcif, read_pdb
from .reading import LineError, PathLike, blame, note_input, read_text
from .repeats import Repeats

_LONGEST_DISULFIDE = 0.3  # nm
# OpenMM takes about 2 s for so many. With fewer, `Input.openmm_system` is worth having from it.
FEWEST_REPEATED_ATOMS = 40_000


def read_structure(path: Path, kind: Format) -> Structure:
    return read_pdb(path) if kind is Format.PDB else read_mmcif(path)


class ForceFieldFiles:
    """OpenMM's XML files, by their paths or by the names of its own. Loading some takes seconds."""

    def __init__(self, files: Sequence[PathLike]) -> None:
        self.names = [os.fspath(name) for name in files]

    def __str__(self) -> str:
        return ", ".join(self.names)

    @cached_property
    def loaded(self) -> Any:
        """The `openmm.app.ForceField`."""
        from openmm import app

        with blame(str(self), "a force field"):
            loaded = app.ForceField(
                *(io.StringIO(read_text(n)) if n.endswith(".gz") else n for n in self.names)
            )
            _note_files([name for name in self.names if not name.endswith(".gz")])
        loaded.registerTemplateMatcher(_ion_by_name)
        return loaded


def _ion_by_name(forcefield: Any, residue: Any, bonded: list[Any], *_: object) -> Any:
    """Only their names tell the ions of one element apart, such as FE and FE2."""
    template = forcefield._templates.get(residue.name) if len(residue) == 1 else None  # noqa: SLF001
    if (
        template is None
        or template.externalBonds
        or any(bonded[atom.index] for atom in residue.atoms())
    ):
        return None
    same = [atom.element for atom in template.atoms] == [atom.element for atom in residue.atoms()]
    return template if same else None


def _note_files(names: list[str]) -> None:
    """Those that OpenMM has read for a force field, found as it finds them."""
    from openmm.app.forcefield import _getDataDirectories

    for name in names:  # which grow by their includes
        places = (Path(folder, name) for folder in ("", *_getDataDirectories()))
        if (path := next(filter(Path.is_file, places), None)) is None:
            continue
        note_input(path, name)
        for found in re.findall(rb"""<Include\s+file=["'](.+?)["']""", path.read_bytes()):
            beside = os.path.join(os.path.dirname(name), include := os.fsdecode(found))
            if (include := beside if (path.parent / include).is_file() else include) not in names:
                names.append(include)


def with_standard_bonds(topology: Topology, positions: Floats, box: Floats | None) -> Topology:
    """With disulfides, and the bonds that OpenMM knows standard residues to have."""
    bonded = topology.to_openmm()
    bonded.createStandardBonds()
    bonds = np.array([(a.index, b.index) for a, b in bonded.bonds()], np.int32).reshape(-1, 2)
    disulfides = _disulfides(topology, positions, np.diag(STAND_IN_BOX) if box is None else box)
    return replace(topology, bonds=np.concatenate([bonds, disulfides]))


def _disulfides(topology: Topology, positions: Floats, box: Floats) -> Indices:
    """(bonds, 2) the closest pairs of free cysteine sulfurs, also where the box has cut them."""
    names, residues = topology.atom_names, topology.atom_residues
    free = (names == "SG") & (topology.residue_names[residues] == "CYS")
    free &= ~np.isin(residues, residues[names == "HG"])
    free[topology.bonds[(residues[topology.bonds[:, 0]] != residues[topology.bonds[:, 1]])]] = False
    sulfurs = np.flatnonzero(free)
    cell, rotation = standard_form(box)
    inside = (positions[sulfurs] @ rotation @ np.linalg.inv(cell) % 1) @ cell
    images = inside + (np.array(list(itertools.product((-1, 0, 1), repeat=3))) @ cell)[:, None]
    # The nearest sulfur to each is itself, and a few more suffice even in a cluster.
    tree = scipy.spatial.KDTree(images.reshape(-1, 3))
    distances, found = tree.query(inside, 4, 0, 2, _LONGEST_DISULFIDE)
    bonds = []
    for place in np.argsort(distances, axis=None)[: np.isfinite(distances).sum()]:
        a, b = sulfurs[place // 4], sulfurs[found.flat[place] % len(sulfurs)]
        if a != b and free[a] and free[b]:
            free[[a, b]] = False
            bonds.append((a, b))
    return np.array(bonds, np.int32).reshape(-1, 2)


def repeated_system(
    path: Path,
    lines: NDArray[np.int64] | None,
    topology: Topology,
    forcefield: ForceFieldFiles,
    options: ForceFieldOptions,
) -> System | None:
    """The system that `apply_forcefield` would give, from two copies of each kind of molecule.

    None where that would save little time, or might give another system. Its box is a stand-in.
    """
    repeats = Repeats(topology)
    own_files = filter(os.path.isfile, forcefield.names)
    # A user's script may single out a molecule by its number. Those of OpenMM's own files do not.
    if topology.atoms - len(repeats.sample) < FEWEST_REPEATED_ATOMS or any(
        re.search("<(Script|InitializationScript|Include)", read_text(name)) for name in own_files
    ):
        return None
    sample = apply_forcefield(path, lines, topology, forcefield, options, repeats.sample)
    with blame(path):
        return repeats.whole_system(from_openmm(sample))


def apply_forcefield(
    path: Path,
    lines: NDArray[np.int64] | None,
    topology: Topology,
    forcefield: ForceFieldFiles,
    options: ForceFieldOptions,
    atoms: ArrayLike | None = None,
    periodic: bool = True,
) -> Any:
    """The `openmm.System` of a structure whose bonds are in `topology`, or of some `atoms`.

    It is not periodic if the force field refuses PME, as that of an implicit solvent may. `lines`
    has each atom's line in the file, if all come from there.
    """
    parameters = forcefield.loaded
    all_residues = residues = topology.atom_residues
    if atoms is not None:
        topology, residues = topology.subset(atoms), all_residues[np.asarray(atoms)]
    water = find_water(topology.atomic_numbers, topology.bonds)
    # To OpenMM, water is whatever has the name HOH.
    is_water = np.isin(np.arange(len(topology.residue_names)), topology.atom_residues[water])
    renamed = replace(topology, residue_names=np.where(is_water, "HOH", topology.residue_names))
    for_openmm = renamed.to_openmm()
    for_openmm.setUnitCellDimensions(STAND_IN_BOX)
    arguments = options.for_openmm(periodic)
    # OpenMM constrains the bonds of water along with all others, which _free_water undoes.
    constrains_water = options.flexible_water and options.constraints != "none" and len(water) > 0
    if constrains_water:
        arguments["flexibleConstraints"] = True
    with blame(f"{path} with {forcefield}"):
        try:
            system = parameters.createSystem(for_openmm, **arguments)
        except ValueError as error:
            cause = " ".join(str(error).split())
            if periodic and cause.startswith("Illegal nonbonded method"):
                return apply_forcefield(path, lines, topology, forcefield, options, atoms, False)
            found = re.match(r"(No template found for residue )(\d+)(.*)", cause)
            if lines is None or not found:
                raise
            residue = np.unique(residues)[int(found[2])]
            line = int(lines[np.searchsorted(all_residues, residue)])
            cause = f"{found[1]}{residue}{found[3]}"
            if not (topology.atomic_numbers[~np.isin(np.arange(topology.atoms), water)] == 1).any():
                cause += " The file has no hydrogens: 'mlx-md prepare --solvate' adds them."
            elif not np.bincount(topology.atom_residues, topology.atomic_numbers > 1).all():
                cause += " Hydrogens stand apart from their residues: 'mlx-md prepare --repair'"
                cause += " or --solvate gathers them."
            raise LineError(line, cause) from error
    if constrains_water:
        _free_water(system, set(water.ravel().tolist()))
    return system


def _free_water(system: Any, water: set[int]) -> None:
    """Leave water its bonds and angles alone, and any other molecule its constraints alone."""
    import openmm

    constraints = [system.getConstraintParameters(n) for n in range(system.getNumConstraints())]
    for index in reversed(range(len(constraints))):
        system.removeConstraint(index)
    constrained = set()
    for a, b, length in constraints:
        if a not in water:
            system.addConstraint(a, b, length)
            constrained.add(frozenset((a, b)))
    for force in system.getForces():
        for index in range(force.getNumBonds() if type(force) is openmm.HarmonicBondForce else 0):
            a, b, length, _ = force.getBondParameters(index)
            if frozenset((a, b)) in constrained:
                force.setBondParameters(index, a, b, length, 0)


def read_system(path: Path, options: ForceFieldOptions) -> Any:
    """A serialised System, changed by those options that are given."""
    import openmm

    text = read_text(path)
    if not text.rstrip().endswith("</System>"):
        raise ValueError("it is cut off")
    system = openmm.XmlSerializer.deserialize(text)
    for force in system.getForces():
        if not isinstance(force, openmm.NonbondedForce | openmm.CustomNonbondedForce):
            continue
        if options.cutoff is not None:
            force.setCutoffDistance(options.cutoff)
        if options.switch is not None:
            force.setUseSwitchingFunction(True)
            force.setSwitchingDistance(options.switch)
        if isinstance(force, openmm.NonbondedForce):
            if options.ewald_tolerance is not None:
                force.setEwaldErrorTolerance(options.ewald_tolerance)
                force.setPMEParameters(0, 0, 0, 0)
            elif options.cutoff is not None and _has_own_mesh(force):
                raise ValueError("its PME mesh is for its own cutoff; give an Ewald tolerance too")
    return system


def _has_own_mesh(nonbonded: Any) -> bool:
    alpha, *_ = nonbonded.getPMEParameters()
    return bool(plain(alpha))
