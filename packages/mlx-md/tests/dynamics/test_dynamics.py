"""Trajectories against OpenMM, closed forms and conservation laws."""

import dataclasses

import mlx.core as mx
import numpy as np
import openmm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import cases
import mlx_md
from mlx_md.dynamics import noise
from mlx_md.dynamics.settings import new_clock
from mlx_md.engine.checks import report
from mlx_md.system import BOLTZMANN, MixedLennardJones, Nonbonded
from simulations import constraint_error, gas, peptide, start, total_energy, water


@pytest.mark.parametrize("constraints", [None, openmm.app.HBonds, openmm.app.AllBonds])
@pytest.mark.parametrize("route", ["kernels", "plain"])
def test_frictionless_langevin_follows_openmm(constraints, route, monkeypatch):
    made = peptide(constraints=constraints)
    if route == "plain":
        monkeypatch.setattr(report, "use_kernels", lambda: False)
    system = dataclasses.replace(made[0], remove_center_of_mass_motion=False)
    simulation = start((system, *made[1:]), mlx_md.Langevin(0.001, 300, friction=0))
    source = cases.peptide(constraints=constraints)[0]
    for k, force in reversed(list(enumerate(source.getForces()))):
        if isinstance(force, openmm.NonbondedForce):
            force.setPMEParameters(simulation.long_range.alpha, *simulation.long_range.grid)
        if isinstance(force, openmm.CMMotionRemover):
            source.removeForce(k)
    integrator = openmm.LangevinMiddleIntegrator(300, 0, 0.001)
    integrator.setConstraintTolerance(1e-8)
    context = openmm.Context(source, integrator, openmm.Platform.getPlatformByName("Reference"))
    context.setPositions(made[1])
    context.setVelocities(made[2])
    integrator.step(12)
    simulation.run(12)
    state = context.getState(positions=True, velocities=True)
    np.testing.assert_allclose(simulation.positions, state.getPositions(True)._value, atol=5e-6)
    np.testing.assert_allclose(simulation.velocities, state.getVelocities(True)._value, atol=2e-3)
    assert constraint_error(simulation) < 2e-5


@pytest.mark.parametrize("route", ["kernels", "plain"])
def test_coupled_solves_side_by_side_give_the_step_of_solves_in_turn(route, monkeypatch):
    """The friction is high, as the solve of velocities shows in proportion to it."""
    made = peptide(constraints=openmm.app.AllBonds)
    if route == "plain":
        monkeypatch.setattr(report, "use_kernels", lambda: False)
    ends = []
    for side_by_side in False, True:
        simulation = start(made, mlx_md.Langevin(0.002, 300, friction=200))
        simulation.engine.dynamics.updater.side_by_side = side_by_side
        simulation.run(3)
        ends.append((simulation.positions, simulation.velocities))
    assert not np.array_equal(ends[0][1], ends[1][1])
    np.testing.assert_allclose(ends[0][0], ends[1][0], rtol=0, atol=1e-6)
    np.testing.assert_allclose(ends[0][1], ends[1][1], rtol=0, atol=5e-4)


def energies(simulation, samples, every):
    values = []
    for _ in range(samples):
        simulation.run(every)
        values.append(total_energy(simulation))
    return np.array(values)


@pytest.mark.parametrize("model", ["tip3p", "tip4pew"])
def test_halving_the_step_cuts_the_energy_fluctuation_fourfold(model):
    system, positions, velocities = water(model=model)
    smooth = dataclasses.replace(system.nonbonded, switch=0.7, ewald_tolerance=1e-5)
    made = dataclasses.replace(system, nonbonded=smooth), positions, velocities
    spreads = [energies(start(made, mlx_md.Verlet(0.002 / n)), 100, n).std() for n in (1, 2)]
    assert 3 < spreads[0] / spreads[1] < 5


