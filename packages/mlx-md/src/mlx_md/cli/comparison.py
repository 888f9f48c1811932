"""Our energies and forces beside those of OpenMM's Reference platform, which works in float64."""

import copy
from typing import Any

import numpy as np

from ..files import Input
from ..simulation import Simulation
from ..system import Floats

_LENNARD_JONES = "lennard_jones + dispersion_correction"
_COULOMB = "coulomb_direct + exclusion_correction"
_MESH = "coulomb_reciprocal"
# The sum of our terms that each class of force holds. NonbondedForce holds several.
_ROWS = {
    "HarmonicBondForce": "bonds",
    "HarmonicAngleForce": "angles",
    "CustomAngleForce": "angles",
    "PeriodicTorsionForce": "torsions",
    "RBTorsionForce": "torsions",
    "CustomTorsionForce": "impropers",
    "CMAPTorsionForce": "cmap",
    "CustomBondForce": "pairs_14",
    "CustomNonbondedForce": _LENNARD_JONES,
}
_ORDER = (*dict.fromkeys(_ROWS.values()), _COULOMB, _MESH)


def compare_with_openmm(start: Input, simulation: Simulation) -> dict[str, Any]:
    """At the simulation's alpha and mesh, so that what differs is arithmetic and not method."""
    pme, terms = simulation.long_range, simulation.energy_terms()
    theirs, forces = _reference(start, float(pme.alpha), [int(size) for size in pme.grid])
    ours = {row: sum(terms.get(name, 0.0) for name in row.split(" + ")) for row in _ORDER}
    total = {"mlx_md": sum(terms.values()), "openmm": sum(theirs.values())}
    errors = np.linalg.norm(simulation.forces() - forces, axis=1)
    magnitudes = sum(map(abs, theirs.values()))
    return {
        "terms": {
            row: {"mlx_md": ours[row], "openmm": theirs[row]}
            for row in _ORDER
            if ours[row] or theirs[row]
        },
        "total": total,
        "relative_energy_error": abs(total["mlx_md"] - total["openmm"]) / (magnitudes or 1.0),
        "relative_rms_force_error": float(np.linalg.norm(errors) / (np.linalg.norm(forces) or 1.0)),
        "worst_atom": int(errors.argmax()),
        "worst_force_error": float(errors.max()),
        "worst_atom_force": float(np.linalg.norm(forces[errors.argmax()])),
    }


def _reference(start: Input, alpha: float, grid: list[int]) -> tuple[dict[str, float], Floats]:
    import openmm

    system = copy.deepcopy(start.openmm_system)
    groups = {name: n for n, name in enumerate([*_ORDER, "direct", "bare", "neutral", "unused"])}
    for force in system.getForces():
        force.setForceGroup(groups[_ROWS.get(type(force).__name__, "unused")])
    (whole,) = (force for force in system.getForces() if isinstance(force, openmm.NonbondedForce))
    whole.setPMEParameters(alpha, *grid)
    # Its direct part is taken apart by differences: without 1-4 terms, and without charges too.
    bare = copy.deepcopy(whole)
    for pair in range(bare.getNumExceptions()):
        bare.setExceptionParameters(pair, *bare.getExceptionParameters(pair)[:2], 0, 1, 0)
    neutral = copy.deepcopy(bare)
    for atom in range(neutral.getNumParticles()):
        neutral.setParticleParameters(atom, 0, *neutral.getParticleParameters(atom)[1:])
    for name, force in ("direct", whole), ("bare", bare), ("neutral", neutral):
        force.setForceGroup(groups[name])
        force.setReciprocalSpaceForceGroup(groups[_MESH if force is whole else "unused"])
    system.addForce(bare)
    system.addForce(neutral)

    platform = openmm.Platform.getPlatformByName("Reference")
    context = openmm.Context(system, openmm.VerletIntegrator(0.001), platform)
    context.setPositions(start.positions)
    context.computeVirtualSites()
    energies: dict[str, float] = {}
    forces = np.zeros_like(start.positions)
    for name, group in list(groups.items())[:-1]:
        state = context.getState(energy=True, forces=True, groups={group})
        energies[name] = state.getPotentialEnergy()._value
        if name not in ("bare", "neutral"):
            forces += state.getForces(asNumpy=True)._value
    forces[start.system.site_atoms] = 0  # they have been passed on to their parents
    direct, without_14, lennard_jones = map(energies.pop, ("direct", "bare", "neutral"))
    energies["pairs_14"] += direct - without_14
    energies[_COULOMB] += without_14 - lennard_jones
    energies[_LENNARD_JONES] += lennard_jones
    return energies, forces
