"""The linear system behind a projection's derivative, in plain MLX.

Its unknowns are impulses along the bonds `columns`. Its equations give what those impulses do to
the bonds `rows`. For positions these are the bonds before and after a step, so the matrix is not
symmetric, and its transpose is the same with the two swapped. It is factored in the kernel's order
of elimination, one level at a time.
"""

import functools
import math
from collections.abc import Iterator

import mlx.core as mx
import numpy as np

from . import _simt
from ._edges import Edges, Map, dot
from ._elimination import MAX_LEVELS, couplings_of, eliminate, updates
from ._graph import Graph, Indices
from ._partition import Partition
from ._plan import DAMPING
from ._rank import maybe_redundant

# Each pass solves for the error that is left. An exact factor needs the second only as a check, a
# damped one gains three digits with each, and one that stops short about one.
EXACT_PASSES, DAMPED_PASSES, INCOMPLETE_PASSES = 2, 5, 8
CONJUGATE_STEPS = 20
# A component has failed if the last pass has changed its impulses by this share.
UNSETTLED = 1e-2


class ImpulseSolver:
    def __init__(self, graph: Graph, parts: Partition) -> None:
        self.edges = Edges(graph, parts)
        count, weights = len(graph.pairs), graph.inverse_masses
        couplings, redundant = couplings_of(graph.pairs, weights), maybe_redundant(graph)
        components = np.unique(parts.components[graph.pairs[:, 0]], return_inverse=True)[1]
        order = levels, pivots, others = eliminate(couplings, components)
        self._incomplete = bool((levels == MAX_LEVELS).any())
        self._passes = DAMPED_PASSES if redundant.any() else EXACT_PASSES
        if self._incomplete:
            self._passes = INCOMPLETE_PASSES
        self._damping = _simt.to_device((couplings.diagonal() * DAMPING * redundant)[:, None])

        # The matrix is one array: the diagonal, the entries above it, and those below it.
        diagonal = np.arange(count)
        upper, lower = count + np.arange(2 * len(pivots)).reshape(2, -1)
        rows, columns = np.r_[diagonal, pivots, others], np.r_[diagonal, others, pivots]
        self._shared = _simt.to_device(couplings[rows, columns][:, None])
        self._rows, self._columns = (_simt.to_device(each, np.int32) for each in (rows, columns))

        target, first, second = updates(order)
        off = target >= count
        target, first, second = (
            np.r_[a, b[off]] for a, b in ((target, target), (first, second), (second, first))
        )
        target += len(pivots) * (levels[others[first]] > levels[others[second]])
        column = pivots[first]
        self._updates = list(_by_level(levels[column], target, lower[first], upper[second], column))
        self._sweeps = list(_by_level(levels[pivots], pivots, others, upper, lower))

    def product(
        self, rows: mx.array, columns: mx.array, weights: mx.array, impulses: mx.array
    ) -> mx.array:
        return dot(rows, self.edges.across(weights * self.edges.gathered(columns * impulses)))

    def solve(self, rows: mx.array, columns: mx.array, wanted: mx.array) -> mx.array:
        """The (K, 1) impulses whose `product` is `wanted`. NaN in a component that has failed."""
        edges = self.edges
        approximate = self._inverse(columns if self._incomplete else rows, columns)
        if self._incomplete:
            damping = self._damping * dot(columns, columns)
            approximate = functools.partial(
                edges.conjugate_gradients,
                lambda x: self.product(columns, columns, edges.weights, x) + damping * x,
                approximate,
                steps=CONJUGATE_STEPS,
            )
        impulses = last = approximate(wanted)
        for _ in range(self._passes - 1):
            last = approximate(wanted - self.product(rows, columns, edges.weights, impulses))
            impulses = impulses + last

        def size(x: mx.array) -> mx.array:
            """On the atoms, where the opposed impulses of redundant constraints cancel."""
            moved = mx.abs(edges.weights * edges.gathered(columns * x)).sum(axis=1, keepdims=True)
            return edges.total(edges.at_ends(moved))

        return mx.where(size(last) <= UNSETTLED * size(impulses), impulses, math.nan)

    def _inverse(self, rows: mx.array, columns: mx.array) -> Map:
        count = len(rows)
        matrix = self._shared * dot(rows[self._rows], columns[self._columns])
        matrix = matrix.at[:count].add(self._damping * dot(rows, columns))
        for target, lower, upper, pivot in self._updates:
            matrix = matrix.at[target].add(-matrix[lower] * matrix[upper] / matrix[pivot])
        levels = [
            (pivots, others, -matrix[upper] / matrix[pivots], -matrix[lower] / matrix[pivots])
            for pivots, others, upper, lower in self._sweeps
        ]

        def substitute(y: mx.array) -> mx.array:
            for pivots, others, _, below in levels:
                y = y.at[others].add(below * y[pivots])
            y = y / matrix[:count]
            for pivots, others, above, _ in reversed(levels):
                y = y.at[pivots].add(above * y[others])
            return y

        return substitute


def _by_level(levels: Indices, *tables: Indices) -> Iterator[list[mx.array]]:
    for level in np.unique(levels):
        yield [_simt.to_device(table[levels == level], np.int32) for table in tables]
