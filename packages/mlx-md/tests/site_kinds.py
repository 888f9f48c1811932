"""Each kind of virtual site as a table, and by its formula in float64."""

import dataclasses
import functools

import numpy as np
from numpy.linalg import norm

import mlx_md
from force_field_helpers import bare_system
from mlx_md import terms

REAL = 10  # atoms, after which the sites come
MASSES = [12.0, 1, 16, 0, 14, 3]


def unit(v):
    return v / norm(v)


def _at_angle(i, j, k):
    across = (k - j) - (k - j) @ unit(j - i) * unit(j - i)
    return i + 0.1 * np.cos(2.1) * unit(j - i) + 0.1 * np.sin(2.1) * unit(across)


def _bisector(i, j, k):
    u, v = unit(j - i), unit(k - i)
    x, y = unit(u + v), unit(v - u)
    return i - 0.04 * x + 0.02 * y + 0.05 * np.cross(x, y)


ARMS = [[[1, 0, 0], [-1, 1, 0], [-1, 0, 1]]]
# By name: the number of parents, the table for (1, 1 + parents) atoms, and the site's position.
KINDS = {
    "1": (1, lambda a: terms.OffsetSites(a[:, [0, 1, 1, 1]], [[0, 0, 0]]), lambda i: i),
    "2": (
        2,
        lambda a: terms.OffsetSites(a[:, [0, 1, 2, 1]], [[0.3, 0, 0]]),
        lambda i, j: 0.7 * i + 0.3 * j,
    ),
    "2fd": (2, lambda a: terms.sites_toward(a, -0.16), lambda i, j: i - 0.16 * unit(j - i)),
    "3": (
        3,
        lambda a: terms.OffsetSites(a, [[0.3, -0.4, 0]]),
        lambda i, j, k: 1.1 * i + 0.3 * j - 0.4 * k,
    ),
    "3fd": (
        3,
        lambda a: terms.sites_toward(a, -0.1, 0.4),
        lambda i, j, k: i - 0.1 * unit(j - i + 0.4 * (k - j)),
    ),
    "3fad": (3, lambda a: terms.sites_at_angle(a, 0.1, 2.1), _at_angle),
    "3out": (
        3,
        lambda a: terms.OffsetSites(a, [[-0.3, 0.2, 4]]),
        lambda i, j, k: i - 0.3 * (j - i) + 0.2 * (k - i) + 4 * np.cross(j - i, k - i),
    ),
    "4fdn": (
        4,
        lambda a: terms.sites_on_normal(a, 0.11, 0.9, 1.2),
        lambda i, j, k, m: i + 0.11 * unit(np.cross(0.9 * (k - i) - j + i, 1.2 * (m - i) - j + i)),
    ),
    "n": (
        6,
        lambda a: terms.CenterSites(np.c_[np.full(6, a[0, 0]), a[0, 1:]], MASSES),
        lambda *parents: np.average(parents, axis=0, weights=MASSES),
    ),
    "n of two": (
        2,
        lambda a: terms.CenterSites(a[0, [[0, 1], [0, 2]]], [1, 1]),
        lambda i, j: (i + j) / 2,
    ),
    "bisector": (3, lambda a: terms.BisectorSites(a, ARMS, [[-0.04, 0.02, 0.05]]), _bisector),
}


def system_with_sites(recipes):
    """One molecule. A recipe is a kind, and atoms of which the first few are the parents."""
    tables = [
        KINDS[kind][1](np.array([[REAL + k, *parents[: KINDS[kind][0]]]]))
        for k, (kind, parents) in enumerate(recipes)
    ]
    bare = mlx_md.from_openmm(bare_system(REAL + len(recipes)))
    return dataclasses.replace(
        bare,
        masses=[12] * REAL + [0] * len(recipes),
        molecules=np.zeros(bare.atoms),
        **{name: type(table).joined(tables) for name, table in bare.tables.items()},
    )


def placed(recipes, real):
    """The positions of all atoms, from those of the real ones."""

    @functools.cache
    def position(atom):
        if atom < REAL:
            return real[atom]
        kind, parents = recipes[atom - REAL]
        count, _, formula = KINDS[kind]
        return formula(*map(position, parents[:count]))

    return np.array([position(atom) for atom in range(REAL + len(recipes))])
