"""The separations of listed pairs in plain MLX, which every transform can go through.

MLX does not check an index, so what the caller passes is first compared with what was searched.
"""

from typing import NamedTuple

import mlx.core as mx
import numpy as np

from . import _simt
from ._given import Values, check_box, check_positions, for_each_atom
from ._runs import number
from ._simt.arguments import as_array
from ._structure import Structure
from ._transfer import download, upload


class Searched(NamedTuple):
    """The kind of a list, and the size of what it was made for."""

    half: bool
    atoms: int
    boxes: int  # none in open space, and one if all systems have the same

    @classmethod
    def of(cls, structure: Structure, half: bool = False) -> "Searched":
        return cls(half, structure.atoms, structure.boxes)

    @classmethod
    def from_array(cls, array: mx.array | None) -> "Searched | None":
        return None if array is None else cls(bool(array.shape[-4]), *array.shape[-3:-1])

    def as_array(self) -> mx.array:
        """An empty array of this shape, which is known under `mx.compile` and `mx.vmap` too."""
        return mx.zeros((*map(int, self), 0))


def separations(
    i: mx.array,
    j: mx.array,
    shifts: mx.array,
    searched: Searched | None,
    positions: Values,
    box: Values,
    batch: Values,
) -> mx.array:
    """In float64 on the host if positions and box are both there, as rounding them loses digits."""
    positions, box = as_array("positions", positions), None if box is None else as_array("box", box)
    _check(positions, box, searched)
    on_host = not isinstance(positions, mx.array) and not isinstance(box, mx.array)
    positions, box = (_floats(values, on_host) for values in (positions, box))
    left, right, steps = (download(a) if on_host else a for a in (i, j, shifts))

    if searched is None:
        vectors = _rows(positions, right, "positions") - _rows(positions, left, "positions")
    else:
        vectors = positions[right] - positions[left]
    if box is not None and box.ndim == 3:
        box = _box_of_each_pair(box, batch, left, len(positions))
    if box is not None and box.ndim == 1:
        vectors = vectors + steps * box
    elif box is not None:
        for axis in range(3):
            vectors = vectors + steps[..., axis, None] * box[..., axis, :]
    result: mx.array = upload(vectors)[0] if on_host else vectors
    return result


def masked(vectors: mx.array, mask: mx.array, far: mx.array) -> mx.array:
    return mx.where(mask[..., None], vectors, far * (mx.arange(3) == 0))


def lengths(vectors: mx.array) -> mx.array:
    """Along the last axis. Where two atoms coincide the gradient is zero, and not NaN."""
    squares = (vectors * vectors).sum(axis=-1)
    return mx.where(squares == 0, 0, mx.sqrt(mx.where(squares == 0, 1, squares)))


def _check(positions: Values, box: Values, searched: Searched | None) -> None:
    check_positions(positions)
    if box is not None:
        check_box(box)
    if searched is None:
        return
    if len(positions) != searched.atoms:
        raise ValueError(
            f"positions has {len(positions)} atoms, but these pairs are of {searched.atoms}"
        )
    if box is None and searched.boxes:
        raise ValueError("these pairs are of a periodic system, so they need its box")
    if searched.boxes > 1 and box.shape != (searched.boxes, 3, 3):
        raise ValueError(f"these pairs need {searched.boxes} boxes, not one of shape {box.shape}")


def _floats(values: Values, on_host: bool) -> Values:
    if isinstance(values, np.ndarray):
        return values.astype(np.float64) if on_host else mx.array(values.astype(np.float32))
    if values is None or mx.issubdtype(values.dtype, mx.floating):
        return values
    return values.astype(mx.float32)


def _box_of_each_pair(boxes: Values, batch: Values, left: Values, atoms: int) -> Values:
    if batch is None:
        if len(boxes) != 1:
            raise ValueError(f"{len(boxes)} boxes need batch, the system of each atom")
        return boxes[0]
    batch = for_each_atom("batch", batch, atoms, "iu")
    by_atom = _rows(boxes, batch if atoms else np.zeros(0, int), "box")
    return by_atom[left if isinstance(left, np.ndarray) else mx.clip(left, 0, number(atoms - 1))]


def _rows(values: Values, index: Values, name: str) -> Values:
    """`values[index]`. A row that does not exist raises, or is NaN if `index` has no values yet."""
    try:
        known = download(index)
    except ValueError:
        if not _simt.in_transform():
            raise
        nearest = mx.clip(index, 0, number(len(values) - 1))
        exists = (nearest == index).reshape(*index.shape, *[1] * (values.ndim - 1))
        return mx.where(exists, values[nearest], mx.nan)
    missing = known[(known < 0) | (known >= len(values))]
    if missing.size:
        raise ValueError(f"{name} has {len(values)} rows, but these pairs need row {missing[0]}")
    return values[mx.array(index) if isinstance(values, mx.array) else known]
