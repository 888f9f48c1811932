"""Molecules that the faces of a periodic box have cut."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, connected_components

from ..model.arrays import Floats, Indices, atom_vectors
from ..model.box import box_vectors
from .description import System, find_molecules

# A chemical bond is shorter and stiffer than these, in nm and kJ/mol/nm^2.
LONGEST_BOND, SOFTEST_BOND = 0.35, 3e4
# The bond of a coarse-grained model is shorter than this, and never this far from its length.
LONGEST_SOFT_BOND, GREATEST_STRETCH = 0.7, 0.25


def chemical_bonds(system: System) -> Indices:
    """(bonds, 2): the constraints and the short, stiff bonds, which leaves out restraints."""
    bonds = system.bonds
    chemical = (bonds.length < LONGEST_BOND) & (bonds.k >= SOFTEST_BOND)
    return np.concatenate([bonds.atoms[chemical], system.constraint_pairs])


def whole_molecules(system: System, positions: Floats, box: Floats) -> Floats:
    """`positions`, (atoms, 3) in nm, with the molecules that the box has cut made whole.

    A softer bond counts as cut only if it is short, and near its length in the nearest image. Any
    other is a restraint, whose atoms stay as far apart as they are given.
    """
    chemical, bonds = chemical_bonds(system), system.bonds
    pieces = find_molecules(system.atoms, [chemical])
    i, j = bonds.atoms.T
    spans = (positions[j] - positions[i]) @ np.linalg.inv(box)
    nearest = np.linalg.norm((spans - np.rint(spans)) @ box, axis=1)
    soft = (bonds.length < LONGEST_SOFT_BOND) & (abs(nearest - bonds.length) < GREATEST_STRETCH)
    soft &= pieces[i] != pieces[j]
    return make_whole(positions, box, np.concatenate([chemical, bonds.atoms[soft]]))


def make_whole(positions: ArrayLike, box: ArrayLike, bonds: ArrayLike) -> Floats:
    """Move atoms by box vectors so that no bond crosses the box.

    The first atom of each molecule stays where it is. A molecule may be longer than the box, but
    one that is bonded to its own image is refused.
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
    firsts = np.unique(labels, return_index=True)[1]
    forest = _graph(np.r_[i, np.full_like(firsts, atoms)], np.r_[j, firsts], atoms + 1)
    parents = breadth_first_order(forest, atoms, directed=False)[1][:atoms]
    parents[firsts] = firsts
    images = np.rint(fractions - fractions[parents])
    # Pointer jumping sums the images along every path to a first atom in log(depth) rounds.
    while (parents != (above := parents[parents])).any():
        images, parents = images + images[parents], above

    if (broken := (images[j] - images[i] != crossings).any(axis=1)).any():
        a, b = bonds[broken.argmax()]
        raise ValueError(
            f"the molecule with atoms {a} and {b}, counting from 0, is bonded to its own periodic "
            "image, which is not supported"
        )
    whole: Floats = positions - images @ box
    return whole


def _graph(i: ArrayLike, j: ArrayLike, nodes: int) -> coo_array:
    return coo_array((np.ones(np.shape(i)), (i, j)), shape=(nodes, nodes))
