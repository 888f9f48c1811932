"""What follows from which atoms are bonded: exclusions, whole molecules, and names."""

from string import ascii_uppercase

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import minimum_spanning_tree

from ...model.arrays import Indices
from ...model.topology import ELEMENTS, Topology
from ...system import find_molecules
from ..assembly import exclusions_with_sites
from ..chemistry import bonded_neighbours, guess_elements, unique_pairs
from ..names import named_topology
from .atoms import Atoms, Copies
from .forms import Form, Interactions, Trait, gathered
from .lines import Fault, Flags, Integers
from .sections import MoleculeType

_GREATEST_NREXCL = _MOST_AT_ONE_PLACE = 100


def exclusions(interactions: Interactions, atoms: Atoms, types: list[MoleculeType]) -> Indices:
    """(pairs, 2) the atoms within `nrexcl` chemical bonds, and those of [ exclusions ]."""
    bonds = gathered(interactions, Trait.CHEMICAL, 2)[0].astype(np.int32)
    owners = atoms.molecule_types[bonds[:, 0]]
    depths = np.minimum([each.nrexcl for each in types], np.diff(atoms.starts))[owners]
    if (depths > _GREATEST_NREXCL).any():
        raise Fault(types[owners[depths.argmax()]].place, f"nrexcl is over {_GREATEST_NREXCL}")
    pairs = [bonds[:0]]
    for depth in np.unique(depths).tolist():
        pairs += bonded_neighbours(len(atoms), bonds[depths == depth], depth)
    if Form.EXCLUSION in interactions:
        pairs.append(interactions[Form.EXCLUSION].atoms.astype(np.int32))
    return unique_pairs(np.concatenate(pairs))


def coincident_pairs(interactions: Interactions, atoms: int) -> Indices:
    """(pairs, 2) those at one place: an atom, and the virtual sites that have no other parent."""
    hosts = np.arange(atoms, dtype=np.int32)
    for form in (Form.SITE_N, Form.SITE_1):  # a site of the second may lie on one of the first
        if terms := interactions.get(form):
            sites, parents = terms.atoms.T
            alone = np.bincount(sites)[sites] == 1
            hosts[sites[alone]] = hosts[parents[alone]]
    if (sizes := np.bincount(hosts)).max() > _MOST_AT_ONE_PLACE:
        raise ValueError(
            f"over {_MOST_AT_ONE_PLACE} virtual sites lie on atom {sizes.argmax() + 1}"
        )
    return exclusions_with_sites(np.empty((0, 2), np.int32), hosts)


def chemical_bonds(interactions: Interactions) -> Indices:
    """(bonds, 2) those that count for `nrexcl`, and those of rigid water."""
    bonds = [gathered(interactions, Trait.CHEMICAL, 2)[0]]
    if Form.SETTLE in interactions:
        bonds.append(interactions[Form.SETTLE].atoms[:, [0, 1, 0, 2]].reshape(-1, 2))
    return unique_pairs(np.concatenate(bonds).astype(np.int32))


def elements(atoms: Atoms, bonds: Indices, site: Flags) -> Integers:
    """(atoms,) the atomic numbers of the atom types, or else those that the masses suggest."""
    numbers: Integers = atoms.of_type("atomic_number")
    if (unknown := (numbers < 1) | (numbers >= len(ELEMENTS))).any():
        numbers[unknown] = guess_elements(atoms.masses, atoms.names, bonds)[unknown]
    return np.where(site, 0, numbers)


def spanning_links(atoms: int, bonds: Indices, groups: list[Indices]) -> Indices:
    """(links, 2) pairs that join all atoms of each of the `groups`, with no rings.

    GROMACS takes each distance in its nearest image, which these links then are too. They are
    `bonds` wherever that is possible.
    """
    fragments = find_molecules(atoms, [bonds])
    others = [bonds[:0]]
    for group in groups:
        for n in range(group.shape[1] - 1):
            others.append(group[fragments[group[:, n]] != fragments[group[:, n + 1]], n : n + 2])
    bridges = unique_pairs(np.concatenate(others))
    costs = np.repeat([1.0, 2.0], [len(bonds), len(bridges)])
    graph = coo_array((costs, tuple(np.concatenate([bonds, bridges]).T)), shape=(atoms, atoms))
    return np.column_stack(minimum_spanning_tree(graph).tocoo().coords).astype(np.int32)


def topology_of(atoms: Atoms, copies: Copies, numbers: Integers, bonds: Indices) -> Topology:
    """The names of the system, which has the `bonds`.

    As in GROMACS, a polymer keeps its residue numbers, and molecules of one residue count on from
    the highest of those. Each polymer is a chain, and so is each line of small molecules.
    """
    starts = np.zeros(len(atoms), bool)
    for column in (atoms.residue_numbers, atoms.insertion_codes, atoms.residue_names):
        starts[1:] |= column[1:] != column[:-1]
    starts[atoms.starts[:-1][np.diff(atoms.starts) > 0]] = True
    polymer = np.bincount(atoms.molecule_types, starts)[copies.types] > 1

    rows, molecules = copies.originals, copies.molecules
    own, in_polymer = atoms.residue_numbers[rows], polymer[molecules]
    counted = own[in_polymer].max(initial=0) + np.cumsum(~polymer)
    chains = np.cumsum(polymer | (np.diff(copies.lines, prepend=-1) > 0)) - 1
    chain_ids = [ascii_uppercase[n % 26] + str(n // 26 or "") for n in range(chains[-1] + 1)]
    return named_topology(
        atoms.names[rows],
        atoms.residue_names[rows],
        np.where(in_polymer, own, counted[molecules]),
        numbers[rows],
        bonds,
        chain_ids=np.array(chain_ids)[chains[molecules]],
        insertion_codes=atoms.insertion_codes[rows],
        new_residue=starts[rows],
    )
