"""Compares the search in a region with brute force."""

import functools

import numpy as np

from . import _simt
from ._builder import ScheduleBuilder
from ._columns import Region
from ._exclusions import Exclusions
from ._simt.route import Comparison
from ._transfer import upload

ATOMS = 200
BOX = np.array([[16.0, 0, 0], [3, 18, 0], [-2, 4, 20]])


def compare_region(in_open_space: bool) -> Comparison:
    """A droplet on a corner of the box, and pairs of atoms that have strayed from it."""
    rng, box = np.random.default_rng(0), None if in_open_space else BOX
    positions = rng.normal(0, 1, (ATOMS, 3))
    positions[::10] = rng.uniform(-1, 1, (ATOMS // 10, 3)) @ BOX
    positions[1::10] = positions[::10] + rng.uniform(-0.5, 0.5, (ATOMS // 10, 3))
    # So that no distance is within rounding of the reach.
    positions, reach = np.rint(positions * 64) / 64, 1.0001
    size = 3.0 if in_open_space else 0.2
    region = Region((0.0, 0.0, 0.0), (size, size, size), 5.0)
    exclusions = Exclusions(ATOMS, [(k, k + 1) for k in range(0, ATOMS, 4)])
    builder = ScheduleBuilder(ATOMS, box, reach, 0, exclusions, region=region).with_room_for(9000)
    x, weights, cell = upload(positions, np.zeros(ATOMS), BOX)
    i, j, shifts = builder.build(x, weights, None if in_open_space else cell)[0].listed_pairs()
    near = np.linalg.norm(positions[j] - positions[i] + shifts @ BOX, axis=1) < reach
    found = np.sort(np.minimum(i, j)[near] * ATOMS + np.maximum(i, j)[near])

    i, j = np.triu_indices(ATOMS, 1)
    d = positions[j] - positions[i]
    d = d if in_open_space else d - np.rint(d @ np.linalg.inv(BOX)) @ BOX
    near = (np.linalg.norm(d, axis=1) < reach) & ~((i % 4 == 0) & (j == i + 1))
    name = "pairs in open space" if in_open_space else "pairs in a nearly empty box"
    return {name: (float(not np.array_equal(found, (i * ATOMS + j)[near])), 0.0)}


# By whether the space is open.
REGIONS = {
    is_open: _simt.Route("mlx-neighbor", functools.partial(compare_region, is_open))
    for is_open in (False, True)
}
