"""Hybrid Monte Carlo (Duane, Kennedy, Pendleton and Roweth, Phys. Lett. B 195, 216, 1987).

It samples the canonical ensemble without an error from the time step.
"""

import mlx.core as mx

import mlx_md
from mlx_md import choose, constrain_velocities, drift, kick, thermalize


def hybrid_monte_carlo(timestep, temperature, substeps=10, friction=1e6):
    """One step is a trial of `substeps` Verlet steps of `timestep` each, in ps.

    By default each trial starts with new velocities. With less `friction`, in 1/ps, they keep a
    part (Horowitz, Phys. Lett. B 268, 247, 1991). The variable "accepted" counts trials.
    """

    def step(state):
        start = trial = constrain_velocities(thermalize(state))
        start.potential_energy()  # which brings the forces with it
        for substep in range(substeps):
            trial = drift(kick(trial, 0.5 / substeps), 1 / substeps)
            if substep == substeps - 1:
                work = trial.potential_energy_change(start)
            trial = constrain_velocities(kick(trial, 0.5 / substeps))
        work += trial.kinetic_energy() - start.kinetic_energy()
        accepted = state.uniform() < mx.exp(-work / state.thermal_energy)
        state = choose(accepted, trial, start.with_velocities(-start.velocities))
        return state.with_variables(accepted=state.variables["accepted"] + accepted)

    return mlx_md.Integrator(step, substeps * timestep, temperature, friction, {"accepted": 0})
