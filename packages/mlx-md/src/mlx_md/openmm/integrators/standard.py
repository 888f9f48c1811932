"""OpenMM's Langevin, Verlet and Brownian integrators."""

import functools

import mlx.core as mx
import numpy as np

from ...dynamics.integrators import Step, langevin_middle
from ...dynamics.parts import constrain_positions, constrain_velocities, drift, kick, thermalize
from ...dynamics.state import State
from ...files.from_openmm.reading import plain
from ...simulation import Simulation
from .scheme import Scheme, Stretch, kinetic_energy_of

Groups = tuple[str, ...]


class LangevinMiddle(Scheme):
    def stretch(self, simulation: Simulation, most: int) -> Stretch:
        settings = self.integrator.getTemperature(), self.integrator.getFriction()
        return Stretch(_langevin(self.groups), most, *map(plain, settings))


class Leapfrog(Scheme):
    """What OpenMM calls VerletIntegrator."""

    has_plain_kinetic_energy = False

    def stretch(self, simulation: Simulation, most: int) -> Stretch:
        return Stretch(_leapfrog(self.groups), most)

    def kinetic_energy(self, simulation: Simulation) -> float:
        """OpenMM takes the velocities half a kick of all forces on, at the positions' time."""
        masses, engine = simulation.system.masses[:, None], simulation.engine
        change = plain(self.integrator.getStepSize()) / 2 * simulation.forces()
        velocities = simulation.velocities + change / np.where(masses > 0, masses, np.inf)
        return kinetic_energy_of(simulation, engine.along_constraints(velocities))


class Brownian(Scheme):
    def stretch(self, simulation: Simulation, most: int) -> Stretch:
        settings = self.integrator.getTemperature(), self.integrator.getFriction()
        return Stretch(_brownian(self.groups), most, *map(plain, settings))


def kicked(state: State, groups: Groups, fraction: float = 1.0) -> State:
    """By just these groups, which may be none."""
    return kick(state, fraction, *groups) if groups else state


def forces_of(state: State, groups: Groups) -> mx.array:
    """(atoms, 3), from just these groups, which may be none."""
    return state.forces(*groups) if groups else mx.zeros((len(state.masses), 3))


@functools.cache
def _langevin(groups: Groups) -> Step:
    def step(state: State) -> State:
        if set(groups) == set(state.groups):
            return langevin_middle(state)
        state = drift(constrain_velocities(kicked(state, groups)), 0.5)
        return constrain_positions(drift(thermalize(state), 0.5))

    return step


@functools.cache
def _leapfrog(groups: Groups) -> Step:
    return lambda state: constrain_positions(drift(kicked(state, groups)))


@functools.cache
def _brownian(groups: Groups) -> Step:
    def step(state: State) -> State:
        """As in OpenMM, a velocity is the step's displacement over its time."""
        mobility = 1 / (state.friction * state.masses)
        spread = mx.sqrt(2 * state.thermal_energy * mobility / state.timestep)
        velocities = mobility * forces_of(state, groups) + spread * state.noise()
        return constrain_positions(drift(state.with_velocities(velocities)))

    return step
