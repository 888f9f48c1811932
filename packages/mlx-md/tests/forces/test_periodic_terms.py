"""Terms that cross the box, the plain Ewald sum, and NonbondedForces in parts."""

import copy
from dataclasses import replace

import numpy as np
import pytest

import mlx_md
from cases import openmm
from force_field_helpers import relative_rms
from made_up import CUBE, SKEWED, assert_agrees, both_routes, chains, simulation_of
from mlx_md import files
from mlx_md.files.to_openmm import to_openmm
from mlx_md.forces.nonbonded import ewald
from mlx_md.system import BOLTZMANN
from mlx_md.terms import Bonds


def assert_virial_is_the_slope(simulation, tolerance):
    """Of the energy as molecules follow a strain, by float32 differences."""
    system, positions, box = simulation.system, simulation.positions, simulation.box
    virial = np.array(simulation.engine.measured().state.virial(), np.float64)
    centers = np.array([positions[system.molecules == m].mean(axis=0) for m in system.molecules])
    for a, b in (0, 0), (2, 2), (1, 0), (2, 1):
        energies = []
        for size in -1e-3, 1e-3:
            strain = size * np.outer(np.eye(3)[a], np.eye(3)[b])
            simulation.set_positions(positions + centers @ strain, box + box @ strain)
            energies.append(simulation.potential_energy())
        slope = (energies[0] - energies[1]) / 2e-3
        assert virial[a, b] == pytest.approx(slope, abs=tolerance * np.abs(virial).max())


@both_routes
@pytest.mark.parametrize("box", [CUBE, SKEWED], ids=["cube", "skewed"])
def test_atoms_may_be_in_any_image(box, route, tmp_path):
    source, positions = chains("PME", box, periodic_terms=True)
    # A term that is not periodic keeps its length of more than half the box.
    source.addForce(spring := openmm.HarmonicBondForce())
    spring.addBond(0, 134, 1.0, 5)
    positions += np.random.default_rng(0).integers(-1, 2, positions.shape) @ box
    files.write_prepared(tmp_path / "system", files.Input(mlx_md.from_openmm(source), positions))
    simulation = simulation_of(mlx_md.read_input(tmp_path / "system").system, positions)
    np.testing.assert_allclose(simulation.positions, positions, atol=1e-6)
    assert_agrees(source, simulation)
    assert_agrees(to_openmm(simulation.system, positions), simulation)


def ring(box, beads=10, k=500.0):
    """A chain that is bonded to its own image along the last box vector."""
    pairs = np.c_[np.arange(beads), np.roll(np.arange(beads), 1)]
    bonds = Bonds(pairs, np.full(beads, 0.4), np.full(beads, k))
    system = mlx_md.System(np.full(beads, 20.0), box, None, [], [], np.zeros(beads), False)
    return replace(system, periodic_terms=[bonds]), np.outer(np.arange(beads) / beads, box[2])


def test_the_virial_of_an_infinite_polymer():
    system, positions = ring(SKEWED)
    noise = np.random.default_rng(0).normal(0, 0.03, positions.shape)
    assert_virial_is_the_slope(simulation_of(system, positions + noise), 2e-3)


def test_a_barostat_feels_the_tension_of_an_infinite_polymer():
    """The beads are too heavy to move, so the bond through the box takes all of each change."""
    system, positions = ring(CUBE, k=5000.0)
    barostat = mlx_md.MonteCarloBarostat(0, every=1, anisotropic=True, fixed_axes="xy")
    system = replace(system, masses=np.full(10, 1e9))
    simulation = simulation_of(system, positions, mlx_md.Langevin(1e-6, 300), barostat=barostat)
    simulation.run(100)
    lengths = []
    for _ in range(150):
        simulation.run(4)
        lengths.append(simulation.box[2, 2])
    spread = np.sqrt(BOLTZMANN * 300 / 5000)
    assert np.mean(lengths) == pytest.approx(2.7 + 0.4, abs=0.5 * spread)
    assert np.std(lengths) == pytest.approx(spread, rel=0.3)


@both_routes
def test_the_ewald_sum_is_openmms(route, monkeypatch):
    monkeypatch.setattr(ewald.ROUTE, "use_kernels", lambda: route == "kernels")
    source, positions = chains("Ewald", np.diag([2.5, 3.0, 4.1]))
    simulation = simulation_of(source, positions)
    assert_agrees(source, simulation)
    simulation.run(3)
    assert_agrees(to_openmm(simulation.system, positions), simulation)


def test_the_ewald_sum_in_a_skewed_box_is_that_of_a_fine_mesh():
    source, positions = chains("PME", SKEWED)
    source.getForce(0).setIncludeDirectSpace(False)
    system = mlx_md.from_openmm(source)
    by_mesh, by_waves = (
        simulation_of(replace(system, nonbonded=replace(system.nonbonded, **scheme)), positions)
        for scheme in (
            {"alpha": 2.0, "grid": (64, 64, 64)},
            {"alpha": 2.0, "grid": (10, 10, 10), "electrostatics": "ewald"},
        )
    )
    ours, fine = (each.engine.measured().state.forces("mesh") for each in (by_waves, by_mesh))
    assert relative_rms(np.array(ours), np.array(fine)) < 5e-5
    assert_virial_is_the_slope(by_waves, 5e-3)


def test_too_many_waves_are_refused():
    source, positions = chains("Ewald", 100 * CUBE, side=1)
    with pytest.raises(ValueError, match="Use PME"):
        simulation_of(source, positions)


@both_routes
def test_several_nonbonded_forces_of_which_one_has_no_direct_space(route):
    source, positions = chains("PME", SKEWED)
    source.getForce(0).setIncludeDirectSpace(False)
    assert_agrees(source, simulation_of(source, positions))
    for method, seed in ("PME", 1), ("CutoffPeriodic", 2):
        other, _ = chains(method, SKEWED, seed)
        source.addForce(copy.deepcopy(other.getForce(0)))
    simulation = simulation_of(source, positions)
    simulation.run(5)
    assert {"coulomb_reciprocal_2", "lennard_jones_3"} <= simulation.energy_terms().keys()
    assert_agrees(source, simulation)
    assert_agrees(to_openmm(simulation.system, positions), simulation)
