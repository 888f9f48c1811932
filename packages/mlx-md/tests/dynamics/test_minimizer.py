"""The minimizer against closed forms, OpenMM, and forces projected in float64."""

import dataclasses

import numpy as np
import openmm
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

import cases
import mlx_md
from mlx_md.system import MixedLennardJones, Nonbonded
from simulations import constraint_error, peptide, start, water


def rms_force(simulation):
    """On a movable atom, after taking off all that the constraints can bear."""
    system, x, forces = simulation.system, simulation.positions, simulation.forces()
    free = system.masses > 0
    pairs = system.constraint_pairs[free[system.constraint_pairs].any(axis=1)]
    bonds = x[pairs[:, 0]] - x[pairs[:, 1]]
    values = np.stack([bonds, -bonds], axis=1) * free[pairs][:, :, None]
    rows, columns = np.arange(len(pairs)).repeat(6), 3 * pairs[:, :, None] + np.arange(3)
    normals = sparse.csr_array((values.ravel(), (rows, columns.ravel())), (len(pairs), x.size))
    left = (forces * free[:, None]).ravel()
    if len(pairs):
        left = left - normals.T @ spsolve(normals @ normals.T, normals @ left)
    return np.sqrt(left @ left / free.sum())


def at_rest(made, hydrogen_mass=None):
    source, topology, positions = made
    system = mlx_md.from_openmm(source, topology)
    if hydrogen_mass:
        system = mlx_md.repartition_hydrogen_mass(system, hydrogen_mass)
    return mlx_md.Simulation(system, mlx_md.Verlet(0.001), positions)


@pytest.mark.parametrize(
    ("make", "hydrogen_mass"),
    [
        (lambda: cases.water_box(2.0), None),
        (lambda: cases.water_box(2.0, "tip4pew"), None),
        (lambda: cases.water_box(2.0, constraints=None, rigidWater=False), None),
        (cases.peptide, None),
        (cases.peptide, 3.0),
        (lambda: cases.peptide(constraints=openmm.app.AllBonds), 3.0),
    ],
    ids=["water", "sites", "flexible", "peptide", "heavy hydrogens", "all bonds"],
)
def test_it_reaches_its_tolerance(make, hydrogen_mass):
    simulation = at_rest(make(), hydrogen_mass)
    result = simulation.minimize()
    assert (result.converged, result.outcome) == (True, "the force is within the tolerance")
    assert rms_force(simulation) <= 1.01 * result.rms_force <= 10.1
    assert result.energy == pytest.approx(simulation.potential_energy(), abs=0.1)
    assert not len(simulation.system.constraint_pairs) or constraint_error(simulation) < 2e-5


@pytest.mark.parametrize("name", cases.NAMES)
def test_reference_cases_reach_the_tolerance_and_run(name):
    source, topology, positions = cases.load_case(name)
    system = mlx_md.from_openmm(source, topology)
    simulation = mlx_md.Simulation(system, mlx_md.Langevin(0.002, 300, 50), positions, seed=1)
    assert simulation.minimize(tolerance=30).converged
    assert rms_force(simulation) < 30.3
    simulation.run(100)
    assert simulation.temperature() == pytest.approx(300, abs=40)
    assert constraint_error(simulation) < 2e-5


def test_it_gains_as_much_as_openmm():
    source, topology, positions = cases.water_box(1.3)
    simulation = at_rest((source, topology, positions))
    platform = openmm.Platform.getPlatform("Reference")
    context = openmm.Context(source, openmm.VerletIntegrator(0.001), platform)
    context.setPositions(positions)
    openmm.LocalEnergyMinimizer.minimize(context, maxIterations=300)
    before, ours = simulation.potential_energy(), simulation.minimize().energy
    simulation.positions = context.getState(positions=True).getPositions(asNumpy=True)
    assert before - ours > 0.98 * (before - simulation.potential_energy())


def test_seven_atoms_find_the_pentagonal_bipyramid():
    """Its energy is -16.505384 epsilon: Wales and Doye, J. Phys. Chem. A 101, 5111 (1997)."""
    turn = 2 * np.pi * np.arange(5) / 5
    shape = np.r_[np.c_[np.cos(turn), np.sin(turn), 0 * turn], [[0, 0, 0.6], [0, 0, -0.6]]]
    atoms = MixedLennardJones(np.full(7, 0.34), np.ones(7))
    system = mlx_md.System(
        np.full(7, 40), [3, 3, 3], Nonbonded(np.zeros(7), atoms, [], 1.2), [], [], range(7), False
    )
    positions = 0.35 * shape + np.random.default_rng(0).normal(0, 0.02, (7, 3))
    result = mlx_md.Simulation(system, mlx_md.Verlet(0.001), positions).minimize(tolerance=0.01)
    assert result.converged
    assert result.energy == pytest.approx(-16.505384, abs=1e-4)


def test_frozen_atoms_stay_and_restraints_count():
    system, positions, velocities = peptide()
    frozen = dataclasses.replace(system, masses=system.masses * (np.arange(system.atoms) != 4))
    held = mlx_md.Restraints("backbone", 5000, positions + np.array([0.03, 0, 0]))
    simulation = start((frozen, positions, velocities), restraints=held)
    assert simulation.minimize(tolerance=20).converged
    assert rms_force(simulation) < 20.2
    np.testing.assert_allclose(simulation.positions[4], positions[4], atol=1e-7)


def test_it_says_why_it_ended():
    seen, simulation = [], start(water())
    spent = simulation.minimize(max_iterations=5, report=seen.append)
    assert [so_far.iterations for so_far in seen] == [1, 2, 3, 4, 5]
    assert spent == seen[-1]._replace(outcome="the iterations were spent")
    assert not spent.converged
    stopped = simulation.minimize(report=lambda so_far: so_far.iterations == 3)
    assert (stopped.converged, stopped.iterations, stopped.outcome) == (False, 3, "it was stopped")

    tiny = at_rest(cases.water_box(1.3))
    endless = tiny.minimize(tolerance=0, max_iterations=10**9)
    assert (endless.converged, endless.outcome[:7]) == (False, "no step")
    assert rms_force(tiny) < 3


def test_an_interruption_keeps_the_work_and_the_temperature():
    def interrupt(so_far):
        energies.append(so_far.energy)
        if so_far.iterations == 40:
            raise KeyboardInterrupt

    simulation, energies = start(water()), []
    simulation.set_velocities_to_temperature(300)
    temperature = simulation.temperature()
    with pytest.raises(KeyboardInterrupt):
        simulation.minimize(tolerance=0, report=interrupt)
    assert simulation.potential_energy() == pytest.approx(energies[-1], abs=0.05)
    assert simulation.temperature() == pytest.approx(temperature, rel=1e-3)


@pytest.mark.parametrize("gap", [0, 1e-4, 0.05])
def test_it_survives_a_clash(gap):
    system, positions, velocities = water()
    positions = positions.copy()
    positions[3:6] = positions[:3] + gap
    simulation = start((system, positions, velocities))
    assert simulation.minimize(tolerance=30).converged
    assert rms_force(simulation) < 30.3
    assert constraint_error(simulation) < 2e-5
    simulation.run(50)
