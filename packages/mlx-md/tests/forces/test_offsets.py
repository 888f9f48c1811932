"""Charges and Lennard-Jones values that follow parameters."""

import copy
from dataclasses import replace

import numpy as np
import openmm
import pytest

import mlx_md
from made_up import (
    CUBE,
    SKEWED,
    assert_agrees,
    chains,
    in_float64,
    simulation_of,
)
from mlx_md import files
from mlx_md.files.from_openmm.reading import plain
from mlx_md.files.to_openmm import to_openmm

# "charges" takes those of the first chain from zero, and leaves the system with a net charge.
FIRST = {"charges": 0.0, "sizes": 0.3, "both": 0.6}
LATER = {"charges": 0.8, "sizes": 1.0, "both": 0.1}


def with_offsets(method, box=SKEWED, **options):
    source, positions = chains(method, box, **options)
    force, random = source.getForce(0), np.random.default_rng(5)
    wells = method != "LJPME"
    for name, value in FIRST.items():
        force.addGlobalParameter(name, value)
    for atom in range(5):
        _, sigma, epsilon = force.getParticleParameters(atom)
        force.setParticleParameters(atom, 0, sigma, epsilon if atom else 0)
        force.addParticleParameterOffset("charges", atom, random.uniform(0, 0.5), 0, 0)
    for atom in range(3, 40, 2):
        force.addParticleParameterOffset("sizes", atom, 0, 0.1 * wells, 0.5 * wells)
        force.addParticleParameterOffset("both", atom + 2, 0.2, -0.02 * wells, -0.1 * wells)
    for pair in range(0, 30, 2):
        force.addExceptionParameterOffset("both", pair, 0.05, 0, 0)
        atoms = force.getExceptionParameters(pair)[:2]
        force.setExceptionParameters(pair, *atoms, 0.01, 0.1, 0)
        force.addExceptionParameterOffset("sizes", pair, 0, 0.02, 0.3)
    return source, positions


def at_defaults(source, values):
    """OpenMM takes its tail correction from the default values alone."""
    source = copy.deepcopy(source)
    for index, name in enumerate(FIRST):
        source.getForce(0).setGlobalParameterDefaultValue(index, values[name])
    return source


def following(source):
    """The system, with a tail correction that follows the parameters."""
    system = mlx_md.from_openmm(source)
    offsets = [replace(each, in_tail=True) for each in system.nonbonded.offsets]
    return replace(system, nonbonded=replace(system.nonbonded, offsets=offsets))


def assert_derivatives_agree(source, simulation, values):
    for name, value in values.items():
        below, above = (
            in_float64(at_defaults(source, values | {name: value + step}), simulation)[0]
            for step in (-1e-4, 1e-4)
        )
        slope = (above - below) / 2e-4
        assert simulation.energy_derivative(name) == pytest.approx(slope, rel=5e-5, abs=2e-3), name


@pytest.mark.parametrize(
    ("method", "route"),
    [("PME", "kernels"), ("NoCutoff", "kernels")]
    + [(method, "plain") for method in ("PME", "LJPME", "Ewald", "CutoffPeriodic", "NoCutoff")],
    indirect=["route"],
)
def test_energies_forces_and_derivatives_agree_with_openmm(method, route):
    source, positions = with_offsets(method, CUBE if method == "Ewald" else SKEWED)
    simulation = simulation_of(following(source), positions)
    for values in FIRST, LATER:
        simulation.parameters.update(values)
        assert_agrees(at_defaults(source, values), simulation)
        assert_derivatives_agree(source, simulation, values)
        simulation.run(3)


@pytest.mark.parametrize("route", ["plain"], indirect=True)
def test_with_a_switch_and_periodic_exceptions_through_a_prepared_file(route, tmp_path):
    source, positions = with_offsets("PME", periodic_terms=True)
    source.getForce(0).setUseSwitchingFunction(True)
    source.getForce(0).setSwitchingDistance(0.6)
    positions += np.random.default_rng(0).integers(-1, 2, positions.shape) @ SKEWED
    files.write_prepared(tmp_path / "system", files.Input(following(source), positions))
    simulation = simulation_of(mlx_md.read_input(tmp_path / "system").system, positions)
    assert_agrees(to_openmm(simulation.system, positions), simulation)
    assert_derivatives_agree(source, simulation, FIRST)


