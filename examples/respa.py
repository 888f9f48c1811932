"""Multiple time steps: r-RESPA (Tuckerman, Berne and Martyna, J. Chem. Phys. 97, 1990, 1992)."""

from pathlib import Path

import numpy as np
from openmm import app

import mlx_md
from mlx_md import constrain_velocities, drift, kick


def respa(inner_steps, fast=("bonded",)):
    """The `fast` force groups act `inner_steps` times in a step, and all the others once."""

    def slow_kick(state):
        # All groups less the fast ones, so that no restraint or custom force is left out.
        return kick(kick(state, 0.5), -0.5, *fast)

    def step(state):
        state = slow_kick(state)
        for _ in range(inner_steps):
            state = drift(kick(state, 0.5 / inner_steps, *fast), 1 / inner_steps)
            state = kick(state, 0.5 / inner_steps, *fast)
        return constrain_velocities(slow_kick(state))

    return step


if __name__ == "__main__":
    pdb = app.PDBFile(str(Path(app.__file__).parent / "data" / "tip3p.pdb"))
    flexible = app.ForceField("tip3p.xml").createSystem(pdb.topology, app.PME, rigidWater=False)
    system, positions = mlx_md.from_openmm(flexible), pdb.positions
    warm = mlx_md.Simulation(system, mlx_md.Langevin(0.0005, 300, 50), positions, seed=1)
    warm.run(200)

    for name, integrator in [
        ("Verlet, 2 fs", mlx_md.Verlet(0.002)),
        ("r-RESPA, 2 fs and 0.5 fs", mlx_md.Integrator(respa(4), 0.002)),
    ]:
        simulation = mlx_md.Simulation(system, integrator, warm.positions, warm.velocities)
        energies = []
        for _ in range(20):
            energies.append(simulation.potential_energy() + simulation.kinetic_energy())
            simulation.run(3)
        print(f"{name}: the total energy varies by {np.std(energies):.1f} kJ/mol")
