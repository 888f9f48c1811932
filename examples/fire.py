"""The FIRE minimizer (Bitzek, Koskinen, Gaehler, Moseler and Gumbsch, PRL 97, 170201, 2006)."""

import mlx.core as mx

import mlx_md
from mlx_md import constrain_velocities, drift, kick

PATIENCE, FASTEST = 5, 2.5  # steps, and nm/ps along an axis


def fire(timestep=0.004):
    """Start it at rest. `timestep`, in ps, is the longest that it takes."""
    return mlx_md.Integrator(step, timestep, variables={"pace": 0.1, "downhill": 0})


def step(state):
    """Its time step is `pace` times the integrator's, and the velocities hold that factor."""
    v, masses, old_pace = state.velocities, state.masses, state.variables["pace"]
    kicked = constrain_velocities(kick(state))
    pull = kicked.velocities - v
    speed, force = state.kinetic_energy(), (masses * pull**2).sum() / 2  # as their squares
    power = kicked.kinetic_energy() - speed - force  # the sum of m v . pull

    downhill = mx.where(power >= 0, state.variables["downhill"] + 1, 0)  # steps in a row
    pace = mx.minimum(old_pace * mx.where(downhill > PATIENCE, 1.1, mx.clip(downhill, 0.5, 1)), 1)
    mixing = 0.1 * 0.99 ** mx.maximum(downhill - PATIENCE, 0)
    steered = (1 - mixing) * v + mixing * mx.sqrt(speed / (force + 1e-30)) * pull
    v = mx.minimum(downhill, 1) * pace / old_pace * steered + pace**2 * pull

    state = state.with_variables(pace=pace, downhill=downhill)
    return constrain_velocities(drift(state.with_velocities(mx.clip(v, -FASTEST, FASTEST))))
