"""Hydrogen mass repartitioning: Feenstra, Hess and Berendsen, J. Comput. Chem. 20, 786 (1999)."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .arrays import Indices, pair_keys, pairs_of
from .system import System

# Repartitioned hydrogens weigh up to 4.032 amu. A methyl carbon has then come down to 2.94, so
# mass alone cannot tell them apart.
HEAVIEST_HYDROGEN = 4.1
# In nm: above Si-H, 0.148, and below water's H-H, 0.151.
LONGEST_BOND = 0.15


def repartition_hydrogen_mass(system: System, mass: float) -> System:
    """Give each hydrogen `mass` in amu, at the expense of the heavy atom that it is bonded to.

    Rigid water and frozen atoms keep their masses. Elements and bonds come from the topology. Where
    it has no elements, a hydrogen is a light atom with exactly one short bond or constraint.
    """
    if not 0 < mass < np.inf:
        raise ValueError(f"the hydrogen mass must be positive, not {mass}")
    topology = system.topology
    if topology is not None and topology.atomic_numbers.any():
        bonds = pairs_of(np.unique(pair_keys(topology.bonds)))
        hydrogen, heavy = topology.atomic_numbers == 1, topology.atomic_numbers > 1
    else:
        bonds, hydrogen = _guess_hydrogens(system)
        heavy = ~hydrogen
    free = (system.masses > 0) & ~_rigid_water(system, hydrogen)
    bonds = np.concatenate([bonds, bonds[:, ::-1]])
    light, donor = bonds[hydrogen[bonds[:, 0]] & heavy[bonds[:, 1]] & free[bonds].all(axis=1)].T
    # A bridging hydrogen takes from its first partner only.
    light, first = np.unique(light, return_index=True)
    donor = donor[first]

    masses = system.masses - np.bincount(donor, mass - system.masses[light], system.atoms)
    masses[light] = mass
    for atom in donor[masses[donor] < 1][:1]:
        raise ValueError(
            f"a hydrogen mass of {mass} would leave atom {atom} with {masses[atom]:.3f} amu, "
            "less than an ordinary hydrogen: choose a smaller one"
        )
    return replace(system, masses=masses)


def _rigid_water(system: System, hydrogen: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """The atoms of molecules that have two hydrogens, one other mass and three constraints."""
    molecule = system.molecules
    constrained = pairs_of(np.unique(pair_keys(system.constraint_pairs)))[:, 0]
    counts = [
        np.bincount(molecule[chosen], minlength=system.atoms)
        for chosen in (hydrogen, system.masses > 0, constrained)
    ]
    water: NDArray[np.bool_] = (np.transpose(counts) == [2, 3, 3]).all(axis=1)[molecule]
    return water


def _guess_hydrogens(system: System) -> tuple[Indices, NDArray[np.bool_]]:
    """The bond of each hydrogen, and which atoms those are, from the force field alone."""
    pairs = np.concatenate([system.bonds.atoms, system.constraint_pairs])
    lengths = np.concatenate([system.bonds.length, system.constraint_lengths])
    # Urey-Bradley terms and angle constraints are longer than any bond to hydrogen.
    bonds = pairs_of(np.unique(pair_keys(pairs[lengths < LONGEST_BOND])))
    single = np.bincount(bonds.ravel(), minlength=system.atoms) == 1
    return bonds, single & (system.masses > 0) & (system.masses < HEAVIEST_HYDROGEN)
