"""Refuses groups of atoms, all constrained to one another, whose lengths no solver can hold.

Such lengths fix a shape. Its extents along its principal axes are the eigenvalues of the centred
matrix of squared lengths (Young and Householder, Psychometrika 3, 19, 1938).
"""

import numpy as np

from ._graph import Floats, Graph, Indices, named
from ._partition import COUPLED, FLAT, Partition

# A solver shares a misfit unevenly among the constraints, so allow this part of the tolerance.
EVEN_SHARE = 0.5


def check_rigid_groups(graph: Graph, parts: Partition, tolerance: float) -> None:
    """Looks at each movable atom whose partners are all constrained to one another."""
    graph = graph.subset(parts.kinds[graph.pairs[:, 0]] == COUPLED)
    degrees = graph.degrees
    ends = np.vstack([graph.pairs, graph.pairs[:, ::-1]])
    partners, starts = ends[np.argsort(ends[:, 0]), 1], np.cumsum(degrees) - degrees
    looked_at = (graph.masses > 0) & (degrees > 1)
    for degree in np.unique(degrees[looked_at]):
        atoms = np.flatnonzero(looked_at & (degrees == degree))
        groups = np.column_stack([atoms, partners[starts[atoms, None] + np.arange(degree)]])
        for k in range(1, degree):
            groups = groups[_lengths(graph, groups[:, k, None], groups[:, k + 1 :]).all(axis=1)]
        if len(groups):
            _check_shapes(graph, np.unique(np.sort(groups, axis=1), axis=0), tolerance)


def _check_shapes(graph: Graph, groups: Indices, tolerance: float) -> None:
    size = groups.shape[1]
    squares = _lengths(graph, groups[:, :, None], groups[:, None]) ** 2
    # An orthonormal basis of the weights on the atoms that add up to zero.
    basis = np.linalg.svd(np.ones((1, size)))[2][1:]
    extents, axes = np.linalg.eigh(-basis @ squares @ basis.T / 2)
    weights = np.abs(basis.T @ axes)
    # For each axis, longest first: by what part the lengths must change for its extent to vanish.
    changes = (extents / (weights * (squares @ weights)).sum(axis=1))[:, ::-1]

    flat = changes[:, :3].min(axis=1) < FLAT
    if flat.any():
        raise ValueError(
            f"lengths of {named(groups[flat.argmax()])} make a flat, straight or impossible shape. "
            "A constraint that holds atoms flat or straight is redundant, and cannot be solved"
        )
    misfits = np.abs(changes[:, 3:]).max(axis=1, initial=0)
    if misfits.max() > EVEN_SHARE * tolerance:
        raise ValueError(
            f"the constraints of {named(groups[misfits.argmax()])} are redundant, and their "
            f"lengths disagree by {misfits.max():.1e} where the tolerance is {tolerance:g}: remove "
            "some, or take all lengths from one set of positions"
        )


def _lengths(graph: Graph, i: Indices, j: Indices) -> Floats:
    """Between these atoms, or zero where there is no constraint."""
    atoms = len(graph.masses)
    keys, wanted = graph.pairs @ [atoms, 1], np.minimum(i, j) * atoms + np.maximum(i, j)
    at = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
    return np.where(keys[at] == wanted, graph.lengths[at], 0)
