"""The derivatives of the reciprocal sum, in plain MLX."""

from collections.abc import Callable
from typing import Any, NamedTuple

import mlx.core as mx

from ._geometry import strain_virial, times
from ._inputs import MAX_IMAGES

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
    positions = mx.where(mx.logical_or(rows[:, 3:] != 0, placed), rows[:, :3], 0)
    found = derivatives(energy, positions, charges, box, virial)
    shares = 0.5 * charges * found.potential
    return mx.concatenate([found.forces, shares[:, None]], axis=1), found.virial
