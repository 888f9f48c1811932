"""`DispersionPME`, against a plain sum of -1/r^6 over the images, in float64."""

import mlx.core as mx
import numpy as np
import pytest
from scipy.special import erfc

from mlx_pme import DispersionPME
from pme_arrays import array, compiled
from pme_reference import (
    TRICLINIC,
    ions,
    lattice,
    rms_error,
    slope,
    strain_virial,
    water,
    worst_error,
)

REACH = 7.0


def by_images(x, c, box, exclusions=()):
    """The energy. Over the outer half of REACH, a uniform fluid takes over from the sum."""

    def fading(r):
        t = np.clip(2 * r / REACH - 1, 0, 1)
        return t**4 * (35 - t * (84 - t * (70 - 20 * t)))

    d = x[:, None] - x[None]
    d -= np.rint(d @ np.linalg.inv(box)) @ box
    r = np.linalg.norm(d[:, :, None] + lattice(4) @ box, axis=-1)
    r[r == 0] = np.inf
    for i, j in exclusions:
        r[i, j, r[i, j].argmin()] = r[j, i, r[j, i].argmin()] = np.inf
    nodes, weights = np.polynomial.legendre.leggauss(30)
    outer = REACH * (3 + nodes) / 4
    beyond = REACH / 4 * weights @ (fading(outer) / outer**4) + 1 / (3 * REACH**3)
    uniform = 4 * np.pi * beyond * c.sum() ** 2 / abs(np.linalg.det(box))
    return -(c @ ((1 - fading(r)) / r**6).sum(axis=2) @ c + uniform) / 2


def molecules():
    x, _, exclusions = water(4, TRICLINIC)
    return x, np.tile([1.0, 0.3, 0.2], 4), exclusions


def test_a_face_centred_crystal_has_its_lattice_sum():
    """Lennard-Jones and Ingham's 14.45392, for the nearest neighbors at a distance of 1."""
    box = (1 - np.eye(3)) / 2**0.5
    result = DispersionPME.from_tolerance(box, 1.2, 1e-6).compute([[0, 0, 0]], [1], box)
    assert -2 * sum(result.terms.values()) == pytest.approx(14.45392, rel=1e-5)


@pytest.mark.parametrize("alpha", [2.0, 2.6])
def test_the_sum_and_its_derivatives_do_not_depend_on_alpha(alpha):
    x, c, exclusions = molecules()
    pme = DispersionPME(alpha, (40, 42, 45), 2.2, order=6)
    result = pme.compute(x, c, TRICLINIC, exclusions=exclusions, virial=True)

    def energy(x=x, box=TRICLINIC, c=c):
        return by_images(x, c, box, exclusions)

    assert sum(result.terms.values()) == pytest.approx(energy(), rel=1e-4)
    forces = [-slope(energy, x, e) for e in np.eye(x.size).reshape(-1, *x.shape)]
    assert worst_error(result.forces, np.reshape(forces, x.shape)) < 2e-4
    potential = [slope(lambda c: energy(c=c), c, e) for e in np.eye(len(c))]
    assert worst_error(result.potential, np.array(potential)) < 2e-4
    assert worst_error(result.virial, strain_virial(energy, x, TRICLINIC)) < 2e-4


def test_first_and_second_derivatives_of_the_energy():
    x, c, exclusions = molecules()
    pme, point = DispersionPME(2.0, (32, 32, 32), 2.2, order=6), [x, c, TRICLINIC]
    directions = [np.random.default_rng(0).normal(size=v.shape) * 0.1 for v in point]

    def exact(step):
        return by_images(
            *(v + step * d for v, d in zip(point, directions, strict=True)), exclusions
        )

    def energy(step):
        moved = (array(v) + step * array(d) for v, d in zip(point, directions, strict=True))
        return pme.energy(*moved, exclusions=exclusions)

    first, second = mx.grad(energy), mx.grad(mx.grad(energy))
    assert first(mx.array(0.0)).item() == pytest.approx(slope(exact, 0, 1), rel=5e-4)
    expected = slope(lambda step: slope(exact, step, 1, 1e-3), 0, 1, 1e-3)
    assert second(mx.array(0.0)).item() == pytest.approx(expected, rel=2e-3)


