"""OpenMM's own integrators under our driver, beside its Reference platform."""

import copy

import numpy as np
import pytest

import mlx_md
from cases import openmm
from integrator_cases import KT, WELL, Host, Pair, molecules, plain, reference
from mlx_md.openmm import Context
from script_cases import assert_same_path


def only_the_well():
    integrator = openmm.VerletIntegrator(0.002)
    integrator.setIntegrationForceGroups({WELL})
    return integrator


DETERMINISTIC = {
    "verlet": lambda: openmm.VerletIntegrator(0.002),
    "one group": only_the_well,
    "cold langevin": lambda: openmm.LangevinMiddleIntegrator(0, 5, 0.002),
    "cold brownian": lambda: openmm.BrownianIntegrator(0, 50, 0.002),
    "nose-hoover": lambda: openmm.NoseHooverIntegrator(400, 20, 0.002),
}


@pytest.mark.parametrize("name", DETERMINISTIC)
def test_it_follows_the_reference_platform(name):
    pair = Pair(DETERMINISTIC[name])
    pair.step(30)
    for integrator in pair.integrators:
        integrator.setStepSize(0.001)
    pair.step(20)


@pytest.mark.parametrize("thermostat", [(), (0, 5)])
def test_steps_of_varying_length_are_those_of_the_reference_platform(thermostat):
    def readings(context):
        state, length = context.getState(energy=True), context.getIntegrator().getStepSize()
        return state.getStepCount(), *map(
            plain, (state.getTime(), state.getKineticEnergy(), length)
        )

    kind = openmm.VariableLangevinIntegrator if thermostat else openmm.VariableVerletIntegrator
    system, *start = molecules()
    ours, theirs = (kind(*thermostat, 0.001) for _ in range(2))
    contexts = Context(system, ours), reference(system, theirs, *start)
    contexts[0].setState(contexts[1].getState(positions=True, velocities=True))
    assert_same_path(contexts, 20)
    for integrator in ours, theirs:
        integrator.stepTo(0.3)
    assert_same_path(contexts, 0)
    np.testing.assert_allclose(*map(readings, contexts), rtol=2e-4)

    # The Reference platform loses the time at such a limit. Float32 rounds this one down.
    ours.setMaximumStepSize(0.0007)
    ours.step(20)
    step, time, *_ = readings(contexts[0])
    ours.stepTo(time + 0.007)
    assert readings(contexts[0])[:2] == (step + 10, time + 0.007)


def test_langevin_steps_of_varying_length_give_the_temperature():
    system, *start = molecules(100)
    integrator = openmm.VariableLangevinIntegrator(600, 100, 0.001)
    host, energies = Host(system, integrator, *start), []
    integrator.step(30)
    for _ in range(30):
        integrator.step(5)
        energies.append(host.ours.kinetic_energy())
    assert np.mean(energies) == pytest.approx(700 * KT, rel=0.05)


def test_a_compound_integrator_runs_its_current_member():
    def make():
        compound = openmm.CompoundIntegrator()
        compound.addIntegrator(openmm.VerletIntegrator(0.002))
        compound.addIntegrator(openmm.LangevinMiddleIntegrator(0, 20, 0.001))
        return compound

    pair, compiled = Pair(make), []
    for current in 0, 1, 0:
        for integrator in pair.integrators:
            integrator.setCurrentIntegrator(current)
            integrator.getIntegrator(1).setFriction(10)
        pair.step(15)
        compiled.append(pair.host.ours.engine.loop.stepper._compiled_steps)
    assert compiled[0] is compiled[2] is not compiled[1]
    assert pair.host.ours.time == pytest.approx(0.075)


def test_a_chain_has_openmms_energy_and_goes_on_from_openmms_state():
    pair = Pair(lambda: openmm.NoseHooverIntegrator(400, 20, 0.002, 3, 2, 3))
    pair.step(20)
    for integrator in pair.integrators:
        integrator.setTemperature(200)
    pair.step(20)
    ours, theirs = (plain(each.computeHeatBathEnergy()) for each in pair.integrators)
    assert ours == pytest.approx(theirs, rel=1e-3)
    pair.move_to_a_new_host()
    pair.step(20)


def test_andersen_collisions_give_the_temperature():
    system, *start = molecules(100)
    integrator = openmm.VerletIntegrator(0.002)
    settings = {"AndersenTemperature": 600, "AndersenCollisionFrequency": 100}
    host = Host(system, integrator, *start, [openmm.AndersenThermostat(1, 1)], **settings)
    integrator.step(30)
    energies = [integrator.step(5) or host.kinetic_energy() for _ in range(30)]
    assert np.mean(energies) == pytest.approx(700 * KT, rel=0.05)


def test_brownian_motion_has_einsteins_diffusion():
    system, positions, velocities = molecules(300, constrained=False)
    integrator = openmm.BrownianIntegrator(300, 50, 0.002)
    integrator.setIntegrationForceGroups(0)
    host = Host(system, integrator, positions, velocities)
    integrator.step(10)
    weighted = host.system.masses @ np.square(host.ours.positions - positions).sum(axis=1) / 2700
    assert weighted == pytest.approx(2 * KT / 50 * 0.02, rel=0.1)


def test_an_integrator_serves_one_context():
    system, *start = molecules()
    integrator = openmm.VerletIntegrator(0.002)
    host = Host(system, integrator, *start)
    with pytest.raises(openmm.OpenMMException, match="already bound"):
        Host(system, integrator, *start)
    with pytest.raises(openmm.OpenMMException, match="not bound"):
        copy.deepcopy(integrator).step(1)
    assert host.ours.step == 0


def test_every_member_that_is_refused_is_named():
    compound = openmm.CompoundIntegrator()
    compound.addIntegrator(openmm.DPDIntegrator(300, 1, 1, 0.001))
    compound.addIntegrator(openmm.QTBIntegrator(300, 1, 0.001))
    system, *start = molecules()
    with pytest.raises(mlx_md.UnsupportedError, match=r"DPD.*\n.*QTB"):
        Host(system, compound, *start)
