"""Small simulations for the tests."""

import functools

import mlx.core as mx
import numpy as np
import pytest

import cases
import mlx_md
from mlx_md.system import MixedLennardJones, Nonbonded

on_cpu = pytest.mark.skipif(
    mx.default_device() != mx.cpu, reason="only the CPU repeats a run bit for bit"
)


@functools.cache
def water(edge=2.0, model="tip3p"):
    """A system, and positions and velocities after a short equilibration."""
    system, topology, positions = cases.water_box(edge, model)
    return _relaxed(mlx_md.from_openmm(system, topology), positions)


@functools.cache
def peptide(**options):
    system, topology, positions = cases.peptide(**options)
    return _relaxed(mlx_md.from_openmm(system, topology), positions)


def _relaxed(system, positions):
    simulation = mlx_md.Simulation(system, mlx_md.Langevin(0.002, 300, 20), positions, seed=0)
    simulation.minimize(max_iterations=60)
    simulation.run(400)
    return system, simulation.positions, simulation.velocities


def start(made, integrator=None, seed=1, **options):
    system, positions, velocities = made
    integrator = integrator or mlx_md.Langevin(0.002, 300)
    return mlx_md.Simulation(system, integrator, positions, velocities, seed=seed, **options)


def constraint_error(simulation):
    system, positions = simulation.system, simulation.positions
    i, j = system.constraint_pairs.T
    return np.abs(
        np.linalg.norm(positions[i] - positions[j], axis=1) / system.constraint_lengths - 1
    ).max()


def total_energy(simulation):
    return simulation.potential_energy() + simulation.kinetic_energy()


def same_state(a, b):
    return all(
        np.array_equal(getattr(a, x), getattr(b, x)) for x in ("positions", "velocities", "box")
    )


@functools.cache
def gas(molecules=40, edge=4.0):
    """Rigid waters that do not interact."""
    system, positions, velocities = water()
    atoms, kept = 3 * molecules, (system.constraint_pairs < 3 * molecules).all(axis=1)
    nothing = np.zeros(atoms)
    pairs = system.constraint_pairs[kept]
    ideal = mlx_md.System(
        masses=system.masses[:atoms],
        box=edge * np.eye(3),
        nonbonded=Nonbonded(
            nothing, MixedLennardJones(nothing, nothing), pairs, 0.9, alpha=3.0, grid=(8, 8, 8)
        ),
        constraint_pairs=pairs,
        constraint_lengths=system.constraint_lengths[kept],
        molecules=system.molecules[:atoms],
        remove_center_of_mass_motion=True,
    )
    places = np.random.default_rng(0).random((molecules, 3)) * edge
    return ideal, positions[:atoms] + places.repeat(3, axis=0), velocities[:atoms]
