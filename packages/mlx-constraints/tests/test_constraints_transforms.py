"""Each public function under `mx.vmap` and `mx.stop_gradient`, as in the README's table."""

import mlx.core as mx
import numpy as np
import pytest

import constraint_cases as cases
import mlx_constraints
from constraint_cases import TRICLINIC, float32
from constraint_routes import route  # noqa: F401
from mlx_constraints import Constraints

pytestmark = pytest.mark.usefixtures("route")

CASE = cases.mixture([cases.water(), cases.star(2)])
GIVEN = {
    "positions": CASE.positions,
    "correction": 0 * CASE.positions,
    "vectors": CASE.thermal() * 0.002,
    "box": TRICLINIC,
    "lengths": CASE.lengths,
    "masses": CASE.masses,
}
FUNCTIONS = {
    "project_positions": lambda c, x, low, d, box: c.project_positions(x + low, x + d, box),
    "project_velocities": lambda c, x, low, v, box: c.project_velocities(x + low, v, box),
    "solve": lambda c, *arrays: c.solve(*arrays)[0],
    "solve_velocities": lambda c, *arrays: c.solve_velocities(*arrays)[0],
    "permuted": lambda c, *arrays: c.permuted(range(5)).solve(*arrays)[0],
}


def as_function_of(name, function):
    def call(value):
        *arrays, lengths, masses = (
            {k: float32(v) for k, v in GIVEN.items()} | {name: value}
        ).values()
        return FUNCTIONS[function](Constraints(CASE.pairs, lengths, masses), *arrays)

    return call


@pytest.mark.parametrize("function", FUNCTIONS)
def test_a_projection_held_constant_cuts_no_other_gradient(function):
    """After an inner gradient, a careless read on the host cuts its array from the outer one."""
    project, step = as_function_of("vectors", function), float32(GIVEN["vectors"])

    def loss(scale):
        moved = scale * step
        inner = mx.grad(lambda y: (y * moved).sum())(step)
        return (mx.stop_gradient(project(moved)) * (inner + moved)).sum()

    expected = 2 * (np.array(project(step), float) * GIVEN["vectors"]).sum()
    assert mx.grad(loss)(mx.array(1.0)).item() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("function", FUNCTIONS)
def test_vmap_is_right_for_the_arguments_of_lazy_calls_and_otherwise_raises(function):
    for name, value in GIVEN.items():
        call, stack = as_function_of(name, function), float32([value, 1.002 * value])
        with mlx_constraints.vmappable():
            if function.startswith("project") or name in ("lengths", "masses"):
                with pytest.raises(ValueError, match="vmap"):
                    mx.vmap(call)(stack)
                continue
            found = mx.vmap(call)(stack)
        for k, scale in enumerate([1, 1.002]):
            x, _, vectors, *_ = (GIVEN | {name: scale * value}).values()
            if function == "solve_velocities":
                exact = CASE._replace(positions=x).exact_velocities(vectors)
            else:
                exact = CASE.exact_displacement(vectors, x)
            np.testing.assert_allclose(found[k], exact, atol=1e-6)