def test_the_kernels_give_the_sum_over_waves():
    x, c = ions(27)
    pme = DispersionPME(2.0, (36, 40, 42), 1.5)

    def over_waves(x, box):
        m = lattice(9) @ np.linalg.inv(box).T
        b = np.pi * np.linalg.norm(m, axis=1) / pme.alpha
        f = ((1 - 2 * b * b) * np.exp(-b * b) + 2 * b**3 * np.pi**0.5 * erfc(b)) / 3
        power = np.abs(np.exp(2j * np.pi * m @ x.T) @ c) ** 2
        return (
            -(np.pi**1.5) * pme.alpha**3 / (2 * abs(np.linalg.det(box))) * (f * power)[b > 0].sum()
        )

    given = array(np.column_stack([x, c])), array(TRICLINIC)
    rows, virial = compiled(pme.mesh_virial)(*given)
    assert pme.route == "kernels"
    assert rows[:, 3].sum().item() == pytest.approx(over_waves(x, TRICLINIC), rel=2e-5)
    assert worst_error(virial, strain_virial(over_waves, x, TRICLINIC)) < 1e-4
    along = np.random.default_rng(0).normal(size=x.shape)
    expected = -slope(lambda x: over_waves(x, TRICLINIC), x, along)
    assert (np.array(rows)[:, :3] * along).sum() == pytest.approx(expected, rel=1e-3)
    with pytest.raises(ValueError):  # noqa: PT011  (MLX's own message, on a GPU)
        mx.eval(mx.grad(lambda rows: pme.mesh(rows, given[1]).sum())(given[0]))


@pytest.mark.parametrize("tolerance", [1e-3, 1e-5])
def test_a_tolerance_is_met_in_a_liquid(tolerance):
    box = np.diag([2.0, 2.1, 2.2])
    x, _ = ions(216, box)
    c = np.random.default_rng(0).uniform(0.5, 1, len(x))
    exact = DispersionPME(2.2, (48, 48, 48), 2.1, order=6).compute(x, c, box)
    found = DispersionPME.from_tolerance(box, 0.9, tolerance).compute(x, c, box)
    assert rms_error(found.forces, np.array(exact.forces)) < tolerance
    assert sum(found.terms.values()) == pytest.approx(sum(exact.terms.values()), rel=tolerance)


def test_excluded_atoms_may_coincide():
    pme, box = DispersionPME(3.0, (20, 20, 20), 1.0), [2.0, 2.0, 2.0]
    apart = pme.compute([[0.3, 0.4, 0.5]] * 2, [0.25, 0.75], box, exclusions=[[0, 1]])
    as_one = pme.compute([[0.3, 0.4, 0.5]], [1.0], box)
    assert sum(apart.terms.values()) == pytest.approx(sum(as_one.terms.values()), abs=1e-4)
    assert np.isfinite(np.array(apart.forces)).all()


@pytest.mark.parametrize(("length", "energy"), [(10, 1), (1e-4, 1e-15)])
def test_any_units(length, energy):
    x, c, exclusions = molecules()

    def compute(length, energy):
        pme = DispersionPME(2.0 / length, (24, 24, 24), 2.0 * length, prefactor=energy)
        return pme.compute(x * length, c * length**3, TRICLINIC * length, exclusions=exclusions)

    expected = np.array(compute(1, 1).forces, np.float64) * energy / length
    assert worst_error(compute(length, energy).forces, expected) < 1e-4


def test_a_slab_is_refused():
    with pytest.raises(ValueError, match="Coulomb's law alone"):
        DispersionPME.from_tolerance([2, 2, 8], 0.9, slab=True)
