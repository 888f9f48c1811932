"""Choosing atoms by text, such as "protein and not hydrogen". docs/files.md lists the words.

The words are those that VMD and MDAnalysis share.
"""

import difflib
import functools
import re
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .model.arrays import Floats, Indices, atom_vectors
from .model.box import box_vectors
from .model.distances import nearest_distances
from .model.text import printable
from .model.topology import ELEMENTS, Names, Topology, in_water_residue

__all__ = ["select"]

Mask = NDArray[np.bool_]

WATER = (
    *("HOH", "H2O", "DOD", "WAT", "SOL", "SPC", "SPCE", "OPC", "OPC3"),
    *("TIP", "TIP3", "TIP4", "TIP5", "TP3", "TP4", "TP5", "T3P", "T4P", "T4E", "T5P"),
)
_CAPS = ("ACE", "NME", "NMA", "NH2", "NHE")
_BACKBONE = ("N", "CA", "C", "O")
# Bonded to the backbone, and so in no side chain.
_ON_BACKBONE = (
    *("H", "HN", "H1", "H2", "H3", "HT1", "HT2", "HT3", "HA", "HA1", "HA2", "HA3", "HXT"),
    *("OXT", "OT1", "OT2", "OC1", "OC2", "O1", "O2"),
)
_SUGAR_RING = ("C1'", "C2'", "C3'", "C4'", "O4'")
_NO_ELEMENT_OR_NOBLE_GAS = (0, 2, 10, 18, 36, 54)  # atomic numbers
_MAX_DEPTH = 100
_UNITS = {"nm": 1.0, "a": 0.1, "å": 0.1, "angstrom": 0.1, "angstroms": 0.1}
_LONGEST_WITHOUT_UNIT = 2.0  # nm; a greater number was probably meant in angstroms

_TOKEN = re.compile(r"""[()]|"[^"]*"|'[^']*'|[^\s()]+""")
_RANGE = re.compile(r"(-?\d{1,18})(?:(?: to |[-:])(-?\d{1,18}))?")
_WITH_CODE = re.compile(r"-?\d+[A-Za-z]")


def select(
    topology: Topology | None,
    text: str,
    positions: ArrayLike | None = None,
    box: ArrayLike | None = None,
) -> Indices:
    """Find the atoms that a selection describes.

    Args:
        topology: The names to select by, usually `system.topology`.
        text: Classes of atoms, such as `protein`, `backbone`, `water` and `heavy`, and properties
            with their values, such as `name CA C*`, `resname DPPC` and `resid 5 to 20`, and index
            groups, such as `group MEMB` or just `MEMB`. They are combined with `not`, `and`, `or`
            and parentheses, and widened with `within 0.5 of` and `same residue as`.
        positions: (atoms, 3) in nm, which only `within` needs.
        box: Three lengths or three row vectors in nm, for distances between the nearest images.

    Returns:
        (selected,) the indices of those atoms, counting from zero, in increasing order.

    Raises:
        ValueError: For an unknown word, a name or number that the topology lacks, a selection of
            no atom, or a topology that is None.
    """
    try:
        if topology is None:
            raise ValueError("the system has no atom names")
        if positions is not None:
            positions = atom_vectors(positions, "positions", topology.atoms)
        mask = _Parser(topology, text, positions, None if box is None else box_vectors(box)).parse()
        if not mask.any():
            raise ValueError("it matches no atom")
    except ValueError as error:
        raise ValueError(printable(f"the selection {text!r} is refused: {error}")) from None
    return np.flatnonzero(mask).astype(np.int32)


def matching(topology: Topology, text: str) -> Mask:
    """(atoms,) for a selection of our own, by classes of atoms, which may match none."""
    return _Parser(topology, text, None, None).parse()


def needs_positions(text: str) -> bool:
    return "within" in _TOKEN.findall(text.lower())


def find_group(topology: Topology, name: str) -> Indices | None:
    """The atoms of the first index group of this name, in any case, as grompp matches them."""
    return next((atoms for own, atoms in topology.groups if own.lower() == name.lower()), None)


def _group(topology: Topology, name: str) -> Mask:
    if not topology.groups:
        raise ValueError("the system has no index groups; give an index file")
    if (atoms := find_group(topology, name)) is None:
        known = [own for own, _ in topology.groups]
        raise ValueError(f"the system has no index group {name!r}; {_hint(name, known)}")
    return np.bincount(atoms, minlength=topology.atoms) > 0


def _residues_with(topology: Topology, names: Iterable[str]) -> Mask:
    """For each residue, whether it has an atom of every name."""
    found = np.ones(len(topology.residue_names), bool)
    for name in names:
        residues = topology.atom_residues[topology.atom_names == name]
        found &= np.bincount(residues, minlength=len(found)) > 0
    return found


