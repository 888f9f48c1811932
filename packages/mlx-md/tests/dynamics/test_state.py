"""What a step or a move can read from a state, keep in it and change, as its user writes it."""

import dataclasses
from dataclasses import dataclass

import mlx.core as mx
import numpy as np
import pytest
from scipy import stats

import mlx_md
from lattice import EDGE, lattice, on_route, queued_ahead
from mlx_md import choose, scale_box
from mlx_md.dynamics.integrators import langevin_middle
from mlx_md.model.units import BAR
from simulations import constraint_error, gas, start, total_energy, water

ROUTES = pytest.mark.parametrize("route", ["kernels", "plain"])


def trap(positions, box, **parameters):
    return parameters["lambda"] * mx.square(positions[0, ...] - mx.array([1.0, 2, 3])).sum()


def traps(strength=1.0):
    return [mlx_md.CustomForce(trap, "trap", parameters={"lambda": strength})]


def once(step, made=None, variables=(), **options):
    """After one step, which need not be dynamics."""
    integrator = mlx_md.Integrator(step, 0.001, 300, variables=dict(variables))
    simulation = start(made or lattice(), integrator, **options)
    simulation.run(1)
    return simulation


# Variables, parameters and the step count


def switching(state):
    """Raises lambda, sums the work of that, and forces a replay now and then by a jump."""
    before, count = state, state.variables["count"]
    count += 1  # in MLX this changes the array in place
    state = state.with_parameters(**{"lambda": state.parameters["lambda"] + 0.5})
    work = state.variables["work"] + state.potential_energy_change(before)
    state = state.with_variables(
        count=count, work=work, steps=state.variables["steps"] + state.step
    )
    trial = state.with_positions(state.positions + 0.9 * (state.step % 3))
    trial = trial.with_parameters(**{"lambda": -1.0}).with_variables(count=-1)
    state = choose(trial.potential_energy() > 1e9, trial, state)
    return state.with_velocities(0)


@pytest.mark.parametrize(("route", "count"), [("kernels", 1), ("kernels", 2), ("plain", 1)])
def test_variables_and_parameters_are_replayed_and_stacked(route, count):
    variables = {"count": 0, "work": 0.0, "steps": np.int32(0)}
    integrator = mlx_md.Integrator(switching, 0.001, variables=variables)
    with on_route(route):
        replicas = [
            start(lattice(), integrator, custom_forces=traps(k), step=5) for k in (1.0, 3.0)
        ]
    replicas = replicas[:count]
    replicas[-1].variables["count"] = 100
    if route == "kernels":
        queued_ahead(replicas[0])
    ensemble = mlx_md.Ensemble(replicas, stacked=True)
    assert ensemble.stacked == (count > 1)
    ensemble.run(12)
    squared = np.square(lattice()[1][0] - [1, 2, 3]).sum()
    for replica, first in zip(replicas, (1, 3), strict=False):
        assert replica.parameters["lambda"] == first + 6
        assert replica.variables["count"] == 12 + 100 * (replica is replicas[-1])
        assert replica.variables["steps"] == sum(range(5, 17))
        assert replica.variables["work"] == pytest.approx(6 * squared, abs=2e-3)
        assert replica.energy_terms()["trap"] == pytest.approx((first + 6) * squared, rel=1e-5)
    if (route, count) == ("kernels", 1):
        assert replicas[0].statistics()["replays"] > 0


def test_changing_what_was_read_leaves_the_state_alone():
    def step(state):
        box, masses, drag = state.box, state.masses, state.variables["drag"]
        strength = state.parameters["lambda"]
        box *= 2
        masses *= 2
        drag += 1
        strength += 1
        return state.with_variables(kinetic=state.kinetic_energy())

    simulation = once(step, variables={"drag": 0.0, "kinetic": 0}, custom_forces=traps())
    np.testing.assert_allclose(simulation.box, EDGE * np.eye(3), atol=1e-6)
    assert (simulation.variables["drag"], simulation.parameters["lambda"]) == (0, 1)
    expected = (simulation.system.masses @ np.square(simulation.velocities)).sum() / 2
    assert simulation.variables["kinetic"] == pytest.approx(expected, rel=1e-5)


def test_a_new_parameter_acts_in_the_next_kick():
    def step(state):
        state = mlx_md.kick(state.with_velocities(0), 1, "trap")
        return mlx_md.kick(state.with_parameters(**{"lambda": 5}), 1, "trap")

    system, positions, _ = lattice()
    expected = -2 * (1 + 5) * (positions[0] - [1, 2, 3]) * 0.001 / system.masses[0]
    np.testing.assert_allclose(once(step, custom_forces=traps()).velocities[0], expected, rtol=1e-5)


