"""The plain-MLX route: the same projections for any graph, in array operations.

With B the reference bonds as a linear map from atoms to edges and W the inverse masses, each pass
solves B W B^T impulses = errors by conjugate gradients, for every component at once. Nothing may
be evaluated, so the numbers of passes and steps are fixed.
"""

import mlx.core as mx
import numpy as np

from . import _simt
from ._graph import Graph
from ._partition import Partition

# Each pass gains about a digit for positions. For velocities, later ones only refine the first.
POSITION_PASSES, VELOCITY_PASSES = 12, 3
# A component needs no more steps than it has edges, and a protein about this many.
MAX_STEPS = 20
# Added to the diagonal, or redundant constraints would turn rounding into huge opposed impulses.
DAMPING = 1e-4


class PlainSolver:
    def __init__(self, graph: Graph, parts: Partition) -> None:
        _, labels, sizes = np.unique(
            parts.components[graph.pairs[:, 0]], return_inverse=True, return_counts=True
        )
        self._steps = min(int(sizes.max(initial=0)), MAX_STEPS)
        self._tails, self._heads = (_simt.to_device(end, np.int32) for end in graph.pairs.T)
        self._labels = _simt.to_device(labels, np.int32)
        self._lengths = _simt.to_device(graph.lengths[:, None])
        self._longest, self._longest_atom = graph.longest
        self._weights = _simt.to_device(graph.inverse_masses[:, None])

    def __call__(
        self,
        reference: mx.array,
        correction: mx.array,
        vectors: mx.array,
        box: mx.array | None,
        tolerance: float,
        velocities: bool,
    ) -> tuple[mx.array, mx.array]:
        x = vectors[:, :3]
        failed = mx.where(mx.isfinite(_dot(x, x))[:, 0], 0, 1 + mx.arange(len(x)))
        status = mx.concatenate([failed, mx.zeros(1, mx.int32)]).max(keepdims=True)
        if self._steps == 0:
            return vectors, status
        bonds, lengths = self._bonds(reference[:, :3], correction[:, :3], box), self._lengths
        norms = mx.sqrt(_dot(bonds, bonds))

        def errors(x: mx.array) -> mx.array:
            e = self._across(x)
            if velocities:
                return -_dot(bonds, e)
            lacking = (mx.square(lengths) - _dot(bonds, bonds)) - _dot(e, 2 * bonds + e)
            return lacking * norms / (lengths + mx.sqrt(_dot(bonds + e, bonds + e)))

        if velocities:
            ends = _dot(x, x)[self._tails] + _dot(x, x)[self._heads]
            speed = mx.sqrt(self._total(ends) / self._total(mx.ones_like(ends)))
            allowed = max(tolerance, 1e-5) * speed * norms
        else:
            allowed = tolerance * lengths * norms
        for _ in range(VELOCITY_PASSES if velocities else POSITION_PASSES):
            x = x + self._pushed(bonds * self._impulses(bonds, errors(x)))

        met = (mx.abs(errors(x)) <= allowed) & (norms > 0)
        if not velocities:
            met &= _dot(bonds, bonds + self._across(x)) > 0
        status = mx.where(status > 0, status, mx.where(met[:, 0], 0, 1 + self._tails).max())
        if box is not None:
            reciprocal = _reciprocal(box) * self._longest
            has_room = (_dot(reciprocal, reciprocal) < 0.25).all()
            status = mx.maximum(status, mx.where(has_room, 0, 1 + self._longest_atom))
        return mx.concatenate([x, vectors[:, 3:]], axis=1), status

    def _bonds(self, reference: mx.array, correction: mx.array, box: mx.array | None) -> mx.array:
        a, b = reference[self._tails], reference[self._heads]
        bonds = b - a
        lost = (b - (bonds - (bonds - b))) - (a + (bonds - b))  # Knuth's two-sum
        if box is not None:
            cells = mx.round(_dot(bonds[:, None], _reciprocal(box)))
            bonds = bonds - (cells * box).sum(axis=1)
        return bonds + (lost + self._across(correction))

    def _impulses(self, bonds: mx.array, residual: mx.array) -> mx.array:
        diagonal = _dot(bonds, bonds) * (self._weights[self._tails] + self._weights[self._heads])
        # Squares of small residuals would underflow, and a GPU's sums drop subnormal numbers.
        size = self._total(mx.abs(residual))
        residual = residual / mx.where(size > 0, size, 1)
        impulses, direction = mx.zeros_like(residual), residual / diagonal
        norm = self._total(residual * direction)
        rounding = 1e-9 * norm
        for _ in range(self._steps):
            image = _dot(bonds, self._across(self._pushed(bonds * direction)))
            image = image + DAMPING * diagonal * direction
            curvature = self._total(direction * image)
            going = (norm > rounding) & (curvature > 0)
            stride = mx.where(going, norm / curvature, 0)
            impulses, residual = impulses + stride * direction, residual - stride * image
            previous, norm = norm, self._total(mx.square(residual) / diagonal)
            direction = residual / diagonal + mx.where(going, norm / previous, 0) * direction
        return impulses * size

    def _across(self, x: mx.array) -> mx.array:
        return x[self._heads] - x[self._tails]

    def _pushed(self, pushes: mx.array) -> mx.array:
        zeros = mx.zeros((len(self._weights), 3))
        return self._weights * zeros.at[self._heads].add(pushes).at[self._tails].add(-pushes)

    def _total(self, values: mx.array) -> mx.array:
        """For each edge, the sum over its component."""
        return mx.zeros_like(values).at[self._labels].add(values)[self._labels]


def _reciprocal(box: mx.array) -> mx.array:
    """Rows whose products with a vector are its fractions."""
    normals = mx.linalg.cross(mx.roll(box, -1, 0), mx.roll(box, -2, 0))
    return normals / _dot(box, normals)


def _dot(a: mx.array, b: mx.array) -> mx.array:
    return (a * b).sum(axis=-1, keepdims=True)
