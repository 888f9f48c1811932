"""Residues that a chain lacks, at its ends or within it.

None is built. PDBFixer can, but most of its loops have cis or bent peptide bonds.
"""

import numpy as np

from ..names import changes
from ..pdb_input.entry import Entry
from .fixer import Fixer, Insertions
from .model import Model, Say, listed

_DONE = {
    "cap": "capped with NME and ACE",
    "break": "left with charged ends",
}


def refusal(model: Model, gaps: list[int]) -> str:
    """`gaps` has the residue after each, here and below."""
    return (
        f"residues are missing {_describe(model, gaps)}. Model them in another program, or give "
        "--gaps cap to close the two ends with NME and ACE, or --gaps break to leave them charged."
    )


def closed(
    model: Model, gaps: list[int], way: str | None, entry: Entry, fixer: Fixer, say: Say
) -> tuple[Model, Insertions]:
    """With a new chain at each gap, and the caps to add."""
    absent = fixer.absent_residues(model, entry.sequences)
    if ends := _describe_ends(model, absent):
        say("not built", f"residues that the ends lack: {ends}")
    if way and gaps:
        say("gaps", f"{_DONE[way]}: {_describe(model, gaps)}")
    if way == "cap":
        before_gap = np.isin(model.topology.atom_residues + 1, gaps)
        model = model.keeping(~(before_gap & (model.topology.atom_names == "OXT")))
    insertions: dict[tuple[int, int], list[str]] = {}
    starts = changes(model.topology.residue_chains)
    starts[gaps] = True
    model = model.with_chains(starts)
    for after in gaps if way == "cap" else ():
        if "C1'" in model.atoms[after]:
            raise ValueError(f"only a protein can be capped, and not {_describe(model, [after])}")
        chain = int(model.topology.residue_chains[after - 1])
        length = after - int(np.searchsorted(model.topology.residue_chains, chain))
        insertions |= {(chain, length): ["NME"], (chain + 1, 0): ["ACE"]}
    return model, insertions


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