def test_numbers_and_arrays_of_any_kind_are_taken():
    given = {"a": 2, "b": np.float64(2), "c": np.array([2.0]), "d": mx.array([2.0]), "e": True}
    first = dict.fromkeys(given, 0.0) | {"row": [0, 0, 0], "one": mx.zeros(1), "flag": False}

    def step(state):
        state = state.with_variables(
            **given, row=np.arange(3), one=state.volume, flag=state.step == 0
        )
        state = scale_box(state, [mx.array([1.01]), 1, np.float32(1.02)])
        state = scale_box(scale_box(state, np.array([1.01])), np.diag([1, 1.03, 1]))
        state = choose(np.True_, state, scale_box(state, 2))
        state = choose(mx.array([False]), scale_box(state, 2), state)
        return choose(True, state.with_velocities(np.ones((375, 3))), state)

    simulation = once(step, variables=first)
    assert [simulation.variables[name] for name in given] == [2, 2, 2, 2, 1]
    assert simulation.variables["row"].tolist() == [0, 1, 2]
    assert simulation.variables["one"].tolist() == pytest.approx([EDGE**3])
    assert simulation.variables["flag"]
    expected = 1.01 * EDGE * np.diag([1.01, 1.03, 1.02])
    np.testing.assert_allclose(simulation.box, expected, atol=2e-6)
    assert (simulation.velocities == 1).all()


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (lambda s: s.with_variables(drga=1), "no variable 'drga'"),
        (lambda s: s.with_variables(drag=mx.zeros(3)), "'drag' has the shape"),
        (lambda s: s.with_variables(count=0.5), "'count' holds whole numbers"),
        (lambda s: s.with_parameters(mu=1), "no parameter 'mu'"),
        (lambda s: s.with_positions(s.positions[1:]), "positions must have the shape"),
        (lambda s: scale_box(s, [1, 1]), "1, 3 or"),
        (lambda s: choose(s.uniform(2) < 0.5, s, s), "one value"),
        (lambda s: s.potential_energy("pairs"), "no force group 'pairs'"),
        (lambda s: mlx_md.drift(s, s.variables["drag"]), "Python number"),
        (lambda s: s.drawn, "only a move"),
        (lambda s: None, "must return the state"),
    ],
)
def test_mistakes_in_a_step_are_named_and_lose_nothing(step, message):
    integrator = mlx_md.Integrator(step, 0.001, variables={"drag": 0.0, "count": np.int32(0)})
    simulation = start(gas(), integrator)
    with pytest.raises((ValueError, KeyError, TypeError), match=message):
        simulation.run(3)
    simulation.integrator = mlx_md.Langevin(0.002, 300)
    simulation.run(1)
    assert simulation.step == 1


# Random numbers


def drawing(state):
    draws = [state.uniform()[None], state.uniform(3), state.uniform((500, 2)).reshape(-1)]
    return state.with_variables(draws=mx.concatenate(draws))


@dataclass(frozen=True)
class Drawing(mlx_md.Move):
    every: int = 1

    def variables(self, system):
        return {"of_move": np.zeros(1004)}

    def apply(self, state):
        return state.with_variables(of_move=drawing(state).variables["draws"])


def test_uniform_numbers_depend_on_the_seed_the_step_and_the_call_alone():
    def made(seed):
        integrator = mlx_md.Integrator(drawing, 0.001, variables={"draws": np.zeros(1004)})
        return start(gas(), integrator, seed, moves=[Drawing()], step=2**32 - 1)

    def draws(replicas):
        ensemble, rows = mlx_md.Ensemble(replicas, stacked=True), []
        for _ in range(2):
            ensemble.run(1)
            rows += [r.variables[name] for r in replicas for name in ("draws", "of_move")]
        return np.array(rows)

    both = draws([made(1), made(2)])
    with on_route("plain"):
        np.testing.assert_array_equal(draws([made(2)]), both[[2, 3, 6, 7]])
    assert 0 < both.min() < both.max() < 1
    assert stats.kstest(both.ravel(), "uniform").pvalue > 1e-3
    assert np.abs(np.corrcoef(both) - np.eye(8)).max() < 0.13  # four standard errors
    assert len(np.unique(both[:, :8])) == 64


# Energies and the virial


