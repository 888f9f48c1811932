"""Systems with no box, with no nonbonded force, or in a box that is nearly empty."""

from dataclasses import dataclass, replace

import mlx.core as mx
import numpy as np
import pytest

import mlx_md
from cases import openmm
from force_field_helpers import relative_rms
from made_up import SKEWED, assert_agrees, both_routes, chains, simulation_of
from mlx_md import files
from mlx_md.engine.pace import Pace
from mlx_md.files.to_openmm import to_openmm
from mlx_md.forces.nonbonded.direct import Direct
from mlx_md.forces.nonbonded.pair_function import Splitting
from simulations import on_cpu, same_state, total_energy

OPEN = ["NoCutoff", "CutoffNonPeriodic"]


def free_atoms(count, box=None):
    return mlx_md.System(np.full(count, 10.0), box, None, [], [], np.arange(count), False)


@both_routes
@pytest.mark.parametrize("method", OPEN)
def test_forces_agree_with_openmm_before_and_after_steps(method, route):
    source, positions = chains(method)
    simulation = simulation_of(source, positions, mlx_md.Langevin(0.001, 300))
    assert (simulation.box, simulation.route) == (None, route)
    assert_agrees(source, simulation)
    simulation.run(30)
    assert_agrees(to_openmm(simulation.system, positions), simulation)


@pytest.mark.parametrize("method", OPEN)
def test_a_molecule_that_has_flown_far_away_spoils_no_other(method):
    source, positions = chains(method)
    near = simulation_of(source, positions + 30 * (np.arange(len(positions)) < 5)[:, None])
    for away in [0, 0, -3e4], [0, 0, 3e4], [-2e5, 1e5, 0]:
        positions[:5] = near.positions[:5] + away
        far = simulation_of(source, positions)
        assert relative_rms(far.forces()[5:], near.forces()[5:]) < 2e-5
        far.run(10)


def test_energy_is_conserved_as_molecules_fly_apart():
    source, positions = chains("NoCutoff", side=2)
    simulation = simulation_of(source, positions, mlx_md.Verlet(0.0005))
    simulation.minimize(max_iterations=20)
    centers = positions.reshape(-1, 5, 3).mean(axis=1).repeat(5, axis=0)
    simulation.velocities = 10 * (centers - centers.mean(axis=0))
    before = total_energy(simulation)
    simulation.run(1000)
    assert np.ptp(simulation.positions) > 4
    assert total_energy(simulation) == pytest.approx(before, abs=1e-4 * simulation.kinetic_energy())
    assert simulation.statistics()["rebuilds"] <= 1


@pytest.mark.parametrize("shape", [np.eye(3), SKEWED / 3.8], ids=["cube", "skewed"])
def test_a_droplet_in_a_huge_box_has_the_lists_of_a_small_one(shape):
    needed = []
    for edge in 6, 2000:
        source, positions = chains("CutoffPeriodic", edge * shape, side=5)
        simulation = simulation_of(source, positions - 1.6)  # which the faces cut
        simulation.run(9)
        needed.append(simulation.engine.loop.saved()["needed"])
        if edge == 6:
            forces = simulation.forces()
    assert relative_rms(simulation.forces(), forces) < 1e-4
    assert needed[1] < 2 * needed[0]


def test_one_atom_falls_in_a_custom_field():
    def energy(positions, box):
        assert box is None
        return 20 * positions[0, 2]

    simulation = simulation_of(
        free_atoms(1), [[0, 0, 5]], custom_forces=[mlx_md.CustomForce(energy)]
    )
    simulation.run(100)
    np.testing.assert_allclose(simulation.positions, [[0, 0, 5 - 0.1**2]], atol=1e-6)
    assert simulation.degrees_of_freedom == 3


@pytest.mark.parametrize("box", [None, [3, 3, 3]], ids=["open", "periodic"])
def test_padded_lists_are_checked_without_a_pair_force(box):
    def repulsion(positions, box, neighbors):
        d = neighbors.vectors(positions, box)
        gap = mx.maximum(0.25 - (d * d).sum(axis=1), 0)
        return 1e4 * mx.where(neighbors.mask, gap * gap, 0).sum()

    force = mlx_md.CustomForce(repulsion, cutoff=0.5)
    positions, velocities = [[0.2, 1, 1], [1.7, 1, 1]], [[5, 0, 0], [-5, 0, 0]]
    simulation = simulation_of(free_atoms(2, box), positions, custom_forces=[force])
    simulation.velocities = velocities
    simulation.run(200)
    np.testing.assert_allclose(simulation.velocities, -np.array(velocities), atol=0.02)


@dataclass(frozen=True)
class OtherPairs:
    nonbonded: mlx_md.system.Nonbonded

    def build(self, setup):
        force = Direct(self.nonbonded, Splitting(), setup.box is not None, setup.kernels)
        force.add_to_names("_other")
        return force


