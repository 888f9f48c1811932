"""A small mlx.nn pair potential on top of a force field. Its weights are random, not trained."""

import copy
from pathlib import Path

import mlx.core as mx
import mlx.nn as nn
import openmm.app

import mlx_md


class PairNetwork(nn.Module):
    """From distances in nm to energies in kJ/mol, which go smoothly to zero at the cutoff."""

    def __init__(self, cutoff=0.4, width=8, seed=0):
        super().__init__()
        self.cutoff = cutoff
        self.weight, self.bias, self.readout = mx.random.normal((3, width), key=mx.random.key(seed))

    def __call__(self, distances):
        x = mx.minimum(distances / self.cutoff, 1)
        # Products and sums, as the matmul in nn.Linear keeps only three digits on some GPUs.
        hidden = nn.tanh(x[..., None] * self.weight + self.bias)
        return (hidden * self.readout).sum(axis=-1) * (1 - x * x) ** 2


def neural_force(network):
    """Acts on every pair within the cutoff, bonded or not."""
    # Compiling leaves placeholders for weights in the module that it traces, so that is a copy.
    traced = copy.deepcopy(network)

    def energy(positions, box, neighbors, weights):
        traced.update(weights)
        return traced(neighbors.distances(positions, box)).sum() / 2  # each pair is listed twice

    return mlx_md.CustomForce(energy, "network", network.cutoff, {"weights": network.parameters()})


if __name__ == "__main__":
    pdb = Path(openmm.app.__file__).parent / "data" / "tip3p.pdb"
    water = mlx_md.read_input(pdb, forcefield="tip3p.xml")
    force = neural_force(PairNetwork())
    integrator = mlx_md.Langevin(0.002, 300)
    simulation = mlx_md.Simulation(
        water.system, integrator, water.positions, seed=1, custom_forces=[force]
    )
    for seed in 0, 1:
        force.parameters["weights"] = PairNetwork(seed=seed).parameters()
        simulation.run(5)
        print(f"weights {seed}: {simulation.energy_terms()['network']:.1f} kJ/mol")
