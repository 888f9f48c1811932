"""Terms in dihedral angles."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..model.arrays import Floats, Indices, floats, indices, read_only
from .table import Table, empty

# Every torsion is stored as a Fourier series up to the system's highest periodicity.
MAX_PERIODICITY = 24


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

    periodicity: Indices = field(default_factory=empty)
    phase: Floats = field(default_factory=empty)
    k: Floats = field(default_factory=empty)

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

    coefficients: Floats = field(default_factory=empty)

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

    angle: Floats = field(default_factory=empty)
    k: Floats = field(default_factory=empty)
    wraps: Indices = field(default_factory=empty)

    def __post_init__(self) -> None:
        self._check(4, "angle", "k")
        indices(self, "wraps", (len(self),), 2)


@dataclass(frozen=True)
class RestrictedTorsions(Table):
    """Restricted dihedrals, with the energy ½ k (cos φ - cos angle)² / sin²φ.

    Attributes:
        atoms: (terms, 4) the atoms of the dihedral φ.
        angle: (terms,) the equilibrium dihedral, in radians.
        k: (terms,) the force constant, in kJ/mol.
    """

    angle: Floats = field(default_factory=empty)
    k: Floats = field(default_factory=empty)

    def __post_init__(self) -> None:
        self._check(4, "angle", "k")


@dataclass(frozen=True)
class BendingTorsions(Table):
    """Combined bending and torsion, with the energy sin³θ₁ sin³θ₂ Σ cₙ cosⁿφ for n from 0 to 4.

    Attributes:
        atoms: (terms, 4) the atoms of the dihedral φ, whose two bond angles are θ₁ and θ₂.
        coefficients: (terms, 5) c₀ to c₄, in kJ/mol.
    """

    coefficients: Floats = field(default_factory=empty)

    def __post_init__(self) -> None:
        self._check(4)
        floats(self, "coefficients", (len(self), 5))


@dataclass(frozen=True)
class Cmaps(Table):
    """CMAP corrections, whose energy is a periodic bicubic spline in two dihedrals.

    Attributes:
        atoms: (terms, 8) the four atoms of the first dihedral, then the four of the second.
        map: (terms,) which of `energies` each term uses.
        energies: The maps, each (n, n) in kJ/mol with an n of its own. The element [i, j] is the
            energy where the first dihedral is 2πi/n and the second is 2πj/n.
    """

    map: Indices = field(default_factory=empty)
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

    @classmethod
    def _joined_columns(cls, parts: list[Any]) -> dict[str, Any]:
        firsts = np.cumsum([0, *(len(part.energies) for part in parts)])
        return {
            "atoms": np.concatenate([part.atoms for part in parts]),
            "map": np.concatenate([part.map + n for part, n in zip(parts, firsts, strict=False)]),
            "energies": tuple(grid for part in parts for grid in part.energies),
        }
