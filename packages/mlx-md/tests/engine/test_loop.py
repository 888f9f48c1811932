"""No kept step comes from a list that misses a pair, however the loop batches and replays."""

import gc
import threading

import mlx.core as mx
import numpy as np
import pytest
from scipy.spatial import cKDTree

import cases
import mlx_md
import mlx_neighbor
from mlx_md.dynamics import integrators
from mlx_md.engine import costs, loop, tuner
from mlx_md.engine.pace import Pace
from mlx_md.forces.transfer import vectors_of
from simulations import gas, on_cpu, peptide, same_state, start, water


@pytest.fixture
def reckless(monkeypatch):
    """A tuner that likes inner lists, and plans for them and the outer ones to last too long."""
    monkeypatch.setattr(loop, "costs_of_device", lambda _: costs.Costs(0.01, 30, 0, 0, 0))
    reach = tuner.Tuner._reach
    monkeypatch.setattr(tuner.Tuner, "_reach", lambda self, margin: 0.7 * reach(self, margin))


def ahead(simulation, batch=9):
    simulation.engine.loop.pace = Pace(chunk=4, batch=batch, ahead=4)
    return simulation


def keys(i, j):
    return np.minimum(i, j).astype(np.int64) << 32 | np.maximum(i, j)


def assert_complete(system, snapshot, schedule):
    """The pairs of the list that are within the cutoff are those of a float64 search, once each."""
    edges, cutoff = np.diag(np.array(snapshot.box, np.float64)), system.nonbonded.cutoff
    x = vectors_of(snapshot.near_box) + vectors_of(snapshot.corrections)
    i, j, shifts = schedule.listed_pairs()
    near = np.linalg.norm(x[j] - x[i] + shifts * edges, axis=1) <= cutoff
    wanted = cKDTree(x % edges, boxsize=edges).query_pairs(cutoff, output_type="ndarray")
    wanted = np.setdiff1d(keys(*wanted.T), keys(*system.nonbonded.exclusions.T))
    np.testing.assert_array_equal(np.sort(keys(i[near], j[near])), wanted)


@pytest.mark.usefixtures("reckless")
@pytest.mark.parametrize("barostat", [None, mlx_md.MonteCarloBarostat(2000, every=3)])
def test_every_kept_step_of_a_hot_run_has_all_its_pairs(barostat):
    simulation = ahead(start(water(), mlx_md.Langevin(0.002, 900, 20), barostat=barostat))

    def watched(state):
        # A replay overwrites what was thrown away.
        snapshot, schedule = state.lazy.snapshot, state.lazy.lists.schedule
        seen[mlx_md._simt.to_host(snapshot.clock)[0]] = snapshot, schedule
        return integrators.langevin_middle(state)

    seen, stepper = {}, simulation.engine.loop.stepper
    stepper.step, stepper.transform = watched, stepper.transform._replace(lazy=False)
    stepper.recompile()
    simulation.run(150)
    counts = simulation.statistics()
    assert counts["replays"] >= 3
    assert counts["prunes"] > counts["rebuilds"] > 5
    assert sorted(seen) == list(range(150))
    for snapshot, schedule in seen.values():
        assert_complete(simulation.system, snapshot, schedule)


@on_cpu
@pytest.mark.usefixtures("reckless")
@pytest.mark.parametrize("step", [integrators.langevin_middle, "V R O R V"])
def test_batches_splits_and_reports_change_nothing(step):
    class Curious:
        every = 13

        def report(self, simulation):
            steps.append(simulation.step)
            simulation.potential_energy()

    def made(**options):
        barostat = mlx_md.MonteCarloBarostat(every=10)
        return start(water(), mlx_md.Integrator(step, 0.002, 400), barostat=barostat, **options)

    whole, split, steps = made(), ahead(made(reporters=[Curious()]), 7), []
    whole.run(300)
    for length in 137, 1, 162:
        split.run(length)
    assert same_state(whole, split)
    assert steps == list(range(13, 300, 13))
    assert whole.statistics()["replays"] == split.statistics()["replays"] > 0


@on_cpu
def test_threads_and_the_global_seed_do_not_touch_the_noise():
    here, there = start(water()), start(water())
    here.run(20)
    mx.random.seed(5)
    worker = threading.Thread(target=there.run, args=[20])
    worker.start()
    worker.join()
    assert same_state(here, there)


def test_a_list_that_overflows_is_grown_and_the_step_repeated():
    def cramped(*arguments):
        return mlx_neighbor.ScheduleBuilder(*arguments).with_room_for(100)

    roomy, tight = (
        start(water()),
        ahead(start(water(), libraries=mlx_md.Libraries(neighbors=cramped))),
    )
    roomy.run(10)
    tight.run(10)
    assert tight.statistics()["replays"] >= 1
    np.testing.assert_allclose(tight.positions, roomy.positions, atol=1e-5)


def test_a_fault_between_reports_leaves_the_last_sound_step():
    """A wall of NaN that one atom reaches in the middle of a batch."""
    positions = water()[1]
    nothing = [mlx_md.CustomForce(lambda x, box: 0 * x.sum())]
    free = start(water(), mlx_md.Verlet(0.002), custom_forces=nothing)
    path = [(free.run(1), free.positions[0] - positions[0])[1] for _ in range(12)]
    origin = free.wrapped_positions[0] - path[-1]
    reach = (np.linalg.norm(path[7]) + np.linalg.norm(path[8])) / 2

    def wall(x, box):
        d = x[0, :] - mx.array(origin)
        d = d - mx.round(d / box[0, 0]) * box[0, 0]
        return 1e-9 * mx.sqrt(float(reach**2) - (d * d).sum())

    forces = [mlx_md.CustomForce(wall)]
    simulation = ahead(start(water(), mlx_md.Verlet(0.002), custom_forces=forces))
    with pytest.raises(mlx_md.SimulationError, match="step 9 failed") as caught:
        simulation.run(40)
    assert 0 in caught.value.atoms
    np.testing.assert_allclose(simulation.positions[0], positions[0] + path[7], atol=1e-4)


def test_two_systems_run_side_by_side():
    alone, a, b = start(water()), start(water()), start(peptide())
    alone.run(6)
    for _ in range(3):
        a.run(2)
        b.run(2)
    np.testing.assert_allclose(a.positions, alone.positions, atol=1e-5)


def test_dhfr_schedule_is_tight():
    source, _, positions = cases.load_case("dhfr")
    system = mlx_md.from_openmm(source)
    exclusions = mlx_neighbor.Exclusions(system.atoms, system.nonbonded.exclusions)
    builder = mlx_neighbor.ScheduleBuilder(system.atoms, system.box, 0.9, 0.1, exclusions)
    schedule, _ = builder.build(mx.array(positions), mx.ones(system.atoms), mx.array(system.box))
    lanes = 8 * 32 * np.ceil(np.array(schedule.outer.blocks)[:, 2] / 32).sum()
    edges = np.diag(system.box)
    tree = cKDTree(positions % edges, boxsize=edges)
    useful = (tree.count_neighbors(tree, 0.9) - system.atoms) / 2 - len(exclusions.pairs)
    print(f"{lanes / useful:.2f} lanes for each useful pair")
    assert lanes / useful <= 4


def test_memory_stays_level_while_the_lists_vary():
    simulation = ahead(start(gas(), barostat=mlx_md.MonteCarloBarostat(25, every=10)))
    held = []
    for _ in range(6):
        simulation.run(300)
        gc.collect()
        mx.synchronize()
        held.append(mx.get_active_memory())
    assert max(held[3:]) - max(held[:3]) < 100_000  # one step's arrays are a tenth of this
