"""A Nose-Hoover chain (Martyna, Klein and Tuckerman, J. Chem. Phys. 97, 2635, 1992)."""

import mlx.core as mx

import mlx_md
from mlx_md import constrain_velocities, drift, kick


def nose_hoover(timestep, temperature, period=0.5):
    """Each link is the drag on the one before, in 1/ps. The friction is 2 pi / `period`, in ps."""
    links = {"first": 0.0, "second": 0.0, "third": 0.0, "heat": 0.0}
    return mlx_md.Integrator(step, timestep, temperature, 2 * mx.pi / period, links, bath_energy)


def advanced(state):
    """The variables a step later. This is leapfrog: the odd links are half a step behind."""
    dt, kt, freedom = state.timestep, state.thermal_energy, state.degrees_of_freedom
    first, second, third = (state.variables[name] for name in ("first", "second", "third"))
    stiffness, hotness = state.friction**2, 2 * state.kinetic_energy() / (freedom * kt)
    first = first + dt * (stiffness * (hotness - 1) - second * first) / (1 + second * dt / 2)
    third = third + dt * (second**2 - stiffness)
    later = second + dt * (freedom * first**2 - stiffness - third * second) / (1 + third * dt / 2)
    heat = state.variables["heat"] + kt * dt * (freedom * first + (second + later) / 2 + third)
    return {"first": first, "second": later, "third": third, "heat": heat}


def step(state):
    state = state.with_variables(**advanced(state))
    drag = state.variables["first"] * state.timestep
    state = state.with_velocities(state.velocities + state.velocities * mx.expm1(-drag))
    return constrain_velocities(kick(drift(kick(state, 0.5)), 0.5))


def bath_energy(state):
    now, later = state.variables, advanced(state)
    squares = state.degrees_of_freedom * now["first"] * later["first"] + now["second"] ** 2
    squares += now["third"] * later["third"]
    return now["heat"] + state.thermal_energy * squares / (2 * state.friction**2)