@pytest.mark.parametrize("route", ["plain"], indirect=True)
def test_an_openmm_system_keeps_the_tail_of_its_default_values(route):
    source, positions = with_offsets("PME")
    simulation = simulation_of(source, positions)
    simulation.parameters.update(LATER)
    platform = openmm.Platform.getPlatformByName("Reference")

    def tail(values):
        energies = []
        for is_on in True, False:
            source.getForce(0).setUseDispersionCorrection(is_on)
            context = openmm.Context(source, openmm.VerletIntegrator(1), platform)
            context.setPositions(positions)
            for name, value in values.items():
                context.setParameter(name, value)
            energies.append(plain(context.getState(energy=True).getPotentialEnergy()))
        return energies[0] - energies[1]

    assert simulation.energy_terms()["dispersion_correction"] == pytest.approx(tail(LATER), 1e-5)
    without = simulation_of(source, positions)
    without.parameters.update(LATER)
    assert simulation.energy_derivative("sizes") == pytest.approx(
        without.energy_derivative("sizes"), 1e-6
    )


def baked(source, values):
    """The same system with no offsets, at these values."""
    source = copy.deepcopy(source)
    force = source.getForce(0)
    for noun in "Particle", "Exception":
        for index in range(getattr(force, f"getNum{noun}ParameterOffsets")()):
            name, item, *scales = getattr(force, f"get{noun}ParameterOffset")(index)
            *atoms, a, b, c = map(plain, getattr(force, f"get{noun}Parameters")(item))
            new = np.array([a, b, c]) + values[name] * np.array(scales)
            getattr(force, f"set{noun}Parameters")(item, *atoms, *new)
            getattr(force, f"set{noun}ParameterOffset")(index, name, item, 0, 0, 0)
    return mlx_md.from_openmm(source)


@pytest.mark.parametrize("route", ["plain"], indirect=True)
def test_the_pressure_follows_the_tail_and_the_background(route):
    source, positions = with_offsets("PME")
    simulation = simulation_of(following(source), positions)
    simulation.parameters.update(LATER)
    fixed = simulation_of(baked(source, LATER), positions)
    assert type(fixed.engine.field.forces["mesh"]).__name__ == "Mesh"
    np.testing.assert_allclose(simulation.pressure_tensor(), fixed.pressure_tensor(), atol=2e-3)
    assert simulation.energy_terms() == pytest.approx(fixed.energy_terms(), rel=2e-5)


def test_replicas_stack_with_different_values_and_a_change_rebuilds_nothing():
    source, positions = with_offsets("PME")
    system, ends = mlx_md.from_openmm(source), []
    for stacked in True, False:
        each = [simulation_of(system, positions) for _ in range(2)]
        each[1].parameters.update(LATER)
        ensemble = mlx_md.Ensemble(each, stacked)
        ensemble.run(10)
        assert ensemble.stacked == stacked
        ends.append([simulation.velocities for simulation in each])
    np.testing.assert_allclose(*ends, atol=1e-3)
    assert np.abs(ends[0][0] - ends[0][1]).max() > 0.01

    each[0].run(1)  # after which it holds lists, as it does not after a cycle
    loop = each[0].engine.loop
    before = loop.stepper.compilation, loop.progress.lists
    each[0].parameters["charges"] = 0.5
    assert (loop.stepper.compilation, loop.progress.lists.schedule) == (
        before[0],
        before[1].schedule,
    )


def test_what_cannot_follow_a_parameter_is_refused():
    source, _ = with_offsets("PME")
    nonbonded = mlx_md.from_openmm(source).nonbonded
    with pytest.raises(ValueError, match="'sizes' cannot change Lennard-Jones terms with GROMACS"):
        replace(nonbonded, tail_formula="gromacs")
    with pytest.raises(ValueError, match="'charges' cannot change charges, in a reaction field"):
        replace(nonbonded, electrostatics="reaction-field")
    source.getForce(0).setNonbondedMethod(source.getForce(0).LJPME)
    with pytest.raises(ValueError, match="offsets of sigma or epsilon and the method LJPME"):
        mlx_md.from_openmm(source)
