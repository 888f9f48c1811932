"""Derivatives of the projections, against differences of float64 projections."""

import mlx.core as mx
import numpy as np
import pytest

import constraint_cases as cases
import mlx_constraints
from constraint_cases import TRICLINIC, Case, float32
from constraint_routes import route  # noqa: F401
from mlx_constraints import Constraints, _linear

MIXED = cases.mixture(
    [cases.water(), cases.star(1), cases.star(4), cases.star(3, centre=0), cases.ring()]
)
FUNCTIONS = {
    "project_positions": lambda c, x, low, d, box: c.project_positions(x + low, x + low + d, box),
    "project_velocities": lambda c, x, low, v, box: c.project_velocities(x + low, v, box),
    "solve": lambda c, x, low, d, box: x + low + c.solve(x, low, d, box)[0],
    "solve_velocities": lambda c, *arrays: c.solve_velocities(*arrays)[0],
}


def exact(case, velocities, positions, correction, vectors, box, lengths, masses):
    """By Newton's method on dense matrices, with least squares for redundant constraints."""
    x, across = positions + correction, case.across(np.eye(len(masses)))
    bonds = across @ x
    bonds -= np.rint(bonds @ np.linalg.inv(box)) @ box
    moves = across.T / np.where(masses > 0, masses, np.inf)[:, None]
    for _ in range(1 if velocities else 7):
        after = bonds if velocities else bonds + across @ vectors
        errors = -(bonds * (across @ vectors)).sum(1)
        if not velocities:
            errors = (lengths**2 - (after**2).sum(1)) / 2
        matrix = (across @ moves) * (after @ bonds.T)
        vectors = vectors + moves @ (bonds * np.linalg.lstsq(matrix, errors, 1e-10)[0][:, None])
    return vectors if velocities else x + vectors


def arguments(case, function):
    """With molecules split across the box, and a step that turns bonds by up to 15 degrees."""
    images = np.random.default_rng(0).integers(-1, 2, case.positions.shape)
    return {
        "positions": case.positions + images @ TRICLINIC,
        "correction": 0 * case.positions,
        "vectors": case.thermal() * (1 if "velocities" in function else 0.005),
        "box": TRICLINIC,
        "lengths": case.lengths,
        "masses": case.masses,
    }


def along(case, function, name, seed=1):
    """A projection's overlap with a random array, as a function of a step in one argument: in MLX
    and in float64."""
    given, random = arguments(case, function), np.random.default_rng(seed)
    direction = random.normal(size=given[name].shape)
    direction *= given[name] if name in ("lengths", "masses") else 0.1
    weights = random.normal(size=case.positions.shape)

    def ours(t):
        values = {k: float32(v) for k, v in given.items()}
        *arrays, lengths, masses = (values | {name: values[name] + t * float32(direction)}).values()
        result = FUNCTIONS[function](Constraints(case.pairs, lengths, masses), *arrays)
        return (result * float32(weights)).sum()

    def theirs(t):
        values = given | {name: given[name] + t * direction}
        return (exact(case, "velocities" in function, **values) * weights).sum()

    return ours, theirs


def slope(function, step=1e-5):
    return (function(step) - function(-step)) / (2 * step)


ZERO, ONE = mx.array(0.0), mx.array(1.0)


@pytest.mark.parametrize("name", ["positions", "correction", "vectors", "box", "lengths", "masses"])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_first_and_second_derivatives_by_each_argument(function, name):
    ours, theirs = along(MIXED, function, name)
    first, second = slope(theirs), slope(lambda t: slope(lambda s: theirs(t + s), 1e-4), 1e-4)
    close = {"rel": 3e-4, "abs": 1e-5}
    assert mx.grad(ours)(ZERO).item() == pytest.approx(first, **close)
    assert mx.jvp(ours, [ZERO], [ONE])[1][0].item() == pytest.approx(first, **close)
    assert mx.grad(mx.grad(ours))(ZERO).item() == pytest.approx(second, rel=2e-3, abs=1e-4)


GRAPHS = {
    "a long chain": cases.alkane(40),
    "redundant": cases.mixture([cases.clique(5), cases.clique(4)]),
    "none": cases.star(1),
}


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("function", ["solve", "solve_velocities"])
def test_other_graphs(function, graph):
    for name in "positions", "vectors":
        ours, theirs = along(GRAPHS[graph], function, name)
        assert mx.grad(ours)(ZERO).item() == pytest.approx(slope(theirs), rel=1e-3, abs=1e-5)


def test_a_network_whose_factor_stops_short():
    case = cases.network(9)
    constraints, step, random = case.constraints(), 0.002 * case.thermal(), np.random.default_rng(0)
    weights, direction = random.normal(size=(2, *step.shape))

    def ours(t):
        x = float32(case.positions) + t * float32(direction)
        return (constraints.solve(x, 0 * x, float32(step))[0] * float32(weights)).sum()

    def theirs(t):
        return (case.exact_displacement(step, case.positions + t * direction) * weights).sum()

    assert mx.grad(ours)(ZERO).item() == pytest.approx(slope(theirs, 1e-6), rel=1e-3)
    assert constraints._derivative._solver._incomplete


