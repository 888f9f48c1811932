"""Stacked replicas against the same replicas run one by one."""

import numpy as np
import pytest

import mlx_md
from mlx_md.dynamics import integrators
from mlx_md.engine import tuner
from mlx_md.engine.pace import Pace
from simulations import peptide, start, water


def replicas(made, step=integrators.langevin_middle, **options):
    return [
        start(made, mlx_md.Integrator(step, 0.002, 300 + 50 * k, 20), seed=k, **options)
        for k in range(3)
    ]


def assert_close(stacked, alone):
    for a, b in zip(stacked, alone, strict=True):
        assert a.step == b.step
        np.testing.assert_allclose(a.box, b.box, rtol=1e-6)
        np.testing.assert_allclose(a.positions, b.positions, atol=1e-4)
        assert a.potential_energy() == pytest.approx(b.potential_energy(), abs=2)


@pytest.mark.parametrize(
    "make",
    [
        lambda: replicas(water(), barostat=mlx_md.MonteCarloBarostat(every=5)),
        lambda: replicas(peptide(), "V R O R V", restraints=mlx_md.Restraints("backbone")),
        lambda: replicas(water(model="tip4pew"), integrators.rescaled_leapfrog),
    ],
    ids=["barostat", "restraints", "sites"],
)
def test_stacking_changes_only_rounding(make):
    stacked, alone = make(), make()
    ensemble = mlx_md.Ensemble(stacked, stacked=True)
    for steps in 13, 12:
        assert ensemble.stacked
        ensemble.run(steps)
        mlx_md.Ensemble(alone, stacked=False).run(steps)
        for simulation in stacked[0], alone[0]:
            simulation.target_temperature = 500
    assert stacked[0].statistics()["rebuilds"] == 0
    for simulation in stacked + alone:
        simulation.run(3)
    assert_close(stacked, alone)
    assert np.abs(stacked[0].positions - stacked[1].positions).max() > 0.002


def test_a_stack_replays_when_any_list_expires(monkeypatch):
    stacked, alone = replicas(water(), "V R O R V"), replicas(water(), "V R O R V")
    mlx_md.Ensemble(alone, stacked=False).run(30)
    monkeypatch.setattr(tuner.Tuner, "plan", lambda *_: tuner.Plan(0.09, 50, 0.07, 50))
    ensemble = mlx_md.Ensemble(stacked, stacked=True)
    ensemble.run(1)
    loop = ensemble._stacks[0].loop
    loop.pace = Pace(3, 6, 3)
    ensemble.run(29)
    assert loop.counts["replays"] >= 2
    assert_close(stacked, alone)


def test_the_replica_at_fault_says_so():
    simulations = replicas(water())
    positions = simulations[1].positions
    positions[30:33] = positions[:3] + 0.03
    simulations[1].positions = positions
    with pytest.raises(mlx_md.SimulationError, match="step 1 failed") as caught:
        mlx_md.Ensemble(simulations, stacked=True).run(5)
    assert 30 in caught.value.atoms
    assert [simulation.step for simulation in simulations] == [5, 0, 5]


def test_replicas_that_differ_take_turns():
    simulations = replicas(water())
    ensemble = mlx_md.Ensemble(simulations, stacked=True)
    simulations[0].timestep = 0.001
    assert not ensemble.stacked
    assert not mlx_md.Ensemble([start(water()), start(peptide())], stacked=True).stacked
    ensemble.run(2)
    assert [simulation.time for simulation in simulations] == pytest.approx([0.002, 0.004, 0.004])
