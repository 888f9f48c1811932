"""Searches into arrays of fixed shape: alone, compiled and mapped."""

import inspect

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mlx_neighbor
from awkward_cells import BAND, assert_same, awkward_system, reference, rows, unmasked
from brute_force import CELLS
from mlx_neighbor import Exclusions, find_padded, find_pairs, join_structures, padded_size
from schedule_cases import f32

WIDE = 1 + BAND
BOX = CELLS["skewed"] * 2
X = np.random.default_rng(0).random((20, 3)) @ BOX
COUNT = len(reference(X, 1.0, BOX, True))


def as_float32(array):
    return array.astype(np.float32).astype(np.float64)


def mapped(function):
    """`function` of arrays under `mx.vmap`, as the second of two copies. The first is all zeros."""

    def call(*arrays):
        stack = mx.vmap(function)(*(mx.stack([mx.zeros_like(a), a]) for a in arrays))
        return type(stack)(*(array[1, ...] for array in stack))

    return call


every_transform = pytest.mark.parametrize(
    "transform", [lambda f: f, mx.compile, mapped], ids=["eager", "compile", "vmap"]
)


@every_transform
def test_awkward_cells_fit_in_exactly_their_number_of_pairs(transform):
    for seed in range(12):
        positions, box, periodic = awkward_system(seed)
        half, steps = seed % 2 == 0, np.array([[1, 0, 0], [3, 1, 0], [-2, 1, 1]])
        moves = np.random.default_rng(seed).integers(-3, 4, positions.shape) * periodic
        positions = as_float32(positions + moves @ box)
        box = as_float32(steps @ box) if periodic.all() else box
        capacity = max(len(find_pairs(positions, 1.0, box, periodic, half).i), 1)

        def search(x, box, periodic, half=half, capacity=capacity):
            return find_padded(x, 1.0, box, periodic, half, capacity=capacity)

        pairs = transform(search)(f32(positions), f32(box), mx.array(periodic)).check()
        assert pairs.i.shape == (capacity,)
        assert_same(unmasked(pairs), reference(positions, WIDE, box, periodic, half), half=half)
        assert (np.diff(unmasked(pairs)[0]) >= 0).all()


@every_transform
def test_a_batch_with_species_exclusions_and_left_out_atoms(transform):
    rng = np.random.default_rng(1)
    batch, species, mask = rng.integers(3, size=60), rng.integers(2, size=60), rng.random(60) < 0.8
    boxes = as_float32(np.stack([BOX, BOX / 3.1, CELLS["octahedron"] * 1.5]))
    positions = np.where(mask[:, None], as_float32(rng.normal(size=(60, 3))), np.nan)
    exclusions, table = Exclusions(60, rng.integers(60, size=(400, 2))), [[1, 0.7], [0.7, 0]]

    def search(x, box, batch, species, mask):
        more = {"capacity": len(wanted), "batch": batch, "species": species, "mask": mask}
        return find_padded(x, table, box, exclusions=exclusions, **more)

    wanted = {}
    for system, box in enumerate(boxes):
        own = np.flatnonzero(mask & (batch == system))
        found, seen = reference(positions[own], 1.0, box, True), set()
        for a, b, *shift in sorted(found, key=found.get):
            i, j, r = own[a], own[b], found[a, b, *shift]
            excluded = (i, j) not in seen and sorted([i, j]) in exclusions.pairs.tolist()
            seen.add((i, j))
            if r < table[species[i]][species[j]] and not excluded:
                wanted[i, j, *shift] = r
    arrays = f32(positions), f32(boxes), *map(mx.array, (batch, species, mask))
    assert_same(unmasked(transform(search)(*arrays).check()), wanted)


@every_transform
@pytest.mark.parametrize(
    ("positions", "box", "needed"),
    [
        (X, BOX, COUNT),
        (np.where(np.arange(20)[:, None] == 7, np.nan, X), BOX, -1),
        (X * 1e20, BOX, -1),
        (X, BOX * np.nan, -1),
        (X, BOX * [[1], [0], [1]], -1),
        (X, BOX * 1e-4, -1),
    ],
    ids=["one too many", "lost atom", "wild atoms", "lost box", "flat box", "tiny box"],
)
def test_a_failed_list_holds_nothing_and_cannot_be_overlooked(transform, positions, box, needed):
    search = transform(lambda x, box: find_padded(x, 1.0, box, capacity=COUNT - 1))
    pairs = search(f32(positions), f32(box))
    assert pairs.needed.item() == needed
    assert np.array_equal(pairs.i, pairs.j)
    assert 0 <= pairs.i.min().item() <= pairs.i.max().item() < 20
    with pytest.raises(ValueError, match=f"capacity of {COUNT}," if needed > 0 else "failed"):
        pairs.check()

    def within_the_cutoff(x, listed):
        r = listed.distances(x, f32(BOX))
        return mx.where(r < 1, (1 - r) ** 2, 0).sum()

    def masked(x, listed):
        return mx.where(listed.mask, (listed.vectors(x, f32(BOX)) ** 2).sum(axis=1), 0).sum()

    for listed in pairs, pairs.padded_to(COUNT + 10):
        for energy in within_the_cutoff, masked:
            value, gradient = mx.value_and_grad(energy)(f32(X), listed)
            assert not np.isfinite(value.item())
            assert np.isnan(gradient).any()


