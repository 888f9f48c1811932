"""The calls on a context and on its forces, beside OpenMM's Reference platform."""

import copy

import numpy as np
import pytest

import mlx_md
from cases import app, openmm, unit
from mlx_md.openmm import Context, Simulation
from script_cases import REFERENCE, assert_same_energy, assert_same_path, both, chains, plain

pytestmark = pytest.mark.usefixtures("plain_route")


def spring(group=5):
    force = openmm.CustomExternalForce("k*((x-x0)^2+y^2)+pull*z")
    force.addGlobalParameter("k", 50)
    force.addGlobalParameter("pull", 0)
    force.addPerParticleParameter("x0")
    force.addParticle(0, [0.3])
    force.setForceGroup(group)
    return force


def distance():
    force = openmm.CustomBondForce("scale*r")
    force.addPerBondParameter("scale")
    force.addBond(0, 5, [1])
    return force


def test_each_force_group_has_its_own_energy_and_forces():
    system, positions = chains()
    system.getForce(3).setReciprocalSpaceForceGroup(4)
    system.addForce(spring(31))
    second = copy.copy(system.getForce(3))
    second.setForceGroup(6)
    second.setReciprocalSpaceForceGroup(-1)
    system.addForce(second)
    contexts = both(system, positions)
    for _ in range(2):
        for groups in {0}, {1}, {2}, {3}, {4}, {6}, {31}, {9}, {1, 4, 31}, 0b1001, -1:
            assert_same_energy(contexts, groups)
        assert_same_path(contexts, 2)
    assert not contexts[0].runner.model.names.keys() & {0, 1, 2}, "steps keep the fused kernel"


def test_only_the_integrated_groups_move_and_are_minimized():
    contexts = both(*chains("NoCutoff", 2))
    assert_same_path(contexts, 2)
    for context in contexts:
        context.getIntegrator().setIntegrationForceGroups({0, 1})
    assert_same_path(contexts, 10)
    openmm.LocalEnergyMinimizer.minimize(contexts[0], 0.5)
    assert plain(contexts[0].getState(energy=True, groups={0, 1}).getPotentialEnergy()) < 1e-3


def test_steering_keeps_the_simulation_and_the_centre_of_mass():
    system, positions = chains("NoCutoff", 2)
    system.addForce(spring())
    system.addForce(openmm.CMMotionRemover())
    contexts = both(system, positions)
    stepper = contexts[0].runner.simulation().engine.loop.stepper
    compilations = set()
    for pull in range(0, 500, 50):
        for context in contexts:
            context.setParameter("pull", pull * unit.kilocalorie_per_mole / unit.nanometer)
        assert_same_path(contexts, 5)
        compilations.add(stepper.compilation)
    assert contexts[0].runner.simulation().engine.loop.stepper is stepper
    assert len(compilations) == 1
    assert not stepper.moves, "which would end a chunk at each step"
    assert contexts[0].getParameters().asdict() == contexts[1].getParameters().asdict()


@pytest.mark.parametrize("method", ["NoCutoff", "CutoffNonPeriodic"])
def test_a_periodic_restraint_leaves_the_other_forces_without_a_box(method):
    system, positions = chains(method, 2)
    positions[4:, 2] += 1.1 * (method == "NoCutoff")  # where an image is nearer
    system.getForce(3).setUseSwitchingFunction(True)
    system.getForce(3).setSwitchingDistance(0.5)
    system.getForce(3).setCutoffDistance(1.5)
    restraint = openmm.CustomExternalForce("100*periodicdistance(x, y, z, 2, 0, 0)^2")
    restraint.addParticle(0)
    system.addForce(restraint)
    system.addForce(born())
    contexts = both(system, positions)
    assert_same_path(contexts, 5)
    for groups in -1, {3}:
        assert_same_energy(contexts, groups)


