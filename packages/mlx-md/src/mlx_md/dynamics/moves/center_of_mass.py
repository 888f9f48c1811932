"""Removes the motion of the centre of mass."""

from dataclasses import dataclass

import mlx.core as mx

from ..state import State
from .interface import Move


@dataclass(frozen=True)
class StopCenterOfMass(Move):
    """Without outside forces, that motion does not act on the rest. So removing it this rarely
    gives the same internal dynamics as removing it at every step."""

    every: int = 200

    def apply(self, state: State) -> State:
        masses, velocities = state.masses, state.velocities
        momentum = mx.contiguous((velocities * masses).T).sum(axis=1)  # rows sum much quicker
        return state.with_velocities(velocities - momentum / masses.sum())

    @property
    def compiled(self) -> bool:
        return False
