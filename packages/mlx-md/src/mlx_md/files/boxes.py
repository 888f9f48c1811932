"""One lattice has many boxes, as a box vector can be added to another. Files need a certain one."""

import itertools

import numpy as np
from numpy.typing import ArrayLike

from ..model.arrays import Floats
from ..model.box import fits_cutoff, least_width, standard_form, upright_box

# Of a box length. GROMACS allows this much over one half, so rounding flips no dodecahedron.
_GREATEST_TILT = 0.5 * 1.0005


def box_to_write(box: ArrayLike) -> Floats:
    """Row vectors of the same lattice, in the reduced form that readers' minimum images assume."""
    vectors = upright_box(box)
    tilts = np.tril(vectors, -1) / np.diag(vectors)
    if abs(tilts).max() <= _GREATEST_TILT:
        return vectors
    reduced, _ = standard_form(vectors)
    return reduced


def box_to_simulate(box: Floats, cutoff: float) -> Floats:
    """`box`, or if that is too narrow for the cutoff, the widest like it of the same lattice.

    Reducing a flexible cell for a file can bring two of its faces closer than they were in the run.
    """
    if fits_cutoff(box, cutoff):
        return box
    a, b, c = box
    others = [
        np.array([a, b + i * a, c + j * a + k * b])
        for i, j, k in itertools.product((0, -1, 1), repeat=3)
    ]
    return max(others, key=least_width)


def box_like(box: Floats, other: Floats) -> Floats:
    """The box of the same lattice as `box` whose tilts are nearest to those of `other`.

    Both are upright. If a simulation led from one to the other, that undoes any reduction since.
    """
    box = box.copy()
    for vector, along in ((2, 1), (2, 0), (1, 0)):
        tilt, wanted = (each[vector, along] / each[along, along] for each in (box, other))
        box[vector] -= box[along] * np.round(tilt - wanted)
    return box
