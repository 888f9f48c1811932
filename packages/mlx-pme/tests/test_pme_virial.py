"""The lazy virial of a run loop, against differences of float64 energies."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_pme
from mlx_pme import PME, Ewald
from pme_arrays import array, compiled
from pme_reference import TRICLINIC, ions, mesh_sum, strain_virial

GRID = (25, 27, 32)
PADDING = [[1e15, 1e15, 1e15, 0]] * 5


def expected_virial(pme, x, q, box):
    def energy(x, box):
        return pme.prefactor * mesh_sum(x, q, box, pme.alpha, pme.grid, pme.order).energy

    return strain_virial(energy, x, box)


def assert_close(found, expected, limit=1e-5):
    np.testing.assert_allclose(found, expected, 0, limit * np.abs(expected).max())


@pytest.mark.parametrize(
    ("grid", "alpha"),
    [
        (GRID, 3.0),
        ((8, 10, 6), 3.0),  # the Nyquist frequencies count
        ((6, 7, 17), 3.0),  # MLX's FFT
    ],
)
def test_mesh_virial_matches_float64(grid, alpha):
    pme = PME(alpha, grid, 0.9, prefactor=2.5)
    x, q = ions(104)
    rows, box = array(np.vstack([np.c_[x, q], PADDING])), array(TRICLINIC)
    found, virial = compiled(pme.mesh_virial)(rows, box)
    assert_close(virial, expected_virial(pme, x, q, TRICLINIC))
    assert_close(found, np.array(pme.mesh(rows, box)))


def test_plain_ewald_has_the_virial_of_a_fine_mesh():
    x, q = ions(30)
    rows, box = array(np.vstack([np.c_[x, q], PADDING])), array(TRICLINIC)
    ewald = Ewald(2.0, 9, 0.9)
    found, virial = ewald.mesh_virial(rows, box)
    assert_close(virial, expected_virial(PME(2.0, (48, 48, 48), 0.9, 6), x, q, TRICLINIC), 5e-5)
    assert_close(found, np.array(ewald.mesh(rows, box)))


def test_each_replica_has_its_own_virial():
    pme, (x, q), scales = PME(3.0, GRID, 0.9), ions(104), (1, 1.1)
    rows = array([np.c_[x * scale, q] for scale in scales])
    boxes = array([TRICLINIC * scale for scale in scales])
    with mlx_pme.vmappable():
        _, virials = compiled(mx.vmap(pme.mesh_virial))(rows, boxes)
    for virial, scale in zip(np.array(virials), scales, strict=True):
        assert_close(virial, expected_virial(pme, x * scale, q, TRICLINIC * scale))


def test_the_virial_is_an_energy_in_any_unit_of_length():
    x, q = ions(104)
    pme = PME(3e9, GRID, 0.9e-9, prefactor=1e-9)
    _, virial = pme.mesh_virial(np.c_[x * 1e-9, q], TRICLINIC * 1e-9)
    assert_close(virial, expected_virial(PME(3.0, GRID, 0.9), x, q, TRICLINIC))
