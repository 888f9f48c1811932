"""A plain OpenMM script, to run once with `python` and once with `python -m mlx_md.openmm`.

Time the whole command, so that start-up counts. Metadynamics prints a free energy.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import openmm
from openmm import app, unit

import small_systems

KELVIN, TIMESTEP, STEPS_PER_PULL = 300, 0.002, 10
KT = KELVIN * 0.0083144626


def baoab() -> openmm.CustomIntegrator:
    integrator = openmm.CustomIntegrator(TIMESTEP)
    integrator.addGlobalVariable("a", np.exp(-TIMESTEP))
    integrator.addGlobalVariable("kT", KT)
    integrator.addPerDofVariable("free", 0)
    integrator.addUpdateContextState()
    for letter in "VRORV":
        if letter == "R":
            integrator.addComputePerDof("x", "x+dt/2*v")
            integrator.addComputePerDof("free", "x")
            integrator.addConstrainPositions()
        change = {
            "V": "v+dt/2*f/m",
            "R": "v+(x-free)/(dt/2)",
            "O": "a*v+sqrt((1-a^2)*kT/m)*gaussian",
        }
        integrator.addComputePerDof("v", change[letter])
        integrator.addConstrainVelocities()
    return integrator


def started(topology, system, integrator, positions) -> app.Simulation:
    simulation = app.Simulation(topology, system, integrator)
    simulation.context.setPositions(positions)
    simulation.context.setVelocitiesToTemperature(KELVIN)
    return simulation


def dhfr(kind: str, path: Path, steps: int, folder: str) -> None:
    pdb = app.PDBFile(str(path))
    system = app.ForceField("amber99sb.xml", "tip3p.xml").createSystem(
        pdb.topology, app.PME, 0.9, app.HBonds
    )
    if kind == "steered":
        carbons = [atom.index for atom in pdb.topology.atoms() if atom.name == "CA"]
        ends = carbons[0], carbons[-1]
        length = unit.norm(pdb.positions[ends[1]] - pdb.positions[ends[0]]) / unit.nanometer
        spring = openmm.CustomBondForce("500*(r-r0)^2")
        spring.addGlobalParameter("r0", length)
        spring.addBond(*ends)
        system.addForce(spring)
    langevin = openmm.LangevinMiddleIntegrator(KELVIN, 1, TIMESTEP)
    integrator = baoab() if kind == "baoab" else langevin
    simulation = started(pdb.topology, system, integrator, pdb.positions)
    simulation.reporters += [
        app.DCDReporter(f"{folder}/frames.dcd", 5000),
        app.StateDataReporter(f"{folder}/log.csv", 1000, potentialEnergy=True, temperature=True),
    ]
    if kind != "steered":
        simulation.step(steps)
        return
    for done in range(0, steps, STEPS_PER_PULL):
        simulation.context.setParameter("r0", length + 0.001 * TIMESTEP * done)
        simulation.step(STEPS_PER_PULL)


def metadynamics(steps: int) -> None:
    topology, positions = small_systems.alanine_dipeptide()
    system = app.ForceField("amber99sb.xml").createSystem(topology, constraints=app.HBonds)
    backbone = [atom.index for atom in topology.atoms() if atom.name in ("N", "CA", "C")][:5]
    variables, points = [], 61
    for atoms in backbone[:4], backbone[1:]:
        angle = openmm.CustomTorsionForce("theta")
        angle.addTorsion(*atoms)
        variables.append(app.BiasVariable(angle, -np.pi, np.pi, 0.35, True, points))
    sampler = app.Metadynamics(system, variables, KELVIN, 8, 1.2, 250)
    integrator = openmm.LangevinMiddleIntegrator(KELVIN, 1, TIMESTEP)
    simulation = started(topology, system, integrator, positions)
    simulation.minimizeEnergy()
    sampler.step(simulation, steps)
    surface = sampler.getFreeEnergy().value_in_unit(unit.kilojoule_per_mole)[:-1, :-1]
    weights = np.exp(-(surface - surface.min()) / KT).sum(axis=0)
    phi = np.linspace(-np.pi, np.pi, points)[:-1]
    axial = (phi > 0) & (phi < 2.2)
    difference = -KT * np.log(weights[axial].sum() / weights[~axial].sum())
    print(f"the basin with phi above zero is {difference:.2f} kJ/mol above the other")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", choices=["plain", "baoab", "steered", "metadynamics"])
    parser.add_argument("--steps", type=int, default=300_000)
    parser.add_argument("--dhfr", type=Path, default="5dfr_solv-cube_equil.pdb")
    chosen = parser.parse_args()
    if chosen.kind == "metadynamics":
        metadynamics(chosen.steps)
    else:
        with tempfile.TemporaryDirectory() as folder:
            dhfr(chosen.kind, chosen.dhfr, chosen.steps, folder)


if __name__ == "__main__":
    main()
