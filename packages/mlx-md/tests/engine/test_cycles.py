"""Lists and their steps as one graph, as on CUDA. Here the CPU replays them too."""

import dataclasses

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlx_md
import mlx_neighbor
from mlx_md import _simt
from mlx_md.engine import costs, cycles, loop, tuner
from mlx_md.engine.evaluator import Evaluator
from mlx_md.engine.pace import Pace
from simulations import start, water

pytestmark = pytest.mark.skipif(not _simt.can_replay(), reason="this device has no graphs")
CLOSE = {"rtol": 0, "atol": 1e-4}  # nm; a step that is left out or repeated shows as 3e-3


@pytest.fixture
def queued(monkeypatch):
    """The steps and rebuilds of each graph. Simulations are in cycles unless `in_chunks`."""

    def queue(self, progress, life, most, left, record):
        before, calls = record.rebuilds, len(seen)
        if (end := real(self, progress, life, most, left, record)) and len(seen) == calls:
            seen.append((end.step - progress.step, record.rebuilds - before))
        return end

    water()
    seen, real = [], cycles.Cycles.queue
    monkeypatch.setattr(cycles.Cycles, "queue", queue)
    monkeypatch.setattr(cycles, "WANTED_TO_RECORD", 1)
    monkeypatch.setattr(cycles, "WANTED_TO_JOIN", 1)
    monkeypatch.setattr(loop, "pace_for", lambda *_: Pace(4, 12, 4, cycles=12))
    return seen


def in_chunks(simulation):
    simulation.engine.loop.pace = Pace(1, 1, 0)
    return simulation


def twins(steps, **options):
    whole, single = start(water(), **options), in_chunks(start(water(), **options))
    whole.run(steps)
    single.run(steps)
    np.testing.assert_allclose(whole.positions, single.positions, **CLOSE)
    return whole, single


@pytest.mark.parametrize(
    "integrator",
    [mlx_md.Langevin(0.002, 300), mlx_md.Verlet(0.002), mlx_md.VelocityRescale(0.002, 300)],
    ids=["Langevin", "Verlet", "with operations of MLX's"],
)
def test_cycles_follow_single_steps(integrator, queued, monkeypatch):
    monkeypatch.setattr(tuner.Tuner, "plan", lambda *_: tuner.Plan(0.3, 5))
    whole, _ = twins(40, integrator=integrator)
    assert queued == [(8, 2), (8, 2), (10, 2), (6, 2), (8, 2)]  # the plan is reviewed at 8, 16, 32
    assert whole.statistics()["rebuilds"] == 10


@pytest.mark.parametrize("change", [None, "positions", "forces"])
def test_energies_are_begun_before_the_last_steps_end(change, queued, monkeypatch):
    simulation = start(water(), barostat=mlx_md.MonteCarloBarostat(every=10))
    simulation.potential_energy()
    simulation.run(20)
    if change == "forces":  # as when the mesh follows the box
        simulation.engine.loop.stepper.recompile()
    if change == "positions":
        simulation.set_positions(simulation.positions * 1.001)
    made, real = [], Evaluator.state_at
    monkeypatch.setattr(Evaluator, "state_at", lambda *args: made.append(1) or real(*args))
    energy = simulation.potential_energy()
    assert bool(made) == bool(change)
    anew = start(water())
    anew.set_positions(simulation.positions, simulation.box)
    assert energy == pytest.approx(anew.potential_energy(), rel=1e-5)
    anew.velocities = simulation.velocities
    assert simulation.kinetic_energy() == pytest.approx(anew.kinetic_energy(), rel=1e-6)
    simulation.velocities = 2 * simulation.velocities
    assert simulation.kinetic_energy() == pytest.approx(4 * anew.kinetic_energy(), rel=1e-6)


def test_a_volume_move_is_within_the_graph(queued):
    whole, single = twins(40, barostat=mlx_md.MonteCarloBarostat(every=10))
    np.testing.assert_allclose(whole.box, single.box, rtol=1e-6)
    assert whole.statistics()["volume moves accepted"] > 0
    assert sum(steps for steps, _ in queued) == 40
    assert any(kind.moves for kind, _ in whole.engine.loop._cycles._replays)
    assert not whole.engine.loop._cycles._refused


@dataclasses.dataclass(frozen=True)
class Push(mlx_md.Move):
    """It claims more than it keeps, if `in_kernels`."""

    every: int = 10
    in_kernels: bool = False

    def apply(self, state):
        return state.with_velocities(state.velocities + 1e-4 * state.forces() / state.masses)


