"""Molecules to constrain, and the float64 answers for them."""

import itertools
from typing import NamedTuple

import mlx.core as mx
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import spsolve
from scipy.spatial.transform import Rotation

from mlx_constraints import Constraints

TETRAHEDRON = np.array([[0, 0, 0], [1, 1, 1], [1, -1, -1], [-1, 1, -1], [-1, -1, 1]]) / 3**0.5
TRICLINIC = np.array([[3.1, 0, 0], [1.2, 2.9, 0], [-1.3, 1.1, 2.7]])


class Case(NamedTuple):
    positions: np.ndarray
    pairs: np.ndarray
    masses: np.ndarray

    @property
    def lengths(self):
        return np.linalg.norm(self.across(self.positions), axis=1)

    def across(self, x):
        return x[self.pairs[:, 1]] - x[self.pairs[:, 0]]

    def constraints(self, **options):
        return Constraints(self.pairs, self.lengths, self.masses, **options)

    def bond_error(self, x):
        lengths = np.linalg.norm(self.across(np.array(x, np.float64)), axis=1)
        return np.abs(lengths / self.lengths - 1).max(initial=0)

    def thermal(self, seed=0):
        """Velocities at 300 K, in nm/ps."""
        spread = np.sqrt(2.5 / np.where(self.masses > 0, self.masses, np.inf))
        return np.random.default_rng(seed).normal(size=self.positions.shape) * spread[:, None]

    def exact_displacement(self, displacement, reference=None):
        reference = self.positions if reference is None else reference
        for _ in range(12):
            bonds = self.across(reference + displacement)
            wanted = (self.lengths**2 - (bonds**2).sum(axis=1)) / 2
            displacement = displacement + self._response(reference, bonds, wanted)
        assert self.bond_error(reference + displacement) < 1e-11
        return displacement

    def exact_velocities(self, velocities):
        bonds = self.across(self.positions)
        wanted = -(bonds * self.across(velocities)).sum(axis=1)
        return velocities + self._response(self.positions, bonds, wanted)

    def _response(self, reference, along, wanted):
        weights = np.repeat(1 / np.where(self.masses > 0, self.masses, np.inf), 3)
        moves = sparse.diags_array(weights) @ self._gradient(self.across(reference)).T
        return (moves @ spsolve((self._gradient(along) @ moves).tocsc(), wanted)).reshape(-1, 3)

    def _gradient(self, bonds):
        columns = 3 * self.pairs[:, :, None] + np.arange(3)
        rows = np.repeat(np.arange(len(bonds)), 6)
        entries = np.stack([-bonds, bonds], axis=1).ravel(), (rows, columns.ravel())
        return sparse.csr_array(entries, shape=(len(bonds), self.positions.size))


def case(positions, pairs, masses):
    pairs = np.array(pairs, int).reshape(-1, 2)
    return Case(np.array(positions, float), pairs, np.array(masses, float))


def water(masses=(16, 1, 1)):
    positions = [[0, 0, 0], [0.0757, 0.0586, 0], [-0.0757, 0.0586, 0]]
    return case(positions, [(0, 1), (0, 2), (1, 2)], masses)


def star(size, centre=12):
    pairs = [(0, k) for k in range(1, size)]
    return case(0.109 * TETRAHEDRON[:size], pairs, [centre, 1, 2, 1, 3][:size])


def clique(size, bonds=None):
    """Methyl or methane with its angles held too. Past nine bonds, some are redundant."""
    pairs = list(itertools.combinations(range(size), 2))[:bonds]
    return case(0.109 * TETRAHEDRON[:size], pairs, [12, 1, 1, 1, 1][:size])


def ring(size=6):
    turns = 2 * np.pi * np.arange(size) / size
    positions = 0.022 * size * np.column_stack([np.cos(turns), np.sin(turns), 0 * turns])
    positions[::2, 2] = 0.07
    return case(positions, [(k, (k + 1) % size) for k in range(size)], [12] * size)


def alkane(carbons):
    """A zigzag with two hydrogens on each carbon, and every bond held."""
    k = np.arange(carbons)
    side = np.where(k % 2, 1, -1)
    spine = np.column_stack([0.125 * k, 0.044 * side, 0 * k])
    arms = [np.column_stack([0 * k, 0.063 * side, 0 * k + z]) for z in (-0.089, 0.089)]
    pairs = [(k[:-1], k[1:]), (k, k + carbons), (k, k + 2 * carbons)]
    positions = np.vstack([spine, spine + arms[0], spine + arms[1]])
    return case(positions, np.hstack(pairs).T, np.repeat([12, 1, 1], carbons))


def network(side):
    """A crumpled cubic lattice with half its bonds: rings at every scale, in three dimensions."""
    rng = np.random.default_rng(0)
    index = np.arange(side**3).reshape(side, side, side)
    pairs = np.vstack(
        [np.column_stack([np.delete(index, e, a).ravel() for e in (-1, 0)]) for a in range(3)]
    )
    positions = 0.15 * np.argwhere(index >= 0) + rng.uniform(-0.04, 0.04, (side**3, 3))
    return case(positions, pairs[rng.random(len(pairs)) < 0.5], [12] * side**3)


def mixture(molecules, seed=0, shuffle=True):
    """Each molecule turned and placed at random, with atoms and pairs in any order."""
    rng = np.random.default_rng(seed)
    turns = Rotation.from_quat(rng.normal(size=(len(molecules), 4))).as_matrix()
    starts = np.cumsum([0] + [len(m.masses) for m in molecules])
    positions = np.vstack(
        [
            m.positions @ turn + rng.uniform(0, 1, 3)
            for m, turn in zip(molecules, turns, strict=True)
        ]
    )
    pairs = np.vstack([m.pairs + start for m, start in zip(molecules, starts, strict=False)])
    masses = np.concatenate([m.masses for m in molecules])
    if not shuffle:
        return Case(positions, pairs, masses)
    order = rng.permutation(len(masses))
    pairs = rng.permuted(rng.permutation(np.argsort(order)[pairs]), axis=1)
    return Case(positions[order], pairs, masses[order])


def everything(copies=3, seed=0):
    clusters = [water(), water((16, 2, 2)), water((16, 1, 2)), *map(star, range(1, 6))]
    return mixture([*clusters, clique(4), clique(4, 5), ring(), alkane(8)] * copies, seed)


def float32(array):
    return mx.array(np.asarray(array, np.float32))


def split(positions):
    """A reference and its correction."""
    return float32(positions), float32(positions - positions.astype(np.float32))


def solved(call, positions, vectors, box=None):
    """The result of a lazy call in float64, and the largest status."""
    box = None if box is None else float32(box)
    result, status = call(*split(positions), float32(vectors), box)
    return np.array(result).astype(np.float64), status.max().item()
