"""Lists of pairs, exact or padded to a fixed shape."""

import operator
from typing import NamedTuple

import mlx.core as mx

from . import _simt
from ._given import Values
from ._limits import MAX_PAIRS
from ._runs import number
from ._separations import Searched, lengths, masked, separations

# Up to this size, padding is to a power of two: a short list's cost hardly depends on its length.
SMALL = 1 << 16


class _PairFields(NamedTuple):
    i: mx.array
    j: mx.array
    shifts: mx.array


class Pairs(_PairFields):
    """Pairs of atoms, whose separations are `positions[j] - positions[i] + shifts @ box`.

    The order of an atom's neighbors is unspecified.

    Attributes:
        i: (pairs,) int32, the first atom of each pair, in ascending order.
        j: (pairs,) int32, the second. A half list has `i <= j`.
        shifts: (pairs, 3) int32, the periodic image of atom `j`, in box vectors.
    """

    # Known to the result of a search, but not to a tuple that is made from its arrays.
    _searched: Searched | None = None

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"cannot set {name}: pairs do not change")

    def vectors(self, positions: Values, box: Values, batch: Values = None) -> mx.array:
        """The vector from atom `i` to atom `j` of each pair, in plain MLX.

        Args:
            positions: (atoms, 3), of the atoms that were searched. They may have moved.
            box: Three lengths, (3, 3) row vectors or (systems, 3, 3), in the same unit. None is
                open space.
            batch: (atoms,), the system of each atom, if there are several boxes.

        Returns:
            (pairs, 3), in the unit of `positions`.
        """
        return separations(self.i, self.j, self.shifts, self._searched, positions, box, batch)

    def distances(self, positions: Values, box: Values, batch: Values = None) -> mx.array:
        """The length of each of `vectors`. Where two atoms coincide, its gradient is zero.

        Args:
            positions: (atoms, 3), of the atoms that were searched. They may have moved.
            box: Three lengths, (3, 3) row vectors or (systems, 3, 3), in the same unit. None is
                open space.
            batch: (atoms,), the system of each atom, if there are several boxes.

        Returns:
            (pairs,), in the unit of `positions`.
        """
        return lengths(self.vectors(positions, box, batch))


class PaddedPairs(NamedTuple):
    """Pairs in arrays of fixed shape, to pass into a compiled function.

    Padding names atoms that exist. Its vector is `(far, 0, 0)`, out of range and of zero gradient.

    A search with a fixed capacity may fail, where it cannot raise. Such a list never holds some of
    the pairs: it holds none. Its mask is all true, and `far`, its vectors and their gradients are
    NaN. Half of its distances are NaN and the others -inf, so that `r < cutoff` does not hide it.

    Attributes:
        i: int32, the first atom of each pair: (capacity,), or (atoms, k) from `find_nearest`.
        j: int32, shaped like `i`: the second.
        shifts: int32, with a last axis of three: the periodic image of atom `j`, in box vectors.
        mask: bool, shaped like `i`: false in padding.
        far: A float32 scalar: the distance of padding, which is beyond the cutoff.
        searched: An empty array, whose shape records the numbers of atoms and boxes searched.
        needed: An int32 scalar: the capacity that these pairs take, whether they had it or not. It
            is -1 if positions, box, batch or species were not usable.
    """

    i: mx.array
    j: mx.array
    shifts: mx.array
    mask: mx.array
    far: mx.array
    searched: mx.array | None = None
    needed: mx.array | None = None

    def vectors(self, positions: Values, box: Values, batch: Values = None) -> mx.array:
        """The vector from atom `i` to atom `j` of each pair, in plain MLX.

        Args:
            positions: (atoms, 3), of the atoms that were searched. They may have moved.
            box: Three lengths, (3, 3) row vectors or (systems, 3, 3), in the same unit. None is
                open space.
            batch: (atoms,), the system of each atom, if there are several boxes.

        Returns:
            Shaped like `shifts`, in the unit of `positions`.
        """
        searched = Searched.from_array(self.searched)
        vectors = separations(self.i, self.j, self.shifts, searched, positions, box, batch)
        return masked(vectors, self.mask, self.far) * (1 + 0 * self.far).astype(vectors.dtype)

    def distances(self, positions: Values, box: Values, batch: Values = None) -> mx.array:
        """The length of each of `vectors`. Where two atoms coincide, its gradient is zero.

        Args:
            positions: (atoms, 3), of the atoms that were searched. They may have moved.
            box: Three lengths, (3, 3) row vectors or (systems, 3, 3), in the same unit. None is
                open space.
            batch: (atoms,), the system of each atom, if there are several boxes.

        Returns:
            Shaped like `i`, in the unit of `positions`.
        """
        distances = lengths(self.vectors(positions, box, batch))
        return mx.where(mx.logical_and(mx.isnan(self.far), self.i % 2 == 0), -mx.inf, distances)

    def check(self) -> "PaddedPairs":
        """Raise a ValueError that says why, if this list or one in its stack has failed. It waits.

        Returns:
            The list itself.
        """
        check_complete("pairs", self.far, self.needed, self.i.shape[-1])
        return self

    def padded_to(self, capacity: int) -> "PaddedPairs":
        """The same pairs with more padding, so that several lists can be stacked. Lazy.

        Args:
            capacity: The length of the new arrays, which is at least that of these.

        Returns:
            A list of that length, which starts with this one.
        """
        if self.i.ndim != 1:
            raise ValueError(f"only a flat list can be padded, not one of shape {self.i.shape}")
        extra = operator.index(capacity) - len(self.i)
        if extra < 0:
            raise ValueError(f"capacity must be at least {len(self.i)}, not {capacity}")
        if extra == 0:
            return self
        searched = Searched.from_array(self.searched)
        atoms = 1 if searched is None else searched.atoms
        if atoms == 0:
            raise ValueError("a list of no atoms cannot be padded, as padding names atoms")
        # Spread over the atoms, padding does not queue up at one address when gradients are summed.
        spare = mx.arange(extra) % atoms
        return self._replace(
            i=mx.concatenate([self.i, spare]),
            j=mx.concatenate([self.j, spare]),
            shifts=mx.pad(self.shifts, [(0, extra), (0, 0)]),
            mask=mx.logical_or(mx.pad(self.mask, (0, extra)), mx.isnan(self.far)),
        )


