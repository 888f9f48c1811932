"""Searches that keep no state."""

from numbers import Integral
from typing import get_args

import mlx.core as mx

from ._check import SEARCH
from ._exclusions import Exclusions
from ._grid import Method, bin_atoms, list_runs
from ._pairs import PaddedPairs, Pairs, no_pairs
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
    """All pairs of the (atoms, 3) `positions` that are closer than `cutoff`, in every image.

    `box` is three lengths or three row vectors, or None for open space. `periodic` is one flag or
    one for each box vector. A `half` list has each pair from one end only. `exclusions` are (n, 2)
    atoms whose nearest image is left out. `batch` gives the system of each atom, and then `box`
    may be (systems, 3, 3) and `periodic` (systems, 3).
    The `method` `cells` sorts atoms into cells; `dense` tests all pairs, and suits small systems.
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
    """Each atom's `k` nearest neighbors within `cutoff`, nearest first, in (atoms, k) arrays.

    The mask is false where an atom has fewer. Which of equally near ones are taken is unspecified.
    """
    if not isinstance(k, Integral) or k < 1:
        raise ValueError(f"k must be a positive integer, not {k!r}")
    cutoff, _ = checked_lengths(cutoff)
    pairs = find_pairs(positions, cutoff, box, periodic, False, exclusions, batch=batch)
    atoms, rank = len(positions), mx.arange(int(k))
    i = mx.broadcast_to(mx.arange(atoms)[:, None], (atoms, len(rank)))
    assert pairs._searched is not None
    far, searched = mx.array(2 * cutoff, mx.float32), pairs._searched.as_array()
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
    vars(pairs)["_searched"] = Searched.of(structure)
    return pairs
