"""Lists of pairs, and their separations in plain MLX, which `mx.grad` can go through."""

from typing import NamedTuple

import mlx.core as mx
import numpy as np

from ._structure import Values
from ._transfer import download, upload


class Pairs(NamedTuple):
    """The separation of a pair is `positions[j] - positions[i] + shifts @ box`.

    `i` ascends, and a half list has `i <= j`. The order of an atom's neighbors is unspecified.
    """

    i: mx.array  # (pairs,) int32
    j: mx.array  # (pairs,) int32
    shifts: mx.array  # (pairs, 3) int32

    def vectors(self, positions: Values, box: Values, batch: Values = None) -> mx.array:
        """The (pairs, 3) separations. A (systems, 3, 3) box needs `batch`."""
        return separations(self.i, self.j, self.shifts, positions, box, batch)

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

    def vectors(self, positions: Values, box: Values, batch: Values = None) -> mx.array:
        """The separations, along a last axis of three. A (systems, 3, 3) box needs `batch`."""
        vectors = separations(self.i, self.j, self.shifts, positions, box, batch)
        return masked(vectors, self.mask, self.far)

    def distances(self, positions: Values, box: Values, batch: Values = None) -> mx.array:
        return lengths(self.vectors(positions, box, batch))


def no_pairs() -> Pairs:
    return Pairs(mx.zeros(0, mx.int32), mx.zeros(0, mx.int32), mx.zeros((0, 3), mx.int32))


def room_for(needed: int, capacity: int) -> int:
    """`capacity` if that is enough. Otherwise a size with some to spare, from a coarse series."""
    if needed <= capacity:
        return capacity
    step = 1 << max(needed.bit_length() - 4, 6)
    return (needed + needed // 8) // step * step + step


def padded(pairs: Pairs, atoms: int, capacity: int, reach: float) -> PaddedPairs:
    count = len(pairs.i)
    # Spread over the atoms, padding does not queue up at one address when gradients are summed.
    spare = mx.arange(capacity - count) % max(atoms, 1)
    return PaddedPairs(
        mx.concatenate([pairs.i, spare]),
        mx.concatenate([pairs.j, spare]),
        mx.pad(pairs.shifts, [(0, capacity - count), (0, 0)]),
        mx.arange(capacity) < count,
        mx.array(2 * reach, mx.float32),
    )


def separations(
    i: mx.array, j: mx.array, shifts: mx.array, positions: Values, box: Values, batch: Values
) -> mx.array:
    """In float64 on the host if positions and box are both there, as rounding them loses digits."""
    on_host = not isinstance(positions, mx.array) and not isinstance(box, mx.array)
    positions, box = (_floats(values, on_host) for values in (positions, box))
    if positions.ndim != 2 or positions.shape[1] != 3:
        raise ValueError(f"positions must have shape (atoms, 3), not {positions.shape}")
    left, right, steps = (download(a) if on_host else a for a in (i, j, shifts))
    vectors = positions[right] - positions[left]
    if box is None:
        pass
    elif box.shape == (3,):
        vectors = vectors + steps * box
    elif box.shape[-2:] == (3, 3) and box.ndim <= 3:
        if box.ndim == 3 and batch is None and len(box) > 1:
            raise ValueError(f"{len(box)} boxes need batch, the system of each atom")
        if box.ndim == 3:
            box = box[0] if batch is None else box[(download if on_host else mx.array)(batch)[left]]
        for axis in range(3):
            vectors = vectors + steps[..., axis, None] * box[..., axis, :]
    else:
        raise ValueError(f"box must have shape (3,), (3, 3) or (systems, 3, 3), not {box.shape}")
    result: mx.array = upload(vectors)[0] if on_host else vectors
    return result


def masked(vectors: mx.array, mask: mx.array, far: mx.array) -> mx.array:
    return mx.where(mask[..., None], vectors, far * (mx.arange(3) == 0))


def lengths(vectors: mx.array) -> mx.array:
    """Along the last axis. Where two atoms coincide the gradient is zero, and not NaN."""
    squares = (vectors * vectors).sum(axis=-1)
    return mx.where(squares == 0, 0, mx.sqrt(mx.where(squares == 0, 1, squares)))


def _floats(values: Values, on_host: bool) -> Values:
    if values is None or isinstance(values, mx.array):
        return values
    return np.asarray(values, np.float64) if on_host else mx.array(np.asarray(values, np.float32))
