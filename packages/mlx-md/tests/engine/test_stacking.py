"""Which replicas are stacked, and that each then follows its twin run alone."""

import functools
from dataclasses import dataclass

import mlx.core as mx
import numpy as np
import pytest

import mlx_md
from mlx_md import CustomForce, drift, kick, thermalize
from mlx_md.engine import loop, tuner
from mlx_md.engine.equivalence import equivalent
from mlx_md.engine.pace import Pace
from simulations import on_cpu, start
from springs import EDGE, Springs, Trap, TrapForce, ideal_gas, soft_spheres, well


def dragged(temperature, drag, rate=0.99):
    """A new closure at each call."""
    rates = np.array([rate])

    def step(state):
        slowed = state.velocities * (1 - state.variables["drag"])
        state = state.with_variables(drag=state.variables["drag"] * float(rates[0]))
        return drift(thermalize(kick(state.with_velocities(slowed))))

    return mlx_md.Integrator(step, 0.01, temperature, variables={"drag": drag})


class Shift(mlx_md.Move):
    """Not a dataclass, so `==` tells any two apart."""

    def __init__(self, every):
        self.every = every

    def apply(self, state):
        return state.with_parameters(center=state.parameters["center"] + 0.1 * state.uniform())


class Record:
    def __init__(self, every):
        self.every, self.rows = every, []

    def report(self, simulation):
        self.rows.append([simulation.step, simulation.potential_energy()])
        simulation.parameters["depth"] *= 1.1


def replica(k, made=None, forces=(), integrator=None, **options):
    system, x, v = made or ideal_gas()
    own = CustomForce(well, parameters={"depth": 1.0 + k, "center": 0.5 * k})
    integrator = integrator or dragged(300 + 100 * k, 0.01 * k)
    return start((system, x + k, v), integrator, k, custom_forces=[own, *forces], **options)


def assert_twins(make, stacks=True, steps=(13, 12)):
    together, alone = ([make(k) for k in range(3)] for _ in range(2))
    ensemble = mlx_md.Ensemble(together, stacked=True)
    for count in steps:
        ensemble.run(count)
        assert ensemble.stacked == stacks
        for simulation in alone:
            simulation.run(count)
    for a, b in zip(together, alone, strict=True):
        assert (a.statistics()["rebuilds"] == 0) == stacks
        np.testing.assert_allclose(a.box, b.box, rtol=1e-5)
        np.testing.assert_allclose(a.positions, b.positions, atol=5e-5)
        for view in "parameters", "variables":
            for name, value in getattr(b, view).items():
                np.testing.assert_allclose(getattr(a, view)[name], value, rtol=1e-5, atol=1e-7)
        for ours, theirs in zip(a.reporters, b.reporters, strict=True):
            np.testing.assert_allclose(ours.rows, theirs.rows, rtol=1e-4)
    return ensemble


def test_replicas_may_differ_in_parameters_variables_temperature_box_and_reporters():
    def make(k):
        simulation = replica(
            k,
            ideal_gas(Springs()),
            [Trap(5.0 + k), CustomForce(soft_spheres, "spheres", 1.0, {"height": 20.0 * k})],
            box=EDGE * np.array([1 + 0.03 * k, 1, 1 - 0.02 * k]),
            restraints=mlx_md.Restraints([k, 7], 10 + k),
            barostat=mlx_md.MonteCarloBarostat(20, every=4, semi_isotropic=True),
            moves=[Shift(3)],
            reporters=[Record(5 + k)],
        )
        simulation.parameters["length"] = 1 + 0.1 * k
        return simulation

    ensemble = assert_twins(make)
    assert [len(s.reporters[0].rows) for s in ensemble.simulations] == [5, 4, 3]


@on_cpu
def test_a_stack_with_a_cutoff_is_queued_ahead_and_replayed(monkeypatch):
    def make(k):
        system, x, v = ideal_gas()
        spheres = CustomForce(soft_spheres, "spheres", 1.0, {"height": 20.0})
        return replica(k, (system, x / (1 + k), v * (1 + 4 * k)), [spheres])

    monkeypatch.setattr(loop, "pace_for", lambda *_: Pace(4, 24, 4))
    monkeypatch.setattr(tuner.Tuner, "plan", lambda *_: tuner.Plan(0.3, 50))
    assert assert_twins(make, steps=[40])._stacks[0].loop.counts["replays"]


