"""The atoms of all molecule types, in one table, and the copies that make up the system."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...model.arrays import Floats, Indices
from ...model.topology import Names
from ..reading import quoted
from .force_field import AtomType
from .forms import Terms
from .lines import Integers, as_names, as_numbers, ranges, refuse, split_words
from .sections import Sections


@dataclass(frozen=True)
class Atoms:
    """Each molecule type once, one after the other. The arrays have a value for each atom.

    Attributes:
        type_names: The atom types that occur.
        type_table: What [ atomtypes ] says of them.
        types: The index of the atom's type, in those two.
        molecule_types: The index of its molecule type.
        names: Its name.
        residue_names: That of its residue.
        residue_numbers: As in the file.
        insertion_codes: The letter that may follow that number.
        charges: In e.
        masses: In amu.
        places: Its line.
        starts: (molecule types + 1,) the first atom of each molecule type, and then their number.
    """

    type_names: list[str]
    type_table: list[AtomType]
    types: Integers
    molecule_types: Integers
    names: Names
    residue_names: Names
    residue_numbers: Integers
    insertion_codes: Names
    charges: Floats
    masses: Floats
    places: Integers
    starts: Integers

    def __len__(self) -> int:
        return len(self.types)

    def of_type(self, column: str) -> Any:
        """(atoms,) a field of each atom's `AtomType`."""
        return np.array([getattr(each, column) for each in self.type_table])[self.types]


def read_atoms(sections: Sections) -> Atoms:
    """State A. A line has a number, type, residue number, residue, name and charge group."""
    section, known = sections.within["atoms"], sections.force_field.atom_types
    rows = split_words(section.blocks)
    places, counts = rows.places, rows.counts
    refuse(
        (counts < 6) | (counts > 11),
        places,
        lambda row: f"a line of [ atoms ] has 6 to 11 fields, unlike {rows.text(row)}",
    )
    numbers, types, residues, residue_names, names, groups = rows.columns(0, 6).T
    as_numbers(groups, places)
    owners = np.array(section.owners, np.int64)[rows.blocks]
    starts = np.searchsorted(owners, np.arange(len(sections.molecule_types) + 1))
    expected = np.arange(len(rows)) - starts[owners] + 1
    refuse(
        as_numbers(numbers, places) != expected,
        places,
        lambda row: f"atoms are numbered from 1 without gaps, so this must be {expected[row]}",
    )
    for chosen, column in ((slice(None), 1), (counts > 8, 8)):  # the types of states A and B
        words = rows.columns(column, 1, chosen).ravel().tolist()
        if unknown := next((word for word in dict.fromkeys(words) if word not in known), None):
            cause = f"there is no atom type {quoted(unknown)}"
            refuse(np.array(words, object) == unknown, places[chosen], cause)
    indices: dict[str, int] = {}
    type_indices = np.array([indices.setdefault(t, len(indices)) for t in types.tolist()], np.int64)
    table = [known[name] for name in indices]

    def given_or_of_type(column: int, defaults: list[float]) -> Floats:
        values, given = np.array(defaults)[type_indices], counts > column
        values[given] = as_numbers(rows.columns(column, 1, given).ravel(), places[given])
        return values

    residue_numbers, codes = _residue_numbers(residues, places)
    return Atoms(
        type_names=list(indices),
        type_table=table,
        types=type_indices,
        molecule_types=owners,
        names=as_names(names, places),
        residue_names=as_names(residue_names, places),
        residue_numbers=residue_numbers,
        insertion_codes=codes,
        charges=given_or_of_type(6, [each.charge for each in table]),
        masses=given_or_of_type(7, [each.mass for each in table]),
        places=places,
        starts=starts,
    )


def _residue_numbers(words: Any, places: Integers) -> tuple[Integers, Names]:
    codes = np.full(len(words), "")
    if not "".join(words.tolist()).isdigit():
        words = words.copy()
        for row, word in enumerate(words.tolist()):
            if len(word) > 1 and word[-1].isalpha():
                words[row], codes[row] = word[:-1], word[-1]
    numbers = as_numbers(words, places)
    wrong = (numbers % 1 != 0) | (abs(numbers) >= 2**31)
    refuse(wrong, places, lambda row: f"{quoted(words[row])} is not a residue number")
    return numbers.astype(np.int64), codes


class Copies:
    """The molecules of the system, each a copy of a molecule type.

    Attributes:
        lines: (molecules,) which line of [ molecules ] each is from.
        types: (molecules,) the molecule type of each.
        molecules: (atoms of the system,) the molecule that each atom is in.
        originals: (atoms of the system,) the row of `Atoms` that each is a copy of.
    """

    def __init__(self, atoms: Atoms, molecules: list[tuple[int, int]]) -> None:
        kinds, counts = np.array(molecules, np.int64).T
        self.lines = np.repeat(np.arange(len(kinds)), counts)
        self.types = kinds[self.lines]
        sizes = np.diff(atoms.starts)[self.types]
        self.molecules = np.repeat(np.arange(len(sizes)), sizes)
        self.originals = ranges(atoms.starts[self.types], sizes)
        self._atoms = atoms
        self._shifts = np.cumsum(sizes) - sizes - atoms.starts[self.types]

    def of(self, terms: Terms) -> Terms:
        """The terms of molecule types, for each molecule of the system."""
        rows, shifts = self._rows(terms.atoms)
        atoms, values = terms.atoms.take(rows, axis=0), terms.values.take(rows, axis=0)
        return Terms(atoms + shifts, values, terms.places[rows])

    def of_pairs(self, pairs: Indices) -> Indices:
        rows, shifts = self._rows(pairs)
        return (pairs.take(rows, axis=0) + shifts).astype(np.int32)

    def _rows(self, atoms: Integers | Indices) -> tuple[Integers, Integers]:
        """For each term of the system, its row of `atoms` and what to add to that."""
        owners = self._atoms.molecule_types[atoms[:, 0]]
        counts = np.bincount(owners, minlength=len(self._atoms.starts))
        rows = ranges((np.cumsum(counts) - counts)[self.types], counts[self.types])
        shifts = np.repeat(self._shifts, counts[self.types])
        return np.argsort(owners, kind="stable")[rows], shifts[:, None]
