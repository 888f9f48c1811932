"""Searches without state, on the kernel and on the plain route."""

import itertools
import tracemalloc

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlx_neighbor
from awkward_cells import BAND, assert_same, awkward_system, brute_force, reference, rows
from brute_force import CELLS, codes
from mlx_neighbor import Exclusions, find_nearest, find_pairs

WIDE = 1 + BAND
CUBE = np.eye(3) * 3


@pytest.fixture(params=["kernels", "as for many atoms", "plain"])
def either_route(request, monkeypatch):
    if request.param == "as for many atoms":
        monkeypatch.setattr(mlx_neighbor._kernel_search, "FEW_ATOMS", 0)
    if request.param == "plain":
        monkeypatch.setattr(mlx_neighbor._check.SEARCH, "use_kernels", lambda: False)


@pytest.mark.usefixtures("either_route")
def test_awkward_cells_match_vesin():
    for seed in range(90):
        positions, box, periodic = awkward_system(seed)
        half, method = seed % 2 == 0, ["auto", "dense", "cells"][seed % 3]
        pairs = find_pairs(positions, 1.0, box, periodic, half, method=method)
        assert_same(pairs, reference(positions, WIDE, box, periodic, half), half=half)
        i, j = np.array(pairs.i), np.array(pairs.j)
        assert (np.diff(i) >= 0).all()
        assert not half or (i <= j).all()


@settings(derandomize=True, deadline=None, database=None, max_examples=40)
@given(
    st.sampled_from(list(CELLS)),
    st.floats(0.3, 1.6),
    st.tuples(*[st.booleans()] * 3),
    st.lists(st.tuples(*[st.floats(0, 1)] * 3), min_size=1, max_size=12),
)
def test_matches_brute_force(shape, cutoff, periodic, fractions):
    box = CELLS[shape] * 2
    positions = np.array(fractions) @ box
    wanted = brute_force(positions, cutoff * WIDE, box, periodic, 3)
    assert_same(find_pairs(positions, cutoff, box, periodic), wanted, cutoff)


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("atoms", [0, 1, 2, 31, 32, 33, 4097])
def test_atom_counts_and_strided_input(atoms):
    box = np.eye(3) * max(atoms / 2, 1) ** (1 / 3)
    positions = (np.random.default_rng(atoms).random((atoms, 6)) * box[0, 0]).astype(np.float32)
    wanted = reference(positions[:, ::2].astype(float), WIDE, box, True, True) if atoms else {}
    for strided in positions[:, ::2], mx.array(positions)[:, ::2]:
        pairs = find_pairs(strided, 1.0, np.diag(box), half=True)
        assert pairs.shifts.shape == (len(pairs.i), 3)
        assert pairs.i.dtype == pairs.j.dtype == pairs.shifts.dtype == mx.int32
        assert_same(pairs, wanted, half=True)


@pytest.mark.parametrize("together", [True, False])
def test_moving_by_lattice_vectors_changes_only_shifts(together):
    for seed in range(10):
        positions, box, periodic = awkward_system(seed)
        size = (1 if together else len(positions), 3)
        moves = np.random.default_rng(seed).integers(-50, 51, size) * periodic
        moves = np.broadcast_to(moves, positions.shape)
        moved = positions + moves @ box
        pairs = find_pairs(moved, 1.0, box, periodic)
        i, j, shifts = map(np.array, pairs)
        wanted = reference(positions, WIDE, box, periodic)
        back = i, j, shifts + moves[j] - moves[i]
        assert_same(back, wanted)
        expected = [wanted[row] for row in rows(*back)]
        np.testing.assert_allclose(pairs.distances(moved, box), expected, atol=3e-7)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_atoms_on_the_faces(dtype):
    values = np.array([-1e-8, -1e-20, 0, 3, np.nextafter(dtype(3), dtype(0)), 0.7], dtype)
    positions = np.array(list(itertools.product(values, repeat=3)))
    wanted = brute_force(positions.astype(float), WIDE, CUBE, [True] * 3, 1)
    assert_same(find_pairs(positions, 1.0, CUBE), wanted)


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("shape", CELLS)
def test_a_pair_right_at_the_cutoff_is_listed_from_both_ends_or_neither(shape):
    cell = CELLS[shape] * 0.7
    positions = (np.array(list(itertools.product(range(4), repeat=3))) + 1000.1) @ cell
    found = rows(*find_pairs(positions, 1.4, 4 * cell))
    assert sorted(found) == sorted((j, i, -a, -b, -c) for i, j, a, b, c in found)


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("repeats", [1, 2, 5])
def test_fcc_in_its_primitive_cell(repeats):
    cell = np.array([[1, 0, 0], [0.5, 0.75**0.5, 0], [0.5, 12**-0.5, (2 / 3) ** 0.5]])
    positions = np.array(list(itertools.product(range(repeats), repeat=3))) @ cell
    full = find_pairs(positions, 1.2, cell * repeats)
    half = find_pairs(positions, 1.2, cell * repeats, half=True)
    assert (np.bincount(np.array(full.i)) == 12).all()
    assert len(set(codes(*half))) == len(half.i) == 6 * len(positions)


