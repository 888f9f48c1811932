"""The lifecycle, and each representation within it."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_neighbor
from awkward_cells import BAND, assert_same, awkward_system, reference, rows, unmasked
from brute_force import CELLS, random_cell
from mlx_neighbor import NeighborList, find_pairs

WIDE = 1 + BAND
VIEWS = ["padded", "tiles"]
# E = w w (a + a) (1 - r^2)^2. The self-check has compiled it already.
SOFT = mlx_neighbor._check._SOFT


def soft_energy(positions, box, view):
    return (mx.maximum(1 - view.distances(positions, box) ** 2, 0) ** 2).sum()


def soft_reference(positions, box, pairs, weights=None, parameters=None):
    """Energy, forces and virial in float64, from a half list."""
    table = np.array(list(pairs), int).reshape(-1, 5)
    i, j = table[:, :2].T
    d = positions[j] - positions[i] + table[:, 2:] @ box
    gap = 1 - (d * d).sum(axis=1)
    strength = 1
    if weights is not None:
        strength = weights[i] * weights[j] * (parameters[i, 0] + parameters[j, 0])
    forces = np.zeros_like(positions)
    np.add.at(forces, j, (4 * strength * gap)[:, None] * d)
    np.add.at(forces, i, (-4 * strength * gap)[:, None] * d)
    return (strength * gap**2).sum(), forces, (4 * strength * gap * (1 - gap)).sum()


def assert_evaluates(neighbors, positions, box, pairs):
    rng = np.random.default_rng(0)
    weights, parameters = rng.normal(size=len(positions)), rng.random((len(positions), 2))
    result = neighbors.evaluate(SOFT, weights, mx.array(parameters))
    energy, forces, virial = soft_reference(positions, box, pairs, weights, parameters)
    np.testing.assert_allclose(result.forces, forces, atol=5e-4)
    found = result.energy.item(), result.virial.item()
    np.testing.assert_allclose(found, (energy, virial), rtol=1e-5, atol=2e-3)


@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("half", [False, True])
def test_a_view_holds_exactly_cutoff_plus_skin(view, half):
    for seed in range(30):
        positions, box, periodic = awkward_system(seed)
        moves = np.random.default_rng(seed).integers(-3, 4, positions.shape) * periodic
        positions = positions + moves @ box
        neighbors = NeighborList(0.8, 0.2, half=half, periodic=periodic).build(positions, box)
        listed, wanted = getattr(neighbors, view), reference(positions, WIDE, box, periodic, half)
        assert_same(unmasked(listed), wanted, half=half)
        distances, mask = np.array(listed.distances(positions, box)), np.array(listed.mask)
        expected = [wanted[row] for row in rows(*unmasked(listed), half)]
        np.testing.assert_allclose(distances[mask], expected, atol=1e-6)
        assert (distances[~mask] == 2).all()


@pytest.mark.parametrize("view", VIEWS)
def test_a_view_of_a_batch_with_exclusions_and_unreduced_cells(view):
    parts, boxes, _ = zip(*map(awkward_system, range(6)), strict=True)
    positions, batch = np.concatenate(parts), np.repeat(range(6), [len(p) for p in parts])
    boxes = np.array([[1, 0, 0], [40, 1, 0], [-7, 3, 1]]) @ np.array(boxes)
    exclusions = np.arange(len(batch) // 2 * 2).reshape(-1, 2)
    listed = getattr(NeighborList(1, 0, exclusions, batch=batch).build(positions, boxes), view)
    pairs = find_pairs(positions, 1.0, boxes, exclusions=exclusions, batch=batch)
    assert sorted(rows(*unmasked(listed))) == sorted(rows(*pairs))
    assert np.array(listed.distances(positions, boxes, batch))[np.array(listed.mask)].max() < WIDE


def test_the_tiles_of_a_liquid_are_well_filled():
    positions = np.random.default_rng(0).random((2700, 3)) * 3
    tiles = NeighborList(0.9, 0.1, half=True).build(positions, [3, 3, 3]).tiles
    filled = np.array(tiles.mask).sum(axis=(1, 2))
    assert filled[filled > 0].mean() > 8


@pytest.mark.parametrize("atoms", [0, 1])
def test_lists_without_pairs(atoms):
    positions = mx.zeros((atoms, 3))
    neighbors = NeighborList(1.0).build(positions)
    assert not neighbors.update(positions)
    assert len(neighbors.pairs.i) == 0
    for view in neighbors.padded, neighbors.tiles:
        assert soft_energy(positions, None, view).item() == 0
    assert neighbors.evaluate(SOFT).energy.item() == 0


@pytest.mark.parametrize("view", VIEWS)
def test_a_compiled_function_follows_rebuilds_and_growth(view):
    """A gas with no pairs is squeezed to a droplet."""
    gas = np.stack(np.meshgrid(*[np.arange(5) * 2.0] * 3), -1).reshape(-1, 3)
    gas += np.random.default_rng(0).uniform(-0.2, 0.2, gas.shape)
    box, neighbors, shapes = np.eye(3) * 10, NeighborList(1.0, 0.2, half=True), []
    compiled = mx.compile(mx.value_and_grad(soft_energy))
    for scale in 1, 0.5, 0.499, 0.2, 0.21, 0.5:
        positions = gas * scale
        assert neighbors.update(positions, box) == (scale != 0.499)
        listed = getattr(neighbors, view)
        energy, gradient = compiled(mx.array(positions), mx.array(box), listed)
        expected = soft_reference(positions, box, reference(positions, 1.0, box, True, True))
        assert energy.item() == pytest.approx(expected[0], rel=1e-5, abs=1e-6)
        np.testing.assert_allclose(-gradient, expected[1], atol=1e-4)
        shapes.append(len(listed.mask))
    assert shapes[0] < shapes[1] == shapes[2] < shapes[3] == shapes[4] == shapes[5]
    assert neighbors.generation == 5


@pytest.mark.parametrize("view", ["pairs", *VIEWS])
def test_first_and_second_derivatives(view):
    """E = 1 / r for one pair across the boundary, against its closed forms."""
    positions, box = mx.array([[0.1, 1, 1], [2.6, 1, 1]]), mx.eye(3) * 3
    listed = getattr(NeighborList(1.0, half=True).build(positions, box), view)

    def energy(positions, box):
        return (getattr(listed, "mask", 1) / listed.distances(positions, box)).sum()

    by_positions, by_box = mx.grad(energy, (0, 1))(positions, box)
    second = mx.grad(lambda x: mx.grad(energy)(x, box)[0, 0])(positions)
    np.testing.assert_allclose(by_positions, [[-4, 0, 0], [4, 0, 0]], atol=1e-4)
    np.testing.assert_allclose(by_box, np.diag([-4, 0, 0]), atol=1e-4)
    np.testing.assert_allclose(second, [[16, 0, 0], [-16, 0, 0]], atol=1e-3)


def test_coincident_atoms_have_a_finite_gradient():
    positions = mx.zeros((2, 3))
    listed = NeighborList(1.0).build(positions).padded
    assert listed.mask.sum().item() == 2
    assert not mx.grad(soft_energy)(positions, None, listed).any()


@pytest.mark.parametrize(("move", "rebuilt"), [(0.099, False), (0.101, True)])
def test_two_atoms_approach_by_half_the_skin(move, rebuilt):
    positions = np.array([[1, 1, 1], [2.201, 1, 1]])
    neighbors = NeighborList(1.0, 0.2, half=True).build(positions, [5, 5, 5])
    before = neighbors.padded
    positions[:, 0] += move, -move  # in place, which must not move the list's reference
    assert neighbors.update(positions, [5, 5, 5]) == rebuilt
    assert (neighbors.padded is not before) == rebuilt
    assert len(neighbors.pairs.i) == neighbors.padded.mask.sum().item() == rebuilt


@pytest.mark.parametrize("periodic", [True, (True, False, True)])
@pytest.mark.parametrize(
    "step",
    [np.eye(3) * 0.975, np.eye(3) + np.diag([0.06, 0.03], -1), np.eye(3)],
    ids=["shrink", "shear", "diffuse"],
)
def test_no_pair_is_missed_as_box_and_atoms_move(step, periodic):
    rng = np.random.default_rng(0)
    box = CELLS["dodecahedron"] * 5
    fractions = rng.random((150, 3))
    neighbors = NeighborList(1.0, 0.25, half=True, periodic=periodic)
    for _ in range(24):
        box, fractions = box @ step, fractions + rng.normal(scale=0.002, size=fractions.shape)
        positions = fractions @ box
        neighbors.update(positions, box)
        wanted = reference(positions, 1.0, box, periodic, True)
        assert_same(neighbors.pairs, reference(positions, WIDE, box, periodic, True), half=True)
        for view in neighbors.padded, neighbors.tiles:
            assert set(wanted) <= set(rows(*unmasked(view), True))
        assert_evaluates(neighbors, positions, box, wanted)
    # Along an open axis the box carries nothing, so its deformation counts as motion.
    assert 1 < neighbors.generation <= (12 if periodic is True else 24)


def test_another_atom_count_or_boundary_rebuilds():
    positions = np.array([[0.1, 0, 0], [2.9, 0, 0], [1.5, 0, 0]])
    neighbors = NeighborList(1.0).build(positions, [3, 3, 3])
    assert neighbors.update(positions[:2], [3, 3, 3])
    assert len(neighbors.pairs.i) == 2
    assert neighbors.update(positions[:2])
    assert len(neighbors.pairs.i) == 0


def test_a_refused_update_leaves_the_list_as_it_was():
    neighbors = NeighborList(1.0, exclusions=[[1, 2]], half=True)
    with pytest.raises(ValueError, match="no positions yet"):
        _ = neighbors.pairs
    neighbors.build(np.zeros((3, 3)))
    with pytest.raises(ValueError, match="atom 0"):
        neighbors.update(np.full((3, 3), np.nan))
    with pytest.raises(ValueError, match="atom 2"):
        neighbors.update(np.zeros((2, 3)))
    assert (neighbors.generation, len(neighbors.pairs.i)) == (1, 2)


def test_the_schedule_serves_any_boundaries():
    for seed in range(60):
        rng = np.random.default_rng(seed)
        box, periodic = random_cell(rng, rng.choice([2.3, 5, 9, 1e4])), rng.random(3) < 0.6
        centers = rng.random((3, 3)) @ box * [[0], [1], [1]]
        positions = (centers[:, None] + rng.normal(scale=0.8, size=(3, 50, 3))).reshape(-1, 3)
        exclusions = rng.integers(150, size=(600, 2))
        if periodic.all():
            box = np.array([[1, 0, 0], [5, 1, 0], [-3, 2, 1]]) @ box
        neighbors = NeighborList(1.0, 0.1, exclusions, periodic=periodic).build(positions, box)
        positions += rng.uniform(-0.02, 0.02, positions.shape)
        assert not neighbors.update(positions, box)
        pairs = find_pairs(positions, 1.0, box, periodic, True, exclusions)
        assert_evaluates(neighbors, positions, box, rows(*pairs))


def test_the_schedule_grows_for_a_droplet_and_takes_a_table():
    kernel = mlx_neighbor.PairKernel("""
    FN vfloat pair(vfloat r2, Left i, Right j, const DEVICE float* table, LOCAL vfloat* energy) {
      energy[1] = gather(table, to_int(i.a * 2.f + j.a));
      return 0.f;
    }""")
    positions, types = np.random.default_rng(0).random((600, 3)) * 0.5, np.arange(600) % 2
    neighbors = NeighborList(1.0).build(positions * 100, [60] * 3)
    assert neighbors.schedule.positions.shape == (600, 3)
    neighbors.update(positions, [60] * 3)
    result = neighbors.evaluate(kernel, None, np.c_[types, types], [[1, 2], [2, 4]])
    assert result.terms.tolist() == [0, 5 * 300 * 299 / 2 + 2 * 300 * 300, 0]


def test_what_the_schedule_refuses(monkeypatch):
    rng = np.random.default_rng(0)
    positions = rng.random((4, 3))
    with pytest.raises(ValueError, match="least width"):
        _ = NeighborList(1.0).build(positions, [1, 3, 3]).schedule
    with pytest.raises(ValueError, match="not a batch"):
        _ = NeighborList(1.0, batch=[0, 0, 1, 1]).build(positions).schedule
    with pytest.raises(ValueError, match="spread over"):
        _ = NeighborList(1.0).build(rng.random((3000, 3)) * 1e6).schedule
    with pytest.raises(ValueError, match=r"weights must have shape \(4,\)"):
        NeighborList(1.0).build(positions).evaluate(SOFT, np.ones(5))
    monkeypatch.setattr(mlx_neighbor._scheduled, "MAX_CROWDING", 1e6)
    crowd = np.concatenate([rng.random((3000, 3)) * 8, rng.random((500, 3)) * 1e6])
    with pytest.raises(ValueError, match="far-flung"):
        _ = NeighborList(1.0).build(crowd).schedule
