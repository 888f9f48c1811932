"""Searches that keep no state."""

from typing import get_args

import mlx.core as mx

from ._check import SEARCH
from ._exclusions import Exclusions
from ._grid import Method, bin_atoms, list_runs
from ._pairs import Pairs
from ._search import kernel_search, plain_search
from ._structure import (
    Structure,
    Values,
    check_lengths,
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
    may be (systems, 3, 3) and `periodic` (systems, 3). `method` changes only the speed.
    """
    check_lengths(cutoff)
    check_method(method)
    structure = structure_of(positions, box, periodic, batch, cutoff)
    return search(
        structure, float(cutoff), half, exclusions_of(exclusions, structure.atoms), method
    )


def check_method(method: str) -> None:
    if method not in get_args(Method):
        raise ValueError(f"method must be one of {get_args(Method)}, not {method!r}")


def search(
    structure: Structure, reach: float, half: bool, exclusions: Exclusions | None, method: Method
) -> Pairs:
    if structure.atoms == 0:
        return Pairs(mx.zeros(0, mx.int32), mx.zeros(0, mx.int32), mx.zeros((0, 3), mx.int32))
    bins = bin_atoms(structure, reach, method)
    runs = list_runs(structure, bins, reach)
    tests = kernel_search if SEARCH.use_kernels() else plain_search
    return tests(bins, runs, reach, half, excluded_images(structure, exclusions))
