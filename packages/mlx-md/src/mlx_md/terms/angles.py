"""Terms in the positions of three atoms."""

from dataclasses import dataclass, field

from ..model.arrays import Floats, floats
from .table import Table, empty


@dataclass(frozen=True)
class Angles(Table):
    """Harmonic angles, with the energy ½ k (θ - angle)².

    Attributes:
        atoms: (terms, 3) the atoms of the angle θ, whose vertex is the second.
        angle: (terms,) the equilibrium angle, in radians.
        k: (terms,) the force constant, in kJ/mol/rad².
    """

    angle: Floats = field(default_factory=empty)
    k: Floats = field(default_factory=empty)

    def __post_init__(self) -> None:
        self._check(3, "angle", "k")


@dataclass(frozen=True)
class CosineAngles(Table):
    """The angles of GROMOS and Martini, with the energy ½ k (cos θ - cos angle)².

    Attributes:
        atoms: (terms, 3) the atoms of the angle θ, whose vertex is the second.
        angle: (terms,) the equilibrium angle, in radians.
        k: (terms,) the force constant, in kJ/mol.
    """

    angle: Floats = field(default_factory=empty)
    k: Floats = field(default_factory=empty)

    def __post_init__(self) -> None:
        self._check(3, "angle", "k")


@dataclass(frozen=True)
class RestrictedAngles(Table):
    """Restricted bending, with the energy ½ k (cos θ - cos angle)² / sin²θ.

    Attributes:
        atoms: (terms, 3) the atoms of the angle θ, whose vertex is the second.
        angle: (terms,) the equilibrium angle, in radians.
        k: (terms,) the force constant, in kJ/mol.
    """

    angle: Floats = field(default_factory=empty)
    k: Floats = field(default_factory=empty)

    def __post_init__(self) -> None:
        self._check(3, "angle", "k")


@dataclass(frozen=True)
class QuarticAngles(Table):
    """Quartic angles, with the energy Σ cₙ (θ - angle)ⁿ for n from 0 to 4.

    Attributes:
        atoms: (terms, 3) the atoms of the angle θ, whose vertex is the second.
        angle: (terms,) the equilibrium angle, in radians.
        coefficients: (terms, 5) c₀ to c₄, in kJ/mol/radⁿ.
    """

    angle: Floats = field(default_factory=empty)
    coefficients: Floats = field(default_factory=empty)

    def __post_init__(self) -> None:
        self._check(3, "angle")
        floats(self, "coefficients", (len(self), 5))


@dataclass(frozen=True)
class LinearAngles(Table):
    """Angles that hold b on the line ac, with the energy ½ k |b - weight a - (1 - weight) c|².

    Attributes:
        atoms: (terms, 3) the atoms a, b and c.
        weight: (terms,) that of a, which has no unit.
        k: (terms,) the force constant, in kJ/mol/nm².
    """

    weight: Floats = field(default_factory=empty)
    k: Floats = field(default_factory=empty)

    def __post_init__(self) -> None:
        self._check(3, "weight", "k")


@dataclass(frozen=True)
class BondBondTerms(Table):
    """Cross terms of two bonds, with the energy k (|ab| - first_length) (|bc| - second_length).

    Attributes:
        atoms: (terms, 3) the atoms a, b and c.
        first_length: (terms,) in nm.
        second_length: (terms,) in nm.
        k: (terms,) the force constant, in kJ/mol/nm².
    """

    first_length: Floats = field(default_factory=empty)
    second_length: Floats = field(default_factory=empty)
    k: Floats = field(default_factory=empty)

    def __post_init__(self) -> None:
        self._check(3, "first_length", "second_length", "k")


@dataclass(frozen=True)
class BondAngleTerms(Table):
    """Cross terms of two bonds and their angle.

    The energy is k (|ac| - span) (|ab| - first_length + |bc| - second_length).

    Attributes:
        atoms: (terms, 3) the atoms a, b and c.
        first_length: (terms,) in nm.
        second_length: (terms,) in nm.
        span: (terms,) in nm.
        k: (terms,) the force constant, in kJ/mol/nm².
    """

    first_length: Floats = field(default_factory=empty)
    second_length: Floats = field(default_factory=empty)
    span: Floats = field(default_factory=empty)
    k: Floats = field(default_factory=empty)

    def __post_init__(self) -> None:
        self._check(3, "first_length", "second_length", "span", "k")
