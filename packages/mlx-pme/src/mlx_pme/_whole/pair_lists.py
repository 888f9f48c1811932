"""The pairs that plain MLX sums over. The kernels need none of this, as they search for theirs.

The host searches if it can read the positions. Otherwise the caller's list is used.
"""

import itertools
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from .. import _inputs, _lattice
from .._geometry import parts, reciprocal_cells, times_own
from .._indexed import taken
from .._inputs import Integers, periodic, readable
from .._simt import to_device, to_host
from .structures import Structures

# Atoms coincide within this share of the cutoff, as in kernels/whole/direct.h.
TOUCHING = 1e-7


class Pairs(NamedTuple):
    i: mx.array
    j: mx.array
    shifts: mx.array  # the separation is positions[j] - positions[i] + shifts @ box
    counted: mx.array


class Lists(NamedTuple):
    excluded: Pairs
    near: Pairs
    in_open_space: Pairs
    sound: mx.array  # a bool: whether no index is wrong and no pair is known to be missing


def available(s: Structures) -> bool:
    """Whether `made` has pairs to go by."""
    if s.pairs is not None or readable(s.positions, s.boxes, s.batch):
        return True
    return readable(s.boxes) and not to_host(s.boxes).any()


def made(s: Structures, cells: mx.array, cutoff: float) -> Lists:
    """`cells` are the boxes, with any that has a volume in place of open space."""
    atoms, none = len(s.positions), mx.zeros((0, 5), mx.int32)
    own_cells, own_boxes = cells[s.batch], s.boxes[s.batch]
    is_open = (own_boxes == 0).all(axis=(1, 2))
    near = none if s.pairs is None else s.pairs
    if readable(s.positions, s.boxes, s.batch):
        near = _searched(s, cutoff)
    in_open_space = _all_pairs(s) if readable(s.boxes) else none
    checks = [mx.array(readable(s.boxes)) | ~is_open.any()]
    if near.shape[1] == 2:  # one image of a pair is enough only in a wide box
        per_width = mx.square(reciprocal_cells(cells)[0]).sum(axis=2)[s.batch].max(axis=1)
        checks.append(mx.logical_or(is_open, 4 * cutoff**2 * per_width <= 1).all())

    def read(rows: mx.array, must_share: bool) -> Pairs:
        if not len(rows):
            return Pairs(rows[:, 0], rows[:, 1], none[:, 2:], mx.zeros(0, mx.bool_))
        i, j = (mx.clip(rows[:, k], 0, atoms - 1) for k in range(2))
        shared = taken(s.batch, i) == taken(s.batch, j)
        checks.append(((i == rows[:, 0]) & (j == rows[:, 1]) & (shared | (not must_share))).all())
        if rows.shape[1] == 5:
            return _one_way(Pairs(i, j, rows[:, 2:], shared))
        i, j = mx.minimum(i, j), mx.maximum(i, j)
        shifts, certain = _nearest(s.positions[j] - s.positions[i], own_cells[i])
        checks.append(mx.logical_or(certain, is_open[i]).all())
        return Pairs(i, j, mx.where(is_open[i][:, None], 0, shifts), shared & (i != j))

    def apart(pairs: Pairs, reach: float) -> Pairs:
        if not len(pairs.i):
            return pairs
        squares = squared_distances(pairs, s.positions, own_boxes)
        touching = mx.logical_and(pairs.counted, squares <= (TOUCHING * cutoff) ** 2)
        charged = (taken(s.charges, pairs.i) != 0) & (taken(s.charges, pairs.j) != 0)
        checks.append(~mx.logical_and(touching, charged).any())
        return pairs._replace(
            counted=mx.logical_and(pairs.counted, ~touching & (squares <= reach**2))
        )

    def only(pairs: Pairs, chosen: mx.array) -> Pairs:
        if not len(pairs.i):
            return pairs
        return pairs._replace(counted=mx.logical_and(pairs.counted, chosen[pairs.i]))

    excluded, in_boxes, isolated = _distinct(
        read(none if s.exclusions is None else s.exclusions, must_share=True),
        only(read(near, must_share=True), ~is_open),
        only(read(in_open_space, must_share=False), is_open),
    )
    lists = only(excluded, ~is_open), apart(in_boxes, cutoff), apart(isolated, 1e18)
    return Lists(*lists, mx.stack(checks).all() & mx.isfinite(s.positions).all())