def test_a_run_that_blows_up_raises_what_either_kind_of_script_catches():
    context = both(*chains("NoCutoff", 2), lambda: openmm.VerletIntegrator(0.05))[0]
    with pytest.raises(openmm.OpenMMException) as failure:
        context.getIntegrator().step(100)
    assert isinstance(failure.value, mlx_md.SimulationError)
    assert failure.value.step == context.getStepCount()
    assert "Particle coordinate is NaN" in str(failure.value)


def test_atoms_at_one_place_have_an_energy_that_is_not_finite():
    system, positions = chains("NoCutoff", 2)
    positions[4] = positions[0]
    state = both(system, positions)[0].getState(energy=True)
    assert not np.isfinite(plain(state.getPotentialEnergy()))


def test_derivatives_are_those_of_the_forces_that_ask_for_them():
    system, positions = chains("NoCutoff", 2)
    for group, asks in (5, True), (6, True), (7, False):
        force = openmm.CustomBondForce(f"a^2*r^{group}")
        force.addGlobalParameter("a", 2)
        force.addGlobalParameter("unread", 1)
        force.addBond(0, 4)
        force.setForceGroup(group)
        for name in ("a", "unread") if asks else ():
            force.addEnergyParameterDerivative(name)
        system.addForce(force)
    contexts = both(system, positions)
    for groups in -1, {6}:
        ours, theirs = (c.getState(getParameterDerivatives=True, groups=groups) for c in contexts)
        assert ours.getDataTypes() == theirs.getDataTypes()
        expected = dict(theirs.getEnergyParameterDerivatives())
        assert ours.getEnergyParameterDerivatives().asdict() == pytest.approx(expected, rel=1e-5)


def soft_pairs():
    force = openmm.CustomNonbondedForce("e1*e2*exp(-r)")
    force.addPerParticleParameter("e")
    for _ in range(8):
        force.addParticle([1])
    for first in 0, 4:
        force.createExclusionsFromBonds([(first + k, first + k + 1) for k in range(3)], 3)
    return force


def born():
    force = openmm.GBSAOBCForce()
    for atom in range(8):
        force.addParticle(0.1 * (atom - 4), 0.15, 0.8)
    return force


UPDATES = {
    "bonds": (0, lambda f, x: f.setBondParameters(0, 0, 1, 0.1 + x / 50, 2e5)),
    "angles": (1, lambda f, x: f.setAngleParameters(0, 0, 1, 2, x / 2, 200)),
    "torsions": (2, lambda f, x: f.setTorsionParameters(0, 0, 1, 2, 3, 2, x, 9)),
    "charges": (3, lambda f, x: f.setParticleParameters(0, x / 3, 0.3, 0.5)),
    "wells": (3, lambda f, x: f.setParticleParameters(1, -0.3, 0.3 + x / 20, 3 * x)),
    "external": (spring, lambda f, x: f.setParticleParameters(0, 0, [x])),
    "pairs": (soft_pairs, lambda f, x: f.setParticleParameters(0, [3 * x])),
    "born": (born, lambda f, x: f.setParticleParameters(0, x, 0.15, 0.8)),
}


@pytest.mark.parametrize("name", UPDATES)
def test_updating_parameters(name):
    (system, positions), (which, change) = chains("NoCutoff", 2), UPDATES[name]
    force = system.getForce(which if isinstance(which, int) else system.addForce(which()))
    contexts, engines = both(system, positions), []
    assert_same_path(contexts, 2)
    for value in 1, 2, 3:
        before = assert_same_energy(contexts)
        assert_same_energy(contexts, {1, 3})
        change(force, value)
        system.getForce(0).setBondParameters(3, 4, 5, 0.15 + value / 100, 1e5)  # and no update
        assert assert_same_energy(contexts) == before
        for context in contexts:
            force.updateParametersInContext(context)
        assert abs(assert_same_energy(contexts) - before) > 0.05
        assert_same_path(contexts, 2)
        engines.append(contexts[0].runner.simulation().engine)
    assert engines[1 if which == 3 else 0] is engines[2]
    assert contexts[0].getStepCount() == 8
    assert plain(contexts[0].getTime()) == pytest.approx(0.008)


