"""Periodic boxes. A box is a (3, 3) array in nm, whose rows are the box vectors a, b and c."""

import numpy as np
from numpy.typing import ArrayLike

from .arrays import Floats
from .units import in_units

# On the device and in checkpoints, a system without a box has this in its place: a shift by any of
# its vectors changes nothing.
NO_BOX: Floats = np.zeros((3, 3))
NO_BOX.flags.writeable = False


def box_vectors(box: ArrayLike) -> Floats:
    """The (3, 3) box vectors in nm, from any of the ways of giving a box.

    Args:
        box: Three lengths in nm, for a rectangular box; three lengths and then the angles alpha,
            beta and gamma in degrees; or the three vectors as rows. It may have OpenMM's units.

    Raises:
        ValueError: If it is none of these, or has no volume.
    """
    if isinstance(box, list | tuple) and len(box) == 6:
        box = [*in_units(box[:3], "nm"), *in_units(box[3:], "degrees")]
    given = np.array(in_units(box, "nm"), dtype=np.float64)
    if given.shape not in ((3,), (6,), (3, 3)) or not np.isfinite(given).all():
        raise ValueError("a box is three lengths, three lengths and three angles, or three vectors")
    if given.ndim == 2:
        if not abs(np.linalg.det(given)) > 1e-6 * np.linalg.norm(given, axis=1).prod():
            raise ValueError(f"the box {given.tolist()} has no volume")
        return given
    lengths = given[:3]
    angles = given[3:] if len(given) == 6 else np.full(3, 90.0)
    cos_bc, cos_ac, cos_ab = np.where(angles == 90, 0.0, np.cos(np.radians(angles)))
    cosines = np.array([[1, cos_ab, cos_ac], [cos_ab, 1, cos_bc], [cos_ac, cos_bc, 1]])
    if lengths.min() <= 0 or abs(angles - 90).max() >= 85 or np.linalg.det(cosines) < 1e-6:
        raise ValueError(f"no box has the lengths {lengths.tolist()} and angles {angles.tolist()}")
    vectors: Floats = lengths[:, None] * np.linalg.cholesky(cosines)
    return vectors


def lengths_and_angles(box: Floats) -> tuple[Floats, Floats]:
    """(3,) the lengths of a, b and c in nm, and (3,) alpha, beta and gamma in degrees."""
    lengths = np.linalg.norm(box, axis=1)
    a, b, c = box / lengths[:, None]
    return lengths, np.degrees(np.arccos(np.sum([b * c, a * c, a * b], axis=1)))


def standard_form(box: Floats) -> tuple[Floats, Floats]:
    """The same lattice in OpenMM's reduced form: upright, and tilted by at most half a vector.

    Returns:
        That box, and the (3, 3) rotation that takes positions along, as `positions @ rotation`.
    """
    box = box.copy()
    rotation: Floats = np.eye(3)
    if not is_upright(box):
        box[2] *= np.sign(np.linalg.det(box))
        upright = np.linalg.cholesky(box @ box.T).astype(np.float64)
        box, rotation = upright, np.linalg.solve(box, upright).astype(np.float64)
    for vector, axis in ((2, 1), (2, 0), (1, 0)):  # c along y, c along x, and b along x
        length = box[axis, axis]
        box[vector] -= box[axis] * np.round(box[vector, axis] / length)
        # A tilt of one half can land a rounding error beyond it, which OpenMM rejects.
        box[vector, axis] = np.clip(box[vector, axis], -length / 2, length / 2)
    return box, rotation


def box_or_none(box: Floats) -> Floats | None:
    """None for `NO_BOX`."""
    return box if box.any() else None


def upright_box(box: ArrayLike) -> Floats:
    """As `box_vectors`, and refuses a box that is not upright, as output formats assume that."""
    vectors = box_vectors(box)
    if not is_upright(vectors):
        raise ValueError("the first box vector must lie along +x, and the second in the xy plane")
    return vectors


def least_width(box: Floats) -> float:
    """The least distance between two opposite faces, in nm. It is zero for a flat box."""
    try:
        return float(np.square(np.linalg.inv(box)).sum(axis=0).max() ** -0.5)
    except np.linalg.LinAlgError:
        return 0.0


def volume_of(box: Floats) -> float:
    """In nm³."""
    return abs(float(np.linalg.det(box)))


def fits_cutoff(box: Floats, cutoff: float) -> bool:
    """Whether no atom can be within `cutoff`, in nm, of two images of another."""
    return least_width(box) >= 2 * cutoff


def checked_box(box: ArrayLike, cutoff: float) -> Floats:
    """As `box_vectors`, and refuses a box that is narrower than twice `cutoff`, in nm."""
    vectors = box_vectors(box)
    if not fits_cutoff(vectors, cutoff):
        width = least_width(vectors)
        raise ValueError(f"the box is {width:.4g} nm wide, under twice the cutoff of {cutoff:g} nm")
    return vectors


def is_upright(box: Floats) -> bool:
    """Whether a lies along +x, b in the xy plane on the side of +y, and c above that plane."""
    return bool(not np.triu(box, 1).any() and (np.diag(box) > 0).all())
