"""PDBFixer leaves many new caps cis or bent, and no run is long enough to turn a cis one."""

import numpy as np
import scipy

from ...model.arrays import Floats
from ...selection import Mask
from .model import Model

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


def with_trans_caps(model: Model, is_new: Mask) -> Model:
    """Each cap that has only new atoms gets the usual shape."""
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
