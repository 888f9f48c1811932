"""The FIRE minimizer (Bitzek, Koskinen, Gaehler, Moseler and Gumbsch, PRL 97, 170201, 2006)."""

import mlx.core as mx

import mlx_md
from mlx_md import constrain_velocities, drift, kick

MIXING, PATIENCE, LONGEST_MOVE = 0.1, 5, 0.01  # the last in nm, along an axis


def step(state):
    # The time step is `pace` times the integrator's, and the velocities have that factor in them.
    pace, mixing, downhill = (state.variables[name] for name in ("pace", "mixing", "downhill"))
    v, masses = state.velocities, state.masses
    pull = constrain_velocities(kick(state)).velocities - v
    power, speed, force = ((masses * a * b).sum() for a, b in ((v, pull), (v, v), (pull, pull)))

    goes_on = power >= 0
    downhill = mx.where(goes_on, downhill + 1, 0)
    bold = downhill > PATIENCE
    new_pace = mx.minimum(pace * mx.where(bold, 1.1, mx.where(goes_on, 1, 0.5)), 1)
    kept = goes_on * new_pace / pace
    steered = kept * mixing * mx.sqrt(speed / mx.maximum(force, 1e-30))
    v = kept * (1 - mixing) * v + (steered + new_pace**2) * pull
    mixing = mx.where(bold, 0.99 * mixing, mx.where(goes_on, mixing, MIXING))

    fastest = LONGEST_MOVE / state.timestep
    state = state.with_variables(pace=new_pace, mixing=mixing, downhill=downhill)
    return constrain_velocities(drift(state.with_velocities(mx.clip(v, -fastest, fastest))))


def fire(timestep=0.004):
    """Start it at rest. `timestep`, in ps, is the longest that it takes."""
    variables = {"pace": 0.1, "mixing": MIXING, "downhill": 0}
    return mlx_md.Integrator(step, timestep, variables=variables)
