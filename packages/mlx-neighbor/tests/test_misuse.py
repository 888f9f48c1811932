"""Used for what it was not made for, a list is right or refuses, and never reads out of bounds."""

import pickle

import mlx.core as mx
import numpy as np
import pytest

import mlx_neighbor
from awkward_cells import rows
from mlx_neighbor import Exclusions, NeighborList, PairKernel, ScheduleBuilder, find_pairs
from schedule_cases import SOFT, SOFT_SOURCE, build, f32, soft_reference, soft_sums

BOX = np.array([[2.5, 0, 0], [0.5, 2.5, 0], [0, 0, 3]])
X = np.random.default_rng(0).random((60, 3)) @ BOX
BATCH = np.arange(60) % 3
LISTS = {
    "find_pairs": lambda x, box, **more: find_pairs(x, 1.0, box, **more),
    "find_nearest": lambda x, box, **more: mlx_neighbor.find_nearest(x, 4, 1.0, box, **more),
    "find_padded": lambda x, box, **more: mlx_neighbor.find_padded(
        x, 1.0, box, capacity=999, **more
    ),
    "pairs": lambda x, box, **more: NeighborList(1.0, **more).build(x, box).pairs,
    "padded": lambda x, box, **more: NeighborList(1.0, **more).build(x, box).padded,
    "tiles": lambda x, box, **more: NeighborList(1.0, **more).build(x, box).tiles,
}
every_list = pytest.mark.parametrize("search", LISTS.values(), ids=LISTS)
both_kinds = pytest.mark.parametrize("kind", [np.array, mx.array])


@every_list
@both_kinds
def test_distances_need_the_atoms_and_box_that_were_searched(search, kind):
    listed = search(X, BOX)
    for atoms in 0, 20, 59, 61:
        with pytest.raises(ValueError, match=f"{atoms} atoms, but these pairs are of 60"):
            listed.distances(kind(np.resize(X, (atoms, 3))), kind(BOX))
    with pytest.raises(ValueError, match="need its box"):
        listed.vectors(kind(X), None)


@every_list
@both_kinds
def test_distances_need_the_systems_that_were_searched(search, kind):
    boxes = np.stack([BOX, 1.1 * BOX, 1.2 * BOX])
    listed = search(X, boxes, batch=BATCH)
    for box, batch, message in [
        (boxes[:2], BATCH, "need 3 boxes"),
        (BOX, BATCH, "need 3 boxes"),
        (boxes, BATCH[:30], "batch must be 60 integers"),
        (boxes, BATCH / 2, "batch must be 60 integers"),
        (boxes, BATCH + 1, "need row 3"),
        (boxes, BATCH - 1, "need row -1"),
    ]:
        with pytest.raises(ValueError, match=message):
            listed.distances(kind(X), kind(box), kind(batch))


@pytest.mark.parametrize("view", ["padded", "tiles"])
def test_a_compiled_function_refuses_the_list_of_other_atoms(view):
    compiled = mx.compile(lambda x, listed: listed.vectors(x, f32(BOX)))
    with pytest.raises(ValueError, match="59 atoms"):
        compiled(f32(X[:59]), LISTS[view](X, BOX))


def test_pairs_that_were_put_together_again_read_no_atom_that_is_not_there():
    pairs = find_pairs(X, 1.0, BOX)
    again, few = mlx_neighbor.Pairs(*pairs), f32(X[:20])
    for same in again, pickle.loads(pickle.dumps(pairs)):
        np.testing.assert_array_equal(same.vectors(f32(X), BOX), pairs.vectors(f32(X), BOX))
    with pytest.raises(ValueError, match="positions has 20 rows"):
        again.distances(few, BOX)
    mapped = mx.vmap(lambda listed: listed.vectors(few, BOX))
    (vectors,) = mapped(mlx_neighbor.Pairs(*(column[None] for column in pairs)))
    assert np.array_equal(np.isnan(vectors).any(axis=1), np.maximum(pairs.i, pairs.j) >= 20)


def test_unsigned_positions_do_not_wrap_around():
    positions = mx.array([[2, 0, 0], [1, 0, 0]], mx.uint8)
    assert find_pairs(positions, 1.5).distances(positions, None).tolist() == [1, 1]


