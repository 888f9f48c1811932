"""OpenMM's PythonForce, beside its Reference platform."""

import copy
import pickle

import pytest

from cases import openmm, unit
from script_cases import assert_same_energy, assert_same_path, both, chains, plain

pytestmark = pytest.mark.usefixtures("plain_route")


def trap(state):
    positions, k = plain(state.getPositions(asNumpy=True)), state.getParameters()["k"]
    return k * (positions**2).sum() * unit.kilojoule_per_mole, -2 * k * positions


@pytest.mark.parametrize("copied", [False, True])
def test_a_python_force(copied):
    system, positions = chains("NoCutoff", 2)
    force = openmm.PythonForce(trap if copied else lambda state: trap(state), {"k": 100})
    force.setParticles([6, 1])
    force.setForceGroup(7)
    system.addForce(force)
    if copied:
        assert b"mlx_md" not in pickle.dumps(system) + bytes.fromhex(
            openmm.XmlSerializer.serialize(force).split('function="')[1].split('"')[0]
        )
    contexts = both(copy.deepcopy(system) if copied else system, positions)
    for context in contexts:
        context.setParameter("k", 300)
    assert assert_same_energy(contexts, {7}) > 10
    assert_same_path(contexts, 10)


def test_the_function_is_told_the_time_and_every_parameter():
    seen = []

    def ramp(state):
        seen.append((state.getStepCount(), dict(state.getParameters())))
        positions, k = plain(state.getPositions(True)), 1e5 * plain(state.getTime())
        return k * (positions**2).sum(), -2 * k * positions

    system, positions = chains("NoCutoff", 2)
    system.addForce(openmm.PythonForce(ramp, {"own": 0.1}))
    system.addForce(openmm.AndersenThermostat(300, 0))
    contexts = both(system, positions)
    for context in contexts:
        context.setTime(0.01)
    assert_same_path(contexts, 3)
    assert seen[:3] == seen[3:]
    assert assert_same_energy(contexts) > 1000


def test_the_function_is_called_again_at_the_same_positions():
    def outside(state):
        return trap(state)[0] * scale, trap(state)[1] * scale

    system, positions = chains("NoCutoff", 2)
    system.addForce(openmm.PythonForce(outside, {"k": 100}))
    contexts = both(system, positions)
    for scale in 1, 2:  # noqa: B007
        for groups in -1, {0}:
            assert_same_energy(contexts, groups)


def test_it_can_be_a_collective_variable():
    system, positions = chains("NoCutoff", 2)
    mixed = openmm.CustomCVForce("weight*learned^2/100")
    mixed.addCollectiveVariable("learned", openmm.PythonForce(trap, {"k": 30}))
    mixed.addGlobalParameter("weight", 1)
    mixed.addEnergyParameterDerivative("weight")
    system.addForce(mixed)
    contexts = both(system, positions)
    for context in contexts:
        context.setParameter("weight", 0.4)
        context.setParameter("k", 50)
    assert_same_path(contexts, 5)
    assert_same_energy(contexts)
    (ours,), (theirs,) = map(mixed.getCollectiveVariableValues, contexts)
    assert ours == pytest.approx(theirs, rel=1e-5)
    slopes = contexts[0].getState(parameterDerivatives=True).getEnergyParameterDerivatives()
    assert slopes.values()[0] == pytest.approx(theirs**2 / 100, rel=1e-5)
    contexts[0].loadCheckpoint(contexts[0].createCheckpoint())
    assert_same_path(contexts, 2)
