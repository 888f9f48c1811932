"""Small OpenMM systems, and a context of ours beside one of the Reference platform."""

import numpy as np

from cases import openmm, unit
from mlx_md.openmm import Context

REFERENCE = openmm.Platform.getPlatform("Reference")
EDGE = 2.1


def plain(quantity):
    return np.array(quantity.value_in_unit_system(unit.md_unit_system))


def chains(method="PME", count=8):
    """Molecules of four atoms, with each of the four forces in the group of its index."""
    system, random = openmm.System(), np.random.default_rng(0)
    system.setDefaultPeriodicBoxVectors(*EDGE * np.eye(3))
    bonds, angles = openmm.HarmonicBondForce(), openmm.HarmonicAngleForce()
    torsions, nonbonded = openmm.PeriodicTorsionForce(), openmm.NonbondedForce()
    nonbonded.setNonbondedMethod(getattr(nonbonded, method))
    for first in range(0, 4 * count, 4):
        a, b, c, d = range(first, first + 4)
        for mass, charge in zip((12, 14, 16, 12), (0.2, -0.3, 0.4, -0.3), strict=True):
            system.addParticle(mass)
            nonbonded.addParticle(charge, 0.3, 0.5)
        for pair in (a, b), (b, c), (c, d):
            bonds.addBond(*pair, 0.15, 1e5)
        angles.addAngle(a, b, c, 1.9, 300)
        angles.addAngle(b, c, d, 1.9, 300)
        torsions.addTorsion(a, b, c, d, 3, 0.3, 2)
    pairs = [bonds.getBondParameters(k)[:2] for k in range(3 * count)]
    nonbonded.createExceptionsFromBonds(pairs, 0.8, 0.5)
    for group, force in enumerate((bonds, angles, torsions, nonbonded)):
        force.setForceGroup(group)
        system.addForce(force)
    shape = np.array([[0, 0.14, 0], [0.05, 0, 0], [0.2, 0, 0], [0.25, 0.05, 0.13]])
    corners = 0.7 * np.indices((2, 2, 2)).reshape(3, -1).T[:count]
    return system, (corners[:, None] + shape).reshape(-1, 3) + random.normal(
        0, 0.005, (4 * count, 3)
    )


def both(system, positions, integrator=lambda: openmm.VerletIntegrator(0.001)):
    """Ours and OpenMM's, of the one system."""
    contexts = Context(system, integrator()), openmm.Context(system, integrator(), REFERENCE)
    for context in contexts:
        context.setPositions(positions)
    return contexts


def assert_same_energy(contexts, groups=-1):
    """And the same forces. Returns the energy."""
    ours, theirs = (c.getState(energy=True, forces=True, groups=groups) for c in contexts)
    energies = [plain(state.getPotentialEnergy()) for state in (ours, theirs)]
    np.testing.assert_allclose(*energies, rtol=2e-5, atol=5e-3)
    forces = [plain(state.getForces(asNumpy=True)) for state in (ours, theirs)]
    np.testing.assert_allclose(*forces, rtol=1e-4, atol=0.05)
    return energies[0]


def assert_same_path(contexts, steps):
    for context in contexts:
        context.getIntegrator().step(steps)
    states = [context.getState(positions=True) for context in contexts]
    np.testing.assert_allclose(*(plain(s.getPositions(asNumpy=True)) for s in states), atol=1e-5)
