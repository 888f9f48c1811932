"""How many of the constraints are independent: the rank of their gradients, at general positions.

No count of atoms and bonds gives that in three dimensions. Two exact shortcuts settle most
molecules (Tay and Whiteley, Structural Topology 11, 21, 1985), and elimination does what is left.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import reverse_cuthill_mckee

from ._graph import Graph, Indices, named
from ._partition import partition, runs

# The atoms that each atom is constrained to.
Partners = dict[int, set[int]]

# Elimination is in whole numbers modulo this prime, at random positions. So it has no rounding, and
# the chance that it misses an independent constraint is one in PRIME for each.
PRIME = 2**31 - 1
# The multiplications that it may take for a component, and for each constraint more. A large ring
# with all its angles takes under a tenth of the latter.
WORK, WORK_PER_CONSTRAINT = 10_000_000, 2000


def maybe_redundant(graph: Graph) -> NDArray[np.bool_]:
    """For each constraint, false if it is surely independent of all others, as in most molecules.

    That holds for those of a movable atom that has at most three, which can then be set aside.
    """
    left = np.arange(len(graph.pairs))
    for _ in range(3):  # the same as `_peel`, but quicker, and enough for bonds alone
        loose = (graph.subset(left).degrees <= 3) & (graph.masses > 0)
        left = left[~loose[graph.pairs[left]].any(axis=1)]
    pairs = graph.pairs[left].tolist()
    partners = _partners(pairs)
    _peel(partners, graph.masses > 0)
    result = np.zeros(len(graph.pairs), bool)
    result[left] = [j in partners[i] for i, j in pairs]
    return result


def doubtful_parts(graph: Graph) -> Iterator[tuple[Graph, Indices]]:
    """Each connected set of constraints that may be redundant, numbered anew, and its atoms."""
    core = graph.subset(maybe_redundant(graph))
    if len(core.pairs) == 0:
        return
    labels = partition(core).components
    atoms = np.argsort(labels, kind="stable")
    starts, place = runs(labels[atoms])
    starts, numbers = np.append(starts, len(atoms)), place[np.argsort(atoms)]
    owners = labels[core.pairs[:, 0]]
    order = np.argsort(owners, kind="stable")
    for edges in np.split(order, runs(owners[order])[0][1:]):
        label = owners[edges[0]]
        members = atoms[starts[label] : starts[label + 1]]
        yield Graph(numbers[core.pairs[edges]], core.lengths[edges], core.masses[members]), members


def independent_count(graph: Graph) -> int:
    """In time linear in the constraints. Copies of a molecule are worked out once."""
    count = len(graph.pairs)
    known: dict[tuple[bytes, bytes], int] = {}
    for (pairs, _, masses), atoms in doubtful_parts(graph):
        key = pairs.tobytes(), (masses > 0).tobytes()
        if key not in known:
            known[key] = _rank(pairs, masses > 0, atoms)
        count -= len(pairs) - known[key]
    return count


def _rank(pairs: Indices, movable: NDArray[np.bool_], names: Indices) -> int:
    partners = _partners(_thinned(pairs.tolist(), movable))
    peeled = _peel(partners, movable)
    left = [(i, j) for i, others in partners.items() for j in others if i < j]
    return peeled + (_eliminated(np.array(left), movable, names) if left else 0)


def _partners(pairs: Iterable[list[int]]) -> Partners:
    partners: Partners = defaultdict(set)
    for i, j in pairs:
        partners[i].add(j)
        partners[j].add(i)
    return partners


def _peel(partners: Partners, movable: NDArray[np.bool_]) -> int:
    """Removes the constraints of movable atoms with at most three, and returns how many went."""
    removed, waiting = 0, list(partners)
    while waiting:
        atom = waiting.pop()
        if len(partners[atom]) <= 3 and movable[atom]:
            removed += len(partners[atom])
            waiting += partners[atom]
            while partners[atom]:
                partners[partners[atom].pop()].remove(atom)
    return removed


def _thinned(pairs: list[list[int]], movable: NDArray[np.bool_]) -> list[list[int]]:
    """The constraints, less those that are plainly redundant.

    An atom with three constraints to a rigid body is part of it, and any more add nothing. Bodies
    grow in that way from the immovable atoms, and from each triangle that is in no body yet.
    """
    partners = _partners(pairs)
    kept: list[list[int]] = []

    def grow(seed: list[int]) -> None:
        holds: dict[int, list[int]] = defaultdict(list)
        body, members = list(seed), set(seed)
        for member in body:  # which gets longer meanwhile
            for atom in partners[member] - members:
                holds[atom].append(member)
                if len(holds[atom]) == 3:
                    kept.extend([atom, other] for other in holds[atom])
                    body.append(atom)
                    members.add(atom)
        for member in body:
            partners[member] -= members

    grow(np.flatnonzero(~movable).tolist())
    for i, j in pairs:
        if j in partners[i] and (shared := partners[i] & partners[j]):
            k = min(shared)
            kept.extend([[i, j], [i, k], [j, k]])
            grow([i, j, k])
    return kept + [[i, j] for i, j in pairs if j in partners[i]]


def _eliminated(pairs: Indices, movable: NDArray[np.bool_], names: Indices) -> int:
    """The rank, by Gaussian elimination, with the atoms in an order that keeps rows sparse."""
    atoms = len(movable)
    links = coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(atoms, atoms))
    order = reverse_cuthill_mckee(links.tocsr())
    pairs, free = np.argsort(order)[pairs], movable[order].tolist()
    x = np.random.default_rng(0).integers(PRIME, size=(atoms, 3)).tolist()

    work = WORK + WORK_PER_CONSTRAINT * len(pairs)
    pivots: dict[int, dict[int, int]] = {}  # by its first column, a row that is 1 there
    for i, j in pairs[np.argsort(pairs.min(axis=1), kind="stable")].tolist():
        ends = [(a, b) for a, b in ((i, j), (j, i)) if free[a]]
        row = {3 * a + k: x[a][k] - x[b][k] for a, b in ends for k in range(3)}
        while row:
            first = min(row)
            if factor := row[first] % PRIME:
                if first not in pivots:
                    scale = pow(factor, -1, PRIME)
                    pivots[first] = {column: v * scale % PRIME for column, v in row.items()}
                    break
                for column, value in pivots[first].items():
                    row[column] = (row.get(column, 0) - factor * value) % PRIME
            work -= len(row)
            row = {column: value for column, value in row.items() if value}
        if work < 0:
            raise ValueError(
                f"the constraints of {named(names)} are so cross-linked that the redundant ones "
                "cannot be counted: remove some"
            )
    return len(pivots)
