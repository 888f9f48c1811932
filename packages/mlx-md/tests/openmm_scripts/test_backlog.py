"""Short runs that wait to be done together, as they do on a GPU, beside the Reference platform."""

import mlx.core as mx
import numpy as np
import pytest

from cases import openmm, unit
from mlx_md import _simt
from mlx_md.engine import loop
from mlx_md.engine.evaluator import Evaluator
from mlx_md.engine.pace import Pace
from mlx_md.openmm import Context
from script_cases import assert_same_energy, assert_same_path, both, chains, plain


@pytest.fixture(autouse=True)
def pace_of_a_gpu(monkeypatch):
    """A backlog then holds 50 steps."""
    pace = Pace(4, 8, 2)
    monkeypatch.setattr(loop, "pace_for", lambda *_: pace)


def steered(method="NoCutoff", count=2):
    """Two forces share the parameter."""
    system, positions = chains(method, count)
    bond = openmm.CustomBondForce("r")
    bond.addBond(0, 5)
    spring = openmm.CustomCVForce("k*(d-r0)^2")
    spring.addCollectiveVariable("d", bond)
    spring.addGlobalParameter("k", 2000)
    spring.setForceGroup(7)
    wall = openmm.CustomExternalForce("300*(x-r0)^2")
    wall.addParticle(3)
    for force in wall, spring:
        force.addGlobalParameter("r0", 0.7)
        system.addForce(force)
    return system, positions


def velocity_verlet():
    """It keeps forces from one step to the next."""
    integrator = openmm.CustomIntegrator(0.001)
    integrator.addGlobalVariable("damping", 1)
    integrator.addPerDofVariable("path", 0)
    integrator.addComputePerDof("v", "damping*v+dt/2*f/m")
    integrator.addComputePerDof("x", "x+dt*v")
    integrator.addComputePerDof("v", "v+dt/2*f/m")
    integrator.addComputePerDof("path", "path+dt*abs(v)")
    return integrator


def count_runs(context, monkeypatch):
    engine, runs = context.runner.simulation().engine, []
    run = engine.run
    monkeypatch.setattr(engine, "run", lambda steps: (runs.append(steps), run(steps)))
    return runs


@pytest.mark.parametrize("cycles", [0, 12])
def test_each_step_has_the_parameters_of_its_call(cycles, monkeypatch):
    monkeypatch.setattr(loop, "pace_for", lambda *_: Pace(4, 8, 2, cycles))
    contexts, random = both(*steered("PME", 8)), np.random.default_rng(0)
    runs, done = count_runs(contexts[0], monkeypatch), 0
    ours = contexts[0].runner.simulation().engine.loop
    compilation = ours.stepper.compilation
    for call, steps in enumerate(random.integers(0, 6, 40).tolist()):
        values = {"r0": random.uniform(0.3, 1.1)} | ({"k": 500.0 * call} if call % 9 == 8 else {})
        for context in contexts:
            for name, value in values.items():
                context.setParameter(name, value)
            context.getIntegrator().step(steps or 1)
        done += steps or 1
        assert contexts[0].getStepCount() == done
        assert plain(contexts[0].getTime()) == pytest.approx(0.001 * done)
        if call == 20:  # a list that is kept too long, so that steps are repeated
            ours.plan = ours.plan._replace(outer_skin=0.01, outer_life=100, inner_life=0)
            ours.maker.prepare(ours.box, 0.01)
            ours.progress, ours._review_at = ours.progress.unlisted(), 10**6
    assert sum(runs) < done
    assert len(runs) <= 3
    contexts[0].setParameter("r0", 0.5)
    contexts[1].setParameter("r0", 0.5)
    assert_same_path(contexts, 0)
    assert_same_energy(contexts, {7})
    assert ours.counts["replays"]
    assert ours.stepper.compilation is compilation


@pytest.mark.usefixtures("plain_route")
@pytest.mark.parametrize(
    ("make", "change"),
    [
        (lambda: openmm.VerletIntegrator(0.001), lambda i: i.setStepSize(0.0005)),
        (lambda: openmm.VerletIntegrator(0.001), lambda i: i.setIntegrationForceGroups({0, 1})),
        (lambda: openmm.LangevinMiddleIntegrator(0, 1, 0.001), lambda i: i.setFriction(90)),
        (velocity_verlet, lambda i: i.setGlobalVariable(0, 0.9)),
        (velocity_verlet, lambda i: i.setPerDofVariable(0, np.ones((8, 3)))),
    ],
)
def test_a_setting_counts_only_for_later_steps(make, change, monkeypatch):
    contexts = both(*steered(), make)
    runs = count_runs(contexts[0], monkeypatch)
    for context in contexts:
        for call in range(8):
            if call == 4:
                change(context.getIntegrator())
            context.setParameter("r0", 0.1 * call)
            context.getIntegrator().step(2)
    if make is velocity_verlet:
        paths = [context.getIntegrator().getPerDofVariable(0) for context in contexts]
        np.testing.assert_allclose(*paths, atol=1e-5)
    assert_same_path(contexts, 0)
    assert runs[:2] == [2, 6]
    assert plain(contexts[0].getTime()) == pytest.approx(plain(contexts[1].getTime()))


