"""The kinetic-energy test, for the stochastic integrators of OpenMM scripts."""

import functools
import math
from collections.abc import Callable, Iterator

import numpy as np
import openmm
from openmm import unit

from mlx_md.model.units import thermal_energy
from mlx_md.openmm import Context

from . import estimates
from .results import Row

TEMPERATURE, TIMESTEP, FRICTION = 300.0, 0.001, 50.0
MOLECULES, STEPS_APART = 20, 20
KT = thermal_energy(TEMPERATURE)


def _dimers(collisions: bool) -> tuple[openmm.System, np.ndarray]:
    """Rigid, and in a harmonic well, so that each has five degrees of freedom."""
    system, well = openmm.System(), openmm.CustomExternalForce("2000*(x^2+y^2+z^2)")
    for _ in range(MOLECULES):
        heavy, light = system.addParticle(16), system.addParticle(4)
        system.addConstraint(heavy, light, 0.1)
        well.addParticle(heavy)
    system.addForce(well)
    if collisions:
        thermostat = openmm.AndersenThermostat(TEMPERATURE, FRICTION)
        thermostat.setRandomNumberSeed(1)
        system.addForce(thermostat)
    return system, np.tile([[0, 0, 0], [0.1, 0, 0]], (MOLECULES, 1))


def _custom(metropolis: bool) -> openmm.CustomIntegrator:
    """Noise and then velocity Verlet. With Metropolis's test, that is generalized hybrid MC."""
    integrator = openmm.CustomIntegrator(TIMESTEP)
    kept = math.exp(-FRICTION * TIMESTEP)
    for name, value in {"a": kept, "kT": KT, "ke": 0, "before": 0}.items():
        integrator.addGlobalVariable(name, value)
    for name in "x0", "v0", "x1":
        integrator.addPerDofVariable(name, 0)
    integrator.addComputePerDof("v", "a*v + sqrt((1-a^2)*kT/m)*gaussian")
    integrator.addConstrainVelocities()
    if metropolis:
        integrator.addComputePerDof("x0", "x")
        integrator.addComputePerDof("v0", "v")
        integrator.addComputeSum("ke", "m*v*v/2")
        integrator.addComputeGlobal("before", "ke+energy")
    integrator.addComputePerDof("v", "v+dt/2*f/m")
    integrator.addComputePerDof("x", "x+dt*v")
    integrator.addComputePerDof("x1", "x")
    integrator.addConstrainPositions()
    integrator.addComputePerDof("v", "v+dt/2*f/m+(x-x1)/dt")
    integrator.addConstrainVelocities()
    if metropolis:
        integrator.setStepSize(10 * TIMESTEP)
        integrator.addComputeSum("ke", "m*v*v/2")
        integrator.beginIfBlock("uniform > exp((before-ke-energy)/kT)")
        integrator.addComputePerDof("x", "x0")
        integrator.addComputePerDof("v", "-v0")
        integrator.endBlock()
    return integrator


INTEGRATORS: dict[str, Callable[[], openmm.Integrator]] = {
    "Andersen": lambda: openmm.VerletIntegrator(TIMESTEP),
    "Nose-Hoover": lambda: openmm.NoseHooverIntegrator(TEMPERATURE, FRICTION, TIMESTEP),
    "MTSLangevin": lambda: openmm.MTSLangevinIntegrator(TEMPERATURE, FRICTION, TIMESTEP, [(0, 1)]),
    "custom Langevin": functools.partial(_custom, False),
    "custom GHMC": functools.partial(_custom, True),
}


def rows(samples: int) -> Iterator[Row]:
    """For each integrator, the temperatures that the mean and the width imply."""
    for name, make in INTEGRATORS.items():
        system, positions = _dimers(collisions=name == "Andersen")
        integrator = make()
        if hasattr(integrator, "setRandomNumberSeed"):
            integrator.setRandomNumberSeed(1)
        context = Context(system, integrator)
        context.setPositions(positions)
        context.setVelocitiesToTemperature(TEMPERATURE, 1)
        integrator.step(20 * STEPS_APART)
        energies = np.empty(samples)
        for k in range(samples):
            integrator.step(STEPS_APART)
            energy = context.getState(energy=True).getKineticEnergy()
            energies[k] = energy.value_in_unit(unit.kilojoule_per_mole)
        found = estimates.kinetic_temperatures(energies, 5 * MOLECULES, TEMPERATURE)
        for moment, (value, error) in zip(("mean", "width"), found, strict=True):
            verdict = "pass" if abs(value - TEMPERATURE) <= 3 * error else "FAIL"
            quantity = f"{name}: temperature from the {moment} (K)"
            yield Row(quantity, f"{value:.1f} ± {error:.1f}", "", "300 within 3 SE", verdict)