@pytest.mark.parametrize(
    "steps",
    [
        [[1, 0, 0], [1000, 1, 0], [-300, 77, 1]],
        [[0, 1, 0], [1, 0, 0], [0, 0, 1]],
        [[13, 8, 0], [21, 13, 0], [5, -9, -1]],
    ],
)
def test_an_unreduced_or_left_handed_cell_equals_its_tidy_one(steps):
    tidy = CELLS["octahedron"] * 2.5
    positions = np.random.default_rng(0).random((90, 3)) @ tidy
    i, j, shifts = map(np.array, find_pairs(positions, 1.0, steps @ tidy))
    assert_same((i, j, shifts @ steps), reference(positions, WIDE, tidy, True))


@pytest.mark.parametrize("periodic", [(0, 0, 0), (1, 0, 0), (0, 1, 1)])
@pytest.mark.parametrize("dummy", [0.0, 0.1])
def test_open_axes_ignore_their_box_vectors(periodic, dummy):
    positions = np.random.default_rng(0).uniform(-2, 4, (150, 3))
    box = np.where(np.array(periodic)[:, None], CUBE, dummy)
    wanted = brute_force(positions, WIDE, CUBE, periodic, 3)
    assert_same(find_pairs(positions, 1.0, box, periodic), wanted)


@pytest.mark.parametrize("box", [None, [1e4] * 3, [1e7] * 3])
def test_ten_atoms_across_the_corner_of_a_huge_box(box):
    positions = np.random.default_rng(0).uniform(-0.6, 0.6, (10, 3))
    assert_same(find_pairs(positions, 1.0, box), brute_force(positions, WIDE, CUBE, [0] * 3, 0))


