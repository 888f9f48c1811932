"""Harmonic position restraints."""

from dataclasses import dataclass
from pathlib import Path

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike

from . import _simt
from .arrays import Floats
from .engine.frame import Frame, Molecules, inverse, rows_of, times
from .selection import select
from .system import System

_KERNEL = _simt.Kernel(Path(__file__).parent / "kernels" / "restraints.h", grain=4096)


@dataclass(frozen=True)
class Restraints:
    """The energy k |x - x0|^2 / 2 for each of `atoms`, a selection or indices; k in kJ/mol/nm^2.

    x0 is `reference`, for all atoms, or else where they start. When the box changes, the reference
    of each molecule keeps its shape and moves with it.
    """

    atoms: str | ArrayLike
    force_constant: float = 1000.0
    reference: ArrayLike | None = None


class RestraintForce:
    def __init__(
        self,
        restraints: Restraints,
        system: System,
        molecules: Molecules,
        reference: Floats,
        box: Floats,
        kernels: bool,
    ) -> None:
        chosen = np.zeros(system.atoms)
        chosen[_indices(restraints.atoms, system)] = 1
        centers = reference[molecules.anchors]
        self.centers = rows_of(centers @ np.linalg.inv(box) % 1)
        self.offsets = rows_of(reference - centers, chosen)
        self._kernels = kernels

    def compute(self, frame: Frame, settings: mx.array) -> mx.array:
        """(atoms, 4): the force and the energy."""
        if self._kernels:
            return _KERNEL(
                len(frame.positions),
                **frame._asdict() | {"forces": frame.positions.shape},
                centers=self.centers,
                offsets=self.offsets,
                settings=settings,
            )[0]
        d = (frame.positions - self.offsets)[:, :3] - times(self.centers, frame.box)
        d = d - times(mx.round(times(d, inverse(frame.box))), frame.box) + frame.corrections[:, :3]
        k = settings[4, ...] * self.offsets[:, 3:]
        return k * mx.concatenate([-d, (d * d).sum(axis=1, keepdims=True) / 2], axis=1)


def _indices(atoms: str | ArrayLike, system: System) -> np.ndarray:
    if isinstance(atoms, str):
        if system.topology is None:
            raise ValueError("selecting atoms by text needs a system with a topology")
        return select(system.topology, atoms)
    indices = np.ravel(atoms)
    if indices.dtype.kind not in "iu" or not indices.size:
        raise ValueError("restrained atoms must be a selection, or at least one integer index")
    for index in indices[(indices < 0) | (indices >= system.atoms)][:1]:
        raise ValueError(f"cannot restrain atom {index}: the system has {system.atoms} atoms")
    return indices
