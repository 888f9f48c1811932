"""Pair lists from any source, and exclusions."""

from types import SimpleNamespace

import mlx.core as mx
import numpy as np
import pytest

from mlx_pme import PME, _lattice, _simt
from mlx_pme._whole import pair_lists
from pme_arrays import array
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


@pytest.fixture
def by_the_list(monkeypatch):
    """The potential as the CPU takes it under `mx.compile`, without the minutes of compiling."""
    monkeypatch.setattr(_simt.Route, "use_kernels", lambda _: False)
    monkeypatch.delattr(_lattice, "search")

    def potential(pme, x, q, pairs, exclusions=None):
        def one(x):
            return pme.potential(x, q, TRICLINIC, pairs, exclusions)

        with monkeypatch.context() as patch, mx.stream(mx.cpu):
            patch.setattr(pair_lists, "readable", lambda *arrays: len(arrays) == 1)
            return np.array(mx.vmap(one)(array(x)[None])[0])

    return potential


@pytest.mark.parametrize("form", FORMS)
def test_pairs_in_any_form_and_with_a_skin(by_the_list, form):
    x, q, exclusions = water(27, TRICLINIC)
    expected = coulomb(x, q, TRICLINIC, exclusions)
    x += np.random.default_rng(0).integers(-1, 2, x.shape) @ TRICLINIC
    found = by_the_list(solver(0.9), x, q, FORMS[form](*full_list(x, 1.3)), exclusions)
    assert worst_error(found, expected.potential) < 5e-5


def test_a_list_with_several_images_of_a_pair_and_repeats(by_the_list):
    x, q, exclusions = water(8, TRICLINIC)
    pairs = tuple(np.concatenate([a, a[::3]]) for a in full_list(x, 4.1))
    found = by_the_list(solver(4.0), x, q, pairs, exclusions)
    assert worst_error(found, coulomb(x, q, TRICLINIC, exclusions).potential) < 5e-5


def padded(x, reach, far):
    """Only the mask tells its padding from pairs with an atom that does not exist."""
    i, j, shifts = (np.concatenate([a, a[-9:]]) for a in full_list(x, reach))
    j[-9:], shifts[-9:] = -1, 7
    return SimpleNamespace(i=mx.array(i), j=mx.array(j), shifts=shifts, mask=j >= 0, far=far)


def test_a_padded_list(by_the_list):
    x, q = ions(27)
    found = by_the_list(solver(), x, q, padded(x, 0.95, mx.array(1.9)))
    assert worst_error(found, coulomb(x, q, TRICLINIC).potential) < 5e-5


UNFIT = {
    "a shorter cutoff": (0.95, lambda x: padded(x, 0.9, mx.array(1.8))),
    "overflowed": (0.95, lambda x: padded(x, 0.95, mx.array(np.nan))),
    "of more atoms": (0.95, lambda x: tuple(map(mx.array, full_list(np.r_[x, x + 0.1], 0.95)))),
    "no shifts in a narrow box": (1.1, lambda x: full_list(x, 1.1)[:2]),
}


@pytest.mark.parametrize("kind", UNFIT)
def test_a_list_that_is_relied_on_and_unfit_gives_nan(by_the_list, kind):
    (x, q), (cutoff, listed) = ions(27), UNFIT[kind]
    assert np.isnan(by_the_list(solver(cutoff), x, q, listed(x))).all()


def test_several_images_of_a_pair_each_count_and_only_the_nearest_is_excluded():
    x, q, exclusions = water(8, TRICLINIC)
    expected = coulomb(x, q, TRICLINIC, exclusions)
    for pairs in (None, full_list(x, 4.1)):
        result = solver(4.0).compute(x, q, TRICLINIC, pairs, exclusions)
        assert worst_error(result.potential, expected.potential) < 5e-5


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
def test_a_list_that_lacks_a_pair_changes_nothing(kind):
    x, q = ions(27)
    pairs, expected = INCOMPLETE[kind](x), coulomb(x, q, TRICLINIC)
    pme = solver()
    found = pme.compute(x, q, TRICLINIC, pairs)
    assert worst_error(found.forces, expected.forces) < 1e-4
    assert found.terms["direct"] == pytest.approx(pme.compute(x, q, TRICLINIC).terms["direct"])
    assert pme.energy(x, q, TRICLINIC, pairs).item() == pytest.approx(expected.energy, abs=1e-4)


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
