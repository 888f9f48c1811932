"""Compares the kernels of a search with plain MLX."""

import mlx.core as mx
import numpy as np

from . import _simt
from ._exclusions import Exclusions
from ._given import Cutoffs, Given, Query, cutoffs_of, given_of
from ._kernel_search import SEARCH_KERNELS, Counted, Placed, compared
from ._lattice import Floats, Ints
from ._plain_search import plain_holds, plain_pairs
from ._structure import structure_of
from ._transfer import download

PADDING = 40


def plain_rows(given: Given, query: Query) -> Ints:
    """Sorted rows of i, j and shifts."""
    with mx.stream(mx.cpu):
        return _sorted(np.column_stack([download(a) for a in plain_pairs(given, query)]))


def kernel_rows(given: Given, query: Query, pairs: int) -> Ints:
    """Likewise, if there are so many `pairs` and sound padding after them. Otherwise none."""
    counted = Counted(Placed(given, query.cutoffs.longest), query, few=given.atoms < 100)
    i, j, shifts = counted.written(pairs + PADDING)
    rows = np.column_stack([download(i), download(j), download(shifts.T).T])
    i, j, *shifts_of_padding = rows[pairs:].T
    sound = ((i == j) & (i >= 0) & (i < given.atoms)).all() and not np.any(shifts_of_padding)
    return _sorted(rows[: pairs * (sound and _simt.read_staged(counted.report)[0][0] == pairs)])


def compare_search(
    positions: Floats, box: Floats, exclusions: Exclusions
) -> dict[str, tuple[float, float]]:
    """No distance may be within rounding of 1.0001, of 0.7501 or of 2.5 + 2 ** -14."""
    _simt.build_together(*SEARCH_KERNELS)
    whole, one, atoms = given_of(positions, box), Cutoffs(1.0001), np.arange(len(positions))
    # Unreduced cells, open axes, and atoms so far out that only exact arithmetic can wrap them.
    boxes = np.array([[1, 0, 0], [7, 1, 0], [-3, 2, 1]]) @ np.stack([box, box / 2, box])
    flags, far = [[1, 1, 1], [1, 0, 1], [0, 0, 0]], positions + 2**17 * box[0]
    batch = given_of(far, boxes, flags, atoms // 2 % 3, atoms % 2, atoms % 7 > 0)
    by_species = cutoffs_of([[0, 1.0001], [1.0001, 0.7501]], batch.species)
    results = {}
    for name, given, query in (
        ("half list", whole, Query(one, True, exclusions)),
        ("full list", whole, Query(one, False, exclusions)),
        # Atoms meet their own images, and have more candidates than a group holds at a time.
        ("long list", given_of(positions[:24], box / 2), Query(Cutoffs(2.5 + 2**-14))),
        ("list of a batch", batch, Query(by_species)),
    ):
        wanted = plain_rows(given, query)
        found = kernel_rows(given, query, len(wanted))
        wrong = (found != wanted).any(axis=1).mean() if found.shape == wanted.shape else 1
        results[name] = (float(wrong), 0.0)

    # The strain leaves 0.225 of the skin, so an atom may move by 0.1125.
    then, errors = Placed(whole, 1.25), []
    for move in 0.11, 0.115:
        moved = given_of(0.98 * positions + move * (atoms == 9)[:, None] * [0, 1, 0], 0.98 * box)
        _, holds = compared(Placed(moved, 1.25), then, Cutoffs(1.0), 0.25)
        before, after = structure_of(whole, one), structure_of(moved, one)
        errors.append(holds != plain_holds(before, after, cutoff=1.0, skin=0.25))
    return results | {"expiry of a list": (float(any(errors)), 0.0)}


def _sorted(rows: Ints) -> Ints:
    return np.asarray(rows[np.lexsort(rows.T)])
