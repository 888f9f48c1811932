"""Where virtual sites are, given their parents."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..model.arrays import Floats, Indices
from .description import System

TINY = 1e-24  # a squared length; keeps a collapsed frame finite


class Layout(NamedTuple):
    """Virtual sites of all kinds in one form, which the kernels of sites.h share.

    Three weighted sums of a site's parents give an origin and two vectors, u and v. An offset site
    is at origin + z cross(u, v). A frame site is at (x, y, z) in the orthonormal frame at that
    origin, whose x axis is along u and whose xy plane holds v.

    Attributes:
        sites: (sites,) the atoms that are virtual sites.
        parents: (sites, parents) their parents. A site with fewer repeats its last.
        weights: (sites, parents, 4) each parent's weight in the origin, u and v, and then a zero.
        shapes: (sites, 4) x, y and z, and then 1 for a frame site or 0 for an offset site.
    """

    sites: Indices
    parents: Indices
    weights: Floats
    shapes: Floats


def place_sites(system: System, positions: ArrayLike) -> Floats:
    """A float64 copy of `positions`, with each virtual site where its parents put it.

    Args:
        system: Defines the sites.
        positions: (atoms, 3) in nm, with molecules whole.
    """
    placed = np.array(positions, np.float64)
    if placed.shape != (system.atoms, 3):
        raise ValueError(f"expected positions of shape {(system.atoms, 3)}, not {placed.shape}")
    sites, parents, weights, shapes = lay_out(system)
    first_parents = placed[parents[:, 0]]
    to_parents = placed[parents] - first_parents[:, None]
    placed[sites] = first_parents + site_offsets(np, to_parents, weights, shapes)
    return placed


def site_offsets(xp: Any, steps: Any, weights: Any, shapes: Any) -> Any:
    """(sites, 3) the vector from each site's first parent to the site, in nm.

    Args:
        xp: The module of the arrays, `numpy` or `mlx.core`.
        steps: (sites, parents, 3) the vectors from the first parent to each parent, in nm.
        weights: As in `Layout`.
        shapes: As in `Layout`.
    """

    def unit(v: Any) -> Any:
        return v / xp.sqrt(xp.maximum((v * v).sum(axis=1, keepdims=True), TINY))

    origin, u, v = ((weights[:, :, k, None] * steps).sum(axis=1) for k in range(3))
    x, y, z, is_frame_site = (shapes[:, k, None] for k in range(4))
    normal = xp.linalg.cross(u, v)
    x_axis, z_axis = unit(u), unit(normal)
    in_frame = x * x_axis + y * xp.linalg.cross(z_axis, x_axis) + z * z_axis
    return origin + xp.where(is_frame_site > 0, in_frame, z * normal)


def lay_out(system: System) -> Layout:
    """The system's offset sites, and then its frame sites."""
    offset, frame = system.offset_sites, system.frame_sites
    tables = [offset.atoms, frame.atoms]
    most_parents = max(table.shape[1] for table in tables) - 1
    atoms = np.concatenate(
        [np.pad(t, [(0, 0), (0, most_parents + 1 - t.shape[1])], "edge") for t in tables]
    )
    weights, shapes = np.zeros((len(atoms), most_parents, 4)), np.zeros((len(atoms), 4))
    # Views, through which the two arrays are filled.
    in_origin, in_u, in_v, _ = np.moveaxis(weights, 2, 0)
    _, y, z, is_frame_site = shapes.T
    offsets, frames = slice(len(offset)), slice(len(offset), None)

    # For the parents a, b and c, u is b - a and v is c - a. A site in their plane needs neither.
    out_of_plane = offset.weights[:, 2]
    in_origin[offsets, 1:3] = offset.weights[:, :2]
    in_u[offsets, 1] = in_v[offsets, 2] = out_of_plane != 0
    z[offsets] = out_of_plane

    weights[frames, : frame.weights.shape[2], :3] = frame.weights.transpose(0, 2, 1)
    shapes[frames, :3] = frame.position
    is_frame_site[frames] = 1

    # A site on the x axis has no use for v, whose direction may be undefined.
    in_v[(y == 0) & (z == 0)] = 0
    # The first parent takes what the others leave, so that no force is lost.
    weights[:, 0] = [1, 0, 0, 0] - weights[:, 1:].sum(axis=1)
    return Layout(atoms[:, 0], atoms[:, 1:], weights, shapes)
