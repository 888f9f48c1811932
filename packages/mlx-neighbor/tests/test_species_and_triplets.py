"""Cutoffs for each pair of species, triplets, and the drop-in for ASE."""

import itertools

import mlx.core as mx
import numpy as np
import pytest

import mlx_neighbor
from awkward_cells import BAND, assert_same, awkward_system, reference, rows, unmasked
from brute_force import CELLS
from mlx_neighbor import NeighborList, find_nearest, find_padded, find_pairs, find_triplets
from schedule_cases import f32

TABLE = np.array([[1.0, 0.5, 0], [0.5, 0.8, 0.9], [0, 0.9, 0.3]])
BOX = CELLS["skewed"] * 1.3
X = np.random.default_rng(0).random((9, 3)) @ BOX


def by_species(positions, table, box, periodic, species, half=False):
    found = reference(positions, table.max(), box, periodic, half)
    return {row: r for row, r in found.items() if r < table[species[row[0]], species[row[1]]]}


@pytest.mark.parametrize("kernels", [True, False])
def test_each_pair_of_species_has_its_cutoff(kernels, monkeypatch):
    if not kernels:
        monkeypatch.setattr(mlx_neighbor._check.SEARCH, "use_kernels", lambda: False)
    numbers = np.array([1, 8, 6])
    named = {(1, 1): 1.0, (1, 8): 0.5, (8, 8): 0.8, (8, 6): 0.9, (6, 6): 0.3}
    for seed in range(12):
        positions, box, periodic = awkward_system(seed)
        species, half = np.random.default_rng(seed).integers(3, size=len(positions)), seed % 2 == 0
        wanted = sorted(by_species(positions, TABLE, box, periodic, species, half))
        for cutoff, labels in (TABLE, mx.array(species)), (named, numbers[species]):
            pairs = find_pairs(positions, cutoff, box, periodic, half, species=labels)
            assert sorted(rows(*pairs, half)) == wanted


def test_species_that_a_dictionary_does_not_name_never_meet():
    pairs = find_pairs(np.zeros((4, 3)), {(1, 8): 1.0}, half=True, species=[8, 1, 92, 10**12])
    assert rows(*pairs) == [(0, 1, 0, 0, 0)]


def test_a_list_by_species_misses_no_pair_as_atoms_move():
    rng, box = np.random.default_rng(0), CELLS["dodecahedron"] * 3
    fractions, species = rng.random((80, 3)), rng.integers(3, size=80)
    neighbors = NeighborList(TABLE, 0.2, species=species)
    for _ in range(12):
        box, fractions = box * 0.99, fractions + rng.normal(scale=0.002, size=(80, 3))
        if neighbors.update(fractions @ box, box):
            reach = np.where(TABLE > 0, TABLE + 0.2, 0)
            assert_same(
                unmasked(neighbors.padded),
                by_species(fractions @ box, reach, box, True, species),
                2,
            )
        wanted = by_species(fractions @ box, TABLE, box, True, species)
        assert sorted(rows(*neighbors.pairs)) == sorted(wanted)
        for view in neighbors.padded, neighbors.tiles:
            assert set(wanted) <= set(rows(*unmasked(view)))
    assert 1 < neighbors.generation < 7
    with pytest.raises(ValueError, match="one cutoff for all species"):
        _ = neighbors.schedule


@pytest.mark.parametrize(
    ("cutoff", "species", "message"),
    [
        (TABLE, None, "unless species"),
        ({(0, 1): 1.0}, None, "unless species"),
        (1.0, [0, 1, 2], "dictionary or a"),
        (np.triu(TABLE), [0, 1, 2], "symmetric, but that of 0 and 1"),
        ({(0, 1): 1.0, (1, 0): 2.0}, [0, 1, 2], "symmetric"),
        (-TABLE, [0, 1, 2], "at least zero"),
        (TABLE * np.nan, [0, 1, 2], "at least zero"),
        ({}, [0, 1, 2], "cutoff must be positive"),
        ({("H", "O"): 1.0}, [0, 1, 2], "two integers"),
        (TABLE, [0, 1], "species must be 3 integers"),
        (TABLE, [0, 3, 1], "atom 1 the species 3"),
        ({(0, 1): 1.0}, [0, 1, -1], "atom 2 the species -1"),
    ],
)
def test_bad_cutoffs_and_species_are_named(cutoff, species, message):
    with pytest.raises(ValueError, match=message):
        find_pairs(np.eye(3), cutoff, species=species)


def angles(positions, box, periodic, cutoff, half=True):
    """Rows of i, j, k and the cosine, from vesin's pairs in float64."""
    around = [[] for _ in positions]
    for i, j, *shift in reference(positions, cutoff, box, periodic):
        d = positions[j] - positions[i] + np.array(shift) @ box
        around[i].append((j, d / np.linalg.norm(d)))
    choose = itertools.combinations if half else itertools.permutations
    found = [(i, j, k, u @ v) for i, own in enumerate(around) for (j, u), (k, v) in choose(own, 2)]
    return np.array(found).reshape(-1, 4)


def assert_same_angles(triplets, vectors, wanted, half=True):
    columns = *triplets[:3], triplets.cosines(vectors)
    found = np.column_stack(columns)[np.array(triplets.mask)]
    assert (np.diff(found[:, 0]) >= 0).all()
    for table in found, wanted:
        table[:, 1:3] = np.sort(table[:, 1:3], axis=1) if half else table[:, 1:3]
        table[:] = table[np.lexsort(table.T[::-1])]
    np.testing.assert_allclose(found, wanted, atol=2e-5)


