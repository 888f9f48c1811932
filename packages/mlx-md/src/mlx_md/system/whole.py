"""Making molecules whole, where wrapping atoms into the periodic box has split them."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, connected_components

from ..model.arrays import Floats, Indices, atom_vectors, bounded_vectors
from ..model.box import box_vectors
from .description import System, find_molecules
from .sites import place_sites

# A chemical bond is shorter and stiffer than these, in nm and kJ/mol/nm^2.
LONGEST_BOND, SOFTEST_BOND = 0.35, 3e4
# The bond of a coarse-grained model is shorter than this, and never this far from its length.
LONGEST_SOFT_BOND, GREATEST_STRETCH = 0.7, 0.25
# Atoms that only a virtual site relates are neighbors if they are this close, in nm.
LONGEST_SITE_LINK = 1.2


def chemical_bonds(system: System) -> Indices:
    """(bonds, 2) the constraints and the short, stiff bonds, which leaves out restraints."""
    bonds = system.harmonic_bonds
    chemical = (bonds.length < LONGEST_BOND) & (bonds.k >= SOFTEST_BOND)
    return np.concatenate([bonds.atoms[chemical], system.constraint_pairs])


def whole_molecules(system: System, positions: Floats, box: Floats) -> Floats:
    """(atoms, 3) `positions` in nm, with the molecules that `box` has split made whole.

    Chemical and FENE bonds are always joined. A softer bond is joined only if it is short, and near
    its length in the nearest image. Any other is a restraint, whose atoms stay as far apart as
    given. Where a virtual site was given counts for nothing.
    """
    bonds, real = system.harmonic_bonds, _real_atoms(system)
    firm = real[np.concatenate([chemical_bonds(system), system.fene_bonds.atoms])]
    fragments = find_molecules(system.atoms, [firm])

    def nearest(pairs: Indices) -> Floats:
        fractional = (positions[pairs[:, 1]] - positions[pairs[:, 0]]) @ np.linalg.inv(box)
        distances: Floats = np.linalg.norm((fractional - np.rint(fractional)) @ box, axis=1)
        return distances

    def not_joined(pairs: Indices) -> Indices:
        apart: Indices = pairs[fragments[pairs[:, 0]] != fragments[pairs[:, 1]]]
        return apart

    short = bonds.length < LONGEST_SOFT_BOND
    to_site = (real[bonds.atoms] != bonds.atoms).any(axis=1)
    unstretched = abs(nearest(bonds.atoms) - bonds.length) < GREATEST_STRETCH
    joined = np.concatenate([firm, not_joined(bonds.atoms[short & unstretched & ~to_site])])
    if len(system.site_atoms):
        # Sites may be all that holds the parts of a coarse-grained molecule together.
        fragments = find_molecules(system.atoms, [joined])
        links = not_joined(
            real[np.concatenate([system.site_parents, bonds.atoms[short & to_site]])]
        )
        centers = not_joined(real[system.center_sites.atoms])
        joined = np.concatenate([joined, links[nearest(links) < LONGEST_SITE_LINK], centers])
    return make_whole(positions, box, joined)


def _real_atoms(system: System) -> Indices:
    """(atoms,) each real atom itself, and for a virtual site a real atom that it is built on."""
    real, pairs = np.arange(system.atoms, dtype=np.int32), system.site_parents
    sites, first_pairs = np.unique(pairs[:, 0], return_index=True)
    real[sites] = pairs[first_pairs, 1]
    while (real != real[real]).any():
        real = real[real]
    return real


def checked_positions(positions: ArrayLike, system: System, box: Floats | None) -> Floats:
    """A user's (atoms, 3) positions in nm, with molecules whole and virtual sites placed."""
    given = bounded_vectors(positions, "positions", system.atoms)
    whole = given if box is None else whole_molecules(system, given, box)
    return place_sites(system, whole) if len(system.site_atoms) else whole


def make_whole(positions: ArrayLike, box: ArrayLike, bonds: ArrayLike) -> Floats:
    """Move atoms by box vectors so that no bond crosses the box.

    The first atom of each molecule stays where it is. A molecule may be longer than the box.

    Args:
        positions: (atoms, 3) in nm.
        box: (3, 3) the box vectors as rows, or three lengths, in nm. The lengths may be followed by
            three angles in degrees.
        bonds: (bonds, 2) the atoms of each bond, counting from zero.

    Returns:
        (atoms, 3) the new positions in nm, in float64.

    Raises:
        ValueError: If a molecule is bonded to its own periodic image.
    """
    positions, box = atom_vectors(positions, "positions"), box_vectors(box)
    atoms = len(positions)
    bonds = np.asarray(bonds, dtype=np.int64).reshape(-1, 2)
    if bonds.size and not 0 <= bonds.min() <= bonds.max() < atoms:
        raise ValueError(f"bonds must join atoms between 0 and {atoms - 1}")
    i, j = bonds.T
    fractions = positions @ np.linalg.inv(box)
    crossings = np.rint(fractions[j] - fractions[i])
    if not crossings.any():
        return positions.copy()

    # One search spans all molecules, from an extra node that is joined to the first atom of each.
    _, labels = connected_components(_graph(i, j, atoms), directed=False)
    first_atoms = np.unique(labels, return_index=True)[1]
    forest = _graph(np.r_[i, np.full_like(first_atoms, atoms)], np.r_[j, first_atoms], atoms + 1)
    parents = breadth_first_order(forest, atoms, directed=False)[1][:atoms]
    parents[first_atoms] = first_atoms
    images = np.rint(fractions - fractions[parents])
    # Pointer jumping sums the images along every path to a first atom in log(depth) rounds.
    while (parents != parents[parents]).any():
        images, parents = images + images[parents], parents[parents]

    still_split = (images[j] - images[i] != crossings).any(axis=1)
    if still_split.any():
        a, b = bonds[still_split][0]
        raise ValueError(
            f"the molecule with atoms {a} and {b}, counting from 0, is bonded to its own periodic "
            "image, which is not supported"
        )
    whole: Floats = positions - images @ box
    return whole


def _graph(i: ArrayLike, j: ArrayLike, nodes: int) -> coo_array:
    return coo_array((np.ones(np.shape(i)), (i, j)), shape=(nodes, nodes))
