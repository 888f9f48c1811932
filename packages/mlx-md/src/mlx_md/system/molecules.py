"""Where molecules are in a periodic box, and which of them belong together."""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, connected_components, minimum_spanning_tree

import mlx_neighbor

from .. import _simt
from ..model.arrays import Floats, Indices
from .description import System

Flags = NDArray[np.bool_]

# Molecules touch if two of their heavy atoms, or coarse-grained beads, are this close, in nm.
CONTACT = 0.6
# An atom of up to this mass in amu is a hydrogen, or a carbon that has given mass to three of them.
LIGHT = 4.1
# A species with more copies than this is part of the medium, as lipids are, unless each copy has as
# many atoms as a small protein.
MANY_COPIES, MACROMOLECULE = 20, 500


def molecule_means(molecules: Indices, values: Floats, weights: Floats | None = None) -> Floats:
    """(atoms, 3) for each atom, the mean of `values` over its molecule.

    Args:
        molecules: (atoms,) each atom's molecule.
        values: (atoms, 3) such as positions.
        weights: (atoms,) such as masses, for centres of mass. Equal by default.
    """
    weights = np.ones(len(values)) if weights is None else weights
    sums = np.column_stack([np.bincount(molecules, weights * column) for column in values.T])
    means: Floats = (sums / np.bincount(molecules, weights)[:, None])[molecules]
    return means


def middle_atoms(molecules: Indices, positions: Floats) -> Indices:
    """(atoms,) for each atom, the atom of its molecule that is nearest to the molecule's centroid.

    Args:
        molecules: (atoms,) each atom's molecule.
        positions: (atoms, 3) in nm, with molecules whole.
    """
    distances = np.square(positions - molecule_means(molecules, positions)).sum(axis=1)
    by_molecule = np.lexsort((distances, molecules))
    return by_molecule[np.searchsorted(molecules[by_molecule], molecules)].astype(np.int32)


class _Contacts(NamedTuple):
    """The pairs of molecules that touch, each both ways round, from the weakest contact up."""

    first: Indices  # (contacts,) a molecule
    second: Indices  # (contacts,) one that it touches
    shifts: Floats  # (contacts, 3) in box vectors: the image of `second` that touches it most
    strengths: Floats  # (contacts,) the number of atom pairs that touch, weighted by closeness


