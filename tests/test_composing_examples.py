"""The scripts in examples/, each against something independent."""

import runpy
from collections import Counter
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest

import cases
import mlx_md
from example_scripts import example
from mlx_md.engine.pace import Pace
from mlx_md.forces.force_field import ForceField
from simulations import constraint_error, gas, start, total_energy, water

EXAMPLES = Path(__file__).parents[1] / "examples"


baoab, respa, umbrella = map(example, ("baoab", "respa", "umbrella"))
PairNetwork, neural_force = (
    example("neural_potential", n) for n in ("PairNetwork", "neural_force")
)


def printed_numbers(name, capsys):
    """Runs the script, and returns the number before the unit that ends each line."""
    runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")
    return [float(line.split()[-2]) for line in capsys.readouterr().out.splitlines()]


def used_forces(simulation, group):
    """Those with which the loop's last kick was made. `forces()` has a neighbor list of its own."""
    return np.array(simulation.engine.snapshot.forces[group])[:, :3]


def nearest_image(vectors, box):
    return vectors - np.round(vectors / box.diagonal()) * box.diagonal()


def test_baoab_script(capsys):
    assert printed_numbers("baoab", capsys) == pytest.approx([300] * 4, abs=30)


def test_baoab_without_friction_is_velocity_verlet():
    ours = start(water(), mlx_md.Integrator(baoab, 0.001, 300, friction=0))
    verlet = start(water(), mlx_md.Verlet(0.001))
    for simulation in ours, verlet:
        simulation.run(10)
    assert np.abs(ours.positions - water()[1]).max() > 0.02
    # They differ at third order in the step, as BAOAB follows the constraints in two half drifts.
    assert np.abs(ours.positions - verlet.positions).max() < 1e-4


def test_baoab_gives_an_ideal_gas_the_canonical_kinetic_energy():
    simulation = start(gas(), mlx_md.Integrator(baoab, 0.002, 350, friction=200))
    simulation.run(50)
    temperatures = []
    for _ in range(300):
        simulation.run(5)
        temperatures.append(simulation.temperature())
    width = 350 * np.sqrt(2 / simulation.degrees_of_freedom)
    assert np.mean(temperatures) == pytest.approx(350, abs=4 * width / np.sqrt(300 / 1.3))
    assert np.std(temperatures) == pytest.approx(width, rel=0.15)
    assert constraint_error(simulation) < 2e-5


@pytest.fixture(scope="module")
def flexible_water():
    system = mlx_md.from_openmm(cases.water_box(2.0, constraints=None, rigidWater=False)[0])
    warm = mlx_md.Simulation(system, mlx_md.Langevin(0.0005, 300, 50), water()[1], seed=0)
    warm.run(200)
    return system, warm.positions, warm.velocities


def test_respa_script(capsys):
    verlet, multiple = printed_numbers("respa", capsys)
    assert multiple < verlet / 5


def test_respa_with_one_inner_step_is_velocity_verlet():
    """With constraints, and with a group that the example does not name."""
    runs = [
        start(water(), integrator, restraints=mlx_md.Restraints([0, 3, 6], 1e5))
        for integrator in (mlx_md.Integrator(respa(1), 0.002), mlx_md.Verlet(0.002))
    ]
    for simulation in runs:
        simulation.run(10)
    assert np.abs(runs[0].positions - runs[1].positions).max() < 1e-5
    assert np.abs(runs[0].velocities - runs[1].velocities).max() < 2e-3


def test_respa_conserves_energy_where_verlet_does_not(flexible_water):
    def spread(integrator):
        simulation, energies = start(flexible_water, integrator), []
        for _ in range(30):
            energies.append(total_energy(simulation))
            simulation.run(3)
        return np.std(energies) / simulation.kinetic_energy()

    multiple = spread(mlx_md.Integrator(respa(4), 0.002))
    assert multiple < 0.005
    assert spread(mlx_md.Verlet(0.002)) > 8 * multiple


def test_respa_evaluates_slow_forces_once_a_step(flexible_water, monkeypatch):
    calls, per_step, evaluate = Counter(), [], ForceField.evaluate

    def counted(self, group, *arguments, **options):
        calls[group] += 1
        return evaluate(self, group, *arguments, **options)

    def step(state):
        """Counts for each trace, so that it holds where the step is compiled."""
        state.forces()  # known from the step before, unless the lists are new
        calls.clear()
        state = respa(4)(state)
        per_step.append(dict(calls))
        calls.clear()
        state.forces()
        assert not calls
        return state

    monkeypatch.setattr(ForceField, "evaluate", counted)
    start(flexible_water, mlx_md.Integrator(step, 0.002)).run(3)
    assert per_step
    assert all(counts == {"direct": 1, "mesh": 1, "bonded": 4} for counts in per_step)


def test_umbrella_script(capsys):
    assert printed_numbers("umbrella", capsys) == pytest.approx([0.3, 0.45, 0.6], abs=0.05)


def test_umbrella_matches_its_closed_form_across_the_boundary():
    system, positions, _ = water()
    wrapped = start(water()).wrapped_positions[::3, 0]
    first, second = 3 * int(wrapped.argmin()), 3 * int(wrapped.argmax())
    force = umbrella(first, second, 0.4, force_constant=2000)
    biased, free = start(water(), custom_forces=[force]), start(water())
    vector = nearest_image(positions[second] - positions[first], system.box)
    r = np.linalg.norm(vector)
    for center in 0.4, 1.3:
        force.parameters["center"] = mx.array(center)
        expected = np.zeros_like(positions)
        expected[first] = 2000 * (r - center) * vector / r
        expected[second] = -expected[first]
        assert biased.energy_terms()["umbrella"] == pytest.approx(1000 * (r - center) ** 2, 1e-4)
        assert biased.forces() - free.forces() == pytest.approx(expected, abs=0.02)