@pytest.mark.parametrize("claims", [False, True])
def test_a_move_in_plain_mlx_comes_before_the_graph(claims, queued):
    twins(30, moves=[Push(in_kernels=claims)])
    assert sum(steps for steps, _ in queued) == 30


def test_steps_that_only_mlx_can_run_and_frequent_moves_go_in_chunks(queued):
    twins(20, custom_forces=[mlx_md.CustomForce(lambda x, box: mx.sin(x @ box).sum())])
    twins(20, barostat=mlx_md.MonteCarloBarostat(every=4))
    assert not queued


def test_a_list_that_expires_within_a_graph_shortens_the_plan(queued):
    hot = mlx_md.Langevin(0.002, 900, 20)
    whole, single = start(water(), hot), in_chunks(start(water(), hot))
    for simulation in whole, single:
        simulation.run(32)
    engine = whole.engine.loop
    engine.plan, engine._review_at = tuner.Plan(0.1, 12), 10**6
    engine.maker.prepare(engine.box, 0.1)
    for simulation in whole, single:
        simulation.run(24)
    np.testing.assert_allclose(whole.positions, single.positions, rtol=0, atol=1e-3)
    assert 1 <= whole.statistics()["replays"] <= 2
    assert engine.plan != (0.1, 12, 0, 0)


def test_a_list_that_overflows_within_a_graph_is_grown(queued):
    def cramped(*arguments):
        return mlx_neighbor.ScheduleBuilder(*arguments).with_room_for(100)

    tight, roomy = start(water(), libraries=mlx_md.Libraries(neighbors=cramped)), start(water())
    tight.run(10)
    in_chunks(roomy).run(10)
    assert queued
    assert tight.statistics()["replays"] >= 1
    np.testing.assert_allclose(tight.positions, roomy.positions, **CLOSE)


def test_a_step_that_fails_within_a_graph_is_the_one_that_is_named(queued):
    failed = []
    for made in start, lambda *arguments: in_chunks(start(*arguments)):
        simulation = made(water(), mlx_md.Verlet(0.012))
        with pytest.raises(mlx_md.SimulationError) as caught:
            simulation.run(200)
        assert np.isfinite(simulation.positions).all()
        failed.append((caught.value.step, simulation.step))
    assert queued
    assert failed[0] == failed[1]


@pytest.mark.skipif(_simt.backend() == "host", reason="the CPU does not replay a stack")
def test_stacked_replicas_in_cycles_follow_single_ones(queued):
    def replica(seed):
        return start(water(), seed=seed, barostat=mlx_md.MonteCarloBarostat(every=10))

    stacked = [replica(seed) for seed in (1, 2)]
    mlx_md.Ensemble(stacked).run(24)
    assert sum(steps for steps, _ in queued) == 24
    for seed, one in enumerate(stacked, 1):
        in_chunks(alone := replica(seed)).run(24)
        np.testing.assert_allclose(one.positions, alone.positions, **CLOSE)


def test_a_span_is_recorded_only_once_it_recurs(queued, monkeypatch):
    monkeypatch.setattr(cycles, "WANTED_TO_RECORD", 3)
    monkeypatch.setattr(cycles, "WANTED_TO_JOIN", 5)
    simulation = start(water())
    simulation.engine.get_ready()
    engine = simulation.engine.loop
    engine.plan, engine._review_at = engine.plan._replace(outer_life=6), 10**6
    simulation.run(32)
    assert [steps for steps, _ in queued] == [4, 4, 12, 12]
    for _ in range(5):
        simulation.run(10)
    assert [steps for steps, _ in queued[-5:]] == [6, 4, 6, 4, 10]


@settings(max_examples=40)
@given(st.integers(10, 300), st.integers(1, 44), st.floats(0.004, 0.03))
def test_a_plan_shares_the_steps_between_moves_evenly(interval, most, speed):
    planner = tuner.Tuner(20_000, 0.9)
    for age in range(30):
        planner._add(age, speed * age**0.5)
    limits, in_cycles = tuner.Limits(most, interval), costs.COSTS["cuda"].in_cycles()
    plan = planner.plan(tuner.Plan(0.3, 4), 2_000_000, 0, 0.9, in_cycles, limits)
    lists = -(-interval // plan.outer_life)
    assert plan.inner_life == 0
    assert plan.outer_life <= most
    assert (plan.outer_life - 1) * lists < interval
