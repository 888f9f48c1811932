"""What the whole sum is taken of, and with which settings. All is in working units."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import mlx.core as mx

from .._laws import Law
from .._reciprocal import ReciprocalSum

# Up to this many atoms in a mean structure, a sum over wave vectors is quicker than a mesh.
FEW_ATOMS = 600


class Coordinates(NamedTuple):
    """What the energy depends on. Also a change of those, or a gradient by them."""

    positions: mx.array  # (atoms, 3)
    charges: mx.array  # (atoms,)
    boxes: mx.array  # (structures, 3, 3), zeros for open space


class Structures(NamedTuple):
    positions: mx.array
    charges: mx.array
    boxes: mx.array
    batch: mx.array  # (atoms,) int32, the structure of each
    exclusions: mx.array | None = None  # (m, 2) int32
    # (m, 2) int32, or (m, 5) with shifts, for plain MLX where it cannot search. An index that is
    # out of range marks a list that is unfit.
    pairs: mx.array | None = None

    @property
    def coordinates(self) -> Coordinates:
        return Coordinates(self.positions, self.charges, self.boxes)

    def at(self, coordinates: Sequence[mx.array]) -> "Structures":
        return self._replace(**Coordinates(*coordinates)._asdict())

    def constant(self) -> "Structures":
        return self.at([mx.stop_gradient(array) for array in self.coordinates])


class Found(NamedTuple):
    energies: mx.array  # (structures,)
    gradient: Coordinates  # or its change, if a direction was given
    shares: dict[str, mx.array]  # (atoms,) for each term, in any order: if they were asked for


@dataclass(frozen=True)
class Interaction:
    alpha: float
    cutoff: float
    prefactor: float
    law: Law


@dataclass(frozen=True)
class Settings(Interaction):
    slab: bool
    waves: Callable[[Structures], ReciprocalSum]  # the one that serves their boxes
    # If not zero, small structures may take all wave vectors up to this length, without 2 pi.
    reach: float = 0.0

    def by_wave_vectors(self, s: Structures) -> bool:
        return self.reach > 0 and len(s.positions) <= FEW_ATOMS * len(s.boxes)


def end_to_end(array: mx.array, axis: int | None, copies: int) -> mx.array:
    """The copies along `axis`, or as many of the whole, joined along the first axis."""
    return _stacked(array, axis, copies).flatten(0, 1)


def joined(s: Structures, axes: Sequence[int | None], copies: int) -> Structures:
    """Copies of a batch as one batch. `axes` has, for each field, the axis that counts them."""
    x, q, boxes = (end_to_end(a, k, copies) for a, k in zip(s.coordinates, axes, strict=False))
    atoms, structures = len(x) // copies, len(boxes) // copies

    def renumbered(indices: mx.array, count: int) -> mx.array:
        """An index that is out of range stays so, and still tells which copy is at fault."""
        first = count * mx.arange(copies).reshape(copies, *[1] * (indices.ndim - 1))
        return mx.where((indices >= 0) & (indices < count), indices + first, -1 - first).flatten(
            0, 1
        )

    def listed(rows: mx.array | None, axis: int | None) -> mx.array | None:
        if rows is None:
            return None
        rows = _stacked(rows, axis, copies)
        return mx.concatenate([renumbered(rows[:, :, :2], atoms), rows[:, :, 2:].flatten(0, 1)], 1)

    batch = renumbered(_stacked(s.batch, axes[3], copies), structures)
    return Structures(x, q, boxes, batch, listed(s.exclusions, axes[4]), listed(s.pairs, axes[5]))


def _stacked(array: mx.array, axis: int | None, copies: int) -> mx.array:
    if axis is None:
        return mx.broadcast_to(array, (copies, *array.shape))
    return mx.moveaxis(array, axis, 0)
