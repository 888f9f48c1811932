"""The schedule and the pair kernel against float64 brute force."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_neighbor
from brute_force import random_cell
from mlx_neighbor import PairKernel, ScheduleBuilder
from schedule_cases import SOFT, SOFT_SOURCE, assert_complete, build, f32, soft_reference, soft_sums


def random_system(seed):
    rng = np.random.default_rng(seed)
    box = random_cell(rng, 2.05 if seed % 2 else rng.uniform(2.05, 6))
    n = int(rng.integers(2, 260))
    fractions = rng.random((n, 3)) * rng.choice([1, 1, 0.3], 3) + rng.random(3)
    fractions += rng.integers(-50, 51, (n, 3)) * (seed % 3 == 0)
    positions = (fractions @ box).astype(np.float32).astype(np.float64)
    return rng, positions, box, rng.integers(n, size=(2 * n, 2))


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_holds_every_pair_once(first):
    for seed in range(first, first + 50):
        rng, positions, box, exclusions = random_system(seed)
        skin = rng.choice([0, 0.1, 0.5, 0.9])
        schedule, _ = build(positions, box, skin, exclusions)
        assert_complete(schedule, positions, box, 1 + skin, exclusions)


@pytest.mark.parametrize("cache_bytes", [0, 2000, 64 << 20])
def test_dense_liquid_with_and_without_the_mode_cache(cache_bytes, monkeypatch):
    monkeypatch.setattr(mlx_neighbor._builder, "MODE_CACHE_BYTES", cache_bytes)
    rng = np.random.default_rng(0)
    box = random_cell(rng, 2.05)
    positions = (rng.random((900, 3)) @ box).astype(np.float32).astype(np.float64)
    exclusions = [(0, k) for k in range(1, 200)]
    assert_complete(build(positions, box, 0.3, exclusions)[0], positions, box, 1.3, exclusions)


def test_atoms_on_the_faces():
    edge = np.float32(2.5)
    values = [-1e-8, 0, edge, np.nextafter(edge, np.float32(0)), 1.3]
    positions = np.stack(np.meshgrid(values, values, values), -1).reshape(-1, 3).astype(np.float64)
    box = np.eye(3) * 2.5
    assert_complete(build(positions, box, 0.0)[0], positions, box, 1.0)


@pytest.mark.parametrize("n", [0, 1, 2, 31, 32, 33, 700])
@pytest.mark.parametrize("kernel", [SOFT, PairKernel(SOFT_SOURCE, compact=False)])
def test_pair_kernel_through_moves_prunes_and_a_new_box(n, kernel):
    rng = np.random.default_rng(n)
    box = random_cell(rng, 2.1)
    positions = rng.random((n, 3)) @ box * (0.2 if n == 2 else 1)
    weights, parameters = rng.normal(size=n), rng.random((n, 2))
    exclusions = rng.integers(n, size=(n // 3, 2)) if n else []
    schedule, rows = build(positions, box, 0.4, exclusions, weights)
    if n == 0:
        assert not np.array(kernel(schedule, rows, rows[:, :2]).forces).any()
        return
    for step in range(4):
        deformation = np.eye(3) + rng.uniform(-0.004, 0.004, (3, 3))
        box = box @ deformation
        positions = (positions + rng.uniform(-0.012, 0.012, (n, 3))) @ deformation
        schedule = schedule.in_box(f32(box))
        rows = schedule.pack(f32(positions), f32(weights))
        if step % 2:
            schedule = schedule.pruned(rows, 0.1)
        forces, energies, used = soft_sums(schedule, rows, parameters, kernel)
        expected = soft_reference(positions, box, weights, parameters, exclusions)
        assert used.max() <= 1
        np.testing.assert_allclose(forces, expected[0], atol=1e-4)
        np.testing.assert_allclose(energies, expected[1], rtol=1e-5, atol=1e-3)


@pytest.mark.parametrize("level", [0, 1], ids=["outer", "inner"])
@pytest.mark.parametrize("move", [0.099, 0.101, np.nan])
def test_an_expired_list_gives_no_force(level, move):
    positions, box = np.array([[1, 1, 1], [2.201, 1, 1]]), np.eye(3) * 5
    schedule, rows = build(positions, box, 0.6 if level else 0.2)
    if level:
        schedule = schedule.pruned(rows, 0.2)
    rows = schedule.pack(f32(positions + np.array([[move, 0, 0], [-move, 0, 0]])), mx.ones(2))
    forces, energies, used = soft_sums(schedule, rows, np.ones((2, 2)))
    assert (used[level] <= 1) == np.isfinite(forces).all() == (move < 0.1)
    assert np.isfinite(energies).all() == (move < 0.1)


def test_a_shrunken_box_uses_up_the_skin():
    positions, box = np.random.default_rng(0).random((50, 3)) * 4, np.eye(3) * 4
    schedule, _ = build(positions, box, 0.2)
    for scale, valid in (0.84, True), (0.83, False):
        shrunk = schedule.in_box(f32(box * scale))
        rows = shrunk.pack(f32(positions * scale), mx.ones(50))
        assert (soft_sums(shrunk, rows, np.ones((50, 2)))[2].max() <= 1) == valid


def test_a_plan_used_for_a_much_smaller_box_gives_no_force():
    positions, box = np.random.default_rng(0).random((500, 3)) * 4, np.eye(3) * 4
    builder = ScheduleBuilder(500, box, 1.0, 0.1).with_room_for(100_000)
    assert builder.covers(box * 0.98)
    assert not builder.covers(box * 0.8)
    schedule, rows = builder.build(f32(positions * 0.8), mx.ones(500), f32(box * 0.8))
    assert np.isnan(soft_sums(schedule, rows, np.ones((500, 2)))[0]).all()


def test_an_overflowed_schedule_gives_no_force_and_says_what_it_needs():
    droplet, box = np.random.default_rng(0).random((400, 3)), np.eye(3) * 30
    builder = ScheduleBuilder(400, box, 1.0, 0.1)
    schedule, rows = builder.build(f32(droplet), mx.ones(400), f32(box))
    assert schedule.needed.item() > builder.capacity
    for overflowed in schedule, schedule.pruned(rows, 0.05):
        assert np.isnan(soft_sums(overflowed, rows, np.ones((400, 2)))[0]).all()
    grown = builder.with_room_for(schedule.needed.item())
    assert_complete(grown.build(f32(droplet), mx.ones(400), f32(box))[0], droplet, box, 1.1)


@pytest.mark.parametrize("lost", [np.nan, np.inf, 1e30])
def test_lost_atoms_neither_hang_nor_pass(lost):
    positions, box = np.random.default_rng(0).random((3000, 3)) * 3.1, np.eye(3) * 3.1
    positions[5:] = lost
    schedule, rows = build(positions, box, 0.1)
    assert soft_sums(schedule, rows, np.ones((3000, 2)))[2].max() > 1
