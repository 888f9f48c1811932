"""On the CPU, chunks of steps are replayed, unless they hold code of the user's."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_md
from mlx_md._simt import host_graph
from mlx_md.dynamics import integrators
from mlx_md.engine.pace import Pace
from mlx_md.engine.tuner import Plan, Tuner
from simulations import on_cpu, peptide, same_state, start, water

pytestmark = on_cpu


@pytest.fixture
def replays(monkeypatch):
    water(), peptide()  # which are equilibrated by replays
    made, real = [], host_graph.Graph.__call__
    monkeypatch.setattr(host_graph.Graph, "__call__", lambda *a: made.append(1) or real(*a))
    return made


@pytest.mark.parametrize("integrator", [mlx_md.Langevin, mlx_md.VelocityRescale])
def test_a_replayed_run_is_that_of_single_eager_steps(integrator, replays, monkeypatch):
    """Velocity rescaling has operations of MLX's, and so stays eager."""
    monkeypatch.setattr(Tuner, "plan", lambda *_: Plan(0.3, 7, 0.15, 3))
    barostat = mlx_md.MonteCarloBarostat(1, every=50)
    eager, replayed = (
        start(peptide(), integrator(0.002, 300), barostat=barostat) for _ in range(2)
    )
    loop = eager.engine.loop
    loop.pace, loop.stepper.transform = Pace(1, 1, 0), loop.stepper.transform._replace(lazy=False)
    for simulation in eager, replayed:
        assert not replays
        simulation.run(120)
        simulation.target_temperature, simulation.timestep = 350, 0.001
        before = len(replays)
        simulation.run(60)
    assert same_state(replayed, eager)
    assert (len(replays) > before > 0) == (integrator is mlx_md.Langevin)
    assert any(span.inner_life for _, span in replayed.engine.loop._cycles._replays)  # was tried
    for name in "rebuilds", "prunes", "replays":
        assert replayed.statistics()[name] == eager.statistics()[name]


@pytest.mark.parametrize("kind", ["step", "force"])
def test_the_users_code_is_called_at_every_step(kind, replays):
    seen = []

    def step(state):
        seen.append(np.array(state.step))
        return integrators.langevin_middle(state)

    def energy(positions, box):
        seen.append(np.array(positions))
        return 1e-3 * mx.sum(positions**2)

    if kind == "step":
        simulation = start(water(), mlx_md.Integrator(step, 0.002, 300))
    else:
        force = mlx_md.CustomForce(energy)
        simulation = start(water(), mlx_md.Langevin(0.002, 300), custom_forces=[force])
    simulation.run(40)
    assert len({each.tobytes() for each in seen}) >= 40
    assert not replays
