"""Each solver against Newton's method in float64."""

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import constraint_cases as cases
from constraint_cases import TRICLINIC, float32, solved, split
from constraint_routes import route  # noqa: F401
from mlx_constraints import _plan, _simt

both_routes = pytest.mark.usefixtures("route")

MOLECULES = {
    "H2O": cases.water(),
    "HDO": cases.water((16, 1, 2)),
    "heavy end": cases.water((1, 35, 12)),
    "pinned water": cases.water((16, 0, 1)),
    **{f"star of {size}": cases.star(size) for size in range(2, 6)},
    "pinned methane": cases.star(5, centre=0),
    "light centre": cases.star(3, centre=1),
    "four atoms, five bonds": cases.clique(4, 5),
    "rigid methyl": cases.clique(4),
    "ring": cases.ring(),
    "alkane": cases.alkane(12),
    "pinned alkane": cases.alkane(4)._replace(masses=np.array([12, 0, 12, 12] + [1] * 8)),
}


def check(case, timestep=0.004, accuracy=1e-6):
    """`accuracy` is in nm, for the worst atom."""
    constraints = case.constraints()
    given = case.thermal()
    exact = case.exact_velocities(given)
    velocities, status = solved(constraints.solve_velocities, case.positions, given)
    assert status == 0
    assert np.abs(velocities - exact).max() < 100 * accuracy

    step = exact * timestep
    displacement, status = solved(constraints.solve, case.positions, step)
    assert status == 0
    assert np.abs(displacement - case.exact_displacement(step)).max() < accuracy
    assert case.bond_error(case.positions + displacement) < 1e-5
    for change in (velocities - given, (displacement - step) / timestep):
        assert np.abs(change[case.masses == 0]).max(initial=0) == 0
        if case.masses.all():
            momenta, arms = case.masses[:, None] * change, case.positions - case.positions.mean(0)
            rounding = 3e-7 * np.linalg.norm(case.masses[:, None] * given)
            assert np.abs(momenta.sum(axis=0)).max() < rounding
            assert np.abs(np.cross(arms, momenta).sum(axis=0)).max() < rounding * arms.max()
    return constraints


@pytest.mark.parametrize("name", MOLECULES)
def test_molecules_match_float64_and_keep_their_momenta(name, route):  # noqa: F811
    assert check(cases.mixture([MOLECULES[name]] * 35)).route == route


def test_clusters_converge_to_rounding_without_bias():
    case = cases.mixture([cases.water(), cases.star(4)] * 500)
    step = case.exact_velocities(case.thermal()) * 0.004
    displacement, _ = solved(case.constraints(tolerance=1e-2).solve, case.positions, step)
    assert np.abs(displacement - case.exact_displacement(step)).max() < 4e-8
    # The squared lengths are stored in float32.
    targets = (case.lengths**2).astype(np.float32)
    errors = (case.across(case.positions + displacement) ** 2).sum(axis=1) / targets - 1
    assert abs(errors.mean()) < 5e-9


@pytest.mark.parametrize("carbons", [900, 3000])
def test_long_chains_in_and_beyond_the_scratch(carbons):
    check(cases.mixture([cases.alkane(carbons), cases.ring(), cases.water()]))


def test_many_small_components_share_teams():
    check(cases.everything(copies=120))


def test_network_too_dense_to_factor_in_full():
    case = cases.mixture([cases.ring(), cases.network(12), cases.alkane(5)])
    constraints = check(case, timestep=0.001, accuracy=5e-6)
    bins = _plan.plan(constraints._graph, constraints.partition).bins
    assert bins[:, -1].sum() == 1