@dataclass(frozen=True)
class FixedTrap:
    """Equal descriptions, whose forces hold different centres outside their parameters."""

    def build(self, setup):
        return FixedTrapForce(mx.array(setup.positions))


class FixedTrapForce(TrapForce):
    def __init__(self, centers):
        self.centers = centers

    def evaluate(self, at, wanted):
        return super().evaluate(at._replace(parameters={"k": 50, "centers": self.centers}), wanted)


def sloped(slope):
    return CustomForce(lambda x, box: slope * x.sum(), "slope")


def reading(x, box):
    return (x**2).sum() if x[0, 0].item() > -50 else x.sum()


@pytest.mark.parametrize(
    "make",
    [
        lambda k: replica(k, integrator=dragged(300, 0.05, rate=0.5 + 0.2 * k)),
        lambda k: replica(k, forces=[sloped(10.0 * k)]),
        lambda k: replica(k, forces=[FixedTrap()]),
        lambda k: replica(k, ideal_gas(FixedTrap())),
        lambda k: replica(k, moves=[Shift(2 + k)]),
        lambda k: replica(k, forces=[CustomForce(reading, "reading")]),
    ],
    ids=["step", "energy", "force", "system's force", "move", "on the host"],
)
def test_replicas_that_differ_in_what_is_compiled_take_turns(make):
    assert_twins(make, stacks=False, steps=[4])


@on_cpu
def test_a_step_that_vmap_cannot_run_takes_turns():
    def step(state):
        return drift(kick(state)) if state.kinetic_energy().item() else state

    assert_twins(lambda k: replica(k, integrator=mlx_md.Integrator(step, 0.01)), False, [4])


@pytest.mark.parametrize("queued", [False, pytest.param(True, marks=on_cpu)])
def test_a_replica_that_fails_leaves_the_others_sound(monkeypatch, queued):
    if queued:
        monkeypatch.setattr(loop, "pace_for", lambda *_: Pace(4, 24, 4))

    class Spoil(Record):
        def report(self, simulation):
            simulation.parameters["depth"] = np.nan

    def make(k):
        spheres = CustomForce(soft_spheres, "spheres", 1.0, {"height": 20.0})
        return replica(k, forces=[spheres], reporters=[Spoil(3) if k == 1 else Record(5)])

    ensemble = mlx_md.Ensemble([make(k) for k in range(3)], stacked=True)
    with pytest.raises(mlx_md.SimulationError, match="step 4 failed"):
        ensemble.run(10)
    assert ensemble.failed == (1,)
    assert [simulation.step for simulation in ensemble.simulations] == [5, 3, 5]
    assert np.isfinite(ensemble.simulations[1].positions).all()
    for k in 0, 2:
        (twin := make(k)).run(5)
        simulation = ensemble.simulations[k]
        np.testing.assert_allclose(simulation.positions, twin.positions, atol=1e-5)
        assert len(simulation.reporters[0].rows) == 1


def test_a_stacked_replica_is_saved_and_resumed(tmp_path):
    replicas = [replica(k, moves=[Shift(3)]) for k in range(3)]
    ensemble = mlx_md.Ensemble(replicas, stacked=True)
    ensemble.run(7)
    replicas[2].save_checkpoint(tmp_path / "checkpoint")
    (resumed := replica(2, moves=[Shift(3)])).load_checkpoint(tmp_path / "checkpoint")
    ensemble.run(7)
    resumed.run(7)
    assert resumed.parameters["center"] == pytest.approx(replicas[2].parameters["center"])
    np.testing.assert_allclose(resumed.positions, replicas[2].positions, atol=1e-5)


def test_functions_are_equivalent_if_they_capture_equal_values():
    def closure(value):
        def function(n):
            return function(n - 1) if n else value

        return function

    for make in closure, lambda v: functools.partial(well, depth=v), lambda v: lambda a=v: a:
        for kind in float, np.array, mx.array, lambda v: {"a": [v]}, Shift:
            assert equivalent(make(kind(1)), make(kind(1)))
            assert not equivalent(make(kind(1)), make(kind(2)))
    assert not equivalent(closure(np.random.default_rng(1)), closure(np.random.default_rng(1)))
    assert not equivalent(lambda x: x + 1, lambda x: x + 2)
    traced = []
    mx.vmap(lambda x: traced.append(2 * x) or x)(mx.ones((2, 3)))
    assert not equivalent(closure(traced[0]), closure(mx.ones(3)))