@pytest.mark.parametrize("method", ["CutoffPeriodic", "CutoffNonPeriodic"])
def test_a_force_with_other_exclusions_has_a_schedule_of_its_own(method):
    source, positions = chains(method)
    system = mlx_md.from_openmm(source)
    other = replace(system.nonbonded, exclusions=system.nonbonded.exclusions[20:])
    simulation = simulation_of(replace(system, forces=[OtherPairs(other)]), positions)
    simulation.minimize(max_iterations=20)
    simulation.set_velocities_to_temperature(600)
    before = total_energy(simulation)
    simulation.run(150)
    assert simulation.statistics()["rebuilds"] > 1
    assert total_energy(simulation) == pytest.approx(before, abs=0.02 * simulation.kinetic_energy())
    assert_agrees(to_openmm(replace(system, further_nonbonded=[other]), positions), simulation)


@both_routes
def test_restraints_take_no_image(route):
    positions = np.array([[0, 0, 0], [40, 0, 0.0]])
    sets = [mlx_md.Restraints([0], 2.0, positions + 7), mlx_md.DistanceRestraints([0, 1], upper=10)]
    simulation = simulation_of(free_atoms(2), positions, restraints=sets)
    terms, k = simulation.energy_terms(), np.max(sets[1].force_constant)
    assert terms["restraints"] == pytest.approx(3 * 49)
    assert terms["distance_restraints"] == pytest.approx(k / 2 * 30**2)
    np.testing.assert_allclose(simulation.restraints[0].reference, positions + 7)


@on_cpu
@pytest.mark.parametrize("method", OPEN)
def test_a_prepared_system_and_a_checkpoint_go_on_bit_for_bit(method, tmp_path):
    source, positions = chains(method)
    files.write_prepared(tmp_path / "system", files.Input(mlx_md.from_openmm(source), positions))
    first = simulation_of(source, positions, mlx_md.Langevin(0.001, 300))
    first.run(21)
    first.save_checkpoint(tmp_path / "checkpoint")
    read = mlx_md.read_input(tmp_path / "system")
    second = simulation_of(read.system, read.positions, mlx_md.Langevin(0.001, 300))
    second.load_checkpoint(tmp_path / "checkpoint")
    for each in first, second:
        each.run(30)
    assert same_state(first, second)


@pytest.mark.parametrize("method", OPEN)
def test_stacked_replicas_follow_those_that_run_alone(method):
    source, positions = chains(method, side=2)
    system = mlx_md.from_openmm(source)
    ends = []
    for stacked in True, False:
        each = [
            simulation_of(system, positions + k, mlx_md.Langevin(0.001, 300 + k)) for k in range(3)
        ]
        ensemble = mlx_md.Ensemble(each, stacked)
        ensemble.run(10)
        each[1].velocities *= 0.5
        each[2].target_temperature = 900
        ensemble.run(10)
        assert ensemble.stacked == stacked
        ends.append([simulation.positions for simulation in each])
    np.testing.assert_allclose(*ends, atol=1e-5)


@pytest.mark.parametrize("method", OPEN)
def test_steps_that_are_queued_ahead_as_on_a_gpu_give_the_same(method):
    source, positions = chains(method, side=2)
    each = [simulation_of(source, positions, mlx_md.Langevin(0.001, 300)) for _ in range(2)]
    each[1].engine.loop.pace = Pace(4, 8, 4)
    for simulation in each:
        simulation.run(37)
    np.testing.assert_allclose(each[0].positions, each[1].positions, atol=1e-5)


def test_what_needs_a_box_is_refused():
    source, positions = chains("NoCutoff", side=1)
    simulation = simulation_of(source, positions, mlx_md.Langevin(0.001, 300))
    for ask in simulation.pressure, simulation.volume, simulation.density:
        with pytest.raises(ValueError, match="periodic box"):
            ask()
    with pytest.raises(ValueError, match="barostat needs a periodic box"):
        simulation.barostat = mlx_md.MonteCarloBarostat()
    with pytest.raises(ValueError, match="cannot be given a box"):
        simulation.set_positions(positions, [3, 3, 3])
    with pytest.raises(ValueError, match="needs a cutoff"):
        replace(simulation.system, box=[3, 3, 3])
    with pytest.raises(ValueError, match="pme needs a periodic box"):
        replace(mlx_md.from_openmm(chains("PME", side=1)[0]), box=None)
    source.getForce(1).setUsesPeriodicBoundaryConditions(True)
    with pytest.raises(ValueError, match="NoCutoff beside a periodic force"):
        mlx_md.from_openmm(source)


def test_a_system_of_bonded_terms_alone():
    source, positions = chains("NoCutoff")
    source.removeForce(0)
    source.addForce(openmm.CMMotionRemover())
    simulation = simulation_of(source, positions, mlx_md.Langevin(0.001, 300))
    simulation.run(10)
    assert simulation.system.nonbonded is None
    assert_agrees(source, simulation)
