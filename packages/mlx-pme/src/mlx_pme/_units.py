"""The units that the sums are made in, so that float32 holds them whatever the caller's are."""

import math
from dataclasses import dataclass
from typing import Self, TypeVar

import mlx.core as mx

from ._inputs import Floats

T = TypeVar("T", mx.array, Floats, float)

# The magnitudes that a result may have. Float32 spans 1e-38 to 3e38, and the terms of a sum need
# room below and above it.
SMALLEST, LARGEST = 1e-33, 1e33


@dataclass(frozen=True)
class Units:
    """The working units of length and charge, in the caller's. The unit of energy is the caller's.

    They are powers of two, so converting rounds nothing. For nm, angstrom or bohr with the
    elementary charge they are 1, and nothing is converted.
    """

    length: float
    charge: float

    @classmethod
    def choose(cls, alpha: float, prefactor: float, power: int) -> Self:
        """Units in which alpha and the prefactor of r^-power are of the order of 1."""
        length = _power_of_two("1 / alpha", 1 / alpha, spare=5)
        charge = length ** (power / 2) / prefactor**0.5
        return cls(length, _power_of_two("the prefactor", charge, spare=10))

    @property
    def converts(self) -> bool:
        return self.length != 1 or self.charge != 1

    def per_length(self, values: T) -> T:
        """The caller's lengths in working units, or working forces in the caller's."""
        return values if self.length == 1 else values * (1 / self.length)

    def per_charge(self, values: T) -> T:
        """The caller's charges in working units, or working potentials in the caller's."""
        return values if self.charge == 1 else values * (1 / self.charge)

    def rows(self, rows: mx.array) -> mx.array:
        """The caller's rows of position and charge, in working units."""
        if not self.converts:
            return rows
        return rows * mx.array([1 / self.length] * 3 + [1 / self.charge])

    def results(self, rows: mx.array) -> mx.array:
        """Working rows of force and energy, in the caller's units."""
        return rows if self.length == 1 else rows * mx.array([1 / self.length] * 3 + [1.0])


def check_range(largest_charge: float, alpha: float, prefactor: float, power: int) -> None:
    """Refuse units in which a result would overflow float32, or vanish in it."""
    potential = prefactor * largest_charge * alpha**power
    energy = potential * largest_charge
    sizes = {"energies": energy, "forces": energy * alpha, "potentials": potential}
    for name, size in (sizes | {"charges": largest_charge}).items():
        if largest_charge and not SMALLEST < size < LARGEST:
            raise ValueError(
                f"with charges of {largest_charge:.3g} and the prefactor {prefactor:.3g}, {name} "
                f"are about {size:.0e}, which float32 cannot hold: choose other units"
            )


def _power_of_two(name: str, size: float, spare: int) -> float:
    """The one nearest to `size`, or 1 if that is within `spare` powers."""
    if not SMALLEST < size < LARGEST:
        raise ValueError(f"{name} is beyond the range of float32: choose other units")
    power = round(math.log2(size))
    return 1.0 if abs(power) <= spare else 2.0**power
