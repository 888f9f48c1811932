"""Lists of pairs, exact or padded to a fixed shape."""

import operator
from typing import NamedTuple

import mlx.core as mx

from ._separations import Searched, lengths, masked, separations
from ._structure import Values


class _PairFields(NamedTuple):
    i: mx.array  # (pairs,) int32
    j: mx.array  # (pairs,) int32
    shifts: mx.array  # (pairs, 3) int32


class Pairs(_PairFields):
    """The separation of a pair is `positions[j] - positions[i] + shifts @ box`.

    `i` ascends, and a half list has `i <= j`. The order of an atom's neighbors is unspecified.
    """

    # Known to the result of a search, but not to a tuple that is made from its arrays.
    _searched: Searched | None = None

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"cannot set {name}: pairs do not change")

    def vectors(self, positions: Values, box: Values, batch: Values = None) -> mx.array:
        """The (pairs, 3) separations. A (systems, 3, 3) box needs `batch`."""
        return separations(self.i, self.j, self.shifts, self._searched, positions, box, batch)

    def distances(self, positions: Values, box: Values, batch: Values = None) -> mx.array:
        return lengths(self.vectors(positions, box, batch))


class PaddedPairs(NamedTuple):
    """Pairs in arrays of fixed shape, to pass into a compiled function. `mask` is false in padding.

    Padding names atoms that exist. Its vector is `(far, 0, 0)`, out of range and of zero gradient.
    """

    i: mx.array  # int32
    j: mx.array  # int32, shaped like i
    shifts: mx.array  # int32, with a last axis of three
    mask: mx.array  # bool, shaped like i
    far: mx.array  # float32 scalar
    searched: mx.array | None = None  # empty: its shape has the numbers of atoms and boxes

    def vectors(self, positions: Values, box: Values, batch: Values = None) -> mx.array:
        """The separations, along a last axis of three. A (systems, 3, 3) box needs `batch`."""
        searched = Searched.from_array(self.searched)
        vectors = separations(self.i, self.j, self.shifts, searched, positions, box, batch)
        return masked(vectors, self.mask, self.far)

    def distances(self, positions: Values, box: Values, batch: Values = None) -> mx.array:
        return lengths(self.vectors(positions, box, batch))

    def padded_to(self, capacity: int) -> "PaddedPairs":
        """The same pairs with more padding, so that several lists can be stacked. Lazy.

        Args:
            capacity: The length of the new arrays, which is at least that of these.
        """
        if self.i.ndim != 1:
            raise ValueError("these lists are stacked already: pad each before stacking them")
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
            mask=mx.pad(self.mask, (0, extra)),
        )


def no_pairs() -> Pairs:
    return Pairs(mx.zeros(0, mx.int32), mx.zeros(0, mx.int32), mx.zeros((0, 3), mx.int32))


def room_for(needed: int, capacity: int) -> int:
    """`capacity` if that is enough. Otherwise a size with some to spare, from a coarse series."""
    if needed <= capacity:
        return capacity
    step = 1 << max(needed.bit_length() - 4, 6)
    return (needed + needed // 8) // step * step + step


def padded(pairs: Pairs, searched: Searched, capacity: int, reach: float) -> PaddedPairs:
    mask, far = mx.ones(len(pairs.i), mx.bool_), mx.array(2 * reach, mx.float32)
    exact = PaddedPairs(pairs.i, pairs.j, pairs.shifts, mask, far, searched.as_array())
    return exact.padded_to(capacity)
