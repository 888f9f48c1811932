"""A Nose-Hoover chain (Martyna, Klein and Tuckerman, J. Chem. Phys. 97, 2635, 1992)."""

import mlx.core as mx

import mlx_md
from mlx_md import constrain_velocities, drift, kick


def nose_hoover(timestep, temperature, period=0.5, links=3):
    """`period`, in ps, is that of the temperature's oscillation."""
    inertia, names = (period / (2 * mx.pi)) ** 2, [f"drag{k}" for k in range(links)]

    def step(state):
        dt, kt, freedom = state.timestep, state.thermal_energy, state.degrees_of_freedom
        drag, weights = [state.variables[n] for n in names], [freedom] + [1] * (links - 1)

        def push(k, hotness):  # link k for half a step, while the next one holds it back
            below = hotness if k == 0 else weights[k - 1] * inertia * drag[k - 1] ** 2
            kept = mx.exp(-drag[k + 1] * dt / 4) if k + 1 < links else 1
            drag[k] = (drag[k] * kept + (below - 1) / inertia * dt / 2) * kept

        hotness = 2 * state.kinetic_energy() / (freedom * kt)
        for k in reversed(range(links)):
            push(k, hotness)
        scale = mx.exp(-drag[0] * dt)
        heat = state.variables["heat"] + kt * dt * sum(map(mx.multiply, weights, drag))
        for k in range(links):
            push(k, hotness * scale**2)
        state = state.with_variables(heat=heat, **dict(zip(names, drag, strict=True)))
        state = state.with_velocities(state.velocities * scale)
        return constrain_velocities(kick(drift(kick(state, 0.5)), 0.5))

    def bath_energy(state):
        first, *others = (inertia * state.variables[name] ** 2 / 2 for name in names)
        moving = state.degrees_of_freedom * first + sum(others)
        return state.variables["heat"] + state.thermal_energy * moving

    variables = dict.fromkeys(["heat", *names], 0.0)
    return mlx_md.Integrator(step, timestep, temperature, 0, variables, bath_energy)
