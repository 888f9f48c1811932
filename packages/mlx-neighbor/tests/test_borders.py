"""Atoms where a decision changes: on faces, edges and corners, between cells, at the cutoff.

Compilers round differently, so a decision that is taken twice may come out both ways there.
"""

import os

import mlx.core as mx
import numpy as np
import pytest

import mlx_neighbor
from awkward_cells import BAND, assert_same, reference, rows, unmasked
from brute_force import CELLS, codes, least_width
from mlx_neighbor import NeighborList, ScheduleBuilder, _simt, find_nearest, find_pairs
from mlx_neighbor._builder import _Space
from schedule_cases import SOFT, SOFT_SOURCE, assert_complete, build, f32, soft_reference, soft_sums

SKEWED = {
    "octahedron": CELLS["octahedron"],
    "obtuse octahedron": np.array([[3, 0, 0], [-1, 8**0.5, 0], [-1, -(2**0.5), 6**0.5]]) / 3,
    "dodecahedron": CELLS["dodecahedron"],
    "hexagonal dodecahedron": np.array([[6, 0, 0], [3, 27**0.5, 0], [3, 3**0.5, 24**0.5]]) / 6,
}
skewed_cells = pytest.mark.parametrize("shape", SKEWED)


def single(values):
    return np.asarray(values, np.float32).astype(np.float64)


def on_borders(shape, width, seed, atoms=300, boxes_away=1):
    """Each fraction is random, on a face, or between two of the schedule's cells."""
    rng = np.random.default_rng(seed)
    box = single(SKEWED[shape] * width / least_width(SKEWED[shape]))
    counts = np.array(ScheduleBuilder(atoms, box, 1.0, 0.1).grid)
    size = atoms, 3
    choices = rng.random(size), np.zeros(size), rng.integers(counts, size=size) / counts
    fractions = np.choose(rng.integers(3, size=size), choices)
    return single((fractions + rng.integers(-boxes_away, boxes_away + 1, size)) @ box), box


def at_one_distance(distance, box, seed, pairs=400):
    """Atoms 2 k and 2 k + 1 are `distance` apart, to within a few roundings."""
    rng = np.random.default_rng(seed)
    first, directions = rng.random((pairs, 3)) @ box, rng.normal(size=(pairs, 3))
    directions *= distance / np.linalg.norm(directions, axis=1, keepdims=True)
    return single(np.stack([first, first + directions], axis=1).reshape(-1, 3))


@skewed_cells
@pytest.mark.parametrize("boxes_away", [0, 1, 50])
def test_a_schedule_holds_the_pairs_of_atoms_on_borders(shape, boxes_away):
    for seed, width in enumerate([2.3, 3.72, 5.1]):
        positions, box = on_borders(shape, width, seed, boxes_away=boxes_away)
        schedule, packed = build(positions, box, 0.1)
        assert_complete(schedule, positions, box, 1.1 - BAND * (1 + boxes_away))
        assert np.array_equal(packed, schedule.pack(f32(positions), mx.ones(300)))
        assert soft_sums(schedule, packed, np.zeros((300, 2)))[2].max() < 1e-3


@skewed_cells
def test_every_search_holds_the_pairs_of_atoms_on_borders(shape):
    for seed, width in enumerate([2.0, 3.0, 3.72]):
        positions, box = on_borders(shape, width, seed)
        wanted = reference(positions, 1 + BAND, box, True)
        neighbors = NeighborList(1.0, 0.0).build(positions, box)
        for method in "cells", "dense":
            assert_same(find_pairs(positions, 1.0, box, method=method), wanted)
        for view in neighbors.padded, neighbors.tiles, find_nearest(positions, 300, 1.0, box):
            assert_same(unmasked(view), wanted)
        forces = soft_reference(positions, box, np.ones(300), np.zeros((300, 2)))[0]
        np.testing.assert_allclose(neighbors.evaluate(SOFT).forces, forces, atol=5e-4)


@skewed_cells
def test_corrections_count_in_the_choice_of_an_image(shape):
    positions, box = on_borders(shape, 3.0, 0)
    coarse = np.rint(positions * 4) / 4
    builder = ScheduleBuilder(300, box, 1.0, 0.1).with_room_for(30_000)
    schedule, packed = builder.build(f32(coarse), mx.ones(300), f32(box), f32(positions - coarse))
    assert soft_sums(schedule, packed, np.zeros((300, 2)))[2].max() < 1e-3
    assert_complete(schedule, positions, box, 1.1 - BAND)


