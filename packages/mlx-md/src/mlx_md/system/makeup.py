"""What a system is made of, in a chemist's terms."""

import numpy as np

from ..model.topology import in_water_residue
from .description import System


def net_charge(system: System) -> float:
    """In e, without what rounding in the force field's files adds."""
    total = 0.0
    for scheme in filter(None, (system.nonbonded, *system.further_nonbonded)):
        total += scheme.charges.sum() + sum(o.value * o.scales[:, 0].sum() for o in scheme.offsets)
    return round(float(total), 3) + 0.0


def hydrogen_masses(system: System) -> list[float]:
    """In amu: those that the hydrogens outside water have, or else those of water."""
    if (topology := system.topology) is None:
        return []
    hydrogens = topology.atomic_numbers == 1
    outside = hydrogens & ~in_water_residue(topology.atomic_numbers, topology.atom_residues)
    masses: list[float] = np.unique(
        system.masses[outside if outside.any() else hydrogens].round(3)
    ).tolist()
    return masses
