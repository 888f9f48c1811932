"""`mlx_md.openmm.Simulation` beside OpenMM's own, under the same scripts."""

import copy
import io
import pickle

import numpy as np
import pytest

import cases
import mlx_md
from cases import app, openmm, unit
from mlx_md.openmm import Simulation
from simulations import on_cpu, water


def theirs(topology, system, integrator):
    return app.Simulation(topology, system, integrator, openmm.Platform.getPlatform("Reference"))


def plain(quantity):
    return np.array(quantity.value_in_unit_system(unit.md_unit_system))


def langevin(seed=1, friction=1):
    integrator = openmm.LangevinMiddleIntegrator(300 * unit.kelvin, friction, 2 * unit.femtosecond)
    integrator.setRandomNumberSeed(seed)
    return integrator


def membrane(tension=0, xy="XYIsotropic", z="ZFree"):
    kind = openmm.MonteCarloMembraneBarostat
    return kind(1, tension, 300, getattr(kind, xy), getattr(kind, z), 2)


def begin(integrator=None, *forces, kind=Simulation):
    system, topology, _ = cases.water_box(2.0)
    for force in forces:
        system.addForce(force)
    simulation = kind(topology, system, integrator or langevin())
    _, positions, velocities = water()
    masses = water()[0].masses[:, None]
    simulation.context.setPositions(10 * positions * unit.angstrom)
    simulation.context.setVelocities(velocities - (masses * velocities).sum(0) / masses.sum())
    return simulation


def everything(simulation, **options):
    return simulation.context.getState(True, True, True, True, True, **options)


def positions_of(simulation, **options):
    return plain(simulation.context.getState(positions=True, **options).getPositions(asNumpy=True))


def box_of(simulation):
    return plain(simulation.context.getState().getPeriodicBoxVectors(asNumpy=True))


def assert_alike(ours, other, nm=2e-5, speed=5e-3):
    assert ours.getStepCount() == other.getStepCount()
    assert ours.getDataTypes() == other.getDataTypes()
    assert dict(ours.getParameters()) == dict(other.getParameters())
    for name, limit in [
        ("getTime", 1e-12),
        ("getPeriodicBoxVectors", 1e-6),
        ("getPeriodicBoxVolume", 1e-5),
        ("getPositions", nm),
        ("getVelocities", speed),
        ("getForces", 5),  # of about 1,000; a pair at the cutoff may count in only one
        ("getKineticEnergy", 0.1),
        ("getPotentialEnergy", 0.5),
    ]:
        a, b = getattr(ours, name)(), getattr(other, name)()
        assert a.unit == b.unit, name
        assert np.abs(plain(a) - plain(b)).max() <= limit, name


@pytest.mark.filterwarnings("ignore:Casting xyz")
@pytest.mark.parametrize(
    "integrator",
    [lambda: openmm.VerletIntegrator(0.002), lambda: langevin(friction=0)],
    ids=["leapfrog", "langevin without friction"],
)
def test_one_script_gives_the_same_trajectory_and_files(integrator, tmp_path):
    mdtraj = pytest.importorskip("mdtraj")

    def script(kind, name):
        simulation, log = begin(integrator(), kind=kind), io.StringIO()
        columns = [
            "step",
            "time",
            "potentialEnergy",
            "kineticEnergy",
            "temperature",
            "volume",
            "density",
        ]
        simulation.reporters += [
            app.StateDataReporter(log, 3, **dict.fromkeys(columns, True)),
            app.DCDReporter(str(tmp_path / f"{name}.dcd"), 4),
            app.XTCReporter(str(tmp_path / f"{name}.xtc"), 5, enforcePeriodicBox=False),
            mdtraj.reporters.DCDReporter(str(tmp_path / f"{name}-tuple.dcd"), 6),
        ]
        states = [everything(simulation)]
        simulation.step(7)
        simulation.integrator.setStepSize(1 * unit.femtosecond)
        simulation.integrator.step(1)
        simulation.step(4)
        states.append(everything(simulation))
        simulation.currentStep = 0
        simulation.context.setTime(5 * unit.picosecond)
        simulation.step(3)
        states.append(everything(simulation, enforcePeriodicBox=True))
        simulation.reporters.clear()
        return states, np.loadtxt(log.getvalue().splitlines(), delimiter=",")

    (states, log), (their_states, their_log) = script(Simulation, "a"), script(theirs, "b")
    for pair in zip(states, their_states, strict=True):
        assert_alike(*pair)
    assert log[:, 0].tolist() == [3, 6, 9, 12, 3]
    assert log == pytest.approx(their_log, rel=1e-4)
    topology = mdtraj.Topology.from_openmm(cases.water_box(2.0)[1])
    for ending, frames, limit in (".dcd", 2, 2e-5), (".xtc", 2, 1.1e-3), ("-tuple.dcd", 2, 2e-5):
        a, b = (mdtraj.load(str(tmp_path / f"{name}{ending}"), top=topology) for name in "ab")
        assert len(a) == len(b) == frames
        assert np.abs(a.xyz - b.xyz).max() < limit
        assert a.unitcell_vectors == pytest.approx(b.unitcell_vectors, abs=1e-5)


