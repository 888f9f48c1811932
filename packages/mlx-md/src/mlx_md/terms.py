"""Tables of bonded terms and virtual sites, a row for each. docs/force-fields.md has the formulas.

Every table is empty by default, and takes lists as well as arrays. A dihedral angle is zero for
cis and follows IUPAC's sign, from -pi to pi.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .model.arrays import Floats, Indices, floats, indices, read_only

# Every torsion is stored as a Fourier series up to the system's highest periodicity.
MAX_PERIODICITY = 24


def _empty() -> Any:
    return []


@dataclass(frozen=True)
class Table:
    atoms: Indices = field(default_factory=_empty)  # (rows, atoms of one term)

    def __len__(self) -> int:
        return len(self.atoms)

    def _check(self, width: int | None, *columns: str) -> None:
        indices(self, "atoms", (None, width))
        for name in columns:
            floats(self, name, (len(self),))


@dataclass(frozen=True)
class Bonds(Table):
    """k (r - length)^2 / 2. Urey-Bradley terms are among them."""

    length: Floats = field(default_factory=_empty)
    k: Floats = field(default_factory=_empty)

    def __post_init__(self) -> None:
        self._check(2, "length", "k")


@dataclass(frozen=True)
class Angles(Table):
    """k (theta - angle)^2 / 2, where theta is at the second atom."""

    angle: Floats = field(default_factory=_empty)
    k: Floats = field(default_factory=_empty)

    def __post_init__(self) -> None:
        self._check(3, "angle", "k")


@dataclass(frozen=True)
class PeriodicTorsions(Table):
    """k (1 + cos(periodicity phi - phase))."""

    periodicity: Indices = field(default_factory=_empty)
    phase: Floats = field(default_factory=_empty)
    k: Floats = field(default_factory=_empty)

    def __post_init__(self) -> None:
        self._check(4, "phase", "k")
        indices(self, "periodicity", (len(self),), MAX_PERIODICITY + 1)


@dataclass(frozen=True)
class RyckaertBellemansTorsions(Table):
    """The sum over n of coefficients[n] cos(phi - pi)^n."""

    coefficients: Floats = field(default_factory=_empty)  # (rows, 6)

    def __post_init__(self) -> None:
        self._check(4)
        floats(self, "coefficients", (len(self), 6))


@dataclass(frozen=True)
class Impropers(Table):
    """k (phi - angle)^2, with no factor of a half."""

    angle: Floats = field(default_factory=_empty)
    k: Floats = field(default_factory=_empty)
    wraps: Indices = field(
        default_factory=_empty
    )  # 1 where the difference is taken the short way round, or else 0

    def __post_init__(self) -> None:
        self._check(4, "angle", "k")
        indices(self, "wraps", (len(self),), 2)


@dataclass(frozen=True)
class Cmaps(Table):
    """A periodic bicubic spline in two dihedrals, of the first four atoms and of the last four."""

    map: Indices = field(default_factory=_empty)  # which of `energies` each row uses
    energies: tuple[Floats, ...] = ()  # (n, n) each; [i, j] is at the angles 2 pi (i, j) / n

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
    """COULOMB charge_product / r + c12 / r^12 - c6 / r^6, with no cutoff: the 1-4 interactions."""

    charge_product: Floats = field(default_factory=_empty)
    c12: Floats = field(default_factory=_empty)
    c6: Floats = field(default_factory=_empty)

    def __post_init__(self) -> None:
        self._check(2, "charge_product", "c12", "c6")


@dataclass(frozen=True)
class Exclusions(Table):
    """-COULOMB charge_product erf(alpha r) / r, which takes excluded pairs back out of the mesh.

    A System does not store these: they follow from its charges and exclusions.
    """

    charge_product: Floats = field(default_factory=_empty)

    def __post_init__(self) -> None:
        self._check(2, "charge_product")


@dataclass(frozen=True)
class OffsetSites(Table):
    """Virtual sites at a + w0 (b - a) + w1 (c - a) + w2 (b - a) x (c - a).

    `atoms` has the site, then a, b and c. An average of two atoms names one of them twice.
    """

    weights: Floats = field(default_factory=_empty)  # (rows, 3)

    def __post_init__(self) -> None:
        self._check(4)
        floats(self, "weights", (len(self), 3))


@dataclass(frozen=True)
class FrameSites(Table):
    """Virtual sites at a fixed position in an orthonormal frame that their parents span.

    `atoms` has the site, then its parents. Three weighted sums of the parents give the origin,
    the x axis and a vector in the xy plane. Rows with fewer parents repeat one, at zero weight.
    """

    weights: Floats = field(default_factory=_empty)  # (rows, 3, parents); they sum to 1, 0 and 0
    position: Floats = field(default_factory=_empty)  # (rows, 3)

    def __post_init__(self) -> None:
        self._check(None if len(self) else 4)
        floats(self, "weights", (len(self), 3, self.atoms.shape[1] - 1))
        floats(self, "position", (len(self), 3))
        wrong = np.abs(self.weights.sum(axis=2) - [1, 0, 0]).max(axis=1) > 1e-6
        if wrong.any():
            site = self.atoms[wrong.argmax(), 0]
            raise ValueError(f"the weights of the virtual site {site} must sum to 1, 0 and 0")