def test_plan_grows_linearly_with_a_network():
    def words_per_edge(side):
        constraints = cases.network(side).constraints()
        plan = _plan.plan(constraints._graph, constraints.partition)
        return sum(table.size for table in plan) / constraints.count

    assert words_per_edge(24) < 1.5 * words_per_edge(12)


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(st.integers(2, 40), st.integers(0, 3), st.integers(0, 2**32 - 1))
def test_random_forests_with_rings(atoms, rings, seed):
    rng = np.random.default_rng(seed)
    pairs = {(rng.integers(max(k - 4, 0), k), k) for k in range(2, atoms) if rng.random() < 0.8}
    pairs |= {(0, 1)} | {tuple(np.sort(rng.choice(atoms, 2, replace=False))) for _ in range(rings)}
    case = cases.case(rng.normal(0, 0.1, (atoms, 3)), sorted(pairs), rng.uniform(1, 30, atoms))
    check(case, timestep=0.0005, accuracy=5e-6)


@both_routes
def test_redundant_constraints_converge():
    independent = cases.mixture([cases.clique(5, 9)] * 40, shuffle=False)
    case = cases.mixture([cases.clique(5)] * 40, shuffle=False)
    constraints, given = case.constraints(), case.thermal()
    velocities = constraints.project_velocities(case.positions, given)
    np.testing.assert_allclose(velocities, independent.exact_velocities(given), atol=1e-4)
    step = np.array(velocities) * 0.002
    moved = constraints.project_positions(case.positions, case.positions + step)
    assert case.bond_error(moved) < 1e-5


@pytest.mark.parametrize(("atoms", "copies"), [(8, 30), (30, 1)])
def test_rigid_bodies_with_every_distance_held(atoms, copies):
    rng = np.random.default_rng(0)
    pairs = np.transpose(np.triu_indices(atoms, 1))
    shapes = rng.normal(0, 0.1, (copies, atoms, 3))
    bodies = [cases.case(shape, pairs, rng.uniform(1, 16, atoms)) for shape in shapes]
    case = cases.mixture(bodies, shuffle=False)
    constraints, given = case.constraints(), case.thermal()
    velocities = np.array(constraints.project_velocities(case.positions, given))
    # A rigid motion is fixed by its momenta.
    bonds = case.across(case.positions)
    assert np.abs((bonds * case.across(velocities)).sum(axis=1) / case.lengths).max() < 2e-5
    momenta = case.masses[:, None] * (velocities - given)
    for change in (momenta, np.cross(case.positions, momenta)):
        assert np.abs(change.reshape(copies, atoms, 3).sum(axis=1)).max() < 1e-4
    displacement, status = solved(constraints.solve, case.positions, given * 0.002)
    assert status == 0
    assert case.bond_error(case.positions + displacement) < 1e-5


@both_routes
@pytest.mark.parametrize("scale", [0.9, 0.97, 1.03, 1.1])
def test_reference_off_its_constraints_heals(scale):
    case = cases.everything()
    start = case.positions * scale
    assert case.bond_error(case.constraints().project_positions(start, start)) < 1e-5


@pytest.mark.parametrize("scale", [0.1, 0.5, 2, 5])
def test_clusters_heal_from_far_worse(scale):
    case = cases.mixture([cases.water(), cases.water((16, 1, 2)), cases.star(2), cases.star(4)])
    start = case.positions * scale
    assert case.bond_error(case.constraints().project_positions(start, start)) < 1e-5


@both_routes
@pytest.mark.parametrize("box", [np.diag([3.0, 3.5, 4.0]), TRICLINIC, -TRICLINIC[::-1]])
def test_molecules_split_across_the_boundary(box):
    case = cases.everything()
    constraints, given = case.constraints(), case.thermal()
    step, rng = given * 0.002, np.random.default_rng(0)
    exact = case.exact_displacement(step)
    wrapped = (case.positions - 0.5) @ np.linalg.inv(box) % 1 @ box
    displacement, status = solved(constraints.solve, wrapped, step, box)
    assert status == 0
    np.testing.assert_allclose(displacement, exact, atol=1e-6)

    start, end = case.positions + rng.integers(-1, 2, (2, *step.shape)) @ box
    far = start + rng.integers(-50, 51, step.shape) @ box
    moved = constraints.project_positions(far, end + step, box)
    np.testing.assert_allclose(moved, end + exact, atol=1e-6)
    velocities = constraints.project_velocities(far, given, box)
    np.testing.assert_allclose(velocities, case.exact_velocities(given), atol=1e-4)