@pytest.mark.parametrize("half", [True, False])
@pytest.mark.parametrize(
    "search", [find_pairs, find_padded, lambda x, *more: find_nearest(x, 40, *more)]
)
def test_triplets_are_every_two_pairs_of_an_atom(search, half):
    for seed in range(8):
        positions, box, periodic = awkward_system(seed)
        positions = positions[:25]
        pairs = search(positions, 0.9, box, periodic)
        keep = pairs.distances(positions, box) < 0.6
        triplets = find_triplets(pairs, keep, half)
        wanted = angles(positions, box, periodic, 0.6, half)
        assert_same_angles(triplets, pairs.vectors(positions, box), wanted, half)
        assert triplets.needed.item() == len(wanted)
        exact = search is find_pairs
        assert len(triplets.i) == (len(wanted) if exact else mlx_neighbor.padded_size(len(wanted)))


def test_mapped_triplets_fit_or_fail_each_alone():
    wanted = angles(X, BOX, True, 0.9)
    pairs_room = len(find_pairs(X, 0.9, BOX).i) * 2

    def search(scale):
        x, box = f32(X) * scale, f32(BOX) * scale
        pairs = find_padded(x, 0.9, box, capacity=pairs_room)
        triplets = find_triplets(pairs, capacity=len(wanted))
        return triplets, pairs.vectors(x, box), triplets.cosines(pairs.vectors(x, box))

    stack, vectors, cosines = mx.vmap(search)(f32([0.9, 1, 0.5]))
    assert stack.needed.tolist() == [len(angles(0.9 * X, 0.9 * BOX, True, 0.9)), len(wanted), -1]
    assert np.isnan(cosines).all(axis=1).tolist() == [True, False, True]
    assert_same_angles(mlx_neighbor.Triplets(*(a[1, ...] for a in stack)), vectors[1], wanted)
    with pytest.raises(ValueError, match="search that failed"):
        stack.check()


def test_what_triplets_refuse():
    pairs = find_padded(X, 0.9, BOX)
    for message, call in [
        ("full list", lambda: find_triplets(find_pairs(X, 0.9, BOX, half=True))),
        ("full list", lambda: find_triplets(NeighborList(0.9, half=True).build(X, BOX).padded)),
        ("result of a search", lambda: find_triplets(mlx_neighbor.Pairs(*pairs[:3]))),
        ("keep must be", lambda: find_triplets(pairs, pairs.mask[1:])),
        ("needs a capacity", lambda: mx.compile(find_triplets)(pairs)),
        ("triplets need a capacity of", lambda: find_triplets(pairs, capacity=8).check()),
        ("pairs need a capacity of", lambda: find_triplets(find_padded(X, 0.9, BOX, capacity=8))),
        ("pairs' shape", lambda: find_triplets(pairs).sides(pairs.i[1:])),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


def assert_as_in_ase(atoms, cutoff, self_interaction=False):
    theirs = pytest.importorskip("ase.neighborlist").neighbor_list
    tables = []
    for search in mlx_neighbor.neighbor_list, theirs:
        arrays = search("ijSdD", atoms, cutoff, self_interaction)
        assert (np.diff(arrays[0]) >= 0).all()
        order = np.lexsort(np.column_stack(arrays[:3]).T)
        tables.append([array[order] for array in arrays])
    for found, wanted in zip(*tables, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-12, strict=True)


def test_the_drop_in_equals_ase():
    ase = pytest.importorskip("ase")
    for seed in range(12):
        rng = np.random.default_rng(seed)
        positions, box, periodic = awkward_system(seed)
        positions = (positions + rng.integers(-2, 3, positions.shape) * periodic @ box)[:40]
        numbers = rng.choice([1, 6, 8], len(positions))
        atoms = ase.Atoms(
            numbers, positions, cell=box * (periodic | (seed % 2))[:, None], pbc=periodic
        )
        named = {("H", 8): 0.6, (6, 6): 1.0, ("O", "C"): 0.4, (8, 1): 0.8, ("Au", "H"): 1.1}
        cutoff = [1.0, named, rng.uniform(0, 0.6, len(atoms)).tolist()][seed % 3]
        assert_as_in_ase(atoms, cutoff, seed % 4 == 0)


def test_the_drop_in_decides_at_the_cutoff_as_ase_does():
    build = pytest.importorskip("ase.build")
    copper = build.bulk("Cu", a=3.5, cubic=True)
    for cutoff in 3.5, 3.5 + 1e-12, 3.5 * (1 - BAND / 10), 0.0:
        assert_as_in_ase(copper, cutoff)
    water = build.molecule("H2O")
    assert mlx_neighbor.neighbor_list("i", water, 1.2).tolist() == [0, 0, 1, 2]
    assert mlx_neighbor.neighbor_list("S", water[:0], {(1, 1): 1.0}).shape == (0, 3)
    for message, arguments in [
        ("quantity 'x'", ("ix", water, 1.0)),
        ("'Hx', which is not", ("i", water, {("Hx", "O"): 1.0})),
        ("each of 3 atoms", ("i", water, [1.0, 1.0])),
    ]:
        with pytest.raises(ValueError, match=message):
            mlx_neighbor.neighbor_list(*arguments)
