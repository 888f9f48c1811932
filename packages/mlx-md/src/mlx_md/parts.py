"""The parts that integrators are made of. Each takes a state and returns a new one.

`fraction` is the part's share of the time step: a plain number, fixed for the integrator's life.
"""

import mlx.core as mx

from .engine.program import Part
from .state import State


def kick(state: State, fraction: float = 1.0, *groups: str) -> State:
    """v += f dt / m, with the forces of `groups`, or all.

    The groups are "direct" (Lennard-Jones and short-range Coulomb), "mesh", "bonded" (with 1-4
    pairs and the Ewald correction of excluded pairs), "restraints", and each custom force's name.
    """
    part = state._kick(float(fraction), groups)
    return state._then(part)


def drift(state: State, fraction: float = 1.0) -> State:
    """x += v dt. No force or position is ever read before `constrain_positions` has followed."""
    return state._then(Part("drift", float(fraction)))


def thermalize(state: State, fraction: float = 1.0) -> State:
    """The exact Ornstein-Uhlenbeck step: v = a v + sqrt((1 - a^2) kT / m) noise, a = exp(-g dt)."""
    state._need_temperature()
    return state._then(Part("thermalize", float(fraction), state._new_purpose()))


def constrain_positions(state: State) -> State:
    """Correct the drifts so far along the old bonds, and the velocities to match (SHAKE)."""
    return state._constrained()


def constrain_velocities(state: State) -> State:
    """Remove the velocity along every constraint (RATTLE)."""
    return state._then(Part("constrain_velocities"))


def rescale_velocities(state: State, fraction: float = 1.0) -> State:
    """Stochastic velocity rescaling, with the relaxation time 1 / friction.

    Bussi, Donadio and Parrinello, J. Chem. Phys. 126, 014101 (2007), equation A7.
    """
    velocities, count = state.velocities, state.degrees_of_freedom
    twice_kinetic = mx.maximum((state.masses * velocities * velocities).sum(), 1e-30)
    noise = state.noise().reshape(-1)[:count]
    lost = -mx.expm1(-state.friction * fraction * state.timestep)
    share = lost * state.thermal_energy / twice_kinetic
    along = mx.sqrt(1 - lost) + noise[0, ...] * mx.sqrt(share)
    factor = mx.sign(along) * mx.sqrt(along * along + share * (noise[1:] * noise[1:]).sum())
    return state.with_velocities(velocities * factor)
