"""Constant pressure, the virial, and restraints in a box that changes."""

import dataclasses

import mlx.core as mx
import numpy as np
import openmm
import pytest

import mlx_md
from mlx_md.dynamics.moves.barostat import HISTORY
from mlx_md.model.units import BAR
from mlx_md.system import BOLTZMANN, MixedLennardJones, Nonbonded
from simulations import constraint_error, gas, peptide, start, water


@pytest.mark.parametrize("semi_isotropic", [False, True])
def test_ideal_gas_volume(semi_isotropic):
    pressure = 201 * BOLTZMANN * 300 / (600 * BAR)  # so the mean volume is 600 nm^3
    barostat = mlx_md.MonteCarloBarostat(pressure, every=1, semi_isotropic=semi_isotropic)
    simulation = start(gas(200, 8.0), barostat=barostat)
    simulation.run(300)
    volumes, fractions = [], simulation.positions[::3] / np.diag(simulation.box)
    for _ in range(400):
        simulation.run(15)
        volumes.append(simulation.volume())
        now = simulation.positions[::3] / np.diag(simulation.box)
        assert np.abs(now - fractions).max() < 0.05, "an atom jumped"
        fractions = now
    assert np.mean(volumes) == pytest.approx(600, rel=0.045)  # four standard errors
    assert np.std(volumes) == pytest.approx(600 / 201**0.5, rel=0.4)
    assert constraint_error(simulation) < 2e-6
    x, y, z = np.diag(simulation.box)
    assert (x == y, x == z) == (True, not semi_isotropic)


def metropolis(volume, growth, log_uniform, power, pressure_over_kt):
    """One move of ln V in an ideal gas, whose weight per unit of ln V is V^power e^(-PV/kT)."""
    gain = power * growth - pressure_over_kt * volume * np.expm1(growth)
    return np.where(log_uniform < gain, volume * np.exp(growth), volume)


def test_a_volume_move_counts_one_more_than_the_molecules():
    """A run is too short to tell N from N + 1 by its mean. So each decision is compared with that
    of a float64 chain, of which many copies have the exact mean volume, (N + 1) kT / P."""
    random, chains, ratio = np.random.default_rng(0), np.full(40_000, 8000.0), 4 / 8000
    for _ in range(100):
        growths, uniforms = random.uniform(-1, 1, len(chains)), random.random(len(chains))
        chains = metropolis(chains, growths, np.log(uniforms), 4, ratio)
    assert chains.mean() == pytest.approx(8000, rel=0.01)

    barostat = mlx_md.MonteCarloBarostat(ratio * BOLTZMANN * 300 / BAR, every=1)
    simulation, differences = start(gas(3, 20.0), barostat=barostat), {3: 0, 4: 0, 5: 0}
    for step in range(800):
        _, size, log_uniform, *_ = barostat.draw(simulation.seed, step)
        growth = size * np.exp(
            mlx_md._simt.to_host(simulation.engine.snapshot.variables[HISTORY])[0, 0]
        )
        before = simulation.volume()
        simulation.run(1)
        for power in differences:
            expected = metropolis(before, growth, log_uniform, power, ratio)
            differences[power] += simulation.volume() != pytest.approx(expected, rel=1e-5)
    assert differences[4] == 0
    assert min(differences[3], differences[5]) >= 2


def test_the_mean_pressure_of_a_gas_is_the_barostats():
    """(N + 1) kT / P is the mean of V, and N kT / V has the mean P, with the centre of mass too."""
    simulation, pressures = start(gas(4), mlx_md.Langevin(0.002, 300)), []
    for _ in range(400):
        simulation.set_velocities_to_temperature(300)
        pressures.append(simulation.pressure())
    assert np.mean(pressures) == pytest.approx(4 * BOLTZMANN * 300 / (64 * BAR), rel=0.08)


