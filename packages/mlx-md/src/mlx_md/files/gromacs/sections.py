"""Sorting a topology's text by section, in the order that grompp demands."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from ..reading import quoted
from . import force_field
from .force_field import ForceField
from .forms import ATOMS
from .lines import Block, Fault, whole_number
from .preprocessor import Preprocessor

UNSUPPORTED = (
    *("polarization", "water_polarization", "thole_polarization"),
    *("angle_restraints", "angle_restraints_z", "orientation_restraints"),
)
_TERMS = (*ATOMS, "virtual_sitesn", "exclusions", *UNSUPPORTED)
# Each section, and the one that must have come before it.
_AFTER = {
    **dict.fromkeys((*force_field.SECTIONS, "moleculetype"), "atomtypes"),
    **dict.fromkeys(_TERMS, "atoms"),
    "defaults": "",
    "atomtypes": "defaults",
    "atoms": "moleculetype",
    "system": "moleculetype",
    "molecules": "moleculetype",
    "intermolecular_interactions": "molecules",
}
_NAMES = {name.replace("_", ""): name for name in _AFTER}
_NAMES |= {f"dummies{kind}": f"virtual_sites{kind}" for kind in "1234n"}
_HEADER = re.compile(r"\n[ \t]*\[([^\]\n]*).*")


class MoleculeType(NamedTuple):
    name: str
    nrexcl: int
    place: int


@dataclass
class Section:
    """All the blocks under one heading. Each has a molecule type, and may ask for LEaP's order."""

    blocks: list[Block] = field(default_factory=list)
    owners: list[int] = field(default_factory=list)
    leap_order: list[bool] = field(default_factory=list)


@dataclass
class Sections:
    """A topology. The lines of its molecule types are still text.

    Attributes:
        force_field: The tables of types.
        molecule_types: In the order of the files.
        within: The sections of all molecule types, by name.
        between: Those of [ intermolecular_interactions ].
        molecules: The lines of [ molecules ]: the index of a molecule type, and how many there are.
    """

    force_field: ForceField = field(default_factory=ForceField)
    molecule_types: list[MoleculeType] = field(default_factory=list)
    within: dict[str, Section] = field(default_factory=lambda: defaultdict(Section))
    between: dict[str, Section] = field(default_factory=lambda: defaultdict(Section))
    molecules: list[tuple[int, int]] = field(default_factory=list)
    # The molecule types by their names in lower case, and then as they are.
    _named: dict[str, dict[str, int]] = field(default_factory=lambda: defaultdict(dict))

    def add_molecule_type(self, words: list[str], place: int) -> None:
        if len(words) < 2:
            raise Fault(place, "a molecule type needs a name and nrexcl")
        namesakes = self._named[words[0].lower()]
        if words[0] in namesakes:
            raise Fault(place, f"there is a molecule type {quoted(words[0])} already")
        namesakes[words[0]] = len(self.molecule_types)
        self.molecule_types.append(MoleculeType(words[0], whole_number(words[1], place), place))

    def add_molecules(self, words: list[str], place: int) -> None:
        """The case of a name matters only where it tells two molecule types apart."""
        if len(words) < 2 or (count := whole_number(words[1], place)) < 0:
            raise Fault(place, "a line of [ molecules ] needs a name and a count")
        namesakes = self._named[words[0].lower()]
        if words[0] not in namesakes and len(namesakes) != 1:
            raise Fault(place, f"there is no molecule type {quoted(words[0])}")
        self.molecules.append((namesakes.get(words[0], min(namesakes.values())), count))


def read_sections(blocks: Iterable[Block], preprocessor: Preprocessor) -> Sections:
    sections, seen, name = Sections(), set[str](), ""
    for heading, block in _split(blocks):
        if heading is not None:
            name = _section_name(heading, seen, block.place)
            seen.add(name)
        if name in force_field.SECTIONS:
            for place, words in block.lines():
                sections.force_field.read(name, words, place)
        elif name == "moleculetype":
            for place, words in block.lines():
                sections.add_molecule_type(words, place)
        elif name == "molecules":
            for place, words in block.lines():
                sections.add_molecules(words, place)
        elif name not in ("", "system") and block.text and not block.text.isspace():
            if not sections.molecule_types or name == "intermolecular_interactions":
                raise Fault(next(block.lines())[0], "this line belongs to no molecule or section")
            if "intermolecular_interactions" in seen:
                section, owner = sections.between[name], 0
            elif sections.molecules:  # grompp adds these to the molecule type that is listed last
                section, owner = sections.within[name], sections.molecules[-1][0]
            else:
                section, owner = sections.within[name], len(sections.molecule_types) - 1
            section.blocks.append(block)
            section.owners.append(owner)
            section.leap_order.append(preprocessor.defines("_FF_AMBER_LEAP_ATOM_REORDERING"))
    return sections


def _split(blocks: Iterable[Block]) -> Iterator[tuple[str | None, Block]]:
    """Cut blocks at each heading. A piece that follows one starts at its line."""
    for block in blocks:
        place, (text, *rest) = block.place - 1, _HEADER.split(f"\n{block.text}")
        yield None, Block(place, text)
        for heading, following in zip(rest[::2], rest[1::2], strict=True):
            place, text = place + text.count("\n") + 1, following
            yield heading, Block(place, text)


def _section_name(heading: str, seen: set[str], place: int) -> str:
    name = _NAMES.get(heading.strip().lower().replace("_", "").replace("-", ""))
    if name is None:
        raise Fault(place, f"{quoted(f'[ {heading.strip()} ]')} is not a section of a topology")
    if _AFTER[name] and _AFTER[name] not in seen:
        raise Fault(place, f"[ {name} ] must come after [ {_AFTER[name]} ]")
    if name in force_field.SECTIONS and "moleculetype" in seen:
        raise Fault(place, f"[ {name} ] must come before the first [ moleculetype ]")
    if name in ("moleculetype", "atoms") and "molecules" in seen:
        raise Fault(place, f"[ {name} ] must come before [ molecules ]")
    return name