class Complexes:
    """Brings molecules that touch into the periodic images in which they do.

    Solutes, such as chains and ligands, join each other. Ions and lipids are followers: each joins
    the solute that it touches most, but links no two. The solvent joins nothing.

    Args:
        system: Its molecules and masses tell solutes, followers and solvent apart.
        among: (molecules,) which molecules take part; all by default. Solvent that is flagged here
            follows a solute, as ions do.
    """

    def __init__(self, system: System, among: Flags | None = None) -> None:
        self._system, self._among = system, among

    def gather(self, positions: Floats, box: Floats) -> tuple[Floats, Indices]:
        """Move molecules by box vectors, so that each complex is together.

        Args:
            positions: (atoms, 3) in nm, with molecules whole.
            box: (3, 3) the box vectors as rows, in nm.

        Returns:
            The new positions, and (atoms,) for each atom the largest molecule of its complex. That
            molecule, the complex's leader, stays where it is.
        """
        molecules, (solutes, followers) = self._system.molecules, self._roles
        if not solutes.any() or (solutes | followers).sum() < 2:
            return positions, molecules
        first, second, shifts, strengths = self._contacts(positions, box)
        leaders, images = np.arange(len(solutes), dtype=np.int32), np.zeros((len(solutes), 3))

        # Solutes are joined along their strongest contacts.
        linked = solutes[first] & solutes[second]
        if linked.any():
            pairs = zip(first[linked].tolist(), second[linked].tolist(), strict=True)
            shift_of = dict(zip(pairs, shifts[linked], strict=True))
            links = coo_array(
                (1 / strengths[linked], (first[linked], second[linked])), shape=(len(solutes),) * 2
            )
            for parent, child in _tree_from_largest(links, np.bincount(molecules)):
                leaders[child] = leaders[parent]
                images[child] = images[parent] + shift_of[parent, child]

        touching = np.flatnonzero(solutes[first] & followers[second])[::-1]  # strongest first
        best = touching[np.unique(second[touching], return_index=True)[1]]
        leaders[second[best]] = leaders[first[best]]
        images[second[best]] = images[first[best]] + shifts[best]
        return positions + images[molecules] @ box, leaders[molecules]

    @functools.cached_property
    def _roles(self) -> tuple[Flags, Flags]:
        """For each molecule, whether it is a solute, and whether it follows one."""
        molecules, masses = self._system.molecules, self._system.masses
        sizes, molecule_masses = np.bincount(molecules), np.bincount(molecules, masses)
        # A species is a number of atoms and a mass. As one complex number, they sort quickly.
        _, species, counts = np.unique(
            sizes + 1j * molecule_masses.round(2), return_inverse=True, return_counts=True
        )
        copies = counts[species]
        many = copies > MANY_COPIES
        three_atoms = np.bincount(molecules, masses > 0) == 3  # not counting virtual sites
        water = three_atoms & (molecule_masses > 17.5) & (molecule_masses < 20.5)
        has_most_atoms = 2 * copies * sizes > self._system.atoms
        solvent = water | (many & has_most_atoms)
        solutes = ~solvent & (sizes > 1) & (~many | (sizes >= MACROMOLECULE))
        if self._among is None:
            return solutes, ~solutes & ~solvent
        return solutes & self._among, ~solutes & self._among

    def _contacts(self, positions: Floats, box: Floats) -> _Contacts:
        molecules, masses = self._system.molecules, self._system.masses
        solutes, followers = self._roles
        heavy = (masses > LIGHT) | (masses == 0)  # a frozen atom has no mass to go by
        heavy |= np.bincount(molecules, heavy)[molecules] == 0  # a molecule of light atoms alone
        atoms = np.flatnonzero(heavy & (solutes | followers)[molecules])
        pairs = mlx_neighbor.find_pairs(positions[atoms], CONTACT, box, half=True)
        i, j, shifts = (_simt.to_host(array) for array in (pairs.i, pairs.j, pairs.shifts))
        i, j = atoms[i], atoms[j]
        kept = (molecules[i] != molecules[j]) & (solutes[molecules[i]] | solutes[molecules[j]])
        i, j, shifts = np.r_[i[kept], j[kept]], np.r_[j[kept], i[kept]], shifts[kept]
        shifts = np.concatenate([shifts, -shifts])
        distances = np.linalg.norm(positions[j] - positions[i] + shifts @ box, axis=1)

        # A contact is two molecules and a shift. Of each two, only the strongest is kept.
        contacts, contact_of_pair = np.unique(
            np.c_[molecules[i], molecules[j], shifts], axis=0, return_inverse=True
        )
        closeness = CONTACT / np.maximum(distances, 0.1)
        strengths = np.bincount(contact_of_pair.ravel(), closeness, len(contacts)).astype(float)
        strongest_first = np.argsort(-strengths, kind="stable")
        best = np.unique(contacts[strongest_first, :2], axis=0, return_index=True)[1]
        order = strongest_first[np.sort(best)[::-1]]
        first, second, *images = contacts[order].T
        return _Contacts(first, second, np.transpose(images).astype(np.float64), strengths[order])


def _tree_from_largest(links: coo_array, sizes: NDArray[np.intp]) -> list[tuple[int, int]]:
    """The shortest links that span each complex, as (parent, child), from its largest molecule."""
    tree, count = minimum_spanning_tree(links).tocoo(), len(sizes)
    labels = connected_components(tree, directed=False)[1]
    members = np.unique(np.r_[tree.row, tree.col])
    members = members[np.argsort(-sizes[members], kind="stable")]
    roots = members[np.unique(labels[members], return_index=True)[1]]
    # One search spans all complexes, from an extra node that is joined to each root.
    rows, columns = np.r_[tree.row, np.full_like(roots, count)], np.r_[tree.col, roots]
    forest = coo_array((np.ones(len(rows)), (rows, columns)), shape=(count + 1,) * 2)
    order, parents = breadth_first_order(forest, count, directed=False)
    return [(int(parents[child]), int(child)) for child in order[1:] if parents[child] != count]
