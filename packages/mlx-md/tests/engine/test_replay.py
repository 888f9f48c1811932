"""Everyday steps hold only kernels, so that CUDA can replay them, and a replay changes nothing."""

import functools

import mlx.core as mx
import numpy as np
import pytest

import cases
import gpu_sources
import mlx_md
from mlx_md import _simt
from mlx_md._simt import cuda_graph, recording, replay
from mlx_md.engine import cycles, loop, stepper

SYSTEMS = {
    "peptide": cases.peptide,
    "all bonds": lambda: cases.peptide(constraints=cases.app.AllBonds),
    "four sites": lambda: cases.water_box(2.0, "tip4pew"),
}


@functools.cache
def start(name):
    source, topology, positions = SYSTEMS[name]()
    system = mlx_md.from_openmm(source, topology)
    relaxed = mlx_md.Simulation(system, mlx_md.Verlet(0.001), positions)
    relaxed.minimize(max_iterations=10)
    return system, relaxed.positions


def simulation(name, seed=0, **options):
    system, positions = start(name)
    held = mlx_md.Restraints(np.flatnonzero(system.masses > 10)[:20])
    integrator = mlx_md.Langevin(0.001, 300)
    return mlx_md.Simulation(system, integrator, positions, seed=seed, restraints=held, **options)


@pytest.mark.parametrize("replicas", [None, 2])
@pytest.mark.parametrize("name", SYSTEMS)
def test_lists_a_volume_move_and_steps_can_be_recorded(name, replicas, monkeypatch):
    one = simulation(name, barostat=mlx_md.MonteCarloBarostat())
    one.run(1)
    steps, last = one.engine.loop.stepper, len(one.engine.loop.stepper.moves) - 1
    arguments = one.engine.snapshot.unlisted(), steps.settings, [steps.drawn_for(last, 0)], []
    function = functools.partial(cycles.Cycles(steps)._cycles, (last,), cycles.Span(3, 2))
    chunk = steps.transform._replace(replicas=replicas).each(function)

    arrays = []
    fill = replay._filler(arguments, arrays)

    def of_arrays(*given):
        results = []
        replay._filler(chunk(*fill(iter(given))), results)
        return results

    for simt in gpu_sources.launchers() if _simt.backend() == "host" else ():
        monkeypatch.setattr(simt.kernel, "backend", lambda: "metal")  # whose launches are lazy
    given = [mx.stack([a] * replicas) if replicas else a for a in arrays]
    names = [call.source.function for call in recording.record(of_arrays, given).calls]
    assert [names.count(name) for name in ("write_entries", "choose", "interpolate")] == [2, 2, 4]


@pytest.mark.skipif(_simt.backend() != "cuda", reason="needs a CUDA device")
@pytest.mark.parametrize(("replicas", "every"), [(1, 6), (1, 12), (2, 6), (2, 12)])
@pytest.mark.parametrize("name", SYSTEMS)
def test_replayed_steps_follow_compiled_ones(name, replicas, every, monkeypatch):
    """With the shorter interval, chunks are replayed, and with the longer one cycles."""

    def positions():
        barostat = mlx_md.MonteCarloBarostat(every=every)
        each = [simulation(name, seed, barostat=barostat) for seed in range(replicas)]
        (mlx_md.Ensemble(each) if replicas > 1 else each[0]).run(40)
        return np.array([one.positions for one in each])

    runs, real = [], cuda_graph.Arena.run
    monkeypatch.setattr(cuda_graph.Arena, "run", lambda *a: runs.append(real(*a)))
    replayed, graphs = positions(), len(runs)
    for module in stepper, loop:
        monkeypatch.setattr(module, "FEWEST_REPLAYED", 100)
    np.testing.assert_allclose(replayed, positions(), rtol=0, atol=5e-5)
    assert len(runs) == graphs > 3
