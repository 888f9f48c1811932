"""Searches that keep no state."""

from ._given import (
    Method,
    Query,
    Values,
    checked_count,
    checked_method,
    cutoffs_of,
    exclusions_of,
    given_of,
)
from ._limits import MAX_PAIRS
from ._pairs import PaddedPairs, Pairs, padded_size
from ._search import exact_search, fixed_search, sized_search


def find_pairs(
    positions: Values,
    cutoff: Values,
    box: Values = None,
    periodic: Values = True,
    half: bool = False,
    exclusions: Values = None,
    *,
    batch: Values = None,
    species: Values = None,
    mask: Values = None,
    method: Method = "auto",
) -> Pairs:
    """All pairs of atoms that are closer than `cutoff`, in every periodic image.

    MLX arrays stay on the device, and only the number of pairs is read.

    Args:
        positions: (atoms, 3), in any unit of length, inside the box or not.
        cutoff: In that unit. It may exceed the box. With `species`, it is a symmetric (species,
            species) table, or a dictionary such as `{(1, 8): 1.2}`. Species whose cutoff is zero or
            is not in the dictionary never meet.
        box: Three lengths, or the (3, 3) box vectors as rows, in that unit. None is open space.
        periodic: One flag, or one for each box vector.
        half: Whether to list each pair once, with `i <= j`, and not from both ends.
        exclusions: (n, 2) atoms, or `Exclusions`: pairs whose nearest image is left out.
        batch: (atoms,), the system of each atom. Then `box` may be (systems, 3, 3), and `periodic`
            (systems, 3).
        species: (atoms,) integers from zero, such as atomic numbers.
        mask: (atoms,) flags. An atom whose flag is false has no pairs, wherever it is.
        method: "auto" and "cells" sort atoms into bins as wide as the cutoff. "dense" takes bins of
            eight cutoffs, and so tests all pairs of a small system, which is seldom faster.

    Returns:
        The pairs, sorted by `i`.
    """
    cutoffs, method = cutoffs_of(cutoff, species), checked_method(method)
    given = given_of(positions, box, periodic, batch, species, mask)
    query = Query(cutoffs, bool(half), exclusions_of(exclusions, given.atoms), method)
    return exact_search(given, query)


def find_padded(
    positions: Values,
    cutoff: Values,
    box: Values = None,
    periodic: Values = True,
    half: bool = False,
    exclusions: Values = None,
    *,
    capacity: int | None = None,
    batch: Values = None,
    species: Values = None,
    mask: Values = None,
) -> PaddedPairs:
    """The pairs of `find_pairs` in arrays of fixed shape, also under `mx.compile` and `mx.vmap`.

    Given a `capacity`, it reads nothing and waits for nothing, so it cannot raise for a value. If
    the pairs do not fit, or a position or box is not usable, the list holds none of them and its
    vectors are NaN: see `PaddedPairs`.

    Args:
        positions: (atoms, 3), in any unit of length, inside the box or not.
        cutoff: In that unit, or for each pair of species as in `find_pairs`. It cannot be traced.
        box: Three lengths, or the (3, 3) box vectors as rows, in that unit. None is open space.
        periodic: One flag, or one for each box vector.
        half: Whether to list each pair once, with `i <= j`, and not from both ends.
        exclusions: (n, 2) atoms, or `Exclusions`: pairs whose nearest image is left out. They
            cannot be traced.
        capacity: The length of the arrays. None reads the number of pairs, and takes its
            `padded_size`.
        batch: (atoms,), the system of each atom. Then `box` may be (systems, 3, 3), and `periodic`
            (systems, 3).
        species: (atoms,) integers from zero, such as atomic numbers.
        mask: (atoms,) flags. An atom whose flag is false has no pairs, wherever it is.

    Returns:
        The pairs, sorted by `i`, and then padding.
    """
    cutoffs = cutoffs_of(cutoff, species)
    given = given_of(positions, box, periodic, batch, species, mask)
    query = Query(cutoffs, bool(half), exclusions_of(exclusions, given.atoms))
    if capacity is None:
        return sized_search(given, query, padded_size)
    return fixed_search(given, query, checked_count("capacity", capacity, MAX_PAIRS))
