"""The barostat's anisotropic, surface-tension and flexible modes, and frozen atoms."""

import dataclasses

import mlx.core as mx
import numpy as np
import pytest
from openmm import unit

import mlx_md
from lattice import EDGE, lattice, on_route, queued_ahead
from mlx_md import MonteCarloBarostat
from mlx_md.dynamics.moves.barostat import ADAPTATION, LARGEST_MOVE
from mlx_md.model.box import standard_form
from mlx_md.model.units import BAR
from mlx_md.system import BOLTZMANN
from simulations import gas, start

KT = BOLTZMANN * 300
LOWER = np.tril_indices(3)
TILTED = np.array([[4.0, 0, 0], [0.5, 4.4, 0], [-0.7, 0.9, 5]])
RECTANGULAR = np.diag(np.diag(TILTED))


def at_rest(state):
    return state


AT_REST = mlx_md.Integrator(at_rest, 0.002, 300)


def of_shape(positions, box):
    return 3 * box[0, 0] - 2 * box[1, 1] + 5 * box[1, 0] - 4 * box[2, 1] + 0 * positions.sum()


def log_weight(barostat, box, molecules):
    """Of a box in the ensemble, for each unit of its free coordinates."""
    volume, area = np.linalg.det(box), box[0, 0] * box[1, 1]
    work = BAR * (barostat.pressure * volume - barostat.surface_tension * area)
    weight = molecules * np.log(volume) - (work + of_shape(np.zeros(1), box)) / KT
    if barostat.flexible:
        # Martyna, Tobias and Klein have 1 / V^2 for each unit of all nine elements. Boxes that only
        # differ by a rotation take up a_x^2 b_y of those.
        weight += np.log(box[0, 0] ** 2 * box[1, 1] / volume**2)
    return weight


def log_jacobian(barostat, factors):
    """By how much the move stretches the space of the box's free coordinates."""
    if not barostat.flexible:  # the lengths, the area and the height, or the volume
        return np.log(np.linalg.det(factors))
    units = np.zeros((6, 3, 3))
    units[np.arange(6), *LOWER] = 1
    return np.log(np.linalg.det((units @ factors)[:, *LOWER]))


def knife_edge(barostat, box, molecules, seed, steps):
    """A barostat whose uniform numbers are just above or below the exact odds, in float64.

    Returns it, and the box and count of accepted moves that it must come to.
    """
    random, numbers, count = np.random.default_rng(seed), {}, 0
    amplitudes = np.full(6, LARGEST_MOVE)
    for step in range(steps):
        kind, size, _, *direction = barostat.draw(seed, step)
        x, y, z, xy, xz, yz = amplitudes[kind] * size * np.array(direction[:6])
        factors = np.array([[np.exp(x), 0, 0], [xy, np.exp(y), 0], [xz, yz, np.exp(z)]])
        old, new = (log_weight(barostat, b, molecules) for b in (box, box @ factors))
        accepted = random.random() < 0.6
        numbers[step] = new - old + log_jacobian(barostat, factors) + (-3e-4 if accepted else 3e-4)
        box, count = box @ factors if accepted else box, count + accepted
        grown = amplitudes[kind] * np.exp(ADAPTATION if accepted else -ADAPTATION)
        amplitudes[kind] = min(grown, LARGEST_MOVE)

    class Decided(MonteCarloBarostat):
        def draw(self, seed, step):
            kind, size, _, *direction = super().draw(seed, step)
            return [kind, size, numbers.get(step, 0), *direction]

    return Decided(**dataclasses.asdict(barostat)), box, count


