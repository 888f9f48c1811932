"""The derivatives of a projection, by implicit differentiation.

A projection adds impulses along the reference bonds, whose sizes are a root of the constraints'
errors. Whichever solver has found them, their derivative follows from one linear system at that
root (Blondel et al., NeurIPS 35, 2022). The solution of that system is a root in turn, so the same
rule gives derivatives of any order.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import mlx.core as mx

from . import _simt
from ._edges import dot
from ._graph import Graph
from ._inputs import Array
from ._linear import ImpulseSolver
from ._partition import Partition
from ._simt.arguments import as_array
from ._simt.transforms import unmerged

Arrays = Sequence[mx.array]
# From a function's arguments, its result and a cotangent of that: the arguments' cotangents.
Pullback = Callable[[Arrays, mx.array, mx.array], Arrays]


def variation(values: Array | None) -> mx.array | None:
    """Zeros with the derivatives of `values`, or None if no transform can be tracing those."""
    if values is None or not _simt.in_transform():
        return None
    array = as_array("values", values)
    if not (isinstance(array, mx.array) and mx.issubdtype(array.dtype, mx.floating)):
        return None
    return (array - mx.stop_gradient(array)).astype(mx.float32)


class Derivative:
    """In the graph's units. Nothing is computed or uploaded until a derivative is taken."""

    def __init__(self, graph: Graph, parts: Partition) -> None:
        self._graph, self._parts = graph, parts

    def attached(
        self, result: mx.array, given: Mapping[str, mx.array], velocities: bool
    ) -> mx.array:
        """The `result` of a solver, with its derivatives by all that is `given`.

        That is "reference", "correction" and "vectors", and perhaps "box". "lengths" and "masses"
        are zeros that stand for relative changes of those.
        """

        def pullback(arrays: Arrays, _: mx.array, cotangent: mx.array) -> Arrays:
            def restated(solved: mx.array, *values: mx.array) -> mx.array:
                named = dict(zip(given, values, strict=True))
                return self._restated(_constant(solved), named, velocities)

            return mx.vjp(restated, [unmerged(a) for a in arrays], [cotangent])[1]

        return _with_rule(pullback, result, *given.values())

    @functools.cached_property
    def _solver(self) -> ImpulseSolver:
        return ImpulseSolver(self._graph, self._parts)

    def _restated(
        self, solved: mx.array, given: Mapping[str, mx.array], velocities: bool
    ) -> mx.array:
        """`solved` again, in operations that MLX can differentiate."""
        if not len(self._graph.pairs):
            return given["vectors"] * 1
        edges = self._solver.edges
        reference, correction, vectors = (
            given[name][:, :3] for name in ("reference", "correction", "vectors")
        )
        bonds, lengths, weights = (
            edges.bonds(reference, correction, given.get("box")),
            edges.lengths,
            edges.weights,
        )
        if "lengths" in given:
            lengths = lengths * (1 + given["lengths"][:, None])
        if "masses" in given:
            weights = weights / (1 + given["masses"][:, None])

        def across(
            impulses: mx.array, bonds: mx.array, weights: mx.array, free: mx.array
        ) -> mx.array:
            return free + edges.across(weights * edges.gathered(bonds * impulses))

        def errors(
            impulses: mx.array, lengths: mx.array, bonds: mx.array, *others: mx.array
        ) -> mx.array:
            change = across(impulses, bonds, *others)
            if velocities:
                return -dot(bonds, change)
            return (mx.square(lengths) - dot(bonds + change, bonds + change)) / 2

        def solve(
            cotangent: mx.array,
            impulses: mx.array,
            _: mx.array,
            bonds: mx.array,
            weights: mx.array,
            free: mx.array,
        ) -> mx.array:
            after = bonds if velocities else bonds + across(impulses, bonds, weights, free)
            return self._solution(bonds, after, weights, cotangent)

        # The solver gives no impulses, but they follow from what they have moved.
        fixed = _constant(bonds)
        moved = dot(fixed, edges.across(solved[:, :3] - _constant(vectors)))
        found = self._solver.solve(fixed, fixed, moved)
        impulses = _root(found, errors, solve, lengths, bonds, weights, edges.across(vectors))
        change = weights * edges.gathered(bonds * impulses)
        return given["vectors"] + mx.pad(change, [(0, 0), (0, solved.shape[1] - 3)])

    def _solution(
        self, rows: mx.array, columns: mx.array, weights: mx.array, wanted: mx.array
    ) -> mx.array:
        """`ImpulseSolver.solve`, with derivatives."""

        def errors(impulses: mx.array, wanted: mx.array, *matrix: mx.array) -> mx.array:
            rows, columns, weights = matrix
            return wanted - self._solver.product(rows, columns, weights, impulses)

        def solve(cotangent: mx.array, *arrays: mx.array) -> mx.array:
            *_, rows, columns, weights = arrays
            return self._solution(columns, rows, weights, cotangent)

        found = self._solver.solve(*map(_constant, (rows, columns, wanted)))
        return _root(found, errors, solve, wanted, rows, columns, weights)


def _root(
    found: mx.array,
    errors: Callable[..., mx.array],
    solve: Callable[..., mx.array],
    *arguments: mx.array,
) -> mx.array:
    """`found`, as the function of `arguments` for which `errors(found, *arguments)` stays zero.

    `solve(cotangent, found, *arguments)` applies minus the inverse of the transposed Jacobian.
    """

    def pullback(arrays: Arrays, root: mx.array, cotangent: mx.array) -> Arrays:
        adjoint = solve(cotangent, *map(unmerged, (root, *arrays[1:])))
        return mx.vjp(errors, [unmerged(a) for a in (root, *arrays[1:])], [adjoint])[1]

    return _with_rule(pullback, found, *arguments)


def _with_rule(pullback: Pullback, value: mx.array, *arguments: mx.array) -> mx.array:
    """`value`, with the derivatives by `arguments` that `pullback` gives. It gets `value` first."""

    def forward(arrays: Arrays, tangents: Sequence[Any]) -> mx.array:
        """A pullback is linear in its cotangent, so its own pullback goes forwards."""
        result = _with_rule(pullback, *arrays)
        moving = [k for k, tangent in enumerate(tangents) if k and tangent is not None]

        def pulled(cotangent: mx.array) -> list[mx.array]:
            cotangents = pullback(arrays, result, cotangent)
            return [cotangents[k] for k in moving]

        return mx.vjp(pulled, [mx.zeros_like(result)], [tangents[k] for k in moving])[1][0]

    ruled: Any = mx.custom_function(lambda value, *_: value)
    ruled.vjp(lambda arrays, cotangent, result: tuple(pullback(arrays, result, cotangent)))
    ruled.jvp(forward)
    result: mx.array = ruled(mx.stop_gradient(value), *arguments)
    return result


def _constant(array: mx.array) -> mx.array:
    return unmerged(mx.stop_gradient(array))
