"""A CHARMM parameter set, in its own units: kcal/mol, angstroms and degrees."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...terms import MAX_PERIODICITY
from ..reading import LARGEST_NUMBER, quoted
from .streams import Block, Line, read_blocks

Types = tuple[str, ...]

# CHARMM knows a keyword by its first four letters.
_SECTIONS = {
    **{word: word for word in ("ATOM", "BOND", "CMAP", "NBFI", "HBON", "THOL", "EQUI", "FLUC")},
    **dict.fromkeys(("ANGL", "THET", "UREY"), "ANGL"),
    **dict.fromkeys(("DIHE", "PHI"), "DIHE"),
    **dict.fromkeys(("IMPR", "IMPH"), "IMPR"),
    **dict.fromkeys(("NONB", "NBON"), "NONB"),
}
# The atom types on a line of each section, and how many numbers may follow them.
_SHAPES = {
    "BOND": (2, (2,)),
    "ANGL": (3, (2, 4)),
    "DIHE": (4, (3,)),
    "IMPR": (4, (3,)),
    "CMAP": (8, (1,)),
    "NONB": (1, (3, 6, 7)),
    "NBFI": (2, (2, 4)),
}
# Where an X may stand for any type, from the first choice to the last.
_WILDCARDS = {
    "BOND": ["AB", "AX"],
    "ANGL": ["ABC", "XBC", "AXC", "XBX"],
    "DIHE": ["ABCD", "XBCD", "AXCD", "XBCX", "AXXD", "XXCD", "XBXD", "XBXX", "AXXX"],
    "IMPR": ["ABCD", "AXXD", "XBCD", "AXCD", "XBCX", "XXCD", "XBXD", "XBXX", "AXXX"],
}


class Entry(NamedTuple):
    types: Types
    values: tuple[float, ...]
    line: Line


class Parameters:
    """Of lines for the same atom types, the later wins.

    Attributes:
        type_names: The names that MASS lines give each number, for a PSF with numbers for types.
        declared: The names on all MASS lines.
        lennard_jones: The lines of NONBONDED, in order.
        nbfixes: Those of NBFIX.
        exclusion_mode: NBXMOD.
        coulomb_14: E14FAC, the factor on the Coulomb energy of 1-4 pairs.
        geometric: Whether radii combine by their geometric mean, and not the arithmetic one.
    """

    def __init__(self, paths: Sequence[Path]) -> None:
        self.type_names: dict[int, set[str]] = {}
        self.declared: set[str] = set()
        self.lennard_jones: list[Entry] = []
        self.nbfixes: list[Entry] = []
        self.exclusion_mode, self.coulomb_14, self.geometric = 5, 1.0, False
        self._flexible = False
        self._bonded: dict[tuple[str, Types], list[Entry]] = {}
        for block in read_blocks(paths):
            self._read(block)

    def find(self, section: str, types: Types) -> list[Entry]:
        """The entry for a bond, angle, improper or CMAP, or those for a dihedral; or else none."""
        if section == "CMAP":
            return self._bonded.get((section, _key(section, types)), [])
        patterns = _WILDCARDS[section]
        if self._flexible:  # in that format, the entry with the fewest wildcards wins
            patterns = sorted(patterns, key=lambda pattern: pattern.count("X"))
        for pattern in patterns:
            for order in (types, types[::-1]):
                key = tuple("X" if p == "X" else t for p, t in zip(pattern, order, strict=True))
                if entries := self._bonded.get((section, _key(section, key))):
                    return entries
        return []

    def _read(self, block: Block) -> None:
        self._flexible |= block.flexible
        section, previous, lines = "", None, iter(block.lines)
        for line in lines:
            words = line.text.upper().split()
            if words[0] == "END":  # what follows is another file, joined on
                section = "END"
            elif words[0] == "MASS":
                self._declare(words, line)
            elif block.is_topology or words[0][:4] == "PRIN" or _is_title(words, section):
                continue
            elif words[0][:4] in _SECTIONS:
                section, previous = _SECTIONS[words[0][:4]], None
                self._flexible |= section == "ATOM"
                if section == "NONB":
                    self._read_options(words, line)
            elif section in _SHAPES:
                entry = _entry(section, words, line, lines)
                key = section, _key(section, entry.types)
                if section in ("NONB", "NBFI"):
                    (self.lennard_jones if section == "NONB" else self.nbfixes).append(entry)
                elif section == "DIHE" and key == previous:  # one more term of the same dihedral
                    others = [e for e in self._bonded[key] if e.values[1] != entry.values[1]]
                    self._bonded[key] = [*others, entry]
                else:
                    self._bonded[key] = [entry]
                previous = key
            elif section == "EQUI":
                raise line.fault("groups of equivalent atom types are not supported")
            elif section in ("", "ATOM"):
                raise line.fault("expected a section such as BONDS, or a MASS")
            # Lines of HBOND serve analysis. Those of THOLE and FLUCQ need a polarizable PSF.

    def _declare(self, words: list[str], line: Line) -> None:
        if len(words) < 4:
            raise line.fault("MASS takes a number, an atom type and a mass")
        self.declared.add(words[2])
        if (number := _number(words[1], line)) > 0:
            self.type_names.setdefault(int(number), set()).add(words[2])

    def _read_options(self, words: list[str], line: Line) -> None:
        """Those that belong to the force field. The others choose how interactions are cut off."""
        for word, following in zip(words, [*words[1:], ""], strict=True):
            if word.startswith("NBXM"):
                if abs(mode := _number(following, line)) not in (1, 2, 3, 4, 5):
                    raise line.fault("NBXMOD must be from 1 to 5, or the negative of that")
                self.exclusion_mode = int(mode)
            elif word.startswith("E14F"):
                self.coulomb_14 = _number(following, line)
            elif word.startswith(("GEOM", "ARIT")):
                self.geometric = word.startswith("GEOM")
            elif word == "EPS" and _number(following, line) != 1:
                raise line.fault("a dielectric constant EPS other than 1 is not supported")


def _is_title(words: list[str], section: str) -> bool:
    """A line of NONBONDED or NBFIX may also start with an asterisk, as a wildcard."""
    return words[0][0] == "*" and not (section in ("NONB", "NBFI") and words[-1][-1].isdigit())


def _key(section: str, types: Types) -> Types:
    if section == "CMAP":
        return _key("DIHE", types[:4]) + _key("DIHE", types[4:])
    return min(types, types[::-1])


def _entry(section: str, words: list[str], line: Line, following: Iterator[Line]) -> Entry:
    atoms, counts = _SHAPES[section]
    if len(words) - atoms not in counts:
        numbers = " or ".join(map(str, counts))
        raise line.fault(f"expected {atoms} atom types, and then {numbers} numbers")
    values = [_number(word, line) for word in words[atoms:]]
    if section in ("DIHE", "IMPR") and values[1] not in range(MAX_PERIODICITY + 1):
        raise line.fault(f"the multiplicity must be a whole number from 0 to {MAX_PERIODICITY}")
    if section == "CMAP":
        size = values.pop()
        if size < 2 or size % 2:
            raise line.fault("a CMAP is not supported unless its size is even")
        while len(values) < size * size and (row := next(following, None)):
            values += [_number(word, row) for word in row.text.upper().split()]
        if len(values) != size * size:
            raise line.fault(f"this CMAP has {len(values)} values, not {size * size:.0f}")
    return Entry(tuple(words[:atoms]), tuple(values), line)


def _number(word: str, line: Line) -> float:
    try:
        if abs(value := float(word.replace("D", "E"))) < LARGEST_NUMBER:
            return value
    except ValueError:
        pass
    raise line.fault(f"expected a number, not {quoted(word)}")
