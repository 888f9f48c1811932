"""The description of position restraints, and their force."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any

import mlx.core as mx
import numpy as np

from ... import _simt
from ...model.arrays import Floats, digest
from ...system.restraints import Restraints
from ...system.whole import checked_positions
from ..geometry import inverse, sum_of_outer, times
from ..interface import Configuration, Contribution, Force, Setup, Term, Wanted
from ..transfer import as_array, as_kernel_input, as_numpy, rows_of
from .reference import one_body, restrained_atoms

# Its parameters. An atom's target is centers @ box + offsets. Both are (atoms, 4), and the last
# column of the offsets is 1 for a restrained atom.
FORCE_CONSTANT = "restraint_force_constant"
CENTERS, OFFSETS = "restraint_centers", "restraint_offsets"

_KERNEL = _simt.Kernel(Path(__file__).parent / "restraints.h", grain=4096)


@dataclass(frozen=True)
class PositionSets:
    sets: Restraints

    def build(self, setup: Setup) -> Force:
        """The force on the device."""
        if np.any(self.sets.radius) or self.sets.scaling != "com":
            raise NotImplementedError("these restraints have no kernel yet")
        system, reference = setup.system, setup.positions
        if self.sets.reference is not None:
            reference = checked_positions(self.sets.reference, system, setup.box)
        atoms = restrained_atoms(self.sets.atoms, system)
        reference, centers = one_body(system, atoms, reference, setup.box)
        restrained = np.isin(np.arange(system.atoms), atoms).astype(np.float64)
        parameters = {
            FORCE_CONSTANT: mx.array(float(self.sets.force_constant)),
            CENTERS: rows_of(centers @ np.linalg.inv(setup.box) % 1),
            OFFSETS: rows_of(reference - centers, restrained),
        }
        return _RestraintForce(parameters, digest(atoms), setup.kernels)


def targets(parameters: Mapping[str, Any], box: Floats) -> Floats:
    """(atoms, 3): the reference positions in this box, from the parameters on the host."""
    positions: Floats = parameters[CENTERS][:, :3] @ box + parameters[OFFSETS][:, :3]
    return positions


class _RestraintForce(Force):
    name = identity = "restraints"

    def __init__(self, parameters: dict[str, Any], fingerprint: str, kernels: bool) -> None:
        self.parameters, self.fingerprint = MappingProxyType(parameters), fingerprint
        self._kernels = kernels

    @property
    def terms(self) -> Mapping[str, Term]:
        return {self.name: Term(3)}

    def difference(self, parameters: Mapping[str, Any]) -> str:
        there, here = (as_numpy(as_array(p[OFFSETS]))[:, 3] for p in (parameters, self.parameters))
        return f"only one of them restrains atom {np.argmax(there != here)}"

    def evaluate(self, at: Configuration, wanted: Wanted) -> Contribution:
        if set(wanted.derivatives) - {FORCE_CONSTANT}:
            raise ValueError(f"restraints have a derivative by {FORCE_CONSTANT} alone")
        k, offsets = at.parameters[FORCE_CONSTANT], at.parameters[OFFSETS]
        if self._kernels and not (wanted.virial or wanted.derivatives):
            (rows,) = _KERNEL(
                len(offsets),
                positions=at.near_box,
                corrections=at.corrections,
                centers=at.parameters[CENTERS],
                offsets=offsets,
                box=at.box,
                force_constant=as_kernel_input(k),
                forces=offsets.shape,
            )
            return Contribution(rows, rows if wanted.energies else None)
        d = (at.near_box - offsets)[:, :3] - times(at.parameters[CENTERS], at.box)
        d = d - times(mx.round(times(d, inverse(at.box))), at.box) + at.corrections[:, :3]
        unit = offsets[:, 3:] * mx.concatenate([-d, (d * d).sum(axis=1, keepdims=True) / 2], axis=1)
        rows = k * unit
        # A strain stretches an atom's way from its centre, and not its target's.
        virial = sum_of_outer(d + offsets[:, :3], rows) if wanted.virial else None
        return Contribution(rows, rows, virial, {FORCE_CONSTANT: unit[:, 3].sum()})
