"""PDB and mmCIF files, the force fields that go with them, and finished OpenMM Systems."""

import io
import os
import re
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .formats import Format
from .from_openmm.reading import plain
from .parameterised import STAND_IN_BOX, ForceFieldOptions
from .reading import Coordinates, PathLike, blame, columns, in_md_units, read_text

_ATOM = ("ATOM  ", "HETATM")


def read_structure(path: Path, kind: Format) -> tuple[Any, Coordinates]:
    """The `openmm.app.Topology` and coordinates of the first model and first alternate location."""
    from openmm import app

    if kind is Format.PDB:
        structure, atoms = _parse_pdb(path)
        file = app.PDBFile(structure)
        if lost := len(atoms) - file.topology.getNumAtoms():
            raise ValueError(
                f"{lost} atoms repeat a name within their residue; give each residue its own "
                "number, and each of its atoms its own name"
            )
    else:
        file = app.PDBxFile(io.StringIO(read_text(path)))
    box = file.topology.getPeriodicBoxVectors()
    names = np.array([atom.name for atom in file.topology.atoms()])
    return file.topology, Coordinates(
        in_md_units(file.positions), None, box and in_md_units(box), names
    )


def read_pdb_coordinates(path: Path) -> Coordinates:
    """For a topology from another file. Unlike PDBFile, this keeps atoms whose names repeat."""
    structure, atoms = _parse_pdb(path)
    box = structure.get_periodic_box_vectors()
    return Coordinates(
        np.array([plain(atom.get_position()) for atom in atoms]) / 10,  # from angstroms
        box=box and in_md_units(box),
        atom_names=np.array([atom.name for atom in atoms]),
    )


def _parse_pdb(path: Path) -> tuple[Any, list[Any]]:
    from openmm.app.internal.pdbstructure import PdbStructure

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "WARNING: (duplicate atom|two consecutive residues)")
        structure = PdbStructure(_first_model(path))
    return structure, [
        atom
        for residue in structure.iter_residues()
        for atom in residue.atoms
        if atom.residue_name == residue.get_name()  # or else it is an alternate residue
    ]


def _first_model(path: Path) -> list[str]:
    """The lines that OpenMM needs for the first model, checked for what it would misread."""
    text = read_text(path)
    # Serial numbers of six digits take a column from the record name.
    text = re.sub(r"(?m)^ATOM \d{6}", "ATOM  FFFFF", text)
    blocks = re.split(r"(?m)^END[ \t]*$", re.split(r"(?m)^ENDMDL", text, maxsplit=1)[0])
    lines: list[str] = []
    first: list[str] = []
    for block in blocks:
        # Atoms after END are either a further frame, as VMD writes them, or a file joined on.
        names = re.findall(r"(?m)^(?:ATOM  |HETATM).{6}(.{15})", block)
        if first and names == first:
            break
        first = first or names
        lines += [line for line in block.split("\n") if line.startswith((*_ATOM, "TER"))]
    columns([line for line in lines if line.startswith(_ATOM)], 30, 8)

    kept, serials = [], set()
    for line in lines:
        if line.startswith(_ATOM):
            # Where serial numbers wrap, CONECT means the first atom with that number. The
            # others get the last hexadecimal one, which nothing refers to.
            serial = line[6:11]
            kept.append(f"{line[:6]}FFFFF{line[11:]}" if serial in serials else line)
            serials.add(serial)
        elif line.startswith("TER") and serials:
            kept.append("TER")
    cells = re.findall(r"(?m)^CRYST1.*", text)
    return [*cells[:1], *kept, *re.findall(r"(?m)^CONECT[ \w]{5}.*", text)]


def apply_forcefield(
    path: Path, topology: Any, forcefield: Sequence[PathLike], options: ForceFieldOptions
) -> Any:
    from openmm import app

    names = [os.fspath(name) for name in forcefield]
    with blame(", ".join(names), "a force field"):
        parameters = app.ForceField(*names)
    topology.setUnitCellDimensions(STAND_IN_BOX)
    with blame(f"{path} with {', '.join(names)}"):
        return parameters.createSystem(topology, **options.for_openmm())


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
