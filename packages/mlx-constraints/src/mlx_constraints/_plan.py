"""The tables from which kernels/coupled.h solves the components that are not clusters.

Components are packed into bins, one for each team. A bin's work is a list of stages, each a set
of sums that can be done at once. The sums of a stage are dealt into blocks of 32, longest first,
and a line holds one term for each sum of a block.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ._elimination import MAX_LEVELS, couplings_of, eliminate, updates
from ._graph import Graph, Indices
from ._partition import COUPLED, SPAN, Partition, runs
from ._rank import maybe_redundant

# Small components are packed until a bin has so many edges.
BIN_EDGES = 1024
# Redundant constraints make the matrix singular. The diagonal of those that may be redundant is
# raised by this much, which spreads the impulses over them all.
DAMPING = 3e-4
SWEEP, FACTOR, PUSH = range(3)
FIRST_SWEEP, FIRST_PUSH, INCOMPLETE = 2, 4, 5  # columns of `Plan.bins`
STEPS = 2 * MAX_LEVELS


class Plan(NamedTuple):
    bins: NDArray[np.int32]  # (B + 1, 6): first edge, entry and stage of each job; is incomplete
    edges: NDArray[np.float32]  # (K, 4): tail, head, squared length, sum of inverse masses
    entries: NDArray[np.float32]  # (E, 4): two edges, and the signed inverse mass that they share
    stages: NDArray[np.int32]  # where each starts in `targets`, and the end of the last
    blocks: NDArray[np.int32]  # where each starts in `terms`, and the end of the last
    targets: NDArray[np.int32]  # (32 blocks,): what each sum updates, or -1
    terms: NDArray[np.int32]  # (lines, 3, 32): source or -1, entry, pivot

    @property
    def sweep_lines(self) -> int:
        """The lines of the forward and backward substitutions, which come first."""
        return int(self.blocks[self.stages[self.bins[-1, FIRST_SWEEP]] // SPAN])

    @property
    def first_push_line(self) -> int:
        """The lines of the pushes come last."""
        return int(self.blocks[self.stages[self.bins[0, FIRST_PUSH]] // SPAN])

    @property
    def incomplete(self) -> bool:
        """Whether any bin's factor stops short, and so needs conjugate gradients."""
        return bool(self.bins[:, INCOMPLETE].any())


def coupled_edges(graph: Graph, parts: Partition) -> Indices:
    """The edges of a plan, in its order."""
    tails = graph.pairs[:, 0]
    coupled = np.flatnonzero(parts.kinds[tails] == COUPLED)
    return coupled[np.argsort(parts.components[tails[coupled]], kind="stable")]


def plan(graph: Graph, parts: Partition, bin_edges: int = BIN_EDGES) -> Plan:
    coupled = coupled_edges(graph, parts)
    pairs, lengths, _ = graph.subset(coupled)
    count, weights = len(pairs), graph.inverse_masses
    starts, place = runs(parts.components[pairs[:, 0]])
    components, sizes = np.cumsum(place == 0) - 1, np.diff(starts, append=count)

    edge_of_end, signs = np.repeat(np.arange(count), 2), np.tile([-1.0, 1.0], count)
    couplings = couplings_of(pairs, weights)
    order = eliminate(couplings, components)
    levels, pivots, others = order

    incomplete = np.bincount(components, levels == MAX_LEVELS) > 0
    alone = incomplete | (sizes >= bin_edges)
    opens = (np.diff(starts // bin_edges, prepend=-1) > 0) | alone | np.roll(alone, 1)
    bin_of, bin_count = (np.cumsum(opens) - 1)[components], np.count_nonzero(opens)

    def stage(job: int, edges: Indices, step: Indices | int) -> Indices:
        key: Indices = (job * bin_count + bin_of[edges]) * STEPS + step
        return key

    # The matrix is one array, with the pivot of edge k at k and then the entries.
    entry = count + np.arange(len(pivots))
    target, first, second = updates(order)
    column = pivots[first]
    factor = stage(FACTOR, column, levels[column])
    # A term of a push has the bits of the atom's signed inverse mass in place of an entry.
    shares = (signs * weights[pairs.ravel()]).astype(np.float32).view(np.int32)
    jobs = [
        (stage(SWEEP, pivots, levels[pivots]), others, pivots, entry, pivots),
        (stage(SWEEP, pivots, STEPS - 1 - levels[pivots]), pivots, others, entry, others),
        (factor, target, entry[first], entry[second], column),
        (stage(PUSH, edge_of_end, 0), pairs.ravel(), edge_of_end, shares, edge_of_end),
    ]
    keys, *tables = _dealt(*map(np.concatenate, zip(*jobs, strict=True)))

    bounds = np.append(starts[opens], count)
    bins = [bounds, np.searchsorted(pivots, bounds)]
    for job in (SWEEP, FACTOR, PUSH):
        bins.append(np.searchsorted(keys, (job * bin_count + np.arange(bin_count + 1)) * STEPS))
    bins.append(np.append(incomplete[opens], 0))
    diagonal = weights[pairs].sum(axis=1) * (1 + DAMPING * maybe_redundant(graph)[coupled])
    shared = couplings[pivots, others] if len(pivots) else pivots
    return Plan(
        np.column_stack(bins).astype(np.int32),
        np.column_stack([pairs, lengths**2, diagonal]).astype(np.float32),
        np.column_stack([pivots, others, shared, 0 * shared]).astype(np.float32),
        *tables,
    )


def _dealt(stages: Indices, targets: Indices, *fields: Indices) -> list[NDArray[np.int32]]:
    """The distinct stages, then the last four tables of a plan, from a list of terms."""
    keys = stages * (targets.max(initial=0) + 1) + targets
    order = np.argsort(keys, kind="stable")
    starts, depth = runs(keys[order])
    sizes, leaders = np.diff(starts, append=len(keys)), order[starts]

    ranked = np.lexsort((-sizes, stages[leaders]))
    stage_starts, rank = runs(stages[leaders[ranked]])
    opens = rank % SPAN == 0
    block = np.cumsum(opens) - 1
    rows = np.empty(len(starts), np.int64)
    rows[ranked] = block * SPAN + rank % SPAN
    blocks = np.append(0, np.cumsum(sizes[ranked[opens]]))

    padded = np.full(SPAN * (len(blocks) - 1), -1, np.int32)
    padded[rows] = targets[leaders]
    terms = np.zeros((blocks[-1], len(fields), SPAN), np.int32)
    terms[:, 0] = -1
    lines, lanes = np.repeat(blocks[rows // SPAN], sizes) + depth, np.repeat(rows % SPAN, sizes)
    for k, field in enumerate(fields):
        terms[lines, k, lanes] = field[order]
    stage_rows = np.append(block[stage_starts] * SPAN, len(padded))
    tables = stages[leaders[ranked[stage_starts]]], stage_rows, blocks, padded, terms
    return [table.astype(np.int32) for table in tables]
