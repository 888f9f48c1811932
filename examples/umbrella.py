"""Umbrella windows on the distance between two atoms, with one compiled step for them all."""

from pathlib import Path

import mlx.core as mx
import numpy as np
import openmm.app

import mlx_md


def distance(positions, box, first, second):
    """To the nearest image, in a box of OpenMM's reduced form."""
    vector = positions[second] - positions[first]
    for axis in 2, 1, 0:
        vector = vector - box[axis] * mx.round(vector[axis] / box[axis, axis])
    return mx.sqrt((vector * vector).sum())


def umbrella(first, second, center, force_constant=5000.0):
    """k (r - center)^2 / 2, with r in nm and k in kJ/mol/nm^2."""

    def energy(positions, box, center):
        return force_constant / 2 * (distance(positions, box, first, second) - center) ** 2

    return mlx_md.CustomForce(energy, "umbrella", parameters={"center": mx.array(center)})


if __name__ == "__main__":
    pdb = Path(openmm.app.__file__).parent / "data" / "tip3p.pdb"
    water = mlx_md.read_input(pdb, forcefield="tip3p.xml")
    oxygens = water.positions[::3]
    pair = 0, 3 * int(np.argsort(np.linalg.norm(oxygens - oxygens[0], axis=1))[1])
    force = umbrella(*pair, center=0.3)
    integrator = mlx_md.Langevin(0.002, 300, friction=10)
    simulation = mlx_md.Simulation(
        water.system, integrator, water.positions, seed=1, custom_forces=[force]
    )
    for center in 0.3, 0.45, 0.6:
        force.parameters["center"] = mx.array(center)
        simulation.run(100)
        samples = []
        for _ in range(10):
            simulation.run(10)
            positions, box = mx.array(simulation.positions), mx.array(simulation.box)
            samples.append(distance(positions, box, *pair).item())
        print(f"centre {center:.2f} nm: mean distance {np.mean(samples):.3f} nm")
