"""The plain-MLX route: the same projections for any graph, in array operations.

With B the reference bonds as a linear map from atoms to edges and W the inverse masses, each pass
solves B W B^T impulses = errors by conjugate gradients, for every component at once. Nothing may
be evaluated, so the numbers of passes and steps are fixed.
"""

import mlx.core as mx

from ._edges import Edges, dot, reciprocal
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
        self._edges = Edges(graph, parts)
        self._steps = min(self._edges.most_in_a_component, MAX_STEPS)
        self._longest, self._longest_atom = graph.longest

    def __call__(
        self,
        reference: mx.array,
        correction: mx.array,
        vectors: mx.array,
        box: mx.array | None,
        tolerance: float,
        velocities: bool,
    ) -> tuple[mx.array, mx.array]:
        edges, x = self._edges, vectors[:, :3]
        failed = mx.where(mx.isfinite(dot(x, x))[:, 0], 0, 1 + mx.arange(len(x)))
        status = mx.concatenate([failed, mx.zeros(1, mx.int32)]).max(keepdims=True)
        if self._steps == 0:
            return vectors, status
        bonds, lengths = edges.bonds(reference[:, :3], correction[:, :3], box), edges.lengths
        norms = mx.sqrt(dot(bonds, bonds))

        def errors(x: mx.array) -> mx.array:
            e = edges.across(x)
            if velocities:
                return -dot(bonds, e)
            lacking = (mx.square(lengths) - dot(bonds, bonds)) - dot(e, 2 * bonds + e)
            return lacking * norms / (lengths + mx.sqrt(dot(bonds + e, bonds + e)))

        if velocities:
            ends = edges.at_ends(dot(x, x))
            speed = mx.sqrt(edges.total(ends) / edges.total(mx.ones_like(ends)))
            allowed = max(tolerance, 1e-5) * speed * norms
        else:
            allowed = tolerance * lengths * norms
        for _ in range(VELOCITY_PASSES if velocities else POSITION_PASSES):
            x = x + self._correction(bonds, errors(x))

        met = mx.logical_and(mx.abs(errors(x)) <= allowed, norms > 0)
        if not velocities:
            met &= dot(bonds, bonds + edges.across(x)) > 0
        status = mx.where(status > 0, status, mx.where(met[:, 0], 0, 1 + edges.tails).max())
        if box is not None:
            fractions = reciprocal(box) * self._longest
            has_room = (dot(fractions, fractions) < 0.25).all()
            status = mx.maximum(status, mx.where(has_room, 0, 1 + self._longest_atom))
        return mx.concatenate([x, vectors[:, 3:]], axis=1), status

    def _correction(self, bonds: mx.array, errors: mx.array) -> mx.array:
        edges = self._edges
        diagonal = dot(bonds, bonds) * edges.at_ends(edges.weights)

        def moved(impulses: mx.array) -> mx.array:
            return edges.weights * edges.gathered(bonds * impulses)

        def matrix(impulses: mx.array) -> mx.array:
            return dot(bonds, edges.across(moved(impulses))) + DAMPING * diagonal * impulses

        return moved(edges.conjugate_gradients(matrix, lambda r: r / diagonal, errors, self._steps))
