"""The RMSD from a reference structure, and the radius of gyration, as collective variables."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from types import MappingProxyType
from typing import Any

import mlx.core as mx
import numpy as np

from ... import _simt
from ...model.arrays import Floats, Indices, atom_vectors, digest
from ...system import System
from ..geometry import sum_of_outer, times
from ..interface import Configuration, Contribution, Force, Setup, Wanted
from .description import frozen_atoms, selected
from .force import RowForce, atom_inputs, digest_of, kernel, points_at
from .packing import PACKED, SLACK

REFERENCE = "reference[]"
_SQUARINGS = 26  # as in rmsd.h


@dataclass(frozen=True, eq=False)
class RMSDForce:
    """Its energy is the RMSD in nm after the best superposition, for use in a `CustomCVForce`.

    All atoms weigh the same, and their positions are unwrapped.

    Args:
        reference: (atoms, 3) in nm, for every atom of the system. The rows of the chosen atoms are
            its parameter "reference[]".
        atoms: A selection, or a list of indices. By default all.
        name: Of its force group and its energy term.
    """

    reference: Floats
    atoms: Any = None
    _: KW_ONLY
    name: str = "RMSDForce"

    def __post_init__(self) -> None:
        object.__setattr__(self, "reference", np.array(atom_vectors(self.reference, "reference")))
        self.reference.flags.writeable = False
        object.__setattr__(self, "atoms", None if self.atoms is None else frozen_atoms(self.atoms))

    def build(self, setup: Setup) -> Force:
        """The force on MLX's default device."""
        atoms = members_of(self, setup.system)
        reference = atom_vectors(self.reference, "reference", setup.system.atoms)[atoms]
        return Deviation(self, setup, atoms, reference - reference.mean(axis=0))


@dataclass(frozen=True, eq=False)
class RGForce:
    """Its energy is the radius of gyration in nm, for use in a `CustomCVForce`.

    All atoms weigh the same, and their positions are unwrapped.

    Args:
        atoms: A selection, or a list of indices. By default all.
        name: Of its force group and its energy term.
    """

    atoms: Any = None
    _: KW_ONLY
    name: str = "RGForce"

    def __post_init__(self) -> None:
        object.__setattr__(self, "atoms", None if self.atoms is None else frozen_atoms(self.atoms))

    def build(self, setup: Setup) -> Force:
        """The force on MLX's default device."""
        return Deviation(self, setup, members_of(self, setup.system), None)


def members_of(description: RMSDForce | RGForce, system: System) -> Indices:
    given = np.arange(system.atoms) if description.atoms is None else description.atoms
    atoms = selected(given, system).ravel()
    if not 0 < len(atoms) == len(np.unique(atoms)):
        raise ValueError(f"{description.name} needs at least one atom, and none twice")
    return atoms


class Deviation(RowForce):
    """The radius of gyration is the RMSD from a reference that has all atoms at one point."""

    conserves_momentum = True

    def __init__(
        self, description: Any, setup: Setup, atoms: Indices, reference: Floats | None
    ) -> None:
        super().__init__(description.name, setup, "RMSD")
        self._atoms = _simt.to_device(atoms, np.int32)
        if reference is not None:
            self.parameters = MappingProxyType({REFERENCE: _simt.to_device(reference)})
        self._fixed = _simt.to_device(np.r_[np.zeros(3 * len(atoms)), atoms, np.zeros(SLACK)])
        self.within_molecules = not np.ptp(setup.system.molecules[atoms])
        self.sees_images = not self.within_molecules
        self.fingerprint = digest_of(type(description).__name__, digest(atoms))
        self.identity = self.fingerprint, self.kernels

    def derive(self, parameters: Mapping[str, Any]) -> Mapping[str, mx.array]:
        return {PACKED: self._packed(parameters[REFERENCE])} if self.parameters else {}

    def evaluate(self, at: Configuration, wanted: Wanted) -> Contribution:
        data, count = at.parameters.get(PACKED, self._fixed), len(self._atoms)
        if self.kernels:
            launch = kernel("rmsd.h")
            (rows,) = launch(1, **atom_inputs(at), data=data, forces=at.near_box.shape, count=count)
        else:
            rows = self._plain(self._from_center(at), data[: 3 * count].reshape(3, -1).T, at)
        virial = sum_of_outer(self._from_center(at), rows[self._atoms]) if wanted.virial else None
        return Contribution(rows, rows, virial)

    def _packed(self, reference: mx.array) -> mx.array:
        centered = (reference - reference.mean(axis=0)).T.reshape(-1)
        return mx.concatenate([centered, self._fixed[len(centered) :]])

    def _from_center(self, at: Configuration) -> mx.array:
        coarse, fine, image = (part - part[:1] for part in points_at(at, self._atoms))
        x = coarse[:, :3] + times(image, at.box) + fine[:, :3]
        return x - x.mean(axis=0)

    def _plain(self, x: mx.array, reference: mx.array, at: Configuration) -> mx.array:
        d = x - times(reference, _best_rotation(sum_of_outer(reference, x)))
        deviation = mx.sqrt((d * d).sum() / len(d))
        forces = mx.where(deviation > 1e-10, -d / (len(d) * deviation), 0)
        rows = mx.concatenate([forces, mx.full((len(d), 1), deviation / len(d))], axis=1)
        return mx.zeros_like(at.near_box).at[self._atoms].add(rows)


def _best_rotation(s: mx.array) -> mx.array:
    trace, turn = mx.trace(s), mx.linalg.cross(mx.eye(3), s).sum(axis=0)
    first = mx.concatenate([trace[None], turn])
    rest = mx.concatenate([turn[:, None], s + s.T - trace * mx.eye(3)], axis=1)
    m = mx.concatenate([first[None], rest]) + (2 * mx.sqrt((s * s).sum()) + 1e-15) * mx.eye(4)
    for _ in range(_SQUARINGS):
        m = (m[:, None] * m).sum(axis=2)
        m = m / mx.trace(m)
    q = (m * (mx.arange(4) == mx.argmax(mx.diag(m)))).sum(axis=1)
    w, v = q[0, ...], q[1:]
    along = (w * w - (v * v).sum()) * mx.eye(3) + 2 * v[:, None] * v
    return (along + 2 * w * mx.linalg.cross(v[None], mx.eye(3))) / (q * q).sum()