@pytest.mark.parametrize("box", [None, [1e4] * 3])
def test_a_droplet_among_far_flung_atoms_takes_linear_work(box, monkeypatch):
    rng = np.random.default_rng(0)
    droplet = rng.random((30_000, 3)) * 15
    alone = np.sort(codes(*find_pairs(droplet, 1.0, half=True)))
    positions = np.concatenate([droplet, rng.uniform(100, 9900, (1000, 3))])
    monkeypatch.setattr(mlx_neighbor._limits, "MAX_TESTS", 1000 * len(positions))
    tracemalloc.start()
    pairs = find_pairs(positions, 1.0, box, half=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2000 * len(positions)
    differing = np.setxor1d(codes(*pairs), alone)
    i, j = differing >> 45, differing >> 27 & (1 << 18) - 1
    assert (abs(np.linalg.norm(positions[j] - positions[i], axis=1) - 1) < BAND).all()


@pytest.mark.usefixtures("either_route")
@pytest.mark.parametrize("half", [False, True])
def test_exclusions_remove_only_the_nearest_image(half):
    for seed in range(25):
        positions, box, periodic = awkward_system(seed)
        exclusions = np.random.default_rng(seed).integers(len(positions), size=(300, 2))
        wanted = reference(positions, WIDE, box, periodic, half)
        nearest = {}
        for row in sorted(wanted, key=wanted.get):
            nearest.setdefault(row[:2], row)
        for i, j in exclusions[exclusions[:, 0] != exclusions[:, 1]].tolist():
            wanted.pop(nearest.get((i, j)), None)
            wanted.pop(nearest.get((j, i)), None)
        assert_same(find_pairs(positions, 1.0, box, periodic, half, exclusions), wanted, half=half)


@pytest.mark.usefixtures("either_route")
def test_a_shuffled_batch_equals_its_systems():
    parts, boxes, periodic = zip(*map(awkward_system, range(20)), strict=True)
    parts = (*parts[:7], np.zeros((0, 3)), *parts[8:])
    batch = np.repeat(np.arange(20), [len(part) for part in parts])
    place = np.random.default_rng(0).permutation(len(batch))
    order = np.argsort(place)
    wanted = {}
    for k in set(batch):
        own = place[batch == k]
        for (i, j, *shift), r in reference(parts[k], WIDE, boxes[k], periodic[k]).items():
            wanted[own[i], own[j], *shift] = r
    positions, boxes, batch = np.concatenate(parts)[order], np.array(boxes), batch[order]
    pairs = find_pairs(positions, 1.0, boxes, np.array(periodic), batch=batch)
    assert_same(pairs, wanted)
    for kind in np.array, mx.array:
        found = pairs.distances(kind(positions), kind(boxes), kind(batch))
        np.testing.assert_allclose(found, [wanted[row] for row in rows(*pairs)], atol=1e-5)


def test_a_batch_of_molecules_needs_no_box():
    pairs = find_pairs(np.zeros((4, 3)), 1.0, half=True, batch=[7, 10**12, 7, 10**12])
    assert rows(*pairs) == [(0, 2, 0, 0, 0), (1, 3, 0, 0, 0)]


@pytest.mark.parametrize("k", [1, 7, 500])
def test_nearest(k):
    for seed in range(12):
        positions, box, periodic = awkward_system(seed)
        nearest = find_nearest(positions, k, 1.0, box, periodic)
        by_atom = [[] for _ in positions]
        for row, r in reference(positions, 1.0, box, periodic).items():
            by_atom[row[0]].append(r)
        expected = np.array([(sorted(own) + [2.0] * k)[:k] for own in by_atom])
        np.testing.assert_allclose(nearest.distances(positions, box), expected, atol=1e-6)
        assert np.array_equal(nearest.mask, expected < 2)


@pytest.mark.parametrize("box", [None, [12, 12, 1e3]])
def test_nearest_costs_what_its_neighbors_cost_whatever_the_cutoff(box, monkeypatch):
    """A tight cluster in a liquid, and far-flung atoms."""
    rng, listed, search = np.random.default_rng(0), [], mlx_neighbor._nearest.exact_search
    parts = rng.random((3000, 3)) * 12, rng.normal(6, 0.01, (1000, 3)), rng.random((41, 3)) * 900
    positions = np.concatenate(parts)

    def recording(*arguments):
        listed.append(search(*arguments))
        return listed[-1]

    monkeypatch.setattr(mlx_neighbor._nearest, "exact_search", recording)
    nearest = find_nearest(positions, 8, 1e12, box)
    assert sum(len(pairs.i) for pairs in listed) < 6 * 8 * len(positions)
    d = positions - positions[::40, None]
    d -= 0 if box is None else np.rint(d / box) * box
    images = [(0, 0, 0)] if box is None else itertools.product((-1, 0, 1), (-1, 0, 1), [0])
    each = [np.sort(np.linalg.norm(d + 12 * np.array(s), axis=2))[:, :9] for s in images]
    expected = np.sort(np.hstack(each))[:, 1:9]
    np.testing.assert_allclose(nearest.distances(positions, box)[::40], expected, rtol=1e-5)


def test_nearest_in_a_batch_with_exclusions_and_systems_that_are_too_small():
    positions = [[0, 0, 0], [0, 0, 0], [1, 0, 0], [3, 0, 0], [0, 0, 0], [0, 0, 5]]
    boxes, periodic = [np.eye(3) / 100, CUBE, CUBE], [[1, 0, 0], [0, 0, 0], [0, 0, 0]]
    batch = [0, 1, 1, 1, 2, 2]
    nearest = find_nearest(positions, 2, 1e9, boxes, periodic, [(1, 2)], batch=batch)
    expected = [[0.01, 0.01], [3, 2e9], [2, 2e9], [2, 3], [5, 2e9], [5, 2e9]]
    np.testing.assert_allclose(nearest.distances(positions, boxes, batch), expected, rtol=1e-6)


def test_nearest_with_no_neighbors_and_no_k():
    assert not find_nearest(CUBE, 2, 1.0).mask.any()
    assert find_nearest(np.zeros((0, 3)), 2, 1.0).j.shape == (0, 2)
    with pytest.raises(ValueError, match="k must"):
        find_nearest(CUBE, 0, 1.0)
    with pytest.raises(ValueError, match="20,000 atoms lie within"):
        find_nearest(np.ones((20_000, 3)), 2, 1.0)


@pytest.mark.parametrize("lost", [np.nan, np.inf, -1e30])
@pytest.mark.parametrize("kind", [np.array, mx.array])
def test_a_lost_atom_is_named(lost, kind):
    positions = np.zeros((40, 3))
    positions[17, 1] = lost
    with pytest.raises(ValueError, match="positions: atom 17"):
        find_pairs(kind(positions), 1.0, CUBE)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"positions": np.zeros((3, 2))}, "positions must"),
        ({"cutoff": 0}, "cutoff must"),
        ({"cutoff": np.nan}, "cutoff must"),
        ({"cutoff": 1e4}, "images of the box"),
        ({"box": np.zeros(3)}, "box is zero or flat"),
        ({"box": [[1, 0, 0], [0, 1, 0], [1, 1, 0]]}, "box is zero or flat"),
        ({"box": [3, 3, np.nan]}, "box must be finite"),
        ({"box": [3, 3, 1e12]}, "span 1.0e.12 cutoffs"),
        ({"box": [3, 3]}, "box must have shape"),
        ({"box": [CUBE, CUBE]}, "need batch"),
        ({"box": [CUBE, 0 * CUBE], "batch": [0, 0, 1]}, r"box\[1\] is zero"),
        ({"box": [CUBE, CUBE], "batch": [0, 2, 1]}, "atom 1 in system 2"),
        ({"batch": [0, 0, -1]}, "atom 2 in system -1"),
        ({"batch": [0, 0]}, "batch must"),
        ({"periodic": [True, False]}, "periodic must"),
        ({"exclusions": [[0, 3]]}, "atom 3"),
        ({"exclusions": [[-1, 0]]}, "atom -1"),
        ({"exclusions": Exclusions(4)}, "for 4 atoms"),
        ({"method": "tree"}, "method must"),
        ({"positions": np.zeros((200_000, 3))}, "distance tests"),
    ],
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        find_pairs(**{"positions": np.eye(3), "cutoff": 1.0, "box": CUBE} | change)


