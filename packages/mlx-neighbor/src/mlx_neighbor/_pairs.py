"""Lists of pairs, exact or padded to a fixed shape."""

import operator
from typing import NamedTuple

import mlx.core as mx

from ._separations import Searched, lengths, masked, separations
from ._structure import Values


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

    Attributes:
        i: int32, the first atom of each pair: (capacity,), or (atoms, k) from `find_nearest`.
        j: int32, shaped like `i`: the second.
        shifts: int32, with a last axis of three: the periodic image of atom `j`, in box vectors.
        mask: bool, shaped like `i`: false in padding.
        far: A float32 scalar: the distance of padding, which is beyond the cutoff.
        searched: An empty array, whose shape records the numbers of atoms and boxes searched.
    """

    i: mx.array
    j: mx.array
    shifts: mx.array
    mask: mx.array
    far: mx.array
    searched: mx.array | None = None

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
        return masked(vectors, self.mask, self.far)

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
        return lengths(self.vectors(positions, box, batch))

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
            mask=mx.pad(self.mask, (0, extra)),
        )


def with_searched(pairs: Pairs, searched: Searched) -> Pairs:
    """Pairs that were just found, now knowing what they were found in."""
    vars(pairs)["_searched"] = searched
    return pairs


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
