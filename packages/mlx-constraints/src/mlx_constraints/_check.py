"""The kernel against the plain-MLX route, on a case that reaches each of its solvers."""

import functools
import itertools
from collections.abc import Mapping

import mlx.core as mx
import numpy as np

from . import _simt
from ._graph import Floats, Graph
from ._inputs import checked_graph
from ._kernels import KernelSolver
from ._partition import clusters, partition
from ._plain import PlainSolver

# Of the largest correction. The routes stop at different errors, each within the tolerance.
LIMIT = 1e-3
TOLERANCE = 1e-6


def self_check() -> Mapping[str, tuple[float, float]]:
    """Compare every kernel with plain MLX on a small case, on the default device.

    Returns:
        For each result by name, its relative error and the largest that is allowed.
    """
    return {**_compare(complete=False), **_compare(complete=True)}


def _compare(complete: bool) -> dict[str, tuple[float, float]]:
    rng = np.random.default_rng(0)
    graph, whole, groups = _case(complete)
    parts = partition(graph)
    kernel = functools.partial(KernelSolver, graph, parts, clusters(graph, parts))
    twin = PlainSolver(graph, parts)
    box = np.array([[3, 0, 0], [1, 3, 0], [-1, 1, 3]])
    split = whole + rng.integers(-1, 2, whole.shape) @ box
    given = rng.normal(0, 0.002, whole.shape)
    vectors, cell = _simt.to_device(given), _simt.to_device(box)
    in_box, unboxed = (
        (_simt.to_device(x), _simt.to_device(x - x.astype(np.float32)), vectors, periodic)
        for x, periodic in ((split, cell), (whole, None))
    )
    # The second is without a box, and out of scratch, as a large component is solved. It is also
    # factored in a launch of its own, and its ring is estimated as a piece.
    usual, spilling = kernel(), kernel(room=0, cut_from=40)
    _simt.build_together(usual.kernel)  # beside the CPU's thread pool
    factors = spilling.factored(unboxed[0], unboxed[1], None)
    launches = (usual, in_box, None), (spilling, unboxed, factors)

    comparison, failures = {}, 0
    for stage, velocities in ("positions", False), ("velocities", True):
        with mx.stream(mx.cpu):
            plain = _simt.to_host(twin(*in_box, TOLERANCE, velocities)[0]) - given
        results = [solver(*arrays, TOLERANCE, velocities, own) for solver, arrays, own in launches]
        failures += sum(int(_simt.to_host(status).any()) for _, status in results)
        ours = np.stack([_simt.to_host(result) - given for result, _ in results])
        for name, atoms in groups.items():
            error = _simt.disagreement(ours[:, atoms], np.stack([plain[atoms]] * 2))
            comparison[f"{name} {stage}"] = error, LIMIT
    return comparison | {f"{'cluster' if complete else 'coupled'} status": (float(failures), 0.0)}


def _case(complete: bool) -> tuple[Graph, Floats, dict[str, slice]]:
    corners = 0.06 * np.array([[0, 0, 0], [1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    turns = np.arange(40)
    ring = np.column_stack(
        [np.cos(turns * np.pi / 20), np.sin(turns * np.pi / 20), turns % 2 * 0.2]
    )
    # So many bonds at one atom are more than the factorisation takes on.
    spokes = np.vstack([[0, 0, 0], 0.1 * ring[:28]])
    rigid = {size: (corners[:size], [*itertools.combinations(range(size), 2)]) for size in (3, 5)}
    star = {size: (corners[:size], [(0, k) for k in range(1, size)]) for size in range(1, 6)}
    molecules = {
        "SETTLE": [rigid[3], star[1]],
        **{f"SHAKE of {size} atoms": [star[size]] for size in range(2, 6)},
    }
    if not complete:
        molecules = {f"{name} beside coupled": own for name, own in molecules.items()} | {
            "factored": [(0.6 * ring, [(k, (k + 1) % 40) for k in range(40)])],
            "redundant": [rigid[5]],
            "iterated": [(spokes, [(0, k) for k in range(1, 29)])],
        }
    positions: list[Floats] = []
    pairs: list[tuple[int, int]] = []
    masses: list[float] = []
    groups = {}
    for name, members in molecules.items():
        start = len(masses)
        for shape, bonds in members:
            pairs += [(len(masses) + i, len(masses) + j) for i, j in bonds]
            masses += [16.0, *(1.0 + k % 2 for k in range(len(shape) - 1))]
            positions.append(shape)
        groups[name] = slice(start, len(masses))
    x, (i, j) = np.vstack(positions), np.transpose(pairs)
    return checked_graph(pairs, np.linalg.norm(x[j] - x[i], axis=1), masses), x, groups


# By `Clusters.complete`. Most systems never build the larger kernel, or depend on it.
ROUTES = {c: _simt.Route("mlx-constraints", functools.partial(_compare, c)) for c in (False, True)}
