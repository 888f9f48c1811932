"""The kinetic-energy test of physical_validation, for the thermostats of OpenMM scripts.

    python tools/script_thermostats.py [NAME...] [--steps 40000]

A small box of rigid water runs under mlx-md's front end. The mean and the width of its kinetic
energy each give a temperature, which must be within three standard errors of the one that was set.
The step is short, so that no scheme's own error shows.
"""

import argparse

import numpy as np
import openmm
from openmm import app, unit

from benchmark_scripts import KELVIN, baoab
from mlx_md.openmm import Context
from validation.estimates import kinetic_temperatures

TIMESTEP, RATE = 0.0005, 100  # ps, and the coupling in 1/ps
STEPS_PER_SAMPLE, SETTLING_STEPS, MOST_ERRORS = 20, 3000, 3
INTEGRATORS = {
    "langevin": lambda: openmm.LangevinMiddleIntegrator(KELVIN, RATE, TIMESTEP),
    "andersen": lambda: openmm.VerletIntegrator(TIMESTEP),
    "nose-hoover": lambda: openmm.NoseHooverIntegrator(KELVIN, RATE, TIMESTEP),
    "mts-langevin": lambda: openmm.MTSLangevinIntegrator(
        KELVIN * unit.kelvin, RATE / unit.picosecond, TIMESTEP * unit.picosecond, [(1, 1), (0, 2)]
    ),
    "custom-baoab": lambda: baoab(TIMESTEP, RATE),
}


def water(name: str, seed: int) -> Context:
    field, modeller = app.ForceField("tip3p.xml"), app.Modeller(app.Topology(), [])
    modeller.addSolvent(field, boxSize=openmm.Vec3(1.6, 1.6, 1.6))
    system = field.createSystem(modeller.topology, app.CutoffPeriodic, 0.7)
    for force in system.getForces():
        if isinstance(force, openmm.NonbondedForce):
            force.setForceGroup(1)
    integrator = seeded = INTEGRATORS[name]()
    if name == "andersen":
        seeded = system.getForce(system.addForce(openmm.AndersenThermostat(KELVIN, RATE)))
    if hasattr(seeded, "setRandomNumberSeed"):
        seeded.setRandomNumberSeed(seed)
    context = Context(system, integrator)
    context.setPositions(modeller.positions)
    openmm.LocalEnergyMinimizer.minimize(context, 500)
    context.setVelocitiesToTemperature(KELVIN, seed)
    return context


def passes(name: str, steps: int, seed: int) -> bool:
    context, kinetic = water(name, seed), []
    system, integrator = context.getSystem(), context.getIntegrator()
    integrator.step(min(SETTLING_STEPS, steps))
    for _ in range(steps // STEPS_PER_SAMPLE):
        integrator.step(STEPS_PER_SAMPLE)
        # As in OpenMM, the middle scheme leaves half of its last noise along the constraints.
        context.applyVelocityConstraints(1e-5)
        kinetic.append(context.getState(energy=True).getKineticEnergy() / unit.kilojoule_per_mole)
    freedom = 3 * system.getNumParticles() - system.getNumConstraints() - 3
    both = kinetic_temperatures(np.array(kinetic), freedom, KELVIN)
    good = all(abs(value - KELVIN) <= MOST_ERRORS * error for value, error in both)
    by_mean, by_width = (f"{value:.2f} +- {error:.2f} K" for value, error in both)
    print(f"{name:13} mean {by_mean}, width {by_width}: {'pass' if good else 'FAIL'}", flush=True)
    return good


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help=f"of {', '.join(INTEGRATORS)}; by default all")
    parser.add_argument("--steps", type=int, default=40_000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if unknown := set(options.names) - INTEGRATORS.keys():
        parser.error(f"there is no {unknown.pop()}")
    results = [passes(name, options.steps, options.seed) for name in options.names or INTEGRATORS]
    raise SystemExit(not all(results))


if __name__ == "__main__":
    main()
