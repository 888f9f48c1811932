"""The search for pairs, in float64 on the host.

Throughout, a pair's separation is positions[j] - positions[i] + shifts @ box.
"""

import itertools

import numpy as np
import scipy

from ._inputs import Floats, Integers, wrapped

# A sum over them takes several hundred bytes a pair at its peak.
MAX_PAIRS = 20_000_000
# Atoms whose neighbours are counted, to know the size of the list before it is made.
SAMPLE = 200

AROUND = np.array(list(itertools.product((0, -1, 1), repeat=3)))


def reduction(cell: Floats) -> Integers:
    """The integer matrix that turns `cell` into short vectors of the same lattice.

    It is Minkowski's reduction: no vector can then be shortened by adding the others.
    """
    change = np.eye(3, dtype=np.int64)
    while True:
        before = change.copy()
        for k in range(3):
            others = np.delete(change, k, axis=0)
            vectors = others @ cell
            along = vectors @ (change[k] @ cell) / (vectors**2).sum(axis=1)
            steps = np.vstack([AROUND[:9, 1:], np.diag(np.rint(along).astype(np.int64))])
            choices = change[k] - steps @ others
            lengths = np.linalg.norm(choices @ cell, axis=1)
            if lengths.min() < lengths[0] * (1 - 1e-9):
                change[k] = choices[lengths.argmin()]
        if (change == before).all():
            return change


def half_space(reach: Integers) -> Integers:
    """One of each two opposite integer vectors, with components up to `reach`."""
    vectors: Integers = np.indices((2 * reach + 1).tolist()).reshape(3, -1).T - reach
    return vectors[len(vectors) // 2 + 1 :]


class _Copies:
    """The atoms in a reduced cell, and the copies of them that lie within `reach` of it.

    Of two opposite shifts only one is taken, so that each pair across a face is met once.
    """

    def __init__(self, positions: Floats, cell: Floats, reach: float) -> None:
        change = reduction(cell)
        short = change @ cell
        inverse = np.linalg.inv(short)
        self.home, images = wrapped(positions, short)
        margin = reach * np.linalg.norm(inverse, axis=0)
        admit(len(positions) * (2 * margin + 1).prod() / 2)

        shifts = half_space(np.ceil(margin).astype(np.int64))
        fractions = self.home @ inverse
        near = np.ones((len(shifts), len(positions)), bool)
        for axis in range(3):
            near &= np.abs(fractions[:, axis] + shifts[:, axis, None] - 0.5) <= 0.5 + margin[axis]
        shift_of, self.atom_of = np.nonzero(near)
        self.inside = scipy.spatial.KDTree(self.home)
        self.outside = scipy.spatial.KDTree(self.home[self.atom_of] + shifts[shift_of] @ short)
        # In the caller's box vectors: what was taken off each atom, and added to each copy.
        self.taken_off = images.astype(np.int64) @ change
        self.added = (shifts @ change)[shift_of]


def search(positions: Floats, cell: Floats, cutoff: float) -> tuple[Integers, Integers, Integers]:
    """Each pair within `cutoff` once, as i, j and shifts, over all images."""
    copies = _Copies(positions, cell, cutoff)
    inside, outside = copies.inside, copies.outside
    sample = copies.home[np.random.default_rng(0).permutation(len(positions))[:SAMPLE]]
    own, other = (t.query_ball_point(sample, cutoff, return_length=True) for t in (inside, outside))
    admit(len(positions) * np.mean((own - 1) / 2 + other))

    within = inside.query_pairs(cutoff, output_type="ndarray")
    across = inside.sparse_distance_matrix(outside, cutoff, output_type="ndarray")
    i = np.concatenate([within[:, 0], across["i"]])
    j = np.concatenate([within[:, 1], copies.atom_of[across["j"]]])
    found = copies.taken_off[i] - copies.taken_off[j]
    found[len(within) :] += copies.added[across["j"]]
    return i, j, found


def admit(pairs: float) -> None:
    if pairs > MAX_PAIRS:
        raise ValueError(
            f"without the kernels, a sum is limited to {MAX_PAIRS:,} pairs, and this has about "
            f"{pairs:,.0f}"
        )
