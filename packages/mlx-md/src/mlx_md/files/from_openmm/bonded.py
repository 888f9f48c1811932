"""OpenMM's bonded forces of fixed forms as term tables."""

from typing import Any

import numpy as np

from ...terms import (
    MAX_PERIODICITY,
    Angles,
    Bonds,
    Cmaps,
    PeriodicTorsions,
    RyckaertBellemansTorsions,
    Table,
)
from .reading import plain, read_table, read_terms, refusal

# What each class calls its terms, as in getNumBonds and getBondParameters.
NOUNS = {
    "HarmonicBondForce": "Bond",
    "HarmonicAngleForce": "Angle",
    "PeriodicTorsionForce": "Torsion",
    "RBTorsionForce": "Torsion",
    "CMAPTorsionForce": "Torsion",
}


def read_bonded(force: Any) -> Table:
    """The terms of a force whose class is in NOUNS."""
    kind = type(force).__name__
    count = getattr(force, f"getNum{NOUNS[kind]}s")()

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
            if periodicity.max(initial=0) > MAX_PERIODICITY:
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
    raise refusal(force)