def with_searched(pairs: Pairs, searched: Searched) -> Pairs:
    """Pairs that were just found, now knowing what they were found in."""
    vars(pairs)["_searched"] = searched
    return pairs


def searched_of(pairs: Pairs | PaddedPairs) -> Searched:
    """What a list was found in. One that does not know is refused."""
    searched = None
    if isinstance(pairs, PaddedPairs):
        searched = Searched.from_array(pairs.searched)
    elif isinstance(pairs, Pairs):
        searched = vars(pairs).get("_searched")
    if searched is None:
        raise ValueError(
            "pairs must be the result of a search. Into mx.compile and mx.vmap, pass padded ones"
        )
    return searched


def no_pairs() -> Pairs:
    return Pairs(mx.zeros(0, mx.int32), mx.zeros(0, mx.int32), mx.zeros((0, 3), mx.int32))


def padded_size(count: int) -> int:
    """The least of a few standard sizes that holds `count`, so that few shapes are ever compiled.

    They are the powers of two from 64 to 65,536, and beyond that four for each doubling.

    Args:
        count: A number of pairs, triplets or atoms.
    """
    count = operator.index(count)
    if count < 0:
        raise ValueError(f"count must not be negative, as {count} is: did the search fail?")
    bits = max(count - 1, 63).bit_length()
    step = 1 << (bits if count <= SMALL else bits - 3)
    return max(-(-count // step) * step, step)


def room_for(needed: int, capacity: int) -> int:
    """`capacity` if that is enough. Otherwise a standard size with some to spare."""
    if 0 < needed <= capacity:
        return capacity
    return max(min(padded_size(needed + needed // 16), MAX_PAIRS), capacity)


def completeness(needed: mx.array, capacity: int) -> tuple[mx.array, mx.array]:
    """A scalar that is one if a list is complete and NaN if not, and the list's mask."""
    failed = mx.logical_or(needed < 0, needed > number(capacity))
    return mx.where(failed, mx.nan, 1.0), mx.logical_or(mx.arange(capacity) < needed, failed)


def check_complete(what: str, marker: mx.array, needed: mx.array | None, capacity: int) -> None:
    """`marker` is NaN for a list that has failed."""
    if needed is None or not _simt.to_host(mx.isnan(marker).any()):
        return
    counts = _simt.to_host(needed)
    if counts.min() < 0:
        raise ValueError(
            f"these {what} are of a search that failed. Without a capacity, it names the cause"
        )
    raise ValueError(f"these {what} need a capacity of {counts.max():,}, and had {capacity:,}")


def padded(
    i: mx.array, j: mx.array, shifts: mx.array, needed: mx.array, searched: Searched, reach: float
) -> PaddedPairs:
    """From arrays that hold `needed` pairs and then padding, or only padding if they do not fit."""
    marker, mask = completeness(needed, len(i))
    far = marker * number(2 * reach, mx.float32)
    return PaddedPairs(i, j, shifts, mask, far, searched.as_array(), needed)
