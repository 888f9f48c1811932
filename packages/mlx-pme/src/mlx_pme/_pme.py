"""Smooth particle mesh Ewald."""

import math
from collections.abc import Sequence
from typing import Any

import mlx.core as mx
import numpy as np

from ._check import ROUTE, differentiated
from ._kernels import MeshKernels
from ._plain import Mesh


class PME:
    def __init__(
        self,
        alpha: float,
        grid: Sequence[int],
        cutoff: float,
        order: int = 5,
        prefactor: float = 1.0,
    ) -> None:
        self.alpha, self.cutoff, self.prefactor = alpha, cutoff, prefactor
        self.grid = (int(grid[0]), int(grid[1]), int(grid[2]))
        self._mesh = Mesh(alpha, self.grid, order, prefactor)
        self._kernels = MeshKernels(self._mesh)
        ROUTE.use_kernels()

    @classmethod
    def from_tolerance(
        cls, box: Any, cutoff: float, tolerance: float = 5e-4, prefactor: float = 1.0
    ) -> "PME":
        cell = np.array(box, np.float64)
        lengths = cell if cell.ndim == 1 else np.linalg.norm(cell, axis=1)
        alpha = math.sqrt(-math.log(2 * tolerance)) / cutoff
        grid = [_smooth(math.ceil(2 * alpha * x / (3 * tolerance**0.2))) for x in lengths]
        return cls(alpha, grid, cutoff, prefactor=prefactor)

    @property
    def route(self) -> str:
        return "kernels" if ROUTE.use_kernels() else "plain"

    def mesh(self, rows: mx.array, box: mx.array) -> mx.array:
        if not ROUTE.use_kernels():
            return differentiated(self._mesh.energy, rows, box)
        kernels = self._kernels
        return kernels.interpolate(rows, box, kernels.convolve(kernels.spread(rows, box), box))

    def constant_energy(self, charges: Any, volume: float) -> float:
        q = np.array(charges, np.float64)
        own = self.alpha / math.sqrt(math.pi) * (q * q).sum()
        background = math.pi * q.sum() ** 2 / (2 * volume * self.alpha**2)
        return float(-self.prefactor * (own + background))


def _smooth(size: int) -> int:
    size = max(size, 6)
    while 210**32 % size:
        size += 1
    return size
