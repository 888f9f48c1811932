"""Two pairs of one atom, for terms that depend on an angle. All is plain MLX."""

from typing import NamedTuple

import mlx.core as mx

from . import _simt
from ._given import Values, checked_count, have_values, is_flags
from ._limits import MAX_PAIRS
from ._pairs import PaddedPairs, Pairs, check_complete, completeness, padded_size, searched_of
from ._runs import chosen, expanded, number
from ._separations import lengths
from ._simt.arguments import as_array


class Triplets(NamedTuple):
    """Angles j-i-k, each between two entries of a list of pairs that start at the same atom.

    If a fixed capacity was too small, or the list of pairs had failed, there are no triplets, the
    mask is all true, and `sides` and `cosines` are NaN.

    Attributes:
        i: (triplets,) int32, the atom at the apex, in ascending order before any padding.
        j: (triplets,) int32, the atom at the end of the first side.
        k: (triplets,) int32, that of the second. It may be another image of `j`, or of `i`.
        first: (triplets,) int32, the place of the pair i-j in the flattened list.
        second: (triplets,) int32, that of i-k.
        mask: (triplets,) bool, false in padding.
        needed: An int32 scalar: the capacity that they take, or -1 if the pairs had failed.
        complete: A float32 scalar: one, or NaN if they have failed.
        pairs: An empty array, whose shape records that of the list of pairs.
    """

    i: mx.array
    j: mx.array
    k: mx.array
    first: mx.array
    second: mx.array
    mask: mx.array
    needed: mx.array
    complete: mx.array
    pairs: mx.array

    def sides(self, values: mx.array) -> tuple[mx.array, mx.array]:
        """What each triplet's first and second pair have of `values`, and zeros in padding.

        Args:
            values: For each pair, shaped like the list's `i`, with any further axes.

        Returns:
            Two arrays of (triplets, further axes).
        """
        shape = self.pairs.shape[:-1]
        if values.shape[: len(shape)] != shape:
            raise ValueError(f"values must start with the pairs' shape {shape}, not {values.shape}")
        values = values.flatten(0, len(shape) - 1)
        if len(self.i) == 0:
            return values[:0], values[:0]
        mask = self.mask.reshape(-1, *[1] * (values.ndim - 1))
        is_float = mx.issubdtype(values.dtype, mx.floating)
        scale = self.complete.astype(values.dtype) if is_float else 1
        first, second = (mx.where(mask, values[at], 0) * scale for at in (self.first, self.second))
        return first, second

    def cosines(self, vectors: mx.array) -> mx.array:
        """The cosine of each angle. It is zero in padding, and where two atoms coincide.

        Args:
            vectors: The `vectors` of the list of pairs.

        Returns:
            (triplets,), with derivatives of any order.
        """
        length = lengths(vectors)[..., None]
        first, second = self.sides(
            mx.where(length == 0, 0, vectors / mx.where(length == 0, 1, length))
        )
        return (first * second).sum(axis=-1)

    def check(self) -> "Triplets":
        """Raise a ValueError that says why, if these or any in their stack have failed. It waits.

        Returns:
            The triplets themselves.
        """
        check_complete("triplets", self.complete, self.needed, self.i.shape[-1])
        return self


def find_triplets(
    pairs: Pairs | PaddedPairs,
    keep: Values = None,
    half: bool = True,
    *,
    capacity: int | None = None,
) -> Triplets:
    """Every two pairs that start at the same atom.

    Args:
        pairs: A full list, from `find_pairs`, `find_padded`, `find_nearest` or a `NeighborList`.
        keep: Flags shaped like `pairs.i`: the pairs to use, such as those within a shorter cutoff.
        half: Whether to list each angle once, and not also with its sides swapped.
        capacity: The length of the arrays. With it nothing is read, so that this runs under
            `mx.compile` and `mx.vmap`. None reads the number of triplets, and takes its
            `padded_size` if the pairs are padded.

    Returns:
        The triplets, sorted by their apex.
    """
    searched = searched_of(pairs)
    if searched.half:
        raise ValueError("triplets need a full list of pairs: search with half=False")
    capacity = capacity if capacity is None else checked_count("capacity", capacity, MAX_PAIRS)
    is_padded, i = isinstance(pairs, PaddedPairs), pairs.i.flatten()
    real, failed = mx.ones(pairs.i.shape, mx.bool_), mx.array(False)
    if isinstance(pairs, PaddedPairs):
        real, failed = pairs.mask, mx.isnan(pairs.far)
    if keep is not None:
        keep = as_array("keep", keep)
        if keep.shape != real.shape or not is_flags(keep):
            raise ValueError(
                f"keep must be flags of shape {real.shape}, not {keep.dtype} {keep.shape}"
            )
        real = mx.logical_and(real, mx.stop_gradient(mx.array(keep)))
    shape = mx.zeros((*pairs.i.shape, 0))
    if len(i) == 0:
        if capacity is not None:
            raise ValueError("triplets of an empty list cannot be padded: use find_padded")
        return Triplets(i, i, i, i, i, i < 0, mx.array(0), mx.array(1.0), shape)

    # The pairs that are used, side by side, and for each how many others it makes an angle with.
    used, exists = chosen(mx.logical_and(real.flatten(), ~failed), len(i))
    apex = i[used]
    counts = mx.zeros(searched.atoms, mx.int32).at[apex].add(exists.astype(mx.int32))
    starts = mx.cumsum(counts, inclusive=False)[apex]
    rank = mx.arange(len(i)) - starts
    sizes = ((counts[apex] - 1 - rank * bool(half)) * exists).astype(mx.int64)
    needed = mx.where(failed, -1, mx.minimum(sizes.sum(), 2**31 - 1)).astype(mx.int32)
    if capacity is None:
        capacity = _counted(pairs, needed)
        capacity = padded_size(capacity) if is_padded else capacity

    own, other, listed = expanded(sizes, capacity)
    other = other.astype(mx.int32)
    other = starts[own] + (other + rank[own] + 1 if half else other + (other >= rank[own]))
    complete, mask = completeness(needed, capacity)
    listed = mx.logical_and(listed, complete == 1)
    # Spread over the pairs, padding does not queue up at one address when gradients are summed.
    spare = mx.arange(capacity) % number(len(i))
    first, second = (mx.where(listed, used[at * listed], spare) for at in (own, other))
    j = pairs.j.flatten()
    return Triplets(i[first], j[first], j[second], first, second, mask, needed, complete, shape)


def _counted(pairs: Pairs | PaddedPairs, needed: mx.array) -> int:
    if not have_values(needed):
        raise ValueError("under mx.compile and mx.vmap, find_triplets needs a capacity")
    count = int(_simt.to_host(needed))
    if count < 0 and isinstance(pairs, PaddedPairs):
        pairs.check()
    if count > MAX_PAIRS:
        raise ValueError(f"these pairs give {count:,} triplets or more; the limit is {MAX_PAIRS:,}")
    return count