def test_energy_and_momentum_are_conserved_far_from_the_origin():
    system, positions, velocities = water()
    system = dataclasses.replace(system, remove_center_of_mass_motion=False)
    far = positions + 1000 * system.box.sum(axis=0)
    simulation = start((system, far, velocities), mlx_md.Verlet(0.002))
    values = energies(simulation, 40, 100)
    assert abs(values[20:].mean() - values[:20].mean()) / 4 / system.atoms < 3e-4  # kJ/mol/ps
    assert (
        np.abs(system.masses @ (simulation.velocities - velocities)).max() / system.masses.sum()
        < 1e-3
    )
    assert constraint_error(simulation) < 2e-6
    assert 0.3 < np.linalg.norm(simulation.positions - far, axis=1).max() < 1.9  # and no jump


@pytest.mark.parametrize(
    "integrator",
    [
        mlx_md.Langevin(0.002, 300, 25),
        mlx_md.VelocityRescale(0.002, 300, 0.02),
        mlx_md.Integrator("V R O R V", 0.002, 300, 25),
    ],
    ids=["langevin", "rescale", "splitting"],
)
def test_kinetic_energy_is_canonical(integrator):
    simulation = start(gas(), integrator)
    simulation.run(200)
    kinetic = []
    for _ in range(300):
        simulation.run(30)
        kinetic.append(simulation.kinetic_energy())
    assert simulation.degrees_of_freedom == 6 * 40 - 3
    canonical = stats.gamma(simulation.degrees_of_freedom / 2, scale=BOLTZMANN * 300)
    assert np.mean(kinetic) == pytest.approx(canonical.mean(), rel=0.022)  # four standard errors
    assert np.std(kinetic) == pytest.approx(canonical.std(), rel=0.17)


def test_fresh_velocities_obey_the_constraints_at_the_right_temperature():
    simulation, temperatures = start(peptide()), []
    for seed in range(20):
        simulation.set_velocities_to_temperature(300, seed)
        temperatures.append(simulation.temperature())
    assert np.mean(temperatures) == pytest.approx(300, abs=6)
    x, v, (i, j) = simulation.positions, simulation.velocities, simulation.system.constraint_pairs.T
    assert np.abs(((x[i] - x[j]) * (v[i] - v[j])).sum(axis=1)).max() < 1e-6
    assert np.abs(simulation.system.masses @ v).max() < 1e-3


def test_frozen_atoms_stay_and_count_for_nothing():
    system, positions, velocities = water()
    frozen = dataclasses.replace(system, masses=system.masses * (system.molecules >= 10))
    simulation = start((frozen, positions, velocities))
    simulation.run(120)
    np.testing.assert_allclose(simulation.positions[:30], positions[:30], atol=1e-9)
    assert simulation.degrees_of_freedom == 2 * (system.atoms - 30)
    simulation.barostat = mlx_md.MonteCarloBarostat(every=2)
    simulation.run(40)
    assert simulation.statistics()["volume moves accepted"] > 0
    np.testing.assert_allclose(simulation.positions[:30], positions[:30], atol=1e-6)


def test_threefry_known_answers():
    """From the test vectors published with the algorithm."""
    for word, expected in [
        (0, [0x9C6CA96A, 0xE17EAE66, 0xFC10ECD4, 0x5256A7D8]),
        (0xFFFFFFFF, [0x2A881696, 0x57012287, 0xF6C7446E, 0xA16A6732]),
    ]:
        words = [mx.array(word, mx.uint32)] * 4
        assert [x.item() for x in noise.threefry(words, words)] == expected


@settings(max_examples=15)
@given(st.sampled_from([0, 2**24, 2**31, 2**32 - 1, 2**40]), st.integers(0, 2**62))
def test_noise_is_normal_and_unrelated_between_keys(step, seed):
    keys = [
        (step, seed, 0),
        (step + 1, seed, 0),
        (step + 2**32, seed, 0),
        (step, seed + 1, 0),
        (step, seed, 1),
    ]
    draws = [np.array(noise.gaussian(new_clock(n, s, 0), p, 4000, True))[:, :3] for n, s, p in keys]
    assert stats.kstest(np.ravel(draws), "norm").pvalue > 1e-4
    columns = np.hstack([*draws, np.roll(draws[0], 1, axis=0)])
    assert np.abs(np.corrcoef(columns.T) - np.eye(18)).max() < 0.08
    plain = noise.gaussian(new_clock(step, seed, 0), 0, 4000, False)
    np.testing.assert_allclose(draws[0], np.array(plain)[:, :3], atol=1e-4)


