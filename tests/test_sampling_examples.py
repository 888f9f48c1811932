"""The thermostat, barostat, Monte Carlo and minimizer in examples/, against exact results.

tools/validate.py runs them on water for long enough to test their ensembles.
"""

import ast
import functools
from pathlib import Path

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import mlx_md
from example_scripts import example
from mlx_md.model.units import BAR
from mlx_md.system import BOLTZMANN
from simulations import constraint_error, gas, on_cpu, same_state, start, total_energy, water

EXAMPLES = Path(__file__).parents[1] / "examples"
NAMES = {
    "nose_hoover": "nose_hoover",
    "hybrid_monte_carlo": "hybrid_monte_carlo",
    "cell_rescaling": "CellRescaling",
    "fire": "fire",
}
nose_hoover, hybrid_monte_carlo, CellRescaling, fire = map(example, NAMES, NAMES.values())


def sampled(simulation, count, every, measure):
    return np.array([(simulation.run(every), measure())[1] for _ in range(count)])


@pytest.mark.parametrize("script", NAMES)
def test_an_example_is_short_and_uses_public_names_alone(script):
    text = (EXAMPLES / f"{script}.py").read_text()
    assert len(text.splitlines()) < 40
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("mlx_md"):
            assert node.module == "mlx_md"
            assert {alias.name for alias in node.names} <= set(mlx_md.__all__)
        if isinstance(node, ast.Attribute):
            assert node.attr not in ("lazy", "engine")
            assert not node.attr.startswith("_")


def test_the_chain_heats_water_and_conserves_its_energy():
    simulation = start(water(), nose_hoover(0.002, 400, period=0.1))
    simulation.run(1)  # as the velocities of Langevin lag by half a step
    rows = sampled(
        simulation, 60, 10, lambda: (simulation.conserved_energy(), total_energy(simulation))
    )
    conserved, total = rows.T
    assert np.ptp(total) > 1000
    assert np.ptp(conserved) < 0.015 * np.ptp(total)
    assert sampled(simulation, 30, 10, simulation.temperature).mean() == pytest.approx(400, abs=8)


def test_the_chain_follows_its_equations_of_motion():
    """Nothing but the thermostat changes the kinetic energy of a gas."""
    simulation = start(gas(), nose_hoover(0.001, 450, period=0.2))
    simulation.run(1)
    freedom, inertia = simulation.degrees_of_freedom, (0.2 / (2 * np.pi)) ** 2

    def present():
        """The odd links are half a step behind, so it takes a step to see where they are."""
        links = ("first", "second", "third")
        hotness, now = simulation.temperature() / 450, dict(simulation.variables)
        simulation.run(1)
        first, _, third = ((now[name] + simulation.variables[name]) / 2 for name in links)
        return [hotness, first, now["second"], third]

    def rates(_, y):
        hotness, a, b, c = y
        pushes = np.array([hotness, freedom * inertia * a**2, inertia * b**2]) - 1
        return [-2 * a * hotness, *(pushes / inertia - [a * b, b * c, 0])]

    exact = solve_ivp(rates, (0, 0.1), present(), rtol=1e-9, atol=1e-9).y[:, -1]
    simulation.run(99)
    assert present() == pytest.approx(exact, rel=0.02, abs=0.02)


@functools.cache
def springs(stiffness=4000.0):
    """Eight atoms that feel only a trap each."""
    system = gas(1)[0].nonbonded
    nothing = np.zeros(8)
    lennard_jones = mlx_md.system.MixedLennardJones(nothing, nothing)
    nonbonded = mlx_md.system.Nonbonded(nothing, lennard_jones, [], 0.9, None, 5e-4, 3, system.grid)
    atoms = mlx_md.System(np.full(8, 10.0), [4, 4, 4], nonbonded, [], [], range(8), False)
    places = 1 + 2.0 * np.indices((2, 2, 2)).reshape(3, -1).T
    return (atoms, places, None), mlx_md.Restraints(range(8), stiffness, places)


