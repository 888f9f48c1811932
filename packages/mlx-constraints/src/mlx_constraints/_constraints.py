"""The public object: one graph, partitioned once, and its projections."""

import functools
from typing import Literal

import mlx.core as mx
import numpy as np

from . import _simt
from ._check import ROUTES
from ._derivative import Derivative, variation
from ._graph import Floats, named
from ._inputs import (
    Array,
    check_lazy,
    checked_box,
    checked_graph,
    checked_vectors,
    on_host,
    rows_of_edges,
)
from ._kernels import Factors, KernelSolver
from ._partition import Clusters, Partition, clusters, partition
from ._plain import PlainSolver
from ._rank import independent_count
from ._rigid_groups import check_rigid_groups
from ._simt.arguments import as_number
from ._units import in_working_units, scale_for, scaled

# Rounding a bond to float32 already costs a fifth of this.
MIN_TOLERANCE = 1e-6
# Zeros that carry derivatives, for what is computed on the host. A plain 0.0 carries none.
Variation = mx.array | float


class ConstraintError(ValueError):
    """A projection failed.

    Args:
        message: The cause.
        atoms: An atom that failed, then those constrained to it. Kept as the attribute `atoms`.
    """

    def __init__(self, message: str, atoms: tuple[int, ...] = ()) -> None:
        super().__init__(message)
        self.atoms = atoms


