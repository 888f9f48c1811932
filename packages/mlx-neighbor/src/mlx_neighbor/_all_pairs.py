"""All pairs of atoms, or all between two sets, cut into tiles for kernels/all_pair_sums.h."""

import math
import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _simt
from ._columns import BLOCK
from ._exclusions import Exclusions
from ._given import checked_lengths, exclusions_of
from ._lattice import Ints
from ._pair_sums import GPU_GROUPS
from ._transfer import download

STRIP = 32  # the right atoms that a GPU takes at a time. Tiles are whole strips.
# Longer tiles would save no more time, and their float32 sums would lose digits.
LONGEST_TILE = 64
MAX_PAIRS = 2e10  # those of 200,000 atoms


@dataclass(frozen=True, eq=False, init=False, repr=False)
class AllPairs:
    """Every pair of atoms once, for pair kernels. It needs no search, and never expires. Immutable.

    Args:
        atoms: The number of atoms.
        exclusions: Pairs that are left out, as `Exclusions` or (n, 2) indices.
        between: If given, only the pairs between two sets of atoms, for each (first, second) of
            these. The first set has the kernel's atom `i`, and is best the smaller. A pair with
            both atoms in both sets counts once, with the lower as `i`. One that is between several
            such sets counts for each.
        cutoff: Pairs this far apart or more are left out, though their distance is still taken.

    Raises:
        ValueError: For over 2e10 pairs, which are those of 200,000 atoms.
    """

    atoms: int
    """The number of atoms."""
    cutoff: float
    """The distance within which pairs interact, which may be infinite."""
    complete: bool
    """Whether it is over all atoms, and not `between` some."""
    _host: tuple[Ints, Ints, Ints]  # tiles, order and masks
    _device: dict[str, mx.array]

    def __init__(
        self,
        atoms: int,
        exclusions: Exclusions | ArrayLike | None = None,
        between: Sequence[tuple[ArrayLike, ArrayLike]] | None = None,
        cutoff: float = math.inf,
    ) -> None:
        atoms = operator.index(atoms)
        if atoms < 1:
            raise ValueError(f"the number of atoms cannot be {atoms}")
        excluded = exclusions_of(exclusions, atoms) or Exclusions(atoms)
        if cutoff != math.inf:
            cutoff, _ = checked_lengths(cutoff)
        parts = [(np.arange(atoms), None)] if between is None else list(_parts(between, atoms))
        pairs = sum(len(a) * (len(a) / 2 if b is None else len(b)) for a, b in parts)
        if pairs > MAX_PAIRS:
            raise ValueError(
                f"{pairs:.2g} pairs are over the limit of {MAX_PAIRS:.0g}: use a cutoff and a list"
            )
        length = LONGEST_TILE
        if _simt.backend() != "host":
            length = min(max(round(pairs / (BLOCK * STRIP * GPU_GROUPS)), 2), LONGEST_TILE)
        tiles, orders, masks = [], [], [np.zeros(STRIP, np.int64)]
        places, words = 0, STRIP
        for left, right in parts:
            own, order, mask = _tiles_of(left, right, excluded, length)
            own[:, :3] += places
            own[own[:, 3] >= 0, 3] += words
            tiles.append(own)
            orders.append(order)
            masks.append(mask)
            places, words = places + len(order), words + len(mask)
        # A tile of one atom and no run does nothing. Kernels take no array of under two rows.
        orders.append(_padded(np.zeros(1, np.int64)))
        tiles += [np.array([[places, 0, 0, -1]])] * max(2 - sum(map(len, tiles)), 0)
        host = np.concatenate(tiles), np.concatenate(orders), np.concatenate(masks)
        named = zip(("tiles", "order", "masks"), host, strict=True)
        vars(self).update(
            atoms=atoms,
            cutoff=cutoff,
            complete=between is None,
            _host=host,
            _device={name: _simt.to_device(array, np.int32) for name, array in named},
        )

    def listed_pairs(self) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.bool_]]:
        """Expand the tiles on the host, with their excluded pairs too.

        Returns:
            NumPy arrays `i`, `j` and `excluded`, each (pairs,).
        """
        tiles, order, masks = self._host
        tile, rank = _spread(tiles[:, 2] - tiles[:, 1])
        block, begin, _, first_mask = tiles[tile].T
        j, mask = order[begin + rank], masks[np.where(first_mask < 0, 0, first_mask + rank)]
        left = order[block[:, None] + np.arange(BLOCK)]
        meets = (left >= 0) & (j >= 0)[:, None] & (mask[:, None] >> np.arange(BLOCK) & 1 == 0)
        which, bit = np.nonzero(meets)
        return left[which, bit], j[which], mask[which] >> BLOCK + bit & 1 == 1


