"""The example that fits charges and a network to forces, and then runs with them."""

import mlx.core as mx
import numpy as np
import pytest
from ase import Atoms
from ase.neighborlist import neighbor_list

import pme_reference
from example_scripts import example
from mlx_pme import PME

main, data_set, force_loss, first_weights, CUTOFF, COULOMB = (
    example("fit_potential", name)
    for name in ("main", "data_set", "force_loss", "first_weights", "CUTOFF", "COULOMB")
)


def test_the_fit_finds_the_charge_and_its_dynamics_keeps_the_energy(capsys):
    main(short=True)
    lines = capsys.readouterr().out.splitlines()
    charge, percent, temperature, spread = (float(line.split()[-2]) for line in lines)
    assert charge == pytest.approx(0.9, abs=0.03)
    assert percent < 6
    assert 500 < temperature < 1800
    assert spread < 3e-3


def pair_energies(weights, r, kinds):
    hidden = np.tanh((r[:, None] - 0.3) / 0.1 * weights["slopes"] + weights["biases"])
    output = (hidden * weights["readout"][kinds]).sum(axis=1) + weights["offsets"][kinds]
    return np.exp(output) * (0.4 / r) ** 6 * (1 - (r / CUTOFF) ** 6) ** 3


def loss_in_float64(batch):
    """As a function of the weights, from ASE's pairs and a converged Ewald sum."""
    positions, species, structure, target = (
        np.array(a) for a in (batch.positions, batch.species, batch.structure, batch.forces)
    )
    of_unit_charges, found = [], []
    for k, box in enumerate(np.array(batch.boxes, float)):
        (rows,) = np.nonzero(structure == k)
        x = positions[rows].astype(float)
        of_unit_charges.append(pme_reference.coulomb(x, 1.0 - 2 * species[rows], box).forces)
        i, j, d = neighbor_list(
            "ijD", Atoms(positions=10 * x, cell=10 * box, pbc=True), 10 * CUTOFF
        )
        found.append((rows[i], rows[j], d / 10))
    i, j, vectors = map(np.concatenate, zip(*found, strict=True))
    r, kinds = np.linalg.norm(vectors, axis=1), species[i] + species[j]

    def loss(weights):
        slopes = pme_reference.slope(lambda r: pair_energies(weights, r, kinds), r, 1.0)
        forces = COULOMB * weights["charge"] ** 2 * np.concatenate(of_unit_charges)
        np.add.at(forces, i, (slopes / r)[:, None] * vectors)
        return np.square(forces - target).mean() / np.square(target).mean()

    return loss


def test_the_gradient_of_a_batchs_loss_agrees_with_float64_differences():
    (batch,), random = data_set(1, 8), np.random.default_rng(0)
    weights = {k: np.array(w) + random.normal(0, 0.2, w.shape) for k, w in first_weights().items()}
    pme = PME.from_tolerance(batch.boxes, CUTOFF, 1e-5, prefactor=COULOMB)
    found = mx.grad(force_loss, argnums=1)(pme, {k: mx.array(w) for k, w in weights.items()}, batch)
    loss = loss_in_float64(batch)
    for name, value in weights.items():
        direction = random.normal(size=np.shape(value))
        expected = pme_reference.slope(lambda w, k=name: loss(weights | {k: w}), value, direction)
        assert (np.array(found[name]) * direction).sum() == pytest.approx(expected, rel=1e-3)
