"""Tables of bonded terms and virtual sites, for the fields of `mlx_md.System`.

A table has one array for each parameter, with one entry for each term. It is empty by default,
takes lists as well as arrays, and keeps read-only copies. Atoms are numbered from zero. A dihedral
angle φ is zero for cis and follows IUPAC's sign, from -π to π.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .model.arrays import Floats, Indices, floats, indices, read_only

__all__ = [
    "MAX_PERIODICITY",
    "Angles",
    "Bonds",
    "Cmaps",
    "Exclusions",
    "FrameSites",
    "Impropers",
    "OffsetSites",
    "Pairs",
    "PeriodicTorsions",
    "RyckaertBellemansTorsions",
    "Table",
]

# Every torsion is stored as a Fourier series up to the system's highest periodicity.
MAX_PERIODICITY = 24


def _empty() -> Any:
    return []


@dataclass(frozen=True)
class Table:
    """What all tables share. `len` gives the number of terms.

    Attributes:
        atoms: (terms, atoms of one term) the atoms that each term acts on.
    """

    atoms: Indices = field(default_factory=_empty)

    def __len__(self) -> int:
        return len(self.atoms)

    def _check(self, atoms_per_term: int | None, *parameters: str) -> None:
        """Check the atoms, and those parameters that are one real number for each term."""
        indices(self, "atoms", (None, atoms_per_term))
        for name in parameters:
            floats(self, name, (len(self),))


@dataclass(frozen=True)
class Bonds(Table):
    """Harmonic bonds and Urey-Bradley terms, with the energy ½ k (r - length)².

    Attributes:
        atoms: (terms, 2) the atoms whose distance is r.
        length: (terms,) the equilibrium length, in nm.
        k: (terms,) the force constant, in kJ/mol/nm².
    """

    length: Floats = field(default_factory=_empty)
    k: Floats = field(default_factory=_empty)

    def __post_init__(self) -> None:
        self._check(2, "length", "k")


@dataclass(frozen=True)
class Angles(Table):
    """Harmonic angles, with the energy ½ k (θ - angle)².

    Attributes:
        atoms: (terms, 3) the atoms of the angle θ, whose vertex is the second.
        angle: (terms,) the equilibrium angle, in radians.
        k: (terms,) the force constant, in kJ/mol/rad².
    """

    angle: Floats = field(default_factory=_empty)
    k: Floats = field(default_factory=_empty)

    def __post_init__(self) -> None:
        self._check(3, "angle", "k")


@dataclass(frozen=True)
class PeriodicTorsions(Table):
    """Periodic torsions, proper or improper, with the energy k (1 + cos(periodicity φ - phase)).

    A dihedral with several periodicities is listed once for each.

    Attributes:
        atoms: (terms, 4) the atoms of the dihedral φ.
        periodicity: (terms,) whole numbers from 0 to `MAX_PERIODICITY`.
        phase: (terms,) in radians.
        k: (terms,) the amplitude, in kJ/mol.
    """

    periodicity: Indices = field(default_factory=_empty)
    phase: Floats = field(default_factory=_empty)
    k: Floats = field(default_factory=_empty)

    def __post_init__(self) -> None:
        self._check(4, "phase", "k")
        indices(self, "periodicity", (len(self),), MAX_PERIODICITY + 1)


@dataclass(frozen=True)
class RyckaertBellemansTorsions(Table):
    """Ryckaert-Bellemans torsions, with the energy Σ cₙ cosⁿ(φ - π) for n from 0 to 5.

    Attributes:
        atoms: (terms, 4) the atoms of the dihedral φ.
        coefficients: (terms, 6) c₀ to c₅, in kJ/mol.
    """

    coefficients: Floats = field(default_factory=_empty)

    def __post_init__(self) -> None:
        self._check(4)
        floats(self, "coefficients", (len(self), 6))


@dataclass(frozen=True)
class Impropers(Table):
    """Harmonic improper torsions, with the energy k (φ - angle)². There is no factor of ½.

    Attributes:
        atoms: (terms, 4) the atoms of the dihedral φ.
        angle: (terms,) the equilibrium dihedral, in radians.
        k: (terms,) the force constant, in kJ/mol/rad².
        wraps: (terms,) 1 where φ - angle is taken the short way round the circle, and 0 where it
            is the plain difference, so that the energy jumps at φ = ±π.
    """

    angle: Floats = field(default_factory=_empty)
    k: Floats = field(default_factory=_empty)
    wraps: Indices = field(default_factory=_empty)

    def __post_init__(self) -> None:
        self._check(4, "angle", "k")
        indices(self, "wraps", (len(self),), 2)


@dataclass(frozen=True)
class Cmaps(Table):
    """CMAP corrections, whose energy is a periodic bicubic spline in two dihedrals.

    Attributes:
        atoms: (terms, 8) the four atoms of the first dihedral, then the four of the second.
        map: (terms,) which of `energies` each term uses.
        energies: The maps, each (n, n) in kJ/mol with an n of its own. The element [i, j] is the
            energy where the first dihedral is 2πi/n and the second is 2πj/n.
    """

    map: Indices = field(default_factory=_empty)
    energies: tuple[Floats, ...] = ()

    def __post_init__(self) -> None:
        self._check(8)
        indices(self, "map", (len(self),), len(self.energies))
        grids = tuple(read_only(grid, np.float64) for grid in self.energies)
        for number, grid in enumerate(grids):
            square = grid.ndim == 2 and grid.shape[0] == grid.shape[1] >= 2
            if not (square and np.isfinite(grid).all()):
                raise ValueError(f"Cmaps.energies[{number}] must be a square grid of finite values")
        object.__setattr__(self, "energies", grids)


@dataclass(frozen=True)
class Pairs(Table):
    """1-4 interactions, with the energy C charge_product / r + c12 / r¹² - c6 / r⁶ and no cutoff.

    C is `mlx_md.system.COULOMB`. The parameters include the force field's 1-4 scale factors.

    Attributes:
        atoms: (terms, 2) the atoms whose distance is r.
        charge_product: (terms,) in e².
        c12: (terms,) in kJ/mol nm¹².
        c6: (terms,) in kJ/mol nm⁶.
    """

    charge_product: Floats = field(default_factory=_empty)
    c12: Floats = field(default_factory=_empty)
    c6: Floats = field(default_factory=_empty)

    def __post_init__(self) -> None:
        self._check(2, "charge_product", "c12", "c6")


@dataclass(frozen=True)
class Exclusions(Table):
    """The Ewald correction of excluded pairs, with the energy -C charge_product erf(alpha r) / r.

    The reciprocal-space sum includes every pair, and this takes the excluded ones back out. C is
    `mlx_md.system.COULOMB`, and alpha the Ewald splitting parameter. A system does not store this
    table, which follows from its charges and exclusions.

    Attributes:
        atoms: (terms, 2) the atoms whose distance is r.
        charge_product: (terms,) in e².
    """

    charge_product: Floats = field(default_factory=_empty)

    def __post_init__(self) -> None:
        self._check(2, "charge_product")


@dataclass(frozen=True)
class OffsetSites(Table):
    """Virtual sites at a + w0 (b - a) + w1 (c - a) + w2 cross(b - a, c - a).

    With w2 = 0 that is a weighted average of the parents a, b and c, as in four-site water. An
    average of two atoms names one of them twice.

    Attributes:
        atoms: (sites, 4) the site, then its parents a, b and c.
        weights: (sites, 3) w0 and w1, which have no unit, and w2 in 1/nm.
    """

    weights: Floats = field(default_factory=_empty)

    def __post_init__(self) -> None:
        self._check(4)
        floats(self, "weights", (len(self), 3))


@dataclass(frozen=True)
class FrameSites(Table):
    """Virtual sites that are fixed in a local coordinate frame, as OpenMM's LocalCoordinatesSite.

    Three weighted sums of the parents' positions give the frame's origin, the direction of its x
    axis, and a vector in its xy plane. The frame is orthonormal.

    Attributes:
        atoms: (sites, 1 + parents) the site, then its parents. A site with fewer parents than the
            others repeats one, at zero weight.
        weights: (sites, 3, parents) the weights of the three sums. They add up to 1, 0 and 0.
        position: (sites, 3) the site's coordinates in the frame, in nm.
    """

    weights: Floats = field(default_factory=_empty)
    position: Floats = field(default_factory=_empty)

    def __post_init__(self) -> None:
        self._check(None if len(self) else 4)
        floats(self, "weights", (len(self), 3, self.atoms.shape[1] - 1))
        floats(self, "position", (len(self), 3))
        wrong = np.abs(self.weights.sum(axis=2) - [1, 0, 0]).max(axis=1) > 1e-6
        if wrong.any():
            site = self.atoms[wrong.argmax(), 0]
            raise ValueError(f"the weights of the virtual site {site} must sum to 1, 0 and 0")
