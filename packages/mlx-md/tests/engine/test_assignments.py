"""What a user assigns, or gives with a unit, takes effect or is refused."""

import copy
import dataclasses
import pickle

import mlx.core as mx
import numpy as np
import pytest
from openmm import unit

import cases
import mlx_md
from mlx_md.system import BOLTZMANN, MixedLennardJones
from simulations import gas, start, water


def pull(strength=100.0):
    return mlx_md.CustomForce(lambda x, box, k: -k * x[0, 0], "pull", parameters={"k": strength})


@pytest.mark.parametrize(
    "changes",
    [
        {"restraints": mlx_md.Restraints(range(30), 5000)},
        {"custom_forces": [pull(3000.0)]},
        {"integrator": mlx_md.Verlet(0.001)},
        {"integrator": mlx_md.Integrator("V R O R V", 0.001, 500, 30)},
        {"seed": 9},
    ],
    ids=["restraints", "custom forces", "Verlet", "splitting", "seed"],
)
def test_an_assignment_equals_making_the_simulation_so(changes):
    if "restraints" in changes:
        changes = {"restraints": dataclasses.replace(changes["restraints"], reference=water()[1])}
    changed = start(water(), mlx_md.Langevin(0.002, 300, 30))
    changed.ramp_temperature(400, 1000 if "integrator" in changes else 0)
    changed.run(10)
    options = {"integrator": changed.integrator, "step": 10, "time": 0.02} | changes
    made = start((changed.system, changed.positions, changed.velocities), **options)
    for name, value in changes.items():
        setattr(changed, name, value)
    for simulation in changed, made:
        simulation.run(10)
    assert (changed.time, changed.degrees_of_freedom) == (made.time, made.degrees_of_freedom)
    assert changed.energy_terms() == pytest.approx(made.energy_terms(), abs=0.3)
    np.testing.assert_allclose(changed.positions, made.positions, atol=2e-5)


def test_forces_can_be_taken_away_and_restraints_weakened():
    free = start(water())
    held = start(water(), restraints=mlx_md.Restraints([0], 1000, water()[1] + 0.1))
    held.custom_forces = [pull()]
    held.restraints = dataclasses.replace(held.restraints, force_constant=10)
    assert held.energy_terms()["restraints"] == pytest.approx(10 / 2 * 0.03, rel=1e-4)
    held.restraints, held.custom_forces = None, ()
    assert held.energy_terms() == pytest.approx(free.energy_terms(), abs=0.02)
    assert held.degrees_of_freedom == free.degrees_of_freedom


@pytest.mark.parametrize(
    "name", ["temperature", "pressure", "system", "box", "step", "degrees_of_freedom", "restraint"]
)
def test_an_assignment_without_effect_is_refused(name):
    with pytest.raises(AttributeError, match=name):
        setattr(start(gas()), name, 1)


def test_the_parts_of_a_simulation_cannot_be_changed_behind_its_back():
    simulation = start(gas(), custom_forces=[pull()], restraints=mlx_md.Restraints([0]))
    (force,) = simulation.custom_forces
    for owner, name in [
        (simulation.integrator, "temperature"),
        (mlx_md.VelocityRescale(0.002, 300), "coupling_time"),
        (simulation.restraints, "force_constant"),
        (force, "energy"),
        (force, "cutoff"),
        (mlx_md.Ensemble([simulation]), "simulations"),
    ]:
        with pytest.raises(AttributeError, match=name):
            setattr(owner, name, 1)
    for array in simulation.system.masses, simulation.system.nonbonded.lennard_jones.epsilon:
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 1


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("integrator", mlx_md.Verlet(0.001), "barostat needs"),
        ("restraints", mlx_md.Restraints([10**6]), "cannot restrain"),
        ("restraints", [0], "mlx_md.Restraints"),
        ("custom_forces", [pull(), pull()], "name of its own"),
        ("barostat", 1.0, "mlx_md.MonteCarloBarostat"),
    ],
)
def test_a_refused_assignment_changes_nothing(name, value, message):
    tried, untouched = (start(gas(), barostat=mlx_md.MonteCarloBarostat(every=2)) for _ in range(2))
    with pytest.raises(ValueError, match=message):
        setattr(tried, name, value)
    tried.run(4)
    untouched.run(4)
    np.testing.assert_allclose(tried.positions, untouched.positions, atol=1e-6)


def test_verlet_has_no_friction():
    with pytest.raises(ValueError, match="no friction"):
        start(gas(), mlx_md.Verlet(0.002)).friction = 5


def test_an_ensemble_follows_assignments():
    stacked, alone = ([start(water(), seed=seed) for seed in (1, 2)] for _ in range(2))
    ensembles = mlx_md.Ensemble(stacked, stacked=True), mlx_md.Ensemble(alone, stacked=False)
    for changed, still_stacked in ([], True), ([0], False), ([1], True):
        for k in changed:
            for group in stacked, alone:
                group[k].restraints = mlx_md.Restraints(range(30), 9000, water()[1] + 0.05)
        assert ensembles[0].stacked == still_stacked
        for ensemble in ensembles:
            ensemble.run(5)
    for ours, expected in zip(stacked, alone, strict=True):
        np.testing.assert_allclose(ours.positions, expected.positions, atol=1e-4)