def test_an_alchemical_path_of_updates_soon_keeps_its_simulation():
    system, positions = chains()
    force, contexts, engines = system.getForce(3), both(system, positions), []
    atoms = [force.getParticleParameters(k) for k in range(4)]
    exceptions = [force.getExceptionParameters(k) for k in range(6)]
    for x in 0.9, 0.8, 0.6, 0.3, 0.1, 0:
        for k, (charge, sigma, epsilon) in enumerate(atoms):
            force.setParticleParameters(k, x * charge, sigma, x * epsilon)
        for k, (a, b, product, sigma, epsilon) in enumerate(exceptions):
            force.setExceptionParameters(k, a, b, (x * x + 0.01) * product, sigma, epsilon)
        for context in contexts:
            force.updateParametersInContext(context)
        assert_same_energy(contexts)
        engines.append(contexts[0].runner.simulation().engine)
    assert engines[1] is engines[4]
    assert not contexts[0].getParameters()


def test_an_update_that_changes_nothing_keeps_the_simulation():
    system, positions = chains("NoCutoff", 2)
    context = both(system, positions)[0]
    engine = context.runner.simulation().engine
    for force in system.getForces():
        force.updateParametersInContext(context)
    assert context.runner.simulation().engine is engine


def test_an_update_leaves_the_settings_of_a_force():
    system, positions = chains("CutoffNonPeriodic", 2)
    nonbonded, pairs = system.getForce(3), system.getForce(system.addForce(soft_pairs()))
    contexts = both(system, positions)
    nonbonded.setCutoffDistance(0.5)
    nonbonded.setParticleParameters(0, 0.5, 0.3, 0.5)
    pairs.setEnergyFunction("e1*e2")
    pairs.setParticleParameters(0, [3])
    for context in contexts:
        nonbonded.updateParametersInContext(context)
        pairs.updateParametersInContext(context)
    assert_same_energy(contexts)


@pytest.mark.parametrize("kind", ["centroids", "variable"])
def test_wrapping_keeps_together_what_a_bias_joins(kind):
    system, positions = chains("CutoffPeriodic", 2)
    if kind == "centroids":
        bias = openmm.CustomCentroidBondForce(2, "100*distance(g1, g2)")
        bias.addBond([bias.addGroup([0, 1]), bias.addGroup([4, 5])])
    else:
        bias = openmm.CustomCVForce("100*d")
        bias.addCollectiveVariable("d", distance())
    system.addForce(bias)
    contexts = both(system, positions - [0, 0, 0.4])
    before = assert_same_energy(contexts)
    for context in contexts:
        context.setState(context.getState(positions=True, enforcePeriodicBox=True))
    assert assert_same_energy(contexts) == pytest.approx(before, rel=1e-5)
    assert contexts[0].getMolecules() == contexts[1].getMolecules()


def test_a_state_with_restraints_loads_after_they_are_taken_off():
    system, positions = chains("NoCutoff", 2)
    index, contexts = system.addForce(spring()), both(system, positions)
    saved = contexts[0].getState(positions=True, parameters=True)
    system.removeForce(index)
    for context in contexts:
        context.reinitialize(preserveState=True)
        context.setState(saved)
    assert_same_path(contexts, 2.0)


def test_a_checkpoint_that_is_refused_raises_what_a_script_catches():
    ours, theirs = both(*chains("NoCutoff", 2))
    for data, cause in (theirs.createCheckpoint(), "use saveState"), (b"cut", "^the checkpoint is"):
        with pytest.raises(openmm.OpenMMException, match=cause):
            ours.loadCheckpoint(data)


