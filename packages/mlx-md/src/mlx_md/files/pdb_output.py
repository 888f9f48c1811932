"""Writing PDB files, whose fixed columns are too narrow for large systems."""

import re
from collections.abc import Callable, Sequence
from string import ascii_uppercase
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..model.arrays import Floats, atom_vectors
from ..model.box import lengths_and_angles
from ..model.topology import ELEMENTS, Names, Topology
from ..selection import WATER
from .boxes import box_to_write
from .reading import FileError, PathLike
from .writing import whole_file

_CHUNK = 1 << 14  # lines formatted at once
_SERIALS, _RESIDUE_NUMBERS = 100_000, 10_000  # where these wrap, as in GROMACS
_ATOM = "%sATOM  %5d %-4s %-4s%1s%4d%1s   %8.*f%8.*f%8.*f  1.00  0.00          %2s  \n"


def write_pdb(
    path: PathLike, topology: Topology, positions: ArrayLike, box: ArrayLike | None
) -> None:
    """Write a new PDB file.

    Numbers wrap, names are cut to their columns, and far coordinates give up decimals. Bonds are
    listed while serial numbers are unique, which is up to 99,999 atoms.

    Args:
        path: A file that does not exist yet.
        topology: The names, residues and bonds, such as `system.topology`.
        positions: (atoms, 3), in nm.
        box: Three lengths in nm, those and three angles in degrees, or (3, 3) row vectors with a
            along +x and b in the xy plane. A tilt beyond half a box is taken out of it, which
            leaves the same lattice. None is no box.
    """
    xyz = 10 * atom_vectors(positions, "positions", topology.atoms)
    decimals = _decimals(xyz)
    lengths, angles = (
        np.zeros((2, 3)) if box is None else lengths_and_angles(10 * box_to_write(box))
    )
    if decimals.min(initial=3) < 1 or lengths.max() >= 99_999:
        raise FileError(path, "a coordinate or the box is too large for the columns of a PDB file")

    residues = topology.atom_residues
    chains = topology.residue_chains[residues]
    # MDTraj's symbol for a virtual site.
    symbols = np.array(["VS", *ELEMENTS[1:]])[topology.atomic_numbers]
    names = _fitted(topology.atom_names, lambda name: name[:4])
    # A one-letter element sits in the second column of a name: " CA " is carbon, "CA  " calcium.
    indented = (np.strings.str_len(names) < 4) & (np.strings.str_len(symbols) == 1)
    columns = [
        np.where(np.diff(chains, prepend=chains[:1]) != 0, "TER\n", ""),
        np.arange(1, topology.atoms + 1) % _SERIALS,
        np.where(indented, np.strings.add(" ", names), names),
        _fitted(topology.residue_names, lambda name: name[:4].rjust(3))[residues],
        _chain_letters(topology.chain_ids)[chains],
        _residue_numbers(topology)[residues],
        _fitted(topology.residue_insertion_codes, lambda code: code[:1])[residues],
        *(column for axis in range(3) for column in (decimals[:, axis], xyz[:, axis])),
        _fitted(symbols, str.upper),
    ]
    with whole_file(path) as stream:
        cell = "CRYST1{:9.3f}{:9.3f}{:9.3f}{:7.2f}{:7.2f}{:7.2f} P 1           1\n"
        if box is not None:
            stream.write(cell.format(*lengths, *angles).encode())
        _write_lines(stream, _ATOM, columns)
        stream.write(b"TER\n")
        if topology.atoms < _SERIALS:
            water = np.isin(topology.residue_names, WATER)[residues]
            bonds = topology.bonds[~water[topology.bonds].all(axis=1)]
            _write_lines(stream, "CONECT%5d%5d\n", list(bonds.T + 1))
        stream.write(b"END\n")


def _write_lines(stream: BinaryIO, line: str, columns: Sequence[NDArray[Any]]) -> None:
    for start in range(0, len(columns[0]), _CHUNK):
        cells = np.stack([c[start : start + _CHUNK].astype(object) for c in columns], axis=1)
        stream.write((line * len(cells) % tuple(cells.ravel())).encode())


def _decimals(xyz: Floats) -> NDArray[np.int8]:
    """The most decimals, up to three, with which each number fits in eight columns."""
    decimals = np.zeros(xyz.shape, np.int8)
    for places in (1, 2, 3):
        limit = 10.0 ** (7 - places - (xyz < 0)) - 10.0**-places
        decimals[abs(xyz) <= limit] = places
    return decimals


def _fitted(names: Names, fit: Callable[[str], str]) -> Names:
    distinct, where = np.unique(names, return_inverse=True)
    return np.array([fit(re.sub("[^!-~]", "_", name)) for name in distinct], np.str_)[where]


def _chain_letters(ids: Names) -> Names:
    if all(re.fullmatch("[A-Za-z0-9]?", name) for name in np.unique(ids)):
        return ids
    return np.array(list(ascii_uppercase))[np.arange(len(ids)) % 26]


def _residue_numbers(topology: Topology) -> NDArray[np.int64]:
    """The user's numbers, unless a reader could not tell neighbours apart by them."""
    counted = np.arange(1, len(topology.residue_ids) + 1) % _RESIDUE_NUMBERS
    try:
        numbers = topology.residue_ids.astype(np.int64)
    except ValueError:
        return counted
    numbers = np.where(numbers > -1000, np.fmod(numbers, _RESIDUE_NUMBERS), counted)
    codes = topology.residue_insertion_codes
    same = (np.diff(numbers) == 0) & (np.diff(topology.residue_chains) == 0)
    return counted if (same & (codes[1:] == codes[:-1])).any() else numbers
