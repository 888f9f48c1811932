"""A Nose-Hoover chain's step, which would be hundreds of launches as MLX operations.

Martyna, Tuckerman, Tobias and Klein, Mol. Phys. 87, 1117 (1996). Each bead has the mass
kT / frequency^2, and the first has that for each degree of freedom. The settings' friction is the
frequency.
"""

import functools
from collections.abc import Sequence
from pathlib import Path

import mlx.core as mx
import numpy as np

from .. import _simt
from ..forces.transfer import as_kernel_input
from ..model.arrays import Floats
from .settings import FRICTION, TIMESTEP, present_kt


def chain_rows(positions: Floats, velocities: Floats) -> mx.array:
    """(beads + 1, 4): each position, what float32 has lost of it, and the velocity in 1/ps.

    The last row and column are zero.
    """
    rounded = positions.astype(np.float32)
    rows = np.column_stack([rounded, positions - rounded, velocities])
    return _simt.to_device(np.pad(rows, (0, 1)))


class Chain:
    """Its beads' positions and velocities are the caller's to keep.

    Args:
        freedom: The degrees of freedom that it thermostats.
        fractions: Of the time step, for each substep.
        kernels: False for plain MLX.
    """

    def __init__(self, freedom: int, fractions: Sequence[float], kernels: bool) -> None:
        self._freedom, self._fractions, self._kernels = freedom, fractions, kernels
        self._on_device = _simt.to_device([*fractions, *[0] * 8])  # a shorter one would be padded

    def propagated(
        self, rows: mx.array, kinetic: mx.array, settings: mx.array, clock: mx.array
    ) -> tuple[mx.array, mx.array]:
        """The `chain_rows` a step later, and the logarithm of the factor for the velocities."""
        if not self._kernels:
            return self._plain(rows, kinetic, settings, clock)
        rows, growth = _kernel(len(rows) - 1)(
            1,
            chain=rows,
            kinetic=as_kernel_input(kinetic),
            fractions=self._on_device,
            settings=settings,
            clock=clock,
            new_chain=rows.shape,
            log_scale=(1,),
            freedom=float(self._freedom),
            substeps=len(self._fractions),
        )
        return rows, growth.reshape(())

    def _plain(
        self, rows: mx.array, kinetic: mx.array, settings: mx.array, clock: mx.array
    ) -> tuple[mx.array, mx.array]:
        beads, frequency2 = len(rows) - 1, mx.square(settings[FRICTION, ...])
        heat = 2 * kinetic / (self._freedom * present_kt(settings, clock))
        v, moved, growth = [rows[k, 2, ...] for k in range(beads + 1)], rows[:, 1], mx.array(0.0)

        def push(k: int, time: mx.array) -> None:
            if k:
                force = (self._freedom if k == 1 else 1) * mx.square(v[k - 1]) - frequency2
            else:
                force = frequency2 * (heat * mx.exp(2 * growth) - 1)
            kept = mx.exp(-time / 4 * v[k + 1])
            v[k] = kept * (kept * v[k] + time / 2 * force)

        for fraction in self._fractions:
            time = fraction * settings[TIMESTEP, ...]
            for k in reversed(range(beads)):
                push(k, time)
            growth, moved = growth - time * v[0], moved + time * mx.stack(v)
            for k in range(beads):
                push(k, time)
        positions = rows[:, 0] + moved
        columns = positions, moved - (positions - rows[:, 0]), mx.stack(v), rows[:, 3]
        return mx.stack(list(columns), axis=1), growth


@functools.cache
def _kernel(beads: int) -> _simt.Kernel:
    path = Path(__file__).parent / "kernels" / "propagate_chain.h"
    return _simt.Kernel(path, defines={"BEADS": beads})
