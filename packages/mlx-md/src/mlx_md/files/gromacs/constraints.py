"""Turning bonds and angles into constraints, as the mdp option `constraints` does."""

from functools import reduce

import numpy as np

from ...model.arrays import Floats, Indices
from ...system.hydrogen_mass import HEAVIEST_HYDROGEN
from ..chemistry import find_water
from .atoms import Atoms
from .forms import Form, Interactions, Terms, Trait, add, gathered, having, keep
from .lines import Flags, Integers, distinct_rows, look_up, refuse

MDP_WORDS = ("none", "h-bonds", "all-bonds", "h-angles", "all-angles")


def constrain(
    interactions: Interactions, atoms: Atoms, elements: Integers, which: str | None
) -> None:
    """Replace terms by constraints.

    Args:
        interactions: Of the molecule types.
        atoms: Their atoms.
        elements: (atoms,) atomic numbers.
        which: One of `MDP_WORDS`, for which a hydrogen is any atom whose name starts with H. For
            "hbonds" and "allbonds" it is that element. None is "hbonds" but for flexible water.
    """
    if which == "none":
        return
    letters = np.strings.upper(atoms.names.astype("U1"))
    hydrogen = letters == "H"
    if which not in MDP_WORDS:
        hydrogen = (elements == 1) | (hydrogen & (atoms.masses < HEAVIEST_HYDROGEN))
    if which is None:
        bonds = gathered(interactions, Trait.CHEMICAL, 2)[0].astype(np.int32)
        hydrogen[find_water(elements.astype(np.int32), bonds)] = False
    if which in ("h-angles", "all-angles"):
        _constrain_angles(interactions, hydrogen, letters == "O", which == "all-angles")
    for form, terms in having(interactions, Trait.STRETCH).items():
        chosen = hydrogen[terms.atoms].any(axis=1) | (which not in (None, "hbonds", "h-bonds"))
        bonds_to_hold = terms[chosen]
        held = Terms(bonds_to_hold.atoms, bonds_to_hold.values[:, :1], bonds_to_hold.places)
        add(interactions, Form.CONSTRAINT, held)
        keep(interactions, form, ~chosen)


def _constrain_angles(
    interactions: Interactions, hydrogen: Flags, oxygen: Flags, every: bool
) -> None:
    """Those with two hydrogens, or with one and an oxygen at the vertex, or `every` one."""
    bonds, lengths = gathered(interactions, Trait.CHEMICAL, 2)
    for form, terms in having(interactions, Trait.BEND).items():
        hydrogens = hydrogen[terms.atoms].sum(axis=1)
        chosen = every | (hydrogens > 1) | ((hydrogens == 1) & oxygen[terms.atoms[:, 1]])
        angles = terms[chosen]
        arms = angles.atoms[:, :2], angles.atoms[:, 1:]
        a, b = (look_up(np.sort(bonds), lengths, np.sort(arm)) for arm in arms)
        refuse(np.isnan(a + b), angles.places, "to be constrained, this angle needs its two bonds")
        spans = np.sqrt(a * a + b * b - 2 * a * b * np.cos(np.radians(angles.values[:, :1].T)))
        add(interactions, Form.CONSTRAINT, Terms(angles.atoms[:, ::2], spans.T, angles.places))
        keep(interactions, form, ~chosen)


def constraint_table(interactions: Interactions) -> tuple[Indices, Floats]:
    """The (constraints, 2) atoms and the lengths in nm, with three for each rigid water."""
    held = list(having(interactions, Trait.CONSTRAINT).values())
    if water := interactions.get(Form.SETTLE):
        side, span = water.values.T
        refuse(span >= 2 * side, water.places, "these lengths make no triangle")
        pairs = water.atoms[:, [0, 1, 0, 2, 1, 2]].reshape(-1, 2)
        held.append(Terms(pairs, water.values[:, [0, 0, 1]].reshape(-1, 1), water.places.repeat(3)))
    if not held:
        return np.empty((0, 2), np.int32), np.empty(0)
    terms = reduce(Terms.followed_by, held)
    lengths = terms.values[:, 0]
    refuse(lengths <= 0, terms.places, "a constraint needs a positive length")
    firsts, kinds = distinct_rows(np.sort(terms.atoms))
    earlier = lengths[firsts][kinds]
    refuse(
        ~np.isclose(lengths, earlier, rtol=1e-6, atol=0),
        terms.places,
        lambda row: f"these atoms are constrained to {lengths[row]:g} and to {earlier[row]:g} nm",
    )
    firsts.sort()
    return terms.atoms[firsts].astype(np.int32), lengths[firsts]
