"""Searches that keep no state."""

from numbers import Integral
from typing import get_args

import mlx.core as mx

from ._check import SEARCH
from ._exclusions import Exclusions
from ._grid import Method, bin_atoms, list_runs
from ._pairs import PaddedPairs, Pairs, no_pairs, with_searched
from ._search import kernel_search, plain_search
from ._separations import Searched
from ._simt.arguments import as_array
from ._structure import (
    Structure,
    Values,
    checked_lengths,
    excluded_images,
    exclusions_of,
    structure_of,
)


def find_pairs(
    positions: Values,
    cutoff: float,
    box: Values = None,
    periodic: Values = True,
    half: bool = False,
    exclusions: Values = None,
    *,
    batch: Values = None,
    method: Method = "auto",
) -> Pairs:
    """All pairs of atoms that are closer than `cutoff`, in every periodic image.

    Args:
        positions: (atoms, 3), in any unit of length, inside the box or not.
        cutoff: In that unit. It may exceed the box.
        box: Three lengths, or the (3, 3) box vectors as rows, in that unit. None is open space.
        periodic: One flag, or one for each box vector.
        half: Whether to list each pair once, with `i <= j`, and not from both ends.
        exclusions: (n, 2) atoms, or `Exclusions`: pairs whose nearest image is left out.
        batch: (atoms,), the system of each atom. Then `box` may be (systems, 3, 3), and `periodic`
            (systems, 3).
        method: "cells" sorts atoms into cells, "dense" tests all pairs, and "auto" takes the latter
            for small systems.

    Returns:
        The pairs, sorted by `i`.
    """
    cutoff, _ = checked_lengths(cutoff)
    check_method(method)
    structure = structure_of(positions, box, periodic, batch, cutoff)
    return search(structure, cutoff, bool(half), exclusions_of(exclusions, structure.atoms), method)


def find_nearest(
    positions: Values,
    k: int,
    cutoff: float,
    box: Values = None,
    periodic: Values = True,
    exclusions: Values = None,
    *,
    batch: Values = None,
) -> PaddedPairs:
    """Each atom's `k` nearest neighbors within `cutoff`, nearest first.

    Which of equally near ones are taken is unspecified.

    Args:
        positions: (atoms, 3), in any unit of length, inside the box or not.
        k: The number of neighbors for each atom.
        cutoff: The greatest distance to search, in the unit of `positions`.
        box: Three lengths, or the (3, 3) box vectors as rows, in that unit. None is open space.
        periodic: One flag, or one for each box vector.
        exclusions: (n, 2) atoms, or `Exclusions`: pairs whose nearest image is left out.
        batch: (atoms,), the system of each atom. Then `box` may be (systems, 3, 3), and `periodic`
            (systems, 3).

    Returns:
        Pairs in (atoms, k) arrays, whose mask is false where an atom has fewer neighbors.
    """
    if not isinstance(k, Integral) or k < 1:
        raise ValueError(f"k must be a positive integer, not {k!r}")
    cutoff, _ = checked_lengths(cutoff)
    structure = structure_of(positions, box, periodic, batch, cutoff)
    pairs = search(structure, cutoff, False, exclusions_of(exclusions, structure.atoms), "auto")
    atoms, rank = len(positions), mx.arange(int(k))
    i = mx.broadcast_to(mx.arange(atoms)[:, None], (atoms, len(rank)))
    far, searched = mx.array(2 * cutoff, mx.float32), Searched.of(structure).as_array()
    if len(pairs.i) == 0:
        return PaddedPairs(i, i, mx.zeros((*i.shape, 3), mx.int32), i < 0, far, searched)
    # The bits of a float that is not negative sort as the float does.
    distances = pairs.distances(_constant(positions), _constant(box), batch)
    order = mx.argsort(
        pairs.i.astype(mx.int64) * 2**31 + distances.astype(mx.float32).view(mx.int32)
    )
    counts = mx.zeros(atoms, mx.int32).at[pairs.i].add(1)
    mask = rank < counts[:, None]
    chosen = order[mx.where(mask, mx.cumsum(counts, inclusive=False)[:, None] + rank, 0)]
    j = mx.where(mask, pairs.j[chosen], i)
    return PaddedPairs(i, j, pairs.shifts[chosen] * mask[..., None], mask, far, searched)


def _constant(values: Values) -> Values:
    """With no derivative, as the choice of neighbors has none, and at least float32."""
    array = None if values is None else as_array("an argument", values)
    if not isinstance(array, mx.array):
        return array
    return mx.stop_gradient(array.astype(mx.float32) if array.itemsize < 4 else array)


def check_method(method: str) -> None:
    if method not in get_args(Method):
        raise ValueError(f"method must be one of {get_args(Method)}, not {method!r}")


def search(
    structure: Structure, reach: float, half: bool, exclusions: Exclusions | None, method: Method
) -> Pairs:
    if structure.atoms == 0:
        pairs = no_pairs()
    else:
        bins = bin_atoms(structure, reach, method)
        runs = list_runs(structure, bins, reach)
        tests = kernel_search if SEARCH.use_kernels() else plain_search
        pairs = tests(bins, runs, reach, half, excluded_images(structure, exclusions))
    return with_searched(pairs, Searched.of(structure))
