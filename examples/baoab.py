"""An integrator of your own: BAOAB (Leimkuhler and Matthews, Proc. R. Soc. A 472, 20160138)."""

from pathlib import Path

import openmm.app

import mlx_md
from mlx_md import constrain_velocities, drift, kick, thermalize


def baoab(state):
    state = constrain_velocities(kick(state, 0.5))
    state = constrain_velocities(drift(state, 0.5))
    state = constrain_velocities(thermalize(state))
    state = constrain_velocities(drift(state, 0.5))
    return constrain_velocities(kick(state, 0.5))


if __name__ == "__main__":
    pdb = Path(openmm.app.__file__).parent / "data" / "tip3p.pdb"
    water = mlx_md.read_input(pdb, forcefield="tip3p.xml")
    integrator = mlx_md.Integrator(baoab, timestep=0.002, temperature=300, friction=10)
    simulation = mlx_md.Simulation(water.system, integrator, water.positions, seed=1)
    for _ in range(4):
        simulation.run(100)
        print(f"{simulation.time:.1f} ps: {simulation.temperature():.0f} K")
