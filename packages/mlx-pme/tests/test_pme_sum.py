"""The whole sum, against closed forms and float64."""

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

import pme_reference as reference
from mlx_pme import PME, Ewald
from pme_reference import (
    COULOMB,
    DODECAHEDRON,
    OCTAHEDRON,
    TRICLINIC,
    coulomb,
    ions,
    rms_error,
    water,
    worst_error,
)

FCC = (1 - np.eye(3)) / 2
methods = pytest.mark.parametrize("method", [PME, Ewald])


def assert_close(result, expected, limit):
    assert worst_error(result.forces, expected.forces) < limit
    assert worst_error(result.potential, expected.potential) < limit
    assert result.energy.item() == pytest.approx(expected.energy, rel=limit)


@methods
@pytest.mark.parametrize(
    ("box", "anion", "madelung"),
    [
        (FCC, [0.5, 0, 0], 1.747564595),
        (np.eye(3), [0.5, 0.5, 0.5], 1.762674773),
        (FCC, [0.25, 0.25, 0.25], 1.638055053),
    ],
    ids=["NaCl", "CsCl", "ZnS"],
)
def test_madelung_constants(method, box, anion, madelung):
    solver = method.from_tolerance(box, cutoff=1.3, tolerance=1e-6)
    result = solver.compute([[0, 0, 0], anion], [1, -1], box)
    assert -result.energy.item() * np.linalg.norm(anion) == pytest.approx(madelung, rel=1e-5)


@pytest.mark.parametrize("alpha", [1.2, 2.0, 3.0])
def test_a_lone_charge_has_the_wigner_energy_and_pressure(alpha):
    pme = PME(alpha, (48, 48, 48), 1.4, order=6, prefactor=COULOMB)
    result = pme.compute([[0.3, 1.1, 2.9]], [1], [3, 3, 3], virial=True)
    assert result.energy.item() == pytest.approx(-65.700, abs=1e-3)
    assert np.array(result.virial) == pytest.approx(-65.700 / 3 * np.eye(3), abs=5e-3)


def test_plain_ewald_keeps_its_digits_over_half_a_million_waves():
    result = Ewald.from_tolerance([1, 1, 1], 0.1, 1e-6).compute(
        [[0.1, 0.2, 0.3]], [1], [1, 1, 1], virial=True
    )
    wigner = -2.837297479 / 2
    assert [result.energy.item(), result.potential.item() / 2] == pytest.approx([wigner] * 2, 1e-5)
    assert np.array(result.virial) == pytest.approx(wigner / 3 * np.eye(3), abs=3e-5)


@pytest.mark.parametrize("grid", [(25, 27, 32), (32, 32, 25), (31, 37, 41)])
@pytest.mark.parametrize(("order", "limit"), [(4, 2e-3), (5, 2e-4), (6, 4e-5)])
def test_odd_and_even_grids_match_plain_ewald(grid, order, limit):
    x, q, exclusions = water(27, TRICLINIC)
    x[:3] += [-0.02, 0.5, 0] - x[0]  # a molecule through a face
    x[3:6] -= x[3]  # and one on the corner, which is a mesh point
    pme = PME(2.3, grid, 1.7, order)
    assert pme.grid == grid
    result = pme.compute(x, q, TRICLINIC, exclusions=exclusions)
    expected = coulomb(x, q, TRICLINIC, exclusions)
    assert worst_error(result.forces, expected.forces) < limit
    assert worst_error(result.potential, expected.potential) < limit


@pytest.mark.parametrize(
    "box", [2.0 * np.eye(3), OCTAHEDRON, DODECAHEDRON], ids=["cube", "oct", "dod"]
)
@pytest.mark.parametrize("kind", ["water", "ions"])
def test_the_tolerance_is_met(box, kind):
    x, q, exclusions = water(125, box) if kind == "water" else (*ions(64, box), [])
    expected = coulomb(x, q, box, exclusions).forces
    for method, tolerances in [(PME, [1e-2, 1e-3, 1e-4, 1e-5]), (Ewald, [1e-3, 1e-5])]:
        for tolerance in tolerances:
            result = method.from_tolerance(box, 0.9, tolerance).compute(x, q, box, None, exclusions)
            assert tolerance / 50 < rms_error(result.forces, expected) < tolerance


