"""Each kernel's Metal source, run by the emulator, agrees with the plain route."""

import functools

import mlx.core as mx
import numpy as np
import pytest

import cases
import gpu_sources
import mlx_md
from metal_emulator import emulated_metal, needs_emulator
from mlx_md import check

pytestmark = needs_emulator
both_orders = pytest.mark.parametrize("reverse", [False, True], ids=["forwards", "reversed"])
STEPS = 12
# In nm, nm/ps and kJ/mol: about ten times what rounding comes to in those steps.
TOLERANCES = {"positions": 2e-5, "velocities": 2e-3, "box": 1e-6, "energy": 0.3}


@both_orders
def test_every_kernel_file_passes_a_self_check(reverse):
    with emulated_metal(reverse) as ran:
        failed = {
            f"{package}: {name}": error
            for package, compare in check.CHECKS.items()
            for name, (error, limit) in compare().items()
            if not error <= limit
        }
    assert failed == {}
    assert sorted({source.function for source in ran}) == sorted(
        gpu_sources.kernel_files().values()
    )


@functools.cache
def start(name):
    source, topology, positions = {
        "charmm": lambda: cases.peptide(("charmm36.xml", "charmm36/water.xml"), switchDistance=0.7),
        "all bonds": lambda: cases.peptide(constraints=cases.app.AllBonds),
        "four sites": lambda: cases.water_box(2.0, "tip4pew"),
    }[name]()
    system = mlx_md.from_openmm(source, topology)
    relaxed = mlx_md.Simulation(system, mlx_md.Verlet(0.001), positions)
    relaxed.minimize(max_iterations=20)
    return source, system, relaxed.positions


def simulation(name, seed=0):
    _, system, positions = start(name)
    return mlx_md.Simulation(
        system,
        mlx_md.Langevin(0.002, 300),
        positions,
        seed=seed,
        barostat=mlx_md.MonteCarloBarostat(every=3),
        restraints=mlx_md.Restraints(np.flatnonzero(system.masses > 10)[:20]),
    )


def observed(simulation):
    return {
        "positions": simulation.positions,
        "velocities": simulation.velocities,
        "box": simulation.box,
        "accepted": simulation.statistics()["volume moves accepted"],
        "energy": simulation.potential_energy(),
    }


@functools.cache
def on_the_plain_route(name, seed=0):
    start(name)  # with the kernels, which is quicker
    with pytest.MonkeyPatch.context() as patch, mx.stream(mx.cpu):
        for simt in gpu_sources.launchers():
            patch.setattr(simt.Route, "use_kernels", lambda _: False)
        plain = simulation(name, seed)
        plain.run(STEPS)
        assert plain.route == "plain"
        return observed(plain)


def assert_same(found, expected):
    assert found["accepted"] == expected["accepted"] > 0
    for name, tolerance in TOLERANCES.items():
        np.testing.assert_allclose(found[name], expected[name], 0, tolerance, err_msg=name)


@both_orders
@pytest.mark.parametrize("name", ["charmm", "all bonds", "four sites"])
def test_dynamics_with_constraints_restraints_and_a_barostat(name, reverse):
    expected = on_the_plain_route(name)
    with emulated_metal(reverse):
        emulated = simulation(name)
        emulated.run(STEPS)
        assert "Metal" in emulated.device
        assert_same(observed(emulated), expected)


def test_stacked_replicas():
    expected = [on_the_plain_route("four sites", seed) for seed in (0, 1)]
    with emulated_metal() as ran:
        replicas = [simulation("four sites", seed) for seed in (0, 1)]
        mlx_md.Ensemble(replicas).run(STEPS)
        assert "update" in {source.function for source in ran if source.stacked}
        assert "update" not in {source.function for source in ran if not source.stacked}
        for replica, alone in zip(replicas, expected, strict=True):
            assert_same(observed(replica), alone)
