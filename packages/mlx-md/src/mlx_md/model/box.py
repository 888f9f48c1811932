"""Periodic boxes: three row vectors in nm."""

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Floats
from .units import in_units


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
    if not is_upright(box):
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
    if not is_upright(vectors):
        raise ValueError("the first box vector must lie along +x, and the second in the xy plane")
    return vectors


def least_width(box: Floats) -> float:
    """The least distance between two opposite faces."""
    return float(1 / np.linalg.norm(np.linalg.inv(box), axis=0).max())


def volume_of(box: Floats) -> float:
    return abs(float(np.linalg.det(box)))


def fits_cutoff(box: Floats, cutoff: float) -> bool:
    """Whether no atom can be within the cutoff of two images of another."""
    return least_width(box) >= 2 * cutoff


def checked_box(box: ArrayLike, cutoff: float) -> Floats:
    """As `box_vectors`, and refuses a box that is too narrow for the cutoff."""
    vectors = box_vectors(box)
    if not fits_cutoff(vectors, cutoff):
        width = least_width(vectors)
        raise ValueError(f"the box is {width:.4g} nm wide, under twice the cutoff of {cutoff:g} nm")
    return vectors


def is_upright(box: Floats) -> bool:
    """Whether a lies along +x, b in the xy plane on the side of +y, and c above that plane."""
    return bool(not np.triu(box, 1).any() and (np.diag(box) > 0).all())
