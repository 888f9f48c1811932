"""Periodic cells in the form that suits a search: short vectors, and a basis for the open axes."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]

# Rounding must not change a cell whose tilt is exactly one half.
SHORTER = 1 - 1e-4
# A cell of less volume, relative to the product of its edges, is flat to float32.
FLAT = 1e-7


class Lattice(NamedTuple):
    """For each system, row vectors `cell`. Periodic rows are `steps @ box`, and as short as can be.

    Open rows are unit vectors, at right angles to all others.
    """

    cell: Floats  # (systems, 3, 3)
    inverse: Floats
    steps: Ints  # (systems, 3, 3), zero in open rows
    periodic: Flags  # (systems, 3)
    widths: Floats  # (systems, 3): the distances between opposite faces

    def in_box(self, box: Floats) -> Floats:
        """`cell` for another (systems, 3, 3) box. The open rows stay."""
        return np.where(self.periodic[:, :, None], self.steps @ box, self.cell)


def lattice_of(box: Floats, periodic: Flags) -> Lattice:
    """For (systems, 3, 3) boxes and (systems, 3) flags. The result is shared, so read only."""
    return _lattice(box.tobytes(), periodic.tobytes())


def times(
    vectors: NDArray[np.number],
    matrices: NDArray[np.number],
    system: Ints,
    out: Floats | None = None,
) -> Floats:
    """Each column of the (3, n) `vectors`, as a row, times the matrix of its system."""
    if len(matrices) == 1:
        product = np.einsum("kl,kn->ln", matrices[0].astype(np.float64), vectors, out=out)
    else:
        product = np.einsum("nkl,kn->ln", matrices[system], vectors, out=out)
    return np.asarray(product, np.float64)


@functools.lru_cache(maxsize=4)
def _lattice(box_bytes: bytes, periodic_bytes: bytes) -> Lattice:
    periodic = np.frombuffer(periodic_bytes, np.bool_).reshape(-1, 3)
    box = np.frombuffer(box_bytes).reshape(-1, 3, 3) * periodic[:, :, None]
    lengths = np.linalg.norm(box, axis=2, keepdims=True)
    _, sizes, directions = np.linalg.svd(box / np.where(lengths > 0, lengths, 1))
    flat = (sizes > FLAT).sum(axis=1) < periodic.sum(axis=1)
    if flat.any():
        which = int(flat.argmax())
        name = f"box[{which}]" if len(box) > 1 else "box"
        rows = box[which][periodic[which]].tolist()
        raise ValueError(f"{name} is zero or flat along its periodic axes: {rows}")
    steps = _reduction(box) * periodic[:, :, None]
    cell = steps @ box
    # The last singular vectors span what the periodic rows do not.
    system, axis = np.nonzero(~periodic)
    cell[system, axis] = directions[system, 3 - np.cumsum(~periodic, axis=1)[system, axis]]
    cell[~periodic.any(axis=1)] = np.eye(3)
    inverse = np.linalg.inv(cell).astype(np.float64)
    widths = 1 / np.linalg.norm(inverse, axis=1)
    return Lattice(cell, inverse, steps.astype(np.int64), periodic, widths)


def _reduction(box: Floats) -> Floats:
    """Whole-number matrices after which no row gets shorter by adding the other two.

    That is Minkowski's condition in three dimensions. Zero rows take no part.
    """
    steps = np.tile(np.eye(3), (len(box), 1, 1))
    systems = np.arange(len(box))
    moves = np.zeros((len(box), 7, 2))
    moves[:, 3:] = [(1, 1), (1, -1), (-1, 1), (-1, -1)]
    for _ in range(100):
        changed = False
        for row, others in (0, [1, 2]), (1, [0, 2]), (2, [0, 1]):
            cell = steps @ box
            own, plane = cell[:, row : row + 1], cell[:, others]
            along, gram = own @ plane.mT, plane @ plane.mT
            squares = gram[:, [0, 1], [0, 1]]
            moves[:, [0, 1], [0, 1]] = -np.rint(along[:, 0] / np.where(squares > 0, squares, 1))
            gram[:, [0, 1], [0, 1]] = np.where(squares > 0, squares, 1)
            moves[:, 2] = -np.rint(np.linalg.solve(gram, along.mT)[:, :, 0])
            usable = moves * (squares > 0)[:, None]
            tried = ((own + usable @ plane) ** 2).sum(axis=2)
            best = tried.argmin(axis=1)
            better = tried[systems, best] < SHORTER * (own**2).sum(axis=(1, 2))
            if better.any():
                move = usable[systems, best] * better[:, None]
                steps[:, row] += (move[:, None] @ steps[:, others])[:, 0]
                changed = True
        if not changed:
            break
    return steps
