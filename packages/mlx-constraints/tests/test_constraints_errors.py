"""Bad input and failed projections say what is wrong, and where."""

import mlx.core as mx
import numpy as np
import pytest

import constraint_cases as cases
from constraint_cases import solved
from constraint_routes import route  # noqa: F401
from mlx_constraints import ConstraintError, Constraints

both_routes = pytest.mark.usefixtures("route")
GOOD = {"pairs": [(0, 1), (0, 2), (1, 2)], "lengths": [0.1, 0.1, 0.15], "masses": [16, 1, 1]}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"pairs": [(0, 1), (0, -1), (1, 2)]}, r"pairs\[1\] names atom -1"),
        ({"pairs": [(0, 1), (0, 2), (1, 3)]}, r"pairs\[2\] names atom 3"),
        ({"pairs": [(0, 1), (2, 2), (1, 2)]}, "atom 2 to itself"),
        ({"pairs": [0, 1, 2]}, "pairs must have shape"),
        ({"pairs": [(0, 1), (0, 2), (1, 2.5)]}, "pairs must be integers"),
        ({"pairs": [(0, 1), (1, 0), (1, 2)], "lengths": [0.1, 0.11, 0.1]}, "conflict: atoms 0, 1"),
        ({"lengths": [0.1, 0.1]}, "lengths must have shape"),
        ({"lengths": [0.1, np.nan, 0.1]}, "lengths .* atoms 0, 2"),
        ({"lengths": [0.1, 0.1, 0]}, "lengths .* atoms 1, 2"),
        ({"lengths": [0.1, 0.1, 0.3]}, "atoms 0, 1, 2 make a flat or impossible triangle"),
        ({"lengths": [0.1, 0.1, 0.2]}, "atoms 0, 1, 2 make a flat or impossible triangle"),
        ({"masses": [16, -1, 1]}, "masses .* atom 1"),
        ({"masses": [16, 1, np.inf]}, "masses .* atom 2"),
        ({"masses": [[16, 1, 1]]}, "masses must have shape"),
        ({"masses": ["O", "H", "H"]}, "masses must hold real numbers"),
        ({"tolerance": 1e-8}, "tolerance .* float32"),
        ({"tolerance": np.nan}, "tolerance"),
    ],
)
def test_bad_definitions(change, message):
    with pytest.raises(ValueError, match=message):
        Constraints(**GOOD | change)


def test_too_many_bonds_at_one_atom_unless_it_is_immovable():
    ends = np.random.default_rng(0).normal(0, 0.1, (200, 3))
    hub = cases.case([[0, 0, 0], *ends], [(0, k + 1) for k in range(200)], [12] * 201)
    with pytest.raises(ValueError, match="atom 0 200 constraints"):
        hub.constraints()
    hub.masses[0] = 0
    start = 1.1 * hub.positions
    assert hub.bond_error(hub.constraints().project_positions(start, start)) < 1e-5


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e300])
def test_bad_coordinates(value):
    constraints, good = Constraints(**GOOD), cases.water().positions
    bad = good.copy()
    bad[2, 1] = value
    for call, names in [
        (constraints.project_positions, ("reference", "proposed")),
        (constraints.project_velocities, ("positions", "velocities")),
    ]:
        with pytest.raises(ValueError, match=f"{names[0]} .* atom 2"):
            call(bad, good)
        with pytest.raises(ValueError, match=f"{names[1]} .* atom 2"):
            call(good, bad)
        with pytest.raises(ValueError, match=rf"{names[1]} must have shape \(3, 3\)"):
            call(good, good[:2])


@pytest.mark.parametrize(
    "box", [[0, 0, 0], [3, 3], [3, 3, np.nan], [3, 3, 0.29], [[3, 0, 0], [0, 3, 0], [3, 3, 0]]]
)
def test_bad_boxes(box):
    positions = cases.water().positions
    with pytest.raises(ValueError, match="box"):
        Constraints(**GOOD).project_positions(positions, positions, box)


def test_bad_lazy_arguments():
    constraints, x = Constraints(**GOOD), mx.zeros((3, 3))
    with pytest.raises(ValueError, match="correction must have shape"):
        constraints.solve(x, x[:2], x)
    with pytest.raises(ValueError, match=r"velocities must be .* float32"):
        constraints.solve_velocities(x, x, x.astype(mx.float16))
    with pytest.raises(ValueError, match="box must have shape"):
        constraints.solve(x, x, x, mx.ones(3))


@pytest.mark.parametrize("order", [[0, 1], [0, 1, 1], [0, 1, -1], [0.0, 1.0, 2.0], [[0, 1, 2]], 0])
def test_bad_orders(order):
    with pytest.raises(ValueError, match="order must list"):
        Constraints(**GOOD).permuted(order)


def surrounded(molecule):
    """A system with `molecule` in the middle, and its atoms."""
    others = [cases.water(), cases.star(3), cases.ring()] * 20
    first = sum(len(other.masses) for other in others)
    case = cases.mixture([*others, molecule, *others], shuffle=False)
    return case, np.arange(first, first + len(molecule.masses))


