"""A PSF, as CHARMM, psfgen, VMD and ParmEd write it: atoms, and lists of them for each term."""

import re
from string import ascii_letters
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...model.arrays import Floats, Indices
from ...model.topology import Names
from ..reading import LARGEST_NUMBER, LineError, quoted

_HEADING = re.compile(r"\n[ \t]*+(\d{1,10}+)(?:[ \t]++\d++)?+[ \t]*+!([A-Z]+)[^\n]*")
_NO_INTEGER = re.compile(r"[^0-9 \t\n]")
_HEAVIEST_DRUDE = 0.9  # amu; a Drude particle has 0.4
_LONGEST_LINE = 200  # of an atom; CHARMM's longest has under 130 characters


class Atoms(NamedTuple):
    """A value for each atom."""

    segments: Names
    residue_ids: Names
    insertion_codes: Names
    residue_names: Names
    names: Names
    types: Names
    charges: Floats
    masses: Floats


class LonePair(NamedTuple):
    site: int
    hosts: list[int]
    by_mass: bool
    values: list[float]  # three, in angstroms and degrees
    line: int


class Psf:
    """Atoms count from zero in all that this returns."""

    def __init__(self, text: str) -> None:
        self._text = f"\n{text}"
        headings = list(_HEADING.finditer(self._text))
        ends = [*(heading.start() for heading in headings[1:]), len(self._text)]
        self._sections: dict[str, tuple[re.Match[str], int]] = {}
        for heading, end in zip(headings, ends, strict=False):
            if heading[2] in self._sections:
                raise LineError(self._line(heading.end()), f"a second !{heading[2]} section")
            self._sections[heading[2]] = heading, end
        flags = text.lstrip().partition("\n")[0].split()
        if "DRUDE" in flags:
            line = self._line(self._text.index("DRUDE"))
            raise LineError(line, "Drude polarizable force fields are not supported")
        self.atoms = self._atoms()
        needed = ["NBOND", "NTHETA", "NPHI", "NIMPHI"]
        for name in needed + ["NCRTERM"] * ("CMAP" in flags and "CA" in self.atoms.names):
            self._count(name)

    def __len__(self) -> int:
        return len(self.atoms.names)

    def fault(self, name: str, word: int, cause: str) -> LineError:
        """An error at the line that has this word of a section, counting from 0."""
        for number, line in self._lines(name):
            if (word := word - len(line.split())) < 0:
                return LineError(number, cause)
        return LineError(self._line(self._sections[name][0].end()), cause)

    def atom_fault(self, atom: int, cause: str) -> LineError:
        number, _ = self._lines("NATOM")[atom]
        return LineError(number, f"atom {atom + 1} ({self.atoms.names[atom]}) {cause}")

    def terms(self, name: str, size: int) -> Indices:
        """(terms, size) the atoms of a section such as NBOND."""
        if name not in self._sections:
            return np.zeros((0, size), np.int32)
        terms = self._indices(name, self._integers(name, self._count(name) * size))
        return terms.reshape(-1, size)

    def exclusions(self) -> Indices:
        """(pairs, 2) the explicit ones. The file has all partners, then where each atom's end."""
        if "NNB" not in self._sections or not (count := self._count("NNB")):
            return np.zeros((0, 2), np.int32)
        partners, ends = np.split(self._integers("NNB", count + len(self)), [count])
        sizes = np.diff(ends, prepend=0)
        if ends[-1] != count or sizes.min() < 0:
            raise self.fault("NNB", count, "the pointers of the exclusions do not fit their list")
        atoms, listed = np.repeat(np.arange(len(self)), sizes), partners != 0
        others = self._indices("NNB", np.where(listed, partners, 1))
        return np.array([atoms, others], np.int32).T[np.flatnonzero(listed & (atoms != others))]

    def lone_pairs(self) -> list[LonePair]:
        """A line for each, and then one list that has each lone pair followed by its hosts."""
        if "NUMLP" not in self._sections or not (count := self._count("NUMLP")):
            return []
        lines = self._lines("NUMLP")
        if len(lines) <= count:
            raise self.fault("NUMLP", 0, "the section !NUMLP is cut off")
        atoms = []
        for number, line in lines[count:]:
            words = line.split()
            if not all(re.fullmatch("[0-9]{1,10}", w) and 0 < int(w) <= len(self) for w in words):
                raise LineError(number, f"expected the atoms of lone pairs: {quoted(line)}")
            atoms += [int(word) - 1 for word in words]
        lone_pairs = []
        for number, line in lines[:count]:
            try:
                hosts, first, by_mass, *rest = line.split()
                values, start, end = list(map(float, rest)), int(first), int(first) + int(hosts)
                if not (0 < start <= end <= len(atoms) and by_mass in ("T", "F")):
                    raise ValueError
                if len(values) != 3 or not all(abs(value) < LARGEST_NUMBER for value in values):
                    raise ValueError
            except ValueError:
                cause = f"this lone pair is malformed, or its atoms are cut off: {quoted(line)}"
                raise LineError(number, cause) from None
            pair = LonePair(atoms[start - 1], atoms[start:end], by_mass == "T", values, number)
            lone_pairs.append(pair)
        return lone_pairs

    def _line(self, place: int) -> int:
        return self._text.count("\n", 0, place)

    def _count(self, name: str) -> int:
        if name not in self._sections:
            raise ValueError(f"it is cut off: there is no !{name} section")
        return int(self._sections[name][0][1])

    def _lines(self, name: str) -> list[tuple[int, str]]:
        """The number and text of those that are not blank."""
        heading, end = self._sections[name]
        lines = enumerate(self._text[heading.end() : end].split("\n"), self._line(heading.end()))
        return [(number, line) for number, line in lines if line and not line.isspace()]

    def _check_count(self, name: str, found: int, count: int, what: str) -> None:
        if found != count:
            fault = "is cut off" if found < count else "is too long"
            cause = f"the section !{name} {fault}: it has {found} {what}, and should have {count}"
            raise LineError(self._line(self._sections[name][0].end()), cause)

    def _integers(self, name: str, count: int) -> NDArray[np.int64]:
        heading, end = self._sections[name]
        if wrong := _NO_INTEGER.search(self._text, heading.end(), end):
            cause = f"the section !{name} has {wrong[0]!r} among its atom numbers"
            raise LineError(self._line(wrong.start()), cause)
        values = np.fromstring(self._text[heading.end() : end].strip(), np.int64, sep=" ")
        self._check_count(name, len(values), count, "numbers")
        return values

    def _indices(self, name: str, numbers: NDArray[np.int64]) -> Indices:
        if (wrong := (numbers < 1) | (numbers > len(self))).any():
            cause = f"there is no atom {numbers[wrong][0]}: the file has {len(self)}"
            raise self.fault(name, int(wrong.argmax()), cause)
        return (numbers - 1).astype(np.int32)

    def _atoms(self) -> Atoms:
        count, lines = self._count("NATOM"), self._lines("NATOM")
        self._check_count("NATOM", len(lines), count, "atoms")
        if not count:
            raise ValueError("it has no atoms")
        texts: list[str] = []
        numbers: list[float] = []
        for number, line in lines:
            words = line[:_LONGEST_LINE].split()
            if len(words) > 5 and "." in words[5]:  # the charge comes early: there is no segment
                words.insert(1, "")
            try:
                charge, mass = float(words[6]), float(words[7])
                if not abs(charge) < LARGEST_NUMBER > mass >= 0:
                    raise ValueError
            except (ValueError, IndexError):
                cause = "expected a number, segment, residue number and name, atom name and type"
                raise LineError(number, f"{cause}, charge and mass: {quoted(line)}") from None
            if 0 < mass < _HEAVIEST_DRUDE and words[4][0] == "D":
                raise LineError(number, "Drude polarizable force fields are not supported")
            texts += words[1:6]
            numbers += charge, mass
        segments, ids, residues, names, types = (np.array(texts[n::5]) for n in range(5))
        codes, digits = np.full(count, ""), np.strings.rstrip(ids, ascii_letters)
        if (coded := (digits != ids) & np.strings.isdigit(np.strings.lstrip(digits, "-"))).any():
            codes = np.where(coded, np.strings.lstrip(ids, "-0123456789"), "")
            ids = np.where(coded, digits, ids)
        charges, masses = np.reshape(numbers, (-1, 2)).T
        return Atoms(segments, ids, codes, residues, names, types, charges, masses)
