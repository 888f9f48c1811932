"""The steps that complete a structure, in their order."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from ...model.arrays import Floats
from ...selection import Mask, select
from ..charmm36 import is_charmm36
from ..from_openmm import from_openmm
from ..names import changes
from ..pdb_input import Structure
from ..pdb_input.entry import Entry
from ..scheme import CHARMM36_CUTOFF, CUTOFF
from . import caps, chains, gaps, hydrogens, overlaps, records, residues, solvation
from .fixer import Fixer, Insertions
from .model import Model, Say, counted
from .options import Preparation


class Completed(NamedTuple):
    model: Model
    box: Floats | None  # the new one, if there is water
    changes: tuple[tuple[str, str], ...]  # each with a heading, in words


def complete(
    structure: Structure,
    entry: Entry,
    forcefield: Any,
    options: Preparation,
    box: Floats | None,
    cutoff: float | None,
) -> Completed:
    """`forcefield` is OpenMM's. `box` and `cutoff`, in nm, are those that were asked for."""
    said: list[tuple[str, str]] = []

    def say(heading: str, text: str) -> None:
        said.extend([(heading, text)] if text else [])

    if entry.models > 1:
        say("model", f"the first of {entry.models:,}")
    if entry.alternates:
        say("locations", f"the first, in each residue that has several ({entry.alternates:,})")
    structure = records.gathered(structure, say)
    model = Model(records.with_pdb_names(structure).topology(), structure.coordinates.positions)
    kept = _atoms_to_keep(model, options, say)
    model, fixer = model.keeping(kept), Fixer(options.seed)
    model = _with_ligands_apart(model)
    file_names = structure.residue_names[kept][changes(model.topology.atom_residues)]
    states = hydrogens.chosen_states(model, file_names, by_hydrogens=options.ph is None)

    # All that is wrong with the file is said at once, and before any slow work.
    model, after_gaps = chains.find_chains(model)
    model = chains.with_dna_named(model, say)
    faults = overlaps.refusals(model)
    faults += [gaps.refusal(model, after_gaps)] if after_gaps and not options.gaps else []
    model, insertions = gaps.closed(model, after_gaps, options.gaps, entry, fixer, say)
    say("chains", chains.describe(model))
    model = chains.with_all_bonds(model, say)
    replaces = options.replace_nonstandard
    model, more = residues.checked(model, forcefield, entry, fixer, replaces, say)
    if faults + more:
        raise ValueError(" Also, ".join(faults + more))

    with _seeded(options.seed):
        model, stripped = hydrogens.stripped(model)
        model, places = _with_heavy_atoms(model, insertions, fixer, say)
        model = hydrogens.added(
            model, dict(zip(places, states, strict=True)), options.ph, stripped, say
        )
        model = caps.as_patches(model, forcefield._patches, say)  # noqa: SLF001
        model, system = residues.with_sites(model, forcefield, say)
        model = model.changing(residue_names=np.strings.rstrip(model.topology.residue_names))
        if not options.solvate:
            return Completed(model, None, tuple(said))
        cutoff = cutoff or (CHARMM36_CUTOFF if is_charmm36(from_openmm(system)) else CUTOFF)
        model, box = solvation.solvated(model, forcefield, options, box, cutoff, say)
    return Completed(model, box, tuple(said))


def _atoms_to_keep(model: Model, options: Preparation, say: Say) -> Mask:
    """Without virtual sites, on which the force field has the say."""
    topology, of_atom = model.topology, model.topology.atom_residues
    kept = np.ones(topology.atoms, bool)
    if options.remove is not None:
        kept[select(topology, options.remove, model.positions)] = False
        whole = np.setdiff1d(of_atom, of_atom[kept])
        parts = model.labels(np.setdiff1d(of_atom[~kept], whole))
        gone = counted(topology.residue_names[whole]), parts and f"atoms of {parts}"
        say("removed", f"{'; '.join(filter(None, gone))} ({options.remove})")
    # UNX is the PDB's name for an unknown atom, which would pass for uranium.
    has_element = (topology.atomic_numbers > 0) & (topology.residue_names != "UNX")[of_atom]
    if len(unknown := np.setdiff1d(of_atom[kept], of_atom[has_element])):
        cause = f"the atoms of {model.labels(unknown)} are of no known element"
        way = residues.to_remove(topology.residue_names[unknown].tolist())
        raise ValueError(f"{cause}. Give that in the file, or {way}")
    kept &= has_element
    if not (kept & ~chains.in_solvent(model)).any():
        raise ValueError("it has nothing to complete but water and ions")
    kept[kept] = overlaps.without_other_conformations(model.keeping(kept), say)
    if options.solvate:
        kept[kept] = solvation.without_far_solvent(model.keeping(kept), say)
    return kept


def _with_ligands_apart(model: Model) -> Model:
    """Many programs name a ligand UNK, as the PDB does an unknown amino acid. It gets a space."""
    names = model.topology.residue_names.tolist()
    for residue, atoms in enumerate(model.atoms):
        names[residue] += " " * (names[residue] == "UNK" and "CA" not in atoms)
    return model.changing(residue_names=np.array(names))


def _with_heavy_atoms(
    before: Model, insertions: Insertions, fixer: Fixer, say: Say
) -> tuple[Model, list[int]]:
    """Also returns the index that each residue now has."""
    model, places = fixer.completed(before, insertions)
    pairs = zip(places, before.atoms, strict=True)
    grown = model.labels(place for place, atoms in pairs if len(model.atoms[place]) > len(atoms))
    new = len(model.atoms) - len(places)
    if added := model.topology.atoms - before.topology.atoms:
        where = "; ".join(filter(None, [grown, f"{new:,} caps" * bool(new)]))
        say("heavy atoms", f"{added:,} added: {where}")
    return model, places


@contextmanager
def _seeded(seed: int) -> Iterator[None]:
    """Modeller draws from Python's own generator, which the caller gets back as it was."""
    state = random.getstate()
    random.seed(seed)
    try:
        yield
    finally:
        random.setstate(state)