def _amino_acids(topology: Topology) -> Mask:
    # Known by their atoms, as every force field has its own names for modified and end residues.
    return _residues_with(topology, ("N", "CA", "C"))[topology.atom_residues]


def _protein(topology: Topology) -> Mask:
    return _amino_acids(topology) | np.isin(topology.residue_names, _CAPS)[topology.atom_residues]


def _ion(topology: Topology) -> Mask:
    """Atoms that are a residue on their own, noble gases aside."""
    alone: Mask = np.bincount(topology.atom_residues)[topology.atom_residues] == 1
    return alone & ~np.isin(topology.atomic_numbers, _NO_ELEMENT_OR_NOBLE_GAS)


_CLASSES: dict[str, Callable[[Topology], Mask]] = {
    "all": lambda t: np.ones(t.atoms, bool),
    "protein": _protein,
    "backbone": lambda t: _amino_acids(t) & np.isin(t.atom_names, _BACKBONE),
    "sidechain": lambda t: _amino_acids(t) & ~np.isin(t.atom_names, _BACKBONE + _ON_BACKBONE),
    "nucleic": lambda t: _residues_with(t, _SUGAR_RING)[t.atom_residues],
    "water": lambda t: (
        np.isin(t.residue_names, WATER)[t.atom_residues]
        | in_water_residue(t.atomic_numbers, t.atom_residues)
    ),
    "ion": _ion,
    "hydrogen": lambda t: t.atomic_numbers == 1,
    "heavy": lambda t: t.atomic_numbers > 1,
}
_PROPERTIES = ("name", "resname", "chain", "element", "resid", "index", "group")
_SYNONYMS = {"ions": "ion", "waters": "water", "noh": "heavy", "resseq": "resid", "segid": "chain"}
_OPERATORS = ("and", "or", "not", "within", "(", ")")


class _Parser:
    """Recursive descent, in which `not` binds tightest, then `and`, then `or`.

    `within` and `same` take all that follows them, as in VMD and MDAnalysis.
    """

    def __init__(
        self, topology: Topology, text: str, positions: Floats | None, box: Floats | None
    ) -> None:
        self.topology, self.positions, self.box = topology, positions, box
        self.tokens: list[str] = _TOKEN.findall(text)[::-1]  # the next one is the last

    def parse(self) -> Mask:
        mask = self.union(0)
        if self.tokens:
            raise ValueError(f"expected 'and' or 'or' before {self.tokens[-1]!r}")
        return mask

    def is_next(self, word: str) -> bool:
        return bool(self.tokens) and self.tokens[-1].lower() == word

    def take(self, word: str) -> bool:
        """Whether `word` comes next. If so, it is consumed."""
        if found := self.is_next(word):
            self.tokens.pop()
        return found

    def union(self, depth: int) -> Mask:
        mask = self.intersection(depth)
        while self.take("or"):
            mask = mask | self.intersection(depth)
        return mask

    def intersection(self, depth: int) -> Mask:
        mask = self.term(depth)
        while self.take("and") or self.is_next("within"):
            mask = mask & self.term(depth)
        return mask

    def term(self, depth: int) -> Mask:
        """A negation, a selection in parentheses, a class, or a property with its values."""
        if depth > _MAX_DEPTH:
            raise ValueError(f"it is nested more than {_MAX_DEPTH} deep")
        if self.take("not"):
            return ~self.term(depth + 1)
        if self.take("("):
            mask = self.union(depth + 1)
            if not self.take(")"):
                raise ValueError("a parenthesis is not closed")
            return mask
        if self.take("within"):
            return self.within(depth + 1)
        if self.take("same"):
            return self.same(depth + 1)
        if not self.tokens:
            raise ValueError("it ends where a word is expected")
        given = self.tokens.pop()
        word = _SYNONYMS.get(given.lower(), given.lower())
        groups = [name for name, _ in self.topology.groups]
        if word in _CLASSES:
            # So "Backbone" is the group of that name, and "backbone" is always our own.
            if given.islower() or given not in groups:
                return _CLASSES[word](self.topology)
            return _group(self.topology, given)
        if word not in _PROPERTIES:
            if find_group(self.topology, given) is not None:
                return _group(self.topology, given)
            known = [*_CLASSES, *_PROPERTIES, "within", "same", *groups]
            raise ValueError(f"unknown word {given!r}; {_hint(given, known)}")
        values = []
        while self.tokens and self.tokens[-1].lower() not in _OPERATORS:
            value = self.tokens.pop()
            values.append(value[1:-1] if value[0] == value[-1] and value[0] in "\"'" else value)
        if not values:
            raise ValueError(f"{given!r} needs a value")
        return self.by_property(word, values)

    def within(self, depth: int) -> Mask:
        words: list[str] = []
        while self.tokens and len(words) < 2 and not self.is_next("of"):
            words.append(self.tokens.pop().lower())
        length = re.fullmatch(rf"(\d+\.?\d*|\.\d+) ?({'|'.join(_UNITS)})?", " ".join(words))
        if not (length and self.take("of")):
            raise ValueError("expected a distance and 'of', such as 'within 0.5 of protein'")
        number, unit = length.groups()
        if not unit and float(number) > _LONGEST_WITHOUT_UNIT:
            raise ValueError(f"distances are in nm; write '{number} A', or else '{number} nm'")
        around = self.union(depth)
        if self.positions is None:
            raise ValueError(
                "'within' needs positions; give the indices from the `select` of an input or of a "
                "simulation"
            )
        if not around.any():
            raise ValueError("'within' takes all that follows it, and that matches no atom")
        reach = float(number) * _UNITS[unit or "nm"]
        distances = nearest_distances(self.positions, self.positions[around], self.box, reach)
        return np.isfinite(distances)

    def same(self, depth: int) -> Mask:
        residues = self.topology.atom_residues
        parts = {"residue": residues, "chain": self.topology.residue_chains[residues]}
        part = next((parts[word] for word in parts if self.take(word)), None)
        if part is None or not self.take("as"):
            raise ValueError("expected 'same residue as' or 'same chain as'")
        return np.isin(part, part[self.union(depth)])

    def by_property(self, word: str, values: list[str]) -> Mask:
        t = self.topology
        if word == "name":
            return _match_names(t.atom_names, values, "atom name")
        if word == "resname":
            return _match_names(t.residue_names, values, "residue name")[t.atom_residues]
        if word == "chain":
            return _match_names(t.chain_ids, values, "chain")[t.residue_chains][t.atom_residues]
        if word == "element":
            symbols = np.array(ELEMENTS)[t.atomic_numbers]
            return _match_names(symbols, [value.capitalize() for value in values], "element")
        if word == "group":
            return functools.reduce(np.logical_or, (_group(t, name) for name in values))
        if word == "index":
            return _match_numbers(np.arange(t.atoms), values, word)
        return _match_residues(t, values)[t.atom_residues]


