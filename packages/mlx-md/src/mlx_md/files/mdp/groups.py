"""The groups that an mdp file names: from the index file, or else those that grompp makes."""

import numpy as np

from ...model.arrays import Indices
from ...model.topology import Topology
from ...selection import WATER, find_group, select
from ..reading import quoted
from .parser import Mdp

# Any other name is that of a residue.
_STANDARD = {
    "system": "all",
    "protein": "protein",
    "protein-h": "protein and heavy",
    "c-alpha": "backbone and name CA",
    "backbone": "backbone and name N CA C",
    "non-protein": "not protein",
    "non-water": "not water",
    "ion": "ion",
    "water_and_ions": "water or ion",
    "other": "not (protein or nucleic or water or ion)",
    **dict.fromkeys(("water", *(name.lower() for name in WATER)), "water"),
}


def selection_of(mdp: Mdp, key: str, name: str, topology: Topology) -> str:
    """The text that selects the group `name`, which is a word of `key`."""
    if (atoms := find_group(topology, name)) is not None:
        if not len(atoms):
            mdp.refuse(key, f"the group {quoted(name)} is empty")
        word, own = "group", name
    elif name.lower() in _STANDARD:
        return _STANDARD[name.lower()]
    else:
        residues = np.unique(topology.residue_names).tolist()
        word, own = "resname", next((r for r in residues if r.lower() == name.lower()), "")
    if not own:
        where = "in the index file" if topology.groups else "without an index file (--index)"
        mdp.refuse(key, f"there is no group {quoted(name)} {where}")
    return f"{word} '{own}'" if '"' in own else f'{word} "{own}"'


def atoms_of(mdp: Mdp, key: str, name: str, topology: Topology) -> Indices:
    if (atoms := find_group(topology, name)) is not None:
        return np.unique(atoms)
    selection = selection_of(mdp, key, name, topology)
    try:
        return select(topology, selection)
    except ValueError:
        mdp.refuse(key, f"the system has no atoms of the group {quoted(name)}")
