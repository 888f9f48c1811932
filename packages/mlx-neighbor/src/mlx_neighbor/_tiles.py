"""Pairs as masked 4x4 tiles, between groups of four nearby atoms."""

from typing import NamedTuple

import mlx.core as mx
import numpy as np

from . import _simt
from ._given import Values
from ._grid import bin_atoms, spans_of
from ._lattice import Floats, Ints
from ._pairs import Pairs, room_for
from ._separations import Searched, lengths, masked, separations
from ._structure import Structure
from ._transfer import upload

GROUP = 4


class Tiles(NamedTuple):
    """Pairs in 4x4 tiles between groups of four nearby atoms, in arrays of fixed shape.

    Tile t pairs atom a of group `left[t]` with atom b of group `right[t]` if `mask[t, a, b]`. What
    is masked out behaves like the padding of `PaddedPairs`.

    Attributes:
        atoms: (groups, 4) int32, each group's atoms. A group of fewer is filled up with atom 0.
        images: (groups, 4, 3) int32, the box vectors that bring each atom to its group.
        left: (tiles,) int32, the first group of each tile.
        right: (tiles,) int32, the second.
        shifts: (tiles, 3) int32, the periodic image of the second, in box vectors.
        mask: (tiles, 4, 4) bool, true for a pair that is listed.
        far: A float32 scalar: the distance of padding, which is beyond the cutoff.
        searched: An empty array, whose shape records the numbers of atoms and boxes searched.
    """

    atoms: mx.array
    images: mx.array
    left: mx.array
    right: mx.array
    shifts: mx.array
    mask: mx.array
    far: mx.array
    searched: mx.array | None = None

    @property
    def i(self) -> mx.array:
        """(tiles, 4, 1) int32: the first atom of each pair."""
        return self.atoms[self.left][:, :, None]

    @property
    def j(self) -> mx.array:
        """(tiles, 1, 4) int32: the second atom of each pair."""
        return self.atoms[self.right][:, None, :]

    @property
    def pair_shifts(self) -> mx.array:
        """(tiles, 4, 4, 3): the shifts that go with `i` and `j`."""
        moved = self.images[self.right] + self.shifts[:, None]
        return moved[:, None] - self.images[self.left][:, :, None]

    def vectors(self, positions: Values, box: Values, batch: Values = None) -> mx.array:
        """The vector from atom `i` to atom `j` of each pair, in plain MLX.

        Args:
            positions: (atoms, 3), of the atoms that were searched. They may have moved.
            box: Three lengths, (3, 3) row vectors or (systems, 3, 3), in the same unit. None is
                open space.
            batch: (atoms,), the system of each atom, if there are several boxes.

        Returns:
            (tiles, 4, 4, 3), in the unit of `positions`.
        """
        searched = Searched.from_array(self.searched)
        vectors = separations(self.i, self.j, self.pair_shifts, searched, positions, box, batch)
        return masked(vectors, self.mask, self.far)

    def distances(self, positions: Values, box: Values, batch: Values = None) -> mx.array:
        """The length of each of `vectors`. Where two atoms coincide, its gradient is zero.

        Args:
            positions: (atoms, 3), of the atoms that were searched. They may have moved.
            box: Three lengths, (3, 3) row vectors or (systems, 3, 3), in the same unit. None is
                open space.
            batch: (atoms,), the system of each atom, if there are several boxes.

        Returns:
            (tiles, 4, 4), in the unit of `positions`.
        """
        return lengths(self.vectors(positions, box, batch))


def tiles_of(pairs: Pairs, structure: Structure, reach: float, half: bool, capacity: int) -> Tiles:
    """At least `capacity` tiles, whose masks hold exactly `pairs`, which are within `reach`."""
    lattice = structure.lattice
    bins = bin_atoms(structure, reach)
    sizes = np.diff(bins.starts)
    within = _compact_order(bins.local, sizes)
    order, images = bins.atoms[within], bins.images[:, within]
    spare = -sizes % GROUP
    slots = np.arange(len(order)) + np.repeat(np.cumsum(spare) - spare, sizes)
    groups = (len(order) + int(spare.sum())) // GROUP
    members = np.zeros((groups * GROUP, 4))
    members[slots] = np.column_stack([order, images.T])

    inverse_steps = np.rint(np.linalg.inv(lattice.steps + np.eye(3) * ~lattice.periodic[:, None]))
    slot_of, system_of, to_reduced, table = upload(
        slots[np.argsort(order)], structure.system, inverse_steps.astype(int), members.astype(int)
    )
    a, b = slot_of[pairs.i], slot_of[pairs.j]
    between = pairs.shifts - table[:, 1:][b] + table[:, 1:][a]
    if half:  # from lower groups to higher, which fills the tiles
        between = mx.where((a > b)[:, None], -between, between)
        a, b = mx.minimum(a, b), mx.maximum(a, b)

    # In the reduced cell, shifts between groups are short enough to be part of a sort key.
    keys = (a // GROUP).astype(mx.int64) * groups + b // GROUP
    to_reduced = to_reduced if len(to_reduced) == 1 else to_reduced[system_of[pairs.i]]
    for axis, span in enumerate(spans_of(lattice, reach).max(axis=0).astype(int).tolist()):
        keys = keys * (2 * span + 3) + (between * to_reduced[..., axis]).sum(axis=1)

    count = len(keys)
    by_key = mx.argsort(keys) if count else mx.zeros(0, mx.uint32)
    fresh = (keys[by_key] != mx.roll(keys[by_key], 1)) | (mx.arange(count) == 0)
    needed = int(_simt.to_host(fresh.sum()))
    capacity = room_for(max(needed, 1), capacity) if groups else 0
    left = right = mx.arange(capacity) % max(groups, 1)
    shifts, mask = mx.zeros((capacity, 3), mx.int32), mx.zeros((capacity, GROUP, GROUP), mx.bool_)
    if count:
        tile = mx.cumsum(fresh.astype(mx.int32)) - 1
        mask[tile, a[by_key] % GROUP, b[by_key] % GROUP] = True
        sample = mx.zeros(needed, mx.uint32).at[tile].maximum(by_key)
        left, right = (mx.concatenate([s[sample] // GROUP, left[needed:]]) for s in (a, b))
        shifts[:needed] = between[sample]
    table = table.reshape(groups, GROUP, 4)
    far, searched = mx.array(2 * reach, mx.float32), Searched.of(structure, half).as_array()
    return Tiles(table[..., 0], table[..., 1:], left, right, shifts, mask, far, searched)


def _compact_order(points: Floats, sizes: Ints) -> Ints:
    """An order of the (3, n) points within cells of these `sizes`, in which each four are close.

    Sort-tile-recursive packing: Leutenegger, Lopez and Edgington, ICDE 1997.
    """
    cell = np.repeat(np.arange(len(sizes)), sizes)
    start = (np.cumsum(sizes) - sizes)[cell]
    rank, groups = np.arange(len(cell)) - start, -(-sizes[cell] // GROUP)
    cuts = np.rint(np.cbrt(groups)).astype(np.int64)
    column = -(-groups // cuts**2) * GROUP
    order = np.lexsort((points[0], cell))
    for axis, atoms in (1, column * cuts), (2, column):
        order = order[np.lexsort((points[axis, order], start + rank // atoms))]
    return order
