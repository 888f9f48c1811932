"""The reciprocal part of the Ewald sum, on one mesh or set of wave vectors, in working units."""

from abc import ABC, abstractmethod

import mlx.core as mx

from . import _terms
from ._inputs import Floats
from ._plain import Mesh
from ._terms import Derivatives


class ReciprocalSum(ABC):
    """Everything follows from `energy`, by MLX's derivatives. A subclass may have quicker ways."""

    # For each box vector, one over the length beyond which results are NaN. Set before any use.
    inverse_longest: tuple[float, ...] = (0.0, 0.0, 0.0)

    @property
    @abstractmethod
    def highest_waves(self) -> Floats:
        """The highest wave number along each box vector."""

    @property
    def route(self) -> str:
        return "plain"

    @property
    def mesh(self) -> Mesh | None:
        return None

    @abstractmethod
    def energy(self, positions: mx.array, charges: mx.array, box: mx.array) -> mx.array:
        """In plain MLX."""

    @abstractmethod
    def energies(
        self, fractions: mx.array, charges: mx.array, boxes: mx.array, batch: mx.array
    ) -> mx.array:
        """That of each structure of a batch, from the positions in fractions of the box vectors."""

    def forces(self, rows: mx.array, box: mx.array) -> mx.array:
        """From rows of position and charge, rows of force and energy."""
        return _terms.mesh_rows(self.energy, rows, box)

    def forces_and_virial(self, rows: mx.array, box: mx.array) -> tuple[mx.array, mx.array]:
        return _terms.mesh_rows_and_virial(self.energy, rows, box)

    def derivatives(self, rows: mx.array, box: mx.array, virial: bool, fused: bool) -> Derivatives:
        """With `fused`, it may build kernels for this very mesh, which pays over many calls."""
        return _terms.derivatives(self.energy, rows[:, :3], rows[:, 3], box, virial)
