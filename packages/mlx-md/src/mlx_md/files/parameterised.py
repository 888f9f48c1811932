"""What the readers of topologies take and give."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..model.topology import Topology
from .from_openmm.reading import plain

CONSTRAINTS = ("none", "hbonds", "allbonds")
# OpenMM builds no periodic System without a box, but no term depends on it. The real one follows.
STAND_IN_BOX = (100.0, 100.0, 100.0)


@dataclass(frozen=True)
class ForceFieldOptions:
    """None stands for the default, or for what a finished System says."""

    cutoff: float | None
    switch: float | None
    ewald_tolerance: float | None
    constraints: str | None

    def __post_init__(self) -> None:
        for name, value in (("cutoff", self.cutoff), ("switch", self.switch)):
            if value is not None and not 0 < value < np.inf:
                raise ValueError(f"{name} must be a positive length in nm, not {value}")
        if self.ewald_tolerance is not None and not 0 < self.ewald_tolerance < 0.5:
            raise ValueError(f"the Ewald tolerance must be in (0, 0.5), not {self.ewald_tolerance}")
        if self.constraints not in (None, *CONSTRAINTS):
            choices = ", ".join(CONSTRAINTS)
            raise ValueError(f"constraints must be one of {choices}, not {self.constraints!r}")

    def for_openmm(self) -> dict[str, Any]:
        """Arguments that every `createSystem` takes."""
        from openmm import app

        cutoff = self.cutoff or 0.9
        if self.switch is not None and self.switch >= cutoff:
            raise ValueError(f"switching must start below the cutoff of {cutoff} nm")
        constraints = {"none": None, "hbonds": app.HBonds, "allbonds": app.AllBonds}
        return {
            "nonbondedMethod": app.PME,
            "nonbondedCutoff": cutoff,
            "switchDistance": self.switch,
            "ewaldErrorTolerance": self.ewald_tolerance or 5e-4,
            "constraints": constraints[self.constraints or "hbonds"],
            "rigidWater": True,
        }


def names_for(openmm_topology: Any, openmm_system: Any) -> Topology:
    """The topology of a prmtop, PSF or top, with the elements that OpenMM guesses put right.

    It reads SOD as sulfur and POT as phosphorus, and gives a lone pair the element before it.
    """
    from openmm import app, unit

    topology = Topology.from_openmm(openmm_topology)
    numbers = topology.atomic_numbers.copy()
    alone = np.bincount(topology.atom_residues)[topology.atom_residues] == 1
    for atom in range(topology.atoms):
        mass = plain(openmm_system.getParticleMass(atom))
        if openmm_system.isVirtualSite(atom):
            numbers[atom] = 0
        elif mass == 0:
            raise ValueError(
                f"atom {atom + 1} ({topology.atom_names[atom]}) has no mass, and is not a kind of "
                "virtual site that OpenMM reads from this format"
            )
        elif alone[atom]:
            element = app.Element.getByMass(mass)
            if abs(element.mass.value_in_unit(unit.dalton) - mass) < 0.1:
                numbers[atom] = element.atomic_number
    return replace(topology, atomic_numbers=numbers)
