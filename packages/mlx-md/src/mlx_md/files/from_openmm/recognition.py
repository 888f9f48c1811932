"""Custom forces that compute one of the fixed forms, however they are written.

Those become terms of the bonded kernel, and so cost no compilation and no launch of their own.
"""

import math
from typing import Any

import numpy as np

from ...expressions import Node, evaluate_float64, ordered, powers_of, variable
from ...forces.expression.listed import CustomBondForce, CustomTorsionForce, ListedForce
from ...model.arrays import Floats
from ...terms import Impropers, Pairs, Table

# What a parabola that wraps around the circle can be made of.
_PIECEWISE = (
    "constant variable add subtract multiply divide negative pow abs min max step select floor"
)
_ANGLES = np.linspace(-math.pi, math.pi, 721)[:, None]
_MISFIT = 2e-5  # in units of k, which allows for a pi that is off by 1e-6
_MOST_KINDS = 10_000  # of improper, each of which is computed at all those angles


def fixed_form(description: Any) -> Table | None:
    """The same terms as a table, if there is one for them and nothing in them can change."""
    if not isinstance(description, ListedForce) or description.parameters:
        return None
    if not len(description.atoms):
        return Pairs()
    if description.periodic or not isinstance(description, CustomBondForce | CustomTorsionForce):
        return None
    name = description.measured[0]
    energy = description.parsed({name: variable(name)}, description.per_term)
    return (_pairs if name == "r" else _impropers)(energy, description)


def _pairs(energy: Node, description: Any) -> Pairs | None:
    if (powers := powers_of(energy, "r")) is None:
        return None
    zero = np.zeros(len(description.atoms))
    values = evaluate_float64(powers.values(), description.per_term)
    found = {n: c + zero for n, c in zip(powers, values, strict=True) if c.any()}
    if not (found and found.keys() <= {-12, -6} and np.isfinite([*found.values()]).all()):
        return None
    return Pairs(description.atoms, zero, found.get(-12, zero), zero - found.get(-6, zero))


def _impropers(energy: Node, description: Any) -> Impropers | None:
    """Each of the terms' values, and zero, is tried as the angle of k (theta - angle)^2."""
    if not {node.operation for node in ordered([energy])} <= set(_PIECEWISE.split()):
        return None
    table = np.stack([*description.per_term.values(), np.zeros(len(description.atoms))], axis=1)
    kinds, kind_of = np.unique(table, axis=0, return_inverse=True)
    if len(kinds) > _MOST_KINDS:
        return None

    def energies(theta: Floats) -> Floats:
        values = dict(zip(description.per_term, kinds.T, strict=False)) | {"theta": theta}
        return evaluate_float64([energy], values)[0]

    found = energies(_ANGLES)
    for angle in kinds.T:
        # Where the angle is zero both ways fit, and what the expression does further out decides.
        looks_plain = np.allclose(energies(angle + 4), 16 * energies(angle + 1))
        for wraps in not looks_plain, looks_plain:
            d = _ANGLES - angle
            squares = (d - wraps * math.tau * np.round(d / math.tau)) ** 2
            k = (found * squares).sum(axis=0) / (squares**2).sum(axis=0)
            # A force constant that is one of the values, or half of one, is taken exactly.
            k = next((c for c in (*kinds.T, *kinds.T / 2) if np.allclose(c, k, 1e-6, 0)), k)
            if (abs(found - k * squares) <= _MISFIT * abs(k)).all():
                own = kind_of.ravel()
                return Impropers(
                    description.atoms, angle[own], k[own], np.full(len(own), int(wraps))
                )
    return None