def test_one_compiled_search_serves_every_box():
    traces = []

    @mx.compile
    def search(x, box):
        traces.append(1)
        return find_padded(x, 1.0, box, capacity=8192)

    for scale in 0.35, 0.6, 1, 4, 1e5:
        positions, box = as_float32(X * min(scale, 1)), as_float32(BOX * scale)
        wanted = reference(positions, WIDE, box, scale < 9)
        assert_same(unmasked(search(f32(positions), f32(box)).check()), wanted)
    assert len(traces) == 1


def test_three_lengths_and_two_atoms_may_be_mapped():
    x, edges = f32([[0.1, 0, 0], [1.9, 0, 0]]), f32([[2, 2, 2], [3, 3, 3], [0.9, 5, 5]])
    stack = mx.vmap(lambda box: find_padded(x, 1.0, box, half=True, capacity=8))(edges)
    assert stack.check().needed.tolist() == [1, 0, 5]


def test_without_a_capacity_a_trace_is_refused_and_bad_values_are_named():
    for transform in mx.compile, mapped:
        with pytest.raises(ValueError, match="find_padded with a capacity"):
            transform(lambda x: find_padded(x, 1.0))(f32(X))
    with pytest.raises(ValueError, match="atom 0"):
        find_padded(X * np.nan, 1.0)
    for capacity in 0, -1, 2.5, 10**10:
        with pytest.raises(ValueError, match="capacity must be"):
            find_padded(X, 1.0, capacity=capacity)
    with pytest.raises(ValueError, match="no atoms"):
        find_padded(X[:0], 1.0, capacity=8)


@pytest.mark.parametrize("call", ["find_pairs", "find_padded", "update", "rebuild", "fixed"])
def test_a_search_reads_one_small_array_at_most(call, monkeypatch):
    x, box = mx.random.uniform(shape=(3000, 3)) * 6, mx.eye(3) * 6
    neighbors, sizes = mlx_neighbor.NeighborList(1.0).build(x, box), []
    read_staged = mlx_neighbor._simt.read_staged

    def recording(*copies):
        sizes.extend(copy.size for copy in copies)
        return read_staged(*copies)

    def of_inputs(_):
        """Every download evaluates. So does the check of a search's inputs, on CUDA."""
        assert inspect.stack()[1].function == "check_values"

    monkeypatch.setattr(mlx_neighbor._simt, "read_staged", recording)
    monkeypatch.setattr(mlx_neighbor._simt, "evaluate", of_inputs)
    monkeypatch.setattr(mlx_neighbor._simt, "to_host", pytest.fail)
    {
        "find_pairs": lambda: find_pairs(x, 1.0, box),
        "find_padded": lambda: find_padded(x, 1.0, box),
        "update": lambda: neighbors.update(x + 0.01, box),
        "rebuild": lambda: neighbors.update(x + 1, box),
        "fixed": lambda: find_padded(x, 1.0, box, capacity=200_000),
    }[call]()
    assert sizes == ([] if call == "fixed" else [64])


@given(st.integers(0, 10**9))
def test_a_padded_size_holds_its_count_and_wastes_little(count):
    size = padded_size(count)
    assert size == padded_size(size) >= count
    assert size <= max(64, count * (2 if count <= 65_536 else 1.25))


def test_batches_of_a_data_set_have_a_handful_of_shapes():
    rng, shapes = np.random.default_rng(0), set()
    for _ in range(40):
        sizes = rng.integers(2, 100, 16)
        boxes = [CELLS["skewed"] * (size / 8) ** (1 / 3) for size in sizes]
        s = join_structures(
            [rng.random((n, 3)) @ b for n, b in zip(sizes, boxes, strict=True)], boxes
        )
        pairs = find_padded(s.positions, 1.0, s.box, s.periodic, batch=s.batch, mask=s.mask)
        shapes.add(tuple(array.shape for array in (*s, *pairs)))
    assert len(shapes) <= 4


@pytest.mark.parametrize("kind", [np.array, f32])
def test_joined_structures_keep_their_own_pairs_and_totals(kind):
    parts = [as_float32(X[:7]), np.zeros((0, 3)), as_float32(X), as_float32(X[5:])]
    boxes = [as_float32(BOX), None, None, np.array([1.0, 2, 3])]
    flags = [[1, 1, 0], [1, 1, 1], [1, 1, 1], [1, 1, 1]]
    s = join_structures(list(map(kind, parts)), [b if b is None else kind(b) for b in boxes], flags)
    pairs = find_padded(s.positions, 1.0, s.box, s.periodic, batch=s.batch, mask=s.mask)
    wanted = [
        (i + start, j + start, *shift)
        for start, part, box, periodic in [
            (0, parts[0], boxes[0], [True, True, False]),
            (7, parts[2], BOX, False),
            (27, parts[3], np.diag(boxes[3]), True),
        ]
        for i, j, *shift in reference(part, 1.0, box, periodic)
    ]
    assert sorted(rows(*unmasked(pairs))) == sorted(wanted)
    assert np.array_equal(s.join(parts), s.positions)
    np.testing.assert_allclose(s.sum(s.positions + 1), [(p + 1).sum(0) for p in parts], rtol=1e-6)
    with pytest.raises(ValueError, match="a row for each atom"):
        s.join(parts[::-1])
    with pytest.raises(ValueError, match="4 structures and 3 boxes"):
        join_structures(parts, boxes[:3])
