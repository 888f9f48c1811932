"""GROMACS's functional forms: the section and number of each, and what grompp does with it."""

from dataclasses import dataclass
from enum import Enum, Flag, auto
from typing import Any

import numpy as np

from ...model.arrays import Floats
from .lines import Fault, Integers


class Trait(Flag):
    NONE = 0
    CHEMICAL = auto()  # it counts as a bond for `nrexcl`
    STRETCH = auto()  # its first parameter is a length, at which it can be constrained
    BEND = auto()  # its first parameter is an angle
    CONSTRAINT = auto()
    SITE = auto()
    WILDCARDS = auto()  # its types may have X for any atom
    UNSUPPORTED = auto()
    BOND = CHEMICAL | STRETCH


class Form(Enum):
    """Its section and function number, its parameters for the states A and B, and its traits."""

    BOND = "bonds", 1, 2, 2, Trait.BOND
    GROMOS_BOND = "bonds", 2, 2, 2, Trait.BOND
    MORSE_BOND = "bonds", 3, 3, 3, Trait.BOND
    CUBIC_BOND = "bonds", 4, 3, 0, Trait.BOND
    CONNECTION = "bonds", 5, 0, 0, Trait.CHEMICAL
    HARMONIC_POTENTIAL = "bonds", 6, 2, 2
    FENE_BOND = "bonds", 7, 2, 0, Trait.CHEMICAL
    TABULATED_BOND = "bonds", 8, 2, 2, Trait.UNSUPPORTED
    TABULATED_POTENTIAL = "bonds", 9, 2, 2, Trait.UNSUPPORTED
    RESTRAINT_POTENTIAL = "bonds", 10, 4, 4
    PAIR = "pairs", 1, 2, 2
    PAIR_WITH_CHARGES = "pairs", 2, 5, 0
    NONBONDED_PAIR = "pairs_nb", 1, 4, 0
    ANGLE = "angles", 1, 2, 2, Trait.BEND
    GROMOS_ANGLE = "angles", 2, 2, 2, Trait.BEND
    BOND_BOND_TERM = "angles", 3, 3, 0
    BOND_ANGLE_TERM = "angles", 4, 4, 0
    UREY_BRADLEY_ANGLE = "angles", 5, 4, 4, Trait.BEND
    QUARTIC_ANGLE = "angles", 6, 6, 0, Trait.BEND
    TABULATED_ANGLE = "angles", 8, 2, 2, Trait.UNSUPPORTED
    LINEAR_ANGLE = "angles", 9, 2, 2, Trait.BEND
    RESTRICTED_ANGLE = "angles", 10, 2, 2, Trait.BEND
    PROPER_DIHEDRAL = "dihedrals", 1, 3, 3, Trait.WILDCARDS
    IMPROPER_DIHEDRAL = "dihedrals", 2, 2, 2, Trait.WILDCARDS
    RYCKAERT_BELLEMANS_DIHEDRAL = "dihedrals", 3, 6, 6, Trait.WILDCARDS
    PERIODIC_IMPROPER_DIHEDRAL = "dihedrals", 4, 3, 3, Trait.WILDCARDS
    FOURIER_DIHEDRAL = "dihedrals", 5, 4, 4
    TABULATED_DIHEDRAL = "dihedrals", 8, 2, 2, Trait.UNSUPPORTED
    RESTRICTED_DIHEDRAL = "dihedrals", 10, 2, 2
    BENDING_TORSION = "dihedrals", 11, 6, 6
    CMAP = "cmap", 1, 1, 0
    CONSTRAINT = "constraints", 1, 1, 1, Trait.CONSTRAINT | Trait.CHEMICAL
    UNBONDED_CONSTRAINT = "constraints", 2, 1, 1, Trait.CONSTRAINT
    SETTLE = "settles", 1, 2, 0
    SITE_1 = "virtual_sites1", 1, 0, 0, Trait.SITE
    SITE_2 = "virtual_sites2", 1, 1, 0, Trait.SITE
    SITE_2FD = "virtual_sites2", 2, 1, 0, Trait.SITE
    SITE_3 = "virtual_sites3", 1, 2, 0, Trait.SITE
    SITE_3FD = "virtual_sites3", 2, 2, 0, Trait.SITE
    SITE_3FAD = "virtual_sites3", 3, 2, 0, Trait.SITE
    SITE_3OUT = "virtual_sites3", 4, 3, 0, Trait.SITE
    SITE_4FD = "virtual_sites4", 1, 3, 0, Trait.SITE
    SITE_4FDN = "virtual_sites4", 2, 3, 0, Trait.SITE
    SITE_N = "virtual_sitesn", 1, 1, 0, Trait.SITE  # a term for each parent, with its weight
    POSITION_RESTRAINT = "position_restraints", 1, 3, 3
    FLAT_BOTTOMED_RESTRAINT = "position_restraints", 2, 3, 0
    DISTANCE_RESTRAINT = "distance_restraints", 1, 6, 0
    DIHEDRAL_RESTRAINT = "dihedral_restraints", 1, 3, 3
    EXCLUSION = "exclusions", 1, 0, 0

    def __init__(self, section: str, function: int, a: int, b: int, traits: Trait = Trait.NONE):
        self.section, self.function, self.traits = section, function, traits
        self.parameters, self.b_parameters = a, b

    def __str__(self) -> str:
        return f"[ {self.section} ] function {self.function}"


