"""Stochastic velocity rescaling at intervals, as GROMACS applies it."""

from dataclasses import dataclass

from ..parts import rescale_velocities
from ..state import State
from .interface import Move


@dataclass(frozen=True)
class RescaleVelocities(Move):
    """The thermostat of a leapfrog integrator, which has its temperature and friction.

    It is exact for any interval. The steps in between need no kinetic energy, and so no more
    launches than those of Langevin dynamics.
    """

    every: int

    def apply(self, state: State) -> State:
        return rescale_velocities(state, self.every)
