"""A small system, and the least of a context that a `Driver` needs."""

from xml.etree import ElementTree

import numpy as np

import mlx_md
from cases import openmm, unit
from mlx_md.files.from_openmm import from_openmm
from mlx_md.openmm.integrators import Driver

KT = 0.00831446261815324 * 300
WELL = 1  # the force group of the well. The springs are in group 0.


def plain(quantity):
    return np.array(quantity.value_in_unit_system(unit.md_unit_system))


def molecules(count=6, constrained=True):
    """Bent triatomics with a virtual site, in a well 20 nm from the origin, and one frozen atom.

    Returns the system, the positions and the velocities.
    """
    random, system = np.random.default_rng(0), openmm.System()
    springs = openmm.CustomBondForce("stiffness*(r-length)^2")
    springs.addPerBondParameter("length")
    well = openmm.CustomExternalForce("k*((x-20-shift)^2+y^2+z^2)")
    well.addGlobalParameter("k", 30)
    well.addGlobalParameter("shift", 0)
    springs.addGlobalParameter("stiffness", 4000)
    springs.addEnergyParameterDerivative("stiffness")
    well.setForceGroup(WELL)
    shape = np.array([[0, 0, 0], [0.1, 0, 0], [0, 0.1, 0], [0.025, 0.025, 0]])
    for _ in range(count):
        o, a, b, site = map(system.addParticle, (16, 3, 2, 0))
        system.setVirtualSite(site, openmm.ThreeParticleAverageSite(o, a, b, 0.5, 0.25, 0.25))
        springs.addBond(a, b, [0.15])
        well.addParticle(o)
        for end in a, b:
            system.addConstraint(o, end, 0.1) if constrained else springs.addBond(o, end, [0.1])
    system.addParticle(0)
    system.addForce(springs)
    system.addForce(well)
    positions = np.concatenate(
        [*(shape + random.normal(0, 0.2, 3) for _ in range(count)), shape[:1]]
    )
    positions += [20, 0, 0]
    context = reference(system, openmm.VerletIntegrator(0.001), positions, 0 * positions)
    context.setVelocitiesToTemperature(300, 1)
    return system, positions, plain(context.getState(velocities=True).getVelocities(asNumpy=True))


def reference(system, integrator, positions, velocities):
    integrator.setConstraintTolerance(1e-9)
    context = openmm.Context(system, integrator, openmm.Platform.getPlatform("Reference"))
    context.setPositions(positions)
    context.setVelocities(velocities)
    return context


class Host:
    clock = 0, 0.0

    def __init__(self, system, integrator, positions, velocities, thermostats=(), **parameters):
        self.system, self.parameters = (
            from_openmm(system),
            {"k": 30, "shift": 0, "stiffness": 4000, **parameters},
        )
        self._groups = {0: self.system.forces[0].name, WELL: self.system.forces[1].name}
        self.driver = Driver(integrator, thermostats, self)
        self.ours = mlx_md.Simulation(
            self.system, self.driver.integrator(), positions, velocities, seed=1
        )

    def names(self, mask):
        return tuple(name for group, name in self._groups.items() if mask >> group & 1)

    def differentiated(self, parameter):
        return {self._groups[0]} if parameter == "stiffness" else set()

    def simulation(self):
        return self.ours

    def advance(self, steps):
        self.driver.run(self.ours, steps)

    def catch_up(self):
        pass

    def kinetic_energy(self):
        return self.driver.kinetic_energy(self.ours)


class Pair:
    """The integrator that `make` gives, under our driver and on OpenMM's Reference platform."""

    def __init__(self, make, constrained=True):
        system, *start = molecules(constrained=constrained)
        self._make = make
        self.integrators = self.ours, self.theirs = make(), make()
        self.host = Host(system, self.ours, *start)
        self.context = reference(system, self.theirs, *start)

    def move_to_a_new_host(self):
        """With a new integrator, from the state that OpenMM has reached."""
        state = self.context.getState(True, True, integratorParameters=True)
        self.ours = self._make()
        if hasattr(self.ours, "setTemperature"):
            self.ours.setTemperature(self.theirs.getTemperature())
        self.integrators = self.ours, self.theirs
        start = plain(state.getPositions(asNumpy=True)), plain(state.getVelocities(asNumpy=True))
        self.host = Host(self.context.getSystem(), self.ours, *start)
        saved = ElementTree.fromstring(openmm.XmlSerializer.serialize(state))
        self.host.driver.set_parameters_xml(saved.find("IntegratorParameters"))
        self.host.driver.set_parameters_xml(
            ElementTree.fromstring(self.host.driver.parameters_xml())
        )

    def step(self, steps):
        """And check that the two agree."""
        for integrator in self.integrators:
            integrator.step(steps)
        state, ours = self.context.getState(True, True, energy=True), self.host.ours
        assert abs(ours.positions - plain(state.getPositions(asNumpy=True))).max() < 2e-5
        assert abs(ours.velocities - plain(state.getVelocities(asNumpy=True))).max() < 1e-3
        kinetic = plain(state.getKineticEnergy())
        assert abs(self.host.kinetic_energy() - kinetic) < 1e-3 * (1 + kinetic)
