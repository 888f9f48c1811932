"""The boxes that a mesh, or a set of wave vectors, serves at the tolerance it was made for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np

from ._inputs import Floats

# How much longer than planned a box vector may be in the calls that cannot plan again. At that
# length the force error in water is about twice the tolerance.
STRETCH = 1.25
# By how much the sizes that a box calls for may exceed those at hand. A barostat's usual moves stay
# within this, and it adds under a tenth to the error.
LEEWAY = 1.02


def most_of(rule: Callable[[Floats], Floats], cells: Floats) -> Floats:
    """Along each box vector, the most that any of the (n, 3, 3) cells calls for."""
    most: Floats = np.max([rule(cell) for cell in cells], axis=0)
    return most


@dataclass(frozen=True)
class Plan:
    """Sizes are mesh points, or the highest wave numbers, along the three box vectors."""

    rule: Callable[[Floats], Floats]  # from a box to the sizes that it calls for, not rounded
    most: Floats  # the largest such sizes that those at hand still serve
    longest: Floats  # the longest box vectors that the lazy calls take

    @classmethod
    def made(
        cls,
        rule: Callable[[Floats], Floats],
        cells: Floats,
        sizes: tuple[float, ...],
        leeway: float = LEEWAY,
        stretch: float = STRETCH,
    ) -> Self:
        """For `sizes` that were rounded up from `most_of(rule, cells)`."""
        longest = stretch * most_of(lambda c: np.linalg.norm(c, axis=1) * sizes / rule(c), cells)
        return cls(rule, leeway * np.array(sizes), longest)

    def serves(self, cell: Floats) -> bool:
        short = np.linalg.norm(cell, axis=1) < 0.999 * self.longest  # clear of float32's verdict
        return bool(short.all() and (self.rule(cell) <= self.most).all())
