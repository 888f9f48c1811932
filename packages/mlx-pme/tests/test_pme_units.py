"""Any consistent units and any type of number give the same physics, or are refused."""

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlx_pme import PME, Ewald
from pme_arrays import array
from pme_reference import TRICLINIC, coulomb, ions, water, worst_error

X, Q, EXCLUSIONS = water(4, TRICLINIC)
Q[0] += 0.5
EXPECTED = coulomb(X, Q, TRICLINIC, EXCLUSIONS)
methods = pytest.mark.parametrize("method", [PME, Ewald])


def assert_scales(method, length, charge, prefactor):
    x, q, box = X * length, Q * charge, TRICLINIC * length
    energy = prefactor * charge**2 / length
    solver = method.from_tolerance(box, 1.5 * length, 1e-5, prefactor)

    def close(found, unit, expected):
        assert worst_error(np.array(found, float) / unit, expected) < 2e-4

    result = solver.compute(x, q, box, exclusions=EXCLUSIONS, virial=True)
    slopes = mx.grad(solver.energy, (0, 1))(array(x), array(q), box, None, EXCLUSIONS)
    for forces, potential in (result.forces, result.potential), (-slopes[0], slopes[1]):
        close(forces, energy / length, EXPECTED.forces)
        close(potential, energy / charge, EXPECTED.potential)
    for found in result.energy, mx.trace(result.virial), solver.energy(x, q, box, None, EXCLUSIONS):
        close(found, energy, EXPECTED.energy)

    plain = method.from_tolerance(TRICLINIC, 1.5, 1e-5)
    part = plain.reciprocal(X, Q, TRICLINIC)
    rows = solver.mesh(array(np.c_[x, q]), array(box))
    for forces in rows[:, :3], solver.reciprocal(array(x), array(q), box).forces:
        close(forces, energy / length, np.array(part.forces))
    for found in rows[:, 3].sum(), solver.reciprocal_energy(x, q, box):
        close(found, energy, part.energy.item())
    close(solver.constant_energy(q, 9 * length**3), energy, plain.constant_energy(Q, 9))


@methods
@pytest.mark.parametrize(
    "units",
    [(1e-9, 1.602e-19, 8.9875e9), (1e-7, 4.803e-10, 1.0), (1e3, 1.0, 1.389e5), (1e15, 1e9, 1.0)],
    ids=["SI", "cgs", "pm", "huge"],
)
def test_common_units(method, units):
    assert_scales(method, *units)


@settings(derandomize=True, deadline=None, database=None, max_examples=10)
@given(st.floats(-12, 12), st.floats(-12, 12), st.floats(-15, 15))
def test_any_units(length, charge, energy):
    assert_scales(PME, 10**length, 10**charge, 10 ** (energy + length - 2 * charge))


@methods
@pytest.mark.parametrize("call", ["compute", "energy", "reciprocal"])
@pytest.mark.parametrize(("length", "charge"), [(1, 1.6e-19), (1, 1e20), (1e-9, 1), (1e9, 1)])
def test_what_float32_cannot_hold_and_mixed_units_are_refused(method, call, length, charge):
    solver = method.from_tolerance(TRICLINIC, 1.5)
    with pytest.raises(ValueError, match="unit"):
        getattr(solver, call)(array(X * length), array(Q * charge), TRICLINIC * length)


def test_numbers_that_carry_a_unit_are_refused():
    angstrom = pytest.importorskip("openmm.unit").angstrom
    pme, box = PME(3.0, (8, 10, 6), 0.9), np.diag(TRICLINIC)
    for call in [
        lambda: pme.compute(10 * X * angstrom, Q, box),
        lambda: pme.energy([row * angstrom for row in 10 * X], Q, box),
        lambda: pme.reciprocal(X, Q, [side * angstrom for side in (20, 20, 20)]),
        lambda: pme.reciprocal_energy(X, Q, 10 * box * angstrom),
        lambda: pme.mesh(np.c_[X, Q] * angstrom, box),
        lambda: pme.constant_energy(Q, 8000 * angstrom**3),
        lambda: PME.from_tolerance(10 * box * angstrom, 0.9),
        lambda: PME.like_openmm(box, 9 * angstrom),
        lambda: Ewald(0.3 / angstrom, 4, 0.9),
    ]:
        with pytest.raises(ValueError, match="carries a unit"):
            call()


@methods
@pytest.mark.parametrize("dtype", [mx.int32, mx.uint8, mx.float16, mx.bfloat16, mx.float64])
def test_any_type_of_number_and_a_box_of_three_lengths(method, dtype):
    x, q, box = [[0, 0, 0], [1, 1, 0], [3, 1, 2]], [1, 2, 1], [4, 4, 5]
    solver = method.from_tolerance(box, 1.9, 1e-4)
    expected = solver.reciprocal(x, q, box)
    x, q, box, rows = (mx.array(np.array(v), dtype) for v in (x, q, box, np.c_[x, q]))
    for found in solver.reciprocal_energy(x, q, box), solver.mesh(rows, box)[:, 3].sum():
        assert found.item() == pytest.approx(expected.energy.item(), rel=1e-5)
    assert worst_error(solver.reciprocal(x, q, box).forces, np.array(expected.forces)) < 1e-5


def test_float32_positions_many_boxes_away():
    x, q = ions(8)
    far = array(x + np.random.default_rng(0).integers(-50_000, 50_000, x.shape) @ TRICLINIC)
    pme = PME(3.0, (25, 27, 32), 0.9)
    expected = pme.reciprocal(np.array(far, float), q, TRICLINIC).forces
    assert worst_error(pme.reciprocal(far, array(q), TRICLINIC).forces, np.array(expected)) < 1e-5
