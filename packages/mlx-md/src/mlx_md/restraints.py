"""Harmonic position restraints."""

import functools
import hashlib
from dataclasses import dataclass
from pathlib import Path

import mlx.core as mx
import numpy as np
from numpy.typing import ArrayLike

from . import _simt
from .engine.frame import Frame, inverse, times
from .model.arrays import Floats
from .model.units import in_units
from .selection import select
from .system import System
from .system.molecules import Complexes, middle_atoms

_KERNEL = _simt.Kernel(Path(__file__).parent / "kernels" / "restraints.h", grain=4096)


@dataclass(frozen=True)
class Restraints:
    """The energy k |x - x0|^2 / 2 for each of `atoms`.

    When the box changes, the references of all restrained molecules move with it as one rigid body,
    so they keep their distances.

    Args:
        atoms: A selection, such as "protein and heavy", or atom indices.
        force_constant: k, in kJ/mol/nm^2.
        reference: x0 for all atoms of the system, (atoms, 3) in nm. By default, where the atoms are
            when the simulation is given these restraints.
    """

    atoms: str | ArrayLike
    force_constant: float = 1000.0
    reference: ArrayLike | None = None

    def __post_init__(self) -> None:
        constant = float(in_units(self.force_constant, "kJ/mol/nm^2"))
        if not 0 <= constant < np.inf:
            raise ValueError(f"the force constant must be finite and not negative, not {constant}")
        object.__setattr__(self, "force_constant", constant)


def carried(
    system: System, atoms: str | ArrayLike, reference: Floats, box: Floats, new_box: Floats
) -> Floats:
    """Where restraints on `atoms` would take `reference`, (atoms, 3) in nm, as the box changes."""
    gathered, centers = _one_body(system, _indices(atoms, system), reference, box)
    moved: Floats = gathered + centers @ (np.linalg.solve(box, new_box) - np.eye(3))
    return moved


class RestraintForce:
    """An atom's target is `centers @ box + offsets`. Both are (atoms, 4) float32, and the fourth
    column of `offsets` is 1 for a restrained atom."""

    def __init__(self, centers: np.ndarray, offsets: np.ndarray, kernels: bool) -> None:
        self.centers, self.offsets = centers.astype(np.float32), offsets.astype(np.float32)
        self._centers, self._offsets = _simt.to_device(centers), _simt.to_device(offsets)
        self._kernels = kernels

    @classmethod
    def on(
        cls, atoms: str | ArrayLike, system: System, reference: Floats, box: Floats, kernels: bool
    ) -> "RestraintForce":
        indices, chosen = _indices(atoms, system), np.zeros(system.atoms)
        chosen[indices] = 1
        reference, centers = _one_body(system, indices, reference, box)
        fractions = centers @ np.linalg.inv(box) % 1
        return cls(np.c_[fractions, 0 * chosen], np.c_[reference - centers, chosen], kernels)

    @functools.cached_property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.centers.tobytes() + self.offsets.tobytes()).hexdigest()

    def targets(self, box: Floats) -> Floats:
        """(atoms, 3): the reference positions in this box."""
        targets: Floats = self.centers[:, :3] @ box + self.offsets[:, :3]
        return targets

    def compute(self, frame: Frame, settings: mx.array) -> mx.array:
        """(atoms, 4): the force and the energy."""
        if self._kernels:
            return _KERNEL(
                len(frame.positions),
                **frame._asdict() | {"forces": frame.positions.shape},
                centers=self._centers,
                offsets=self._offsets,
                settings=settings,
            )[0]
        d = (frame.positions - self._offsets)[:, :3] - times(self._centers, frame.box)
        d = d - times(mx.round(times(d, inverse(frame.box))), frame.box) + frame.corrections[:, :3]
        k = settings[4, ...] * self._offsets[:, 3:]
        return k * mx.concatenate([-d, (d * d).sum(axis=1, keepdims=True) / 2], axis=1)


def _one_body(
    system: System, restrained: np.ndarray, reference: Floats, box: Floats
) -> tuple[Floats, Floats]:
    """The reference with the restrained molecules in their nearest images, and for each atom the
    point with which it scales: their common centre, or else the middle of its own molecule."""
    molecules = system.molecules
    held = np.bincount(molecules[restrained], minlength=molecules.max() + 1) > 0
    middles, in_body = middle_atoms(molecules, reference), held[molecules]
    reference, leaders = Complexes(system, held).gather(reference, box)

    # Along each box vector, the body begins after the widest gap between its atoms.
    fractions = reference @ np.linalg.inv(box)
    ordered = np.sort(fractions[in_body] % 1, axis=0)
    gaps = np.diff(ordered, axis=0, append=ordered[:1] + 1)
    widest = gaps.argmax(axis=0), np.arange(3)
    first_atoms = np.unique(molecules, return_index=True)[1]
    images = np.floor(fractions[middles[first_atoms[leaders]]] - (ordered + gaps / 2)[widest])
    reference = reference - in_body[:, None] * (images - images[restrained[0]]) @ box

    centers = reference[middles]
    centers[in_body] = centers[restrained].mean(axis=0)
    return reference, centers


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
    return np.unique(indices)