class Constraints:
    """Holds pairs of atoms at fixed distances, by SETTLE, SHAKE and RATTLE.

    The arguments are plain numbers, in any units. They are copied, and the object cannot be
    changed. Projections can be differentiated, to any order, by their arguments and by `lengths`
    and `masses`. The derivative is that of the exact projection, by implicit differentiation.

    Args:
        pairs: (K, 2) atom indices. A repeated constraint counts once.
        lengths: (K,), the distance of each pair, in the unit of the positions.
        masses: (N,), of every atom, constrained or not. Corrections never move one of mass 0.
        tolerance: The error allowed in a length, relative to it. At least 1e-6.
    """

    __slots__ = (
        "__weakref__",
        "_clusters",
        "_count",
        "_derivative",
        "_graph",
        "_partition",
        "_scale",
        "_solvers",
        "_tolerance",
        "_variations",
        "_working",
    )

    def __init__(
        self, pairs: Array, lengths: Array, masses: Array, tolerance: float = 1e-5
    ) -> None:
        self._tolerance = as_number("tolerance", tolerance)
        if not MIN_TOLERANCE <= self._tolerance < 1:
            raise ValueError(
                f"tolerance must be below 1, and at least {MIN_TOLERANCE:g} for float32 to meet "
                f"it, not {self._tolerance:g}"
            )
        self._graph = checked_graph(pairs, lengths, masses)
        self._working, self._scale = in_working_units(self._graph)
        self._partition = partition(self._graph)
        self._clusters = clusters(self._working, self._partition)
        check_rigid_groups(self._working, self._partition, self._tolerance)
        # Zeros that carry a transform's derivatives by the lengths and the masses, if it has any.
        self._variations: dict[str, mx.array] = {}
        if (of_lengths := variation(lengths)) is not None:
            rows = mx.array(rows_of_edges(self._graph, pairs))
            self._variations["lengths"] = of_lengths[rows] / mx.array(self._graph.lengths)
        if (of_masses := variation(masses)) is not None:
            self._variations["masses"] = of_masses * mx.array(self._graph.inverse_masses)
        self._derivative = Derivative(self._working, self._partition)
        self._count: int | None = None
        self._solvers: dict[str, KernelSolver | PlainSolver] = {}
        self._solver()  # now, as checks and uploads cannot run under mx.compile

    @property
    def tolerance(self) -> float:
        """The error allowed in a length, relative to it."""
        return self._tolerance

    @property
    def count(self) -> int:
        """The independent constraints, each of which takes away one degree of freedom.

        One that follows from the others does not count, as the tenth of a rigid methane does.
        """
        if self._count is None:
            self._count = independent_count(self._graph)
        return self._count

    @property
    def partition(self) -> Partition:
        """For each atom, its group of coupled constraints and the solver of that."""
        return self._partition

    @property
    def clusters(self) -> Clusters:
        """The tables for the kernel fragment, in the units of `lengths` and `masses`."""
        if self._working is self._graph:
            return self._clusters
        return clusters(self._graph, self._partition)

    @property
    def route(self) -> Literal["kernels", "plain"]:
        """What serves the default device: "kernels", or the far slower "plain" MLX."""
        return "kernels" if isinstance(self._solver(), KernelSolver) else "plain"

    def project_positions(
        self, reference: Array, proposed: Array, box: Array | None = None
    ) -> mx.array:
        """Move atoms along their earlier bonds until they meet the constraints.

        Args:
            reference: (N, 3), the positions before a step, in the unit of `lengths`.
            proposed: (N, 3), the positions after it.
            box: Three lengths, or the (3, 3) box vectors as rows, if molecules may be split across
                its faces.

        Returns:
            (N, 3) float32 positions. Each atom stays in the image that it has in `proposed`.

        Raises:
            ConstraintError: If the constraints cannot be met.
        """
        start, end = self._vectors("reference", reference), self._vectors("proposed", proposed)
        cell = self._box(box)
        (x, images), (step, jumps) = self._relative(start, cell), self._relative(end - start, cell)
        of_x, of_end = (
            _variation_in(reference, box, images),
            _variation_in(proposed, box, images + jumps),
        )
        change, of_change = self._change(x, step, cell, of_x, of_end - of_x, velocities=False)
        return _varied(_simt.to_device(end + change), of_change + _variation_in(proposed))

    def project_velocities(
        self, positions: Array, velocities: Array, box: Array | None = None
    ) -> mx.array:
        """Remove all relative motion along the constraints.

        Args:
            positions: (N, 3), in the unit of `lengths`.
            velocities: (N, 3), in any unit.
            box: Three lengths, or the (3, 3) box vectors as rows, if molecules may be split across
                its faces.

        Returns:
            (N, 3) float32 velocities.

        Raises:
            ConstraintError: If bonds are of zero length, or redundant in a line or plane.
        """
        x, v = self._vectors("positions", positions), self._vectors("velocities", velocities)
        cell = self._box(box)
        (x, images), (relative, _) = self._relative(x, cell), self._relative(v, None)
        of_x, of_v = _variation_in(positions, box, images), _variation_in(velocities)
        change, of_change = self._change(x, relative, cell, of_x, of_v, velocities=True)
        return _varied(_simt.to_device(v + change), of_change + of_v)

    def solve(
        self,
        reference: mx.array,
        correction: mx.array,
        displacement: mx.array,
        box: mx.array | None = None,
        factors: Factors | None = None,
    ) -> tuple[mx.array, mx.array]:
        """`project_positions` for a run loop: lazy, and in displacements.

        Arrays are float32 MLX arrays of (N, 3) or (N, 4). A fourth column is passed through.

        Args:
            reference: The positions before a step, in the unit of `lengths`.
            correction: What float32 lost of those positions, or zeros.
            displacement: The step, from `reference + correction`.
            box: (3, 3) row vectors, if molecules may be split across the box's faces.
            factors: From `factored`, for the same reference.

        Returns:
            The constrained displacement, and an int32 status, whose maximum is 0 on success, and
            otherwise 1 + an atom that failed.
        """
        self._check(box, reference=reference, correction=correction, displacement=displacement)
        return self._solve(reference, correction, displacement, box, factors, velocities=False)

    def solve_velocities(
        self,
        positions: mx.array,
        correction: mx.array,
        velocities: mx.array,
        box: mx.array | None = None,
        factors: Factors | None = None,
    ) -> tuple[mx.array, mx.array]:
        """`project_velocities` for a run loop: lazy.

        Arrays are float32 MLX arrays of (N, 3) or (N, 4). A fourth column is passed through.

        Args:
            positions: In the unit of `lengths`.
            correction: What float32 lost of those positions, or zeros.
            velocities: Those at `positions + correction`.
            box: (3, 3) row vectors, if molecules may be split across the box's faces.
            factors: From `factored`, for the same positions.

        Returns:
            The constrained velocities, and an int32 status, whose maximum is 0 on success, and
            otherwise 1 + an atom that failed.
        """
        self._check(box, positions=positions, correction=correction, velocities=velocities)
        return self._solve(positions, correction, velocities, box, factors, velocities=True)

    def factored(
        self, positions: mx.array, correction: mx.array, box: mx.array | None = None
    ) -> Factors | None:
        """The part of a solve that needs only the positions: lazy.

        Two solves from the same positions can share it, and a GPU can do it beside the forces.

        Args:
            positions: (N, 3) or (N, 4) float32, in the unit of `lengths`.
            correction: What float32 lost of those positions, or zeros.
            box: (3, 3) row vectors, if molecules may be split across the box's faces.

        Returns:
            The `factors` for `solve` and `solve_velocities`, or None if they would spare nothing.
        """
        self._check(box, positions=positions, correction=correction)
        if not isinstance(solver := self._solver(), KernelSolver):
            return None
        arrays = [positions, correction] + ([] if box is None else [box])
        x, low, *cell = (mx.stop_gradient(scaled(each, self._scale)) for each in arrays)
        return solver.factored(x, low, cell[0] if cell else None)

    def permuted(self, order: Array) -> "Constraints":
        """The same constraints for atoms in another order.

        Args:
            order: (N,), each atom's index once.

        Returns:
            The constraints of the atoms `positions[order]`.
        """
        pairs, lengths, masses = self._graph
        old = np.atleast_1d(on_host("order", order))
        if (old.size and old.dtype.kind not in "iu") or not np.array_equal(
            np.sort(old), np.arange(len(masses))
        ):
            raise ValueError(f"order must list each of the {len(masses)} atoms once, as integers")
        old = old.astype(np.int64)
        result = Constraints(np.argsort(old)[pairs], lengths, masses[old], self._tolerance)
        result._variations = dict(self._variations)
        if "lengths" in self._variations:
            rows = mx.array(rows_of_edges(result._graph, np.argsort(old)[pairs]))
            result._variations["lengths"] = self._variations["lengths"][rows]
        if "masses" in self._variations:
            result._variations["masses"] = self._variations["masses"][mx.array(old)]
        return result

    def _solver(self) -> KernelSolver | PlainSolver:
        target = _simt.backend()
        if target not in self._solvers:
            self._solvers[target] = (
                KernelSolver(self._working, self._partition, self._clusters)
                if ROUTES[self._clusters.complete].use_kernels()
                else PlainSolver(self._working, self._partition)
            )
        return self._solvers[target]

    def _solve(
        self,
        reference: mx.array,
        correction: mx.array,
        vectors: mx.array,
        box: mx.array | None,
        factors: Factors | None,
        velocities: bool,
    ) -> tuple[mx.array, mx.array]:
        scale = self._scale
        vector_scale = 1.0 if velocities else scale
        arrays = [
            scaled(reference, scale),
            scaled(correction, scale),
            scaled(vectors, vector_scale),
        ]
        arrays += [] if box is None else [scaled(box, scale)]
        traced = _simt.in_transform() and not _simt.is_recording()
        x, low, given, *cell = map(mx.stop_gradient, arrays) if traced else arrays
        solver = self._solver()
        solve = (
            functools.partial(solver, factors=factors)
            if isinstance(solver, KernelSolver)
            else solver
        )
        result, status = solve(
            x, low, given, cell[0] if cell else None, self._tolerance, velocities
        )
        if traced:
            result = self._with_derivatives(result, arrays, velocities)
        return scaled(result, 1 / vector_scale), status

    def _with_derivatives(
        self, result: mx.array, arrays: list[mx.array], velocities: bool
    ) -> mx.array:
        named = dict(zip(("reference", "correction", "vectors", "box"), arrays, strict=False))
        return self._derivative.attached(result, named | self._variations, velocities)

    def _check(self, box: mx.array | None, **arrays: mx.array) -> None:
        atoms = len(self._graph.masses)
        for name, array in arrays.items():
            check_lazy(name, array, (atoms, 3), (atoms, 4))
        if box is not None:
            check_lazy("box", box, (3, 3))

    def _vectors(self, name: str, array: Array) -> Floats:
        return checked_vectors(name, array, len(self._graph.masses))

    def _box(self, box: Array | None) -> Floats | None:
        return None if box is None else checked_box(box, self._graph.lengths.max(initial=0))

    def _relative(self, vectors: Floats, box: Floats | None) -> tuple[Floats, Floats]:
        """From one atom of each component, so that rounding to float32 loses the least, and the
        box vectors that were taken off."""
        components = self._partition.components
        leaders = np.full(len(components), len(components))
        np.minimum.at(leaders, components, np.arange(len(components)))
        near: Floats = vectors - vectors[leaders[components]]
        if box is None:
            return near, np.zeros_like(near)
        images = np.rint(near @ np.linalg.inv(box))
        return near - images @ box, images

    def _change(
        self,
        x: Floats,
        vectors: Floats,
        box: Floats | None,
        of_x: Variation,
        of_vectors: Variation,
        velocities: bool,
    ) -> tuple[Floats, Variation]:
        """What the projection adds to `vectors`, and its variation for those of the arguments."""
        vector_scale = scale_for(vectors) if velocities else self._scale
        x, given = x * self._scale, (vectors * vector_scale).astype(np.float32)
        arrays = [_simt.to_device(each) for each in (x, x - x.astype(np.float32), given)]
        cell = None if box is None else _simt.to_device(box * self._scale)
        result, status = self._solver()(
            arrays[0], arrays[1], arrays[2], cell, self._tolerance, velocities
        )
        if failed := int(_simt.to_host(status).max()):
            raise self._failure(failed - 1, velocities)
        change: Floats = (_simt.to_host(result).astype(np.float64) - given) / vector_scale
        if not _simt.in_transform():
            return change, 0.0
        arrays[0], arrays[2] = arrays[0] + of_x * self._scale, arrays[2] + of_vectors * vector_scale
        arrays += [] if cell is None else [cell]
        result = self._with_derivatives(result, arrays, velocities)
        return change, (result - mx.stop_gradient(result)) / vector_scale - of_vectors

    def _failure(self, atom: int, velocities: bool) -> ConstraintError:
        pairs = self._graph.pairs
        atoms = np.append(atom, np.setdiff1d(pairs[(pairs == atom).any(axis=1)], atom))
        cause = "bonds are of zero length, or redundant as they are collinear or in one plane"
        if not velocities:
            cause = f"atoms moved too far, the lengths cannot all hold, or the reference {cause}"
        message = f"the constraints of {named(atoms)} cannot be met: the {cause}"
        return ConstraintError(message, tuple(atoms.tolist()))


def _variation_in(
    vectors: Array, box: Array | None = None, images: Floats | None = None
) -> Variation:
    """That of `vectors - images @ box`."""
    own, of_box = variation(vectors), variation(box)
    total = 0.0 if own is None else own
    if of_box is None or images is None:
        return total
    of_box = mx.diag(of_box) if of_box.ndim == 1 else of_box
    return total - (_simt.to_device(images)[:, :, None] * of_box).sum(axis=1)


def _varied(result: mx.array, by: Variation) -> mx.array:
    return result + by if isinstance(by, mx.array) else result
