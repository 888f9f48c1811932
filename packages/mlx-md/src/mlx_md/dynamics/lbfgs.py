"""The search direction of L-BFGS, from the last few steps and the changes of force that they made.

It has the compact form of Byrd, Nocedal and Schnabel, Math. Program. 63, 129 (1994): the device
takes a few dot products and one weighted sum, and the small algebra is float64 on the host.
"""

from typing import NamedTuple

import mlx.core as mx
import numpy as np

from .. import _simt
from ..model.arrays import Floats

REMEMBERED = 8  # steps


class Step(NamedTuple):
    """A step that was tried. `vectors` are the forces after it, then for it and each earlier step
    the move s and the loss of force y."""

    vectors: mx.array  # (1 + 2 steps, coordinates)
    with_forces: Floats  # the dot product of each vector with the forces
    with_loss: Floats  # and with this step's y

    @property
    def work_at_start(self) -> float:
        """The move times the forces before it: the fall in energy, to first order."""
        return float(self.with_forces[1] + self.with_loss[1])

    @property
    def work_at_end(self) -> float:
        return float(self.with_forces[1])


class History:
    """Starts at `forces`, of any shape, with a direction of `first_step` times those."""

    def __init__(self, forces: mx.array, first_step: float) -> None:
        self._shape, self._scale = forces.shape, first_step
        self._vectors, self._with_forces = forces.reshape(1, -1), np.zeros(1)
        # Newest first. s_i . y_j is kept where step i is no newer than step j.
        self._sy, self._yy = np.zeros((0, 0)), np.zeros((0, 0))

    @property
    def empty(self) -> bool:
        return not len(self._sy)

    def direction(self) -> mx.array:
        """The estimate of the inverse Hessian, times the present forces."""
        scale, sy, weights = self._scale, self._sy, np.empty(len(self._vectors))
        first = np.linalg.solve(sy, self._with_forces[1::2])
        middle = (np.diag(sy.diagonal()) + scale * self._yy) @ first
        weights[0], weights[2::2] = scale, -scale * first
        weights[1::2] = np.linalg.solve(sy.T, middle - scale * self._with_forces[2::2])
        on_device = _simt.to_device(weights[:, None], wait=False)
        return (on_device * self._vectors).sum(axis=0).reshape(self._shape)

    def trial(self, move: mx.array, forces: mx.array) -> tuple[mx.array, mx.array]:
        """The vectors and the two rows of dot products of a `Step`, for `move` and the `forces` at
        its end. Lazy."""
        forces = forces.reshape(1, -1)
        loss, earlier = self._vectors[:1] - forces, self._vectors[1 : 2 * REMEMBERED - 1]
        vectors = mx.concatenate([forces, move.reshape(1, -1), loss, earlier])
        return vectors, mx.stack([(vectors * other).sum(axis=1) for other in (forces, loss)])

    def keep(self, step: Step) -> None:
        """Go to the end of `step`. One along which the energy is not convex is not remembered."""
        sy, yy = step.with_loss[1::2], step.with_loss[2::2]
        old = len(sy) - 1
        if not sy[0] > 0:
            self._vectors = mx.concatenate([step.vectors[:1], step.vectors[3:]])
            self._with_forces = np.delete(step.with_forces, [1, 2])
            self._sy, self._yy = self._sy[:old, :old], self._yy[:old, :old]
            self._scale *= 2
            return
        self._vectors, self._with_forces = step.vectors, step.with_forces
        self._sy, self._yy = (np.pad(m[:old, :old], (1, 0)) for m in (self._sy, self._yy))
        self._sy[:, 0] = sy
        self._yy[:, 0] = self._yy[0] = yy
        self._scale = sy[0] / yy[0]
