"""A System stated to OpenMM, as a reference for its energies and forces. This imports OpenMM."""

from collections.abc import Callable
from typing import Any

import openmm

from ...forces.expression import centroids, collective, hbonds, listed, rmsd
from ...forces.implicit.description import CustomGBForce
from ...forces.pairs.description import CustomNonbondedForce
from ...model.arrays import Floats
from ...model.box import standard_form
from ...system import System
from . import expressions
from .bonded import bonded_forces
from .nonbonded import nonbonded_forces
from .pairs import custom_gb, custom_nonbonded
from .sites import add_sites

# By the class of an entry of `System.forces`, what makes OpenMM's forces of it and its system.
WRITERS: dict[type, Callable[[Any, System], list[Any]]] = {
    **dict.fromkeys(listed.ListedForce.__subclasses__(), expressions.write_listed),
    centroids.CustomCentroidBondForce: expressions.write_centroids,
    hbonds.CustomHbondForce: expressions.write_hbonds,
    collective.CustomCVForce: lambda own, system: expressions.write_variables(own, system, _stated),
    collective.NonbondedVariable: lambda own, system: nonbonded_forces(
        system.with_only(own.nonbonded, own.pairs)
    ),
    rmsd.RMSDForce: expressions.write_deviation,
    rmsd.RGForce: expressions.write_deviation,
    CustomNonbondedForce: custom_nonbonded,
    CustomGBForce: custom_gb,
}


def _stated(description: Any, system: System) -> list[Any]:
    write = WRITERS.get(type(description))
    return write(description, system) if write else []


def to_openmm(system: System, positions: Floats) -> openmm.System:
    """All of `system` but its `restraints` and users' own `forces`. Its box must be upright.

    `positions` serve only the sites that OpenMM lacks: see `add_sites`.
    """
    stated = openmm.System()
    if system.box is not None:
        stated.setDefaultPeriodicBoxVectors(*standard_form(system.box)[0].tolist())
    for mass in system.masses.tolist():
        stated.addParticle(mass)
    for pair, length in zip(
        system.constraint_pairs.tolist(), system.constraint_lengths, strict=True
    ):
        stated.addConstraint(*pair, length)
    add_sites(stated, system, positions)
    for forces in bonded_forces(system).values():
        for force in forces:
            stated.addForce(force)
    for force in nonbonded_forces(system):
        stated.addForce(force)
    for description in system.forces:
        for force in _stated(description, system):
            stated.addForce(force)
    if system.remove_center_of_mass_motion:
        stated.addForce(openmm.CMMotionRemover())
    return stated
