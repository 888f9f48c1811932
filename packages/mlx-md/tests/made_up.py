"""Seeded OpenMM systems of short chains, with any boundaries, and their comparison with ours."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist

import cases
import mlx_md
from cases import openmm
from force_field_helpers import chain, relative_rms
from mlx_md.files.from_openmm.reading import plain

CUBE = 3.0 * np.eye(3)
# Wide enough for OpenMM's Reference platform to find every pair, and exact in float32.
SKEWED = np.array([[3.75, 0, 0], [0.75, 3.625, 0], [-0.625, 0.875, 3.875]])
both_routes = pytest.mark.parametrize("route", ["kernels", "plain"], indirect=True)


def chains(method, box=CUBE, seed=0, side=3, periodic_terms=False):
    """side^3 chains of five charged atoms, and their positions. Force 0 is the NonbondedForce."""
    random, system = np.random.default_rng(seed), openmm.System()
    system.setDefaultPeriodicBoxVectors(*box.tolist())
    nonbonded = openmm.NonbondedForce()
    nonbonded.setNonbondedMethod(getattr(nonbonded, method))
    nonbonded.setCutoffDistance(0.9)
    nonbonded.setExceptionsUsePeriodicBoundaryConditions(periodic_terms)
    bonded = [
        openmm.HarmonicBondForce(),
        openmm.HarmonicAngleForce(),
        openmm.PeriodicTorsionForce(),
    ]
    bonds, angles, torsions = bonded
    positions, pairs = [], []
    for site in 0.85 * np.indices((side,) * 3).reshape(3, -1).T:
        first, shapes = (
            system.getNumParticles(),
            map(chain, [5] * 999, random.integers(999, size=999)),
        )
        shape = next(each for each in shapes if np.sort(pdist(each))[4] > 0.2)
        positions.append(site + shape - shape.mean(axis=0))
        for k in range(5):
            system.addParticle(12.0)
            nonbonded.addParticle(
                random.uniform(-0.5, 0.5), *random.uniform([0.1, 0.2], [0.16, 0.8])
            )
            atoms = range(first + k, first + 5)
            if len(atoms) > 1:
                bonds.addBond(*atoms[:2], 0.149, 1e5)
                pairs.append(tuple(atoms[:2]))
            if len(atoms) > 2:
                angles.addAngle(*atoms[:3], 1.9, 30)
            if len(atoms) > 3:
                torsions.addTorsion(*atoms[:4], 3, 0.4, 2)
    nonbonded.createExceptionsFromBonds(pairs, 0.8, 0.5)
    system.addForce(nonbonded)
    for force in bonded:
        force.setUsesPeriodicBoundaryConditions(periodic_terms)
        system.addForce(force)
    return system, np.concatenate(positions)


def simulation_of(source, positions, integrator=None, **options):
    system = source if isinstance(source, mlx_md.System) else mlx_md.from_openmm(source)
    return mlx_md.Simulation(
        system, integrator or mlx_md.Verlet(0.001), positions, seed=1, **options
    )


def in_float64(source, simulation, positions=None, box=None, **parameters):
    """OpenMM's energy and forces where the simulation stands, on its mesh."""
    mesh = simulation.long_range
    for force in source.getForces():
        if isinstance(force, openmm.NonbondedForce) and force.getNonbondedMethod() >= force.PME:
            force.setPMEParameters(mesh.alpha, *mesh.grid)
            if lj := simulation.lj_long_range:
                force.setLJPMEParameters(lj.alpha, *lj.grid)
    context = cases._context(source, simulation.positions if positions is None else positions)
    if simulation.box is not None:
        context.setPeriodicBoxVectors(*(simulation.box if box is None else box).tolist())
    for name, value in parameters.items():
        context.setParameter(name, value)
    state = context.getState(energy=True, forces=True)
    return plain(state.getPotentialEnergy()), np.array(plain(state.getForces(asNumpy=True)))


def assert_agrees(source, simulation, **parameters):
    energy, forces = in_float64(source, simulation, **parameters)
    assert relative_rms(simulation.forces(), forces) < 5e-5
    size = sum(map(abs, simulation.energy_terms().values()))
    assert simulation.potential_energy() == pytest.approx(energy, abs=1e-5 * size)