def test_an_update_cannot_add_terms():
    system, positions = chains("NoCutoff", 2)
    context = both(system, positions)[0]
    system.getForce(0).addBond(0, 7, 1, 1)
    with pytest.raises(openmm.OpenMMException, match="getNumBonds"):
        system.getForce(0).updateParametersInContext(context)


def test_collective_variables_and_the_inner_context():
    system, positions = chains("NoCutoff", 2)
    bias = openmm.CustomCVForce("k*(d-size)^2")
    bias.addGlobalParameter("k", 30)
    bias.addCollectiveVariable("size", openmm.RGForce())
    bias.addCollectiveVariable("d", distance())
    system.addForce(bias)
    contexts = both(system, positions)
    for scale in 2, 3:
        values = [bias.getCollectiveVariableValues(context) for context in contexts]
        assert values[0] == pytest.approx(values[1], rel=1e-5)
        inner = [bias.getInnerContext(context) for context in contexts]
        assert assert_same_energy(inner, {1}) == pytest.approx(values[1][1], rel=1e-5)
        for context in inner:
            variable = context.getSystem().getForce(1)
            variable.setBondParameters(0, 0, 5, [scale])
            variable.updateParametersInContext(context)
        assert_same_path(contexts, 3)
        assert_same_energy(contexts)


def test_metadynamics_builds_the_same_bias():
    results = []
    for kind in Simulation, lambda *given: app.Simulation(*given, REFERENCE):
        system, positions = chains("NoCutoff", 2)
        variables = []
        for first in 0, 4:
            angle = openmm.CustomTorsionForce("theta")
            angle.addTorsion(*range(first, first + 4))
            variables.append(app.BiasVariable(angle, -np.pi, np.pi, 0.5, True, 21))
        sampler = app.Metadynamics(system, variables, 300, 5, 4.0, 5)
        simulation = kind(None, system, openmm.VerletIntegrator(0.002))
        simulation.context.setPositions(positions)
        sampler.step(simulation, 30)
        simulation.context.loadCheckpoint(simulation.context.createCheckpoint())
        sampler.step(simulation, 10)
        results.append(plain(sampler.getFreeEnergy()))
    assert results[1].min() < -10
    np.testing.assert_allclose(*results, atol=0.01)


def test_simulated_tempering_changes_the_thermostat_and_the_barostat(tmp_path):
    system, positions = chains("CutoffPeriodic")
    system.addForce(barostat := openmm.MonteCarloBarostat(1, 300, 2))
    simulation = Simulation(None, system, openmm.LangevinMiddleIntegrator(300, 1, 0.001))
    simulation.context.setPositions(positions)
    temperatures = [300 * unit.kelvin, 301 * unit.kelvin]
    sampler = app.SimulatedTempering(
        simulation, temperatures, weights=[0, 50], tempChangeInterval=2, reportInterval=4,
        reportFile=str(tmp_path / "log"),
    )  # fmt: skip
    sampler.step(8)
    assert sampler.currentTemperature == 1
    assert simulation.context.getParameter(barostat.Temperature()) == 301
    assert simulation.context.runner.simulation().target_temperature == 301


@pytest.mark.parametrize("method", ["PME", "LJPME"])
def test_the_mesh_that_is_reported_gives_the_same_energy(method):
    system, positions = chains(method)
    context, force = both(system, positions)[0], system.getForce(3)
    force.setPMEParameters(*force.getPMEParametersInContext(context))
    if method == "LJPME":
        force.setLJPMEParameters(*force.getLJPMEParametersInContext(context))
    else:
        with pytest.raises(openmm.OpenMMException, match="LJPME"):
            force.getLJPMEParametersInContext(context)
    assert_same_energy([context, both(system, positions)[1]])