@pytest.mark.parametrize(
    ("mode", "axes"), [("semi_isotropic", "xy"), ("semi_isotropic", "z"), ("anisotropic", "y")]
)
def test_fixed_axes_keep_their_lengths(mode, axes):
    barostat = MonteCarloBarostat(3, 1, fixed_axes=axes, **{mode: True})
    system, positions, _ = gas(4)
    simulation = start((system, positions, None), AT_REST, barostat=barostat, box=RECTANGULAR)
    simulation.run(30)
    kept = np.isclose(np.diag(simulation.box), np.diag(RECTANGULAR), rtol=1e-6)
    assert kept.tolist() == [axis in axes for axis in "xyz"]
    with pytest.raises(ValueError, match="fixed axes"):
        MonteCarloBarostat(fixed_axes=axes)


@pytest.mark.parametrize("route", ["kernels", "plain"])
@pytest.mark.parametrize(
    ("mode", "box", "frozen"),
    [
        ({}, TILTED, True),
        ({"anisotropic": True}, RECTANGULAR, False),
        ({"semi_isotropic": True, "surface_tension": 40}, TILTED, False),
        ({"flexible": True}, TILTED, False),
        ({"flexible": True}, TILTED, True),
    ],
    ids=["frozen", "anisotropic", "tension", "flexible", "flexible and frozen"],
)
def test_each_move_has_the_odds_of_its_ensemble(mode, box, frozen, route):
    """One power of V more or less would change the odds by 50 times the margin that they have."""
    system, positions, _ = gas(4)
    system = dataclasses.replace(system, masses=system.masses * (np.arange(12) >= frozen))
    positions = positions + 2 * box[0] - box[2]
    barostat, final, count = knife_edge(MonteCarloBarostat(3, 1, **mode), box, 4 - frozen, 1, 48)
    options = {"barostat": barostat, "custom_forces": [mlx_md.CustomForce(of_shape)], "box": box}
    with on_route(route):
        simulation = start((system, positions, None), AT_REST, **options)
    simulation.run(48)
    assert simulation.statistics()["volume moves accepted"] == count
    np.testing.assert_allclose(simulation.box, final, atol=2e-5)

    expected = positions + (positions[::3] @ np.linalg.solve(box, final - box)).repeat(3, axis=0)
    expected[: 3 * frozen] = positions[: 3 * frozen]
    np.testing.assert_allclose(simulation.positions, expected, atol=5e-5)


@pytest.mark.parametrize(
    ("mode", "changed"),
    [
        ({"flexible": True}, np.tri(3)),
        ({"semi_isotropic": True, "surface_tension": 300}, np.eye(3)),
    ],
    ids=["flexible", "tension"],
)
def test_a_box_on_springs_has_their_mean_and_spread(mode, changed):
    rest, spread = 4 * np.eye(3), 0.04
    stiffness = KT / spread**2

    def springs(positions, box):
        return stiffness / 2 * mx.square(box - 4 * mx.eye(3)).sum() + 0 * positions.sum()

    def summing(state):
        away = state.box - 4 * mx.eye(3)
        sums = state.variables["sums"] + (state.step >= 100) * mx.stack([away, away * away])
        return state.with_variables(sums=sums)

    barostat, forces = MonteCarloBarostat(40, 1, **mode), [mlx_md.CustomForce(springs)]
    integrator = mlx_md.Integrator(summing, 0.002, 300, variables={"sums": np.zeros((2, 3, 3))})
    simulation = start(gas(4), integrator, barostat=barostat, custom_forces=forces)
    simulation.run(1300)
    mean, square = simulation.variables["sums"] / 1200

    # Each length is pushed by the pressure on its face, and x and y are pulled by the tension.
    push = BAR * (-40 * 16 + barostat.surface_tension * 4 * np.array([1, 1, 0])) + 5 * KT / 4
    np.testing.assert_allclose(mean, np.diag(push / stiffness), atol=0.55 * spread)
    variances = (square - mean**2) / spread**2
    if barostat.semi_isotropic:
        variances[:2] *= 2  # two springs hold x and y together
    assert variances[changed > 0].mean() == pytest.approx(1, abs=0.3)
    np.testing.assert_array_equal(simulation.box != rest, changed > 0)