def test_openmms_parameters():
    pme = PME.like_openmm([6.223] * 3, 0.9)
    assert (pme.grid, pme.order, pme.alpha) == ((56, 56, 56), 5, pytest.approx(2.9202899))
    assert PME.from_tolerance([6.223] * 3, 0.9).grid == pme.grid
    turned = DODECAHEDRON @ Rotation.from_rotvec([1, 2, 3]).as_matrix()
    assert PME.like_openmm(turned, 0.9).grid == (20, 20, 14)
    assert PME.from_tolerance(turned, 0.9).grid == (30, 30, 30)


@settings(derandomize=True, deadline=None, database=None, max_examples=15)
@given(st.integers(0, 10_000), st.floats(0.6, 2.5))
def test_any_cell_and_any_image(seed, cutoff):
    """Rotated, of either hand and unreduced, with atoms far out and cutoffs past the box."""
    random = np.random.default_rng(seed)
    tidy = np.diag(random.uniform(1, 2, 3)) + np.tril(random.uniform(-0.5, 0.5, (3, 3)), -1)
    tidy = tidy @ Rotation.from_quat(random.normal(size=4)).as_matrix() * random.choice([-1, 1])
    box = random.permutation((np.eye(3) + np.triu(random.integers(-1, 2, (3, 3)), 1)) @ tidy)
    x, q = ions(8, tidy, seed)
    far = x + random.integers(-1000, 1000, x.shape) @ box
    result = PME.from_tolerance(box, cutoff, 1e-5).compute(far, q, box)
    assert rms_error(result.forces, coulomb(x, q, tidy).forces) < 5e-5


@methods
@pytest.mark.parametrize("count", [0, 1, 2, 31, 32, 33])
def test_small_counts_and_strided_input(method, count):
    x, q = ions(count)
    solver = method.from_tolerance(TRICLINIC, 1.2, 1e-5)
    expected = coulomb(x, q, TRICLINIC)
    rows = mx.array(np.c_[x, q].astype(np.float32))
    for positions, charges in [(np.asfortranarray(x), q), (rows[:, :3], rows[:, 3])]:
        result = solver.compute(positions, charges, TRICLINIC, virial=True)
        assert np.array(result.forces) == pytest.approx(expected.forces, abs=1e-4)
        assert np.array(result.potential) == pytest.approx(expected.potential, abs=1e-4)
        assert np.trace(np.array(result.virial)) == pytest.approx(expected.energy, abs=1e-3)
        energy = solver.energy(positions, charges, TRICLINIC)
        assert energy.item() == pytest.approx(expected.energy, abs=1e-4)


def test_an_uncharged_atom_reads_the_potential():
    x, q = ions(27)
    q[::4] = 0
    result = PME.from_tolerance(TRICLINIC, 1.0, 1e-5).compute(x, q, TRICLINIC)
    assert_close(result, coulomb(x, q, TRICLINIC), 5e-5)


@methods
def test_the_virial_matches_finite_differences(method):
    x, q, exclusions = water(8, TRICLINIC)
    q[0] += 1
    result = method.from_tolerance(TRICLINIC, 1.0, 1e-6, prefactor=2).compute(
        x, q, TRICLINIC, exclusions=exclusions, virial=True
    )
    expected = reference.strain_virial(
        lambda x, b: coulomb(x, q, b, exclusions).energy, x, TRICLINIC
    )
    assert worst_error(result.virial, 2 * expected) < 2e-4


def test_the_reciprocal_virial_is_that_of_the_mesh_energy():
    x, q = ions(27)
    box, settings = TRICLINIC * 1.01, (3.0, (8, 10, 6))
    result = PME(*settings, 0.9).reciprocal(x, q, box, virial=True)
    expected = reference.strain_virial(
        lambda x, b: reference.mesh_sum(x, q, b, *settings, 5).energy, x, box
    )
    assert worst_error(result.virial, expected) < 1e-5


