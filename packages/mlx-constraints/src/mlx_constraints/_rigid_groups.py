"""Refuses rigid groups of atoms whose lengths no solver can hold: flat or impossible ones."""

import numpy as np

from ._graph import Floats, Graph, Indices, named
from ._partition import COUPLED, FLAT, Partition
from ._rank import doubtful_parts

# A solver shares a misfit unevenly among the constraints, so allow this part of the tolerance.
EVEN_SHARE = 0.5
# Rings are laid out in a plane if they have so many atoms, in up to so many ways at a time.
RING_ATOMS, MAX_LAYOUTS = range(6, 33), 32
HELD_FLAT = "A constraint that holds atoms flat or straight is redundant, and cannot be solved"


def check_rigid_groups(graph: Graph, parts: Partition, tolerance: float) -> None:
    graph = graph.subset(parts.kinds[graph.pairs[:, 0]] == COUPLED)
    _check_cliques(graph, tolerance)
    for part, atoms in doubtful_parts(graph):
        rigid = len(part.pairs) >= 3 * len(atoms) - 6
        if rigid and len(atoms) in RING_ATOMS and part.masses.all() and _lies_flat(part):
            raise ValueError(f"lengths of {named(atoms)} make a flat ring. {HELD_FLAT}")


def _lies_flat(graph: Graph) -> bool:
    """Whether the atoms fit apart in a plane. Each is placed from two others, on either side."""
    lengths = np.zeros((len(graph.masses),) * 2)
    lengths[tuple(graph.pairs.T)] = lengths[tuple(graph.pairs.T[::-1])] = graph.lengths
    placed, layouts = list(graph.pairs[0]), np.array([[0, graph.lengths[0]]], complex)
    while len(placed) < len(lengths) and 0 < len(layouts) <= MAX_LAYOUTS:
        known = (lengths[:, placed] > 0).sum(axis=1)
        known[placed] = 0
        if known.max() < 2:
            return False
        wanted = lengths[known.argmax(), placed]
        a, b = np.flatnonzero(wanted)[:2]
        base = layouts[:, b] - layouts[:, a]
        along = (1 + (wanted[a] ** 2 - wanted[b] ** 2) / abs(base) ** 2) / 2
        across = np.sqrt(np.maximum((wanted[a] / abs(base)) ** 2 - along**2, 0))
        new = np.concatenate([layouts[:, a] + base * (along + side * across) for side in (1j, -1j)])
        layouts = np.vstack([layouts, layouts])
        apart = abs(layouts - new[:, None])
        # Rounding in the lengths adds up along a ring.
        fits = abs(apart - wanted) < 10 * FLAT * wanted
        kept = np.where(wanted > 0, fits, apart > graph.lengths.min() / 2).all(axis=1)
        placed, layouts = [*placed, known.argmax()], np.column_stack([layouts, new])[kept]
    return len(placed) == len(lengths) and len(layouts) > 0


def _check_cliques(graph: Graph, tolerance: float) -> None:
    """Looks at each movable atom whose partners are all constrained to one another."""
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
    """The extents along a shape's axes are the eigenvalues of its centred squared lengths.

    Young and Householder, Psychometrika 3, 19, 1938.
    """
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
            + HELD_FLAT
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