def test_a_derivative_that_does_not_converge_is_nan_in_its_component_alone(monkeypatch):
    monkeypatch.setattr(_linear, "DAMPING", 10.0)
    case = cases.mixture([cases.clique(5), cases.water()], shuffle=False)
    x, v, constraints = float32(case.positions), float32(case.thermal()), case.constraints()
    gradient = mx.grad(lambda v: (constraints.project_velocities(x, v) ** 2).sum())(v)
    assert np.isnan(gradient).all(axis=1).tolist() == [True] * 5 + [False] * 3


def rattle(project_positions, project_velocities, x, v, stiffness, dt=0.004):
    for _ in range(12):
        moved = project_positions(x, x + dt * (v - stiffness * x * dt / 2))
        x, v = moved, (moved - x) / dt
        v = project_velocities(x, v - stiffness * x * dt / 2)
    return (x * x * x).sum() + 0.01 * (v * x).sum()


@pytest.mark.usefixtures("route")
def test_a_gradient_through_a_trajectory_in_any_unit():
    case = cases.mixture([cases.water(), cases.star(3)])
    velocities = case.thermal()

    def theirs(t):
        def positions(x, moved):
            return x + case.exact_displacement(moved - x, x)

        def along_bonds(x, v):
            return Case(x, case.pairs, case.masses).exact_velocities(v)

        return rattle(positions, along_bonds, case.positions, (1 + t) * velocities, 50 * (1 + t))

    for unit in 1.0, 1e-9:
        c = Constraints(case.pairs, unit * case.lengths, unit**3 * case.masses)

        def ours(t, c=c, unit=unit):
            return rattle(
                lambda x, moved: c.project_positions(unit * x, unit * moved) / unit,
                lambda x, v: c.project_velocities(unit * x, unit * v) / unit,
                float32(case.positions),
                (1 + t) * float32(velocities),
                50 * (1 + t),
            )

        assert mx.grad(ours)(ZERO).item() == pytest.approx(slope(theirs), rel=1e-3)


def test_lengths_and_masses_keep_their_derivatives_in_lists_and_in_another_order():
    case, order = cases.water(), [2, 0, 1]
    moved = case.positions + 0.005 * case.thermal()

    def project(bond, mass, permute):
        constraints = Constraints(
            [(2, 1), (0, 1), (1, 0), (0, 2)], [0.15, bond, bond, 0.1], [16, mass, 1]
        )
        if not permute:
            return constraints.project_positions(case.positions, moved)[1, 0]
        return constraints.permuted(order).project_positions(case.positions[order], moved[order])[
            2, 0
        ]

    def theirs(bond, mass):
        lengths, masses = np.array([bond, 0.1, 0.15]), np.array([16, mass, 1])
        x = case.positions
        return exact(case, False, x, 0, moved - x, TRICLINIC, lengths, masses)[1, 0]

    expected = slope(lambda t: theirs(0.09 + t, 2)), slope(lambda t: theirs(0.09, 2 + t))
    for permute in False, True:
        found = mx.grad(project, (0, 1))(mx.array(0.09), mx.array(2.0), permute)
        np.testing.assert_allclose(np.array(found), expected, rtol=1e-3)


@pytest.mark.usefixtures("route")
def test_gradients_are_stacked_with_a_fourth_column():
    case = cases.star(2)
    constraints = case.constraints()
    x = mx.pad(float32(case.positions), [(0, 0), (0, 1)])
    stack = float32(np.random.default_rng(0).normal(size=(2, 2, 4)))
    gradient = mx.grad(lambda v: (constraints.solve_velocities(x, 0 * x, v)[0] ** 2).sum() / 2)
    with mlx_constraints.vmappable():
        stacked = mx.vmap(gradient)(stack)
    for k, v in enumerate(np.array(stack, float)):
        masses = case.masses[:, None]  # the transpose of the projection P is M P / M
        expected = masses * case.exact_velocities(case.exact_velocities(v[:, :3]) / masses)
        np.testing.assert_allclose(stacked[k], np.column_stack([expected, v[:, 3]]), atol=1e-5)


@pytest.mark.parametrize("route", ["plain"], indirect=True)  # a CPU's kernel cannot be compiled
def test_gradients_can_be_compiled(route):  # noqa: F811
    """Only traced, which is where MLX fails on an operation that it finds three times."""
    case = cases.water()
    constraints = case.constraints()

    def loss(scale, x, v, box):
        return (constraints.solve(scale * x, 0 * x, 0.002 * v, scale * box)[0] ** 2).sum()

    arrays = ONE, *map(float32, (case.positions, case.thermal(), TRICLINIC))
    gradients = mx.compile(mx.grad(loss, (0, 1, 2, 3)))(*arrays)
    assert [each.shape for each in gradients] == [each.shape for each in arrays]
    assert mx.compile(mx.grad(mx.grad(loss)))(*arrays).shape == ()
