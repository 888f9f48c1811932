"""Terms in the distance of two atoms."""

from dataclasses import dataclass, field

from ..model.arrays import Floats
from .table import Table, empty


@dataclass(frozen=True)
class Bonds(Table):
    """Harmonic bonds and Urey-Bradley terms, with the energy ½ k (r - length)².

    Attributes:
        atoms: (terms, 2) the atoms whose distance is r.
        length: (terms,) the equilibrium length, in nm.
        k: (terms,) the force constant, in kJ/mol/nm².
    """

    length: Floats = field(default_factory=empty)
    k: Floats = field(default_factory=empty)

    def __post_init__(self) -> None:
        self._check(2, "length", "k")


@dataclass(frozen=True)
class QuarticBonds(Table):
    """GROMOS's bonds, with the energy ¼ k (r² - length²)².

    Attributes:
        atoms: (terms, 2) the atoms whose distance is r.
        length: (terms,) the equilibrium length, in nm.
        k: (terms,) the force constant, in kJ/mol/nm⁴.
    """

    length: Floats = field(default_factory=empty)
    k: Floats = field(default_factory=empty)

    def __post_init__(self) -> None:
        self._check(2, "length", "k")

    def harmonic(self) -> Bonds:
        """The harmonic bonds with the same minimum and curvature."""
        return Bonds(self.atoms, self.length, 2 * self.k * self.length**2)


@dataclass(frozen=True)
class MorseBonds(Table):
    """Morse bonds, with the energy depth (1 - exp(-steepness (r - length)))².

    Attributes:
        atoms: (terms, 2) the atoms whose distance is r.
        length: (terms,) the equilibrium length, in nm.
        depth: (terms,) of the well, in kJ/mol.
        steepness: (terms,) in 1/nm.
    """

    length: Floats = field(default_factory=empty)
    depth: Floats = field(default_factory=empty)
    steepness: Floats = field(default_factory=empty)

    def __post_init__(self) -> None:
        self._check(2, "length", "depth", "steepness")

    def harmonic(self) -> Bonds:
        """The harmonic bonds with the same minimum and curvature."""
        return Bonds(self.atoms, self.length, 2 * self.depth * self.steepness**2)


@dataclass(frozen=True)
class CubicBonds(Table):
    """Cubic bonds, with the energy k (r - length)² (1 + cubic (r - length)), with no factor of ½.

    Attributes:
        atoms: (terms, 2) the atoms whose distance is r.
        length: (terms,) the equilibrium length, in nm.
        k: (terms,) the force constant, in kJ/mol/nm².
        cubic: (terms,) in 1/nm.
    """

    length: Floats = field(default_factory=empty)
    k: Floats = field(default_factory=empty)
    cubic: Floats = field(default_factory=empty)

    def __post_init__(self) -> None:
        self._check(2, "length", "k", "cubic")

    def harmonic(self) -> Bonds:
        """The harmonic bonds with the same minimum and curvature."""
        return Bonds(self.atoms, self.length, 2 * self.k)


@dataclass(frozen=True)
class FeneBonds(Table):
    """Finitely extensible bonds, with the energy -½ k longest² ln(1 - r² / longest²).

    Attributes:
        atoms: (terms, 2) the atoms whose distance is r.
        longest: (terms,) the length at which the energy is infinite, in nm.
        k: (terms,) the force constant, in kJ/mol/nm².
    """

    longest: Floats = field(default_factory=empty)
    k: Floats = field(default_factory=empty)

    def __post_init__(self) -> None:
        self._check(2, "longest", "k")
        if (self.longest <= 0).any():
            raise ValueError(f"FeneBonds.longest must be positive, not {self.longest.min()}")

    def harmonic(self) -> Bonds:
        """Harmonic bonds as stiff as these are at rest, in the middle of their range."""
        return Bonds(self.atoms, self.longest / 2, self.k)


@dataclass(frozen=True)
class FlatBottomedBonds(Table):
    """GROMACS's restraint potential, which has no energy from `lower` to `upper`.

    Outside, it is ½ k (r - lower)² or ½ k (r - upper)². Past `linear_from`, the force is constant.

    Attributes:
        atoms: (terms, 2) the atoms whose distance is r.
        lower: (terms,) in nm.
        upper: (terms,) in nm.
        linear_from: (terms,) in nm.
        k: (terms,) the force constant, in kJ/mol/nm².
    """

    lower: Floats = field(default_factory=empty)
    upper: Floats = field(default_factory=empty)
    linear_from: Floats = field(default_factory=empty)
    k: Floats = field(default_factory=empty)

    def __post_init__(self) -> None:
        self._check(2, "lower", "upper", "linear_from", "k")
        if ((self.lower > self.upper) | (self.upper > self.linear_from)).any():
            raise ValueError("FlatBottomedBonds must have lower <= upper <= linear_from")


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

    charge_product: Floats = field(default_factory=empty)
    c12: Floats = field(default_factory=empty)
    c6: Floats = field(default_factory=empty)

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

    charge_product: Floats = field(default_factory=empty)

    def __post_init__(self) -> None:
        self._check(2, "charge_product")