def test_a_search_runs_under_grad_but_not_under_compile():
    def total(positions):
        return find_pairs(positions, 2.0, half=True).distances(positions, None).sum()

    positions = mx.array([[0.0, 0, 0], [1, 0, 0]])
    np.testing.assert_allclose(mx.grad(total)(positions), [[-1, 0, 0], [1, 0, 0]], atol=1e-6)
    with pytest.raises(ValueError, match="compile"):
        mx.compile(total)(positions)


def test_too_many_pairs_are_refused(monkeypatch):
    monkeypatch.setattr(mlx_neighbor._limits, "MAX_PAIRS", 10**5)
    with pytest.raises(ValueError, match="159,600 pairs"):
        find_pairs(np.zeros((400, 3)), 1.0)


def test_a_long_list_is_right_in_memory_that_was_never_filled(monkeypatch):
    """Elsewhere tests fill the outputs of CPU kernels, which users' large ones are not."""
    monkeypatch.setattr(mlx_neighbor._simt.host, "fresh_byte", 0)
    i, j, shifts = map(np.array, find_pairs(np.zeros((1100, 3)), 1.0))
    assert np.array_equal(np.sort(1100 * i + j), np.flatnonzero(~np.eye(1100, dtype=bool)))
    assert not shifts.any()


def test_benchmark_a_liquid(benchmark):
    positions = np.random.default_rng(0).random((6400, 3)) * 4

    def search():
        pairs = find_pairs(positions, 0.9, [4, 4, 4], half=True)
        mx.eval(pairs)
        return pairs

    assert len(benchmark(search).i) == pytest.approx(3200 * 100 * 4 / 3 * np.pi * 0.9**3, rel=0.01)


@pytest.mark.parametrize("edge", [300, 1e4, 3e6])
def test_the_rounding_band_holds_in_a_huge_sparse_box(edge):
    rng, box = np.random.default_rng(0), CELLS["skewed"] * edge
    first, directions = rng.random((5000, 3)) @ box, rng.normal(size=(5000, 3))
    directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    second = first + directions * np.resize([1 - BAND, 1 + BAND], 5000)[:, None]
    i, j, _ = map(np.array, find_pairs(np.concatenate([first, second]), 1.0, box, half=True))
    assert np.array_equal(i[j - i == 5000], np.arange(0, 5000, 2))
