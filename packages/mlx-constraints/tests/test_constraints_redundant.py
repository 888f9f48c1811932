"""Graphs with more constraints than they need are counted rightly, and solved or refused."""

import itertools

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist

import constraint_cases as cases
from constraint_cases import solved
from mlx_constraints import ConstraintError, Constraints, _rank
from mlx_constraints._inputs import checked_graph


def all_pairs(atoms):
    return list(itertools.combinations(atoms, 2))


def within(positions, distance):
    return np.array(all_pairs(range(len(positions))))[pdist(positions) < distance]


def with_angles(case):
    bonded = np.zeros((len(case.masses),) * 2, int)
    bonded[tuple(case.pairs.T)] = bonded[tuple(case.pairs.T[::-1])] = 1
    return case._replace(pairs=np.argwhere(np.triu(bonded + bonded @ bonded, 1)))


def rigid(case):
    return case._replace(pairs=np.array(all_pairs(range(len(case.masses)))))


def pinned(case, *atoms):
    masses = case.masses.copy()
    masses[list(atoms)] = 0
    return case._replace(masses=masses)


def cube():
    corners = 0.15 * np.array(list(itertools.product((0, 1), repeat=3)))
    return cases.case(corners, within(corners, 0.16), [12] * 8)


def buckyball():
    g = (1 + 5**0.5) / 2
    seeds = np.array([[0, 1, 3 * g], [1, 2 + g, 2 * g], [g, 2, g**3]])
    signed = (seeds[:, None] * list(itertools.product((-1, 1), repeat=3))).reshape(-1, 3)
    atoms = 0.07 * np.unique(
        np.vstack([np.roll(signed, k, axis=1) for k in range(3)]) + 0.0, axis=0
    )
    return cases.case(atoms, within(atoms, 0.15), [12] * 60)


def double_banana():
    """It has 3 N - 6 constraints, and no part has more. Yet its halves turn about their tips."""
    pairs = {*all_pairs([0, 1, 2, 3, 4]), *all_pairs([0, 1, 5, 6, 7])} - {(0, 1)}
    half = np.array([[0.1, 0.05, 0], [0.1, -0.05, 0], [0.2, 0, 0.02]])
    return cases.case([[0, 0, 0.1], [0, 0, -0.1], *half, *-half], sorted(pairs), [12] * 8)


def benzene():
    turns = np.arange(6) * np.pi / 3
    ring = np.column_stack([np.cos(turns), np.sin(turns), 0 * turns])
    atoms = np.vstack([0.14 * ring, 0.248 * ring])
    return cases.case(atoms, within(atoms, 0.15), [12] * 6 + [1] * 6)


def motions(case):
    """An orthonormal basis, in mass-weighted coordinates, of the motions that change a length."""
    roots = np.repeat(np.sqrt(1 / np.where(case.masses > 0, case.masses, np.inf)), 3)
    gradients = case._gradient(case.across(case.positions)).toarray() * roots
    _, sizes, directions = np.linalg.svd(gradients, full_matrices=False)
    return directions[sizes > 1e-9], roots


OCTAHEDRON = 0.1 * np.vstack([np.eye(3), -np.eye(3)])
MOLECULES = {
    "methane": (cases.clique(5), 9),
    "methane about a pinned carbon": (pinned(cases.clique(5), 0), 9),
    "methane on two pins": (pinned(cases.clique(5), 1, 2), 8),
    "hydrogen on four pins": (pinned(cases.clique(5), 0, 1, 2, 3), 3),
    "puckered ring with angles": (with_angles(cases.ring()), 12),
    "rigid puckered ring": (rigid(cases.ring()), 12),
    "octahedron": (cases.case(OCTAHEDRON, within(OCTAHEDRON, 0.15), [12] * 6), 12),
    "rigid cube": (rigid(cube()), 18),
    "cube with angles": (with_angles(cube()), 18),
    "buckyball with angles": (with_angles(buckyball()), 174),
    "double banana": (double_banana(), 17),
    "alkane with angles": (with_angles(cases.alkane(12)), 3 * 36 - 6 - 11),
    "pinned alkane with angles": (pinned(with_angles(cases.alkane(6)), 0, 1, 6), 3 * 15 - 5),
}


