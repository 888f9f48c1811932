"""The search direction of L-BFGS, from the last few steps and the changes of force that they made.

It has the compact form of Byrd, Nocedal and Schnabel, Math. Program. 63, 129 (1994): the device
takes a few dot products and one weighted sum, and the small algebra is float64 on the host.

The device holds (VECTORS, atoms, 4) `vectors` in scaled coordinates: the present forces, then for
each step, newest first, its move s and its loss of force y. Those of steps not yet made are zero.
"""

from pathlib import Path
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from .. import _simt
from ..forces.transfer import rows_of
from ..model.arrays import Floats

REMEMBERED = 8  # steps
VECTORS = 1 + 2 * REMEMBERED
# No atom moves further in an iteration, in nm, so that none passes through another.
LONGEST_MOVE = 0.03

_DIRECTION, _REMEMBER = (
    _simt.Kernel(
        Path(__file__).parent / "kernels" / name,
        defines={"VECTORS": VECTORS, "WORDS": _simt.STAGING_WORDS},
    )
    for name in ("search_direction.h", "remember_step.h")
)


class Step(NamedTuple):
    """A step that was tried."""

    vectors: mx.array  # after it
    with_forces: Floats  # the dot product of each vector with the forces
    with_loss: Floats  # and with this step's y
    squared_forces: float  # their sum, in plain coordinates
    failed: bool  # whether a constraint could not be met

    @classmethod
    def of(cls, vectors: mx.array, sums: Floats) -> "Step":
        """From what `Scaling.remember` gave, with the sums read."""
        with_forces, with_loss = sums[: 2 * VECTORS].reshape(2, VECTORS).astype(np.float64)
        squares, failures = sums[2 * VECTORS : 2 * VECTORS + 2].tolist()
        return cls(vectors, with_forces, with_loss, squares, failures != 0)

    @property
    def work_at_start(self) -> float:
        """The move times the forces before it: the fall in energy, to first order."""
        return float(self.with_forces[1] + self.with_loss[1])

    @property
    def work_at_end(self) -> float:
        return float(self.with_forces[1])


class Scaling:
    """The device's part, for coordinates that are scaled by the root of (atoms,) `stiffness`."""

    def __init__(self, stiffness: Floats, kernels: bool) -> None:
        root, self._kernels = np.sqrt(stiffness), kernels
        inverse_root = np.divide(1, root, out=np.zeros_like(root), where=root > 0)
        self._scales = rows_of(np.column_stack([root, inverse_root, 0 * root]))
        self.root = self._scales[:, :1]

    def direction(self, vectors: mx.array, weights: mx.array) -> mx.array:
        """(atoms, 4) in nm: the weighted sum, cut to the longest move, times the last weight."""
        atoms = len(self._scales)
        if self._kernels:
            return _DIRECTION(
                atoms,
                vectors=vectors,
                weights=weights,
                scales=self._scales,
                direction=(atoms, 4),
                atoms=atoms,
                longest=LONGEST_MOVE,
            )[0]
        total = (weights[:VECTORS, None, None] * vectors).sum(axis=0) * self._scales[:, 1:2]
        lengths = mx.sqrt((total * total).sum(axis=1, keepdims=True))
        return total * (weights[VECTORS:] * LONGEST_MOVE / mx.maximum(lengths, LONGEST_MOVE))

    def remember(
        self, vectors: mx.array, moves: mx.array, accelerations: mx.array
    ) -> tuple[mx.array, mx.array]:
        """The vectors after a step, and the sums for `Step.of`, in an array that the host may read.

        Both arguments are (atoms, 4): its moves in nm, with a last column that is zero unless a
        constraint has failed, and the forces at its end over the stiffness.
        """
        atoms = len(self._scales)
        if self._kernels:
            stride = 32 * min(-(-atoms // (1024 if _simt.backend() == "host" else 32)), 1024)
            after, sums = _REMEMBER(
                stride,
                vectors=vectors,
                moves=moves,
                accelerations=accelerations,
                scales=self._scales,
                new_vectors=vectors.shape,
                sums=(stride // _simt.lanes(), _simt.STAGING_WORDS),
                atoms=atoms,
                stride=stride,
            )
            return after, sums.sum(axis=0)
        forces, move = (self.scaled(rows) for rows in (accelerations, moves))
        loss = vectors[0, ...] - forces
        after = mx.concatenate([mx.stack([forces, move, loss]), vectors[1:-2]])
        dots = [(after * other).sum(axis=(1, 2)) for other in (forces, loss)]
        rest = mx.stack([mx.square(forces * self.root).sum(), moves[:, 3].sum()])
        return after, mx.pad(
            mx.concatenate([*dots, rest]), (0, _simt.STAGING_WORDS - 2 * VECTORS - 2)
        )

    def scaled(self, rows: mx.array) -> mx.array:
        """From moves, or forces over the stiffness. The last column becomes zero."""
        return mx.where(mx.arange(4) < 3, rows * self.root, 0)


class History:
    """Starts at the (atoms, 4) `forces`, with a direction of `first_step` times those."""

    def __init__(self, forces: mx.array, first_step: float) -> None:
        self.vectors = mx.pad(forces[None], [(0, VECTORS - 1), (0, 0), (0, 0)])
        self._scale, self._with_forces, self._steps = first_step, np.zeros(VECTORS), 0
        # Newest first. s_i . y_j is kept where step i is no newer than step j.
        self._sy, self._yy = np.zeros((2, REMEMBERED, REMEMBERED))

    @property
    def empty(self) -> bool:
        return not self._steps

    def weights(self) -> Floats:
        """Of the vectors, in the estimate of the inverse Hessian times the present forces."""
        scale, steps, weights = self._scale, self._steps, np.zeros(VECTORS)
        moves, losses = slice(1, 2 * steps + 1, 2), slice(2, 2 * steps + 1, 2)
        sy = self._sy[:steps, :steps]
        inverse = np.linalg.inv(sy)
        first = inverse @ self._with_forces[moves]
        middle = sy.diagonal() * first + scale * self._yy[:steps, :steps] @ first
        weights[0], weights[losses] = scale, -scale * first
        weights[moves] = inverse.T @ (middle - scale * self._with_forces[losses])
        return weights

    def keep(self, step: Step) -> None:
        """Go to the end of `step`. One along which the energy is not convex is not remembered."""
        sy, yy = step.with_loss[1::2], step.with_loss[2::2]
        if not sy[0] > 0:
            others = step.vectors[:1], step.vectors[3:], mx.zeros_like(step.vectors[:2])
            self.vectors = mx.concatenate(list(others))
            self._with_forces = np.r_[np.delete(step.with_forces, [1, 2]), 0, 0]
            self._steps = min(self._steps, REMEMBERED - 1)
            self._scale *= 2
            return
        self.vectors, self._with_forces = step.vectors, step.with_forces
        self._steps = min(self._steps + 1, REMEMBERED)
        for products in self._sy, self._yy:
            products[1:, 1:] = products[:-1, :-1]
        self._sy[:, 0] = sy
        self._yy[:, 0] = self._yy[0] = yy
        self._scale = sy[0] / yy[0]