def test_a_new_centre_acts_from_the_first_kick():
    """Velocity Verlet begins with the forces of the step before, which had the old centre."""
    force = umbrella(0, 30, 0.4)
    moved = start(water(), mlx_md.Verlet(0.002), custom_forces=[force])
    moved.run(3)
    force.parameters["center"] = mx.array(2.0)
    made = moved.system, moved.positions, moved.velocities
    fresh = start(made, mlx_md.Verlet(0.002), custom_forces=[umbrella(0, 30, 2.0)])
    for simulation in moved, fresh:
        simulation.run(1)
    assert np.abs(moved.velocities - fresh.velocities).max() < 2e-3


def test_a_centre_changed_by_a_reporter_acts_from_the_next_kick():
    class Steering:
        every = 2

        def report(self, simulation):
            self.made = simulation.system, simulation.positions, simulation.velocities
            force.parameters["center"] = mx.array(2.0)

    force, steering = umbrella(0, 30, 0.4), Steering()
    steered = start(water(), mlx_md.Verlet(0.002), custom_forces=[force], reporters=[steering])
    steered.run(3)
    fresh = start(steering.made, mlx_md.Verlet(0.002), custom_forces=[umbrella(0, 30, 2.0)])
    fresh.run(1)
    assert np.abs(steered.velocities - fresh.velocities).max() < 2e-3


def test_neural_potential_script(capsys):
    first, second = printed_numbers("neural_potential", capsys)
    assert np.isfinite([first, second]).all()
    assert first != pytest.approx(second, rel=0.01)


def brute_force(network, simulation):
    """The energy and forces of all pairs, in float64, with the derivative taken by hand."""
    weight, bias, readout = (np.array(network[k], float) for k in ("weight", "bias", "readout"))
    positions = simulation.positions
    vectors = nearest_image(positions[None] - positions[:, None], simulation.box)
    r = np.linalg.norm(vectors, axis=-1)
    i, j = np.nonzero((r > 0) & (r < network.cutoff))
    x = r[i, j] / network.cutoff
    hidden, window = np.tanh(x[:, None] * weight + bias), 1 - x * x
    slope = (1 - hidden**2) @ (weight * readout) * window**2 - hidden @ readout * 4 * x * window
    forces = np.zeros_like(positions)
    np.add.at(forces, i, (slope / network.cutoff / r[i, j])[:, None] * vectors[i, j])
    return (hidden @ readout * window**2).sum() / 2, forces


def assert_network_forces(network, simulation):
    energy, forces = brute_force(network, simulation)
    assert np.abs(used_forces(simulation, "network") - forces).max() < 1e-4 * np.abs(forces).max()
    assert simulation.energy_terms()["network"] == pytest.approx(energy, rel=1e-4)


def test_neural_forces_across_rebuilds_volume_moves_and_new_weights():
    network = PairNetwork(width=2)
    force = neural_force(network)
    simulation = start(
        water(),
        mlx_md.Integrator(baoab, 0.002, 300),
        custom_forces=[force],
        barostat=mlx_md.MonteCarloBarostat(3000, every=3),
    )
    for steps in 1, 5, 11, 7, 13, 2:
        simulation.run(steps)
        assert_network_forces(network, simulation)
    assert simulation.statistics()["rebuilds"] > 3
    assert simulation.statistics()["volume moves accepted"] > 1

    other = PairNetwork(width=2, seed=1)
    force.parameters["weights"] = other.parameters()
    assert simulation.energy_terms()["network"] == pytest.approx(
        brute_force(other, simulation)[0], rel=1e-4
    )
    simulation.run(1)
    assert_network_forces(other, simulation)


def test_neural_forces_while_a_gas_is_squeezed():
    """The number of pairs grows severalfold, so the padded list has to grow in mid-run."""
    network = PairNetwork(cutoff=1.0, width=2)
    network.readout = 0.1 * network.readout
    simulation = start(
        gas(),
        mlx_md.Integrator(baoab, 0.002, 300),
        custom_forces=[neural_force(network)],
        barostat=mlx_md.MonteCarloBarostat(3000, every=1),
    )
    sizes = set()
    while simulation.volume() > 20:
        assert simulation.step < 1000
        simulation.run(9)
        assert_network_forces(network, simulation)
        sizes.add(simulation.engine.loop.progress.lists.padded["network"].i.size)
    assert len(sizes) > 1


def test_neural_forces_after_a_failure_among_steps_that_were_queued_ahead():
    """As on a GPU, lists are also made for the steps after the failed one, which hold NaN."""
    network = PairNetwork(width=2)
    integrator = mlx_md.Integrator(baoab, 0.002, 300, friction=200)
    simulation = start(water(), integrator, custom_forces=[neural_force(network)])
    simulation.engine.loop.pace = Pace(chunk=4, batch=24, ahead=4)
    simulation.run(33)
    simulation.target_temperature = 3000
    simulation.run(30)
    assert simulation.statistics()["replays"] > 0
    assert_network_forces(network, simulation)

    simulation.timestep = 0.05
    with pytest.raises(mlx_md.SimulationError):
        simulation.run(30)
