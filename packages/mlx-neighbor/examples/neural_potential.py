"""A small message-passing potential, with random weights, on the graph of an ASE `Atoms`.

The list is updated outside `mx.compile`, and its arrays go in as an argument: a list that the
function captured would go stale.
"""

import mlx.core as mx
import mlx.nn as nn
import numpy as np
from ase.build import fcc111, molecule

import mlx_neighbor

CUTOFF, FEATURES = 5.0, 16


class Potential(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(119, FEATURES)
        self.filter = nn.Linear(FEATURES, FEATURES)
        self.readout = nn.Linear(FEATURES, 1)

    def __call__(self, positions, box, numbers, graph):
        r = graph.distances(positions, box)[:, None]
        # Zero beyond the cutoff, which silences both the skin's pairs and the padding.
        envelope = mx.maximum(1 - (r / CUTOFF) ** 2, 0) ** 3
        radial = mx.exp(-4 * (r - mx.linspace(0, CUTOFF, FEATURES)) ** 2)
        features = self.embedding(numbers)
        messages = features[graph.j] * self.filter(radial) * envelope
        return self.readout(nn.silu(features.at[graph.i].add(messages))).sum()


atoms = fcc111("Pt", size=(3, 3, 3), vacuum=6.0)  # periodic along two axes
adsorbate = molecule("CO")
adsorbate.translate(atoms.positions[-1] + [0, 0, 2.5])
atoms += adsorbate

mx.random.seed(0)
model = Potential()
mx.eval(model.parameters())
energy_and_gradient = mx.compile(mx.value_and_grad(lambda *arguments: model(*arguments)))
neighbors = mlx_neighbor.NeighborList(CUTOFF, skin=0.5, periodic=atoms.pbc)
positions, box = mx.array(atoms.positions), mx.array(np.array(atoms.cell))
numbers = mx.array(atoms.numbers)

energies = []
for _ in range(30):  # steepest descent
    neighbors.update(positions, box)
    energy, gradient = energy_and_gradient(positions, box, numbers, neighbors.padded)
    positions = positions - 0.02 * gradient / mx.abs(gradient).max()
    energies.append(energy.item())
print(f"energy {energies[0]:.4f} to {energies[-1]:.4f}, with {neighbors.generation} builds")
