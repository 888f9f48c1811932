"""Each library can be replaced by anything that meets its protocol."""

import dataclasses

import mlx.core as mx
import numpy as np
import pytest

import mlx_md
import mlx_neighbor
import mlx_pme
from simulations import constraint_error, start, water


def assert_same_run(libraries, made=None, steps=6):
    ours, theirs = (start(made or water(), libraries=x) for x in (mlx_md.Libraries(), libraries))
    assert theirs.potential_energy() == pytest.approx(ours.potential_energy(), abs=0.2)
    ours.run(steps)
    theirs.run(steps)
    np.testing.assert_allclose(theirs.positions, ours.positions, atol=1e-5)
    assert constraint_error(theirs) < 2e-5


def test_plain_ewald_in_place_of_the_mesh():
    system, *state = water()
    fine = dataclasses.replace(system.nonbonded, alpha=3.0, grid=(48, 48, 48))
    ewald = mlx_md.Libraries(long_range=lambda system, box: mlx_pme.Ewald(3.0, 8, 0.9))
    with mx.stream(mx.cpu):  # where MLX need not compile the many operations of this sum
        assert_same_run(ewald, (dataclasses.replace(system, nonbonded=fine), *state))


class Relaxation:
    """Corrects all bonds at once by half of their error, many times."""

    def __init__(self, system):
        self.count = len(system.constraint_pairs)
        self.i, self.j = mx.array(system.constraint_pairs.T)
        self.lengths = mx.array(system.constraint_lengths[:, None])
        self.weights = mx.array(1 / system.masses[:, None])

    def solve(self, reference, correction, displacement, box):
        def error(bond, change):
            return (((bond + change) ** 2).sum(1, keepdims=True) - self.lengths**2) / 2

        return self._relax(reference, correction, displacement, error)

    def solve_velocities(self, positions, correction, velocities, box):
        return self._relax(
            positions, correction, velocities, lambda b, v: (b * v).sum(1, keepdims=True)
        )

    def _relax(self, positions, correction, x, error):
        i, j, w, xyz = self.i, self.j, self.weights, mx.array([1.0, 1, 1, 0])
        bond = xyz * ((positions[j] - positions[i]) + (correction[j] - correction[i]))
        for _ in range(60):
            push = 0.9 * bond * error(bond, xyz * (x[j] - x[i])) / (self.lengths**2 * (w[i] + w[j]))
            x = x.at[i].add(w[i] * push).at[j].add(-w[j] * push)
        return x, mx.zeros(1, mx.int32)


def test_another_constraint_solver():
    with mx.stream(mx.cpu):
        assert_same_run(mlx_md.Libraries(constraints=Relaxation))


class EveryPair:
    """Writes the documented layout by brute force, with atoms in their own order, on the host."""

    capacity = 2**30

    def __init__(self, atoms, box, cutoff, skin, exclusions):
        self.cutoff, self.reach = cutoff, cutoff + skin
        self.excluded = np.zeros((atoms, atoms), bool)
        self.excluded[tuple(exclusions.pairs.T)] = True

    def covers(self, box):
        return True

    def with_room_for(self, needed):
        return self

    def build(self, positions, weights, box, corrections):
        cell, atoms = np.array(box, np.float64), len(positions)
        slots = -(-atoms // 32) * 32 + 32
        x = np.array(positions, np.float64)[:, :3] + np.array(corrections)[:, :3]
        wraps = -np.floor(x @ np.linalg.inv(cell))
        x += wraps @ cell
        images = np.indices((3, 3, 3)).reshape(3, -1).T - 1
        blocks, entries = np.zeros((slots // 8, 4), np.int32), []
        for block in range(-(-atoms // 8)):
            left = np.arange(8 * block, min(8 * block + 8, atoms))
            d = x[:, None, None] + (images @ cell)[:, None] - x[left]  # right, image, left
            distances = np.linalg.norm(d, axis=3)
            nearest = distances == distances.min(axis=1, keepdims=True)
            meets = (np.arange(atoms)[:, None, None] > left) & ~(
                self.excluded[left].T[:, None] & nearest
            )
            j, k = np.nonzero((meets & (distances < self.reach + 1e-4)).any(axis=2))
            masks = 255 - meets[j, k] @ (1 << np.arange(len(left)))
            blocks[block, :3] = len(entries), len(j), len(j)
            entries += [*masks, *(j | (images[k] + 1) @ [1, 4, 16] << 24)]
        blocks[:, 3] = len(entries)

        def per_slot(values, padding):
            return mx.array(np.vstack([values, [padding] * (slots - atoms)]).astype(np.float32))

        places = per_slot(np.c_[np.zeros(atoms), wraps], [0] * 4) + mx.arange(slots)[:, None] * (
            mx.arange(4) == 0
        )
        reference = per_slot(np.c_[x @ np.linalg.inv(cell), np.zeros(atoms)], [0, 0, 0, -1])
        made_for = [*cell.ravel(), self.reach, (self.reach - self.cutoff) / 2 + 1e-5]
        header = mx.array(np.array([*cell.ravel(), self.cutoff, *made_for, *made_for], np.float32))
        lists = mlx_neighbor.BlockList(
            mx.array(blocks), mx.array(np.array(entries + [0] * 64, np.int32)), reference
        )
        in_slots = mx.where(mx.arange(slots) < atoms, mx.arange(slots), -1)
        schedule = mlx_neighbor.Schedule(in_slots, places, header, lists, lists)
        return schedule, schedule.pack(positions, weights, corrections)


def test_another_neighbor_search():
    with mx.stream(mx.cpu):
        assert_same_run(mlx_md.Libraries(neighbors=EveryPair))