def test_three_lengths_for_each_of_three_systems_are_not_taken_for_one_cell():
    with pytest.raises(ValueError, match="ambiguous"):
        find_pairs(X, 1.0, [[3, 4, 5], [4, 4, 4], [5, 3, 6]], batch=BATCH)
    shared, own = (find_pairs(X, 1.0, box, batch=BATCH) for box in (BOX, [BOX] * 3))
    assert sorted(rows(*shared)) == sorted(rows(*own))


def test_the_parts_of_a_schedule_refuse_arrays_of_another_size():
    builder, x, w, box = ScheduleBuilder(60, BOX, 1.0, 0.2), f32(X), mx.ones(60), f32(BOX)
    built, packed = builder.build(x, w, box)
    schedule = built.in_box(box).pruned(packed, 0.1)
    for name, call in [
        ("positions", lambda: builder.build(x[:59], w[:59], box)),
        ("weights", lambda: builder.build(x, w[:59], box)),
        ("corrections", lambda: builder.build(x, w, box, x[:59])),
        ("box", lambda: builder.build(x, w, mx.array([2.5, 2.5, 3]))),
        ("box", lambda: builder.covers([2.5, 2.5, 3])),
        ("box", lambda: schedule.in_box(mx.array([2.5, 2.5, 3]))),
        ("positions", lambda: schedule.pack(x[:59], w[:59])),
        ("positions", lambda: schedule.pack(mx.zeros((61, 3)), mx.ones(61))),
        ("weights", lambda: schedule.pack(x, w[:9])),
        ("values", lambda: schedule.to_slots(w[:59])),
        ("values", lambda: schedule.to_slots(packed)),
        ("values", lambda: schedule.to_atoms(w, 60)),
        ("atoms", lambda: schedule.to_atoms(packed, 61)),
        ("rows", lambda: schedule.pruned(packed[:60], 0.1)),
        ("skin", lambda: schedule.pruned(packed, -0.1)),
        ("rows", lambda: SOFT(schedule, packed[:60], packed[:, :2])),
        ("parameters", lambda: SOFT(schedule, packed, x[:, :2])),
        ("exclusions", lambda: ScheduleBuilder(60, BOX, 1.0, 0.2, Exclusions(59))),
        ("density", lambda: ScheduleBuilder(60, BOX, 1.0, 0.2, density=-1)),
    ]:
        with pytest.raises(ValueError, match=f"^{name} "):
            call()


@pytest.mark.parametrize("atoms", [1, 59, 60, 61, 64])
def test_a_schedule_that_was_put_together_again_gives_nan_for_other_atoms(atoms):
    schedule = mlx_neighbor.Schedule(*build(X, BOX, 0.2)[0])
    packed = schedule.pack(f32(np.resize(X, (atoms, 3))), mx.ones(atoms))
    forces, _, used = soft_sums(schedule, packed, np.ones((60, 2)))
    assert np.isnan(forces).all() == (used.max() > 1) == (atoms != 60)
    assert np.isnan(schedule.to_slots(mx.ones(atoms))).all() == (atoms != 60)


def test_a_table_that_was_not_given_holds_no_numbers():
    kernel = PairKernel(SOFT_SOURCE.replace("1.f - r2", "table[3] - r2"))
    assert np.isnan(NeighborList(1.0).build(X, BOX).evaluate(kernel).energy.item())


@pytest.mark.parametrize("unit", [1e-14, 1e-9, 1e9, 1e16])
def test_a_search_is_right_in_any_unit(unit):
    def distances(unit):
        neighbors = NeighborList(unit).build(X * unit, BOX * unit)
        nearest = mlx_neighbor.find_nearest(f32(X * unit), 4, unit, f32(BOX * unit))
        lists = neighbors.pairs, neighbors.padded, neighbors.tiles, nearest
        found = np.hstack([np.ravel(a.distances(X * unit, BOX * unit)) / unit for a in lists])
        return np.sort(found[found < 1.2])

    np.testing.assert_allclose(distances(unit), distances(1.0), rtol=1e-5)


