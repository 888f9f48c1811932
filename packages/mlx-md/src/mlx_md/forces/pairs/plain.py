"""The pairs of a force, listed for plain MLX."""

import math

import mlx.core as mx
import numpy as np

from mlx_neighbor import AllPairs, find_pairs

from ... import _simt
from ...model.arrays import Indices, pair_keys
from ..geometry import times
from ..transfer import as_array
from .groups import Groups
from .passes import ListedPairs


def every_pair(pairs: AllPairs, rows: mx.array) -> ListedPairs:
    i, j, excluded = map(as_array, pairs.listed_pairs())
    return ListedPairs(i, j, rows[j, :3] - rows[i, :3], excluded)


class PlainPairs:
    def __init__(self, atoms: int, exclusions: Indices, groups: Groups, cutoff: float) -> None:
        self._exclusions, self._groups, self._cutoff = exclusions, groups, cutoff
        self._all = None
        if cutoff == math.inf:
            self._all = AllPairs(atoms, exclusions, groups or None)

    def at(self, positions: mx.array, box: mx.array | None) -> ListedPairs:
        """With the excluded pairs. `positions` are (atoms, 3)."""
        if self._all:
            return every_pair(self._all, positions)
        found = find_pairs(positions, self._cutoff, box)
        i, j, shifts = (_simt.to_host(column) for column in (found.i, found.j, found.shifts))
        kept = [] if self._groups else [np.flatnonzero(i < j)]
        for first, second in self._groups:
            twice = np.isin(i, second) & np.isin(j, first) & (i > j)
            kept.append(np.flatnonzero(np.isin(i, first) & np.isin(j, second) & ~twice))
        i, j, shifts = (column[np.concatenate(kept)] for column in (i, j, shifts))
        excluded = np.isin(pair_keys(np.c_[i, j]), pair_keys(self._exclusions))
        d = positions[mx.array(j)] - positions[mx.array(i)]
        if box is not None:
            d += times(mx.array(shifts, mx.float32), box)
        return ListedPairs(mx.array(i), mx.array(j), d, as_array(excluded))
