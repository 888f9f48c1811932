"""OpenMM's VariableVerletIntegrator and VariableLangevinIntegrator.

The device chooses each step's length from the accelerations. The engine's own step is fixed for a
stretch, so atoms drift for that one at velocities that are scaled to match.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import mlx.core as mx
import numpy as np
from openmm import unit

from ...dynamics.integrators import Step
from ...dynamics.parts import constrain_positions, constrain_velocities, drift
from ...dynamics.state import State
from ...files.from_openmm.reading import plain
from ...forces.transfer import as_array, as_numpy
from ...simulation import Simulation
from ..quantities import in_unit
from .scheme import Host, Stretch
from .standard import Groups, Leapfrog, forces_of

FIRST_STEP = 0.001  # ps: the engine's, until a step has been chosen
MOST_STEPS = 256  # in a stretch, whose time is summed in float32
# `stepTo` takes no step under this share of the last, as velocities are its shifts over its length.
ARRIVAL = 1e-3
# As on OpenMM's Reference platform, a step grows by a factor between these, or not at all.
LEAST_GROWTH, MOST_GROWTH = 1.2, 2.0


class VariableLeapfrog(Leapfrog):
    """The user's object always has the last step's length."""

    methods = ("stepTo",)

    def __init__(self, integrator: Any, host: Host, prefix: str) -> None:
        super().__init__(integrator, host, prefix)
        # The error tolerance and the longest step; the last step and the time beyond the engine's.
        self._limits, self._times = f"{prefix}limits", f"{prefix}times"
        self.arrays = dict.fromkeys((self._limits, self._times), as_array(np.zeros(2)))
        self._time_left = math.inf  # of `stepTo`
        self._step = functools.cache(self._new_step)

    @property
    def timestep(self) -> float:
        return super().timestep or FIRST_STEP

    def stretch(self, simulation: Simulation, most: int) -> Stretch:
        if not (tolerance := self.integrator.getErrorTolerance()) > 0:
            raise ValueError(f"the error tolerance must be above zero, not {tolerance}")
        longest = min(plain(self.integrator.getMaximumStepSize()) or math.inf, self._time_left)
        self.arrays[self._limits] = as_array(np.array([tolerance, longest]))
        self.arrays[self._times] = as_array(np.array([super().timestep, 0]))
        return Stretch(self._step(self.groups), min(most, MOST_STEPS))

    def settings(self, simulation: Simulation) -> object:
        """Steps cannot wait, as only they tell the time."""
        return None

    def finish(self, simulation: Simulation, done: int) -> None:
        if done:
            last, beyond = as_numpy(simulation.engine.snapshot.variables[self._times]).tolist()
            step, time = self.host.clock
            self.host.clock = step, time + beyond
            self.integrator.setStepSize(last)

    def answer(self, method: str, original: Callable[..., Any]) -> Callable[..., Any]:
        return self._step_to

    def _velocities(
        self, state: State, acceleration: mx.array, last: mx.array, length: mx.array
    ) -> tuple[mx.array, mx.array]:
        """(atoms, 3) their mean over a step of this length, and their last value less that."""
        return state.velocities + (last + length) / 2 * acceleration, mx.array(0.0)

    def _step_to(self, time: Any) -> None:
        end = float(in_unit(time, unit.picosecond))
        try:
            while (left := end - self.host.clock[1]) > ARRIVAL * self.timestep:
                self._time_left = left
                self.integrator.step(1)
        finally:
            self._time_left = math.inf
        if abs(left) <= ARRIVAL * self.timestep:
            self.host.clock = self.host.clock[0], end

    def _new_step(self, groups: Groups) -> Step:
        def step(state: State) -> State:
            tolerance, longest = (state.variables[self._limits][k, ...] for k in range(2))
            last, beyond = (state.variables[self._times][k, ...] for k in range(2))
            acceleration = mx.where(state.masses > 0, forces_of(state, groups) / state.masses, 0)
            length = mx.sqrt(tolerance * mx.rsqrt(mx.square(acceleration).mean()))
            length = mx.where(last > 0, mx.minimum(length, MOST_GROWTH * last), length)
            length = mx.where((length > last) & (length < LEAST_GROWTH * last), last, length)
            length = mx.minimum(length, longest)

            mean, rest = self._velocities(state, acceleration, last, length)
            scale = length / state.timestep
            state = constrain_positions(drift(state.with_velocities(scale * mean)))
            times = mx.stack([length, beyond + (length - state.timestep)])
            state = state.with_velocities(state.velocities / scale + rest)
            return state.with_variables(**{self._times: times})

        return step


class VariableLangevin(VariableLeapfrog):
    """The middle scheme. As in OpenMM, it reports the kinetic energy half a kick on."""

    def stretch(self, simulation: Simulation, most: int) -> Stretch:
        step, steps, *_ = super().stretch(simulation, most)
        settings = self.integrator.getTemperature(), self.integrator.getFriction()
        return Stretch(step, steps, *map(plain, settings))

    def _velocities(
        self, state: State, acceleration: mx.array, last: mx.array, length: mx.array
    ) -> tuple[mx.array, mx.array]:
        kicked = state.with_velocities(state.velocities + length * acceleration)
        before, decay = constrain_velocities(kicked).velocities, -state.friction * length
        variance = -mx.expm1(2 * decay) * state.thermal_energy / state.masses
        noise = mx.where(state.masses > 0, mx.sqrt(variance), 0) * state.noise()
        half_change = (mx.expm1(decay) * before + noise) / 2
        return before + half_change, half_change