# How many atoms a line of each section starts with.
ATOMS = {
    **dict.fromkeys(("settles", "position_restraints"), 1),
    **dict.fromkeys(("bonds", "pairs", "pairs_nb", "constraints", "distance_restraints"), 2),
    **{f"virtual_sites{parents}": parents + 1 for parents in range(1, 5)},
    **{"angles": 3, "dihedrals": 4, "dihedral_restraints": 4, "cmap": 5},
}
# Function 9 differs from 1 only in that its types may have several lines.
_FORMS = {(f.section, f.function): f for f in Form} | {("dihedrals", 9): Form.PROPER_DIHEDRAL}
_ANY_FUNCTION = ("pairs_nb", "settles", "distance_restraints", "dihedral_restraints")


def form_of(section: str, function: int, place: int) -> Form:
    form = _FORMS.get((section, 1 if section in _ANY_FUNCTION and function >= 0 else function))
    if form is None:
        raise Fault(place, f"[ {section} ] has no function {function}")
    return form


def wrong_count(form: Form, count: int) -> str:
    counts = dict.fromkeys((form.parameters, form.parameters + form.b_parameters))
    return f"{form} takes {' or '.join(map(str, counts))} parameters, and this line has {count}"


@dataclass(frozen=True)
class Terms:
    """Interactions of one form.

    Attributes:
        atoms: (terms, atoms of one) counting from zero.
        values: (terms, parameters) of state A, in GROMACS's order and units.
        places: (terms,) the line that each is from.
    """

    atoms: Integers
    values: Floats
    places: Integers

    def __len__(self) -> int:
        return len(self.atoms)

    def __getitem__(self, rows: Any) -> "Terms":
        return Terms(self.atoms[rows], self.values[rows], self.places[rows])

    def followed_by(self, other: "Terms") -> "Terms":
        return Terms(
            np.concatenate([self.atoms, other.atoms]),
            np.concatenate([self.values, other.values]),
            np.concatenate([self.places, other.places]),
        )


Interactions = dict[Form, Terms]


def add(interactions: Interactions, form: Form, terms: Terms) -> None:
    if old := interactions.get(form):
        terms = old.followed_by(terms)
    if len(terms):
        interactions[form] = terms


def keep(interactions: Interactions, form: Form, rows: Any) -> None:
    """Drop the other rows."""
    add(interactions, form, interactions.pop(form)[rows])


def having(interactions: Interactions, traits: Trait) -> Interactions:
    """The forms with any of `traits`, in GROMACS's order."""
    return {f: interactions[f] for f in Form if f in interactions and f.traits & traits}


def gathered(interactions: Interactions, traits: Trait, atoms: int) -> tuple[Integers, Floats]:
    """The (terms, atoms) atoms and the first parameters, of all forms with any of `traits`."""
    parts = having(interactions, traits).values()
    firsts = [t.values[:, 0] if t.values.size else np.full(len(t), np.nan) for t in parts]
    all_atoms = np.concatenate([np.empty((0, atoms), np.int64), *(t.atoms for t in parts)])
    return all_atoms, np.concatenate([np.empty(0), *firsts])
