"""The virial of a pair kernel, what `skin_used` tells apart, and lists that are stacked."""

import mlx.core as mx
import numpy as np
import pytest
from mlx.utils import tree_map

import mlx_neighbor
from brute_force import half_pairs, random_cell
from mlx_neighbor import LIST_INVALID, POSITION_LOST, NeighborList, ScheduleBuilder, _check, _simt
from schedule_cases import SOFT, build, f32, soft_reference, soft_sums


def liquid(atoms):
    rng = np.random.default_rng(atoms)
    box = random_cell(rng, 2.1)
    positions = rng.random((atoms, 3)) @ box * (0.2 if atoms == 2 else 1)
    return positions, box, rng.normal(size=atoms), rng.random((atoms, 2))


def virial_in_float64(positions, box, weights, parameters):
    i, j, _, d = half_pairs(positions, box, 1.0)
    a, b = parameters.T
    f = 4 * weights[i] * weights[j] * (1 - (d * d).sum(1)) - 2 * (a[i] + a[j]) * b[i] * b[j]
    return d.T @ (f[:, None] * d)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, 0, 1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("energy", [False, True])
@pytest.mark.parametrize("atoms", [2, 33, 700])
def test_the_virial_matches_float64(atoms, energy):
    positions, box, weights, parameters = case = liquid(atoms)
    schedule, rows = build(positions, box, 0.2, weights=weights)
    by_slot = schedule.to_slots(f32(parameters))
    sums = SOFT(schedule, rows, by_slot, energy=energy, virial=True)
    forces, energies = soft_reference(*case)
    assert_close(sums.virial, virial_in_float64(*case))
    assert_close(schedule.to_atoms(sums.forces, atoms)[:, :3], forces)
    if energy:
        assert_close(sums.energies.sum(axis=0), energies)
    else:
        assert sums.energies is None
    assert SOFT(schedule, rows, by_slot, energy=energy).virial is None


def test_each_replica_has_its_own_virial_and_an_expired_one_nan(monkeypatch):
    fresh = _simt.Route("mlx-neighbor", _check._compare_virial)  # so it is checked while tracing
    monkeypatch.setattr(mlx_neighbor._pair_kernel, "VIRIAL", fresh)
    positions, box, weights, parameters = liquid(100)
    schedule, _ = build(positions, box, 0.2)
    w, by_slot = f32(weights), schedule.to_slots(f32(parameters))
    moves = np.random.default_rng(0).uniform(-1, 1, positions.shape)
    replicas = [positions + size * moves for size in (0, 0.04, 0.2)]
    virials = mx.vmap(lambda x: SOFT(schedule, schedule.pack(x, w), by_slot, virial=True).virial)
    if _simt.backend() != "host":
        virials = mx.compile(virials)
    with mlx_neighbor.vmappable():
        found = np.array(virials(f32(replicas)))
    for k in 0, 1:
        assert_close(found[k], virial_in_float64(replicas[k], box, weights, parameters))
    assert np.isnan(found[2]).all()


def test_a_virial_that_fails_its_check_is_refused(monkeypatch):
    wrong = _simt.Route("mlx-neighbor", lambda: {"virial": (1.0, 1e-4)})
    monkeypatch.setattr(mlx_neighbor._pair_kernel, "VIRIAL", wrong)
    schedule, rows = build(*liquid(33)[:2], 0.2)
    assert np.isfinite(SOFT(schedule, rows, 0 * rows[:, :2]).forces).all()
    with pytest.warns(_simt.KernelsUnavailable), pytest.raises(RuntimeError, match="virial"):
        SOFT(schedule, rows, 0 * rows[:, :2], virial=True)


def most_used(schedule, positions):
    rows = schedule.pack(f32(positions), mx.ones(len(positions)))
    return soft_sums(schedule, rows, np.ones((len(positions), 2)))[2].max()


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e12])
def test_skin_used_tells_of_a_lost_position(value):
    positions, box = liquid(33)[:2]
    schedule, _ = build(positions, box, 0.2)
    positions[7, 1] = value
    assert POSITION_LOST <= most_used(schedule, positions) < LIST_INVALID


def test_an_ordinary_move_is_not_a_lost_position_however_little_skin_is_left():
    positions, box = np.random.default_rng(0).random((20, 3)) * 4, np.eye(3) * 4
    schedule, _ = build(positions, box, 0.0)
    scales = 1 - 6e-8 * np.arange(160)  # through the box at which no room is left
    used = np.array([most_used(schedule.in_box(f32(box * s)), positions + 2) for s in scales])
    assert used[0] < POSITION_LOST
    assert used[-1] == LIST_INVALID
    assert ((used < POSITION_LOST) | (used == LIST_INVALID)).all()


def test_an_overflowed_list_is_invalid_and_a_kernel_can_read_what_it_needs():
    droplet, box = np.random.default_rng(0).random((400, 3)), np.eye(3) * 30
    builder = ScheduleBuilder(400, box, 1.0, 0.1)
    schedule, _ = builder.build(f32(droplet), mx.ones(400), f32(box))
    assert most_used(schedule, droplet) == LIST_INVALID
    words = np.array(schedule.needed_words)
    assert words[-1] == schedule.needed.item() > builder.capacity
    assert (words.ndim, words.dtype) == (1, np.int32)


def test_lists_padded_to_one_length_stack():
    box = np.eye(3) * 3
    replicas = [np.random.default_rng(0).random((60, 3)) * spread for spread in (3, 1.5)]
    lists = [NeighborList(1.0, 0.0, half=True).build(x, box).padded for x in replicas]
    shortest, longest = sorted(len(pairs.i) for pairs in lists)
    assert shortest < longest
    stack = tree_map(lambda *parts: mx.stack(parts), *(p.padded_to(longest) for p in lists))

    def total(x, *fields):
        return mx.maximum(1 - mlx_neighbor.PaddedPairs(*fields).distances(x, f32(box)), 0).sum()

    expected = [(1 - np.linalg.norm(half_pairs(x, box, 1.0)[3], axis=1)).sum() for x in replicas]
    assert_close(mx.vmap(total)(f32(replicas), *stack), expected)
    with pytest.raises(ValueError, match="at least"):
        lists[0].padded_to(1)
