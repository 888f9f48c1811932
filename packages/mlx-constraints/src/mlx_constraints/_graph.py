"""The user's constraints, checked and reduced to a graph of distinct edges."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

# Two lengths for one pair agree if they may be roundings of the same number to float32.
SAME_LENGTH = 2e-7


class Graph(NamedTuple):
    pairs: Indices  # (K, 2), the lower index first, sorted
    lengths: Floats  # (K,)
    masses: Floats  # (N,), 0 for an immovable atom

    @property
    def inverse_masses(self) -> Floats:
        inverse: Floats = 1 / np.where(self.masses > 0, self.masses, np.inf)
        return inverse

    def subset(self, edges: NDArray[Any]) -> "Graph":
        return Graph(self.pairs[edges], self.lengths[edges], self.masses)


def checked_graph(pairs: Any, lengths: Any, masses: Any) -> Graph:
    """Repeated constraints count once, and those between two immovable atoms are dropped."""
    masses = np.array(masses, np.float64)
    if masses.ndim != 1:
        raise ValueError(f"masses must have shape (atoms,), not {masses.shape}")
    for atom in np.flatnonzero(~(np.isfinite(masses) & (masses >= 0)))[:1]:
        raise ValueError(f"masses must be finite and not negative: atom {atom} has {masses[atom]}")

    pairs = _checked_pairs(pairs, len(masses))
    lengths = np.array(lengths, np.float64)
    if lengths.shape != (len(pairs),):
        raise ValueError(f"lengths must have shape ({len(pairs)},), not {lengths.shape}")
    for k in np.flatnonzero(~(np.isfinite(lengths) & (lengths > 0)))[:1]:
        raise ValueError(
            f"lengths must be finite and positive: {named(pairs[k])} have {lengths[k]}"
        )

    keys = pairs[:, 0] * len(masses) + pairs[:, 1]
    _, kept, twin = np.unique(keys, return_index=True, return_inverse=True)
    others = lengths[kept][twin]
    for k in np.flatnonzero(np.abs(lengths - others) > SAME_LENGTH * lengths)[:1]:
        raise ValueError(f"lengths conflict: {named(pairs[k])} have {others[k]} and {lengths[k]}")
    return Graph(pairs, lengths, masses).subset(kept[masses[pairs[kept]].any(axis=1)])


def _checked_pairs(given: Any, atoms: int) -> Indices:
    pairs = np.array(given)
    if pairs.shape in ((0,), (0, 2)):
        return np.empty((0, 2), np.int64)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise ValueError(f"pairs must have shape (constraints, 2), not {pairs.shape}")
    if pairs.dtype.kind not in "iu":
        raise ValueError(f"pairs must be integers, not {pairs.dtype}")
    for k, end in np.argwhere((pairs < 0) | (pairs >= atoms))[:1]:
        raise ValueError(f"pairs[{k}] names atom {pairs[k, end]}, but masses has {atoms} atoms")
    for k in np.flatnonzero(pairs[:, 0] == pairs[:, 1])[:1]:
        raise ValueError(f"pairs[{k}] joins atom {pairs[k, 0]} to itself")
    return np.sort(pairs, axis=1).astype(np.int64)


def named(atoms: NDArray[Any]) -> str:
    """Such as 'atoms 3, 4, 5', cut short if there are many."""
    more = f" and {len(atoms) - 12} more" if len(atoms) > 12 else ""
    return f"atom{'s' * (len(atoms) > 1)} {', '.join(map(str, atoms[:12]))}{more}"
