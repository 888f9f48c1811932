"""Two faults of the side chains that PDBFixer adds, which no minimization would mend.

It lays a template over a residue by a fit that may be a reflection, so a side chain that starts
from the backbone is often that of a D-amino acid, or half way there. And it may leave one running
through another, or through a ring. Only atoms that it has added are moved here.
"""

import itertools
from collections.abc import Mapping

import numpy as np
import scipy

from ...model.arrays import Floats
from ...selection import Mask
from .model import Model

# Each centre of chirality with three of its neighbours, and the residues that have it, if not all.
_CENTERS = [
    (("CA", "N", "C", "CB"), ()),
    (("CB", "CA", "CG1", "CG2"), ("ILE",)),
    (("CB", "CA", "OG1", "CG2"), ("THR",)),
    (("C1'", "O4'", "C2'", "N9"), ()),
    (("C1'", "O4'", "C2'", "N1"), ("C", "U", "DC", "DT")),
    (("C2'", "C1'", "C3'", "O2'"), ()),
    (("C3'", "C2'", "C4'", "O3'"), ()),
    (("C4'", "C3'", "O4'", "C5'"), ()),
]
# The atoms along a side chain, for as long as the bonds between them can turn.
_AXES = {
    **dict.fromkeys(("SER", "THR", "CYS", "VAL"), ("CA", "CB")),
    **dict.fromkeys(("ASP", "ASN", "LEU", "HIS", "PHE", "TYR", "TRP"), ("CA", "CB", "CG")),
    **dict.fromkeys(("GLU", "GLN"), ("CA", "CB", "CG", "CD")),
    "ILE": ("CA", "CB", "CG1"),
    "MET": ("CA", "CB", "CG", "SD"),
    "LYS": ("CA", "CB", "CG", "CD", "CE"),
    "ARG": ("CA", "CB", "CG", "CD", "NE"),
}
_REMOTENESS = "BGDEZH"  # the second letter of an atom's name, outwards from the backbone
_TURNS = (12, 12, 3, 3)  # how many angles are tried about each bond
_CONTACT = 0.35  # nm; two heavy atoms that are closer count as overlapping
_PASSES = 3
_LEAST_VOLUME = 0.8  # of the template's, at a centre; a flatter one may invert in a minimization


def with_sound_side_chains(model: Model, is_new: Mask, templates: Mapping[str, Model]) -> Model:
    """`is_new` is (atoms,). `templates` has a residue of the right hand for each name."""
    positions, names = model.positions.copy(), model.topology.residue_names
    grown = np.unique(model.topology.atom_residues[is_new]).tolist()
    for residue in grown:
        _set_hands(model, residue, positions, is_new, templates[names[residue]])
    bridged = model.topology.atom_residues[
        model.links[model.topology.atom_names[model.links] == "SG"]
    ]
    for residue in [each for each in grown if each not in bridged] * _PASSES:
        _turn_clear(model.atoms[residue], _AXES.get(names[residue], ()), positions, is_new)
    return Model(model.topology, positions)


def _set_hands(model: Model, residue: int, positions: Floats, is_new: Mask, right: Model) -> None:
    """At a centre that is inverted or flat, take a new branch from the template, unreflected."""
    atoms, name, ideal = model.atoms[residue], model.topology.residue_names[residue], right.atoms[0]
    new = {each for each in atoms.keys() & ideal.keys() if is_new[atoms[each]]}
    for four, kinds in _CENTERS:
        applies = (not kinds or name in kinds) and set(four) <= atoms.keys() & ideal.keys()
        if not (applies and new & set(four)):
            continue
        wanted = _volume(right.positions[[ideal[each] for each in four]])
        if _volume(positions[[atoms[each] for each in four]]) / wanted > _LEAST_VOLUME:
            continue
        branch = {next(each for each in reversed(four) if each in new)}
        anchors = [each for each in four if each not in branch]
        bonds = [set(pair) for pair in right.topology.atom_names[right.topology.bonds].tolist()]
        for pair in bonds * len(new):
            branch |= (pair & new) - set(anchors) if pair & branch else set()
        here, there = (
            positions[[atoms[a] for a in anchors]],
            right.positions[[ideal[a] for a in anchors]],
        )
        rotation = scipy.spatial.transform.Rotation.align_vectors(here - here[0], there - there[0])[
            0
        ]
        for each in branch:
            positions[atoms[each]] = here[0] + rotation.apply(
                right.positions[ideal[each]] - there[0]
            )


def _turn_clear(
    atoms: dict[str, int], axes: tuple[str, ...], positions: Floats, is_new: Mask
) -> None:
    """Turn the new part of a side chain about its bonds, to where it overlaps least."""
    bonds = [(a, b) for a, b in itertools.pairwise(axes) if is_new[_beyond(atoms, b)].all()]
    if not bonds:
        return
    own = [atoms[axes[0]], *_beyond(atoms, axes[0])]
    trials = positions[own][None]  # (trials, own atoms, 3)
    for (a, b), count in zip(bonds, _TURNS, strict=False):
        start, end = (trials[:, own.index(atoms[each]), None] for each in (a, b))
        axis = (end - start) / np.linalg.norm(end - start, axis=2, keepdims=True)
        turned = np.isin(own, _beyond(atoms, b))[:, None]
        arms = (trials - end) * turned
        across = arms - axis * (arms * axis).sum(axis=2, keepdims=True)
        angles = np.linspace(0, 2 * np.pi, count, endpoint=False)[:, None, None, None]
        moves = across * (np.cos(angles) - 1) + np.cross(axis, across) * np.sin(angles)
        trials = (trials + moves).reshape(-1, len(own), 3)
    reach = np.linalg.norm(trials - trials[0, 0], axis=2).max() + _CONTACT
    near = np.linalg.norm(positions - trials[0, 0], axis=1) < reach
    near[own] = False
    distances = scipy.spatial.KDTree(positions[near]).query(
        trials, 6, distance_upper_bound=_CONTACT
    )[0]
    overlaps = (np.maximum(_CONTACT - distances, 0) ** 2).sum(axis=(1, 2))
    positions[own] = trials[overlaps.argmin()]


def _beyond(atoms: dict[str, int], name: str) -> list[int]:
    """The atoms of a side chain that are further out than this one."""
    further = _REMOTENESS[_REMOTENESS.find(name[1]) + 1 :]
    return [atom for each, atom in atoms.items() if each[1:2] in tuple(further)]


def _volume(points: Floats) -> float:
    """Of the edges from the first of four points. Its sign tells the two hands apart."""
    return float(np.linalg.det(points[1:] - points[0]))
