"""Structures of differing size as one batch, whose shapes come from a few sizes."""

from collections.abc import Sequence
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from ._given import Values, check_box, check_positions, is_flags
from ._pairs import padded_size
from ._simt.arguments import as_array
from ._transfer import download, upload


class Structures(NamedTuple):
    """The atoms of several structures one after another, and then padding.

    Attributes:
        positions: (atoms, 3), which are zero in padding.
        box: (systems, 3, 3) row vectors. A structure that has no box gets the unit matrix.
        periodic: (systems, 3) bool.
        batch: (atoms,) int32, the system of each atom. Padding is in the last.
        mask: (atoms,) bool, false in padding.
    """

    positions: mx.array
    box: mx.array
    periodic: mx.array
    batch: mx.array
    mask: mx.array

    def join(self, values: Sequence[Values]) -> mx.array:
        """Values for each atom, such as species or forces, laid out as `positions` are.

        Args:
            values: For each structure, an array whose first axis is its atoms.

        Returns:
            (atoms, further axes), with zeros in padding. NumPy's numbers become float32 or int32.
        """
        arrays = [as_array("values", each) for each in values]
        sizes = np.bincount(download(self.batch)[download(self.mask) > 0], minlength=len(self.box))
        if [each.shape[:1] for each in arrays] != [(size,) for size in sizes]:
            raise ValueError(
                "values must hold an array for each structure, with a row for each atom"
            )
        return _joined(arrays, len(self.mask))

    def sum(self, values: mx.array) -> mx.array:
        """Each structure's total of a value for each atom, such as an energy, without the padding.

        Args:
            values: (atoms, further axes).

        Returns:
            (systems, further axes).
        """
        if values.shape[:1] != self.mask.shape:
            raise ValueError(f"values must have {len(self.mask)} rows, not shape {values.shape}")
        real = mx.where(self.mask.reshape(-1, *[1] * (values.ndim - 1)), values, 0)
        return mx.zeros((len(self.box), *values.shape[1:]), real.dtype).at[self.batch].add(real)


def join_structures(
    positions: Sequence[Values], boxes: Sequence[Values] | None = None, periodic: Values = True
) -> Structures:
    """One batch of these structures, with its atoms padded to their `padded_size`.

    Args:
        positions: For each structure, (atoms, 3).
        boxes: For each, three lengths, (3, 3) row vectors, or None for open space.
        periodic: One flag, one for each box vector, or (systems, 3).

    Returns:
        Arrays to search, with `batch` and `mask`, and to pass into a compiled function.
    """
    parts = [as_array("positions", each) for each in positions]
    boxes = [None] * len(parts) if boxes is None else list(boxes)
    if not 0 < len(parts) == len(boxes):
        raise ValueError(f"there are {len(parts)} structures and {len(boxes)} boxes")
    for part in parts:
        check_positions(part)
    flags = download(periodic, "periodic")
    if not is_flags(flags, or_integers=True) or flags.shape not in ((), (3,), (len(parts), 3)):
        raise ValueError(f"periodic must be one flag, three, or three a system, not {periodic}")
    flags = (flags != 0) & np.array([[box is not None] * 3 for box in boxes])

    sizes = [len(part) for part in parts]
    atoms = padded_size(sum(sizes))
    batch = np.repeat([*range(len(parts)), len(parts) - 1], [*sizes, atoms - sum(sizes)])
    systems, real, axes = upload(batch, np.arange(atoms) < sum(sizes), flags)
    box = _joined([_matrix(box)[None] for box in boxes], len(parts))
    joined = _joined(parts, atoms)
    return Structures(
        joined.astype(mx.float32), box.astype(mx.float32), axes > 0, systems, real > 0
    )


def _matrix(box: Values) -> Values:
    box = np.eye(3) if box is None else as_array("box", box)
    check_box(box)
    if box.ndim == 3:
        raise ValueError(f"a structure's box must have shape (3,) or (3, 3), not {box.shape}")
    return box if box.ndim == 2 else mx.diag(box) if isinstance(box, mx.array) else np.diag(box)


def _joined(arrays: list[Values], rows: int) -> mx.array:
    """In MLX if any array is, which keeps its derivatives."""
    padding = [(0, rows - sum(map(len, arrays))), *[(0, 0)] * (arrays[0].ndim - 1)]
    if any(isinstance(each, mx.array) for each in arrays):
        return mx.pad(mx.concatenate([mx.array(each) for each in arrays]), padding)
    whole = np.pad(np.concatenate(arrays), padding)
    (joined,) = upload(whole)
    return joined > 0 if whole.dtype == bool else joined
