"""The mesh of a system with decoupled molecules, whose charges one more launch scales."""

from collections.abc import Callable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

import mlx.core as mx
import numpy as np

from mlx_neighbor import Schedule

from ... import _simt
from ...model.arrays import Floats
from ...system import System
from ...system.decoupling import COULOMB_LAMBDA
from ..force_field import scaled_charges
from ..geometry import volume
from ..interface import Configuration, Contribution, Wanted
from ..libraries import Libraries
from ..nonbonded.mesh import Grid, Mesh, constant_term
from .uniform import UNIFORM, with_uniform_terms

# Charges that are scaled by this add nothing to the mesh, and their energies tell its potential.
PROBE = 2.0**-40
_FACTORS = "factors on the charges"  # among its derived parameters

_KERNEL = _simt.Kernel(Path(__file__).parent / "scale_charges.h", grain=4096)


class DecoupledMesh(Mesh):
    """Beside the mesh, the energy has `self_energy` λ² + (`background` . (λ, λ²)) / V."""

    parameters = MappingProxyType({COULOMB_LAMBDA: 1.0})

    def __init__(
        self, system: System, box: Floats, libraries: Libraries, admit: Callable[[Grid], None]
    ) -> None:
        super().__init__(system, box, libraries, admit)
        assert self.long_range is not None
        marks = np.isin(np.arange(system.atoms), self._nonbonded.decoupled)
        charges = scaled_charges(system)
        own, others = charges[marks], charges[~marks]
        self._terms["coulomb_reciprocal"] = constant_term(3, self.long_range, others)
        _, of_square, of_total = constant_term(3, self.long_range, np.ones(1))
        self.self_energy = float(of_square * own @ own)
        self.background = tuple(
            (of_total * own.sum() * np.r_[2 * others.sum(), own.sum()]).tolist()
        )
        self._marks = _simt.to_device(marks[:, None])
        self._probing = _simt.to_device([1, PROBE, *[0] * 6])

    def use_kernels(self, kernels: bool) -> None:
        """Call it once, before any `evaluate`."""
        self._kernels = kernels

    def derive(self, parameters: Mapping[str, Any]) -> Mapping[str, mx.array]:
        scale, (linear, square) = parameters[COULOMB_LAMBDA].reshape(1), self.background
        terms = [self.self_energy * scale * scale, (linear + square * scale) * scale]
        return {
            _FACTORS: mx.concatenate([scale, mx.ones(7)]),
            UNIFORM: mx.pad(mx.stack(terms), [(0, 0), (3, 0)]),
        }

    def prepare(self, schedule: Schedule) -> Any:
        return schedule.pack_values(self._marks)

    def precompute(self, at: Configuration) -> mx.array:
        marks = at.lists.prepared.get(self.name, self._marks)
        return scaled(at.by_slot, marks, at.parameters[_FACTORS], self._kernels)

    def evaluate(self, at: Configuration, wanted: Wanted) -> Contribution:
        result = self._sums(at._replace(by_slot=at.precomputed), None, wanted)
        result = with_uniform_terms(result, at.parameters[UNIFORM], at.box, self._kernels)
        if COULOMB_LAMBDA not in wanted.derivatives:
            return result
        twice, (linear, square) = 2 * at.parameters[COULOMB_LAMBDA], self.background
        weights = mx.where(self._marks, twice, 2 / PROBE)
        slope = (self.probed(at.near_box, at.box)[:, 3:] * weights).sum() + twice * self.self_energy
        slope = slope + (linear + twice * square) / volume(at.box)
        return result._replace(derivatives={COULOMB_LAMBDA: slope})

    def probed(self, near_box: mx.array, box: mx.array) -> mx.array:
        """(atoms, 4), ending in shares. Those of the decoupled atoms sum to the mesh's energy among
        them at λ = 1, and the others' to `PROBE` / 2 times that between the two sets."""
        assert self.long_range is not None
        return self.long_range.mesh(
            scaled(near_box, self._marks, self._probing, self._kernels), box
        )


def scaled(rows: mx.array, marks: mx.array, factors: mx.array, kernels: bool) -> mx.array:
    """As scale_charges.h."""
    if len(marks) < len(rows):  # on the plain route, whose rows are padded
        marks = mx.pad(marks, [(0, len(rows) - len(marks)), (0, 0)])
    if kernels:
        return _KERNEL(len(rows), rows=rows, marks=marks, factors=factors, scaled=rows.shape)[0]
    charges = rows[:, 3:] * mx.where(marks, factors[0, ...], factors[1, ...])
    return mx.concatenate([rows[:, :3], charges], axis=1)
