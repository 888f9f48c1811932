"""Molecules that belong together stay together, and those that do not are not moved."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlx_md
from mlx_md.forces.restraints.reference import carried
from mlx_md.system import MixedLennardJones, Nonbonded, find_molecules
from mlx_md.terms import Angles, Bonds

CUBE = 4.0 * np.eye(3)
DODECAHEDRON = 4.5 * np.array([[1, 0, 0], [0, 1, 0], [0.5, 0.5, 0.5**0.5]])
BOXES = st.sampled_from([CUBE, DODECAHEDRON])
PLACES = st.tuples(*[st.floats(-0.2, 0.2)] * 3)


def ideal(masses, bonds, box=CUBE, **tables):
    """Atoms that interact only by `bonds`: rows of two atoms, a length and a force constant."""
    nothing, rows = np.zeros(len(masses)), np.reshape(bonds, (-1, 4))
    terms = Bonds(rows[:, :2], rows[:, 2], rows[:, 3])
    pairs = Nonbonded(nothing, MixedLennardJones(nothing, nothing), [], 0.9, alpha=3, grid=(8,) * 3)
    molecules = find_molecules(len(masses), [terms.atoms, *(t.atoms for t in tables.values())])
    return mlx_md.System(masses, box, pairs, [], [], molecules, False, bonds=terms, **tables)


def rods(lengths, box):
    """Straight chains of carbon along y, and the positions of each from its own start."""
    ends = np.cumsum(lengths)
    bonds = [(k, k + 1, 0.15, 2e5) for k in range(ends[-1] - 1) if k + 1 not in ends]
    along = np.concatenate([0.15 * np.arange(n) for n in lengths])
    return ideal(np.full(ends[-1], 12.0), bonds, box), along[:, None] * np.array([0, 1.0, 0])


def at_rest(system, positions, **options):
    return mlx_md.Simulation(system, mlx_md.Verlet(0.001), positions, **options)


@settings(max_examples=15)
@given(BOXES, PLACES, st.integers(0, 99))
def test_a_complex_is_wrapped_as_one(box, place, seed):
    """A chain, a second beside it, a ligand that touches only the second, and an ion on that."""
    system, positions = rods([9, 9, 3, 1, 2], box)
    starts = np.array([[0, 0, 0], [0.4, 0, 0], [0.4, 0.3, 0.45], [0.4, 0.3, 0.75], [2, 2, 1.5]])
    together = positions + starts[system.molecules] + place
    images = np.random.default_rng(seed).integers(-2, 3, (5, 3))
    wrapped = at_rest(system, together + images[system.molecules] @ box).wrapped_positions
    np.testing.assert_allclose(wrapped[:22] - wrapped[0], together[:22] - together[0], atol=1e-5)
    for middle in 4, 22:  # of the first chain, and of a molecule that touches nothing
        fractions = wrapped[middle] @ np.linalg.inv(box)
        assert np.abs(fractions - 0.5).max() < 0.5 + 0.05 * (middle == 22) + 1e-6


def test_a_liquid_stays_in_its_box():
    system, positions = rods([2] * 512, CUBE)
    positions += 0.5 * np.indices((8, 8, 8)).reshape(3, -1).T.repeat(2, axis=0) - 1.1
    wrapped = at_rest(system, positions).wrapped_positions
    assert np.abs(wrapped - 2).max() < 2.15


@settings(max_examples=15)
@given(BOXES, PLACES, st.sampled_from([(0.8, 0.8, 0.8), (1.1, 1.1, 0.9)]), st.integers(0, 99))
def test_restrained_molecules_keep_their_distances_in_another_box(box, place, scales, seed):
    system, positions = rods([5, 2, 1, 2], box)
    starts = np.array([[-0.4, 0, 0], [0.5, 0.2, 0], [0, 0, 0.8], [2, 2, 1.5]])
    together = positions + starts[system.molecules] + place
    images = np.random.default_rng(seed).integers(-2, 3, (4, 3))[system.molecules]
    given_positions, new_box = together + images @ box, box * scales
    simulation = at_rest(system, given_positions, restraints=mlx_md.Restraints(range(8)))
    assert simulation.energy_terms()["restraints"] < 1e-5

    (moved,) = carried(system, [mlx_md.Restraints(range(8))], given_positions, box, new_box)
    np.testing.assert_allclose(moved[:8] - moved[0], together[:8] - together[0], atol=1e-9)
    simulation.set_positions(moved, new_box)
    assert simulation.energy_terms()["restraints"] < 1e-5


def test_restrained_atoms_keep_their_distance_under_a_barostat():
    system = ideal(np.full(40, 40.0), [])
    positions = 4 * np.random.default_rng(0).random((40, 3))
    positions[:2] = [3.6, 1, 1], [0.5, 1, 1]  # 0.9 nm apart, through a face
    simulation = mlx_md.Simulation(
        system,
        mlx_md.Langevin(0.005, 100, 20),
        positions,
        seed=1,
        barostat=mlx_md.MonteCarloBarostat(30, every=1),
        restraints=mlx_md.Restraints([0, 1], 10_000),
    )
    simulation.run(800)
    edge, (first, second) = simulation.box[0, 0], simulation.positions[:2, 0]
    assert edge < 3.1
    assert (second - first) % edge == pytest.approx(0.9, abs=0.05)


@pytest.mark.parametrize(("length", "k"), [(2.4, 5000), (1.6, 5000), (0.0, 100), (0.3, 1000)])
def test_a_long_spring_is_not_taken_for_a_cut_bond(length, k):
    system = ideal([12.0] * 4, [(0, 1, 0.15, 2e5), (2, 3, 0.15, 2e5), (1, 2, length, k)])
    positions = np.array([[0.1, 1, 1], [0.25, 1, 1], [2.65, 1, 1], [2.8, 1, 1]])
    simulation = at_rest(system, positions)
    np.testing.assert_allclose(simulation.positions, positions, atol=1e-6)
    assert simulation.potential_energy() == pytest.approx(k / 2 * (2.4 - length) ** 2, abs=1e-2)


def test_nor_is_the_leg_of_a_restrained_angle():
    system = ideal([12.0] * 3, [(0, 1, 0.15, 2e5)], angles=Angles([[0, 1, 2]], [np.pi], [100]))
    positions = np.array([[0.1, 1, 1], [0.25, 1, 1], [2.65, 1, 1]])
    assert at_rest(system, positions).potential_energy() == pytest.approx(0, abs=1e-3)


def test_a_coarse_grained_chain_that_the_box_has_cut_is_made_whole():
    system = ideal([72.0] * 12, [(k, k + 1, 0.47, 1250) for k in range(11)])
    whole = 0.5 * np.arange(12)[:, None] * np.array([1.0, 0, 0]) + 1
    np.testing.assert_allclose(at_rest(system, whole % 4).positions, whole, atol=1e-6)
    stiff = dataclasses.replace(system, bonds=Bonds(system.bonds.atoms, [0.15] * 11, [2e5] * 11))
    np.testing.assert_allclose(at_rest(stiff, whole % 4).positions, whole, atol=1e-6)