def test_stacked_cells_change_as_they_do_alone():
    def made(seed, box):
        barostat = MonteCarloBarostat(3, 1, flexible=True)
        return start(gas(4), AT_REST, seed, barostat=barostat, box=box)

    stacked, alone = ([made(1, TILTED), made(2, RECTANGULAR)] for _ in range(2))
    mlx_md.Ensemble(stacked, stacked=True).run(20)
    for replica, single in zip(stacked, alone, strict=True):
        single.run(20)
        assert replica.statistics()["rebuilds"] == 0, "it has left the stack"
        np.testing.assert_allclose(replica.box, single.box, atol=1e-5)
        np.testing.assert_allclose(replica.positions, single.positions, atol=1e-5)


def test_a_cell_that_shears_far_keeps_its_forces_until_it_is_too_narrow():
    def shearing(positions, box):
        others = box - EDGE * mx.eye(3) - box[1, 0] * mx.array([[0, 0, 0], [1, 0, 0], [0, 0, 0]])
        return 1e6 * mx.square(others).sum() - 1e5 * box[1, 0] + 0 * positions.sum()

    class Bold(MonteCarloBarostat):
        def draw(self, seed, step):
            kind, size, *rest = super().draw(seed, step)
            return [kind, 6 * abs(size), *rest]

    options = {
        "barostat": Bold(1, 1, flexible=True),
        "custom_forces": [mlx_md.CustomForce(shearing)],
    }
    simulation = queued_ahead(start(lattice(fixed_mesh=False), **options))
    frames = []

    class Frames:
        every = 10

        def report(self, simulation):
            frames.append((simulation.box, simulation.positions, simulation.forces()))

    simulation.reporters = [Frames()]
    with pytest.raises(mlx_md.SimulationError, match=r"sheared to a width of 1\.[23]"):
        simulation.run(800)
    box, positions, forces = frames[-1]
    assert box[1, 0] > 0.8 * EDGE
    # In the same lattice with little tilt: with a far finer mesh, and with the usual one.
    system, upright = simulation.system, standard_form(box)[0]
    fine = dataclasses.replace(system.nonbonded, alpha=simulation.long_range.alpha, grid=(64,) * 3)
    exact, usual = (
        start((s, positions, None), box=upright).forces()
        for s in (dataclasses.replace(system, nonbonded=fine), system)
    )
    # An edge may have grown by 15% since the mesh was planned, which doubles its error.
    assert np.linalg.norm(forces - exact) < 2.5 * np.linalg.norm(usual - exact)


TURNED = TILTED[:, [1, 2, 0]]


@pytest.mark.parametrize(
    ("mode", "box", "message"),
    [
        ("anisotropic", TILTED, "rectangular box"),
        ("semi_isotropic", TURNED, "first two box vectors in the xy plane"),
        ("flexible", TILTED.T, "first box vector along x"),
    ],
)
def test_a_cell_that_does_not_suit_the_mode_is_refused(mode, box, message):
    barostat = MonteCarloBarostat(**{mode: True})
    with pytest.raises(ValueError, match=message):
        start(gas(), box=box, barostat=barostat)
    simulation = start(gas(), box=box)
    with pytest.raises(ValueError, match=message):
        simulation.barostat = barostat
    assert simulation.barostat is None

    simulation = start(gas(), barostat=barostat)
    with pytest.raises(ValueError, match=message):
        simulation.set_positions(simulation.positions, box)
    np.testing.assert_array_equal(simulation.box, 4 * np.eye(3))


def test_settings_that_contradict_each_other_are_refused():
    with pytest.raises(ValueError, match="choose one"):
        MonteCarloBarostat(anisotropic=True, flexible=True)
    with pytest.raises(ValueError, match="needs a semi_isotropic"):
        MonteCarloBarostat(anisotropic=True, surface_tension=10)
    tension = 1e-3 * unit.bar * unit.micrometer
    assert MonteCarloBarostat(
        1, 25, True, surface_tension=tension
    ).surface_tension == pytest.approx(1)