def test_a_minimization_reporter_sees_each_iteration_and_can_stop():
    class Reporter(openmm.MinimizationReporter):
        def report(self, iteration, x, grad, args):
            judge.setPositions(np.reshape(x, (-1, 3)))
            state = judge.getState(energy=True, forces=True)
            assert args["system energy"] == pytest.approx(plain(state.getPotentialEnergy()), 1e-4)
            np.testing.assert_allclose(grad, -plain(state.getForces(True)).ravel(), atol=0.05)
            seen.append((iteration, args["system energy"]))
            return iteration == 3

    (context, judge), seen = both(*chains("NoCutoff", 2)), []
    openmm.LocalEnergyMinimizer.minimize(context, reporter=Reporter())
    assert [iteration for iteration, _ in seen] == [0, 1, 2, 3]
    assert assert_same_energy([context, judge]) == pytest.approx(seen[-1][1])
    assert seen[-1][1] < seen[0][1]


def test_a_tight_constraint_tolerance_is_met_or_said(capsys):
    system, positions = chains("NoCutoff", 2)
    pairs = np.array([(0, 1), (1, 2), (2, 3), (4, 5)])
    for pair in pairs.tolist():
        system.addConstraint(*pair, 0.15)
    integrator = openmm.LangevinMiddleIntegrator(300, 1, 0.002)
    integrator.setConstraintTolerance(3e-9)
    context = Context(system, integrator)
    assert "constraints are held to 1e-06, not 3e-09" in capsys.readouterr().err
    context.setPositions(positions)
    integrator.step(10)
    ends = plain(context.getState(positions=True).getPositions(asNumpy=True))[pairs]
    assert np.abs(np.linalg.norm(ends[:, 0] - ends[:, 1], axis=1) / 0.15 - 1).max() < 1e-6
    with pytest.raises(mlx_md.UnsupportedError, match="double precision"):
        Context(
            system, openmm.VerletIntegrator(0.001), context.getPlatform(), {"Precision": "double"}
        )


@pytest.mark.parametrize("seed", range(2))
def test_calls_in_any_order_leave_what_openmm_has(seed):
    system, positions = chains("CutoffPeriodic", 2)
    for force in spring(), openmm.CMMotionRemover():
        system.addForce(force)
    contexts, random = both(system, positions), np.random.default_rng(seed)
    saved = [context.getState(True, True, parameters=True) for context in contexts]

    def updated(index, setter, *values):
        getattr(system.getForce(index), setter)(*values)
        return lambda context: system.getForce(index).updateParametersInContext(context)

    calls = [
        lambda x: lambda c: c.getIntegrator().step(2),
        lambda x: lambda c: c.setParameter("k", 100 * x),
        lambda x: lambda c: c.setPositions(positions + x),
        lambda x: lambda c: c.setVelocities(x * np.cos(30 * positions)),
        lambda x: lambda c: c.setPeriodicBoxVectors(*(2.1 + x) * np.eye(3)),
        lambda x: lambda c: c.setTime(x),
        lambda x: lambda c: c.reinitialize(True),
        lambda x: lambda c: c.loadCheckpoint(c.createCheckpoint()),
        lambda x: lambda c: c.setState(saved[contexts.index(c)]),
        lambda x: lambda c: c.getIntegrator().setIntegrationForceGroups(1 + int(63 * x)),
        lambda x: updated(0, "setBondParameters", 0, 0, 1, 0.14 + x / 50, 1e5),
        lambda x: updated(3, "setParticleParameters", 0, x, 0.3, 0.5),
        lambda x: updated(4, "setParticleParameters", 0, 0, [x]),
    ]
    for index in np.r_[random.permutation(len(calls)), random.permutation(len(calls))]:
        call = calls[index](random.uniform())
        for context in contexts:
            call(context)
        if random.uniform() < 0.4:
            assert_same_path(contexts, 1)
            assert_same_energy(contexts, int(random.integers(64)))
    assert_same_path(contexts, 1)
    assert contexts[0].getStepCount() == contexts[1].getStepCount()
    assert plain(contexts[0].getTime()) == pytest.approx(plain(contexts[1].getTime()))