@skewed_cells
def test_every_representation_excludes_the_nearest_image(shape):
    """Beyond half the least width, that is not the image that rounding the fractions gives."""
    rng = np.random.default_rng(0)
    box = single(SKEWED[shape] * 1.2 / least_width(SKEWED[shape]))
    positions, exclusions = single(rng.random((30, 3)) @ box), np.transpose(np.triu_indices(30, 1))
    assert_complete(build(positions, box, 0.1, exclusions)[0], positions, box, 1.1, exclusions)
    neighbors = NeighborList(1.0, 0.1, exclusions).build(positions, box)
    forces = soft_reference(positions, box, np.ones(30), np.zeros((30, 2)), exclusions)[0]
    np.testing.assert_allclose(neighbors.evaluate(SOFT).forces, forces, atol=1e-4)


@skewed_cells
def test_of_two_equally_near_images_exactly_one_is_excluded(shape):
    box = single(SKEWED[shape] * 1.2 / least_width(SKEWED[shape]))
    positions = single(np.indices((4, 4, 2)).reshape(3, -1).T / [4, 4, 2] @ box)
    exclusions = np.transpose(np.triu_indices(32, 1))
    listed = [build(positions, box, 0.1, e)[0].listed_pairs() for e in (None, exclusions)]
    i, j, _ = (column[~np.isin(codes(*listed[0]), codes(*listed[1]))] for column in listed[0])
    removed = sorted(zip(np.minimum(i, j), np.maximum(i, j), strict=True))
    assert removed == list(map(tuple, exclusions))

    neighbors = NeighborList(1.0, 0.1, exclusions).build(positions, box)
    assert sorted(rows(*unmasked(neighbors.tiles))) == sorted(rows(*unmasked(neighbors.padded)))


@skewed_cells
def test_a_pair_at_the_cutoff_goes_one_way_in_every_list(shape):
    box = SKEWED[shape] * 6
    positions = at_one_distance(1.0, box, 0)
    full = rows(*find_pairs(positions, 1.0, box), half=True)
    half = rows(*find_pairs(positions, 1.0, box, half=True), half=True)
    assert sorted(full) == sorted(2 * half)
    assert 50 < sum(i % 2 == 0 and j == i + 1 for i, j, *_ in half) < 350
    neighbors = NeighborList(1.0, 0.0, half=True).build(positions, box)
    for view in neighbors.padded, neighbors.tiles:
        assert sorted(rows(*unmasked(view), half=True)) == sorted(half)


def test_every_variant_of_a_pair_kernel_takes_the_same_pairs_at_the_cutoff():
    """The spring of SOFT does not vanish at the cutoff, so one pair changes a force by two."""
    box = single(SKEWED["octahedron"] * 6)
    schedule, packed = build(at_one_distance(1.0, box, 0), box, 0.1)
    parameters = schedule.to_slots(f32(np.tile([0.5, 1], (800, 1))))
    forces = [
        kernel(schedule, packed, parameters, energy=energy).forces
        for kernel in (SOFT, mlx_neighbor.PairKernel(SOFT_SOURCE, compact=False))
        for energy in (False, True)
    ]
    assert np.ptp(forces, axis=0).max() < 1e-3


@pytest.mark.skipif(_simt.backend() != "host", reason="sets the options of the CPU's compiler")
def test_the_passes_of_a_search_agree_however_each_is_compiled(monkeypatch):
    """One counts what the other writes. Here only the first may fuse multiplies and adds."""
    monkeypatch.setattr(mlx_neighbor._builder, "MODE_CACHE_BYTES", 0)
    box = single(SKEWED["octahedron"] * 14)
    reach = 1.1 + 2e-6 * np.linalg.norm(box)
    cases = [at_one_distance(reach * (1 + 1e-6 * k), box, k, 1500) for k in range(12)]
    fused = [build(positions, box, 0.1)[0].listed_pairs() for positions in cases]

    write_entries = mlx_neighbor._builder._search_kernels(0, _Space(False, False))[2]
    with monkeypatch.context() as patch:
        patch.setenv("CXXFLAGS", os.environ.get("CXXFLAGS", "") + " -ffp-contract=off")
        patch.setattr(_simt.host, "_compiler", _simt.host._compiler.__wrapped__)
        patch.setattr(write_entries, "_launchers", {})
        for positions, wanted in zip(cases, fused, strict=True):
            found = build(positions, box, 0.1)[0].listed_pairs()
            assert np.array_equal(np.column_stack(found), np.column_stack(wanted))


@pytest.mark.parametrize("lost", [np.nan, 1e30])
def test_a_lost_atom_has_no_force_even_if_it_comes_back(lost):
    positions, box = np.random.default_rng(0).random((40, 3)) * 3.1, np.eye(3) * 3.1
    for atom in range(40):
        given = positions.copy()
        given[atom] = lost
        schedule, packed = build(given, box, 0.1)
        for at in packed, schedule.pack(f32(positions), mx.ones(40)):
            assert np.isnan(soft_sums(schedule, at, np.ones((40, 2)))[0][atom]).all()