@pytest.mark.usefixtures("plain_route")
def test_restraints_are_moved_by_updates_without_a_pause(monkeypatch):
    system, positions = chains("NoCutoff", 2)
    trap = openmm.CustomExternalForce("k*(x-x0)^2")
    for name in "k", "x0":
        trap.addPerParticleParameter(name)
    for atom in range(8):
        trap.addParticle(atom, [900, positions[atom, 0]])
    pull = openmm.CustomCentroidBondForce(2, "2000*(distance(g1,g2)-r0)^2")
    pull.addPerBondParameter("r0")
    pull.addBond([pull.addGroup([0, 1]), pull.addGroup([6, 7])], [0.7])
    twist = openmm.PeriodicTorsionForce()
    twist.addTorsion(0, 1, 2, 3, 1, 0, 90)
    for group, force in enumerate((trap, pull, twist), 8):
        force.setForceGroup(group)
        system.addForce(force)
    contexts, random = both(system, positions), np.random.default_rng(0)

    def move(forces):
        atom = int(random.integers(8))
        trap.setParticleParameters(atom, atom, [random.uniform(500, 900), random.uniform(0, 0.5)])
        pull.setBondParameters(0, [0, 1], [random.uniform(0.4, 1)])
        twist.setTorsionParameters(0, 0, 1, 2, 3, 2, random.uniform(0, 3), 90)
        for context in contexts:
            for force in forces:
                force.updateParametersInContext(context)

    move([twist])  # which takes it out of the kernel of all bonded terms
    assert_same_energy(contexts, {0, 8})
    runs = count_runs(contexts[0], monkeypatch)
    for call in range(12):
        for context in contexts:
            context.getIntegrator().step(3)
        move([trap, pull, twist][: 1 + call % 3])
    assert_same_path(contexts, 0)
    assert runs == [3, 33]
    for groups in -1, {0, 8}, {9}, {10}:
        assert_same_energy(contexts, groups)
    trap.setParticleParameters(0, 5, [900, 0])  # another atom, which OpenMM refuses
    trap.updateParametersInContext(contexts[0])
    contexts[1].reinitialize(preserveState=True)
    assert_same_energy(contexts, {8})


@pytest.mark.usefixtures("plain_route")
def test_a_barostat_is_changed_only_for_later_steps():
    def volume(looks):
        system = openmm.System()
        for _ in range(4):
            system.addParticle(40)
        barostat = openmm.MonteCarloBarostat(1, 300, 1)
        wall = openmm.CustomExternalForce("0*periodicdistance(x, y, z, 0, 0, 0)")
        wall.addParticle(0)
        system.addForce(wall)
        system.addForce(barostat)
        barostat.setRandomNumberSeed(3)
        context = Context(system, openmm.VerletIntegrator(0.001))
        context.setPositions(np.random.default_rng(0).uniform(0, 2, (4, 3)))
        barostat = system.getForce(1)
        for call in range(9):
            context.setParameter(barostat.Pressure(), (1e4 if call < 3 else -1e4) * unit.bar)
            barostat.setFrequency(1 if call < 6 else 0)
            context.getIntegrator().step(2)
            if looks:
                context.getState()
        return plain(context.getState().getPeriodicBoxVolume())

    assert volume(looks=False) == pytest.approx(volume(looks=True), rel=1e-6)


@pytest.mark.usefixtures("plain_route")
def test_a_failure_comes_at_the_next_look_and_the_context_goes_on():
    contexts = ours, theirs = both(*steered())
    for k in 2000, 2000, 1e12, 3000:
        ours.setParameter("k", k)
        ours.getIntegrator().step(3)
    with pytest.raises(openmm.OpenMMException) as failure:
        ours.getState(positions=True)
    assert failure.value.step == ours.getStepCount() == 6
    theirs.getIntegrator().step(6)
    theirs.setParameter("k", 3000)
    assert_same_path(contexts, 3)


def test_a_bias_is_read_without_a_pair_list(monkeypatch):
    system, positions = steered("PME", 8)
    contexts, spring = both(system, positions), system.getForce(5)
    assert_same_path(contexts, 2)
    monkeypatch.delattr(Evaluator, "measure")
    for context in contexts:
        context.setParameter("r0", 0.2)
    values = [spring.getCollectiveVariableValues(context) for context in contexts]
    np.testing.assert_allclose(*values, rtol=1e-5)
    energy = contexts[0].runner.loaded().energy(1 << 7)
    assert energy == pytest.approx(2000 * (values[1][0] - 0.2) ** 2, rel=1e-5)


def test_waiting_steps_and_readings_can_be_traced_as_on_a_gpu(monkeypatch):
    """Kernels give zeros here, as the CPU's cannot be traced. Reading an array would raise."""
    system, positions = steered()
    system.removeForce(3)
    context = both(system, positions)[0]
    context.getIntegrator().step(1)
    loaded = context.runner.loaded()
    engine = loaded.simulation.engine
    stepper, ran = engine.loop.stepper, []
    snapshot, lists = stepper.maker.build(engine.snapshot)
    monkeypatch.setattr(
        _simt.Kernel,
        "launch",
        lambda kernel, target, count, arguments: [
            mx.zeros(arguments[p.name], _simt.kernel.DTYPES[p.type]) for p in kernel.source.outputs
        ],
    )
    monkeypatch.setattr(
        type(stepper.transform), "compiled", lambda _, f, *own: mx.compile(lambda *a: f(*own, *a))
    )
    assert loaded.readings.collective_variables(loaded.model.names[4]) == (0,)
    assert loaded.energy(1 << 7) == 0

    def run(simulation, steps):
        chunk = stepper.transform.compiled(stepper.steps, 3, ())
        for first in 1, 2:  # at first, two steps share their arrays
            later = [stepper.parameters_at(first + k) for k in (0, 1)]
            after = chunk(snapshot, lists, stepper.settings, later).snapshot.parameters
            ran.append(after[engine.field.parameters.keys("r0")[0]][0].item())

    for r0 in 0.25, 0.25, 0.5:
        loaded.put_off(1, {"k": 2000, "r0": r0})
    loaded.catch_up(run)
    assert ran == [0.25, 0.5]
