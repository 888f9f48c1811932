"""Systems without water, for the benchmark and the validation."""

from pathlib import Path

import numpy as np
import openmm
from openmm import app, unit

# The heavy atoms of an extended L-alanine dipeptide, in nm.
_DIPEPTIDE = {
    "ACE": {"CH3": (0.20, 0.21, 0), "C": (0.34, 0.26, 0), "O": (0.44, 0.19, 0)},
    "ALA": {
        "N": (0.36, 0.40, 0),
        "CA": (0.49, 0.46, 0),
        "CB": (0.57, 0.42, -0.12),
        "C": (0.47, 0.61, 0),
        "O": (0.36, 0.67, 0),
    },
    "NME": {"N": (0.58, 0.68, 0), "C": (0.58, 0.83, 0)},
}

Structure = tuple[app.Topology, np.ndarray]


def alanine_dipeptide() -> Structure:
    """Its 22 atoms, not yet minimized."""
    topology, positions = app.Topology(), []
    chain = topology.addChain()
    for name, atoms in _DIPEPTIDE.items():
        residue = topology.addResidue(name, chain)
        for atom, position in atoms.items():
            topology.addAtom(atom, app.Element.getBySymbol(atom[0]), residue)
            positions.append(openmm.Vec3(*position))
    topology.createStandardBonds()
    modeller = app.Modeller(topology, positions * unit.nanometer)
    modeller.addHydrogens(platform=openmm.Platform.getPlatformByName("Reference"))
    return _structure(modeller)


def without_water(pdb: Path) -> Structure:
    """The solute of a solvated structure, with no box."""
    source = app.PDBFile(str(pdb))
    modeller = app.Modeller(source.topology, source.positions)
    modeller.deleteWater()
    modeller.topology.setPeriodicBoxVectors(None)
    return _structure(modeller)


def bead_fluid(side: int) -> tuple[openmm.System, np.ndarray]:
    """side^3 beads like Martini's, on a lattice, with a Mie 9-6 potential."""
    system, spacing = openmm.System(), 0.5
    system.setDefaultPeriodicBoxVectors(*(side * spacing * np.eye(3)).tolist())
    force = openmm.CustomNonbondedForce(
        "6.75*epsilon*((sigma/r)^9-(sigma/r)^6);"
        "sigma=(sigma1+sigma2)/2; epsilon=sqrt(epsilon1*epsilon2)"
    )
    force.setNonbondedMethod(force.CutoffPeriodic)
    force.setCutoffDistance(1.2)
    force.setUseSwitchingFunction(True)
    force.setSwitchingDistance(1.0)
    for name in "sigma", "epsilon":
        force.addPerParticleParameter(name)
    for bead in range(side**3):
        system.addParticle(72.0)
        force.addParticle([0.47, 2.0] if bead % 2 else [0.45, 2.2])
    system.addForce(force)
    system.addForce(openmm.CMMotionRemover())
    return system, spacing * np.indices((side,) * 3).reshape(3, -1).T


def _structure(modeller: app.Modeller) -> Structure:
    return modeller.topology, np.array(modeller.positions.value_in_unit(unit.nanometer))
