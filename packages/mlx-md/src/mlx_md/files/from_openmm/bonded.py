"""OpenMM's bonded forces as term tables."""

import math
from typing import Any

import numpy as np

from ...model.arrays import Floats, Indices
from ...terms import (
    MAX_PERIODICITY,
    Angles,
    Bonds,
    Cmaps,
    Impropers,
    Pairs,
    PeriodicTorsions,
    RyckaertBellemansTorsions,
    Table,
)
from .reading import by_name, match, plain, read_table, read_terms, refusal

# What each class calls its terms, as in getNumBonds and getBondParameters.
NOUNS = {
    "HarmonicBondForce": "Bond",
    "HarmonicAngleForce": "Angle",
    "PeriodicTorsionForce": "Torsion",
    "RBTorsionForce": "Torsion",
    "CMAPTorsionForce": "Torsion",
    "CustomBondForce": "Bond",
    "CustomAngleForce": "Angle",
    "CustomTorsionForce": "Torsion",
}
# Each improper's expression, with # for pi; the factor on its k; and whether it wraps.
IMPROPERS = [
    ("k*(theta-theta0)^2", 1.0, False),
    ("k*min(dtheta,2*pi-dtheta)^2;dtheta=abs(theta-theta0);pi=#", 1.0, True),
    ("k*min(dtheta,2*#-dtheta)^2;dtheta=abs(theta-theta0)", 1.0, True),
    (
        "0.5*k*(thetap-theta0)^2;"
        "thetap=step(-(theta-theta0+pi))*2*pi+theta+step(theta-theta0-pi)*(-2*pi);pi=#",
        0.5,
        True,
    ),
]


def read_bonded(force: Any) -> Table | None:
    """The terms of a force whose class is in NOUNS, or None if it has none."""
    kind = type(force).__name__
    count = getattr(force, f"getNum{NOUNS[kind]}s")()
    if not count:
        return None
    if force.usesPeriodicBoundaryConditions():
        raise refusal(force, "with periodic boundary conditions: molecules are kept whole")

    get = getattr(force, f"get{NOUNS[kind]}Parameters")
    match kind:
        case "HarmonicBondForce":
            atoms, (length, k) = read_terms(get, count, 2, 2)
            return Bonds(atoms, length, k)
        case "HarmonicAngleForce":
            atoms, (angle, k) = read_terms(get, count, 3, 2)
            return Angles(atoms, angle, k)
        case "PeriodicTorsionForce":
            atoms, (periodicity, phase, k) = read_terms(get, count, 4, 3)
            if periodicity.max() > MAX_PERIODICITY:
                raise refusal(force, f"with a periodicity above {MAX_PERIODICITY}")
            return PeriodicTorsions(atoms, periodicity, phase, k)
        case "RBTorsionForce":
            atoms, coefficients = read_terms(get, count, 4, 6)
            return RyckaertBellemansTorsions(atoms, coefficients.T)
        case "CMAPTorsionForce":
            which_map, *eight_atoms = read_table(get, count, 9).T
            maps = map(force.getMapParameters, range(force.getNumMaps()))
            grids = tuple(np.reshape(plain(grid), (n, n), order="F") for n, grid in maps)
            return Cmaps(np.stack(eight_atoms, axis=1), which_map, grids)
        case "CustomBondForce":
            names = [*map(force.getPerBondParameterName, range(force.getNumPerBondParameters()))]
            return _pairs(force, names, *read_terms(get, count, 2, len(names)))
        case "CustomTorsionForce":
            numbers = range(force.getNumPerTorsionParameters())
            names = [*map(force.getPerTorsionParameterName, numbers)]
            return _impropers(force, names, *read_terms(get, count, 4, len(names)))
    raise refusal(force)


def _pairs(force: Any, names: list[str], atoms: Indices, values: Floats) -> Pairs:
    if match(force, "-C/r^6+A/r^12") is not None:
        c12, c6 = by_name(force, names, values, "A", "C")
    elif numbers := match(force, "#*epsilon*((sigma/r)^12-(sigma/r)^6)"):
        (factor,) = numbers
        sigma, epsilon = by_name(force, names, values, "sigma", "epsilon")
        c12, c6 = factor * epsilon * sigma**12, factor * epsilon * sigma**6
    else:
        raise refusal(force)
    return Pairs(atoms, np.zeros(len(atoms)), c12, c6)


def _impropers(force: Any, names: list[str], atoms: Indices, values: Floats) -> Impropers:
    for form, factor, wraps in IMPROPERS:
        numbers = match(force, form)
        if numbers is not None and all(abs(pi - math.pi) < 1e-6 for pi in numbers):
            angle, k = by_name(force, names, values, "theta0", "k")
            # These expressions take off one turn at most.
            if wraps and np.abs(angle).max() > 2 * math.pi + 1e-6:
                raise refusal(force, "with theta0 beyond a full turn")
            return Impropers(atoms, angle, factor * k, np.full(len(k), wraps, np.int32))
    raise refusal(force)
