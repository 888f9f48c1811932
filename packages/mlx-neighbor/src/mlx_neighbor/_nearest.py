"""Each atom's nearest neighbors, by searches of growing radius among the atoms that lack them."""

import mlx.core as mx
import numpy as np

from . import _simt
from ._given import (
    FURTHEST,
    ONLY_A_NEIGHBOR,
    SHORTEST,
    WANTED,
    Cutoffs,
    Given,
    Query,
    Values,
    checked_count,
    cutoffs_of,
    exclusions_of,
    given_of,
)
from ._grid import wrapped_fractions
from ._lattice import Floats
from ._limits import MAX_PAIRS
from ._pairs import PaddedPairs, Pairs
from ._search import check_values, exact_search
from ._separations import Searched
from ._structure import Structure, structure_of
from ._transfer import download, upload

# Each search holds three times the volume of the last.
GROWTH = 3 ** (1 / 3)
# The first search is meant to find this many times k for an atom, and a few more.
SURPLUS = 1.3
# Atoms that no search can tell apart are all listed with each other, up to so many pairs.
MAX_CROWDED_PAIRS = 1e8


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

    Time and memory follow `k`, however long the cutoff is. Which of equally near neighbors are
    taken is unspecified.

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
    cutoffs, given = cutoffs_of(cutoff, None), given_of(positions, box, periodic, batch)
    atoms, k = given.atoms, checked_count("k", k, MAX_PAIRS // max(given.atoms, 1))
    excluded = exclusions_of(exclusions, atoms)
    check_values(given)
    structure = structure_of(given, cutoffs)

    i = mx.broadcast_to(mx.arange(atoms)[:, None], (atoms, k))
    j, shifts, mask = mx.array(i), mx.zeros((atoms, k, 3), mx.int32), mx.zeros((atoms, k), mx.bool_)
    fractions, _, extents = wrapped_fractions(structure)
    radius = _first_radius(structure, fractions, extents, k, cutoffs.longest)
    # In open space, a search that spans an atom's system has found all that there is.
    is_open = ~structure.lattice.periodic.any(axis=1)
    spans = np.where(is_open, 1.001 * np.linalg.norm(extents, axis=1), np.inf)
    last_radius, lacking = spans.clip(max=cutoffs.longest)[structure.system], np.ones(atoms, bool)
    while lacking.any():
        radius = min(radius, cutoffs.longest)
        roles = np.where(lacking, WANTED, ONLY_A_NEIGHBOR).astype(np.int32)
        pairs = exact_search(given._replace(roles=roles), Query(Cutoffs(radius), False, excluded))
        counts = download(mx.zeros(atoms, mx.int32).at[pairs.i].add(1))
        done = lacking & ((counts >= k) | (radius >= last_radius))
        rows = np.flatnonzero(done & (counts > 0))
        if len(rows):
            row, first, count = upload(rows, (np.cumsum(counts) - counts)[rows], counts[rows])
            real = mx.arange(k) < count[:, None]
            pair = _by_distance(pairs, given)[first[:, None] + mx.arange(k) * real]
            j[row], mask[row] = mx.where(real, pairs.j[pair], row[:, None]), real
            shifts[row] = pairs.shifts[pair] * real[..., None]
            _simt.evaluate(j, shifts, mask)
        lacking &= ~done
        radius *= GROWTH if done.any() else GROWTH**2
    far, searched = mx.array(2 * cutoffs.longest, mx.float32), Searched.of(structure)
    return PaddedPairs(i, j, shifts, mask, far, searched.as_array(), mask.sum().astype(mx.int32))


def _by_distance(pairs: Pairs, given: Given) -> mx.array:
    """The order of the pairs by their first atom, and then by their length."""
    positions, box = (_constant(values) for values in (given.positions, given.box))
    distances = pairs.distances(positions, box, given.batch if given.systems else None)
    # The bits of a float that is not negative sort as the float does.
    return mx.argsort(
        pairs.i.astype(mx.int64) * 2**31 + distances.astype(mx.float32).view(mx.int32)
    )


def _constant(values: Values) -> Values:
    """With no derivative, as the choice of neighbors has none, and at least float32."""
    if not isinstance(values, mx.array):
        return values
    return mx.stop_gradient(values.astype(mx.float32) if values.itemsize < 4 else values)


def _first_radius(
    structure: Structure, fractions: Floats, extents: Floats, k: int, cutoff: float
) -> float:
    """One within which atoms have a little over `k` neighbors on average, judged by their bins."""
    if structure.atoms == 0:
        return cutoff
    lattice, system = structure.lattice, structure.system
    widths = extents * lattice.widths
    # No search takes atoms or a box that are further out than this allows.
    largest = max(np.abs(structure.positions).max(), widths.max())
    least, wanted = max(2 * largest / FURTHEST, SHORTEST), SURPLUS * k + 4
    radius = min(cutoff, widths.max() * (wanted / structure.atoms) ** (1 / 3))
    while True:
        radius = max(radius, min(least, cutoff))
        per_unit = lattice.widths / radius
        bins = np.where(lattice.periodic, np.maximum(np.floor(per_unit), 1), per_unit)
        a, b, c = (fractions * bins[system].T).astype(np.int64)
        keys = ((system * 1_000_003 + a) * 998_244_353 + b) * 2_147_483_647 + c
        _, first, sizes = np.unique(keys, return_index=True, return_counts=True)
        # A bin is a whole fraction of its cell, so it may be wider or thinner than the radius.
        volumes = (per_unit / bins).prod(axis=1)[system[first]]
        pairs = 4 / 3 * np.pi * (sizes * (sizes - np.minimum(volumes, 1)) / volumes).sum()
        factor = (wanted / max(pairs / structure.atoms, wanted / 2)) ** (1 / 3)
        if factor > 0.8 or radius <= least:
            break
        radius *= factor
    if factor <= 0.8 and pairs > MAX_CROWDED_PAIRS + 10 * wanted * structure.atoms:
        raise ValueError(
            f"{sizes.max():,} atoms lie within about {radius:g} of each other, and positions or a "
            f"box that reach {largest:g} allow no finer search: move them nearer the origin"
        )
    return float(max(radius * factor, least))
