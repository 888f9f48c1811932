"""The caps at the ends of a protein: their shape, and the residues that they belong to."""

from collections.abc import Iterable

import numpy as np
import scipy

from ...model.arrays import Floats
from ...selection import Mask
from .model import Model, Say

# Each atom of a cap, from three that it follows: its bond in nm, its angle and its dihedral. A
# name with a dash is in the residue that is capped, whose phi is the first dihedral of ACE.
_CAPS = {
    "NME": [
        ("N", ("-O", "-CA", "-C"), 0.133, 116, 180),
        ("C", ("-CA", "-C", "N"), 0.145, 122, 180),
    ],
    "ACE": [
        ("C", ("-C", "-CA", "-N"), 0.133, 122, -70),
        ("CH3", ("-CA", "-N", "C"), 0.152, 116, 180),
        ("O", ("-CA", "-N", "C"), 0.123, 123, 0),
    ],
}
# CHARMM's name for each atom of a cap, which the PDB's would share with an atom of the residue.
_AS_PATCH = {
    "ACE": {"CH3": "CAY", "C": "CY", "O": "OY", "H1": "HY1", "H2": "HY2", "H3": "HY3"},
    "NME": {"N": "NT", "H": "HNT", "C": "CAT", "H1": "HT1", "H2": "HT2", "H3": "HT3"},
    "NH2": {"N": "NT", "HN1": "HT1", "HN2": "HT2"},
}


def as_patches(model: Model, patches: Iterable[str], say: Say) -> Model:
    """CHARMM has no residues for caps, but `patches`, which add their atoms to the next residue."""
    topology = model.topology
    names, atom_names = topology.residue_names, topology.atom_names.tolist()
    is_cap, links = np.isin(names, list(_AS_PATCH)), topology.atom_residues[model.links]
    is_cap &= np.isin(np.arange(len(names)), links[is_cap[links].sum(axis=1) == 1])
    if not (is_cap.any() and {"ACE", "ACE_0"} & set(patches)):
        return model
    say("caps", f"{model.labels(np.flatnonzero(is_cap))} joined to the residues that they cap")
    for cap in np.flatnonzero(is_cap).tolist():
        for name, atom in model.atoms[cap].items():
            atom_names[atom] = _AS_PATCH[names[cap]].get(name, name)
    owners = np.cumsum(~is_cap) - 1 + (names == "ACE")
    return model.changing(
        atom_names=np.array(atom_names),
        atom_residues=owners[topology.atom_residues].astype(np.int32),
        residue_names=names[~is_cap],
        residue_ids=topology.residue_ids[~is_cap],
        residue_insertion_codes=topology.residue_insertion_codes[~is_cap],
        residue_chains=topology.residue_chains[~is_cap],
    )


def with_trans_caps(model: Model, is_new: Mask) -> Model:
    """Each new cap gets the usual shape. PDBFixer leaves many cis, which no run would turn."""
    positions = model.positions.copy()
    for residue, name in enumerate(model.topology.residue_names.tolist()):
        if name in _CAPS and is_new[list(model.atoms[residue].values())].all():
            capped = model.atoms[residue + 1 if name == "ACE" else residue - 1]
            atoms = model.atoms[residue] | {f"-{each}": atom for each, atom in capped.items()}
            for own, three, *shape in _CAPS[name]:
                positions[atoms[own]] = _placed(positions[[atoms[each] for each in three]], *shape)
    return Model(model.topology, positions)


def _placed(three: Floats, length: float, angle: float, dihedral: float) -> Floats:
    """The next point after these, with its angles in degrees."""
    a, b, c = three
    along, normal = c - b, np.cross(b - a, c - b)
    along, normal = along / np.linalg.norm(along), normal / np.linalg.norm(normal)
    turn = scipy.spatial.transform.Rotation.from_rotvec
    bent = turn(normal * (180 - angle), degrees=True).apply(along)
    point: Floats = c + length * turn(along * dihedral, degrees=True).apply(bent)
    return point
