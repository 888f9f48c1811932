"""What OpenMM's tutorials do, on small systems."""

import random
from pathlib import Path

import numpy as np
import pytest

from cases import app, openmm, unit
from mlx_md.openmm import Simulation
from script_cases import REFERENCE, assert_same_energy, assert_same_path, both, chains, plain

STORED = Path(__file__).parent.parent / "stored"


def test_a_checkpoint_of_the_first_release_goes_on_as_that_did():
    """The stored positions are those that it reached itself, with the checkpoint's noise."""
    system = chains()[0]
    system.addForce(openmm.MonteCarloBarostat(1, 300, 1000))
    simulation = Simulation(None, system, openmm.LangevinMiddleIntegrator(300, 5, 0.001))
    simulation.loadCheckpoint(str(STORED / "script-v1.chk"))
    assert simulation.context.getParameter("MonteCarloPressure") == 50
    simulation.step(20)
    state = simulation.context.getState(positions=True)
    assert (state.getStepCount(), plain(state.getTime())) == (540, pytest.approx(0.04))
    expected = np.loadtxt(STORED / "script-step-540-v1.txt")
    np.testing.assert_allclose(plain(state.getPositions(asNumpy=True)), expected, atol=1e-5)


@pytest.mark.usefixtures("plain_route")
def test_interaction_energies_from_offsets_on_atoms_without_values():
    system, positions = chains("NoCutoff", 2)
    force = system.getForce(3)
    for name in "solute", "solvent":
        force.addGlobalParameter(name, 1)
    for atom in range(8):
        values = force.getParticleParameters(atom)
        force.addParticleParameterOffset("solute" if atom < 4 else "solvent", atom, *values)
        force.setParticleParameters(atom, 0, 0, 0)
    contexts, energies = both(system, positions), []
    for solute, solvent in (1, 1), (1, 0), (0, 1):
        for context in contexts:
            context.setParameter("solute", solute)
            context.setParameter("solvent", solvent)
        energies.append(assert_same_energy(contexts, {3}))
    assert abs(energies[0] - energies[1] - energies[2]) > 0.05


@pytest.mark.usefixtures("plain_route")
def test_frozen_atoms_may_be_constrained_to_each_other():
    system, positions = chains("NoCutoff", 2)
    for atom in range(4):
        system.setParticleMass(atom, 0 * unit.amu)
    system.addConstraint(0, 1, 0.1)
    system.addForce(openmm.CMMotionRemover())
    contexts = both(system, [openmm.Vec3(*row) * 10 * unit.angstrom for row in positions])
    assert_same_path(contexts, 20)
    after = plain(contexts[0].getState(positions=True).getPositions(asNumpy=True))
    np.testing.assert_allclose(after[:4], positions[:4], atol=1e-7)


def umbrella(kind, *platform):
    system, positions = chains("NoCutoff", 1)
    bias = openmm.CustomTorsionForce("20*min(d, 2*3.1415926535-d)^2; d=abs(theta-theta0)")
    bias.addGlobalParameter("theta0", 0)
    bias.addTorsion(0, 1, 2, 3)
    system.addForce(bias)
    simulation = kind(None, system, openmm.LangevinIntegrator(300, 0, 0.001), *platform)
    simulation.context.setPositions(positions)
    return simulation


@pytest.mark.usefixtures("plain_route")
@pytest.mark.skipif(not hasattr(app, "ReplicaExchangeSampler"), reason="this OpenMM has none")
def test_the_samplers_of_several_states_take_the_same_decisions():
    """Without friction, only Python's random numbers count."""
    states, found = [{"theta0": angle} for angle in (0.8, 1.0, 1.2)], []
    for made_by in (Simulation,), (app.Simulation, REFERENCE):
        random.seed(0)
        np.random.seed(0)  # noqa: NPY002
        exchange, visited = app.ReplicaExchangeSampler(states, umbrella(*made_by), 3), []
        expanded = app.ExpandedEnsembleSampler(states, simulation := umbrella(*made_by), 3)
        for _ in range(6):
            exchange.simulate(1)
            simulation.step(3)
            visited.append((*exchange.replicaStateIndex, expanded.currentStateIndex))
        found.append(visited)
    assert found[0] == found[1]
    assert len(set(found[0])) > 3
