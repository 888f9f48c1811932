"""Any units of length, mass and time give the same answer, and numbers with a unit are refused."""

import numpy as np
import pytest

import constraint_cases as cases
from constraint_cases import TRICLINIC, solved
from constraint_routes import route  # noqa: F401
from mlx_constraints import Constraints

# What a nanometre, a dalton and a nm/ps are in each.
UNITS = {
    "micrometres": (1e-3, 1, 1e-3),
    "angstroms": (10, 1, 10),
    "small": (1e-4, 1e-4, 1e-4),
    "large": (1e4, 1e4, 1e4),
    "SI": (1e-9, 1.66e-27, 1e3),
    "metres and femtoseconds": (1e-9, 1, 1e-12),
    "tiny": (1e-22, 1e-60, 1e-6),
    "huge": (1e22, 1e60, 1e6),
}


@pytest.mark.usefixtures("route")
@pytest.mark.parametrize("units", UNITS)
def test_any_units(units):
    length, mass, speed = UNITS[units]
    case = cases.everything()
    given, box = case.thermal(), TRICLINIC * length
    step, velocities = case.exact_displacement(given * 0.002), case.exact_velocities(given)
    constraints = Constraints(case.pairs, case.lengths * length, case.masses * mass)
    x = (case.positions - 0.5) @ np.linalg.inv(TRICLINIC) % 1 @ box

    found, status = solved(constraints.solve, x, given * 0.002 * length, box)
    np.testing.assert_allclose(found / length, step, atol=1e-6)
    found, other = solved(constraints.solve_velocities, x, given * speed, box)
    np.testing.assert_allclose(found / speed, velocities, atol=1e-4)
    assert status == other == 0

    found = np.array(constraints.project_positions(x, x + given * 0.002 * length, box), float)
    np.testing.assert_allclose((found - x) / length, step, atol=1e-6)
    found = np.array(constraints.project_velocities(x, given * speed * length, box), float)
    np.testing.assert_allclose(found / speed / length, velocities, atol=1e-4)


@pytest.mark.parametrize("length", [1e-35, 1e35])
def test_lengths_beyond_float32_are_refused(length):
    with pytest.raises(ValueError, match="another unit"):
        Constraints([(0, 1)], [length], [1, 1])


def test_numbers_that_carry_a_unit_are_refused():
    unit = pytest.importorskip("openmm.unit")
    bond, x = Constraints([(0, 1)], [0.1], [1, 1]), np.array([[0, 0, 0], [1.0, 0, 0]])
    for name, call in {
        "lengths": lambda: Constraints([(0, 1)], np.ones(1) * unit.angstrom, [1, 1]),
        "masses": lambda: Constraints([(0, 1)], [0.1], [1, 1 * unit.dalton]),
        "reference": lambda: bond.project_positions(x * unit.angstrom, x / 10),
        "proposed": lambda: bond.project_positions(x / 10, [row * unit.angstrom for row in x]),
        "box": lambda: bond.project_velocities(x / 10, x, np.eye(3) * 30 * unit.angstrom),
    }.items():
        with pytest.raises(ValueError, match=f"{name} carries a unit"):
            call()