def test_plain_ewald_term_by_term_with_nists_limits():
    """alpha = 5.6 / L and k^2 < 27, as for NIST's SPC/E configurations, on water made here."""
    box, alpha = 2.0 * np.eye(3), 5.6 / 2
    x, q, exclusions = water(100, box)
    terms = Ewald(alpha, 26.5**0.5, 1.0).compute(x, q, box, exclusions=exclusions).terms
    waves = reference.lattice(5)
    i, j = exclusions.T
    r = np.linalg.norm(x[i] - x[j], axis=1)
    inside = q[i] * q[j] @ (reference.erfc(alpha * r) / r)
    expected = {
        "direct": reference.pair_sum(x, q, box, alpha, 1.0).energy - inside,
        "exclusions": inside - q[i] * q[j] @ (1 / r),
        "reciprocal": reference.wave_sum(x, q, box, alpha, waves[(waves**2).sum(1) < 27]).energy,
        "self": -alpha / np.sqrt(np.pi) * q @ q,
        "background": 0,
    }
    assert terms == pytest.approx(expected, rel=2e-6, abs=1e-5)


def test_a_volume_change_of_100_000_atoms_is_within_a_tenth_of_kt():
    box, cutoff = 10.0 * np.eye(3), 0.4  # a short cutoff saves time, and enlarges the self term
    x, q, exclusions = water(33_334, box)
    pme = PME(4.0, (64, 64, 64), cutoff, prefactor=COULOMB)
    states, errors = [], []
    for scale in (1, 1.001 ** (1 / 3)):
        moved, cell = x + np.repeat(x[::3], 3, axis=0) * (scale - 1), box * scale
        tree = KDTree(moved % cell[0, 0], boxsize=cell[0, 0])
        i, j = tree.query_pairs(cutoff + 1e-5, output_type="ndarray").T
        d = moved[i] - moved[j]
        r = np.linalg.norm(d - np.rint(d / cell[0, 0]) * cell[0, 0], axis=1)
        # At so short a cutoff a pair still has 1 kT, and in float32 may fall on either side of it.
        q.reshape(-1, 3)[i[r > cutoff - 1e-5] // 3] = 0
        states.append((moved, cell, i, j, r))
    for moved, cell, i, j, r in states:
        terms = pme.compute(moved, q, cell, exclusions=exclusions).terms
        energy = q[i] * q[j] @ ((reference.erfc(4 * r) - (i // 3 == j // 3)) / r)
        energy += (
            reference.mesh_sum(moved, q, cell, 4.0, pme.grid, 5).energy - 4 / np.sqrt(np.pi) * q @ q
        )
        errors.append(sum(terms.values()) - COULOMB * energy)
    assert abs(errors[1] - errors[0]) < 0.25


@methods
@pytest.mark.parametrize("net", [0, 2])
def test_a_slab_matches_the_two_dimensional_sum(method, net):
    box = np.array([[1.5, 0, 0], [0.5, 1.25, 0], [0.25, 0, 6]])
    x, q = ions(8, np.diag([1.5, 1.25, 1.5]))
    x[:, 2] -= 0.7  # through the bottom face
    q += (net - q.sum()) / len(q)
    solver = method.from_tolerance(box, 1.0, 1e-6, slab=True)
    result = solver.compute(x, q, box, virial=True)

    def energy(x, box=box, q=q):
        return reference.coulomb_in_two_dimensions(x, q, box)

    direction = np.random.default_rng(0).normal(size=x.shape)
    assert abs(result.terms["slab"]) > 0.01
    assert result.energy.item() == pytest.approx(energy(x), abs=3e-5)
    assert solver.energy(x, q, box).item() == pytest.approx(energy(x), abs=3e-5)
    work = -(np.array(result.forces) * direction).sum()
    assert work == pytest.approx(reference.slope(energy, x, direction), abs=1e-4)
    charging = reference.slope(lambda q: energy(x, q=q), q, direction[:, 0])
    assert np.array(result.potential) @ direction[:, 0] == pytest.approx(charging, abs=1e-4)
    in_plane = reference.strain_virial(energy, x, box)[:2, :2]
    assert np.array(result.virial)[:2, :2] == pytest.approx(in_plane, abs=1e-4)