@pytest.mark.parametrize("first", [2**24, 2**31 - 10, 2**32 - 10])
def test_late_steps_count_on(first):
    whole, halves = start(gas(), step=first), start(gas(), step=first)
    whole.run(20)
    halves.run(12)
    system = halves.system
    halves = start((system, halves.positions, halves.velocities), step=first + 12)
    halves.run(8)
    assert (whole.step, whole.time) == (first + 20, pytest.approx(0.04, rel=1e-12))
    np.testing.assert_allclose(halves.velocities, whole.velocities, atol=1e-4)


def test_settings_change_in_mid_run():
    simulation = start(gas(), mlx_md.Langevin(0.002, 300, 100))
    simulation.run(10)
    simulation.ramp_temperature(900, 400)
    simulation.run(200)
    assert simulation.target_temperature == pytest.approx(600)
    assert simulation.temperature() == pytest.approx(600, rel=0.3)
    simulation.run(400)
    assert simulation.temperature() == pytest.approx(900, rel=0.3)
    simulation.friction, simulation.timestep = 0, 0.0005
    masses, before = simulation.system.masses, simulation.positions
    simulation.run(1)
    moved = masses[:3] @ (simulation.positions - before)[:3]
    np.testing.assert_allclose(moved, 0.0005 * masses[:3] @ simulation.velocities[:3], rtol=1e-3)
    assert simulation.time == pytest.approx(610 * 0.002 + 0.0005)


def test_redundant_constraints_take_no_degrees_of_freedom():
    """Methane with its four bonds and six H-H distances held is a rigid body."""
    corners = 0.063 * np.array([[0, 0, 0], [1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]])
    x = (0.7 * np.indices((3, 3, 3)).reshape(3, -1).T[:, None] + corners).reshape(-1, 3)
    pairs = (5 * np.arange(27)[:, None, None] + np.transpose(np.triu_indices(5, 1))).reshape(-1, 2)
    nothing, lengths = np.zeros(135), np.linalg.norm(x[pairs[:, 0]] - x[pairs[:, 1]], axis=1)
    ideal = Nonbonded(nothing, MixedLennardJones(nothing, nothing), pairs, 0.9)
    masses, molecules = np.tile([12, 1, 1, 1, 1], 27), np.arange(27).repeat(5)
    system = mlx_md.System(masses, [2.1] * 3, ideal, pairs, lengths, molecules, True)
    simulation, temperatures = start((system, x, None)), []
    for _ in range(100):
        simulation.set_velocities_to_temperature(300)
        temperatures.append(simulation.temperature())
    assert simulation.degrees_of_freedom == 6 * 27 - 3
    assert np.mean(temperatures) == pytest.approx(300, abs=14)  # four standard errors


@pytest.mark.parametrize("gap", [0, 0.03])
def test_overlapping_atoms_stop_the_run_by_name(gap):
    system, positions, velocities = water()
    positions = positions.copy()
    positions[30:33] = positions[:3] + gap
    simulation = start((system, positions, velocities), step=70)
    with pytest.raises(mlx_md.SimulationError, match=r"step 71 failed.*minimize") as caught:
        simulation.run(100)
    assert {0, 30} <= set(caught.value.atoms)
    assert simulation.step == 70
    assert np.isfinite(simulation.positions).all()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda s, x: mlx_md.Langevin(2, 300), "2 fs is 0.002"),
        (lambda s, x: mlx_md.Langevin(0.002, -1), "temperature"),
        (lambda s, x: mlx_md.Integrator("V X R", 0.002), "splitting"),
        (lambda s, x: start((s, x[1:], None)), "shape"),
        (
            lambda s, x: start((s, np.where(np.arange(len(x))[:, None] == 7, np.nan, x), None)),
            "atom 7",
        ),
        (lambda s, x: start((s, x, None), box=[1.7, 3, 3]), "twice the cutoff"),
        (lambda s, x: start((s, x, None), restraints=mlx_md.Restraints([-1])), "atom -1"),
        (lambda s, x: start((s, x, None)).run(-1), "steps"),
        (lambda s, x: start((s, x, None), mlx_md.Integrator("VRORV", 0.002)).run(1), "temperature"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(ValueError, match=message):
        make(*water()[:2])
