"""CustomNonbondedForce and CustomGBForce, beside OpenMM's Reference platform."""

import math
from dataclasses import replace

import numpy as np
import openmm
import pytest

import mlx_md
import random_pair_forces as random
from mlx_md.files import Input, write_prepared
from mlx_md.files.to_openmm import to_openmm
from mlx_md.forces.pairs import force as pair_force
from random_pair_forces import BOX, LIMIT, errors, reference_context, simulation_of

SOFT_CORE = "4 * e * scale * x * (x - 1); x = 1 / ((1 - scale) / 2 + (r / s)^6); s = (s1 + s2) / 2"


def assert_agrees(simulation, context, parameters=()):
    found = errors(simulation, context, parameters)
    assert all(error < LIMIT for error in found.values()), found


def beads(**options):
    """A system of some 60 beads with a soft core, and their positions."""
    rng = np.random.default_rng(0)
    stated, positions = random.fluid(rng, 4)
    force = mlx_md.CustomNonbondedForce(
        f"{SOFT_CORE}; e = sqrt(e1 * e2)",
        per_atom={"s": rng.choice([0.3, 0.35], len(positions)), "e": 2},
        parameters={"scale": 0.7},
        **{"cutoff": 0.9, "tail_correction": True, "name": "soft"} | options,
    )
    return replace(mlx_md.from_openmm(stated), box=BOX, forces=[force]), positions


def start(system, positions, integrator=None):
    return mlx_md.Simulation(system, integrator or mlx_md.Verlet(0.002), positions, seed=0)


@pytest.mark.parametrize("seed", range(20, 30))
def test_random_forces_on_the_plain_route(seed, plain_route):
    system, positions = random.random_system(seed, sides=(4,))
    context = reference_context(system, positions)
    simulation = simulation_of(system, positions)
    assert simulation.route == "plain"
    assert_agrees(simulation, context, list(context.getParameters()))


@pytest.mark.parametrize("few_pairs", [0, 256], ids=["listed", "tiled"])
def test_overlapping_groups_of_an_energy_that_is_not_symmetric(few_pairs, monkeypatch):
    monkeypatch.setattr(pair_force, "FEW_PAIRS", few_pairs)
    system, positions = beads(switch=0.6, tail_correction=False, exclusions=[(1, 25), (30, 2)])
    between = [(range(30), range(20, 50)), (range(45, 55), range(25)), ([], [3])]
    force = replace(system.forces[0], expression="scale * s1 / (r^2 + s2^2)", between=between)
    context = reference_context(to_openmm(replace(system, forces=[force]), positions), positions)
    # With equal values it would pass for symmetric.
    simulation = start(replace(system, forces=[replace(force, per_atom={"s": 1})]), positions)
    simulation.parameters["s[]"] = force.per_atom["s"]
    assert_agrees(simulation, context)


def test_generalized_born_over_a_list_with_and_without_exclusions():
    rng = np.random.default_rng(0)
    system, positions = random.fluid(rng)
    force = random.filled(openmm.CustomGBForce(), rng, positions, "CutoffPeriodic")
    force.addComputedValue("I", "g * a2 * pick(type1, type2) / (1 + r)", force.ParticlePair)
    force.addComputedValue("B", "b * I / (1 + h * I^2) + x / 9", force.SingleParticle)
    force.addEnergyTerm("B^2 * h * z", force.SingleParticle)
    force.addEnergyTerm("B1 * B2 * g / r", force.ParticlePairNoExclusions)
    system.addForce(force)
    assert_agrees(simulation_of(system, positions), reference_context(system, positions), "gh")


