"""A topology's restraints on positions, dihedrals and distances, as sets of a `System`."""

import numpy as np

from ...system.restraints import AnyRestraints, DihedralRestraints, DistanceRestraints, Restraints
from .forms import Form, Interactions, Terms
from .lines import Integers, refuse

# The axes that count for each geometry of a flat bottom, from 1: a sphere, a cylinder along z,
# layers across x, y and z, and cylinders along them.
_AXES = np.array([[1, 1, 1], [1, 1, 0], *np.eye(3), *(1 - np.eye(3))])
_NEGATIVE = "the force constant is negative"


def restraint_sets(
    interactions: Interactions, molecules: Integers, distance_k: float
) -> list[AnyRestraints]:
    """Those that have a force constant.

    Args:
        interactions: Of the system.
        molecules: (atoms,) which copy of a molecule type each atom is in.
        distance_k: The mdp option disre-fc, in kJ/mol/nm².
    """
    sets: list[AnyRestraints] = []
    if terms := _stiff(interactions, Form.POSITION_RESTRAINT, slice(None)):
        sets.append(Restraints(terms.atoms[:, 0], terms.values))
    if terms := _stiff(interactions, Form.FLAT_BOTTOMED_RESTRAINT, slice(2, 3)):
        geometry, radius, k = terms.values.T
        refuse(~np.isin(geometry, range(1, 9)), terms.places, "the geometry must be from 1 to 8")
        axes = _AXES[geometry.astype(np.int64) - 1]
        sets.append(Restraints(terms.atoms[:, 0], axes * k[:, None], radius=radius))
    if terms := _stiff(interactions, Form.DIHEDRAL_RESTRAINT, slice(2, 3)):
        angle, half_width, k = terms.values.T
        refuse(half_width < 0, terms.places, "the width of the flat bottom is negative")
        sets.append(DihedralRestraints(terms.atoms, k, np.radians(angle), np.radians(half_width)))
    if distance_k and (terms := _stiff(interactions, Form.DISTANCE_RESTRAINT, slice(5, 6))):
        sets.append(_distance_restraints(terms, molecules, distance_k))
    return sets


def _stiff(interactions: Interactions, form: Form, constants: slice) -> Terms | None:
    if not (terms := interactions.get(form)):
        return None
    refuse(terms.values[:, constants] < 0, terms.places, _NEGATIVE)
    return terms[terms.values[:, constants].any(axis=1)]


def _distance_restraints(terms: Terms, molecules: Integers, k: float) -> DistanceRestraints:
    """Consecutive lines of one molecule with the same label are one restraint."""
    labels, _, lower, upper, linear_from, factor = terms.values.T
    cause = "a distance restraint must have low <= up1 <= up2"
    refuse((lower > upper) | (upper > linear_from), terms.places, cause)
    same = (np.diff(labels) == 0) & (np.diff(molecules[terms.atoms[:, 0]]) == 0)
    differs = same & np.diff(terms.values[:, 2:], axis=0).any(axis=1)
    refuse(differs, terms.places[1:], "the line before has the same label, and other parameters")
    return DistanceRestraints(
        terms.atoms,
        k * factor,
        lower=lower,
        upper=upper,
        linear_from=linear_from,
        labels=np.cumsum(np.r_[False, ~same]),
    )
