"""Small structures as the Protein Data Bank has them, cut from the villin that OpenMM ships."""

import functools
from pathlib import Path

import numpy as np

from cases import DATA
from mlx_md.files.pdb_input import read_pdb

BACKBONE = ("N", "CA", "C", "O")
CRYSTAL = "CRYST1   40.000   45.000   50.000  90.00  90.00  90.00 P 21 21 21    4\n"


@functools.cache
def _villin():
    structure = read_pdb(DATA / "test.pdb")
    return structure.topology(), 10 * structure.coordinates.positions


def atoms(first, last, hydrogens=False, bare=()):
    """Each is [name, residue name, number, xyz in angstroms]. `bare` residues lack side chains."""
    topology, positions = _villin()
    found = []
    for atom in np.flatnonzero(np.isin(topology.atom_residues, range(first - 1, last))):
        name, residue = str(topology.atom_names[atom]), int(topology.atom_residues[atom])
        if name in BACKBONE or (residue + 1 not in bare and (hydrogens or name[0] != "H")):
            found.append([name, str(topology.residue_names[residue]), residue + 1, positions[atom]])
    return found


def position(rows, number, name):
    return next(xyz for own, _, residue, xyz in rows if (residue, own) == (number, name))


def renamed(rows, number, residue_name, **atom_names):
    return [
        [atom_names.get(name, name), residue_name, n, xyz] if n == number else [name, old, n, xyz]
        for name, old, n, xyz in rows
    ]


def lines(rows, chain="A", location=" "):
    text = ""
    for name, residue, number, xyz in rows:
        symbol = name if name in ("ZN", "SE", "FE") else name[0]
        padded = name if len(name) == 4 or len(symbol) == 2 else f" {name}"
        place = "".join(f"{x:8.3f}" for x in xyz)
        text += f"ATOM      1 {padded:4}{location}{residue:>3} {chain}{number:4}    {place}"
        text += f"  1.00  0.00          {symbol:>2}\n"
    return text


def sequence(rows):
    names = " ".join({number: residue for _, residue, number, _ in rows}.values())
    return f"SEQRES   1 A   99  {names}\n"


def save(text, name="entry.pdb"):
    Path(name).write_text(CRYSTAL + text + "END\n")
    return name