def test_the_tail_and_the_virial_follow_every_parameter():
    system, positions = beads()

    def lowering(state):
        return state.with_parameters(scale=state.parameters["scale"] - 0.1)

    simulation = start(system, positions, mlx_md.Integrator(lowering, 0.002))
    simulation.run(3)
    sizes = np.linspace(0.3, 0.4, system.atoms).round(2)
    simulation.parameters["s[]"] = sizes
    force = replace(system.forces[0], per_atom={"s": sizes, "e": 2}, parameters={"scale": 0.4})
    context = reference_context(to_openmm(replace(system, forces=[force]), positions), positions)
    assert_agrees(simulation, context, ["scale"])

    def energy(stretch):
        context.setPeriodicBoxVectors(*BOX * stretch)
        context.setPositions(positions * stretch)
        return context.getState(energy=True).getPotentialEnergy()._value

    virial = (energy(1 - 1e-6) - energy(1 + 1e-6)) / 2e-6
    bar = virial / 3 / np.linalg.det(BOX) * 16.6053907
    assert simulation.pressure() == pytest.approx(bar, rel=1e-3)


def test_a_stored_system_resumes_and_its_replicas_stack(tmp_path):
    system, positions = beads()
    write_prepared(tmp_path / "beads.mlxmd", Input(system, positions))
    loaded = mlx_md.read_input(tmp_path / "beads.mlxmd")
    first, second, third = (start(each, positions) for each in (system, *[loaded.system] * 2))
    first.parameters["scale"] = 0.5
    first.save_checkpoint(tmp_path / "checkpoint")
    second.load_checkpoint(tmp_path / "checkpoint")
    ensemble = mlx_md.Ensemble([second, third], stacked=True)
    ensemble.run(5)
    first.run(5)
    assert ensemble.stacked
    np.testing.assert_allclose(second.velocities, first.velocities, atol=1e-6)
    assert np.abs(third.velocities - first.velocities).max() > 1e-4
    with pytest.raises(ValueError, match="cutoff, exclusions or groups differ"):
        start(*beads(exclusions=[(0, 1)])).load_checkpoint(tmp_path / "checkpoint")


def test_12_6_4_terms_become_a_table_with_openmms_tail(plain_route):
    rng = np.random.default_rng(0)
    system, positions = random.fluid(rng, 4)
    system.addForce(own := random.nonbonded(rng, positions, "CutoffPeriodic", []))
    custom = openmm.CustomNonbondedForce("-c/r^4; c=ccoef(type1, type2)")
    custom.addTabulatedFunction("ccoef", openmm.Discrete2DFunction(2, 2, [0, 0.1, 0.1, 0.3]))
    custom.addPerParticleParameter("type")
    for atom in range(len(positions)):
        custom.addParticle([atom % 2])
    custom.setNonbondedMethod(custom.CutoffPeriodic)
    custom.setCutoffDistance(own.getCutoffDistance())
    custom.setUseLongRangeCorrection(True)
    system.addForce(custom)
    simulation = simulation_of(system, positions)
    assert simulation.system.forces == ()
    assert_agrees(simulation, reference_context(system, positions))


@pytest.mark.parametrize(
    ("message", "changes"),
    [
        ("has 3 values of 's'", {"per_atom": {"s": [1, 2, 3], "e": 1}}),
        ("'e' must be finite", {"per_atom": {"s": 1, "e": math.nan}}),
        ("e1", {"per_atom": {"s": 1}}),
        ("names atom 99", {"between": [([0], [99])]}),
        ("list of \\(first, second\\)", {"between": ["water", "ions"]}),
        ("must start below a cutoff", {"switch": 0.9}),
        ("needs a periodic box", {"periodic": False}),
        ("needs a box and a cutoff", {"periodic": True, "cutoff": math.inf}),
        ("twice the cutoff", {"cutoff": 1.5, "between": [([0], [1])]}),
        ("does not converge", {"expression": "1 / r^3"}),
    ],
)
def test_mistakes_are_named(message, changes):
    system, positions = beads()
    with pytest.raises(ValueError, match=message):
        start(replace(system, forces=[replace(system.forces[0], **changes)]), positions)


def test_a_sum_over_pairs_cannot_read_another():
    with pytest.raises(ValueError, match="'J' is summed over pairs"):
        mlx_md.CustomGBForce([("I", "r", "pairs"), ("J", "I2 * r", "pairs")], [("J", "atoms")])