@both_routes
def test_box_as_three_lengths():
    case = cases.water()
    start = case.positions % 2
    moved = case.constraints().project_positions(start, start, [2, 2, 2])
    np.testing.assert_allclose(moved, start, atol=2e-7)


@both_routes
def test_fourth_column_passes_through():
    case = cases.everything()
    constraints, step = case.constraints(), float32(case.thermal() * 0.002)
    fourth = mx.arange(len(step), dtype=mx.float32)[:, None]
    narrow = [*split(case.positions), step]
    wide = [mx.concatenate([array, fourth], axis=1) for array in narrow]
    for call in (constraints.solve, constraints.solve_velocities):
        result, status = call(*wide, None)
        assert status.dtype == mx.int32
        np.testing.assert_array_equal(result[:, 3:], fourth)
        np.testing.assert_allclose(result[:, :3], call(*narrow, None)[0], atol=1e-7)


@both_routes
@pytest.mark.parametrize("atoms", [0, 1, 2, 31, 32, 33, 32769])
def test_atom_counts_with_strided_input(atoms):
    rng = np.random.default_rng(atoms)
    positions = rng.uniform(0, 1, (atoms, 3))
    positions[1::2] = positions[: atoms - 1 : 2] + 0.06
    case = cases.case(positions, np.arange(atoms // 2 * 2), rng.uniform(1, 16, atoms))
    step = case.thermal() * 0.002
    expected = positions + (case.exact_displacement(step) if atoms > 1 else step)
    proposed = np.repeat(positions + step, 2, axis=1)
    for strided in (proposed[:, ::2], float32(proposed)[:, ::2]):
        moved = case.constraints().project_positions(positions, strided)
        np.testing.assert_allclose(moved, expected, atol=3e-7)
    every_other = float32(np.repeat(step, 2, axis=0))[::2]
    displacement, _ = case.constraints().solve(*split(positions), every_other)
    np.testing.assert_allclose(displacement, expected - positions, atol=1e-7)


def test_two_systems_evaluated_together():
    systems = [cases.everything(2), cases.mixture([cases.water()] * 50), cases.alkane(30)]
    steps = [case.thermal() * 0.002 for case in systems]
    results = [
        case.constraints().solve(*split(case.positions), float32(step))[0]
        for case, step in zip(systems, steps, strict=True)
    ]
    mx.eval(results)
    for case, step, result in zip(systems, steps, results, strict=True):
        np.testing.assert_allclose(result, case.exact_displacement(step), atol=1e-6)


@pytest.fixture
def on_the_cpu():
    with mx.stream(mx.cpu):
        yield


def test_compiled_calls_follow_a_new_box(route, request):  # noqa: F811
    if route == "plain":  # whose fused operations take MLX minutes to compile for a GPU
        request.getfixturevalue("on_the_cpu")
    if route == "kernels" and _simt.backend() == "host":
        pytest.skip("a launch on the CPU is eager")
    case = cases.everything(1) if route == "kernels" else cases.mixture([cases.water()] * 4)
    constraints, given = case.constraints(), case.thermal()
    solve, solve_velocities = map(mx.compile, (constraints.solve, constraints.solve_velocities))
    for box in (TRICLINIC, 1.3 * TRICLINIC):
        wrapped = (case.positions - 0.5) @ np.linalg.inv(box) % 1 @ box
        displacement, status = solved(solve, wrapped, given * 0.002, box)
        velocities, other = solved(solve_velocities, wrapped, given, box)
        assert status == other == 0
        np.testing.assert_allclose(displacement, case.exact_displacement(given * 0.002), atol=1e-6)
        np.testing.assert_allclose(velocities, case.exact_velocities(given), atol=1e-4)


def test_permuted():
    case = cases.everything()
    order = np.random.default_rng(0).permutation(len(case.masses))
    constraints, step = case.constraints(tolerance=2e-6).permuted(order), case.thermal() * 0.002
    displacement, _ = solved(constraints.solve, case.positions[order], step[order])
    np.testing.assert_allclose(displacement, case.exact_displacement(step)[order], atol=2e-7)
    assert constraints.tolerance == 2e-6
