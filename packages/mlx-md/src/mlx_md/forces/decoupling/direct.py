"""The pair force of a system with decoupled molecules. It is one launch, as that of any other."""

import functools
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import mlx.core as mx

from ... import _simt
from ...system import Nonbonded
from ...system.decoupling import COULOMB_LAMBDA, LENNARD_JONES_LAMBDA
from ..interface import Configuration, Contribution, Term, Wanted
from ..nonbonded.direct import Direct
from ..nonbonded.pair_function import Splitting
from .soft_core import SOURCE, TABLE_AT, SoftPairs, coupled, marked_wells
from .states import SoluteEnergies
from .uniform import UNIFORM, with_uniform_terms

_TABLE = "lambdas and table"  # among its derived parameters
LAMBDAS = COULOMB_LAMBDA, LENNARD_JONES_LAMBDA


class DecoupledDirect(Direct):
    _function = SOURCE
    parameters: Mapping[str, Any] = MappingProxyType(dict.fromkeys(LAMBDAS, 1.0))

    def __init__(
        self, nonbonded: Nonbonded, splitting: Splitting, periodic: bool, kernels: bool
    ) -> None:
        super().__init__(nonbonded, splitting, periodic, kernels)
        self._of_atoms = _simt.to_device(marked_wells(nonbonded))
        self.solute_energies = SoluteEnergies(nonbonded, splitting, periodic, kernels)
        whole, self._tail = nonbonded.tail, self.solute_energies.tail
        if periodic:
            rest = whole.constant - self._tail.constant, whole.coefficient - self._tail.coefficient
            self._terms["dispersion_correction"] = Term(2, *rest)

    @functools.cached_property
    def plain(self) -> SoftPairs:
        return SoftPairs(self._nonbonded, self._splitting)

    def derive(self, parameters: Mapping[str, Any]) -> Mapping[str, mx.array]:
        parts = [*(parameters[name].reshape(1) for name in LAMBDAS), mx.zeros(TABLE_AT - 2)]
        parts += [] if self._table is None else [self._table]
        tail = [[0, 0, self._tail.constant, 0], [0, 0, self._tail.coefficient, 0]]
        uniform = parameters[LENNARD_JONES_LAMBDA] * _simt.to_device(tail, wait=False)
        return {_TABLE: mx.concatenate(parts), UNIFORM: uniform}

    def evaluate(self, at: Configuration, wanted: Wanted) -> Contribution:
        rows, wells = self._rows(at), at.lists.prepared.get(self.name, self._of_atoms)
        if not self._kernels:
            wells = mx.pad(wells, [(0, len(rows) - len(wells)), (0, 0)])
            charges, wells = coupled(rows[:, 3], wells, *(at.parameters[n] for n in LAMBDAS))
            rows = mx.concatenate([rows[:, :3], charges[:, None]], axis=1)
        result = self._sums(at, rows, wells, wanted)
        if self._periodic:
            result = with_uniform_terms(result, at.parameters[UNIFORM], at.box, self._kernels)
        if wanted.derivatives:
            state = at.parameters[_TABLE][:TABLE_AT].reshape(2, 4)  # and a second, of zeros
            slopes = self.solute_energies(at.near_box, at.box, state, None)[0, 1:3]
            result = result._replace(derivatives={n: slopes[k, ...] for k, n in enumerate(LAMBDAS)})
        return result

    def _table_for(self, at: Configuration) -> mx.array:
        table: mx.array = at.parameters[_TABLE]
        return table
