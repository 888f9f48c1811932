"""The heavy atoms and residues that PDBFixer adds.

Its other methods, for hydrogens, solvent and mutations, download what they do not know. Only those
that never do are called here, and on a structure that was read without it.
"""

import io
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from .caps import with_trans_caps
from .model import Model
from .side_chains import with_sound_side_chains

# The residues to add to a chain, by its index and the place in it that they come before.
Insertions = Mapping[tuple[int, int], list[str]]

_ONE_ATOM = "HETATM    1  O   HOH A   1       0.000   0.000   0.000  1.00  0.00           O\n"


class Fixer:
    def __init__(self, seed: int) -> None:
        try:
            import pdbfixer
        except ImportError:
            raise ValueError(
                "completing a structure needs PDBFixer: pip install pdbfixer"
            ) from None
        self._fixer = pdbfixer.PDBFixer(pdbfile=io.StringIO(_ONE_ATOM), platform=cpu_platform())
        self._sequence, self._seed = pdbfixer.pdbfixer.Sequence, seed
        self.parents: dict[str, str] = pdbfixer.pdbfixer.substitutions

    def absent_residues(self, model: Model, sequences: Mapping[str, list[str]]) -> Insertions:
        """Those of each chain's sequence that have no atoms, where the numbering fits it."""
        fixer = self._load(model)
        fixer.sequences = [self._sequence(chain, names) for chain, names in sequences.items()]
        with suppress(ValueError):  # a residue's number is none
            if sequences:
                fixer.findMissingResidues()
        return dict(fixer.missingResidues)

    def replaced(self, model: Model, parents: Mapping[int, str]) -> Model:
        """With these residues cut down to the atoms that they share with their parents."""
        fixer = self._load(model)
        residues = list(fixer.topology.residues())
        fixer.nonstandardResidues = [(residues[index], name) for index, name in parents.items()]
        fixer.replaceNonstandardResidues()
        return Model.from_openmm(fixer)

    def knows(self, residue_name: str) -> bool:
        return residue_name in self._fixer.templates

    def completed(self, model: Model, insertions: Insertions) -> tuple[Model, list[int]]:
        """With all heavy atoms, and the index that each of its residues now has."""
        chains = model.topology.residue_chains
        added = np.zeros(len(chains) + 1, int)
        for (chain, place), names in insertions.items():
            added[np.searchsorted(chains, chain) + place] += len(names)
        places: list[int] = (np.arange(len(chains)) + np.cumsum(added)[:-1]).tolist()
        residues, atom_names = model.topology.atom_residues, model.topology.atom_names
        bonded_on = residues[model.links[atom_names[model.links] == "C"]]

        fixer = self._load(model)
        fixer.missingResidues = dict(insertions)
        fixer.findMissingAtoms()
        # The last residue of a cyclic peptide is no end.
        ends = fixer.missingTerminals.items()
        fixer.missingTerminals = {end: atoms for end, atoms in ends if end.index not in bonded_on}
        fixer.addMissingAtoms(self._seed)
        full = Model.from_openmm(fixer)
        # Each residue starts with the atoms that it had, whose names may repeat in a ligand.
        firsts = np.searchsorted(full.topology.atom_residues, places)[residues]
        indices = firsts + np.arange(len(residues)) - np.searchsorted(residues, residues)
        # It keeps no bond between two standard residues but those that it expects.
        full = full.with_bonds(indices[model.links])
        is_new = ~np.isin(np.arange(full.topology.atoms), indices)
        templates = {name: Model.from_openmm(each) for name, each in fixer.templates.items()}
        return with_sound_side_chains(with_trans_caps(full, is_new), is_new, templates), places

    def _load(self, model: Model) -> Any:
        fixer, modeller = self._fixer, model.modeller()
        fixer.topology, fixer.positions = modeller.topology, modeller.positions
        fixer.missingResidues = {}
        return fixer


def cpu_platform() -> Any:
    """So that OpenMM leaves the GPU alone."""
    import openmm

    return openmm.Platform.getPlatformByName("CPU")
