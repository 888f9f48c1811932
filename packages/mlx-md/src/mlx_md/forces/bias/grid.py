"""A bias on a grid, and the Gaussian hills that build it."""

from pathlib import Path
from typing import NamedTuple

import mlx.core as mx

from ... import _simt

_ADD_HILL = _simt.Kernel(Path(__file__).parent / "add_hill.h", grain=4096)


class Grid(NamedTuple):
    """At least eight nodes, from `low` on. An array on it is (nodes, 2): values and slopes."""

    low: float
    spacing: float
    nodes: int
    period: float = 0.0  # if not zero, the last node is this far from the first

    def at(self, grid: mx.array, x: mx.array) -> mx.array:
        """As grid.h, in plain MLX."""
        place = mx.clip((x - self.low) / self.spacing, 0, self.nodes - 1)
        cell = mx.stop_gradient(mx.minimum(mx.floor(place), self.nodes - 2))
        t, k = place - cell, cell.astype(mx.int32)
        (a, slope_a), (b, slope_b) = grid[k], grid[k + 1]
        slopes = t * (1 - t) * ((1 - t) * slope_a - t * slope_b) * self.spacing
        return a + (b - a) * t * t * (3 - 2 * t) + slopes

    def with_hill(
        self,
        grid: mx.array,
        values: mx.array,
        width: float,
        height: float,
        tempering: float,
        kernels: bool,
    ) -> tuple[mx.array, mx.array]:
        """The new grid, and (2, 4) numbers that start with the hill's centre and height.

        The centre is the first of `values`. The height falls by e for each `tempering` of bias.
        """
        if kernels:
            shape = {"width": width, "height": height, "tempering": tempering, **self._asdict()}
            arrays = {"grid": grid, "values": values, "new_grid": grid.shape, "hill": (2, 4)}
            new_grid, hill = _ADD_HILL(self.nodes, **arrays, **shape)
            return new_grid, hill
        center = values[0, 0]
        tempered = height * mx.exp(-self.at(grid, center) / tempering)
        off = self.low + self.spacing * mx.arange(self.nodes) - center
        if self.period:
            off = off - self.period * mx.round(off / self.period)
        added = tempered * mx.exp(-0.5 * (off / width) ** 2)
        hill = mx.pad(mx.stack([center, tempered])[None], [(0, 1), (0, 2)])
        return grid + mx.stack([added, -added * off / width**2], axis=1), hill
