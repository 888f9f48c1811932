"""The sections before the first molecule type, with grompp's rules of overriding and matching."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

import numpy as np

from ...model.arrays import Floats
from ..reading import quoted
from .forms import ATOMS, Form, Trait, form_of, wrong_count
from .lines import Fault, leading_numbers, number, whole_number

WILDCARD = "X"
_HEAVIER_THAN_PHOSPHORUS = 35  # amu
_RULES = {"1": 1, "2": 2, "3": 3, "geometric": 1, "arithmetic": 2, "geomsigeps": 3}
_SECTIONS_OF_TYPES = {
    "bondtypes": "bonds",
    "angletypes": "angles",
    "constrainttypes": "constraints",
}
SECTIONS = (
    *("defaults", "atomtypes", *_SECTIONS_OF_TYPES, "dihedraltypes", "pairtypes", "cmaptypes"),
    *("nonbond_params", "implicit_genborn_params", "implicit_surface_params"),
)

Key = tuple[str, ...]


class AtomType(NamedTuple):
    bonded_type: str
    atomic_number: int  # zero if it is not given
    mass: float
    charge: float
    particle: str  # A for an atom, V for a virtual site, S for a shell
    lennard_jones: tuple[float, float]  # V and W
    place: int


class BondedType(NamedTuple):
    rank: int  # of two types that fit equally well, the earlier is taken
    names: Key
    lines: list[list[float]]  # the parameters, of the states A and B


class CmapType(NamedTuple):
    residues: Key  # * for any
    energies: Floats  # (n, n) from -180 degrees
    place: int


@dataclass
class ForceField:
    """The tables of types. Each bonded type is there forwards and backwards.

    Attributes:
        overrides: The place and the name of each type that was given again, with other values.
    """

    rule: int = 0
    generates_pairs: bool = False
    fudge_lj: float = 1.0
    fudge_qq: float = 1.0
    atom_types: dict[str, AtomType] = field(default_factory=dict)
    bonded_names: dict[str, None] = field(default_factory=dict)  # in their order
    nonbonded: dict[Key, list[float]] = field(default_factory=dict)
    pairs: dict[Key, list[float]] = field(default_factory=dict)
    bonded: dict[Form, dict[Key, BondedType]] = field(default_factory=lambda: defaultdict(dict))
    cmaps: list[CmapType] = field(default_factory=list)
    overrides: list[tuple[int, str]] = field(default_factory=list)
    _cmaps_by_types: dict[Key, list[int]] = field(default_factory=dict)
    _last_proper: Key = ()

    def read(self, section: str, words: list[str], place: int) -> None:
        """Take in one line."""
        if section == "defaults":
            self._defaults(words, place)
        elif section == "atomtypes":
            self._atom_type(words, place)
        elif section in ("nonbond_params", "pairtypes"):
            self._pair_type(section, words, place)
        elif section == "dihedraltypes":
            self._dihedral_type(words, place)
        elif section == "cmaptypes":
            self._cmap_type(words, place)
        elif section in _SECTIONS_OF_TYPES:
            atoms = ATOMS[_SECTIONS_OF_TYPES[section]]
            _require(words, atoms + 1, place, f"{atoms} atom types and a function")
            form = form_of(_SECTIONS_OF_TYPES[section], whole_number(words[atoms], place), place)
            names = self._known(words[:atoms], place)
            self._set(form, names, _parameters(form, words[atoms + 1 :], place), place)

    @property
    def is_martini(self) -> bool:
        """Whether it has beads, far heavier than atoms, that every version of Martini has."""
        beads = [self.atom_types.get(name) for name in ("P1", "P5", "C1", "C5")]
        return all(bead and bead.mass > _HEAVIER_THAN_PHOSPHORUS for bead in beads)

    def bonded_type(self, form: Form, names: Key) -> BondedType | None:
        """Of the types that fit, the first with the fewest wildcards."""
        table = self.bonded[form]
        if names in table or not form.traits & Trait.WILDCARDS:
            return table.get(names)
        fitting = [table[key] for key in product(*((n, WILDCARD) for n in names)) if key in table]
        return min(fitting, key=lambda t: (t.names.count(WILDCARD), t.rank), default=None)

    def cmap_type(self, names: Key, residues: Key) -> int | None:
        """The index of the first map for atoms of these bonded types, in these residues."""
        for index in self._cmaps_by_types.get(names, ()):
            wanted = self.cmaps[index].residues
            if all(ours in ("*", theirs) for ours, theirs in zip(wanted, residues, strict=True)):
                return index
        return None

    def _defaults(self, words: list[str], place: int) -> None:
        if self.rule:
            raise Fault(place, "the topology has [ defaults ] already")
        _require(words, 2, place, "a nonbonded function and a combination rule")
        if words[0].lower() not in ("1", "lj"):
            raise Fault(place, "only the nonbonded function 1, Lennard-Jones, is supported")
        if words[1].lower() not in _RULES:
            raise Fault(place, f"there is no combination rule {quoted(words[1])}")
        self.rule = _RULES[words[1].lower()]
        self.generates_pairs = len(words) > 2 and words[2][0] in "yY"
        given = leading_numbers(words[3:6], place)
        self.fudge_lj, self.fudge_qq, power = given + [1.0, 1.0, 12.0][len(given) :]
        if power != 12:
            raise Fault(place, f"a repulsion power of {power:g} is not supported, only 12")

    def _atom_type(self, words: list[str], place: int) -> None:
        """A bonded type and an atomic number are optional, which the particle type gives away."""
        if not self.rule:
            raise Fault(place, "[ defaults ] must come first, with a line of values")
        wanted = "a name, mass, charge, particle type and two Lennard-Jones parameters"
        _require(words, 6, place, wanted)
        letters = [n for n in (5, 3) if len(words[n]) == 1 and words[n].isalpha()]
        column = letters[0] if letters else 4
        _require(words, column + 3, place, wanted)
        name, *optional = words[: column - 2]
        numbered = len(optional) == 2 or any(word.lstrip("+-").isdigit() for word in optional)
        atomic_number = whole_number(optional.pop(), place) if numbered else 0
        bonded = optional[0] if optional else name
        particle = words[column].upper().replace("D", "V")
        if particle not in tuple("ANSBV"):
            raise Fault(place, f"{quoted(words[column])} is not a particle type, such as A or V")
        if any(len(each) == 1 and each.isdigit() for each in (name, bonded)):
            raise Fault(place, "an atom type cannot be named by one digit")
        mass, charge, v, w = (number(words[column + n], place) for n in (-2, -1, 1, 2))
        new = AtomType(bonded, atomic_number, mass, charge, particle, (v, w), place)
        if self.atom_types.get(name, new)._replace(place=place) != new:
            self.overrides.append((place, f"the atom type {name}"))
        self.atom_types[name] = new
        self.bonded_names[bonded] = None

    def _pair_type(self, section: str, words: list[str], place: int) -> None:
        _require(words, 3, place, "two atom types and a function")
        for name in words[:2]:
            if name not in self.atom_types:
                raise Fault(place, f"there is no atom type {quoted(name)}")
        pair, function = section == "pairtypes", whole_number(words[2], place)
        if function not in ((1, 2) if pair else (1,)):
            raise Fault(place, f"[ {section} ] function {function} is not supported")
        values = leading_numbers(words[3:], place)
        lenient = pair and self.generates_pairs and len(values) > 2
        if len(values) not in ((2, 4) if pair else (2,)) and not lenient:
            raise Fault(place, f"[ {section} ] takes 2 parameters, and this line has {len(values)}")
        table = self.pairs if pair else self.nonbonded
        if table.get((words[0], words[1]), values[:2]) != values[:2]:
            self.overrides.append((place, f"{words[0]} {words[1]} in [ {section} ]"))
        table[words[0], words[1]] = table[words[1], words[0]] = values[:2]

    def _dihedral_type(self, words: list[str], place: int) -> None:
        """Two types are a dihedral's inner atoms, or the outer atoms of a harmonic improper."""
        digits = [n for n in (2, 4) if n < len(words) and len(words[n]) == 1 and words[n].isdigit()]
        if not digits:
            raise Fault(place, "a dihedral type has 2 or 4 atom types, and then a function to 9")
        given, function = words[: digits[0]], whole_number(words[digits[0]], place)
        self._known([name for name in given if name != WILDCARD], place)
        if len(given) == 2:
            a, b = given
            given = [a, WILDCARD, WILDCARD, b] if function == 2 else [WILDCARD, a, b, WILDCARD]
        form, names = form_of("dihedrals", function, place), tuple(given)
        most = digits[0] + 1 + form.parameters + form.b_parameters  # grompp reads no further
        values = _parameters(form, words[digits[0] + 1 : most], place)
        old = self.bonded[form].get(names)
        if function != 9 or old is None:
            self._set(form, names, values, place)
        elif names != self._last_proper and any(line != values for line in old.lines):
            cause = f"the dihedral type {' '.join(names)} has other lines, and not just before this"
            raise Fault(place, cause)
        elif values not in old.lines:
            old.lines.append(values)
        if old is None and form is Form.PROPER_DIHEDRAL:
            self._last_proper = names

    def _set(self, form: Form, names: Key, values: list[float], place: int) -> None:
        """A type that is given again, either way round, gets the new values in all its lines."""
        table = self.bonded[form]
        if names in table:
            if table[names].lines != [values]:
                self.overrides.append((place, f"the type {' '.join(names)} of {form}"))
                for key in (names, names[::-1]):
                    table[key].lines[:] = [values] * len(table[key].lines)
            return
        lines = backwards = [values]
        if form is Form.LINEAR_ANGLE:
            backwards = [[1 - values[0], values[1], 1 - values[2], values[3]]]
        table[names] = BondedType(len(table), names, lines)
        table.setdefault(names[::-1], BondedType(len(table), names[::-1], backwards))

    def _cmap_type(self, words: list[str], place: int) -> None:
        """An atom is named by its type, or as TYPE-RESIDUE."""
        _require(words, 8, place, "five atom types, a function and the two sizes of the grid")
        form_of("cmap", whole_number(words[5], place), place)
        atoms = [word.partition("-") for word in words[:5]]
        names = self._known([name for name, _, _ in atoms], place)
        if len({bool(residue) for _, _, residue in atoms}) > 1:
            raise Fault(place, "either all five atom types of a CMAP have a residue, or none")
        rows, columns = (whole_number(word, place) for word in words[6:8])
        if rows != columns or rows < 1 or len(words) - 8 != rows * columns:
            raise Fault(
                place,
                f"a square grid is needed, not {rows} x {columns} with {len(words) - 8} values",
            )
        energies = np.reshape([number(word, place) for word in words[8:]], (rows, columns))
        self._cmaps_by_types.setdefault(names, []).append(len(self.cmaps))
        self.cmaps.append(CmapType(tuple(r or "*" for _, _, r in atoms), energies, place))

    def _known(self, names: list[str], place: int) -> Key:
        for name in names:
            if name not in self.bonded_names:
                raise Fault(place, f"no atom type has the bonded type {quoted(name)}")
        return tuple(names)


def _require(words: list[str], count: int, place: int, what: str) -> None:
    if len(words) < count:
        raise Fault(place, f"this line is too short for {what}: {quoted(' '.join(words))}")


def _parameters(form: Form, words: list[str], place: int) -> list[float]:
    values = leading_numbers(words, place)
    if len(values) == form.parameters:
        return values + values[: form.b_parameters]
    if len(values) != form.parameters + form.b_parameters:
        raise Fault(place, wrong_count(form, len(values)))
    return values
