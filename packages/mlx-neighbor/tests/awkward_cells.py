"""Random awkward systems, and comparison of pair sets with vesin's float64 search."""

import itertools

import numpy as np
import pytest

from brute_force import random_cell

# Pairs this close to the cutoff, relative to it, may go either way.
BAND = 1e-5


def awkward_system(seed):
    """Positions, box and periodic flags, for a cutoff of one."""
    rng = np.random.default_rng(seed)
    box = random_cell(rng, rng.choice([0.45, 0.9, 1.05, 2.0, 2.05, 3.3, 7.0]))
    atoms = int(rng.integers(1, min(8 + 12 * abs(np.linalg.det(box)), 200)))
    fractions = rng.random((atoms, 3)) * rng.choice([1, 1.5, 0.3], 3) - rng.random(3)
    periodic = rng.random(3) < 0.7
    return fractions @ box, box, periodic


def rows(i, j, shifts, half=False):
    """Tuples of i, j and shift. With `half`, the lesser of each pair's two directions."""
    table = np.column_stack([np.array(i), np.array(j), np.array(shifts)]).astype(np.int64)
    found = list(map(tuple, table.tolist()))
    return [min(r, (r[1], r[0], -r[2], -r[3], -r[4])) for r in found] if half else found


def unmasked(view):
    """i, j and shifts of padded pairs or tiles."""
    mask = np.array(view.mask)
    shifts = view.pair_shifts if hasattr(view, "pair_shifts") else view.shifts
    i, j = (np.broadcast_to(np.array(a), mask.shape)[mask] for a in (view.i, view.j))
    return i, j, np.array(shifts)[mask]


def reference(positions, cutoff, box, periodic, half=False):
    """The distance of each row."""
    vesin = pytest.importorskip("vesin")
    search = vesin.NeighborList(cutoff=cutoff, full_list=not half)
    i, j, shifts, distances = search.compute(positions, box, periodic, "ijSd")
    return dict(zip(rows(i, j, shifts, half), distances, strict=True))


def brute_force(positions, cutoff, box, periodic, span):
    """Like `reference`, from every image up to `span` boxes away."""
    found = {}
    for shift in itertools.product(*(range(-span * p, span * p + 1) for p in map(int, periodic))):
        r = np.linalg.norm(positions - positions[:, None] + np.array(shift) @ box, axis=2)
        for i, j in np.argwhere(r < cutoff).tolist():
            if i != j or any(shift):
                found[i, j, *shift] = r[i, j]
    return found


def assert_same(pairs, wanted, cutoff=1.0, half=False):
    """`wanted` must come from a search to `cutoff * (1 + BAND)`."""
    found = rows(*pairs, half)
    assert len(set(found)) == len(found), "a pair is listed twice"
    assert not set(found) - set(wanted), "a pair is too far apart"
    assert not {row for row, r in wanted.items() if r < cutoff * (1 - BAND)} - set(found)
