"""Velocities keep their temperature when the masses change."""

import numpy as np
import pytest

import mlx_md
from command_line import log_of, succeed
from methanes import write_methanes
from mlx_md import files, read_input


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_warm(hydrogen_mass=None, along_edge=4):
    """warm.xml, with Maxwell velocities for these masses. Returns their input."""
    positions, box = write_methanes(along_edge)
    cold = read_input("methanes.top", "methanes.xml", hydrogen_mass=hydrogen_mass)
    warm = mlx_md.Simulation(cold.system, mlx_md.Langevin(0.002, 300), positions, seed=1)
    files.write_state("warm.xml", positions, warm.velocities, box)
    return files.Input(cold.system, positions, warm.velocities)


def kinetic_energy(start):
    return (start.system.masses[:, None] * start.velocities**2).sum() / 2


@pytest.mark.parametrize("mass", [1.5, 3])
def test_energy_momentum_and_constraints_are_kept(mass):
    before = write_warm()
    after = read_input("methanes.top", "warm.xml", hydrogen_mass=mass)
    assert kinetic_energy(after) == pytest.approx(kinetic_energy(before), rel=1e-9)
    np.testing.assert_allclose(after.system.masses @ after.velocities, 0, atol=1e-3)
    i, j = after.system.constraint_pairs.T
    stretching = (after.positions[i] - after.positions[j]) * (
        after.velocities[i] - after.velocities[j]
    )
    assert abs(stretching.sum(axis=1)).max() < 1e-7


def test_a_run_starts_at_the_same_temperature_also_back_from_heavy_hydrogens():
    expected = kinetic_energy(write_warm())
    still = "--integrator verlet --timestep-fs 0.01 --steps 1"
    succeed(f"run methanes.top warm.xml --hydrogen-mass 3 --out heavy {still}")
    succeed(f"run methanes.top heavy --hydrogen-mass 1.008 --out light {still}")
    for folder in ("heavy", "light"):
        assert log_of(folder)["kinetic_kj_mol"][0] == pytest.approx(expected, rel=1e-3)
    for source in ("heavy", "heavy/state.xml", "heavy/checkpoint.mlxmd"):
        ordinary = read_input("methanes.top", source)
        assert ordinary.system.masses[1] == 1.008
        assert kinetic_energy(ordinary) == pytest.approx(expected, rel=1e-3)


@pytest.mark.parametrize("mass", [1.5, 3])
def test_a_restart_from_a_run_with_the_same_heavy_hydrogens_is_left_alone(mass):
    before = write_warm(mass, along_edge=6)
    after = read_input("methanes.top", "warm.xml", hydrogen_mass=mass)
    np.testing.assert_array_equal(after.velocities, before.velocities)
