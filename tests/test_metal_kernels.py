"""Each kernel's Metal source, run by the emulator, agrees with the plain route."""

import contextlib
import functools

import mlx.core as mx
import numpy as np
import pytest

import cases
import constraint_cases
import gpu_sources
import mlx_md
from metal_emulator import emulated_metal, needs_emulator
from mlx_md.cli.openmm_reference import openmm_reference
from mlx_md.engine.checks import report as check
from mlx_pme import PME

pytestmark = needs_emulator
both_orders = pytest.mark.parametrize("reverse", [False, True], ids=["forwards", "reversed"])
STEPS = 12
# In nm, nm/ps and kJ/mol: about ten times what rounding comes to in those steps.
TOLERANCES = {"positions": 2e-5, "velocities": 2e-3, "box": 1e-6, "energy": 0.3}


@contextlib.contextmanager
def plain_route():
    with pytest.MonkeyPatch.context() as patch, mx.stream(mx.cpu):
        for simt in gpu_sources.launchers():
            patch.setattr(simt.Route, "use_kernels", lambda _: False)
        yield


def assert_routes_agree(compute, tolerance):
    """In both orders, relative to the largest value."""
    with plain_route():
        expected = np.array(compute())
    for reverse in False, True:
        with emulated_metal(reverse) as ran:
            np.testing.assert_allclose(compute(), expected, 0, tolerance * np.abs(expected).max())
        assert ran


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
    assert {source.function for source in ran} == {"merged", *gpu_sources.kernel_files().values()}


@pytest.mark.parametrize(
    ("grid", "order"),
    [((56, 56, 56), 5), ((600, 6, 25), 4), ((7, 600, 32), 6), ((6, 15, 600), 5), ((17, 19, 6), 5)],
)
def test_meshes_of_every_layout(grid, order):
    rows = mx.array(np.random.default_rng(0).uniform(-1, 1, (33, 4)))
    box = mx.diag(mx.array(grid) / 3)
    assert_routes_agree(lambda: PME(3.0, grid, 0.9, order).mesh(rows, box), 2e-4)


@pytest.mark.parametrize(
    "build",
    [
        lambda: constraint_cases.alkane(3000),
        lambda: constraint_cases.network(12),
        lambda: constraint_cases.everything(copies=40),
    ],
    ids=["beyond the scratch", "too dense to factor", "many small molecules"],
)
def test_constraints_of_every_solver(build):
    case = build()
    moves = np.random.default_rng(0).normal(0, 5e-4, case.positions.shape)
    reference, moves = mx.array(case.positions), mx.array(moves)

    def solved():
        result, status = case.constraints().solve(reference, 0 * reference, moves)
        assert not status.any()
        return result

    assert_routes_agree(solved, 5e-3)


def test_constraints_of_a_chain_in_pieces():
    case = constraint_cases.alkane(520)
    moves = np.random.default_rng(0).normal(0, 5e-4, case.positions.shape)
    reference, moves = mx.array(case.positions), mx.array(moves)

    def solved():
        constraints = case.constraints()
        factors = constraints.factored(reference, 0 * reference)
        assert constraints.route == "plain" or factors.pieces is not None
        result, status = constraints.solve(reference, 0 * reference, moves, None, factors)
        assert not status.any()
        return result

    assert_routes_agree(solved, 5e-3)


@both_orders
@pytest.mark.parametrize("count", [2, 33, 343])
def test_forces_in_a_skewed_box_against_openmm(count, reverse):
    rng, box = np.random.default_rng(count), 2.6 * cases.SHAPES["octahedron"]
    sites = np.indices((7, 7, 7)).reshape(3, -1).T[:count]
    positions = np.where(sites, sites + rng.uniform(-0.1, 0.1, sites.shape), 0) / 7 @ box
    source = cases.ions(positions, box)
    with emulated_metal(reverse):
        emulated = mlx_md.Simulation(mlx_md.from_openmm(source), mlx_md.Verlet(0.001), positions)
        mesh, forces, energy = emulated.long_range, emulated.forces(), emulated.potential_energy()
    expected = openmm_reference(source, positions, mesh.alpha, mesh.grid)
    assert np.linalg.norm(forces - expected.forces) < 5e-5 * np.linalg.norm(expected.forces)
    assert energy == pytest.approx(sum(expected.energies.values()), rel=1e-5)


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
    return system, relaxed.positions


def simulation(name, seed=0):
    system, positions = start(name)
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
    with plain_route():
        plain = simulation(name, seed)
        plain.run(STEPS)
        assert plain.route == "plain"
        return observed(plain)


def assert_same(found, expected):
    assert found["accepted"] == expected["accepted"] > 0
    for name, tolerance in TOLERANCES.items():
        np.testing.assert_allclose(found[name], expected[name], 0, tolerance, err_msg=name)


@pytest.mark.parametrize(
    ("name", "reverse"), [("charmm", False), ("all bonds", True), ("four sites", False)]
)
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