def squared_distances(pairs: Pairs, positions: mx.array, own_boxes: mx.array) -> mx.array:
    """`own_boxes` has a box for each atom, or one for all."""
    # Arrays are (3, pairs), as the CPU is slow over a short last axis.
    vectors = (taken(positions, pairs.j) - taken(positions, pairs.i)).T
    for edges, shifts in zip(parts(own_boxes.swapaxes(0, 1)), parts(pairs.shifts.T), strict=True):
        vectors = vectors + shifts * (edges if len(edges) == 1 else taken(edges, pairs.i)).T
    x, y, z = parts(vectors)
    return x * x + y * y + z * z


def members(batch: Integers, structures: int) -> list[Integers]:
    order = np.argsort(batch, kind="stable")
    return np.split(order, np.searchsorted(batch[order], np.arange(1, structures)))


def _searched(s: Structures, cutoff: float) -> mx.array:
    boxes = to_host(s.boxes).astype(np.float64)
    x = _inputs.positions(s.positions, np.abs(boxes).max() or 1e12)
    rows = [np.zeros((0, 5), np.int64)]
    for atoms, box in zip(members(to_host(s.batch), len(boxes)), boxes, strict=True):
        if len(atoms) and box.any():
            i, j, shifts = _lattice.search(x[atoms], box, cutoff * (1 + 1e-6))
            rows.append(np.column_stack([atoms[i], atoms[j], shifts]))
    return to_device(np.concatenate(rows), np.int32)


def _all_pairs(s: Structures) -> mx.array:
    """Those of each open structure, or of the whole batch if it is not known who is in which."""
    is_open = ~periodic(to_host(s.boxes))
    groups = [np.arange(len(s.positions))] if is_open.any() else []
    if readable(s.batch):
        groups = list(itertools.compress(members(to_host(s.batch), len(is_open)), is_open))
    _lattice.admit(sum(len(atoms) ** 2 / 2 for atoms in groups))
    pairs = [atoms[np.column_stack(np.triu_indices(len(atoms), 1))] for atoms in groups]
    rows = np.concatenate([np.zeros((0, 2), np.int64), *pairs])
    return to_device(np.pad(rows, [(0, 0), (0, 3)]), np.int32)


def _nearest(differences: mx.array, cells: mx.array) -> tuple[mx.array, mx.array]:
    """The shifts that make each difference shortest, of 27, and whether no other can do better."""
    reciprocal = reciprocal_cells(cells)[0]
    rounded = -mx.round(times_own(differences, reciprocal.swapaxes(1, 2)))
    steps = mx.array(_lattice.AROUND.astype(np.float32))
    vectors = (differences + times_own(rounded, cells))[:, None]
    squares = mx.square(vectors + times_own(steps[None], cells[:, None])).sum(axis=2)
    certain = squares.min(axis=1) * mx.square(reciprocal).sum(axis=2).max(axis=1) <= 1.5**2
    return (rounded + steps[squares.argmin(axis=1)]).astype(mx.int32), certain


def _code(shifts: mx.array) -> mx.array:
    """One number for each shift, which has the sign of its first part that is not zero."""
    x, y, z = (shifts[:, k].astype(mx.int64) for k in range(3))
    return (x * (1 << 21) + y) * (1 << 21) + z


def _one_way(pairs: Pairs) -> Pairs:
    """Each pair turned as its reverse would be. An atom does not count with itself."""
    i, j, shifts, counted = pairs
    sign = mx.where(i == j, mx.sign(_code(shifts)), mx.sign(j - i)).astype(mx.int32)
    return Pairs(mx.minimum(i, j), mx.maximum(i, j), shifts * sign[:, None], counted & (sign != 0))


def _distinct(*lists: Pairs) -> list[Pairs]:
    """The same lists, in which a pair counts only where it first did."""
    i, j, shifts, counted = (mx.concatenate(list(each)) for each in zip(*lists, strict=True))
    if not len(i):
        return list(lists)
    atoms, images = mx.where(counted, i.astype(mx.int64) * (1 << 31) + j, -1), _code(shifts)
    order = mx.argsort(images)
    order = taken(order, mx.argsort(taken(atoms, order)))  # the sort is stable
    atoms, images = taken(atoms, order), taken(images, order)
    differs = mx.logical_or(atoms != mx.roll(atoms, 1), images != mx.roll(images, 1))
    new = mx.logical_or(differs, mx.arange(len(i)) == 0)
    counted = mx.logical_and(counted, mx.put_along_axis(new, order, new, axis=0))
    ends = list(itertools.accumulate(len(pairs.i) for pairs in lists))
    return [p._replace(counted=c) for p, c in zip(lists, mx.split(counted, ends[:-1]), strict=True)]
