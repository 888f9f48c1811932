"""Where virtual sites are, given their parents."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..model.arrays import Floats, Indices
from .description import System

TINY = 1e-24  # a squared length; keeps a collapsed frame finite


class Layout(NamedTuple):
    """Sites of all kinds in one form, which kernels/sites.h explains."""

    sites: Indices  # (sites,)
    parents: Indices  # (sites, width)
    weights: Floats  # (sites, width, 4)
    shapes: Floats  # (sites, 4)


def place_sites(system: System, positions: ArrayLike) -> Floats:
    """A float64 copy of `positions`, (atoms, 3) with molecules whole, with the sites placed."""
    placed = np.array(positions, np.float64)
    if placed.shape != (system.atoms, 3):
        raise ValueError(f"expected positions of shape {(system.atoms, 3)}, not {placed.shape}")
    sites, parents, weights, shapes = lay_out(system)
    anchors = placed[parents[:, 0]]
    placed[sites] = anchors + site_offsets(np, placed[parents] - anchors[:, None], weights, shapes)
    return placed


def site_offsets(xp: Any, steps: Any, weights: Any, shapes: Any) -> Any:
    """From each first parent to the site, given the steps to all parents. `xp` is NumPy or MLX."""

    def unit(v: Any) -> Any:
        return v / xp.sqrt(xp.maximum((v * v).sum(axis=1, keepdims=True), TINY))

    origin, u, v = ((weights[:, :, k, None] * steps).sum(axis=1) for k in range(3))
    a, b, c, framed = (shapes[:, k, None] for k in range(4))
    normal = xp.linalg.cross(u, v)
    x, z = unit(u), unit(normal)
    return origin + xp.where(framed > 0, a * x + b * xp.linalg.cross(z, x) + c * z, c * normal)


def lay_out(system: System) -> Layout:
    offset, frame = system.offset_sites, system.frame_sites
    tables = [offset.atoms, frame.atoms]
    width = max(table.shape[1] for table in tables) - 1
    atoms = np.concatenate(
        [np.pad(t, [(0, 0), (0, width + 1 - t.shape[1])], "edge") for t in tables]
    )
    weights, shapes = np.zeros((len(atoms), width, 4)), np.zeros((len(atoms), 4))
    split = len(offset)
    weights[:split, 1:3, 0] = offset.weights[:, :2]
    weights[:split, 1, 1] = weights[:split, 2, 2] = offset.weights[:, 2] != 0
    shapes[:split, 2] = offset.weights[:, 2]
    weights[split:, : frame.weights.shape[2], :3] = frame.weights.transpose(0, 2, 1)
    shapes[split:, :3], shapes[split:, 3] = frame.position, 1
    # A site on the x axis has no use for v, whose direction may be undefined.
    weights[~shapes[:, 1:3].any(axis=1), :, 2] = 0
    # The first parent takes what the others leave, so that no force is lost.
    weights[:, 0] = [1, 0, 0, 0] - weights[:, 1:].sum(axis=1)
    return Layout(atoms[:, 0], atoms[:, 1:], weights, shapes)