@pytest.mark.parametrize("charge", [0, 0.3])
def test_the_pressure_has_the_impulse_of_pairs_that_cross_the_cutoff(charge):
    """Two atoms at evenly spread distances: the work of the pressure is the change of energy."""
    atoms = MixedLennardJones([0.34, 0.34], [1.0, 1.0])
    nonbonded = Nonbonded([charge, -charge], atoms, [], 0.8, ewald_tolerance=0.01)
    system = mlx_md.System([40, 40], [2, 2, 2], nonbonded, [], [], [0, 1], False)
    pair = np.array([[0.1, 0.1, 0.1], [0.9, 0.1, 0.1]])
    simulation = mlx_md.Simulation(system, mlx_md.Verlet(0.001), pair)
    edges = 1 + np.arange(-15, 6) * 0.004
    volumes, energies, pressures = 8 * edges**3, [], []
    for scale in edges[[0, -1]]:
        simulation.set_positions(scale * pair, scale * system.box)
        energies.append(simulation.potential_energy())
    for scale in (edges[1:] + edges[:-1]) / 2:
        simulation.set_positions(scale * pair, scale * system.box)
        pressures.append(BAR * simulation.pressure())
    step = 4 * ((0.34 / 0.8) ** 6 - (0.34 / 0.8) ** 12)
    assert -np.diff(volumes) @ pressures == pytest.approx(energies[1] - energies[0], abs=step / 20)


def test_the_mean_pressure_of_a_liquid_is_the_barostats():
    """Without the impulse at the cutoff, it would be 140 bar higher."""
    lennard_jones = MixedLennardJones(np.full(216, 0.34), np.full(216, 0.996))
    tail = mlx_md.dispersion.dispersion_coefficient(lennard_jones, 0.85, None)
    nonbonded = Nonbonded(np.zeros(216), lennard_jones, [], 0.85, None, 5e-4, 3, (8, 8, 8), tail)
    system = mlx_md.System(np.full(216, 39.95), [2.2] * 3, nonbonded, [], [], range(216), True)
    positions = 2.2 / 6 * np.indices((6, 6, 6)).reshape(3, -1).T
    barostat, pressures = mlx_md.MonteCarloBarostat(100, every=4), []
    simulation = start((system, positions, None), mlx_md.Langevin(0.01, 100, 2), barostat=barostat)
    for _ in range(240):
        simulation.run(12)
        pressures.append(simulation.pressure())
    assert np.mean(pressures[40:]) == pytest.approx(100, abs=45)  # four standard errors


@pytest.mark.parametrize("energy", [1e9, float("nan")])
def test_a_rejected_move_restores_everything(energy):
    edge = float(np.float32(water()[0].box[0, 0]))

    def pinned(positions, box):
        return mx.where(box[0, 0] == edge, 0, energy) + 0 * positions.sum()

    forces = [mlx_md.CustomForce(pinned)]
    still = start(water(), custom_forces=forces)
    tried = start(water(), custom_forces=forces, barostat=mlx_md.MonteCarloBarostat(every=1))
    still.run(20)
    tried.run(20)
    assert (tried.statistics()["volume moves"], tried.statistics()["volume moves accepted"]) == (
        20,
        0,
    )
    np.testing.assert_array_equal(tried.box, still.box)
    np.testing.assert_allclose(tried.positions, still.positions, atol=2e-5)
    np.testing.assert_allclose(tried.velocities, still.velocities, atol=2e-3)


def test_a_box_at_half_density_shrinks_to_water():
    system, positions, velocities = water(2.4)
    scale = 2 ** (1 / 3)
    spread = positions + (scale - 1) * positions[::3].repeat(3, axis=0)
    barostat = mlx_md.MonteCarloBarostat(500, every=2)
    simulation = start(
        (system, spread, velocities),
        mlx_md.Langevin(0.004, 300, 10),
        box=system.box * scale,
        barostat=barostat,
    )
    assert simulation.density() < 0.51
    simulation.run(3000)
    assert simulation.density() == pytest.approx(1.0, abs=0.05)


def test_a_box_under_two_cutoffs_stops_the_run(tmp_path):
    simulation = start(gas(40, 1.9), barostat=mlx_md.MonteCarloBarostat(5000, every=1))
    with pytest.raises(mlx_md.SimulationError, match="under twice the cutoff"):
        simulation.run(1000)
    simulation.save_checkpoint(tmp_path / "run.chk")
    assert 1.6 < simulation.box[0, 0] < 1.8


