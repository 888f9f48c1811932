"""Periodic boxes as files give them, and molecules that their faces have cut."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import breadth_first_order, connected_components

from ..system import Floats, Indices, System, find_molecules
from ..units import in_units

# A chemical bond is shorter and stiffer than these, in nm and kJ/mol/nm^2.
LONGEST_BOND, SOFTEST_BOND = 0.35, 3e4
# The bond of a coarse-grained model is shorter than this, and never this far from its length.
LONGEST_SOFT_BOND, GREATEST_STRETCH = 0.7, 0.25


def box_vectors(box: ArrayLike) -> Floats:
    """Row vectors from three lengths, three lengths and three angles in degrees, or row vectors."""
    if isinstance(box, list | tuple) and len(box) == 6:
        box = [*in_units(box[:3], "nm"), *in_units(box[3:], "degrees")]
    given = np.array(in_units(box, "nm"), dtype=np.float64)
    if given.shape not in ((3,), (6,), (3, 3)) or not np.isfinite(given).all():
        raise ValueError("a box is three lengths, three lengths and three angles, or three vectors")
    if given.ndim == 2:
        if not abs(np.linalg.det(given)) > 1e-6 * np.linalg.norm(given, axis=1).prod():
            raise ValueError(f"the box {given.tolist()} has no volume")
        return given
    lengths, angles = given[:3], given[3:] if len(given) == 6 else np.full(3, 90.0)
    alpha, beta, gamma = np.where(angles == 90, 0.0, np.cos(np.radians(angles)))
    cosines = np.array([[1, gamma, beta], [gamma, 1, alpha], [beta, alpha, 1]])
    if lengths.min() <= 0 or abs(angles - 90).max() >= 85 or np.linalg.det(cosines) < 1e-6:
        raise ValueError(f"no box has the lengths {lengths.tolist()} and angles {angles.tolist()}")
    vectors: Floats = lengths[:, None] * np.linalg.cholesky(cosines)
    return vectors


def lengths_and_angles(box: Floats) -> tuple[Floats, Floats]:
    lengths = np.linalg.norm(box, axis=1)
    unit = box / lengths[:, None]
    return lengths, np.degrees(np.arccos((unit[[1, 0, 0]] * unit[[2, 2, 1]]).sum(axis=1)))


def standard_form(box: Floats) -> tuple[Floats, Floats]:
    """The same lattice in OpenMM's reduced form, and the rotation (`x @ rotation`) into it."""
    box = box.copy()
    rotation: Floats = np.eye(3)
    if not _is_upright(box):
        box[2] *= np.sign(np.linalg.det(box))
        upright = np.linalg.cholesky(box @ box.T).astype(np.float64)
        box, rotation = upright, np.linalg.solve(box, upright).astype(np.float64)
    for row, by in ((2, 1), (2, 0), (1, 0)):
        box[row] -= box[by] * np.round(box[row, by] / box[by, by])
        # A tilt of one half can land a rounding error beyond it, which OpenMM rejects.
        box[row, by] = np.clip(box[row, by], -box[by, by] / 2, box[by, by] / 2)
    return box, rotation


def upright_box(box: ArrayLike) -> Floats:
    """Row vectors for output, whose formats assume this orientation."""
    vectors = box_vectors(box)
    if not _is_upright(vectors):
        raise ValueError("the first box vector must lie along +x, and the second in the xy plane")
    return vectors


def atom_vectors(values: ArrayLike, name: str, atoms: int | None = None) -> Floats:
    """Check for one finite vector an atom. `name` is "positions" or "velocities"."""
    unit = "nm/ps" if name == "velocities" else "nm"
    vectors = np.asarray(in_units(values, unit), dtype=np.float64)
    if vectors.ndim != 2 or vectors.shape != (len(vectors) if atoms is None else atoms, 3):
        raise ValueError(f"{name} must have the shape ({atoms or 'atoms'}, 3), not {vectors.shape}")
    if not np.isfinite(vectors).all():
        atom = np.isfinite(vectors).all(axis=1).argmin()
        raise ValueError(f"{name} are not finite at atom {atom}, counting from 0")
    return vectors


def chemical_bonds(system: System) -> Indices:
    """(bonds, 2): the constraints and the short, stiff bonds, which leaves out restraints."""
    bonds = system.bonds
    chemical = (bonds.length < LONGEST_BOND) & (bonds.k >= SOFTEST_BOND)
    return np.concatenate([bonds.atoms[chemical], system.constraint_pairs])


def whole_molecules(system: System, positions: Floats, box: Floats) -> Floats:
    """`positions`, (atoms, 3) in nm, with the molecules that the box has cut made whole.

    A softer bond counts as cut only if it is short, and near its length in the nearest image. Any
    other is a restraint, whose atoms stay as far apart as they are given.
    """
    chemical, bonds = chemical_bonds(system), system.bonds
    pieces = find_molecules(system.atoms, [chemical])
    i, j = bonds.atoms.T
    spans = (positions[j] - positions[i]) @ np.linalg.inv(box)
    nearest = np.linalg.norm((spans - np.rint(spans)) @ box, axis=1)
    soft = (bonds.length < LONGEST_SOFT_BOND) & (abs(nearest - bonds.length) < GREATEST_STRETCH)
    soft &= pieces[i] != pieces[j]
    return make_whole(positions, box, np.concatenate([chemical, bonds.atoms[soft]]))


def make_whole(positions: ArrayLike, box: ArrayLike, bonds: ArrayLike) -> Floats:
    """Move atoms by box vectors so that no bond crosses the box.

    The first atom of each molecule stays where it is. A molecule may be longer than the box, but
    one that is bonded to its own image is refused.
    """
    positions, box = atom_vectors(positions, "positions"), box_vectors(box)
    atoms = len(positions)
    bonds = np.asarray(bonds, dtype=np.int64).reshape(-1, 2)
    if bonds.size and not 0 <= bonds.min() <= bonds.max() < atoms:
        raise ValueError(f"bonds must join atoms between 0 and {atoms - 1}")
    i, j = bonds.T
    fractions = positions @ np.linalg.inv(box)
    crossings = np.rint(fractions[j] - fractions[i])
    if not crossings.any():
        return positions.copy()

    # One search spans all molecules, from an extra node that is joined to the first atom of each.
    _, labels = connected_components(_graph(i, j, atoms), directed=False)
    firsts = np.unique(labels, return_index=True)[1]
    forest = _graph(np.r_[i, np.full_like(firsts, atoms)], np.r_[j, firsts], atoms + 1)
    parents = breadth_first_order(forest, atoms, directed=False)[1][:atoms]
    parents[firsts] = firsts
    images = np.rint(fractions - fractions[parents])
    # Pointer jumping sums the images along every path to a first atom in log(depth) rounds.
    while (parents != (above := parents[parents])).any():
        images, parents = images + images[parents], above

    if (broken := (images[j] - images[i] != crossings).any(axis=1)).any():
        a, b = bonds[broken.argmax()]
        raise ValueError(
            f"the molecule with atoms {a} and {b}, counting from 0, is bonded to its own periodic "
            "image, which is not supported"
        )
    whole: Floats = positions - images @ box
    return whole


def _graph(i: ArrayLike, j: ArrayLike, nodes: int) -> coo_array:
    return coo_array((np.ones(np.shape(i)), (i, j)), shape=(nodes, nodes))


def _is_upright(box: Floats) -> bool:
    return bool(not np.triu(box, 1).any() and (np.diag(box) > 0).all())
