"""What PDB and mmCIF files share: atom records, from which residues and elements follow."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...model.arrays import Indices
from ...model.topology import ELEMENTS, Names, Topology, in_water_residue
from ..chemistry import unique_pairs
from ..names import STANDARD_RESIDUES, changes, named_topology, standard_residue_name
from ..reading import Coordinates

Flags = NDArray[np.bool_]

_NUMBERS = {symbol.upper(): number for number, symbol in enumerate(ELEMENTS) if symbol}
_SYMBOLS = {**_NUMBERS, "D": 1, "EP": 0, "VS": 0}  # deuterium, and virtual sites
_CHARMM_IONS = {"LIT": 3, "SOD": 11, "CLA": 17, "POT": 19, "CAL": 20, "RUB": 37, "CAD": 48}
_CHARMM_IONS |= {"CES": 55, "BAR": 56}
_IN_MOLECULES = ("CL", "BR", "FE", "MG", "ZN")  # other names start with a symbol of one letter
NONMETALS = (0, 1, 5, 6, 7, 8, 9, 14, 15, 16, 17, 34, 35, 53)  # and virtual sites


@dataclass(frozen=True)
class Structure:
    """The columns of a file's atom records, with a value for each atom.

    Attributes:
        symbols: Of the elements, in capitals, and empty where the file has none.
        new_chain: Whether the file starts a chain there, apart from any change of its identifier.
        lines: Where each record is in the file.
        bonds: (bonds, 2) those that the file lists.
    """

    coordinates: Coordinates
    residue_names: Names
    residue_ids: Names
    insertion_codes: Names
    chain_ids: Names
    symbols: Names
    new_chain: Flags
    lines: NDArray[np.int64]
    bonds: Indices

    def topology(self) -> Topology:
        """With the bonds of water and those that the file lists, but no others."""
        names = self.coordinates.atom_names
        assert names is not None
        starts = self.new_chain.copy()
        for column in self.chain_ids, self.residue_ids, self.insertion_codes, self.residue_names:
            starts |= changes(column)
        starts = _split_repeats(names, starts, self.bonds)
        residues = np.cumsum(starts, dtype=np.int32) - 1
        alone = np.bincount(residues)[residues] == 1
        atoms = list(zip(self.symbols.tolist(), names.tolist(), alone.tolist(), strict=True))
        known = {atom: _element(*atom) for atom in set(atoms)}
        numbers = np.array([known[atom] for atom in atoms], np.int32)

        # A metal that a protein, nucleic acid or water binds is an ion, with no bond to it.
        standard = [
            standard_residue_name(n) in STANDARD_RESIDUES for n in self.residue_names[starts]
        ]
        metal, bonds = ~np.isin(numbers, NONMETALS), self.bonds
        bonds = bonds[~(metal[bonds] & np.array(standard)[residues[bonds[:, ::-1]]]).any(axis=1)]
        in_water = in_water_residue(numbers, residues)
        oxygens, hydrogens = (np.flatnonzero(in_water & (numbers == z)) for z in (8, 1))
        of_water = np.column_stack([oxygens.repeat(2), hydrogens]).astype(np.int32)
        bonds = np.concatenate([bonds[~in_water[bonds].all(axis=1)], of_water])
        return named_topology(
            names,
            self.residue_names,
            self.residue_ids,
            numbers,
            unique_pairs(bonds[bonds[:, 0] != bonds[:, 1]]),
            chain_ids=self.chain_ids,
            insertion_codes=self.insertion_codes,
            new_residue=starts,
            new_chain=self.new_chain,
        )


def later_locations(atoms: Iterable[tuple[int, str, Hashable, str, str]]) -> set[int]:
    """Which of the atoms that have an alternate location are not in their first.

    Args:
        atoms: For each, its index, its location, what marks its residue, that residue's name, and
            its own name. The other locations may hold another residue altogether.
    """
    first_residue: dict[Hashable, tuple[str, str]] = {}
    first_location: dict[Hashable, str] = {}
    later = set()
    for index, location, residue, residue_name, name in atoms:
        own_location, own_name = first_residue.setdefault(residue, (location, residue_name))
        another_residue = residue_name != own_name and location != own_location
        if another_residue or first_location.setdefault((residue, name), location) != location:
            later.add(index)
    return later


def _split_repeats(names: Names, starts: Flags, bonds: Indices) -> Flags:
    """Residues with one number are known by their repeating atom names, unless bonds join them."""
    firsts, texts, starts = np.flatnonzero(starts).tolist(), names.tolist(), starts.copy()
    opened, closed = (np.bincount(ends + 1, minlength=len(names) + 1) for ends in np.sort(bonds).T)
    crossed = np.cumsum(opened - closed)  # by bonds, between each atom and the one before
    for first, end in zip(firsts, [*firsts[1:], len(texts)], strict=True):
        if texts[first] not in texts[first + 1 : end]:
            continue
        joined = "\n".join(texts[first:end]) + "\n"
        period = joined.count("\n", 0, (joined + joined).index(joined, 1))
        is_chain_of_one_element = period == 1 and texts[first] in ("C", "N", "O", "H")
        if not is_chain_of_one_element and not crossed[first + period : end : period].any():
            starts[first:end:period] = True
    return starts


def _element(symbol: str, name: str, alone: bool) -> int:
    """The atomic number, from the atom's name if the file has no symbol. A site has zero."""
    if symbol in _SYMBOLS:
        return _SYMBOLS[symbol]
    name = name.upper().strip("0123456789+-")
    if alone and (number := _CHARMM_IONS.get(name) or _NUMBERS.get(name[:2])):
        return number
    if name == "OM":  # CHARMM's name for the fourth site of water
        return 0
    return _NUMBERS.get(name[:2] if name.startswith(_IN_MOLECULES) else name[:1], 0)