def tilted():
    """Four-site water with a net charge in a triclinic box, some of it frozen or far away."""
    system, positions, velocities = lattice("tip4pew")
    masses, charges = system.masses.copy(), system.nonbonded.charges.copy()
    masses[8:12], charges[0] = 0, 1
    box = EDGE * np.array([[1, 0, 0], [0.2, 1, 0], [-0.2, 0.4, 1]])
    nonbonded = dataclasses.replace(system.nonbonded, charges=charges, alpha=5.0, grid=(48, 48, 48))
    system = dataclasses.replace(system, masses=masses, nonbonded=nonbonded, box=box)
    shifts = np.random.default_rng(0).normal(0, 0.03, (125, 3))
    shifts[:4] += box[0] - box[2]
    return system, positions + shifts.repeat(4, axis=0), velocities


def uneven(positions, box):
    """Neither periodic, nor the same in a turned frame."""
    a, b = positions[0, ...], positions[9, ...]
    return 30 * a[0] * b[1] + 50 * mx.sin(a[2] - b[0]) + 40 * box[1, 0] * box[2, 2] + box[0, 1] * 70


@ROUTES
def test_the_virial_is_the_slope_of_the_energy_under_scale_box(route):
    system, positions, _ = made = tilted()
    strains = 2e-3 * np.eye(9).reshape(9, 3, 3)
    groups = ("direct", "mesh", "bonded", "restraints", "custom")

    def step(state):
        ends = [[scale_box(state, np.eye(3) + sign * e) for sign in (-1, 1)] for e in strains]
        slopes = mx.stack([low.potential_energy_change(high) for low, high in ends]) / 4e-3
        return state.with_variables(
            slopes=slopes.reshape(3, 3),
            virial=state.virial(),
            pressure=state.pressure_tensor(),
            energies=mx.stack([*map(state.potential_energy, groups), state.potential_energy()]),
        )

    variables = dict.fromkeys(["slopes", "virial", "pressure"], np.zeros((3, 3)))
    restraints = mlx_md.Restraints([4, 5, 40, 300], 3000, positions + np.array([0.05, -0.1, 0.08]))
    options = {"restraints": restraints, "custom_forces": [mlx_md.CustomForce(uneven)]}
    with on_route(route):
        simulation = once(step, made, variables | {"energies": np.zeros(6)}, **options)
    virial, terms = simulation.variables["virial"], simulation.energy_terms()
    assert np.abs(virial).min() > 10
    assert np.abs(virial - virial.T).max() > 50
    np.testing.assert_allclose(virial, simulation.variables["slopes"], atol=1)

    masses = system.masses.reshape(-1, 4, 1)
    momenta = (masses * simulation.velocities.reshape(-1, 4, 3)).sum(axis=1)
    kinetic = momenta.T @ (momenta / np.maximum(masses.sum(axis=1), 1))
    pressure = (kinetic + (virial + virial.T) / 2) / (simulation.volume() * BAR)
    np.testing.assert_allclose(simulation.variables["pressure"], pressure, atol=0.05)
    np.testing.assert_allclose(simulation.pressure_tensor(), pressure, atol=0.05)

    direct = sum(terms[n] for n in ("lennard_jones", "dispersion_correction", "coulomb_direct"))
    named = [terms[n] for n in ("coulomb_reciprocal", "exclusion_correction", *groups[3:])]
    expected = [direct, *named, sum(terms.values())]
    rounding = 2e-6 * np.abs(expected).max()  # these are float32 sums
    np.testing.assert_allclose(simulation.variables["energies"], expected, atol=rounding)


@ROUTES
def test_scale_box_moves_centres_of_mass_and_leaves_frozen_molecules(route):
    system, positions, _ = made = tilted()
    factors = np.array([[1.1, 0.02, 0], [0.1, 0.9, 0], [0, -0.2, 1.05]])
    with on_route(route):
        simulation = once(lambda state: scale_box(state, factors), made)
    masses = system.masses.reshape(-1, 4, 1)
    centers = (masses * positions.reshape(-1, 4, 3)).sum(1) / np.maximum(masses.sum(1), 1)
    expected = positions + (centers @ factors - centers).repeat(4, axis=0)
    np.testing.assert_allclose(simulation.positions, expected, atol=3e-6)
    np.testing.assert_allclose(simulation.box, system.box @ factors, atol=1e-6)


