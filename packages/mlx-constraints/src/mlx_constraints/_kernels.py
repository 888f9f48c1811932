"""The kernel route: the tables on the device, and the one launch that a projection takes."""

import functools
import itertools
from pathlib import Path
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from . import _simt
from ._graph import Graph, Indices
from ._inputs import check_lazy
from ._partition import COUPLED, SPAN, Clusters, Partition, partition
from ._pieces import OWN_EDGES, Pieces, cut
from ._plan import Plan, coupled_edges, plan

FOLDER = Path(__file__).parent / "kernels"
FRAGMENT = (FOLDER / "fragment.h").read_text()
"""Kernel source that solves one cluster in each lane, for an integrator's own kernel."""
FRAGMENT_VERSION = 1
"""The version of `FRAGMENT`, and of the layout of `Clusters`."""
# A bin's right-hand side is in scratch if it fits. This is just under Metal's 32 KB.
SCRATCH = 8000
# A large component runs on one team, so teams are large. But each member waits at every barrier,
# and on Metal the limit on a threadgroup falls as a kernel uses more registers.
MEMBERS = {"cuda": 16, "metal": 8, "host": 32}
CLUSTER_MEMBERS = 8
# A shorter array would cost the launcher an operation.
MIN_ELEMENTS = 8
FACTORS, SOLVES, ESTIMATES, FROM_ESTIMATES = 1, 2, 4, 8  # as in kernels/project.h
# From so many edges on, a component's pieces spare a GPU more than their launches take.
CUT_FROM = {"cuda": 1536, "metal": 1536, "host": 2**31}


@functools.cache
def _kernel(with_bins: bool, members: int) -> _simt.Kernel:
    scratch = SCRATCH if with_bins else SPAN
    defines = {"WITH_BINS": with_bins}
    return _simt.Kernel(FOLDER / "project.h", defines=defines, scratch=scratch, members=members)


class Factors(NamedTuple):
    """What `Constraints.factored` gives, for `solve` and `solve_velocities` alone to read."""

    whole: mx.array
    pieces: mx.array | None = None


