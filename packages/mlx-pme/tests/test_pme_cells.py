"""An object that was made from a tolerance in one cell, used in another."""

import mlx.core as mx
import numpy as np
import pytest

from mlx_pme import PME, Ewald
from pme_arrays import array, compiled
from pme_reference import TRICLINIC, coulomb, ions, mesh_sum, rms_error

CUBE = np.eye(3)
CELLS = {
    "larger": 3.5 * CUBE,
    "longer": np.diag([1, 1, 5.0]),
    "smaller": 0.5 * CUBE,
    "sheared": np.array([[1, 0, 0], [2, 1, 0], [-2, 2, 1.0]]),
    "narrow": np.array([[1, 0, 0], [0.94, 0.34, 0], [0.94, 0.16, 0.3]]),  # of the same lengths
}


@pytest.mark.parametrize(
    ("make", "limit"),
    [(PME.from_tolerance, 1e-4), (Ewald.from_tolerance, 1e-4), (PME.like_openmm, 3e-4)],
)
@pytest.mark.parametrize("cell", CELLS)
def test_the_tolerance_is_met_in_any_cell(make, limit, cell):
    box, solver = CELLS[cell], make(CUBE, 0.9, 1e-4)
    x, q = ions(216 if cell == "larger" else 27, box)  # the tolerance is not for a dilute gas
    expected = coulomb(x, q, box).forces
    result = solver.compute(x, q, box)
    assert rms_error(result.forces, expected) < limit
    assert rms_error(-mx.grad(solver.energy)(array(x), q, box), expected) < limit
    for found in solver.reciprocal(x, q, box).energy, solver.reciprocal_energy(x, q, box):
        assert found.item() == pytest.approx(result.terms["reciprocal"], rel=1e-5)


@pytest.mark.parametrize(
    ("make", "scale"),
    [(PME.from_tolerance, 1.01), (PME.like_openmm, 1.2), (PME.like_openmm, 0.8)],
)
def test_a_barostats_box_keeps_the_mesh(make, scale):
    pme, box = make(TRICLINIC, 1.1), scale * TRICLINIC
    x, q = ions(27, box)
    expected = mesh_sum(x, q, box, pme.alpha, pme.grid, pme.order).forces
    assert rms_error(pme.reciprocal(x, q, box, virial=True).forces, expected) < 5e-6
    assert rms_error(pme.mesh(array(np.c_[x, q]), array(box))[:, :3], expected) < 5e-6


@pytest.mark.parametrize("make", [PME.like_openmm, Ewald.from_tolerance])
def test_the_lazy_calls_give_nan_in_a_box_that_they_cannot_serve(make):
    solver = make(TRICLINIC, 1.1)
    x, q = map(array, ions(27))
    scales = [[1.2, 1.2, 1.2], *(1 + np.eye(3))]
    boxes = array([TRICLINIC * np.array(scale)[:, None] for scale in scales])
    energies = mx.vmap(solver.reciprocal_energy, (None, None, 0))(x, q, boxes)
    assert np.isnan(energies).tolist() == [False, True, True, True]
    rows = mx.concatenate([x, q[:, None]], axis=1)
    mesh = compiled(solver.mesh) if isinstance(solver, PME) else solver.mesh
    assert [np.isnan(mesh(rows, box)).mean() for box in boxes] == [0, 1, 1, 1]
