"""Cuts a large molecule into overlapping pieces, which many teams can solve at once.

An impulse is felt about four times less with each further bond. So a piece that reaches far enough
beyond its own bonds finds nearly the impulses that they have in the whole molecule.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from ._elimination import couplings_of
from ._graph import Graph, Indices
from ._rank import maybe_redundant

OWN_EDGES = 192  # of a piece, at most
OVERLAP = 11  # bonds in a row
# A network whose pieces would have so many times its edges is left whole.
MOST_GROWTH = 4


class Pieces(NamedTuple):
    graph: Graph  # of all pieces, each with its own copies of atoms
    atoms: Indices  # (n,) the original of each copy
    edges: Indices  # (k,) the original of each edge
    is_own: NDArray[np.bool_]  # (k,) true for one copy of each original edge


def cut(graph: Graph, components: NDArray[np.int32], fewest_edges: int) -> Pieces | None:
    """The pieces of all components with so many edges, or None if there are none to cut.

    `components` has the component of each atom.
    """
    of_edges = components[graph.pairs[:, 0]]
    is_large = np.bincount(of_edges) >= fewest_edges
    if is_large.any():
        # Redundant constraints have no unique impulses, on which two pieces would agree.
        is_large[of_edges[maybe_redundant(graph)]] = False
    large = np.flatnonzero(is_large[of_edges])
    if not len(large):
        return None
    count = len(large)
    links = couplings_of(graph.pairs[large], graph.inverse_masses).astype(bool)
    along_chains = reverse_cuthill_mckee(links, symmetric_mode=True)
    owners = np.argsort(along_chains) * -(-count // OWN_EDGES) // count
    members = csr_array((np.ones(count, bool), (owners, np.arange(count))))
    for _ in range(OVERLAP):
        members = members @ links
        if members.nnz > MOST_GROWTH * count:
            return None
    piece, edge = members.sorted_indices().nonzero()
    edges, atoms = large[edge], len(graph.masses)
    keys = piece.astype(np.int64)[:, None] * atoms + graph.pairs[edges]
    copies, pairs = np.unique(keys, return_inverse=True)
    copied = Graph(pairs.reshape(-1, 2), graph.lengths[edges], graph.masses[copies % atoms])
    return Pieces(copied, copies % atoms, edges, owners[edge] == piece)
