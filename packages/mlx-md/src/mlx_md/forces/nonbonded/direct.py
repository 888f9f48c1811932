"""Lennard-Jones and short-range Coulomb forces between the pairs within the cutoff."""

import functools
from collections.abc import Callable
from typing import Any

import mlx.core as mx

from mlx_neighbor import AllPairs, PairKernel, Schedule

from ... import _simt
from ...system import COULOMB, Nonbonded
from ..interface import Configuration, Contribution, PairList, Term, Wanted
from .direct_plain import PlainPairs
from .pair_function import PAIR, Splitting, pair_kernel, parameters_and_table, source_of
from .scheme_force import SchemeForce


class Direct(SchemeForce):
    """Its virial, and the forces that come with that, have the impulse of pairs that cross a
    cutoff. `virial_agrees` runs the self-check of that."""

    name = "direct"
    conserves_momentum = True
    _function = PAIR

    def __init__(
        self, nonbonded: Nonbonded, splitting: Splitting, periodic: bool, kernels: bool
    ) -> None:
        self._nonbonded, self._splitting = nonbonded, splitting
        self._periodic, self._kernels = periodic, kernels
        self.virial_agrees: Callable[[], bool] = lambda: True
        if nonbonded.has_cutoff:
            self.by_slot, self.pair_list = True, PairList(nonbonded.cutoff, nonbonded.exclusions)
        elif kernels:
            self._all_pairs = AllPairs(len(nonbonded.charges), nonbonded.exclusions)
        self._definitions = source_of(nonbonded, splitting)
        of_atoms, table = parameters_and_table(nonbonded)
        self._of_atoms = _simt.to_device(of_atoms)
        self._table = None if table is None else _simt.to_device(table)
        tail = nonbonded.tail
        self._terms = {
            "lennard_jones": Term(0),
            "dispersion_correction": Term(None, tail.constant, tail.coefficient),
            "coulomb_direct": Term(1, _self_energy(nonbonded)),
        }

    @functools.cached_property
    def plain(self) -> PlainPairs:
        return PlainPairs(self._nonbonded, self._splitting)

    def prepare(self, schedule: Schedule) -> Any:
        return schedule.pack_values(self._of_atoms) if self.by_slot else None

    def evaluate(self, at: Configuration, wanted: Wanted) -> Contribution:
        wells = at.lists.prepared.get(self.name, self._of_atoms)
        return self._sums(at, self._rows(at), wells, wanted)

    def _rows(self, at: Configuration) -> mx.array:
        return at.by_slot if self.by_slot else at.near_box

    def _sums(
        self, at: Configuration, rows: mx.array, wells: mx.array, wanted: Wanted
    ) -> Contribution:
        """`rows` end in the charges, and `wells` are a and b of nonbonded.h."""
        if not self._kernels:
            rows = rows if self.by_slot else rows + at.corrections
            pairs = self.plain.pairs(rows, at.box if self._periodic else None)
            return self.plain.over_pairs(rows, wells, pairs, wanted.virial)
        if wanted.virial and not self.virial_agrees():
            raise RuntimeError("the virial's kernel is wrong on this device: see `mlx-md check`")
        kernel = pair_kernel(self._definitions, wanted.virial, self._function)
        return self._launch(kernel, at, rows, wells, wanted)

    def _table_for(self, at: Configuration) -> mx.array | None:
        return self._table

    def _launch(
        self, kernel: PairKernel, at: Configuration, rows: mx.array, wells: mx.array, wanted: Wanted
    ) -> Contribution:
        table, schedule = self._table_for(at), at.lists.schedule
        if self.by_slot and schedule:
            sums = kernel(schedule, rows, wells, table, wanted.energies, wanted.virial)
            return Contribution(sums.forces, sums.energies, sums.virial, skin_used=sums.skin_used)
        found = kernel.all_pairs(
            self._all_pairs, rows, wells, table, wanted.energies, corrections=at.corrections
        )
        return Contribution(found.forces, found.totals[0] if wanted.energies else None)


def _self_energy(nonbonded: Nonbonded) -> float:
    """Of each charge in its own reaction field. That of an Ewald sum is with the mesh."""
    if nonbonded.electrostatics != "reaction-field" or not nonbonded.rf_exclusions:
        return 0.0
    squares = float(nonbonded.charges @ nonbonded.charges)
    return -COULOMB / nonbonded.epsilon_r * nonbonded.reaction_field[1] * squares / 2