class KernelSolver:
    """A bin works in scratch if it fits in `room` floats. The self-check also tries none.

    Components with `cut_from` edges or more also have pieces.
    """

    def __init__(
        self,
        graph: Graph,
        parts: Partition,
        clusters: Clusters,
        room: int = SCRATCH,
        cut_from: int | None = None,
    ) -> None:
        coupled = plan(graph, parts)
        # The lone clusters include the coupled atoms, whose rows are a bin's to write.
        atoms = np.where(parts.kinds[clusters.atoms] == COUPLED, -1, clusters.atoms)
        tables = {"kinds": clusters.kinds, "atoms": atoms, "parameters": clusters.parameters}

        members = CLUSTER_MEMBERS if clusters.complete else MEMBERS[_simt.backend()]
        count = len(clusters.kinds)
        # A few clusters are spread over more of the device than full teams would reach.
        chunk = SPAN * (members if count > 1 << 15 else CLUSTER_MEMBERS)
        bin_count, (longest, longest_atom) = len(coupled.bins) - 1, graph.longest
        self.kernel = _kernel(not clusters.complete, members)
        self._teams = max(bin_count - (-count // chunk), MIN_ELEMENTS)
        self._arguments: dict[str, Any] = {
            **{name: _uploaded(table) for name, table in tables.items()},
            **_of_bins(coupled, len(graph.masses)),
            **dict.fromkeys(["originals", "in_pieces"], _uploaded(np.zeros(0, np.int32))),
            "status": (self._teams,),
            "clusters": count,
            "chunk": chunk,
            "room": room,
            "longest": longest,
            "longest_atom": longest_atom,
        }
        self._of_pieces: dict[str, Any] = {}  # the arguments that differ in their launches
        cut_from = cut_from or CUT_FROM[_simt.backend()]
        if bin_count and (pieces := cut(graph, parts.components, cut_from)):
            self._take(pieces, graph, coupled_edges(graph, parts))

    def __call__(
        self,
        reference: mx.array,
        correction: mx.array,
        vectors: mx.array,
        box: mx.array | None,
        tolerance: float,
        velocities: bool,
        factors: Factors | None = None,
    ) -> tuple[mx.array, mx.array]:
        given = self._at(reference, correction, box)
        given |= {"vectors": _rows(vectors), "velocities": velocities, "tolerance": tolerance}
        if factors is not None:
            check_lazy("factors", factors.whole, self._arguments["work"])
            given |= {"factors": factors.whole, "jobs": SOLVES}
        if factors is not None and factors.pieces is not None:
            check_lazy("factors", factors.pieces, self._of_pieces["work"])
            own = self._of_pieces | {"factors": factors.pieces, "jobs": SOLVES | ESTIMATES}
            estimates = self.kernel(self._of_pieces["bin_count"], **given | own)[2]
            given |= {"estimates": estimates, "jobs": SOLVES | FROM_ESTIMATES}
        result, status, _ = self.kernel(self._teams, **given)
        return (result if vectors.shape[1] == 4 else result[:, :3]), status

    def factored(
        self, reference: mx.array, correction: mx.array, box: mx.array | None
    ) -> Factors | None:
        def work(given: dict[str, Any]) -> mx.array:
            unwritten = {"result": (MIN_ELEMENTS,), "status": (MIN_ELEMENTS,)}
            return self.kernel(given["bin_count"], **given | unwritten | {"jobs": FACTORS})[2]

        if not self._arguments["bin_count"]:
            return None
        given = self._at(reference, correction, box)
        if not self._of_pieces:
            return Factors(work(given))
        return Factors(work(given), work(given | self._of_pieces | {"edges": self._original_edges}))

    def _take(self, pieces: Pieces, graph: Graph, coupled: Indices) -> None:
        """`coupled` are the edges of the whole components' plan."""
        components = partition(pieces.graph).components
        parts = Partition(components, np.full_like(components, COUPLED))
        own_plan, order = plan(pieces.graph, parts, OWN_EDGES), coupled_edges(pieces.graph, parts)
        self._of_pieces = _of_bins(own_plan, len(pieces.atoms)) | {
            "originals": _uploaded(pieces.atoms.astype(np.int32)),
            "status": (len(own_plan.bins) + MIN_ELEMENTS,),
        }
        # The pieces are factored at the positions of the original atoms.
        edges = own_plan.edges.copy()
        edges[:, :2] = graph.pairs[pieces.edges[order]]
        self._original_edges = _uploaded(edges)
        places = np.flatnonzero(pieces.is_own[order])
        in_pieces = np.full(len(graph.pairs), -1, np.int32)
        in_pieces[pieces.edges[order[places]]] = places
        self._arguments["in_pieces"] = _uploaded(in_pieces[coupled])

    def _at(
        self, reference: mx.array, correction: mx.array, box: mx.array | None
    ) -> dict[str, Any]:
        """The kernel's arguments, in which the reference stands in for what is not given."""
        rows = _rows(reference)
        return self._arguments | {
            **dict.fromkeys(["reference", "vectors", "factors", "estimates"], rows),
            "correction": _rows(correction),
            "box": rows if box is None else box,
            "jobs": FACTORS | SOLVES,
            "periodic": box is not None,
            "velocities": False,
            "tolerance": 0.0,
        }


def _of_bins(coupled: Plan, atom_count: int) -> dict[str, Any]:
    """The kernel's arguments that follow from a plan."""
    edges = len(coupled.edges)
    sizes = {  # of the arrays in `work`, each by the name of the parameter that gives its end
        "values_at": 4 * edges,
        "ratios_at": edges + len(coupled.entries),
        "moves_at": SPAN * coupled.sweep_lines,
        "spill_at": 4 * SPAN * (len(coupled.terms) - coupled.first_push_line),
        "gradients_at": edges,
        "trial_at": 4 * edges if coupled.incomplete else 0,
        "total": 4 * atom_count if coupled.incomplete else 0,
    }
    # Each working array is aligned for rows, and has room for a span to run past its end.
    ends = itertools.accumulate((size // SPAN + 5) * SPAN for size in sizes.values())
    offsets = dict(zip(sizes, ends, strict=True))
    return {
        **{name: _uploaded(table) for name, table in coupled._asdict().items()},
        "work": (offsets.pop("total"),),
        **offsets,
        "result": (atom_count, 4),
        "bin_count": len(coupled.bins) - 1,
        "edge_count": edges,
        "first_push_line": coupled.first_push_line,
    }


def _rows(array: mx.array) -> mx.array:
    return array if array.shape[1] == 4 else mx.concatenate([array, array[:, :1]], axis=1)


def _uploaded(table: NDArray[Any]) -> mx.array:
    """With zeros after it, for a span of rows or a batch of terms that runs past the end."""
    return _simt.to_device(np.pad(table.ravel(), (0, 12 * SPAN)), table.dtype.type)
