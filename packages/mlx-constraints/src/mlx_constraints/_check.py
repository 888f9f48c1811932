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


def self_check() -> Mapping[str, tuple[float, float]]:
    """For each solver on the default device: its difference from plain MLX, and the limit."""
    return {**_compare(complete=False), **_compare(complete=True)}


def _compare(complete: bool) -> dict[str, tuple[float, float]]:
    rng = np.random.default_rng(0)
    graph, positions, groups = _case(complete)
    parts = partition(graph)
    kernel, twin = KernelSolver(graph, parts, clusters(graph, parts)), PlainSolver(graph, parts)
    box = np.array([[3, 0, 0], [1, 3, 0], [-1, 1, 3]])
    positions = positions + rng.integers(-1, 2, positions.shape) @ box
    given = rng.normal(0, 0.002, positions.shape)
    arrays = positions, positions - positions.astype(np.float32), given, box
    reference, correction, vectors, cell = map(_simt.to_device, arrays)

    comparison, failures = {}, 0
    for stage, velocities in ("positions", False), ("velocities", True):
        results = [kernel(reference, correction, vectors, cell, 1e-6, velocities)]
        with mx.stream(mx.cpu):
            results.append(twin(reference, correction, vectors, cell, 1e-6, velocities))
        ours, plain = (_simt.to_host(result) - given for result, _ in results)
        failures += int(_simt.to_host(results[0][1]).any())
        for name, atoms in groups.items():
            comparison[f"{name} {stage}"] = _simt.disagreement(ours[atoms], plain[atoms]), LIMIT
    return comparison | {f"{'cluster' if complete else 'coupled'} status": (float(failures), 0.0)}


def _case(complete: bool) -> tuple[Graph, Floats, dict[str, slice]]:
    corners = 0.06 * np.array([[0, 0, 0], [1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    star = [(0, 1), (0, 2), (0, 3), (0, 4)]
    turns = np.arange(40)
    ring = np.column_stack(
        [np.cos(turns * np.pi / 20), np.sin(turns * np.pi / 20), turns % 2 * 0.2]
    )
    # So many bonds at one atom are more than the factorisation takes on.
    spokes = np.vstack([[0, 0, 0], 0.1 * ring[:28]])
    water = [(corners[:3], list(itertools.combinations(range(3), 2)))]
    stars = [(corners[:size], star[: size - 1]) for size in range(1, 6)]
    coupled = {
        "clusters beside coupled": water + stars,
        "factored": [(0.6 * ring, [(k, (k + 1) % 40) for k in range(40)])],
        "iterated": [(spokes, [(0, k) for k in range(1, 29)])],
    }
    positions: list[Floats] = []
    pairs: list[tuple[int, int]] = []
    masses: list[float] = []
    groups = {}
    for name, members in ({"SETTLE": water, "SHAKE": stars} if complete else coupled).items():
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