@pytest.mark.parametrize("unit", [1e-10, 1e10])
def test_a_schedule_is_right_and_expires_in_any_unit(unit):
    kernel = PairKernel(SOFT_SOURCE.replace("1.f - r2", "1.f - r2 * table[0]"))
    neighbors = NeighborList(unit, 0.2 * unit).build(X * unit, BOX * unit)
    forces = soft_reference(X, BOX, np.ones(60), np.zeros((60, 2)))[0]
    result = neighbors.evaluate(kernel, table=[unit**-2])
    np.testing.assert_allclose(np.array(result.forces) / unit, forces, atol=1e-4)
    schedule, positions = neighbors.schedule
    for move in 0.05, 0.15, np.nan:
        packed = schedule.pack(positions + f32([move * unit, 0, 0]), mx.ones(60))
        used = kernel(schedule, packed, 0 * packed[:, :2], mx.ones(8), True).skin_used.max().item()
        assert used > 1e6 if np.isnan(move) else used == pytest.approx(move / 0.1, rel=1e-3)


def test_units_beyond_float32_are_refused():
    for unit in 1e-25, 1e25:
        with pytest.raises(ValueError, match="another unit"):
            find_pairs(X * unit, unit, BOX * unit)
    for unit in 1e-14, 1e14:
        with pytest.raises(ValueError, match="another unit"):
            NeighborList(unit).build(X * unit, BOX * unit).evaluate(SOFT)
    assert len(find_pairs(X, 1e30).i) == 60 * 59


def test_numbers_that_carry_a_unit_are_refused():
    angstrom = pytest.importorskip("openmm.unit").angstrom
    neighbors = NeighborList(1.0).build(X, BOX)
    for name, call in [
        ("positions", lambda: find_pairs(10 * X * angstrom, 1.0, BOX)),
        ("box", lambda: find_pairs(X, 1.0, [10 * row * angstrom for row in BOX])),
        ("cutoff", lambda: mlx_neighbor.find_nearest(X, 3, 10 * angstrom, BOX)),
        ("skin", lambda: NeighborList(1.0, 2 * angstrom)),
        ("box", lambda: neighbors.update(X, 10 * BOX * angstrom)),
        ("positions", lambda: neighbors.padded.distances(10 * X * angstrom, BOX)),
        ("parameters", lambda: neighbors.evaluate(SOFT, None, np.ones((60, 2)) * angstrom)),
        ("box", lambda: ScheduleBuilder(60, 10 * BOX * angstrom, 1.0, 0.1)),
    ]:
        with pytest.raises(ValueError, match=f"{name} carries a unit"):
            call()


def test_an_assignment_is_refused():
    neighbors = NeighborList(1.0).build(X, BOX)
    for owner, names in [
        (neighbors, "cutoff skin half periodic exclusions batch method box positions"),
        (ScheduleBuilder(60, BOX, 1.0, 0.1), "cutoff skin atoms capacity exclusions box density"),
        (Exclusions(60, [(0, 1)]), "atoms pairs most"),
        (SOFT, "source compact"),
        (neighbors.pairs, "i cutoff"),
        (neighbors.schedule.schedule, "box cutoff"),
    ]:
        for name in names.split():
            with pytest.raises(AttributeError):
                setattr(owner, name, 1)


@both_kinds
def test_changing_an_array_that_was_passed_in_changes_nothing(kind):
    given = [X, BOX, np.arange(60).reshape(-1, 2), BATCH % 2, np.array([True, True, False])]
    x, box, exclusions, batch, periodic = arrays = [kind(array) for array in given]
    wanted = find_pairs(x, 1.0, box, periodic, False, exclusions, batch=batch)
    neighbors = NeighborList(1.0, 0, exclusions, periodic=periodic, batch=batch).build(x, box)
    for array in arrays:
        array[...] = 0
    assert sorted(rows(*neighbors.pairs)) == sorted(rows(*wanted))


@pytest.mark.parametrize("argument", ["positions", "box"])
def test_a_failed_computation_is_raised(argument):
    """MLX reports the inverse of a singular matrix as it does a GPU's error: when it is awaited."""
    with mx.stream(mx.cpu):
        slow = sum(mx.linalg.inv(mx.eye(300) * (k + 1)).sum() for k in range(5))
        failed = mx.linalg.inv(mx.zeros((3, 3)) * slow)
        mx.async_eval(failed)
    with pytest.raises(RuntimeError):
        find_pairs(failed, 1.0) if argument == "positions" else ScheduleBuilder(9, failed, 0.1, 0)
