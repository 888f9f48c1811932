"""The constraints as a graph of distinct edges."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]


class Graph(NamedTuple):
    pairs: Indices  # (K, 2), the lower index first, sorted
    lengths: Floats  # (K,)
    masses: Floats  # (N,), 0 for an immovable atom

    @property
    def inverse_masses(self) -> Floats:
        inverse: Floats = 1 / np.where(self.masses > 0, self.masses, np.inf)
        return inverse

    @property
    def degrees(self) -> Indices:
        return np.bincount(self.pairs.ravel(), minlength=len(self.masses))

    @property
    def longest(self) -> tuple[float, int]:
        """The greatest length and one of its atoms, or 0 and -1 if there is none."""
        if len(self.pairs) == 0:
            return 0.0, -1
        return float(self.lengths.max()), int(self.pairs[self.lengths.argmax(), 0])

    def subset(self, edges: NDArray[Any]) -> "Graph":
        return Graph(self.pairs[edges], self.lengths[edges], self.masses)


def named(atoms: NDArray[Any]) -> str:
    """Such as 'atoms 3, 4, 5', cut short if there are many."""
    more = f" and {len(atoms) - 12} more" if len(atoms) > 12 else ""
    return f"atom{'s' * (len(atoms) > 1)} {', '.join(map(str, atoms[:12]))}{more}"
