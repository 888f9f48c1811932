"""The order in which a sparse symmetric matrix is factored, many pivots at a time.

A level is a set of unknowns of low degree, no two of them coupled, as in multiple minimum degree
(Liu, ACM Trans. Math. Softw. 11, 141, 1985). A chain halves at each level, so a molecule needs a
number of levels that grows with the logarithm of its size.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, eye_array

from ._graph import Indices

# These bound the work for each unknown. What they leave over, the core, keeps only its diagonal.
MAX_DEGREE = 24
MAX_LEVELS = 48
# How far above the lowest degree of its component a pivot may be: more fill, but fewer levels.
SLACK = 4


class Elimination(NamedTuple):
    levels: Indices  # (K,) of each unknown; MAX_LEVELS in the core
    pivots: Indices  # (E,) the column of each entry below the diagonal, fill included
    others: Indices  # (E,) its row. Entries are sorted by column, then row


def eliminate(pattern: csr_array, components: Indices) -> Elimination:
    count = len(components)
    graph = pattern.astype(bool) + eye_array(count, dtype=bool, format="csr")
    left, levels = np.arange(count), np.full(count, MAX_LEVELS)
    keys = [np.empty(0, np.int64)]
    tie_breaks = np.random.default_rng(0).random(count)
    for level in range(MAX_LEVELS):
        degrees = np.diff(graph.indptr).astype(np.int64) - 1
        lowest = np.full(count, MAX_DEGREE)
        np.minimum.at(lowest, components[left], degrees)
        allowed = degrees <= np.minimum(lowest[components[left]] + SLACK, MAX_DEGREE)
        if not allowed.any():
            break
        chosen = _independent(graph, np.where(allowed, degrees + tie_breaks[left], np.inf))
        levels[left[chosen]] = level
        links = graph[chosen][:, ~chosen]
        rows, columns = links.nonzero()
        keys.append(left[chosen][rows] * count + left[~chosen][columns])
        graph, left = graph[~chosen][:, ~chosen] + links.T @ links, left[~chosen]
    return Elimination(levels, *np.divmod(np.sort(np.concatenate(keys)), count))


def _independent(graph: csr_array, costs: NDArray[Any]) -> NDArray[np.bool_]:
    """A maximal set of nodes of finite cost, no two adjacent (Luby, SIAM J. Comput. 15, 1986)."""
    chosen = np.zeros(len(costs), bool)
    while len(candidates := np.flatnonzero(costs < np.inf)):
        rows = graph[candidates]
        cheapest = np.minimum.reduceat(costs[rows.indices], rows.indptr[:-1])
        winners = candidates[cheapest == costs[candidates]]
        chosen[winners] = True
        costs[graph[winners].indices] = np.inf
    return chosen
