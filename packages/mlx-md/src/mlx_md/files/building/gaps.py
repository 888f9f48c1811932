"""Residues that a chain lacks, at its ends or within it."""

import numpy as np

from ..names import changes
from ..pdb_input.entry import Entry
from .fixer import Fixer, Insertions
from .model import Model, Say, listed

_DONE = {
    "cap": "capped with NME and ACE",
    "break": "left with charged ends",
    "build": "filled with a rough loop, which needs long equilibration",
}


def refusal(model: Model, gaps: list[int]) -> str:
    """`gaps` has the residue after each, here and below."""
    return (
        f"residues are missing {_describe(model, gaps)}. Model them in another program, or give "
        "--gaps: 'cap' closes the two ends with NME and ACE, 'break' leaves them charged, and "
        "'build' adds a rough loop from the file's sequence."
    )


def closed(
    model: Model, gaps: list[int], way: str | None, entry: Entry, fixer: Fixer, say: Say
) -> tuple[Model, Insertions]:
    """With a new chain at each gap unless a loop is to fill it, and the residues to add."""
    absent = fixer.absent_residues(model, entry.sequences)
    if ends := _describe_ends(model, absent):
        say("not built", f"residues that the ends lack: {ends}")
    if way and gaps:
        say("gaps", f"{_DONE[way]}: {_describe(model, gaps)}")
    if way in ("cap", "build"):
        before_gap = np.isin(model.topology.atom_residues + 1, gaps)
        model = model.keeping(~(before_gap & (model.topology.atom_names == "OXT")))
    insertions = {}
    if way == "build":
        for after in gaps:
            insertions[_place(model, after)] = names = absent.get(_place(model, after), [])
            if not (names and all(map(fixer.knows, names))):
                raise ValueError(
                    f"the loop {_describe(model, [after])} cannot be built, as the file has no "
                    "sequence (SEQRES) of standard residues that fits there"
                )
        return model, insertions
    starts = changes(model.topology.residue_chains)
    starts[gaps] = True
    model = model.with_chains(starts)
    for after in gaps if way == "cap" else ():
        if "C1'" in model.atoms[after]:
            raise ValueError(f"only a protein can be capped, and not {_describe(model, [after])}")
        chain, last = _place(model, after - 1)
        insertions |= {(chain, last + 1): ["NME"], (chain + 1, 0): ["ACE"]}
    return model, insertions


def _place(model: Model, residue: int) -> tuple[int, int]:
    """Its chain, and its index in that."""
    chains = model.topology.residue_chains
    return int(chains[residue]), residue - int(np.searchsorted(chains, chains[residue]))


def _describe(model: Model, gaps: list[int]) -> str:
    return listed([f"between {model.label(after - 1)} and {model.label(after)}" for after in gaps])


def _describe_ends(model: Model, absent: Insertions) -> str:
    ends = []
    for (chain, place), names in absent.items():
        first, end = np.searchsorted(model.topology.residue_chains, [chain, chain + 1])
        if end > first + 1 and place in (0, end - first):
            side = f"after {model.label(end - 1)}" if place else f"before {model.label(first)}"
            ends.append(f"{len(names):,} {side}")
    return listed(ends)
