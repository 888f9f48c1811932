"""Atom records as other programs leave them: out of order, or under their own residue names."""

from dataclasses import replace

import numpy as np
import scipy

from ...model.arrays import Floats, Indices
from ...model.topology import Topology
from ..names import changes
from ..pdb_input import Structure
from .hydrogens import NAMED_STATES
from .model import Say

_TO_HYDROGEN, _TO_HEAVY = 0.145, 0.19  # nm, the longest bonds within a residue
# The PDB's name for each of these, beyond those that every reader replaces.
_NAMES = {
    **{name: standard for name, (standard, _) in NAMED_STATES.items()},
    **{f"R{base}{end}": base for base in "ACGU" for end in ("", "3", "5")},
    **{"CYS2": "CYS", "CYSH": "CYS", "LYSH": "LYS", "T": "DT", "DOD": "HOH"},
}


def with_pdb_names(structure: Structure) -> Structure:
    names = [_NAMES.get(name, name) for name in structure.residue_names.tolist()]
    return replace(structure, residue_names=np.array(names))


def gathered(structure: Structure, say: Say) -> Structure:
    """With each residue's atoms together. Some programs put all that they add after the rest."""
    topology, positions = structure.topology(), structure.coordinates.positions
    homes = _residues_of_hydrogens(topology, positions, _residues_of_parts(topology, positions))
    if not (moved := int((homes != topology.atom_residues).sum())):
        return structure
    say("atom order", f"{moved:,} atoms moved to their residues")
    order = np.argsort(homes, kind="stable")
    firsts = np.searchsorted(topology.atom_residues, homes[order])
    names = structure.coordinates.atom_names
    assert names is not None
    return Structure(
        replace(structure.coordinates, positions=positions[order], atom_names=names[order]),
        residue_names=structure.residue_names[firsts],
        residue_ids=structure.residue_ids[firsts],
        insertion_codes=structure.insertion_codes[firsts],
        chain_ids=structure.chain_ids[firsts],
        symbols=structure.symbols[order],
        new_chain=changes(np.cumsum(structure.new_chain)[firsts]),
        lines=structure.lines[order],
        bonds=np.argsort(order).astype(np.int32)[structure.bonds],
    )


def _residues_of_parts(topology: Topology, positions: Floats) -> Indices:
    """(atoms,) a later part joins the residue of its name and number that it is bonded to."""
    t, residues = topology, topology.atom_residues
    columns = t.chain_ids[t.residue_chains], t.residue_ids, t.residue_insertion_codes
    labels = np.column_stack([*columns, t.residue_names])
    _, kinds, counts = np.unique(labels, axis=0, return_inverse=True, return_counts=True)
    atoms = np.flatnonzero((counts[kinds] > 1)[residues] & (t.atomic_numbers > 1))
    close = scipy.spatial.KDTree(positions[atoms]).query_pairs(_TO_HEAVY, output_type="ndarray")
    pairs = np.unique(residues[atoms[close]], axis=0)

    def names(residue: int) -> set[str]:
        return set(t.atom_names[slice(*np.searchsorted(residues, [residue, residue + 1]))])

    parts = scipy.cluster.hierarchy.DisjointSet(np.unique(pairs).tolist())
    for first, later in pairs[kinds[pairs[:, 0]] == kinds[pairs[:, 1]]].tolist():
        if not names(first) & names(later) - {"H"}:  # or else they are two residues
            parts.merge(first, later)
    homes = np.arange(len(labels), dtype=np.int32)
    for together in parts.subsets():
        homes[list(together)] = min(together)
    return homes[residues]


def _residues_of_hydrogens(topology: Topology, positions: Floats, homes: Indices) -> Indices:
    """(atoms,) hydrogens without a heavy atom in their residue join the nearest, by any name."""
    heavy, residues = np.flatnonzero(topology.atomic_numbers > 1), topology.atom_residues
    strays = np.flatnonzero((topology.atomic_numbers == 1) & ~np.isin(residues, residues[heavy]))
    tree = scipy.spatial.KDTree(positions[heavy])
    distances, nearest = tree.query(positions[strays], distance_upper_bound=_TO_HYDROGEN)
    homes, bound = homes.copy(), np.isfinite(distances)
    homes[strays[bound]] = homes[heavy[nearest[bound]]]
    return homes