def test_a_protocol_with_a_thermostat_and_a_barostat_added_later():
    system, topology, positions = cases.water_box(2.0)
    simulation = Simulation(topology, system, integrator := langevin(friction=50))
    context = simulation.context

    def temperature():
        energy = plain(context.getState(getEnergy=True).getKineticEnergy())
        return 2 * energy / (2 * len(positions) - 3) / 0.0083144626

    context.setPositions([openmm.Vec3(*row) * unit.nanometer for row in positions])
    before = context.getState(energy=True).getPotentialEnergy()
    simulation.minimizeEnergy(1 * unit.kilocalorie_per_mole / unit.angstrom, maxIterations=30)
    judge = begin(kind=theirs)
    judge.context.setState(context.getState(positions=True))
    after = judge.context.getState(energy=True).getPotentialEnergy()
    assert plain(after) < plain(before) - 1000

    context.setVelocitiesToTemperature(100 * unit.kelvin, 3)
    assert temperature() == pytest.approx(100, rel=0.12)
    integrator.setTemperature(400)
    simulation.step(150)
    assert temperature() == pytest.approx(400, rel=0.12)

    system.addForce(barostat := openmm.MonteCarloBarostat(1 * unit.bar, 400, 2))
    context.reinitialize(preserveState=True)
    assert (simulation.currentStep, plain(context.getTime())) == (150, pytest.approx(0.3))
    volumes = [np.linalg.det(box_of(simulation))]
    for pressure in 20_000 * unit.atmosphere, -5000:
        context.setParameter(barostat.Pressure(), pressure)
        simulation.step(40)
        volumes.append(np.linalg.det(box_of(simulation)))
    assert volumes[1] < 0.97 * min(volumes[0], volumes[2])
    barostat.setFrequency(0)
    simulation.step(10)
    assert np.linalg.det(box_of(simulation)) == volumes[2]


def test_momentum_is_reported_until_a_step_removes_it():
    results = []
    for kind in Simulation, theirs:
        simulation = begin(langevin(friction=0), kind=kind)
        simulation.step(1)
        simulation.context.setVelocities(water()[2] + [0.1, 0, 0])
        before = everything(simulation)
        simulation.step(1)
        results.append((before, everything(simulation)))
    (before, after), (their_before, their_after) = results
    assert_alike(before, their_before)
    assert_alike(after, their_after)


def test_the_membrane_barostat_scales_z_on_its_own():
    simulation = begin(None, membrane())
    simulation.step(40)
    x, y, z = box_of(simulation).diagonal()
    assert x == y
    assert len({x, z, 2.0}) == 3


def test_the_callers_system_is_left_as_it_was():
    system, topology, positions = cases.water_box(2.0)
    system.addForce(openmm.MonteCarloBarostat(1, 300, 1))
    before = openmm.XmlSerializer.serialize(system)
    simulation = Simulation(topology, system, langevin())
    simulation.context.setPositions(positions)
    simulation.context.setParameter("MonteCarloPressure", 2 * unit.atmosphere)
    simulation.step(2)
    assert simulation.context.getParameter("MonteCarloPressure") == pytest.approx(2.0265)
    assert simulation.system is system
    assert openmm.XmlSerializer.serialize(system) == before


