"""Distances between sets of atoms, on the host."""

import itertools

import numpy as np
import scipy

from .arrays import Floats
from .box import standard_form


def nearest_distances(points: Floats, others: Floats, box: Floats | None, reach: float) -> Floats:
    """(n,) from each of the (n, 3) `points` to the nearest image of any of `others`, in nm.

    A distance of more than `reach` is infinite.
    """
    if box is not None:
        cell, rotation = standard_form(box)
        inverse = np.linalg.inv(cell)
        points, inside = (each @ rotation @ inverse % 1 for each in (points, others))
        # No nearest image is further away than half the sum of the box vectors' lengths.
        useful = min(reach, np.linalg.norm(cell, axis=1).sum() / 2)
        margin = useful * np.linalg.norm(inverse, axis=0)
        shifts = itertools.product(*(range(-n, n + 1) for n in np.ceil(margin).astype(int)))
        images = (inside + shift for shift in shifts)
        near = [each[(abs(each - 0.5) <= 0.5 + margin).all(axis=1)] for each in images]
        points, others = points @ cell, np.concatenate(near) @ cell
    distances: Floats = scipy.spatial.KDTree(others).query(
        points, distance_upper_bound=reach + 1e-9
    )[0]
    return distances
