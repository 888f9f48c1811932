"""The derivatives of any term of the Ewald sum, and the slab correction, in plain MLX."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from ._geometry import reciprocal_cell, strain_virial, times
from ._inputs import MAX_IMAGES, Floats

Energy = Callable[[mx.array, mx.array, mx.array], mx.array]  # of positions, charges and box


class Derivatives(NamedTuple):
    forces: mx.array
    potential: mx.array
    virial: mx.array | None


def derivatives(
    energy: Energy, positions: mx.array, charges: mx.array, box: mx.array, virial: bool
) -> Derivatives:
    slope, potential = mx.grad(energy, argnums=(0, 1))(positions, charges, box)

    def strained(deformation: mx.array) -> mx.array:
        return energy(times(positions, deformation), charges, times(box, deformation))

    return Derivatives(-slope, potential, strain_virial(strained) if virial else None)


def mesh_rows(energy: Energy, rows: mx.array, box: mx.array) -> mx.array:
    """Each atom's force and share of `energy`, from rows of position and charge."""
    return mesh_rows_and_virial(energy, rows, box, virial=False)[0]


def mesh_rows_and_virial(
    energy: Energy, rows: mx.array, box: mx.array, virial: bool = True
) -> tuple[mx.array, Any]:
    charges = rows[:, 3]
    # Padding may lie anywhere. Other uncharged atoms stay, for the derivative by their charge.
    placed = mx.abs(rows[:, :3]) < MAX_IMAGES * mx.abs(box).max()
    positions = mx.where((rows[:, 3:] != 0) | placed, rows[:, :3], 0)
    found = derivatives(energy, positions, charges, box, virial)
    shares = 0.5 * charges * found.potential
    return mx.concatenate([found.forces, shares[:, None]], axis=1), found.virial


def slab_energy(positions: mx.array, charges: mx.array, box: mx.array) -> mx.array:
    """What removes the field of a slab's copies along the third box vector.

    Yeh and Berkowitz, J. Chem. Phys. 111, 3155 (1999); for a net charge, Ballenegger, Arnold and
    Cerda, J. Chem. Phys. 131, 094107 (2009).
    """
    reciprocal, volume = reciprocal_cell(box)
    across = reciprocal[2:]
    heights = (positions * across).sum(axis=1)  # in units of the box's height
    net, dipole = charges.sum(), (charges * heights).sum()
    moments = dipole * dipole - net * (charges * heights * heights).sum() - net * net / 12
    return 2 * math.pi * moments / (volume * (across * across).sum())


def centred_slab(positions: Floats, cell: Floats, cutoff: float) -> Floats:
    """The positions about their mean, if they form a slab with enough vacuum above it."""
    area = np.cross(cell[0], cell[1])
    normal = area / np.linalg.norm(area)
    heights = positions @ normal
    if not len(heights):
        return positions
    gap = abs(cell[2] @ normal) - np.ptp(heights)
    # What the correction leaves falls as exp(-2 pi gap / width).
    needed = max(cutoff, *np.linalg.norm(cell[:2], axis=1))
    if gap < needed:
        raise ValueError(
            f"box: the slab from atom {heights.argmin()} to atom {heights.argmax()} leaves a gap "
            f"of {gap:.4g} and needs {needed:.4g}; make it whole, or lengthen the third box vector"
        )
    centred: Floats = positions - positions.mean(axis=0)
    return centred
