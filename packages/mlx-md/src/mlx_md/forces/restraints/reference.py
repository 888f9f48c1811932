"""How the reference positions of restraints move when the box changes."""

import numpy as np
from numpy.typing import ArrayLike

from ...model.arrays import Floats
from ...selection import select
from ...system import System
from ...system.molecules import Complexes, middle_atoms


def carried(
    system: System, atoms: str | ArrayLike, reference: Floats, box: Floats, new_box: Floats
) -> Floats:
    """Where restraints on `atoms` would take `reference`, (atoms, 3) in nm, as the box changes."""
    gathered, centers = one_body(system, restrained_atoms(atoms, system), reference, box)
    moved: Floats = gathered + centers @ (np.linalg.solve(box, new_box) - np.eye(3))
    return moved


def one_body(
    system: System, restrained: np.ndarray, reference: Floats, box: Floats
) -> tuple[Floats, Floats]:
    """The reference with the restrained molecules in their nearest images, and for each atom the
    point with which it scales: their common centre, or else the middle of its own molecule."""
    molecules = system.molecules
    held = np.bincount(molecules[restrained], minlength=molecules.max() + 1) > 0
    middles, in_body = middle_atoms(molecules, reference), held[molecules]
    reference, leaders = Complexes(system, held).gather(reference, box)

    # Along each box vector, the body begins after the widest gap between its atoms.
    fractions = reference @ np.linalg.inv(box)
    ordered = np.sort(fractions[in_body] % 1, axis=0)
    gaps = np.diff(ordered, axis=0, append=ordered[:1] + 1)
    widest = gaps.argmax(axis=0), np.arange(3)
    first_atoms = np.unique(molecules, return_index=True)[1]
    images = np.floor(fractions[middles[first_atoms[leaders]]] - (ordered + gaps / 2)[widest])
    reference = reference - in_body[:, None] * (images - images[restrained[0]]) @ box

    centers = reference[middles]
    centers[in_body] = centers[restrained].mean(axis=0)
    return reference, centers


def restrained_atoms(atoms: str | ArrayLike, system: System) -> np.ndarray:
    if isinstance(atoms, str):
        if system.topology is None:
            raise ValueError("selecting atoms by text needs a system with a topology")
        return select(system.topology, atoms)
    indices = np.ravel(atoms)
    if indices.dtype.kind not in "iu" or not indices.size:
        raise ValueError("restrained atoms must be a selection, or at least one integer index")
    if len(absent := indices[(indices < 0) | (indices >= system.atoms)]):
        raise ValueError(f"cannot restrain atom {absent[0]}: the system has {system.atoms} atoms")
    return np.unique(indices)