def tile_arrays(pairs: AllPairs) -> dict[str, mx.array]:
    return pairs._device  # noqa: SLF001  (for the launch, and not for users)


def _parts(
    between: Sequence[tuple[ArrayLike, ArrayLike]], atoms: int
) -> Iterator[tuple[Ints, Ints | None]]:
    """Sets with no atom in common, or one set and None for the pairs within it."""
    for sets in between:
        first, second = (_atom_set(each, atoms) for each in sets)
        both = np.intersect1d(first, second)
        if len(both) > 1:
            yield both, None
        for left, right in (np.setdiff1d(first, both), second), (both, np.setdiff1d(second, both)):
            if len(left) and len(right):
                yield left, right


def _atom_set(given: ArrayLike, atoms: int) -> Ints:
    indices = download(given, "between")
    if indices.size and (indices.ndim != 1 or indices.dtype.kind not in "iu"):
        raise ValueError(f"between takes lists of atoms, not {indices.dtype} {indices.shape}")
    if len(unknown := indices[(indices < 0) | (indices >= atoms)]):
        raise ValueError(f"between names atom {unknown[0]}, but there are {atoms} atoms")
    return np.unique(indices).astype(np.int64)


def _padded(indices: Ints) -> Ints:
    return np.pad(indices, (0, -len(indices) % STRIP), constant_values=-1)


def _spread(counts: Ints) -> tuple[Ints, Ints]:
    """Each index as often as its count says, and which of its repeats that is."""
    owner = np.repeat(np.arange(len(counts)), counts)
    return owner, np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]


def _masked_pairs(left: Ints, right: Ints | None, exclusions: Exclusions) -> tuple[Ints, ...]:
    """Places in `left` and `right`, and the bit of each: that it is not met, or is excluded."""
    others = left if right is None else right
    starts = exclusions.offsets[1:]
    i, rank = _spread(starts[left + 1] - starts[left])
    partners = exclusions.partners[starts[left][i] + rank]
    j = np.minimum(np.searchsorted(others, partners), len(others) - 1)
    kept = (others[j] == partners) & ((right is not None) | (i < j))
    i, j = i[kept], j[kept]
    bits = 1 << BLOCK + i % BLOCK
    if right is not None:
        return i, j, bits
    # In the strip that holds it, an atom meets only those after it.
    own, rank = _spread(np.arange(len(left)) % STRIP + 1)
    return np.r_[i, own], np.r_[j, own - rank], np.r_[bits, 1 << own % BLOCK]


def _tiles_of(
    left: Ints, right: Ints | None, exclusions: Exclusions, length: int
) -> tuple[Ints, Ints, Ints]:
    """The tiles, order and masks of one part. Both sets ascend. A tile has up to `length` strips,
    and either all of them have masks or none has."""
    order = _padded(left)
    offset = 0 if right is None else len(order)
    if right is not None:
        order = np.r_[order, _padded(right)]
    strips, blocks = (len(order) - offset) // STRIP, np.arange(-(-len(left) // BLOCK))
    # A key stands for a block and a strip, or for the end of a block's strips.
    stride = strips + 1
    i, j, bits = _masked_pairs(left, right, exclusions)
    masked, which = np.unique(i // BLOCK * stride + j // STRIP, return_inverse=True)
    masks = np.zeros(STRIP * len(masked), np.int64)
    np.bitwise_or.at(masks, STRIP * which + j % STRIP, bits)

    first = blocks * BLOCK // STRIP * (right is None)
    block, rank = _spread(-(-(strips - first) // length))
    regular = block * stride + first[block] + rank * length
    changes = np.setxor1d(masked, masked + 1)
    cuts = np.unique(np.r_[regular, changes, blocks * stride + strips])
    starts = cuts[:-1] % stride < strips
    begin, end = cuts[:-1][starts], cuts[1:][starts]
    first_mask = np.where(np.isin(begin, masked), STRIP * np.searchsorted(masked, begin), -1)
    runs = (offset + STRIP * (key % stride) for key in (begin, end))
    return np.column_stack([begin // stride * BLOCK, *runs, first_mask]), order, masks