@both_routes
@pytest.mark.parametrize("molecule", [cases.water(), cases.star(4), cases.ring()])
def test_a_kick_names_its_atoms_and_spares_the_others(molecule):
    case, atoms = surrounded(molecule)
    constraints, step = case.constraints(), case.thermal() * 0.002
    expected = case.exact_displacement(step)
    normal = np.cross(*(case.positions[atoms[[0, 2]]] - case.positions[atoms[1]]))
    step[atoms[1]] = 0.5 * normal / np.linalg.norm(normal)
    with pytest.raises(ConstraintError, match=r"atoms \d+, \d+.* cannot be met") as caught:
        constraints.project_positions(case.positions, case.positions + step)
    assert set(caught.value.atoms) <= set(atoms)
    displacement, status = solved(constraints.solve, case.positions, step)
    assert status - 1 in atoms
    np.testing.assert_allclose(
        *(np.delete(d, atoms, 0) for d in (displacement, expected)), atol=1e-6
    )


@both_routes
@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("molecule", [cases.water(), cases.star(1), cases.star(5), cases.ring()])
def test_lazy_calls_report_what_is_not_finite(molecule, value):
    case, atoms = surrounded(molecule)
    constraints, step = case.constraints(), case.thermal() * 0.002
    step[atoms[-1], 0] = value
    for call in (constraints.solve, constraints.solve_velocities):
        result, status = solved(call, case.positions, step)
        assert status - 1 in atoms
        assert np.isfinite(np.delete(result, atoms, 0)).all()


@pytest.mark.parametrize("value", [0.5, np.nan])
def test_failure_in_a_long_chain_names_the_atom_at_fault(value):
    case = cases.alkane(500)
    step = case.thermal() * 0.002
    step[777, 0] = value
    assert solved(case.constraints().solve, case.positions, step)[1] - 1 == 777


@both_routes
def test_collinear_water():
    line = np.array([[0, 0, 0], [0.1, 0, 0], [-0.1, 0, 0]])
    with pytest.raises(ConstraintError, match="collinear") as caught:
        Constraints(**GOOD).project_positions(line, line)
    assert sorted(caught.value.atoms) == [0, 1, 2]


@both_routes
@pytest.mark.parametrize("molecule", [cases.water(), cases.star(2), cases.ring()])
def test_coincident_atoms(molecule):
    constraints, x = molecule.constraints(), molecule.positions.copy()
    x[1] = x[0]
    with pytest.raises(ConstraintError):
        constraints.project_positions(x, x)
    with pytest.raises(ConstraintError):
        constraints.project_velocities(x, molecule.thermal())


@both_routes
def test_lengths_that_no_ring_can_have():
    ring = cases.ring(4)
    constraints = Constraints(ring.pairs, [0.1, 0.1, 0.1, 0.4], ring.masses)
    with pytest.raises(ConstraintError, match="cannot all hold"):
        constraints.project_positions(ring.positions, ring.positions)


@both_routes
@pytest.mark.parametrize("width", [0.31, 0.29, 0.12, 0, np.nan])
def test_lazy_calls_report_a_box_that_is_too_narrow(width):
    case, box = cases.water(), np.array([[3, 0, 0], [1, width, 0], [0, 0, 3]])
    constraints = case.constraints()
    for call in (constraints.solve, constraints.solve_velocities):
        assert (solved(call, case.positions, case.thermal() * 0.002, box)[1] == 0) == (width > 0.3)


@pytest.mark.parametrize("name", ["tolerance", "count", "lengths", "masses", "pairs", "route"])
def test_an_assignment_is_refused(name):
    with pytest.raises(AttributeError):
        setattr(Constraints(**GOOD), name, 1)


def test_nothing_that_goes_in_or_comes_out_can_change_the_constraints():
    case = cases.everything(1)
    given = case.pairs.copy(), cases.float32(case.lengths), case.masses.copy()
    constraints = Constraints(*given)
    for array in given:
        array[...] = 0
    for table in (*constraints.partition, *constraints.clusters[:3]):
        with pytest.raises(ValueError, match="read-only"):
            table[...] = 0
    start, same = 1.01 * case.positions, constraints.permuted(range(len(case.masses)))
    assert constraints.count == len(case.pairs)
    assert case.bond_error(same.project_positions(start, start)) < 1e-5


def test_a_failed_computation_is_raised():
    """MLX reports the inverse of a singular matrix as it does a GPU's error: when it is awaited."""
    with mx.stream(mx.cpu):
        slow = sum(mx.linalg.inv(mx.eye(300) * (k + 1)).sum() for k in range(5))
        failed = mx.linalg.inv(mx.zeros((3, 3)) * slow)
        mx.async_eval(failed)
    with pytest.raises(RuntimeError):
        Constraints(**GOOD).project_velocities(cases.water().positions, failed)