def _match_residues(topology: Topology, values: list[str]) -> Mask:
    """A number takes in all its insertion codes, and one with a code, such as 52A, only that."""
    values = " ".join(values).replace(",", " ").split()
    coded = [value for value in values if _WITH_CODE.fullmatch(value)]
    codes = topology.residue_insertion_codes
    labels = np.where(codes == "", "", np.strings.add(topology.residue_ids, codes))
    plain = [value for value in values if value not in coded]
    numbers = topology.residue_ids.astype(np.int64)
    return _match_names(labels, coded, "inserted residue") | _match_numbers(numbers, plain, "resid")


def _match_names(names: Names, patterns: list[str], what: str) -> Mask:
    """Which of `names` match a pattern. Every pattern must match some."""
    present: list[str] = np.unique(names).tolist()
    chosen = []
    for pattern in patterns:
        matches = [name for name in present if name == pattern or fnmatchcase(name, pattern)]
        if not matches:
            hint = "use 'water'" if pattern in WATER else _hint(pattern, present)
            raise ValueError(f"the system has no {what} {pattern!r}; {hint}")
        chosen += matches
    return np.isin(names, chosen)


def _match_numbers(numbers: NDArray[np.int64], values: list[str], what: str) -> Mask:
    """Which of `numbers` are among the values and ranges. Each of those must hold some."""
    mask = np.zeros(len(numbers), bool)
    for item in re.findall(r"[^ ,]+(?: to [^ ,]+)?", " ".join(values).lower()):
        if not (match := _RANGE.fullmatch(item)):
            raise ValueError(f"{what} takes numbers and ranges such as 5 to 20, not {item!r}")
        inside = (numbers >= int(match[1])) & (numbers <= int(match[2] or match[1]))
        if not inside.any():
            span = f"{numbers.min()} to {numbers.max()}"
            raise ValueError(f"the system has no {what} {item}; they run from {span}")
        mask |= inside
    return mask


def _hint(word: str, known: list[str]) -> str:
    by_case = {name.lower(): name for name in known if name}
    if close := difflib.get_close_matches(word.lower(), by_case, n=1, cutoff=0.7):
        return f"did you mean {by_case[close[0]]!r}?"
    names = list(by_case.values())
    return "there are " + (", ".join(names[:30]) or "none") + (", ..." if len(names) > 30 else "")
