"""Whether the force field has each residue, and what a user can do if it has not."""

import re
from typing import Any

import numpy as np

from ...selection import matching
from ..names import STANDARD_RESIDUES, changes
from ..pdb_input.entry import Entry
from .chains import CAPS, in_polymer
from .fixer import Fixer
from .model import Model, Say, listed
from .solvation import ADD_WATER_MODEL

_FEWEST_ATOMS = 3  # from which PDBFixer can tell how a residue is turned
_UNDER_SUGARS = {"NLN": "ASN", "OLS": "SER", "OLT": "THR"}  # as GLYCAM names them
_NO_TEMPLATE = r"No template found for residue (\d+) \(.*?\)\. *(.*?) *(?:For more information.*)?"
_TO_KEEP = (
    "To keep a residue, give it its hydrogens and bonds (CONECT) in the file, and add an XML file "
    "with its parameters to --forcefield; or build the system with tleap, CHARMM-GUI or GROMACS."
)


def checked(
    model: Model, forcefield: Any, entry: Entry, fixer: Fixer, replaces: bool, say: Say
) -> tuple[Model, list[str]]:
    """Perhaps with parents in place of modified residues, and what is sure to be wrong with it."""
    names, polymer, faults = model.topology.residue_names.tolist(), in_polymer(model), []
    known = fixer.parents | _UNDER_SUGARS | entry.parents
    table = {name: to for name, to in known.items() if fixer.knows(to)}
    links = model.topology.atom_residues[model.links]
    linked = set(links[polymer[links].all(axis=1)].ravel().tolist())
    parents = {r: table[names[r]] for r in sorted(linked) if names[r] in table}
    unknown = _without_parameters(model, forcefield, modified=list(parents))
    parents = {residue: parents[residue] for residue in unknown if residue in parents}
    if parents and replaces:
        say("replaced", listed([f"{model.label(r)} by {name}" for r, name in parents.items()]))
        model = fixer.replaced(model, parents)
        unknown, parents = [residue for residue in unknown if residue not in parents], {}
    if unknown:
        # The first of each name leads, as a long list is cut short.
        firsts = {names[residue]: residue for residue in reversed(unknown)}.values()
        which = model.labels(dict.fromkeys([*sorted(firsts), *unknown]))
        ways = [f"the force field has no parameters for {which}."]
        if swaps := dict.fromkeys(f"{names[r]} into {name}" for r, name in parents.items()):
            ways.append(f"--replace-nonstandard turns {', '.join(swaps)}.")
        if loose := [names[r] for r in unknown if r not in linked]:
            ways.append(to_remove(loose))
        faults.append(" ".join([*ways, _TO_KEEP]))
    heavy = np.bincount(model.topology.atom_residues, model.topology.atomic_numbers > 1)
    if scant := model.labels(
        np.flatnonzero(polymer & ~np.isin(names, CAPS) & (heavy < _FEWEST_ATOMS))
    ):
        faults.append(
            f"too few atoms of {scant} are there to build on; model them, or --remove them."
        )
    return model, faults


def with_sites(model: Model, forcefield: Any, say: Say) -> tuple[Model, Any]:
    """With the force field's virtual sites, and its `openmm.System`. Refuses a residue it lacks."""
    modeller = model.modeller()
    try:
        modeller.addExtraParticles(forcefield)
        system = forcefield.createSystem(modeller.topology)
    except ValueError as error:
        if found := re.fullmatch(_NO_TEMPLATE, " ".join(str(error).split())):
            raise ValueError(_refusal(model, forcefield, int(found[1]), found[2])) from error
        raise
    if added := modeller.topology.getNumAtoms() - model.topology.atoms:
        say("extra sites", f"{added:,} added")
    return Model.from_openmm(modeller), system


def _without_parameters(model: Model, forcefield: Any, modified: list[int]) -> list[int]:
    """Of the residues that get no atoms. A patch or sites may yet suit one that has hydrogens."""
    topology, of_atom = model.topology, model.topology.atom_residues
    doubtful = ~np.isin(topology.residue_names, list(STANDARD_RESIDUES))
    spared = of_atom[matching(topology, "water or hydrogen")]
    doubtful[np.setdiff1d(spared, modified).astype(int)] = False
    unmatched = forcefield.getUnmatchedResidues(topology.to_openmm()) if doubtful.any() else []
    return [residue.index for residue in unmatched if doubtful[residue.index]]


def _refusal(model: Model, forcefield: Any, residue: int, remark: str) -> str:
    """For the first residue that OpenMM has refused, with its `remark`, and all others like it."""
    names, faulty = model.topology.residue_names.tolist(), [residue]
    starts = np.flatnonzero(changes(model.topology.residue_chains)).tolist()
    phosphates = [first for first in starts if {"P", "C1'"} <= model.atoms[first].keys()]
    if names[residue] == "HOH":
        way = f"To --forcefield, {ADD_WATER_MODEL}."
    elif names[residue] not in STANDARD_RESIDUES:
        unmatched = forcefield.getUnmatchedResidues(model.topology.to_openmm())
        faulty += [each.index for each in unmatched if each.name not in STANDARD_RESIDUES]
        way = f"{to_remove([names[each] for each in faulty])} {_TO_KEEP}"
    elif residue in phosphates:
        faulty, remark = phosphates, "Few force fields have a phosphate at a 5' end."
        way = f'--remove "{_selection(model, phosphates, "P", "OP1", "OP2", "OP3")}" leaves it out.'
    else:
        way = "Check its atoms and bonds in the file, and that --forcefield covers its kind"
        way += ", as amber14-all.xml does." if "C1'" in model.atoms[residue] else "."
    # OpenMM compares it with the most similar residue that it has, however unlike that is.
    # A ligand's own XML file may have another name for it.
    words = "similar to" + "|matches" * (names[residue] in STANDARD_RESIDUES)
    similar = re.search(rf"(?:{words}) (\w+)", remark)
    if similar and names[residue].strip() not in similar[1]:
        remark = ""
    cause = f"the force field has no parameters for {model.labels(dict.fromkeys(faulty))}."
    return " ".join(filter(None, [cause, remark, way]))


def _selection(model: Model, residues: list[int], *atom_names: str) -> str:
    topology, places = model.topology, []
    for residue in residues:
        chain = topology.chain_ids[topology.residue_chains[residue]]
        number = topology.residue_ids[residue]
        places.append(f"chain {chain} and " * bool(chain) + f"resid {number}")
    present = [name for name in atom_names if any(name in model.atoms[each] for each in residues)]
    return f"name {' '.join(present)} and ({' or '.join(dict.fromkeys(places))})"


def to_remove(names: list[str]) -> str:
    return f'--remove "resname {" ".join(dict.fromkeys(map(str.strip, names)))}" leaves that out.'
