"""Schedules in open space, and in a box that is nearly empty."""

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from brute_force import CELLS
from mlx_neighbor import Region, ScheduleBuilder, find_pairs, occupied_region
from schedule_cases import f32


def droplet(random, atoms, radius):
    directions = random.normal(size=(atoms, 3))
    lengths = radius * random.random((atoms, 1)) ** (1 / 3)
    return directions / np.linalg.norm(directions, axis=1, keepdims=True) * lengths


def keys(i, j):
    return np.sort(np.minimum(i, j).astype(np.int64) << 32 | np.maximum(i, j))


@settings(max_examples=25)
@given(st.integers(0, 999), st.sampled_from([None, "octahedron", "dodecahedron", "cube"]))
def test_no_pair_is_lost_wherever_the_region_is(seed, cell):
    random = np.random.default_rng(seed)
    box = None if cell is None else 24 * CELLS[cell]
    centers = random.uniform(-20, 20, (4, 3)) * random.integers(2, size=(4, 3))
    positions = np.concatenate([c + droplet(random, 60, random.uniform(1, 3)) for c in centers])
    positions = np.rint(positions * 64) / 64
    region = occupied_region(positions[: 60 * random.integers(1, 4)], box, 1.0)
    builder = ScheduleBuilder(240, box, 1.0001, 0, region=region).with_room_for(30_000)
    on_device = None if box is None else f32(box)
    i, j, shifts = builder.build(f32(positions), mx.ones(240), on_device)[0].listed_pairs()
    d = positions[j] - positions[i] + (0 if box is None else shifts @ box)
    near = np.linalg.norm(d, axis=1) < 0.999
    pairs = find_pairs(positions, 0.999, box, half=True)
    assert np.array_equal(keys(i[near], j[near]), keys(np.array(pairs.i), np.array(pairs.j)))


@pytest.mark.parametrize("box", [None, 1e4 * np.eye(3)], ids=["open", "huge"])
def test_a_region_is_that_of_the_droplet_and_not_of_its_vapour(box):
    random = np.random.default_rng(0)
    positions = np.concatenate([droplet(random, 3000, 2), random.uniform(-4e3, 4e3, (1000, 3))])
    region = occupied_region(positions, box, 1.0)
    assert np.all(np.array(region.size) * (1 if box is None else 1e4) < 9)
    assert 30 < region.density < 120
    assert occupied_region(positions + 0.3, box, 1.0, region) is region
    assert occupied_region(positions + 3, box, 1.0, region) != region


def test_a_full_box_needs_no_region_and_open_space_does():
    positions = np.random.default_rng(0).random((500, 3)) * 5
    assert occupied_region(positions, 5 * np.eye(3), 1.0) is None
    with pytest.raises(ValueError, match="needs a region"):
        ScheduleBuilder(500, None, 1.0, 0.1)
    builder = ScheduleBuilder(500, None, 1.0, 0.1, region=Region((0, 0, 0), (5, 5, 5), 4.0))
    with pytest.raises(ValueError, match="if, and only if"):
        builder.build(f32(positions), mx.ones(500), mx.eye(3))