@pytest.mark.parametrize("name", MOLECULES)
def test_molecules_are_counted_and_solved(name):
    molecule, independent = MOLECULES[name]
    case = cases.mixture([molecule, cases.water(), molecule, cases.ring()])
    constraints, (held, roots) = case.constraints(), motions(case)
    assert constraints.count == len(held) == 2 * independent + 9

    velocities = case.thermal()
    weighted = velocities.ravel() / np.where(roots > 0, roots, 1)
    exact = (roots * (weighted - held.T @ (held @ weighted))).reshape(-1, 3)
    x = case.positions
    velocities, status = solved(constraints.solve_velocities, x, velocities)
    assert status == 0
    np.testing.assert_allclose(velocities, exact, atol=5e-4)
    for _ in range(100):  # free flight, which keeps the kinetic energy
        step, status = solved(constraints.solve, x, velocities * 0.002)
        x = x + step
        velocities, other = solved(constraints.solve_velocities, x, step / 0.002)
        assert status == other == 0
    held_atoms = case.masses[case.pairs].any(axis=1)
    assert case._replace(pairs=case.pairs[held_atoms]).bond_error(x) < 1e-5
    assert (case.masses @ velocities**2).sum() == pytest.approx(
        (case.masses @ exact**2).sum(), 2e-3
    )


@settings(derandomize=True, deadline=None, max_examples=200, database=None)
@given(st.integers(2, 24), st.floats(1, 9), st.sampled_from([0, 0.1, 0.4]), st.integers(0, 2**32))
def test_the_count_of_any_graph_is_the_rank_of_its_gradients(atoms, degree, frozen, seed):
    rng = np.random.default_rng(seed)
    positions, pairs = rng.normal(0, 0.1, (atoms, 3)), np.array(all_pairs(range(atoms)))
    # Near atoms are joined first, which makes cliques, or else any.
    order = np.argsort(pdist(positions) + rng.random(len(pairs)) * rng.choice([0.05, 10]))
    pairs = pairs[order[: int(atoms * degree / 2) + 1]]
    case = cases.case(positions, [*pairs, pairs[0, ::-1]], rng.random(atoms) >= frozen)
    graph = checked_graph(case.pairs, case.lengths, case.masses)
    assert _rank.independent_count(graph) == len(motions(case)[0])


def counted(case):
    return _rank.independent_count(checked_graph(case.pairs, case.lengths, case.masses))


def test_long_molecules_and_dense_solids_take_a_fixed_work_for_each_constraint(monkeypatch):
    monkeypatch.setattr(_rank, "WORK", 0)
    assert counted(with_angles(cases.alkane(200))) == 3 * 600 - 6 - 199
    solid = np.indices((10, 10, 10)).reshape(3, -1).T
    assert counted(cases.case(solid, within(solid, 1.5), [1] * 1000)) == 2994
    monkeypatch.setattr(_rank, "WORK_PER_CONSTRAINT", 200)
    assert counted(with_angles(cases.ring(500))) == 1000
    with pytest.raises(ValueError, match="redundant ones cannot be counted"):
        counted(
            cases.case(
                solid, np.random.default_rng(0).permutation(within(solid, 99))[:3500], [1] * 1000
            )
        )


@pytest.mark.parametrize("angle", [107.58, 109.5, 109.48])
def test_a_methane_whose_lengths_disagree_is_refused(angle):
    lengths = [0.109] * 4 + [0.218 * np.sin(np.radians(angle / 2))] * 6
    with pytest.raises(ValueError, match="atoms 0, 1, 2, 3, 4 are redundant"):
        Constraints(all_pairs(range(5)), lengths, [12, 1, 1, 1, 1])


@pytest.mark.parametrize("misfit", np.linspace(-3e-5, 3e-5, 13))
def test_a_methane_whose_lengths_nearly_agree_is_solved_or_refused(misfit):
    methane = cases.clique(5)
    lengths = methane.lengths * (1 + misfit * (np.arange(10) >= 4))
    if abs(misfit) > 1.1e-5:
        with pytest.raises(ValueError, match="redundant"):
            Constraints(methane.pairs, lengths, methane.masses)
    elif abs(misfit) < 0.9e-5:
        constraints = Constraints(methane.pairs, lengths, methane.masses)
        assert solved(constraints.solve, methane.positions, methane.thermal() * 0.002)[1] == 0


@pytest.mark.parametrize(
    "molecule",
    [
        rigid(benzene()),
        with_angles(benzene()),
        with_angles(cases.ring()._replace(positions=benzene().positions[:6].round(6))),
        rigid(cases.case(np.outer(range(4), [0.12, 0, 0]), [], [1, 12, 12, 1])),
        rigid(cases.case(np.outer(range(3), [0.12, 0, 0]), [], [16, 12, 16])),
    ],
)
def test_a_body_that_is_held_flat_or_straight_is_refused(molecule):
    with pytest.raises(ValueError, match="redundant"):
        cases.mixture([cases.water(), molecule]).constraints()


def test_a_flat_centre_that_only_the_positions_give_away_fails_as_redundant():
    star = cases.case(
        [[0, 0, 0], *benzene().positions[:6:2]], [(0, 1), (0, 2), (0, 3)], [12, 0, 0, 0]
    )
    with pytest.raises(ConstraintError, match="redundant"):
        star.constraints().project_positions(star.positions, star.positions + star.thermal() * 0.01)
