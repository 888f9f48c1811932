"""Pair lists from any source, and exclusions."""

from types import SimpleNamespace

import mlx.core as mx
import numpy as np
import pytest

from mlx_pme import PME, _lattice
from pme_reference import TRICLINIC, coulomb, ions, lattice, water, worst_error


def solver(cutoff=0.95):
    return PME.from_tolerance(TRICLINIC, cutoff, 1e-5)


def full_list(x, reach):
    """Both directions of every pair within `reach`, and each atom with itself."""
    shifts = lattice(4)
    vectors = x[None, :, None] - x[:, None, None] + shifts @ TRICLINIC
    i, j, k = np.nonzero(np.linalg.norm(vectors, axis=3) < reach)
    return i, j, shifts[k]


FORMS = {
    "object": lambda i, j, s: SimpleNamespace(i=mx.array(i), j=mx.array(j), shifts=mx.array(s)),
    "tuple": lambda i, j, s: (i, j, s),
    "half": lambda i, j, s: (i[i > j], j[i > j], s[i > j]),
    "unsigned": lambda i, j, s: (i.astype(np.uint64), j.astype(np.uint64), s.astype(float)),
    "no shifts": lambda i, j, s: (i, j),
    "rows": lambda i, j, s: np.c_[i, j],
    "tuples": lambda i, j, s: tuple(zip(i.tolist(), j.tolist(), strict=True)),
}


@pytest.mark.parametrize("form", FORMS)
def test_pairs_in_any_form_and_with_a_skin(form):
    x, q, exclusions = water(27, TRICLINIC)
    expected = coulomb(x, q, TRICLINIC, exclusions)
    x += np.random.default_rng(0).integers(-1, 2, x.shape) @ TRICLINIC
    result = solver().compute(x, q, TRICLINIC, FORMS[form](*full_list(x, 1.3)), exclusions)
    assert worst_error(result.forces, expected.forces) < 2e-4


def test_several_images_of_a_pair_each_count_and_only_the_nearest_is_excluded():
    x, q, exclusions = water(8, TRICLINIC)
    expected = coulomb(x, q, TRICLINIC, exclusions)
    for pairs in (None, full_list(x, 4.1)):
        result = solver(4.0).compute(x, q, TRICLINIC, pairs, exclusions)
        assert worst_error(result.potential, expected.potential) < 5e-5
    with pytest.raises(ValueError, match="pairs need shifts"):
        solver(1.1).compute(x, q, TRICLINIC, full_list(x, 1.1)[:2])


def without_the_closest(x):
    i, j, shifts = full_list(x, 0.95)
    half = np.flatnonzero(i < j)
    closest = np.linalg.norm(x[j] - x[i] + shifts @ TRICLINIC, axis=1)[half].argmin()
    # A repeat of another pair must not make up the count.
    return tuple(a[np.r_[np.delete(half, closest), half[closest - 1]]] for a in (i, j, shifts))


INCOMPLETE = {
    "a shorter cutoff": lambda x: full_list(x, 0.94),
    "one pair missing": without_the_closest,
    "empty": lambda x: np.zeros((0, 2), int),
    "of fewer atoms": lambda x: full_list(x[:-1], 1.3),
    "of other atoms": lambda x: full_list(x[::-1], 1.3),
    "from before the atoms moved": lambda x: full_list(x + ions(27, seed=1)[0] / 4, 1.0),
    "from before an atom was wrapped": lambda x: full_list(x + np.eye(27, 3) @ TRICLINIC, 1.3),
    "shifts of the other sign": lambda x: (*full_list(x, 1.3)[:2], -full_list(x, 1.3)[2]),
}


@pytest.mark.parametrize("kind", INCOMPLETE)
def test_a_list_that_lacks_a_pair_gives_way_to_the_search(kind):
    x, q = ions(27)
    pairs, expected = INCOMPLETE[kind](x), coulomb(x, q, TRICLINIC)
    pme = solver()
    found = pme.compute(x, q, TRICLINIC, pairs)
    assert worst_error(found.forces, expected.forces) < 1e-4
    assert found.terms["direct"] == pytest.approx(pme.compute(x, q, TRICLINIC).terms["direct"])
    assert pme.energy(x, q, TRICLINIC, pairs).item() == pytest.approx(expected.energy, abs=1e-4)


@pytest.mark.parametrize("cutoff", [0.95, 2.5])
def test_a_whole_list_saves_the_search_even_without_the_excluded_pairs(monkeypatch, cutoff):
    x, q, exclusions = water(8, TRICLINIC)
    i, j, shifts = full_list(x, cutoff)
    kept = (i // 3 != j // 3) | shifts.any(axis=1)
    expected = np.array(solver(cutoff).compute(x, q, TRICLINIC, exclusions=exclusions).forces)
    monkeypatch.delattr(_lattice, "search")
    result = solver(cutoff).compute(x, q, TRICLINIC, (i[kept], j[kept], shifts[kept]), exclusions)
    assert worst_error(result.forces, expected) < 1e-5


def test_exclusions_follow_an_atom_across_the_boundary_and_count_once():
    x, q, exclusions = water(27, TRICLINIC)
    expected = coulomb(x, q, TRICLINIC, exclusions)
    x[1] += [3, -1, 50] @ TRICLINIC
    repeated = np.vstack([exclusions, exclusions[::2, ::-1], exclusions[:3]])
    result = solver().compute(x, q, TRICLINIC, exclusions=repeated)
    assert worst_error(result.forces, expected.forces) < 2e-4
    assert result.energy.item() == pytest.approx(expected.energy, abs=5e-5)


def test_an_excluded_pair_beyond_the_cutoff_is_corrected_at_its_nearest_image():
    box = np.array([[2, 0, 0], [1, 1.75, 0], [0, 0, 2]])
    # Rounding the fractional separation would leave it at (1.35, 0.75, 0).
    x, q = np.array([[0, 0, 0], [-0.65, 0.75, 0]]), np.array([1.0, -1.0])
    result = PME.from_tolerance(box, 0.8, 1e-5).compute(x, q, box, exclusions=[(0, 1)])
    assert result.energy.item() == pytest.approx(coulomb(x, q, box, [(0, 1)]).energy, abs=2e-5)


@pytest.mark.parametrize("distance", [0, 1e-6, 1e-3, 0.07, 0.09])
def test_an_excluded_pair_is_smooth_down_to_zero_distance(distance):
    x, q = ions(8)
    x[1] = x[0] + [distance, 0, 0]
    result = solver().compute(x, q, TRICLINIC, exclusions=[(0, 1)], virial=True)
    x[1, 0] = x[0, 0] + max(distance, 1e-4)  # the reference takes 1 / r from a sum that has it
    expected = coulomb(x, q, TRICLINIC, [(0, 1)])
    assert np.array(result.forces) == pytest.approx(expected.forces, abs=2e-4)
    assert result.energy.item() == pytest.approx(expected.energy, abs=1e-4)
    assert np.isfinite(np.array(result.virial)).all()