@ROUTES
def test_with_positions_meets_constraints_places_sites_and_leaves_frozen_atoms(route):
    system, positions, _ = made = tilted()
    wanted = positions + np.random.default_rng(1).normal([7, -30, 0.3], 1e-3, positions.shape)
    wanted[3::4] = np.nan  # the sites
    with on_route(route):
        simulation = once(lambda state: state.with_positions(wanted), made)
    found, free = simulation.positions, system.masses > 0
    np.testing.assert_allclose(found[free], wanted[free], atol=5e-3)
    np.testing.assert_allclose(found[8:12], positions[8:12], atol=1e-6)
    assert constraint_error(simulation) < 1e-5
    np.testing.assert_allclose(simulation.velocities[free], made[2][free], atol=1e-6)
    fresh = start((system, found, None))
    np.testing.assert_allclose(fresh.positions, found, atol=1e-6)
    assert simulation.potential_energy() == pytest.approx(fresh.potential_energy(), abs=0.05)


def test_an_energy_change_keeps_digits_that_the_totals_lose():
    def step(state):
        return state.with_variables(
            change=state.with_parameters(**{"lambda": 1.001}).potential_energy_change(state)
        )

    huge = mlx_md.CustomForce(lambda x, box: 1e7 + 0 * x.sum())
    simulation = once(step, variables={"change": 0}, custom_forces=[huge, *traps()])
    expected = 1e-3 * np.square(lattice()[1][0] - [1, 2, 3]).sum()
    assert simulation.variables["change"] == pytest.approx(expected, rel=0.1)


# Moves


@dataclass(frozen=True)
class Hop(mlx_md.Move):
    """Metropolis's method for the first molecule, with steps of up to 1 nm along each axis."""

    every: int = 2

    def variables(self, system):
        return {"hops": 0, "moments": np.zeros((2, 3))}

    def apply(self, state):
        first = mx.arange(len(state.masses))[:, None] < 3
        trial = state.with_positions(state.positions + first * (2 * state.uniform(3) - 1))
        odds = mx.exp(-trial.potential_energy_change(state) / state.thermal_energy)
        state = choose(state.uniform() < odds, trial, state)
        x, known = state.positions[0, ...], state.variables
        moments = known["moments"] + mx.stack([x, mx.square(x - mx.array([1.0, 2, 3]))])
        return state.with_variables(hops=known["hops"] + 1, moments=moments)


def test_a_move_of_long_hops_samples_a_trap():
    system, positions, _ = gas(4)
    positions = positions - positions[0] + [1, 2, 3]
    still = mlx_md.Integrator(lambda state: state, 0.002, 300)
    simulation = start((system, positions, None), still, moves=[Hop()], custom_forces=traps(5.0))
    queued_ahead(simulation).run(1000)
    mean, variance = simulation.variables["moments"] / 500
    assert simulation.variables["hops"] == 500
    np.testing.assert_allclose(mean, [1, 2, 3], atol=0.25)
    kt = mlx_md.system.BOLTZMANN * 300
    assert variance.mean() == pytest.approx(kt / 10, rel=0.32)  # four standard errors


def test_moves_act_in_order_before_the_steps_that_they_divide():
    @dataclass(frozen=True)
    class Digit(mlx_md.Move):
        every: int

        def apply(self, state):
            return state.with_variables(digits=10 * state.variables["digits"] + self.every)

    integrator = mlx_md.Integrator(langevin_middle, 0.002, 300, variables={"digits": np.int32(0)})
    simulation = queued_ahead(start(gas(), integrator, moves=[Digit(3), Digit(2)], step=1))
    simulation.run(8)
    assert simulation.variables["digits"] == 232322


# The conserved energy


@pytest.mark.parametrize(
    "integrator", [mlx_md.Verlet(0.001), mlx_md.VelocityRescale(0.001, 600, 0.05)]
)
def test_the_conserved_energy_holds(integrator):
    simulation, conserved = start(water(), integrator), []
    before = total_energy(simulation)
    for _ in range(16):
        simulation.run(10)
        conserved.append(simulation.conserved_energy())
    gained = total_energy(simulation) - before
    assert np.ptp(conserved) < 4  # with leapfrog's own velocities it would be 20
    assert gained > 1500 if integrator.temperature else conserved[-1] == before + gained


def test_no_energy_is_conserved_without_an_account_of_the_bath():
    with pytest.raises(ValueError, match="without a bath_energy"):
        start(gas()).conserved_energy()
    with pytest.raises(ValueError, match="barostat or move"):
        start(gas(), mlx_md.VelocityRescale(0.002, 300), moves=[Hop()]).conserved_energy()
