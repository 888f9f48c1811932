"""A custom force sees the positions that its user sees, and exerts all of its force."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_md
import mlx_neighbor
from mlx_md import _simt, kick
from simulations import gas, start


def far_gas():
    system, positions, velocities = gas()
    images = np.random.default_rng(0).integers(-3, 4, (40, 3)).repeat(3, axis=0)
    return system, positions + images @ system.box, 20 * velocities


@pytest.mark.parametrize("barostat", [None, mlx_md.MonteCarloBarostat(30, every=3)])
def test_forces_see_unwrapped_positions(barostat, tmp_path):
    system, positions, velocities = far_gas()
    anchor = mx.array(positions)
    springs = mlx_md.CustomForce(lambda x, box: 5 * ((x - anchor) ** 2).sum(), "springs")
    options = {"custom_forces": [springs], "barostat": barostat}
    first = start(far_gas(), mlx_md.Langevin(0.0005, 300), **options)
    first.run(150)
    first.save_checkpoint(tmp_path / "checkpoint")
    second = start((system, 0 * positions + gas()[1], velocities), first.integrator, **options)
    second.load_checkpoint(tmp_path / "checkpoint")
    crossed = np.floor(first.positions[::3] / first.box[0, 0]) != np.floor(positions[::3] / 4)
    assert crossed.any()
    for simulation in first, second:
        moves = simulation.positions - positions
        assert simulation.energy_terms()["springs"] == pytest.approx(5 * (moves**2).sum(), rel=1e-4)
        np.testing.assert_allclose(simulation.forces(), -10 * moves, atol=1e-3)


def test_a_list_goes_with_the_unwrapped_positions():
    def repulsion(x, box, neighbors):
        return (mx.maximum(0.8 - neighbors.distances(x, box), 0) ** 2).sum() / 2

    force = mlx_md.CustomForce(repulsion, cutoff=0.8)
    simulation = start(far_gas(), mlx_md.Verlet(0.0005), custom_forces=[force])
    simulation.run(30)
    d = simulation.positions[:, None] - simulation.positions
    distances = np.linalg.norm(d - 4 * np.rint(d / 4), axis=2)[np.triu_indices(120, 1)]
    expected = (np.maximum(0.8 - distances, 0) ** 2).sum()
    assert simulation.energy_terms()["custom"] == pytest.approx(expected, rel=1e-4)


def test_an_integrator_sees_unwrapped_positions():
    copy = mlx_md.Integrator(lambda state: state.with_velocities(state.positions), 0.001)
    simulation = start(far_gas(), copy)
    simulation.run(2)
    drift = simulation.velocities - simulation.positions
    np.testing.assert_allclose(drift, 0, atol=1e-5)


@pytest.mark.parametrize(
    "energy",
    [
        lambda x, box: mx.array(1000 * float(np.array(x)[0, 0])),
        lambda x, box: (x[1] ** 2).sum() + 3 * x[0, 0].item(),
        lambda x, box: x[1, 0] * x[0, 0].item(),
        lambda x, box: mx.array(np.square(np.array(x) - gas()[1]).sum()),  # flat where it starts
        lambda x, box: mx.array(max(np.abs(np.array(x) - gas()[1]).max() - 0.5, 0) ** 2),
    ],
    ids=["all", "a term", "a factor", "at rest", "flat bottom"],
)
def test_an_energy_that_leaves_mlx_is_refused(energy):
    with pytest.raises(ValueError, match=r"'custom' .* mx\.grad cannot follow"):
        start(gas(), custom_forces=[mlx_md.CustomForce(energy)])


def test_an_energy_may_read_positions_to_choose_a_branch_or_its_pairs():
    def branching(x, box):
        return (x[0] ** 2).sum() if x[0, 0].item() > -50 else x[0, 0]

    def searching(x, box):
        return mlx_neighbor.find_pairs(x[::3], 1.0, box, half=True).distances(x[::3], box).sum()

    forces = [mlx_md.CustomForce(branching, "branching"), mlx_md.CustomForce(searching)]
    simulation = start(gas(), custom_forces=forces)
    x = simulation.positions[::3]
    d = x[:, None] - x
    d -= 4 * np.rint(d / 4)
    r = np.linalg.norm(d, axis=2, keepdims=True) + 9 * np.eye(40)[..., None]
    expected = -(d / r * (r < 1)).sum(axis=1)
    expected[0] -= 2 * x[0]
    np.testing.assert_allclose(simulation.forces()[::3], expected, atol=1e-4)


@pytest.mark.parametrize("one_by_one", [False, True])
def test_many_forces_stay_within_the_buffers_of_a_launch(one_by_one):
    def step(state):
        for groups in [[group] for group in state.groups] if one_by_one else [[]]:
            state = kick(state, 1, *groups)
        return state

    count = _simt.MAX_BUFFERS + 2
    forces = [
        mlx_md.CustomForce(lambda x, box, k=k: -(k + 1.0) * x.sum(), f"pull{k}")
        for k in range(count)
    ]
    simulation = start(gas(), mlx_md.Integrator(step, 0.001), custom_forces=forces)
    simulation.run(1)
    gained = simulation.system.masses[:, None] * (simulation.velocities - gas()[2])
    np.testing.assert_allclose(gained, 0.001 * count * (count + 1) / 2, rtol=1e-4)
