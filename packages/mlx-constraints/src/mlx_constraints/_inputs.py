"""Checks of what users pass. Each error names the argument, and the atom if there is one."""

from typing import Any, TypeAlias

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _simt
from ._graph import Floats, Graph, Indices, named
from ._simt.arguments import as_array

Array: TypeAlias = ArrayLike | mx.array

# Two lengths for one pair agree if they may be roundings of the same number to float32.
SAME_LENGTH = 2e-7
# The kernel holds indices of atoms and edges in floats.
MAX_COUNT = 1 << 24
# The bonds of one atom are all coupled, so their cost grows with the square of their number.
MAX_BONDS = 64


def on_host(name: str, array: Array) -> NDArray[Any]:
    values = as_array(name, array)
    if isinstance(values, mx.array):
        values = _simt.to_host(values.astype(mx.float32) if values.dtype == mx.bfloat16 else values)
    if values.dtype.kind not in "iuf":
        raise ValueError(f"{name} must hold real numbers, not {values.dtype}")
    return values


def checked_graph(pairs: Array, lengths: Array, masses: Array) -> Graph:
    """Repeated constraints count once, and those between two immovable atoms are dropped."""
    masses = on_host("masses", masses).astype(np.float64)
    if masses.ndim != 1:
        raise ValueError(f"masses must have shape (atoms,), not {masses.shape}")
    if (bad := ~(np.isfinite(masses) & (masses >= 0))).any():
        atom = bad.argmax()
        raise ValueError(f"masses must be finite and not negative: atom {atom} has {masses[atom]}")

    pairs = _checked_pairs(pairs, len(masses))
    lengths = on_host("lengths", lengths).astype(np.float64)
    if lengths.shape != (len(pairs),):
        raise ValueError(f"lengths must have shape ({len(pairs)},), not {lengths.shape}")
    if (bad := ~(np.isfinite(lengths) & (lengths > 0))).any():
        k = bad.argmax()
        raise ValueError(
            f"lengths must be finite and positive: {named(pairs[k])} have {lengths[k]}"
        )

    if max(len(masses), len(pairs)) >= MAX_COUNT:
        raise ValueError(f"masses and pairs must each have fewer than {MAX_COUNT:,} rows")

    keys = pairs[:, 0] * len(masses) + pairs[:, 1]
    _, kept, twin = np.unique(keys, return_index=True, return_inverse=True)
    others = lengths[kept][twin]
    if (conflicting := np.abs(lengths - others) > SAME_LENGTH * lengths).any():
        k = conflicting.argmax()
        raise ValueError(f"lengths conflict: {named(pairs[k])} have {others[k]} and {lengths[k]}")
    graph = Graph(pairs, lengths, masses).subset(kept[masses[pairs[kept]].any(axis=1)])
    if (crowded := (graph.degrees > MAX_BONDS) & (masses > 0)).any():
        atom = crowded.argmax()
        raise ValueError(
            f"pairs gives atom {atom} {graph.degrees[atom]} constraints, "
            f"and a movable atom may have {MAX_BONDS}"
        )
    return graph


def rows_of_edges(graph: Graph, pairs: Array) -> Indices:
    """For each edge of the graph, the first row of `pairs` that names it."""
    atoms = len(graph.masses)
    keys, first = np.unique(_checked_pairs(pairs, atoms) @ [atoms, 1], return_index=True)
    return first[np.searchsorted(keys, graph.pairs @ [atoms, 1])]


def _checked_pairs(given: Array, atoms: int) -> Indices:
    pairs = on_host("pairs", given)
    if pairs.shape in ((0,), (0, 2)):
        return np.empty((0, 2), np.int64)
    if pairs.ndim != 2 or pairs.shape[1] != 2:
        raise ValueError(f"pairs must have shape (constraints, 2), not {pairs.shape}")
    if pairs.dtype.kind not in "iu":
        raise ValueError(f"pairs must be integers, not {pairs.dtype}")
    if (outside := (pairs < 0) | (pairs >= atoms)).any():
        k, end = np.argwhere(outside)[0]
        raise ValueError(f"pairs[{k}] names atom {pairs[k, end]}, but masses has {atoms} atoms")
    if (same := pairs[:, 0] == pairs[:, 1]).any():
        k = same.argmax()
        raise ValueError(f"pairs[{k}] joins atom {pairs[k, 0]} to itself")
    return np.sort(pairs, axis=1).astype(np.int64)


def checked_vectors(name: str, array: Array, atoms: int) -> Floats:
    values = on_host(name, array).astype(np.float64)
    if values.shape != (atoms, 3):
        raise ValueError(f"{name} must have shape ({atoms}, 3), not {values.shape}")
    if (bad := ~(np.abs(values) <= np.finfo(np.float32).max)).any():
        atom = bad.any(axis=1).argmax()
        raise ValueError(f"{name} must be finite in float32: atom {atom} has {values[atom]}")
    return values


def checked_box(given: Array, longest_bond: float) -> Floats:
    """The box as three row vectors."""
    box = on_host("box", given).astype(np.float64)
    if box.shape not in ((3,), (3, 3)) or not np.isfinite(box).all():
        raise ValueError(f"box must be three finite lengths or row vectors, not {box.tolist()}")
    box = np.diag(box) if box.ndim == 1 else box
    volume = abs(np.linalg.det(box))
    face = np.linalg.norm(np.cross(box, np.roll(box, 1, axis=0)), axis=1).max()
    if not volume > 2 * longest_bond * face:
        raise ValueError(
            f"box {box.tolist()} is flat or too narrow: its opposite faces must be more than "
            f"twice the longest constraint ({longest_bond:g}) apart"
        )
    return box


def check_lazy(name: str, array: mx.array, *shapes: tuple[int, ...]) -> None:
    """All that can be checked without evaluating."""
    if not isinstance(array, mx.array) or array.dtype != mx.float32:
        raise ValueError(f"{name} must be an MLX array of float32")
    if array.shape not in shapes:
        raise ValueError(
            f"{name} must have shape {' or '.join(map(str, shapes))}, not {array.shape}"
        )
