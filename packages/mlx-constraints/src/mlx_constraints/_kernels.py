"""The kernel route: the tables on the device, and the one launch that a projection takes."""

import functools
import itertools
from pathlib import Path
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from . import _simt
from ._graph import Graph
from ._inputs import check_lazy
from ._partition import COUPLED, SPAN, Clusters, Partition
from ._plan import plan

FOLDER = Path(__file__).parent / "kernels"
FRAGMENT = (FOLDER / "fragment.h").read_text()
"""Kernel source that solves one cluster in each lane, for an integrator's own kernel."""
FRAGMENT_VERSION = 1
"""The version of `FRAGMENT`, and of the layout of `Clusters`."""
# A bin's right-hand side is in scratch if it fits. This is just under Metal's 32 KB.
SCRATCH = 8000
# A large component runs on one team, so teams are large. On Metal the limit on a threadgroup
# falls as a kernel uses more registers.
MEMBERS = {"cuda": 32, "metal": 8, "host": 32}
CLUSTER_MEMBERS = 8
# A shorter array would cost the launcher an operation.
MIN_ELEMENTS = 8
FACTORS, SOLVES = 1, 2  # as in kernels/project.h


@functools.cache
def _kernel(with_bins: bool, members: int) -> _simt.Kernel:
    scratch = SCRATCH if with_bins else SPAN
    defines = {"WITH_BINS": with_bins}
    return _simt.Kernel(FOLDER / "project.h", defines=defines, scratch=scratch, members=members)


class KernelSolver:
    """A bin works in scratch if it fits in `room` floats. The self-check also tries none."""

    def __init__(
        self, graph: Graph, parts: Partition, clusters: Clusters, room: int = SCRATCH
    ) -> None:
        coupled, atom_count = plan(graph, parts), len(graph.masses)
        # The lone clusters include the coupled atoms, whose rows are a bin's to write.
        atoms = np.where(parts.kinds[clusters.atoms] == COUPLED, -1, clusters.atoms)
        tables = {"kinds": clusters.kinds, "atoms": atoms, "parameters": clusters.parameters}
        tables |= coupled._asdict()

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
        total = offsets.pop("total")

        members = CLUSTER_MEMBERS if clusters.complete else MEMBERS[_simt.backend()]
        count = len(clusters.kinds)
        # A few clusters are spread over more of the device than full teams would reach.
        chunk = SPAN * (members if count > 1 << 15 else CLUSTER_MEMBERS)
        bin_count, (longest, longest_atom) = len(coupled.bins) - 1, graph.longest
        self.kernel = _kernel(not clusters.complete, members)
        self._teams = max(bin_count - (-count // chunk), MIN_ELEMENTS)
        self._arguments: dict[str, Any] = {
            **{name: _uploaded(table) for name, table in tables.items()},
            **offsets,
            "result": (atom_count, 4),
            "status": (self._teams,),
            "work": (total,),
            "clusters": count,
            "chunk": chunk,
            "bin_count": bin_count,
            "edge_count": edges,
            "first_push_line": coupled.first_push_line,
            "room": room,
            "longest": longest,
            "longest_atom": longest_atom,
        }

    def __call__(
        self,
        reference: mx.array,
        correction: mx.array,
        vectors: mx.array,
        box: mx.array | None,
        tolerance: float,
        velocities: bool,
        factors: mx.array | None = None,
    ) -> tuple[mx.array, mx.array]:
        given = self._at(reference, correction, box)
        given |= {"vectors": _rows(vectors), "velocities": velocities, "tolerance": tolerance}
        if factors is not None:
            check_lazy("factors", factors, self._arguments["work"])
            given |= {"factors": factors, "jobs": SOLVES}
        result, status, _ = self.kernel(self._teams, **given)
        return (result if vectors.shape[1] == 4 else result[:, :3]), status

    def factored(
        self, reference: mx.array, correction: mx.array, box: mx.array | None
    ) -> mx.array | None:
        if not (bins := self._arguments["bin_count"]):
            return None
        unwritten = {"result": (MIN_ELEMENTS,), "status": (MIN_ELEMENTS,)}
        given = self._at(reference, correction, box) | unwritten | {"jobs": FACTORS}
        return self.kernel(bins, **given)[2]

    def _at(
        self, reference: mx.array, correction: mx.array, box: mx.array | None
    ) -> dict[str, Any]:
        """The kernel's arguments, in which the reference stands in for what is not given."""
        rows = _rows(reference)
        return self._arguments | {
            **dict.fromkeys(["reference", "vectors", "factors"], rows),
            "correction": _rows(correction),
            "box": rows if box is None else box,
            "jobs": FACTORS | SOLVES,
            "periodic": box is not None,
            "velocities": False,
            "tolerance": 0.0,
        }


def _rows(array: mx.array) -> mx.array:
    return array if array.shape[1] == 4 else mx.concatenate([array, array[:, :1]], axis=1)


def _uploaded(table: NDArray[Any]) -> mx.array:
    """With zeros after it, for a span of rows or a batch of terms that runs past the end."""
    return _simt.to_device(np.pad(table.ravel(), (0, 12 * SPAN)), table.dtype.type)
