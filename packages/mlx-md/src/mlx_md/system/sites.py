"""Where virtual sites are, given their parents."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..model.arrays import Floats, Indices
from ..terms import CenterSites, FrameSites, OffsetSites
from .description import System, site_levels

TINY = 1e-24  # a squared length; keeps a collapsed frame finite

OFFSET, FRAME, BISECTOR = range(3)  # the kinds of site, as in sites.h


class Layout(NamedTuple):
    """Virtual sites of one kind, each with as many parents, in the form that all kinds share.

    Three weighted sums of a site's parents give an origin and two vectors, u and v. An offset site
    is at origin + z cross(u, v). A frame site is at (x, y, z) in the orthonormal frame at that
    origin, whose x axis is along u and whose xy plane holds v. A bisector site is a frame site for
    the sum and the difference of the unit vectors of u and v.

    Attributes:
        kind: OFFSET, FRAME or BISECTOR.
        sites: (sites,) the atoms that are virtual sites.
        parents: (sites, parents) their parents.
        weights: (sites, parents, 3) each parent's weight in the origin, u and v.
        places: (sites, 3) x, y and z.
    """

    kind: int
    sites: Indices
    parents: Indices
    weights: Floats
    places: Floats


def place_sites(system: System, positions: ArrayLike) -> Floats:
    """A float64 copy of `positions`, with each virtual site where its parents put it.

    Args:
        system: Defines the sites.
        positions: (atoms, 3) in nm, with molecules whole.
    """
    placed = np.array(positions, np.float64)
    if placed.shape != (system.atoms, 3):
        raise ValueError(f"expected positions of shape {(system.atoms, 3)}, not {placed.shape}")
    for level in lay_out(system):
        for kind, sites, parents, weights, places in level:
            first_parents = placed[parents[:, 0]]
            to_parents = placed[parents] - first_parents[:, None]
            placed[sites] = first_parents + site_offsets(np, kind, to_parents, weights, places)
    return placed


def site_offsets(xp: Any, kind: int, steps: Any, weights: Any, places: Any) -> Any:
    """(sites, 3) the vector from each site's first parent to the site, in nm.

    Args:
        xp: The module of the arrays, `numpy` or `mlx.core`.
        kind: As in `Layout`.
        steps: (sites, parents, 3) the vectors from the first parent to each parent, in nm.
        weights: As in `Layout`.
        places: As in `Layout`.
    """

    def unit(v: Any) -> Any:
        return v / xp.sqrt(xp.maximum((v * v).sum(axis=1, keepdims=True), TINY))

    origin, u, v = ((weights[:, :, k, None] * steps).sum(axis=1) for k in range(3))
    x, y, z = (places[:, k, None] for k in range(3))
    if kind == OFFSET:
        return origin + z * xp.linalg.cross(u, v)
    if kind == BISECTOR:
        u, v = unit(u) + unit(v), unit(v) - unit(u)
    x_axis, z_axis = unit(u), unit(xp.linalg.cross(u, v))
    return origin + (x * x_axis + y * xp.linalg.cross(z_axis, x_axis) + z * z_axis)


def lay_out(system: System) -> list[list[Layout]]:
    """The system's sites by level: first those on real atoms alone, then those on these."""
    layouts = [
        _offset_layout(system.offset_sites),
        _frame_layout(FRAME, system.frame_sites),
        _frame_layout(BISECTOR, system.bisector_sites),
        *_center_layouts(system.center_sites),
    ]
    for layout in layouts:
        # The first parent takes what the others leave, so that no force is lost.
        layout.weights[:, 0] = [1, 0, 0] - layout.weights[:, 1:].sum(axis=1)
    levels = site_levels(system.atoms, system.site_parents)
    by_level: list[list[Layout]] = [[] for _ in range(levels.max())]
    for kind, sites, parents, weights, places in layouts:
        own_levels, columns = levels[sites], (sites, parents, weights, places)
        for level in np.unique(own_levels):
            by_level[level - 1].append(Layout(kind, *(c[own_levels == level] for c in columns)))
    return by_level


def _offset_layout(table: OffsetSites) -> Layout:
    weights, places = np.zeros((len(table), 3, 3)), np.zeros((len(table), 3))
    weights[:, 1:, 0], places[:, 2] = table.weights[:, :2], table.weights[:, 2]
    # For the parents a, b and c, u is b - a and v is c - a. A site in their plane needs neither.
    weights[:, 1, 1] = weights[:, 2, 2] = places[:, 2] != 0
    return Layout(OFFSET, table.atoms[:, 0], table.atoms[:, 1:], weights, places)


def _frame_layout(kind: int, table: FrameSites) -> Layout:
    weights = table.weights.transpose(0, 2, 1).copy()
    if kind == FRAME:  # a site on the x axis has no use for v, whose direction may be undefined
        weights[~table.position[:, 1:].any(axis=1), :, 2] = 0
    return Layout(kind, table.atoms[:, 0], table.atoms[:, 1:], weights, table.position)


def _center_layouts(table: CenterSites) -> Iterator[Layout]:
    """One for each number of parents."""
    order = np.argsort(table.atoms[:, 0], kind="stable")
    sites, firsts, counts = np.unique(table.atoms[order, 0], return_index=True, return_counts=True)
    for count in np.unique(counts):
        rows = order[firsts[counts == count, None] + np.arange(count)]
        weights, places = np.zeros((*rows.shape, 3)), np.zeros((len(rows), 3))
        weights[..., 0] = table.weights[rows] / table.weights[rows].sum(axis=1, keepdims=True)
        yield Layout(OFFSET, sites[counts == count], table.atoms[rows, 1], weights, places)