def test_quantities_are_converted():
    system, positions, velocities = gas()
    kcal = unit.kilocalorie_per_mole / unit.angstrom**2
    simulation = mlx_md.Simulation(
        system,
        mlx_md.Langevin(2 * unit.femtosecond, 310 * unit.kelvin, 5000 / unit.nanosecond),
        [row * unit.angstrom for row in 10 * positions],
        10 * velocities * unit.angstrom / unit.picosecond,
        [41 * unit.angstrom] * 3,
        barostat=mlx_md.MonteCarloBarostat(1 * unit.atmosphere),
        restraints=mlx_md.Restraints([0], 1 * kcal, 10 * (positions + 0.1) * unit.angstrom),
        time=1 * unit.nanosecond,
    )
    found = simulation.timestep, simulation.target_temperature, simulation.friction, simulation.time
    assert found == pytest.approx((0.002, 310, 5, 1000))
    assert (simulation.barostat.pressure, simulation.volume()) == pytest.approx((1.01325, 4.1**3))
    assert simulation.energy_terms()["restraints"] == pytest.approx(418.4 / 2 * 0.03, rel=1e-4)
    np.testing.assert_allclose(simulation.positions, positions, atol=1e-6)
    np.testing.assert_allclose(simulation.velocities, velocities, atol=1e-6)
    simulation.timestep, simulation.restraint_force_constant = 1 * unit.femtosecond, 2 * kcal
    assert (simulation.timestep, simulation.restraint_force_constant) == pytest.approx(
        (1e-3, 836.8)
    )


class Foreign(np.ndarray):
    """As the arrays of unyt and Astropy are."""

    units = "angstrom"


@pytest.mark.parametrize(
    "give",
    [
        lambda s: setattr(s, "velocities", s.positions * unit.nanometer),
        lambda s: setattr(s, "positions", s.positions.view(Foreign)),
        lambda s: s.set_velocities_to_temperature(2.5 * unit.kilojoule_per_mole),
        lambda s: dataclasses.replace(s.system, masses=s.system.masses * unit.kilogram),
        lambda s: setattr(s, "custom_forces", [pull(1 * unit.kilocalorie_per_mole)]),
    ],
)
def test_a_unit_that_cannot_be_converted_is_refused(give):
    with pytest.raises(ValueError, match=r"unit|value in|plain numbers"):
        give(start(gas()))


@pytest.mark.parametrize(
    "changes",
    [{"cutoff": 0.7}, {"switch": 0.6}, {"lennard_jones": "halved"}],
    ids=["cutoff", "switch", "epsilon"],
)
def test_the_tail_correction_follows_what_it_is_derived_from(changes):
    source = cases.water_box(2.0)[0]
    nonbonded = pickle.loads(pickle.dumps(copy.deepcopy(mlx_md.from_openmm(source).nonbonded)))
    (force,) = (f for f in source.getForces() if type(f).__name__ == "NonbondedForce")
    force.setCutoffDistance(changes.get("cutoff", 0.9))
    force.setUseSwitchingFunction("switch" in changes)
    force.setSwitchingDistance(0.6)
    expected = mlx_md.from_openmm(source).nonbonded.dispersion
    if "lennard_jones" in changes:
        lj, expected = nonbonded.lennard_jones, expected / 2
        changes = {"lennard_jones": MixedLennardJones(lj.sigma, lj.epsilon / 2)}
    assert expected != pytest.approx(nonbonded.dispersion, rel=0.1)
    assert dataclasses.replace(nonbonded, **changes).dispersion == pytest.approx(expected)

    assert (
        dataclasses.replace(dataclasses.replace(nonbonded, dispersion=0), **changes).dispersion == 0
    )
    own = dataclasses.replace(nonbonded, dispersion=-5.0)
    assert dataclasses.replace(own, ewald_tolerance=1e-4).dispersion == -5
    assert dataclasses.replace(own, **changes, dispersion=-5.0).dispersion == -5
    with pytest.raises(ValueError, match="give `dispersion` anew"):
        dataclasses.replace(own, **changes)


def test_new_velocities_are_new_unless_the_seed_is_given(tmp_path):
    start(water()).save_checkpoint(path := tmp_path / "start")
    seeded, draws = start((*water()[:2], None)), []
    draws.append(seeded.velocities)
    for simulation in seeded, seeded, start(water(), seed=None), start(water(), seed=None):
        simulation.load_checkpoint(path)
        simulation.set_velocities_to_temperature(300)
        draws.append(simulation.velocities)
    seeded.save_checkpoint(path)
    (resumed := start(water())).load_checkpoint(path)
    resumed.set_velocities_to_temperature(300)
    draws.append(resumed.velocities)
    scaled = np.array(draws) * np.sqrt(seeded.system.masses / (BOLTZMANN * 300))[:, None]
    assert np.abs(np.corrcoef(scaled.reshape(6, -1)) - np.eye(6)).max() < 0.15

    for simulation in seeded, resumed:
        simulation.set_velocities_to_temperature(300, seed=4)
    np.testing.assert_allclose(seeded.velocities, resumed.velocities, atol=1e-6)


def test_numpy_parameters_act_as_mlx_ones():
    force = pull(np.float64(100))
    simulation = start(gas(), mlx_md.Verlet(0.001), custom_forces=[force])
    simulation.run(1)
    for value in np.array(7.0), 8.0, mx.array(9.0):
        force.parameters["k"], before = value, simulation.system.masses @ simulation.velocities
        simulation.run(10)
        gained = (simulation.system.masses @ simulation.velocities - before)[0]
        assert gained == pytest.approx(float(value) * 0.01, abs=1e-3)
