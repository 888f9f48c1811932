"""General pair functions and all pairs, against float64 sums and Python's sets."""

import itertools
from collections import Counter

import mlx.core as mx
import numpy as np
import pytest

import mlx_neighbor
from mlx_neighbor import AllPairs, GeneralPairKernel, _all_pairs, _pair_sums
from mlx_neighbor._check_general import BOX, SOURCE, expected_sums
from schedule_cases import SOFT, build, f32

GENERAL = GeneralPairKernel(SOURCE, 2, sums=2, totals=1, own_terms=True, with_excluded=True)


def random_exclusions(rng, atoms):
    pairs = np.sort(rng.integers(0, atoms, (2 * atoms, 2)), axis=1)
    return np.unique(pairs[pairs[:, 0] < pairs[:, 1]], axis=0)


@pytest.mark.parametrize("seed", range(20))
def test_tiles_hold_each_pair_between_the_sets_once(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    monkeypatch.setattr(_all_pairs, "LONGEST_TILE", 2 + seed % 3)
    atoms = int(rng.integers(1, 200))
    excluded = random_exclusions(rng, atoms)[:: 1 + 40 * (seed % 2)]
    between = [
        [rng.integers(0, atoms, rng.integers(0, atoms + 1)) for _ in range(2)]
        for _ in range(seed % 4)
    ]
    wanted = Counter()
    for first, second in between or [(range(atoms), range(atoms))]:
        first, second = set(first), set(second)
        for i, j in itertools.product(first, second):
            if i < j or not (i in second and j in first):
                wanted[i, j] += 1
    i, j, flags = AllPairs(atoms, excluded, between or None).listed_pairs()
    assert Counter(zip(i, j, strict=True)) == wanted
    banned = set(map(tuple, excluded))
    assert list(flags) == [tuple(sorted(pair)) in banned for pair in zip(i, j, strict=True)]


@pytest.mark.parametrize("atoms", [1, 2, 9, 33, 300])
def test_sums_for_each_atom(atoms, monkeypatch):
    monkeypatch.setattr(_all_pairs, "LONGEST_TILE", 3)
    rng = np.random.default_rng(atoms)
    positions, (weights, second) = rng.random((atoms, 3)) @ BOX, rng.random((2, atoms))
    excluded = random_exclusions(rng, atoms)
    columns, total, virial = expected_sums(positions, BOX, weights, second, excluded)
    schedule, rows = build(positions, BOX, 0.2, excluded, weights)
    inputs, by_atom = {"second": f32(second)}, f32(np.column_stack([positions, weights]))
    listed = GENERAL(schedule, rows, inputs, True)
    listed = listed._replace(columns=[schedule.to_atoms(c, atoms) for c in listed.columns])
    pairs = AllPairs(atoms, excluded, cutoff=1.0)
    for sums in listed, GENERAL(pairs, by_atom, inputs, True, 0 * by_atom, f32(BOX)):
        np.testing.assert_allclose(np.hstack(sums.columns)[:, :5], columns, atol=1e-4)
        np.testing.assert_allclose(np.array(sums.totals[0])[:, 0].sum(), total, rtol=1e-5)
        np.testing.assert_allclose(sums.virial, virial, atol=1e-5 * (1 + np.abs(virial).max()))


@pytest.mark.parametrize("halvings", [0, 1, 4])
def test_groups_that_share_a_block_count_everything_once(halvings, monkeypatch):
    monkeypatch.setattr(_pair_sums, "halvings_of", lambda blocks: halvings)
    rng, atoms = np.random.default_rng(halvings), 500
    positions, (weights, second) = rng.random((atoms, 3)) @ BOX, rng.random((2, atoms))
    excluded = random_exclusions(rng, atoms)
    columns, total, _ = expected_sums(positions, BOX, weights, second, excluded)
    schedule, _ = build(positions, BOX, 0.2, excluded, weights)
    rows = schedule.pack(f32(positions + np.array([0.05, 0, 0])), f32(weights))
    sums = GENERAL(schedule, rows, {"second": f32(second)}, True)
    by_atom = np.hstack([schedule.to_atoms(c, atoms) for c in sums.columns])
    np.testing.assert_allclose(by_atom[:, :5], columns, atol=2e-4)
    np.testing.assert_allclose(np.array(sums.totals[0])[:, 0].sum(), total, rtol=1e-5)
    assert np.max(np.array(sums.skin_used)) == pytest.approx(0.5, abs=0.01)

    parameters = mx.ones((len(rows), 2))
    shared = SOFT(schedule, rows, parameters, energy=True)
    monkeypatch.setattr(_pair_sums, "halvings_of", lambda blocks: 0)
    for found, whole in zip(
        shared[:3], SOFT(schedule, rows, parameters, energy=True), strict=False
    ):
        np.testing.assert_allclose(found, whole, atol=1e-5 * np.abs(whole).max())


def test_an_expired_schedule_gives_nan():
    positions = np.random.default_rng(0).random((40, 3)) @ BOX
    schedule, _ = build(positions, BOX, 0.2)
    rows = schedule.pack(f32(positions + 0.1), mx.ones(40))
    sums = GENERAL(schedule, rows, {"second": mx.ones(40)}, True)
    assert sums.skin_used.max() > 1
    assert all(np.isnan(a).any() for a in (*sums.columns, *sums.totals, sums.virial))


def test_a_narrow_function_runs_over_all_pairs_of_stacked_molecules_far_from_the_origin():
    rng = np.random.default_rng(0)
    exact = rng.random((3, 22, 4))
    exact[..., :3] += 5000
    rows, parameters = exact.astype(np.float32), rng.random((22, 2))
    excluded = random_exclusions(rng, 22)
    pairs = AllPairs(22, excluded)

    def evaluate(rows, corrections):
        sums = SOFT.all_pairs(pairs, rows, f32(parameters), energy=True, corrections=corrections)
        return sums.forces, sums.totals[0]

    with mlx_neighbor.vmappable():
        forces, energies = mx.vmap(evaluate)(f32(rows), f32(exact - rows))
    meets = 1 - np.eye(22)
    meets[*excluded.T] = meets[*excluded.T[::-1]] = 0
    a, b = parameters.T
    spring = np.add.outer(a, a) * np.outer(b, b) * meets
    for x, found, shares in zip(exact, np.array(forces), np.array(energies), strict=True):
        d = x[None, :, :3] - x[:, None, :3]
        r2, product = (d * d).sum(axis=2), np.outer(x[:, 3], x[:, 3]) * meets
        wanted = ((4 * product * (1 - r2) - 2 * spring)[..., None] * d).sum(axis=0)
        np.testing.assert_allclose(found[:, :3], wanted, atol=2e-5)
        terms = (product * (1 - r2) ** 2).sum() / 2, (spring * r2).sum() / 2
        np.testing.assert_allclose(shares.sum(axis=0)[:2], terms, rtol=1e-5)


def test_misuse_is_named():
    rows = mx.zeros((9, 4))
    for message, call in {
        "names atom 9": lambda: AllPairs(9, between=[([0], [9])]),
        "over the limit": lambda: AllPairs(300_000),
        "need a cutoff": lambda: GENERAL(AllPairs(9), rows, {}, box=mx.eye(3)),
        "rows must have shape": lambda: GENERAL(AllPairs(8), rows, {}),
        "own terms only": lambda: GENERAL(AllPairs(9, between=[([0], [1])]), rows, {}),
        "an input's name": lambda: GENERAL(AllPairs(9), rows, {"a; b": rows}),
        "sums must be": lambda: GeneralPairKernel(SOURCE, 2, sums=65),
    }.items():
        with pytest.raises(ValueError, match=message):
            call()