def test_a_triclinic_box_set_after_the_positions_wraps_as_in_openmm():
    shifts = np.random.default_rng(0).integers(-3, 4, (len(water()[1]) // 3, 3)).repeat(3, axis=0)
    box = np.array([[2.5, 0, 0], [1.25, 2.25, 0], [-0.75, 1.0, 2.5]])
    results = []
    for kind in Simulation, theirs:
        simulation = begin(kind=kind)
        positions_of(simulation)
        simulation.context.setPositions(water()[1] + shifts @ box)
        simulation.context.setPeriodicBoxVectors(*box)
        results.append([positions_of(simulation, enforcePeriodicBox=on) for on in (False, True)])
        assert simulation.context.getMolecules()[1] == (3, 4, 5)
        with pytest.raises(openmm.OpenMMException):
            simulation.context.setPeriodicBoxVectors(*box.T)
    assert np.abs(np.subtract(*results)).max() < 1e-6


def test_leapfrog_with_virtual_sites():
    system, topology, positions = cases.water_box(2.0, "tip4pew")
    results = []
    for kind in Simulation, theirs:
        simulation = kind(topology, system, openmm.VerletIntegrator(0.001))
        simulation.context.setPositions(positions)
        simulation.context.applyConstraints(1e-5)
        simulation.step(3)
        energy = simulation.context.getState(energy=True).getKineticEnergy()
        results.append((positions_of(simulation), plain(energy)))
    assert np.abs(results[0][0] - results[1][0]).max() < 2e-5
    assert results[0][1] == pytest.approx(results[1][1], rel=1e-3)


def test_states_pass_between_the_two(tmp_path):
    ours = begin(None, openmm.MonteCarloBarostat(1, 300, 2))
    ours.context.setParameter("MonteCarloPressure", 50)
    ours.step(10)
    ours.saveState(there := str(tmp_path / "there.xml"))
    other = begin(None, openmm.MonteCarloBarostat(1, 300, 2), kind=theirs)
    other.loadState(there)
    state = everything(ours)
    assert_alike(state, everything(other), nm=0, speed=0)
    for twin in copy.deepcopy(state), pickle.loads(pickle.dumps(state)):
        assert_alike(state, twin, nm=0, speed=0)

    other.step(2)
    other.saveState(back := str(tmp_path / "back.xml"))
    again = Simulation(ours.topology, ours.system, langevin(), state=back)
    assert_alike(everything(again), everything(other), nm=1e-6, speed=1e-6)
    with pytest.raises(openmm.OpenMMException, match="MonteCarloPressure"):
        (without := begin()).loadState(back)
    assert (without.currentStep, box_of(without)[0, 0]) == (0, 2)
    for getter in "getPositions", "getForces", "getPotentialEnergy", "getParameters":
        with pytest.raises(openmm.OpenMMException):
            getattr(ours.context.getState(), getter)()


def test_a_checkpoint_goes_on_where_it_was_written(tmp_path):
    first = begin(langevin(seed=0), openmm.MonteCarloBarostat(1, 300, 3))
    first.context.setParameter("MonteCarloPressure", 500)
    first.currentStep = 1000
    first.reporters.append(app.CheckpointReporter(path := str(tmp_path / "run.chk"), 1007))
    first.step(12)
    second = Simulation(first.topology, first.system, langevin(seed=0))
    second.loadCheckpoint(path)
    second.step(5)
    assert_alike(everything(second), everything(first))
    assert second.currentStep == 1012

    slower = Simulation(first.topology, first.system, langevin())
    slower.integrator.setStepSize(0.001)
    slower.loadCheckpoint(path)
    slower.step(1)
    assert plain(slower.context.getTime()) == pytest.approx(0.015)

    other = begin()
    for data, cause in [
        (other.context.createCheckpoint()[:-100], "damaged"),
        (begin(kind=theirs).context.createCheckpoint(), "saveState"),
    ]:
        with pytest.raises(ValueError, match=cause):
            other.loadCheckpoint(io.BytesIO(data))
    assert positions_of(other) == pytest.approx(water()[1], abs=1e-6)
    other.loadCheckpoint(io.BytesIO(first.context.createCheckpoint()))  # though it has no barostat
    assert positions_of(other) == pytest.approx(positions_of(first), abs=1e-6)


@on_cpu
def test_seeds():
    def end(seed):
        simulation = begin(langevin(seed))
        simulation.step(2)
        return positions_of(simulation).tobytes()

    assert len({end(seed) for seed in (1, 1, -1, 0, 0)}) == 4


def test_running_for_a_clock_time(tmp_path):
    simulation = begin()
    simulation.runForClockTime(0.05 * unit.second, stateFile=str(tmp_path / "state.xml"))
    assert mlx_md.files.read_state(tmp_path / "state.xml").step == simulation.currentStep > 0


def changed(thing, **calls):
    for name, value in calls.items():
        getattr(thing, name)(value)
    return thing


def test_every_cause_of_refusal_is_in_one_message():
    system, topology, _ = cases.water_box(2.0)
    for force in (
        openmm.GayBerneForce(),
        openmm.DrudeForce(),
        changed(membrane(), setScaleMoleculesAsRigid=False),
        openmm.MonteCarloBarostat(1, 300),
    ):
        system.addForce(force)
    integrator, platform = openmm.RPMDIntegrator(2, 300, 1, 0.001), openmm.Platform.getPlatform(0)
    with pytest.raises(mlx_md.UnsupportedError) as refusal:
        Simulation(topology, system, integrator, platform, {"CudaPrecision": "double"})
    for cause in "GayBerne", "Drude", "Rigid", "another barostat", "RPMD", "double precision":
        assert cause in str(refusal.value)


def test_refused_later_with_nothing_lost():
    simulation = begin(None, membrane())
    context = simulation.context
    with pytest.raises(ValueError, match="shape"):
        context.setPositions(water()[1][:-1])
    with pytest.raises(openmm.OpenMMException, match="not bound"):
        copy.deepcopy(simulation.integrator).step(1)
    with pytest.raises(openmm.OpenMMException, match="already bound"):
        Simulation(None, simulation.system, simulation.integrator)
    with pytest.raises(openmm.OpenMMException, match="positions have not been set"):
        Simulation(None, simulation.system, langevin()).step(1)
    with pytest.raises(openmm.OpenMMException, match="not in the Context"):
        openmm.HarmonicBondForce().updateParametersInContext(context)
    simulation.system.addForce(openmm.GayBerneForce())
    with pytest.raises(mlx_md.UnsupportedError, match="GayBerne"):
        context.reinitialize(preserveState=True)
    simulation.step(1)
    assert simulation.currentStep == 1
