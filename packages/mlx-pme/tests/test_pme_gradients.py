"""First and second derivatives of `energy`, against float64 finite differences."""

import mlx.core as mx
import numpy as np
import pytest

from mlx_pme import PME, Ewald
from pme_arrays import array, traced
from pme_reference import TRICLINIC, coulomb, ions, mesh_sum, slope, water, worst_error

SOLVERS = {
    "even": lambda: PME(2.0, (32, 32, 32), 2.0, order=6),
    "odd": lambda: PME(2.0, (33, 31, 35), 2.0, order=6),
    "ewald": lambda: Ewald(2.0, 8, 2.0),
}


def arrays(*values):
    return [array(v) for v in values]


@pytest.mark.parametrize("name", SOLVERS)
def test_first_and_second_derivatives_in_positions_charges_and_box(name):
    solver = SOLVERS[name]()
    x, q, exclusions = water(4, TRICLINIC)
    x[:3] += TRICLINIC[0] - 2 * TRICLINIC[2]  # the slope in the box depends on the image
    q[3] += 0.5
    random = np.random.default_rng(0)
    point = [x, q, TRICLINIC]
    directions = [random.normal(size=v.shape) * 0.3 for v in point]

    def exact(steps):
        moved = (v + s * d for v, s, d in zip(point, steps, directions, strict=True))
        return coulomb(*moved, exclusions).energy

    def energy(steps):
        moved = (
            v + s * d for v, s, d in zip(arrays(*point), steps, arrays(*directions), strict=True)
        )
        return solver.energy(*moved, exclusions=exclusions)

    def exact_gradient(steps):
        return np.array([slope(exact, steps, e, 1e-4) for e in np.eye(3)])

    assert worst_error(mx.grad(energy)(mx.zeros(3)), exact_gradient(np.zeros(3))) < 1e-4
    hessian = [mx.grad(lambda s, k=k: mx.grad(energy)(s)[k])(mx.zeros(3)) for k in range(3)]
    expected = [slope(exact_gradient, np.zeros(3), e, 1e-3) for e in np.eye(3)]
    assert worst_error(mx.stack(hessian), np.array(expected)) < 1e-3


def test_gradients_are_the_forces_potential_and_pressure_of_compute():
    lengths = [2.0, 2.25, 2.5]
    x, q = ions(27, np.diag(lengths))
    pme = PME.from_tolerance(lengths, 0.9, prefactor=3)
    result = pme.compute(x, q, lengths, virial=True)
    value, (dx, dq, dl) = mx.value_and_grad(pme.energy, argnums=(0, 1, 2))(*arrays(x, q, lengths))
    assert value.item() == pytest.approx(result.energy.item(), rel=1e-5)
    assert worst_error(-dx, np.array(result.forces)) < 2e-5
    assert worst_error(dq, np.array(result.potential)) < 2e-5
    virial = -(np.array(dx) * x).sum(axis=0) - np.array(dl) * lengths
    assert worst_error(virial, np.diag(np.array(result.virial))) < 1e-4


def test_the_reciprocal_energy_compiles():
    pme = PME(3.0, (20, 21, 25), 0.9)
    forces = traced(mx.grad(lambda *given: -pme.reciprocal_energy(*given)))
    for seed, box in enumerate([TRICLINIC, 1.25 * TRICLINIC]):
        x, q = ions(27, box, seed)
        assert (
            worst_error(forces(*arrays(x, q, box)), mesh_sum(x, q, box, 3.0, pme.grid, 5).forces)
            < 3e-5
        )
