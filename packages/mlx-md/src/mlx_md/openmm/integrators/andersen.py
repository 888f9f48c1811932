"""OpenMM's AndersenThermostat: Andersen, J. Chem. Phys. 72, 2384 (1980)."""

import functools
import math

import mlx.core as mx
import numpy as np

from ...dynamics.integrators import Step, checked_temperature, not_negative
from ...dynamics.state import State
from ...forces.transfer import as_array
from ...model.units import thermal_energy
from ...system import System
from ...system.description import find_molecules

VARIABLE = "_andersen"  # kT, and the chance of a collision in a step


class Andersen:
    """Atoms that constraints join collide together, as in OpenMM."""

    def __init__(self, system: System) -> None:
        self._clusters = as_array(find_molecules(system.atoms, [system.constraint_pairs]))
        self.before = functools.cache(self._before)

    @staticmethod
    def settings(parameters: dict[str, float], timestep: float) -> mx.array:
        """The value of its variable, from the context parameters and the step in ps."""
        kt = thermal_energy(checked_temperature(parameters["AndersenTemperature"]))
        rate = not_negative("collision frequency", parameters["AndersenCollisionFrequency"], "1/ps")
        return as_array(np.array([kt, -math.expm1(-rate * timestep)]))

    def _before(self, step: Step) -> Step:
        """A move at every step would keep a GPU from compiling several steps as one."""

        def with_collisions(state: State) -> State:
            kt, chance = (state.variables[VARIABLE][k, ...] for k in range(2))
            collides = state.uniform(len(state.masses))[self._clusters] < chance
            drawn = mx.sqrt(kt / state.masses) * state.noise()
            return step(state.with_velocities(mx.where(collides[:, None], drawn, state.velocities)))

        return with_collisions
