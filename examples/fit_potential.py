"""Fits charges and a small network to the forces in molten salt, and runs dynamics with them.

The data come from a made-up reference: charges of 0.9 and a Born-Mayer repulsion. The model knows
neither. Units are nm, ps, e and kJ/mol.
"""

import argparse
from functools import partial
from typing import NamedTuple

import mlx.core as mx
import mlx.optimizers
import numpy as np
from ase.build import bulk

import mlx_md
from mlx_neighbor import PaddedPairs, find_padded
from mlx_pme import PME

CUTOFF, COULOMB, WIDTH = 0.6, 138.935458, 12
LATTICE = 6.4  # in angstroms, for the density of the melt
CELLS = (1, 1, 2), (1, 2, 2), (2, 1, 3), (2, 2, 2)  # of 16 to 64 ions, all under two cutoffs wide
REFERENCE = {"charge": mx.array(0.9), "sizes": mx.array([0.336, 0.371, 0.403])}


class Batch(NamedTuple):
    positions: mx.array  # (atoms, 3), of all its structures
    boxes: mx.array  # (structures, 3, 3)
    structure: mx.array  # (atoms,)
    species: mx.array  # (atoms,): 0 for sodium, and 1 for chloride
    pairs: PaddedPairs
    forces: mx.array


def born_mayer(weights, r, kinds):
    return mx.exp((weights["sizes"][kinds] - r) / 0.032)


def network(weights, r, kinds):
    """One hidden layer, times a soft core that keeps ions apart where there are no data."""
    # Products and sums, as a matmul keeps only three digits on some GPUs.
    hidden = mx.tanh((r[:, None] - 0.3) / 0.1 * weights["slopes"] + weights["biases"])
    output = (hidden * weights["readout"][kinds]).sum(axis=1) + weights["offsets"][kinds]
    return mx.exp(output) * (0.4 / r) ** 6


def first_weights():
    slopes, biases = 0.5 * mx.random.normal((2, WIDTH), key=mx.random.key(0))
    rest = {"readout": mx.zeros((3, WIDTH)), "offsets": mx.zeros(3), "charge": mx.array(0.5)}
    return {"slopes": slopes, "biases": biases, **rest}


def energies(repulsion, weights, pme, species, positions, box, pairs, batch=None):
    """Shares of the energy: one for each pair, and then the Coulomb energy of each structure."""
    r = mx.minimum(pairs.distances(positions, box, batch), CUTOFF)
    window = (1 - (r / CUTOFF) ** 6) ** 3
    short = repulsion(weights, r, species[pairs.i] + species[pairs.j]) * window / 2
    charges = weights["charge"] * (1 - 2 * species)
    return mx.concatenate(
        [short, pme.energy(positions, charges, box, pairs, batch=batch).flatten()]
    )


def melt(cell, repulsion, weights, temperature):
    """A simulation of a crystal that will melt, and its species."""
    salt = bulk("NaCl", "rocksalt", LATTICE, cubic=True) * cell
    loaded, species = mlx_md.from_ase(salt), mx.array(salt.numbers == 17).astype(mx.int32)
    pme = PME.from_tolerance(loaded.system.box, CUTOFF, 1e-4, prefactor=COULOMB)

    def energy(positions, box, neighbors, weights):
        return energies(repulsion, weights, pme, species, positions, box, neighbors)

    force = mlx_md.CustomForce(energy, "salt", CUTOFF, {"weights": weights})
    integrator = mlx_md.Langevin(0.004, temperature, friction=5)
    system, positions = loaded.system, loaded.positions
    return mlx_md.Simulation(system, integrator, positions, seed=1, custom_forces=[force]), species


def data_set(count, steps_between):
    """Batches that each hold one structure of every size."""
    simulations, species = zip(*(melt(c, born_mayer, REFERENCE, 2500) for c in CELLS), strict=True)
    structure = mx.array(np.repeat(range(len(CELLS)), list(map(len, species))))
    boxes = mx.array(np.array([each.box for each in simulations]))
    for _ in range(count):
        for simulation in simulations:
            simulation.run(steps_between)
        positions = mx.array(np.concatenate([each.positions for each in simulations]))
        forces = mx.array(np.concatenate([each.forces() for each in simulations]))
        pairs = find_padded(positions, CUTOFF, boxes, batch=structure)
        yield Batch(positions, boxes, structure, mx.concatenate(list(species)), pairs, forces)


def force_loss(pme, weights, batch):
    """The mean square error of the model's forces, relative to the data's mean square."""

    def energy(positions):
        arrays = batch.species, positions, batch.boxes, batch.pairs, batch.structure
        return energies(network, weights, pme, *arrays).sum()

    errors = mx.grad(energy)(batch.positions) + batch.forces
    return mx.square(errors).mean() / mx.square(batch.forces).mean()


def fit(training, held_out, steps, compiled):
    """The weights, and their RMS error on the held-out forces, relative to those."""
    loss = partial(
        force_loss, PME.from_tolerance(training[0].boxes, CUTOFF, 5e-4, prefactor=COULOMB)
    )
    gradient = mx.compile(mx.grad(loss)) if compiled else mx.grad(loss)
    optimizer = mlx.optimizers.Adam(mlx.optimizers.cosine_decay(0.06, steps), betas=[0.8, 0.95])
    weights = first_weights()
    for step in range(steps):
        batch = training[step % len(training)]
        weights = optimizer.apply_gradients(gradient(weights, batch), weights)
        mx.eval(weights, optimizer.state)
    return weights, np.sqrt(np.mean([loss(weights, batch).item() for batch in held_out]))


def constant_energy(weights, cell, steps):
    """The range of the total energy in kT for each ion, and the mean temperature."""
    simulation, species = melt(cell, network, weights, 1500)
    simulation.run(steps // 10)
    simulation.integrator, samples = mlx_md.Verlet(0.002), []
    for _ in range(20):
        simulation.run(steps // 20)
        samples.append((simulation.conserved_energy(), simulation.temperature()))
    totals, temperatures = np.transpose(samples)
    return np.ptp(totals) / (len(species) * 0.0083145 * temperatures.mean()), temperatures.mean()


def main(short=False, compiled=False):
    batches, between, steps, cell, length = (
        (5, 12, 80, (2, 2, 2), 100) if short else (50, 25, 1500, (3, 3, 3), 10_000)
    )
    data = list(data_set(batches, between))
    weights, error = fit(data[: batches * 4 // 5], data[batches * 4 // 5 :], steps, compiled)
    print(f"charge: {weights['charge'].item():.4f} e")
    print(f"error of held-out forces: {100 * error:.2f} %")
    spread, temperature = constant_energy(weights, cell, length)
    print(f"temperature in {length * 0.002:g} ps at constant energy: {temperature:.0f} K")
    print(f"range of the total energy: {spread:.1e} kT/ion")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--short", action="store_true", help="a trial of a few seconds")
    parser.add_argument("--compiled", action="store_true", help="compile training, for a GPU")
    main(**vars(parser.parse_args()))
