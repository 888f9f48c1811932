"""PDB files, in the dialects of the programs that write them."""

import re
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

import numpy as np

from ...model.arrays import Floats, Indices
from ...model.box import box_vectors
from ...model.topology import Names
from ..names import changes
from ..reading import Coordinates, LineError, columns, quoted, read_text
from .numbering import residue_numbers
from .structure import Structure, later_locations

_ATOM = ("ATOM ", "HETATM")
_MOST_NAMESAKES = 128  # atoms with one serial number that a bond may mean


def read_pdb(path: Path) -> Structure:
    every = read_text(path).split("\n")
    numbers, after_ter = _first_model(every)
    lines = [every[number - 1] for number in numbers]
    later = later_locations(
        (n, line[16], line[21:27], line[17:21], line[12:16])
        for n, line in enumerate(lines)
        if line[16:17].strip()
    )
    if later:
        numbers = [number for n, number in enumerate(numbers) if n not in later]
        lines = [every[number - 1] for number in numbers]
    positions = columns(lines, 30, 8, numbers) / 10

    def column(start: int, end: int) -> Names:
        return np.array([line[start:end].strip() for line in lines], np.str_)

    box, new_chain = _box(every), changes(np.searchsorted(after_ter, numbers))
    chains, ids, codes = _residue_fields(lines, any("WITH OPENMM" in line for line in every[:3]))
    return Structure(
        Coordinates(positions, box=box, atom_names=column(12, 16)),
        residue_names=column(17, 21),
        residue_ids=ids,
        insertion_codes=codes,
        chain_ids=chains,
        symbols=np.strings.upper(column(76, 78)),
        new_chain=new_chain | changes(column(72, 76)),  # CHARMM's segments are its chains
        lines=np.array(numbers),
        bonds=_bonds(every, lines, positions),
    )


def _first_model(lines: list[str]) -> tuple[list[int], list[int]]:
    """The numbers of its atoms' lines, and of its TER lines."""
    blocks: list[list[int]] = [[]]
    ters = []
    for number, line in enumerate([*lines, "END"], 1):
        if line.startswith(_ATOM):
            blocks[-1].append(number)
        elif line.startswith("TER"):
            ters.append(number)
        elif line.startswith("MODEL") and any(blocks):
            break
        elif line.startswith("ENDMDL") or line.rstrip() == "END":
            # Atoms after END are either a further frame, as VMD writes them, or a file joined on.
            first, last = blocks[0], blocks[-1]
            if len(blocks) > 1 and len(first) == len(last):
                pairs = zip(first, last, strict=True)
                if all(lines[a - 1][12:27] == lines[b - 1][12:27] for a, b in pairs):
                    blocks.pop()
                    break
            if line.startswith("ENDMDL"):
                break
            if last:
                blocks.append([])
    if not blocks[0]:
        raise ValueError("its first model has no atoms")
    return [number for block in blocks for number in block], ters


def _residue_fields(lines: list[str], by_openmm: bool) -> tuple[Names, Names, Names]:
    """Each atom's chain, residue number and insertion code. A long number takes their columns."""
    fields = np.array([line[21:28] for line in lines])
    starts, first_name = changes(fields), ""
    # Among asterisks, a residue ends where its name changes or its first atom's name recurs.
    for atom in np.flatnonzero(np.strings.find(fields, "*") >= 0).tolist():
        line = lines[atom]
        if starts[atom] or line[12:16] == first_name or line[17:21] != lines[atom - 1][17:21]:
            starts[atom], first_name = True, line[12:16]
    distinct = fields[starts].tolist()
    takes_chain = any(field.startswith("10000 ") for field in distinct)
    chains, numbers, codes = [], [], []
    for field in distinct:
        start = 0 if takes_chain and field[:5].isdigit() else 1
        end = len(field.rstrip()) if field[4:].rstrip().isdigit() else 5
        chains.append(field[:start].strip())
        numbers.append(field[start:end].strip())
        codes.append(field[end:6].strip())
    residues = np.cumsum(starts) - 1
    numbers = residue_numbers(numbers, by_openmm)
    return np.array(chains)[residues], np.array(numbers)[residues], np.array(codes)[residues]


def _box(lines: list[str]) -> Floats | None:
    for number, line in enumerate(lines, 1):
        if line.startswith("CRYST1"):
            edges = 6, 15, 24, 33, 40, 47, 54
            cells = [line[start:end] for start, end in pairwise(edges)]
            try:
                try:
                    cell = np.array(cells, np.float64)
                except ValueError:  # typed by hand, and not in its columns
                    cell = np.array(line[6:].split()[:6], np.float64).reshape(6)
                return box_vectors(np.r_[cell[:3] / 10, cell[3:]]) if cell[:3].any() else None
            except ValueError:
                cause = "expected the three lengths and three angles of a box"
                raise LineError(number, f"{cause}: {quoted(line)}") from None
    return None


def _bonds(every: list[str], lines: list[str], positions: Floats) -> Indices:
    """Those of CONECT records. Serial numbers are compared as text, so any base will do."""
    records = [line for line in every if line.startswith("CONECT")]
    atoms = defaultdict(list)
    for atom, line in enumerate(lines if records else ()):
        atoms[line[5 if line[0] == "A" else 6 : 11].strip().lstrip("0")].append(atom)
    bonds = []
    for record in records:
        first, *others = (record[n : n + 5].strip().lstrip("0") for n in range(6, 31, 5))
        for other in others:
            if not all(
                re.fullmatch(r"\w+", serial) and serial in atoms for serial in (first, other)
            ):
                continue
            a, b = atoms[first][:_MOST_NAMESAKES], atoms[other][:_MOST_NAMESAKES]
            i = j = 0
            if len(a) * len(b) > 1:  # the numbers have wrapped: the closest two are meant
                spans = positions[a, None] - positions[b]
                i, j = divmod(int(np.square(spans).sum(axis=2).argmin()), len(b))
            bonds.append((a[i], b[j]))
    return np.array(bonds, np.int32).reshape(-1, 2)