def test_hybrid_monte_carlo_has_no_error_from_its_time_step():
    """With an angular frequency of 20/ps and 0.05 ps, Verlet alone would be 33% too high."""
    made, traps = springs()
    simulation = start(made, hybrid_monte_carlo(0.05, 300, substeps=2), restraints=traps)
    simulation.run(100)
    energies = sampled(simulation, 600, 4, simulation.potential_energy)
    assert energies.mean() == pytest.approx(12 * BOLTZMANN * 300, rel=0.06)  # four standard errors
    assert 0.3 < simulation.variables["accepted"] / simulation.step < 0.9


def test_hybrid_monte_carlo_rejects_trials_that_blow_up():
    simulation = start(water(), hybrid_monte_carlo(0.02, 300, substeps=5))
    simulation.run(1)
    before = simulation.positions
    simulation.run(4)
    assert simulation.variables["accepted"] == 0
    np.testing.assert_allclose(simulation.positions, before, atol=1e-6)


def test_hybrid_monte_carlo_moves_water():
    simulation = start(water(), hybrid_monte_carlo(0.002, 300))
    simulation.run(30)
    assert 15 <= simulation.variables["accepted"] <= 30
    assert np.linalg.norm(simulation.positions - water()[1], axis=1).mean() > 0.02
    assert constraint_error(simulation) < 2e-6


def test_cell_rescaling_gives_a_gas_its_exact_distribution_of_volume():
    pressure = 41 * BOLTZMANN * 300 / (100 * BAR)  # so the mean volume is 100 nm^3
    barostat = CellRescaling(pressure, coupling_time=0.02, compressibility=1 / pressure, every=1)
    simulation = start(gas(), moves=[barostat])
    simulation.run(100)
    volumes = sampled(simulation, 300, 10, simulation.volume)
    assert volumes.mean() == pytest.approx(100, rel=0.055)  # four standard errors
    assert volumes.std() == pytest.approx(100 / 41**0.5, rel=0.2)


def test_cell_rescaling_brings_water_to_its_pressure():
    simulation = start(water(), moves=[CellRescaling(3000, coupling_time=0.1, every=5)])
    simulation.run(300)
    assert sampled(simulation, 60, 10, simulation.pressure).mean() == pytest.approx(3000, abs=200)


def test_fire_finds_the_bottom_of_a_trap():
    (system, places, _), traps = springs()
    off = places + np.random.default_rng(0).normal(0, 0.1, places.shape)
    simulation = start((system, off, None), fire(0.02), restraints=traps)
    simulation.run(150)
    np.testing.assert_allclose(simulation.positions, places, atol=1e-5)


def test_fire_minimizes_water_as_far_as_the_minimizer_does():
    system, positions, _ = water()
    ours, reference = (start((system, positions, None), fire()) for _ in range(2))
    before = ours.potential_energy()
    drop = before - reference.minimize().energy
    ours.run(600)
    assert before - ours.potential_energy() > 0.97 * drop
    reference.set_positions(ours.positions)
    assert reference.minimize(max_iterations=0).rms_force < 10


@on_cpu
@pytest.mark.parametrize(
    "options",
    [
        {"integrator": nose_hoover(0.002, 300)},
        {"integrator": hybrid_monte_carlo(0.002, 300, substeps=3)},
        {"moves": [CellRescaling(every=3)]},
    ],
    ids=["chain", "hybrid", "cell"],
)
def test_a_checkpoint_resumes_each(options, tmp_path):
    whole, resumed = (start(water(), **options) for _ in range(2))
    whole.run(7)
    whole.save_checkpoint(tmp_path / "run.chk")
    resumed.load_checkpoint(tmp_path / "run.chk")
    for simulation in whole, resumed:
        simulation.run(7)
    assert same_state(whole, resumed)
