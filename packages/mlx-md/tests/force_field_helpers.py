"""Small made-up OpenMM systems, and conversions for the tests of force-field terms."""

import copy

import numpy as np

from cases import openmm, reference
from mlx_md import _simt
from mlx_md.system import COULOMB

ALPHA = 3.1
ROUTES = {"kernels": True, "plain": False}


def bare_system(atoms, edge=3.0):
    """Particles of mass 12 and a NonbondedForce, force 0, that does nothing yet."""
    system, nonbonded = openmm.System(), openmm.NonbondedForce()
    system.setDefaultPeriodicBoxVectors(*edge * np.eye(3))
    nonbonded.setNonbondedMethod(nonbonded.PME)
    for _ in range(atoms):
        system.addParticle(12.0)
        nonbonded.addParticle(0.0, 0.3, 0.0)
    system.addForce(nonbonded)
    return system


def chain(atoms, seed=0):
    """A random walk of 0.15 nm steps that never turns by under 30 or over 150 degrees."""
    random = np.random.default_rng(seed)
    steps = [np.array([1.0, 0, 0])]
    while len(steps) < atoms:
        step = random.normal(size=3)
        step /= np.linalg.norm(step)
        if abs(step @ steps[-1]) < np.cos(np.pi / 6):
            steps.append(step)
    return 0.15 * np.cumsum(steps, axis=0)


def split(positions):
    """Float64 positions as a pair of float32 (atoms, 4), with a w that nothing may depend on."""
    exact = np.c_[positions, np.full(len(positions), 7.3)]
    coarse = exact.astype(np.float32)
    return _simt.to_device(coarse), _simt.to_device(exact - coarse)


def energies_by_kind(bonded, positions):
    return {kind: to_float64(s).sum() for kind, s in bonded.by_kind(*split(positions)).items()}


def to_float64(array):
    return _simt.to_host(array).astype(np.float64)


def relative_rms(result, expected):
    return np.linalg.norm(result - expected) / np.linalg.norm(expected)


def bonded_reference(openmm_system, positions):
    """OpenMM's energies, by our names, and forces for all that `Bonded` covers.

    Exceptions and their PME corrections become custom bonds, and virtual sites become atoms.
    """
    groups = {}
    for force in openmm_system.getForces():
        if isinstance(force, openmm.NonbondedForce):
            direct, correction = _exceptions_as_bonds(force)
            groups.setdefault("pairs_14", []).append(direct)
            groups["exclusion_correction"] = [correction]
        elif not isinstance(force, openmm.CustomNonbondedForce | openmm.CMMotionRemover):
            groups.setdefault(_TERMS[type(force).__name__], []).append(copy.deepcopy(force))
    energies, total = {}, 0
    for name, forces in groups.items():
        system = openmm.System()
        for _ in positions:
            system.addParticle(1.0)
        for force in forces:
            system.addForce(force)
        by_class, gradient = reference(system, positions)
        energies[name], total = sum(by_class.values()), total + gradient
    return {name: energy for name, energy in energies.items() if energy}, total


_TERMS = {
    "HarmonicBondForce": "bonds",
    "HarmonicAngleForce": "angles",
    "PeriodicTorsionForce": "torsions",
    "RBTorsionForce": "torsions",
    "CustomTorsionForce": "impropers",
    "CMAPTorsionForce": "cmap",
    "CustomBondForce": "pairs_14",
}


def _exceptions_as_bonds(nonbonded):
    direct = custom_bonds(f"{COULOMB}*q/r + 4*e*((s/r)^12 - (s/r)^6)", "q", "s", "e")
    correction = custom_bonds(f"-{COULOMB}*q*erf({ALPHA}*r)/r", "q")
    particles = map(nonbonded.getParticleParameters, range(nonbonded.getNumParticles()))
    charges = [charge._value for charge, _, _ in particles]
    for i, j, *values in map(nonbonded.getExceptionParameters, range(nonbonded.getNumExceptions())):
        product, sigma, epsilon = (value._value for value in values)
        if product or epsilon:
            direct.addBond(i, j, [product, sigma, epsilon])
        correction.addBond(i, j, [charges[i] * charges[j]])
    return direct, correction


def custom_bonds(expression, *names):
    force = openmm.CustomBondForce(expression)
    for name in names:
        force.addPerBondParameter(name)
    return force


def custom_torsions(expression, *names):
    force = openmm.CustomTorsionForce(expression)
    for name in names:
        force.addPerTorsionParameter(name)
    return force
