"""Other conformations that a file does not mark as such, or lists as residues of their own."""

from collections import Counter

import numpy as np
import scipy

from ...model.arrays import Indices
from ...selection import Mask
from ..names import STANDARD_RESIDUES
from .chains import in_solvent
from .model import Model, Say, counted, listed

_TO_SOLVENT = 0.16  # nm between heavy atoms; closer than any hydrogen bond, or water on a metal
_ON_TOP = 0.11  # nm; closer than any bond between heavy atoms


def without_other_conformations(model: Model, say: Say) -> Mask:
    """(atoms,) all but the repeats of an atom, and the water and ions whose place is taken."""
    kept = ~_repeats(model)
    again = model.labels(np.unique(model.topology.atom_residues[~kept]))
    say("locations", again and f"the first of the atoms that are listed twice in {again}")
    residues, solvent = model.topology.atom_residues, in_solvent(model)
    pairs = _close_pairs(model, kept, _TO_SOLVENT)
    pairs = pairs[solvent[pairs].any(axis=1)]
    displaced = np.unique(residues[np.where(solvent[pairs[:, 1]], pairs[:, 1], pairs[:, 0])])
    names = counted(model.topology.residue_names[displaced])
    say("removed", names and f"{names}, within {_TO_SOLVENT:g} nm of another heavy atom")
    return kept & ~np.isin(residues, displaced)


def refusals(model: Model) -> list[str]:
    """Of residues with most of their atoms on those of others. No minimization would part them."""
    residues, heavy = model.topology.atom_residues, model.topology.atomic_numbers > 1
    pairs = _close_pairs(model, heavy, _ON_TOP)
    covered = np.bincount(residues[np.unique(pairs)], minlength=len(model.atoms))
    buried = 2 * covered > np.bincount(residues, heavy)
    fewest_first = reversed(Counter(map(tuple, residues[pairs].tolist())).most_common())
    under = {later: first for (first, later), _ in fewest_first if buried[later]}
    which = listed([f"{model.label(a)} on {model.label(b)}" for a, b in sorted(under.items())])
    cause = f"residues lie on top of others, as another conformation would: {which}"
    return [f"{cause}. --remove one of each two."] if under else []


def _repeats(model: Model) -> Mask:
    """(atoms,) a ligand's names may repeat, and so may those of hydrogens, which are replaced."""
    topology, residues = model.topology, model.topology.atom_residues
    names = np.unique(topology.atom_names, return_inverse=True)[1]
    again = np.ones(topology.atoms, bool)
    again[np.unique(np.column_stack([residues, names]), axis=0, return_index=True)[1]] = False
    standard = np.isin(topology.residue_names, list(STANDARD_RESIDUES - {"UNK"}))[residues]
    return again & standard & (topology.atomic_numbers > 1)


def _close_pairs(model: Model, among: Mask, reach: float) -> Indices:
    """(pairs, 2) heavy atoms of different residues, the earlier first."""
    atoms = np.flatnonzero(among & (model.topology.atomic_numbers > 1))
    tree = scipy.spatial.KDTree(model.positions[atoms])
    pairs = atoms[tree.query_pairs(reach, output_type="ndarray")].astype(np.int32)
    apart: Indices = pairs[np.diff(model.topology.atom_residues[pairs])[:, 0] != 0]
    return apart