@pytest.mark.parametrize(
    "made", [peptide, lambda: water(model="tip4pew")], ids=["peptide", "sites"]
)
def test_pressure_matches_finite_differences_of_the_energy(made):
    system, positions, velocities = made()
    charges = system.nonbonded.charges.copy()
    charges[0] += 1
    smooth = dataclasses.replace(
        system.nonbonded, charges=charges, switch=0.7, alpha=4.0, grid=(40, 40, 40)
    )
    system = dataclasses.replace(system, nonbonded=smooth)
    restraints = mlx_md.Restraints(np.arange(40), 5000, positions + 0.02)
    simulation = start((system, positions, velocities), restraints=restraints)

    def of_molecules(values):
        sums = np.column_stack([np.bincount(system.molecules, system.masses * v) for v in values.T])
        return (sums / np.bincount(system.molecules, system.masses)[:, None])[system.molecules]

    pressure, volume, strain, ends = simulation.pressure(), simulation.volume(), 1e-3, []
    for sign in -1, 1:
        simulation.set_positions(
            positions + sign * strain * of_molecules(positions), system.box * (1 + sign * strain)
        )
        ends.append(simulation.potential_energy())
    kinetic = (system.masses @ of_molecules(velocities) ** 2).sum()
    expected = (kinetic - (ends[1] - ends[0]) / (2 * strain)) / (3 * volume * BAR)
    assert pressure == pytest.approx(expected, abs=25)  # its terms are each about 10,000 bar


def test_restraints_hold_at_constant_pressure_and_can_be_released():
    system, positions, _ = peptide()
    held = mlx_md.selection.select(system.topology, "protein and not hydrogen")
    barostat = mlx_md.MonteCarloBarostat(3000, every=5)
    simulation = start(peptide(), barostat=barostat, restraints=mlx_md.Restraints(held, 20_000))
    assert simulation.energy_terms()["restraints"] == pytest.approx(0, abs=1e-3)
    simulation.run(500)
    assert simulation.volume() < 0.95 * np.linalg.det(system.box)

    def strain():
        moves = (simulation.positions - positions)[held]
        return np.sqrt(np.square(moves - moves.mean(axis=0)).sum(axis=1).mean())

    assert strain() < (3 * BOLTZMANN * 300 / 20_000) ** 0.5
    energy = simulation.energy_terms()["restraints"]
    assert energy == pytest.approx(10_000 * len(held) * strain() ** 2, rel=0.3)
    simulation.restraint_force_constant = 0
    assert simulation.energy_terms()["restraints"] == 0
    simulation.run(500)
    assert strain() > 0.04


def test_a_lennard_jones_liquid_has_the_density_that_openmm_finds():
    """Unshifted, unswitched, with the tail correction, and Monte Carlo moves on both sides."""
    source, force = openmm.System(), openmm.NonbondedForce()
    source.setDefaultPeriodicBoxVectors(*2.2 * np.eye(3))
    for _ in range(216):
        source.addParticle(39.9)
        force.addParticle(0, 0.34, 0.996)
    force.setNonbondedMethod(force.PME)
    force.setCutoffDistance(0.8)
    force.setPMEParameters(3.0, 8, 8, 8)
    source.addForce(force)
    positions = 2.2 / 6 * np.indices((6, 6, 6)).reshape(3, -1).T
    barostat = mlx_md.MonteCarloBarostat(100, every=3)
    ours = mlx_md.Simulation(
        mlx_md.from_openmm(source),
        mlx_md.Langevin(0.02, 95, 2),
        positions,
        seed=1,
        barostat=barostat,
    )

    force.setNonbondedMethod(force.CutoffPeriodic)
    moves, integrator = (
        openmm.MonteCarloBarostat(100, 95, 3),
        openmm.LangevinMiddleIntegrator(95, 2, 0.02),
    )
    for random in moves, integrator:
        random.setRandomNumberSeed(1)
    source.addForce(moves)
    theirs = openmm.Context(source, integrator, openmm.Platform.getPlatformByName("Reference"))
    theirs.setPositions(positions)
    volumes = []
    for _ in range(120):
        ours.run(30)
        integrator.step(30)
        volumes.append([ours.volume(), theirs.getState().getPeriodicBoxVolume()._value])
    found, expected = np.mean(volumes[20:], axis=0)
    # About four standard errors. Without the tail correction the volume is 4% larger.
    assert found == pytest.approx(expected, rel=0.013)
