"""The constraints as linear maps between atoms and edges, in plain MLX.

An array has a row for each atom or for each edge, and a number for each edge is a column (K, 1).
"""

from collections.abc import Callable

import mlx.core as mx
import numpy as np

from . import _simt
from ._graph import Graph
from ._partition import Partition

Map = Callable[[mx.array], mx.array]


class Edges:
    def __init__(self, graph: Graph, parts: Partition) -> None:
        _, labels, sizes = np.unique(
            parts.components[graph.pairs[:, 0]], return_inverse=True, return_counts=True
        )
        self.most_in_a_component = int(sizes.max(initial=0))
        self.tails, self.heads = (_simt.to_device(end, np.int32) for end in graph.pairs.T)
        self.lengths = _simt.to_device(graph.lengths[:, None])
        self.weights = _simt.to_device(graph.inverse_masses[:, None])
        self._labels = _simt.to_device(labels, np.int32)

    def across(self, x: mx.array) -> mx.array:
        return x[self.heads] - x[self.tails]

    def at_ends(self, x: mx.array) -> mx.array:
        return x[self.heads] + x[self.tails]

    def gathered(self, pushes: mx.array) -> mx.array:
        """On each atom, the sum of these on the heads, and of their opposites on the tails."""
        zeros = mx.zeros((len(self.weights), 3))
        return zeros.at[self.heads].add(pushes).at[self.tails].add(-pushes)

    def total(self, values: mx.array) -> mx.array:
        """For each edge, the sum over its component."""
        return mx.zeros_like(values).at[self._labels].add(values)[self._labels]

    def bonds(self, reference: mx.array, correction: mx.array, box: mx.array | None) -> mx.array:
        """From tail to head, in the nearest image."""
        a, b = reference[self.tails], reference[self.heads]
        bonds = b - a
        lost = (b - (bonds - (bonds - b))) - (a + (bonds - b))  # Knuth's two-sum
        if box is not None:
            cells = mx.stop_gradient(mx.round(dot(bonds[:, None], reciprocal(box))))
            bonds = bonds - (cells * box).sum(axis=1)
        return bonds + (mx.stop_gradient(lost) + self.across(correction))

    def conjugate_gradients(
        self, matrix: Map, preconditioner: Map, residual: mx.array, steps: int
    ) -> mx.array:
        """Solves `matrix(x) = residual`, for every component at once."""
        # Squares of small residuals would underflow, and a GPU's sums drop subnormal numbers.
        size = self.total(mx.abs(residual))
        residual = residual / mx.where(size > 0, size, 1)
        solution, direction = mx.zeros_like(residual), preconditioner(residual)
        norm = self.total(residual * direction)
        rounding = 1e-9 * norm
        for _ in range(steps):
            image = matrix(direction)
            curvature = self.total(direction * image)
            going = (norm > rounding) & (curvature > 0)
            stride = mx.where(going, norm / curvature, 0)
            solution, residual = solution + stride * direction, residual - stride * image
            estimate = preconditioner(residual)
            previous, norm = norm, self.total(residual * estimate)
            direction = estimate + mx.where(going, norm / previous, 0) * direction
        return solution * size


def reciprocal(box: mx.array) -> mx.array:
    """Rows whose products with a vector are its fractions."""
    normals = mx.linalg.cross(mx.roll(box, -1, 0), mx.roll(box, -2, 0))
    return normals / dot(box, normals)


def dot(a: mx.array, b: mx.array) -> mx.array:
    return (a * b).sum(axis=-1, keepdims=True)
