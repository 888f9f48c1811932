"""Where a structure's chains really end, and where residues are missing within them."""

import math

import numpy as np

from ...model.arrays import Indices
from ...selection import Mask, matching
from ..names import STANDARD_RESIDUES, changes
from ..structures import with_standard_bonds
from .model import Model, Say, listed

CAPS = ("ACE", "FOR", "NME", "NH2")
_SURE_LINK = 0.18  # nm; so close, two residues are bonded whatever the file says
_LONGEST_LINK, _LONGEST_TO_SULFUR = 0.25, 0.35  # nm, of a bond between residues
# An atom of one residue, one of the next, and the greatest distance at which the two are bonded.
_LINKS = (
    ("C", "N", _LONGEST_LINK),
    ("O3'", "P", _LONGEST_LINK),
    ("CA", "CA", 0.45),
    ("O3'", "C5'", 0.5),
)


def in_polymer(model: Model) -> Mask:
    """(residues,) amino acids, nucleotides and caps, also modified ones and incomplete ones."""
    topology = model.topology
    found = np.isin(topology.residue_names, list(STANDARD_RESIDUES - {"HOH"}))
    alike = np.unique(topology.atom_residues[matching(topology, "protein or nucleic")])
    # A ligand such as ATP or SAM has the atoms of one too, but is bonded to neither neighbour.
    for residue in alike[~found[alike]].tolist():
        pairs = (first for first in (residue - 1, residue) if 0 <= first < len(found) - 1)
        found[residue] = any(_are_linked(model, first, first + 1) for first in pairs)
    return found


def in_solvent(model: Model) -> Mask:
    """(atoms,) water and ions. A cap, or what is left of a residue, may be a lone atom too."""
    topology = model.topology
    return matching(topology, "water or ion") & ~in_polymer(model)[topology.atom_residues]


def find_chains(model: Model) -> tuple[Model, list[int]]:
    """With each polymer as a chain of its own, and the residue after each gap in those.

    Files lack a TER where a chain ends, or have one at a gap or before a cap.
    """
    topology, polymer = model.topology, in_polymer(model)
    has_ter, gaps = changes(topology.residue_chains), []
    starts = has_ter | changes(polymer)
    same_id = ~changes(topology.chain_ids[topology.residue_chains])
    for after in (np.flatnonzero(polymer[:-1] & polymer[1:] & same_id[1:]) + 1).tolist():
        linked = _are_linked(model, after - 1, after, _SURE_LINK if has_ter[after] else math.inf)
        starts[after] = not linked and _starts_chain(model, after, has_ter[after])
        if not (linked or starts[after]):
            gaps.append(after)
    return model.with_chains(starts), gaps


def _starts_chain(model: Model, residue: int, has_ter: bool) -> bool:
    """Or else it follows a gap, as it is not bonded to the one before."""
    names, before, own = model.topology.residue_names, *model.atoms[residue - 1 : residue + 1]
    if names[residue - 1] in ("NME", "NH2") or names[residue] in ("ACE", "FOR"):
        return True
    if ("C1'" in before) != ("C1'" in own) and ("CA" in before or "CA" in own):
        return True  # one is a nucleotide, and the other an amino acid
    ended, skips = "OXT" in before, _number(model, residue) > _number(model, residue - 1) + 1
    # A free amino acid or nucleotide often follows the chain that binds it.
    is_alone = residue + 1 == len(names) or not _are_linked(model, residue, residue + 1)
    if is_alone and (has_ter or ended or "OXT" in own):
        return True
    return (ended or not skips) if has_ter else (ended and not skips)


def with_dna_named(model: Model, say: Say) -> Model:
    """CHARMM and the older PDB name a base alike in RNA and in DNA, which has no O2' and no U."""
    topology = model.topology
    names, chains = topology.residue_names, topology.residue_chains

    def chains_with(atom_name: str) -> Indices:
        found: Indices = chains[topology.atom_residues[topology.atom_names == atom_name]]
        return found

    of_rna = np.union1d(chains_with("O2'"), chains[names == "U"])
    of_dna = np.isin(chains, np.setdiff1d(chains_with("C2'"), of_rna))
    renamed = of_dna & np.isin(names, ("A", "C", "G"))
    if renamed.any():
        say("DNA", f"{renamed.sum():,} residues named A, C or G, as their chain has no O2'")
    return model.changing(residue_names=np.where(renamed, np.strings.add("D", names), names))


def describe(model: Model) -> str:
    """Each polymer, by its first and last residue."""
    firsts = np.flatnonzero(changes(model.topology.residue_chains))
    lasts = np.append(firsts[1:], len(model.atoms)) - 1
    ends = np.column_stack([firsts, lasts])[in_polymer(model)[firsts]].tolist()
    return listed([" to ".join(map(model.label, dict.fromkeys(pair))) for pair in ends])


def with_all_bonds(model: Model, say: Say) -> Model:
    """With those that the file need not list, and without any across a gap or to another cell."""

    def too_long(bonds: Indices) -> Mask:
        lengths = np.linalg.norm(np.diff(model.positions[bonds], axis=1)[:, 0], axis=1)
        longest = np.where(
            (model.topology.atomic_numbers[bonds] > 15).any(axis=1),
            _LONGEST_TO_SULFUR,
            _LONGEST_LINK,
        )
        found: Mask = (np.diff(of_atom[bonds])[:, 0] != 0) & (lengths > longest)
        return found

    of_atom, given = model.topology.atom_residues, model.topology.bonds
    # Files list what an ion binds, but force fields have no such bonds.
    given = given[~in_solvent(model)[given].any(axis=1) | (np.diff(of_atom[given])[:, 0] == 0)]
    pairs = [f"{model.label(a)} to {model.label(b)}" for a, b in of_atom[given[too_long(given)]]]
    say("bonds dropped", listed(pairs) and f"{listed(pairs)}, whose atoms are far apart")
    model = model.changing(bonds=given[~too_long(given)])
    bonds = with_standard_bonds(model.topology, model.positions, None).bonds
    return model.changing(bonds=bonds[~too_long(bonds)]).with_bonds(_backbone_bonds(model))


def _backbone_bonds(model: Model) -> list[tuple[int, int]]:
    """Also those of modified residues, and that which closes a cyclic peptide."""
    chains, polymer, bonds = model.topology.residue_chains, in_polymer(model), []
    for residue in np.flatnonzero(polymer).tolist():
        first, end = np.searchsorted(chains, [chains[residue], chains[residue] + 1])
        following = residue + 1 if residue + 1 < end else first
        own, theirs = model.atoms[residue], model.atoms[following]
        for a, b, _ in _LINKS[:2] if following != residue else ():
            if a in own and b in theirs and model.distance(own[a], theirs[b]) < _SURE_LINK:
                bonds.append((own[a], theirs[b]))
    return bonds


def _are_linked(model: Model, before: int, after: int, longest: float = math.inf) -> bool:
    first, second = model.atoms[before], model.atoms[after]
    for a, b, reach in _LINKS:
        if a in first and b in second:
            return model.distance(first[a], second[b]) < min(reach, longest)
    return False


def _number(model: Model, residue: int) -> float:
    text = str(model.topology.residue_ids[residue])
    return int(text) if text.removeprefix("-").isdecimal() else math.nan
