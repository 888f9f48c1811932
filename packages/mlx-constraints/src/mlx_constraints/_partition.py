"""Which solver owns each connected component of the constraint graph."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ._graph import Graph, Indices, named

TRIANGLE, LONE, LARGEST_STAR = 0, 1, 5
COUPLED = 6
# The widest span of any back end.
SPAN = 32
# A triangle whose longest side is this close to the sum of the others is flat in float32.
FLAT = 1e-5
# Rows of `Clusters.parameters`. It starts with each atom's inverse mass; a triangle leaves two of
# those rows free for the shares of its atoms 1 and 2 in its mass. Then comes a row for each bond.
MASS_SHARES, SQUARED_LENGTHS, PARAMETERS = 3, 5, 9


class Clusters(NamedTuple):
    """The tables for `FRAGMENT`: every atom exactly once, in C clusters that one lane can solve.

    Clusters are sorted by kind, and each kind is padded to a multiple of 32. The arrays are
    read-only.

    Attributes:
        kinds: (C,). 0 is a triangle, 1 a lone atom or one of a coupled component, and 2 to 5 a star
            of so many atoms.
        atoms: (5, C), each cluster's atoms, its centre or heaviest first. -1 where unused.
        parameters: (9, C), inverse masses and squared lengths, for the fragment's `load_cluster`.
        complete: Whether the clusters carry every constraint. If not, use `Constraints.solve`.
    """

    kinds: NDArray[np.int32]
    atoms: NDArray[np.int32]
    parameters: NDArray[np.float32]
    complete: bool


class Partition(NamedTuple):
    """The groups of atoms that constraints connect, in read-only arrays.

    Attributes:
        components: (N,), the number of each atom's group, from 0.
        kinds: (N,), the kind of each atom's group: 0 to 5 as in `Clusters`, or 6 for any other.
    """

    components: NDArray[np.int32]
    kinds: NDArray[np.int32]


def partition(graph: Graph) -> Partition:
    atoms, (i, j) = len(graph.masses), graph.pairs.T
    links = coo_array((np.ones(len(i), np.int8), (i, j)), shape=(atoms, atoms))
    count, labels = connected_components(links, directed=False)
    sizes, edges = np.bincount(labels, minlength=count), np.bincount(labels[i], minlength=count)
    has_centre = np.zeros(count, bool)
    has_centre[labels[graph.degrees == edges[labels]]] = True
    kinds = np.where(has_centre & (sizes <= LARGEST_STAR), sizes, COUPLED)
    # Four bonds to immovable atoms are one too many for a star's solver.
    kinds[np.bincount(labels, graph.masses == 0, count) > 3] = COUPLED
    kinds[(sizes == 3) & (edges == 3)] = TRIANGLE
    return Partition(*_read_only(labels.astype(np.int32), kinds[labels].astype(np.int32)))


def clusters(graph: Graph, parts: Partition) -> Clusters:
    count = len(graph.masses)
    coupled = parts.kinds == COUPLED
    kinds = np.where(coupled, LONE, parts.kinds)
    labels = np.where(coupled, count + np.arange(count), parts.components)

    # A cluster starts with its centre, or else with its heaviest atom.
    order = np.lexsort((graph.inverse_masses, -graph.degrees, labels))
    starts, slot = runs(labels[order])
    leaders = order[starts]
    ranked = np.lexsort((leaders, kinds[leaders]))
    padded = -(-np.bincount(kinds[leaders], minlength=COUPLED) // SPAN) * SPAN
    sorted_kinds = kinds[leaders[ranked]]
    columns = np.empty(len(leaders), np.int64)
    columns[ranked] = (np.cumsum(padded) - padded)[sorted_kinds] + runs(sorted_kinds)[1]
    column_of, slot_of = np.empty((2, count), np.int64)
    column_of[order], slot_of[order] = columns[np.cumsum(slot == 0) - 1], slot

    atoms = np.full((LARGEST_STAR, padded.sum()), -1, np.int32)
    atoms[slot_of, column_of] = np.arange(count)
    parameters = np.zeros((PARAMETERS, padded.sum()))
    parameters[slot_of, column_of] = graph.inverse_masses
    parameters[SQUARED_LENGTHS:] = 1
    # Slots (0, k + 1) are bond k, and a triangle's slots (1, 2) are bond 2.
    pairs, lengths, _ = graph.subset(~coupled[graph.pairs[:, 0]])
    bonds = slot_of[pairs].sum(axis=1) - 1
    parameters[SQUARED_LENGTHS + bonds, column_of[pairs[:, 0]]] = lengths**2

    triangles = np.count_nonzero(sorted_kinds == TRIANGLE)
    sides = np.sqrt(parameters[SQUARED_LENGTHS : SQUARED_LENGTHS + 3, :triangles])
    if (flat := 2 * sides.max(axis=0) > (1 - FLAT) * sides.sum(axis=0)).any():
        k = flat.argmax()
        raise ValueError(
            f"lengths of {named(np.sort(atoms[:3, k]))} make a flat or impossible triangle. "
            "In a flat one, a constraint is redundant"
        )
    masses = graph.masses[atoms[:3, :triangles]]
    shares = masses[1:] / masses.sum(axis=0) * (masses[0] > 0)
    parameters[MASS_SHARES : MASS_SHARES + 2, :triangles] = shares
    all_kinds = np.repeat(np.arange(COUPLED, dtype=np.int32), padded)
    kinds, atoms, parameters = _read_only(all_kinds, atoms, parameters.astype(np.float32))
    return Clusters(kinds, atoms, parameters, not coupled.any())


def runs(labels: NDArray[np.integer]) -> tuple[Indices, Indices]:
    """Where each run of equal labels starts, and each element's place in its run."""
    starts = np.flatnonzero(np.diff(labels, prepend=-1))
    return starts, np.arange(len(labels)) - np.repeat(starts, np.diff(starts, append=len(labels)))


def _read_only(*arrays: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """Callers see these tables, and solvers are made from them."""
    for array in arrays:
        array.flags.writeable = False
    return arrays
