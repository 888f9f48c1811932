"""The order in which a sparse symmetric matrix is factored, many pivots at a time.

A level is a set of unknowns of low degree, no two of them coupled, as in multiple minimum degree
(Liu, ACM Trans. Math. Softw. 11, 141, 1985). A chain halves at each level, so a molecule needs a
number of levels that grows with the logarithm of its size.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array, eye_array

from ._graph import Floats, Indices
from ._partition import runs

# These bound the work for each unknown. What they leave over, the core, keeps only its diagonal.
MAX_DEGREE = 24
MAX_LEVELS = 48
# How far above the lowest degree of its component a pivot may be: more fill, but fewer levels.
SLACK = 4


class Elimination(NamedTuple):
    levels: Indices  # (K,) of each unknown; MAX_LEVELS in the core
    pivots: Indices  # (E,) the column of each entry below the diagonal, fill included
    others: Indices  # (E,) its row. Entries are sorted by column, then row


def couplings_of(pairs: Indices, weights: Floats) -> csr_array:
    """For each two constraints, the inverse mass of the atom that they share, with its sign."""
    edge_of_end, signs = np.repeat(np.arange(len(pairs)), 2), np.tile([-1.0, 1.0], len(pairs))
    incidence = csr_array((signs, (edge_of_end, pairs.ravel())), shape=(len(pairs), len(weights)))
    return csr_array(incidence @ diags_array(weights) @ incidence.T)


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


def updates(order: Elimination) -> tuple[Indices, Indices, Indices]:
    """Two entries of a column update the matrix where their rows meet: there, and which two."""
    levels, pivots, others = order
    count, partners = len(levels), runs(pivots)[1] + 1
    first = np.repeat(np.arange(len(pivots)), partners)
    second = first - runs(first)[1]
    a, b = others[first], others[second]
    keys = np.where(levels[a] < levels[b], a * count + b, b * count + a)
    target = np.where(a == b, a, count + np.searchsorted(pivots * count + others, keys))
    kept = (a == b) | (np.minimum(levels[a], levels[b]) < MAX_LEVELS)
    return target[kept], first[kept], second[kept]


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
