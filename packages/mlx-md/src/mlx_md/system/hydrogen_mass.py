"""Hydrogen mass repartitioning: Feenstra, Hess and Berendsen, J. Comput. Chem. 20, 786 (1999)."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..model.arrays import Indices, pair_keys, pairs_of
from ..model.units import in_units
from .description import System

Flags = NDArray[np.bool_]

# Repartitioned hydrogens weigh up to 4.032 amu. A methyl carbon has then come down to 2.94, so
# mass alone cannot tell them apart.
HEAVIEST_HYDROGEN = 4.1
# In nm: above Si-H, 0.148, and below water's H-H, 0.151.
LONGEST_BOND = 0.15


def repartition_hydrogen_mass(system: System, mass: float) -> System:
    """Move mass to each hydrogen from the heavy atom that it is bonded to, for longer time steps.

    The total mass, rigid water and frozen atoms stay as they are. Elements come from the topology.
    Where it has none, a hydrogen is a light atom with exactly one short bond or constraint.

    Args:
        system: The system to start from, which is not changed.
        mass: The new mass of a hydrogen, in amu.

    Returns:
        The system with the new masses.

    Raises:
        ValueError: If that would leave a heavy atom with under 1 amu.
    """
    mass = in_units(mass, "amu")
    if not 0 < mass < np.inf:
        raise ValueError(f"the hydrogen mass must be positive, not {mass}")
    bonds, topology = _short_bonds(system), system.topology
    if topology is not None and topology.atomic_numbers.any():
        elements = topology.atomic_numbers
        hydrogen, heavy, oxygen = elements == 1, elements > 1, elements == 8
        # The topology alone is not enough: GROMACS bonds given as constraints are not in it.
        bonds = np.concatenate([topology.bonds, bonds])
    else:
        one_bond = np.bincount(bonds.ravel(), minlength=system.atoms) == 1
        hydrogen = one_bond & (system.masses > 0) & (system.masses < HEAVIEST_HYDROGEN)
        heavy = oxygen = ~hydrogen & (system.masses > 0)
    may_change = (system.masses > 0) & ~_rigid_water(system, hydrogen, oxygen)
    bonds = bonds[may_change[bonds].all(axis=1)]
    bonds = np.where(hydrogen[bonds[:, :1]], bonds, bonds[:, ::-1])  # with the hydrogen first
    hydrogens, donors = bonds[hydrogen[bonds[:, 0]] & heavy[bonds[:, 1]]].T
    # A hydrogen takes from the partner of its first bond only.
    hydrogens, first_bonds = np.unique(hydrogens, return_index=True)
    donors = donors[first_bonds]

    masses = system.masses - np.bincount(donors, mass - system.masses[hydrogens], system.atoms)
    masses[hydrogens] = mass
    too_light = donors[masses[donors] < 1]
    if len(too_light):
        atom = too_light[0]
        raise ValueError(
            f"a hydrogen mass of {mass} would leave atom {atom} with {masses[atom]:.3f} amu, "
            "less than an ordinary hydrogen: choose a smaller one"
        )
    return replace(system, masses=masses)


def _rigid_water(system: System, hydrogen: Flags, oxygen: Flags) -> Flags:
    """(atoms,) whether each atom is in a rigid water molecule.

    That has two hydrogens, one oxygen, three atoms with mass and three constraints.
    """
    molecule = system.molecules
    constrained = pairs_of(np.unique(pair_keys(system.constraint_pairs)))[:, 0]  # one atom of each
    counts = [
        np.bincount(molecule[chosen], minlength=system.atoms)
        for chosen in (hydrogen, oxygen, system.masses > 0, constrained)
    ]
    water: Flags = (np.transpose(counts) == [2, 1, 3, 3]).all(axis=1)[molecule]
    return water


def _short_bonds(system: System) -> Indices:
    """The force field's bonds and constraints, less Urey-Bradley terms and angle constraints."""
    bonds = system.harmonic_bonds
    pairs = np.concatenate([bonds.atoms, system.constraint_pairs])
    lengths = np.concatenate([bonds.length, system.constraint_lengths])
    return pairs_of(np.unique(pair_keys(pairs[lengths < LONGEST_BOND])))
