"""Pairs by float64 brute force, and random systems to try them on."""

import itertools

import numpy as np

CELLS = {
    "cube": np.eye(3),
    "brick": np.diag([1, 1.7, 2.6]),
    "dodecahedron": np.array([[1, 0, 0], [0, 1, 0], [0.5, 0.5, 0.5**0.5]]),
    "octahedron": np.array([[1, 0, 0], [1 / 3, 8**0.5 / 3, 0], [-1 / 3, 2**0.5 / 3, 6**0.5 / 3]]),
    "skewed": np.array([[1, 0, 0], [0.8, 0.9, 0], [-0.7, 0.6, 1.1]]),
}


def least_width(box):
    return (1 / np.linalg.norm(np.linalg.inv(box), axis=0)).min()


def random_cell(rng, width):
    """One of the shapes, perhaps rotated or left-handed, whose narrowest width is `width`."""
    box = CELLS[rng.choice(list(CELLS))]
    if rng.random() < 0.3:
        box = box @ np.linalg.qr(rng.normal(size=(3, 3)))[0]
    return (box * width / least_width(box)).astype(np.float32).astype(np.float64)


def codes(i, j, shifts):
    """One integer for each pair, the same from either end."""
    i, j, shifts = np.asarray(i, np.int64), np.asarray(j, np.int64), np.asarray(shifts, np.int64)

    def code(a, b, s):
        return (a << 45 | b << 27) + (s + 256) @ [1 << 18, 1 << 9, 1]

    return np.minimum(code(i, j, shifts), code(j, i, -shifts))


def half_pairs(positions, box, reach, exclusions=()):
    """i, j, shifts and separations within a `reach` that is less than the box's width.

    An exclusion removes the nearest image of its pair.
    """
    fractions = positions @ np.linalg.inv(box)
    i, j = np.triu_indices(len(positions), 1)
    nearest = -np.rint(fractions[j] - fractions[i])
    separations = positions[j] - positions[i] + nearest @ box
    excluded = np.zeros((len(positions),) * 2, bool)
    for a, b in exclusions:
        excluded[a, b] = excluded[b, a] = True
    found = []
    for step in itertools.product((-1, 0, 1), repeat=3):
        d = separations + np.array(step) @ box
        near = np.flatnonzero(np.einsum("ij,ij->i", d, d) < reach**2)
        found.append((i[near], j[near], (nearest[near] + step).astype(int), d[near]))
    i, j, shifts, d = (np.concatenate(column) for column in zip(*found, strict=True))
    by_distance = np.flatnonzero(excluded[i, j])
    by_distance = by_distance[np.argsort((d[by_distance] ** 2).sum(axis=1))]
    _, first = np.unique((i * len(positions) + j)[by_distance], return_index=True)
    return [np.delete(column, by_distance[first], axis=0) for column in (i, j, shifts, d)]
