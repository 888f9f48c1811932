"""Lennard-Jones and short-range Coulomb forces between the pairs within the cutoff."""

import functools
from collections.abc import Callable, Mapping

import mlx.core as mx

from mlx_neighbor import Schedule

from ... import _simt
from ...system import COULOMB, Nonbonded
from ..interface import Configuration, Contribution, Force, PairList, Term, Wanted
from .direct_plain import PlainPairs
from .pair_function import Splitting, pair_kernel, parameters_and_table, source_of


class Direct(Force):
    """Its virial, and the forces that come with that, have the impulse of pairs that cross a
    cutoff. `virial_agrees` runs the self-check of that."""

    name = "direct"
    conserves_momentum = True

    def __init__(
        self, nonbonded: Nonbonded, splitting: Splitting, periodic: bool, kernels: bool
    ) -> None:
        self._nonbonded, self._splitting = nonbonded, splitting
        self._periodic, self._kernels = periodic, kernels
        self.virial_agrees: Callable[[], bool] = lambda: True
        if nonbonded.has_cutoff:
            self.by_slot, self.pair_list = True, PairList(nonbonded.cutoff, nonbonded.exclusions)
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

    @property
    def terms(self) -> Mapping[str, Term]:
        return self._terms

    @functools.cached_property
    def plain(self) -> PlainPairs:
        return PlainPairs(self._nonbonded, self._splitting)

    def prepare(self, schedule: Schedule) -> mx.array:
        return schedule.to_slots(self._of_atoms)

    def evaluate(self, at: Configuration, wanted: Wanted) -> Contribution:
        schedule = at.lists.schedule
        if not self.by_slot:
            return self.plain.evaluate(at.near_box + at.corrections, None, False)
        if schedule is None:
            return self.plain.evaluate(
                at.by_slot, at.box if self._periodic else None, wanted.virial
            )
        if wanted.virial and not self.virial_agrees():
            raise RuntimeError("the virial's kernel is wrong on this device: see `mlx-md check`")
        kernel = pair_kernel(self._definitions, wanted.virial)
        of_slots = at.lists.prepared[self.name]
        sums = kernel(schedule, at.by_slot, of_slots, self._table, wanted.energies, wanted.virial)
        return Contribution(sums.forces, sums.energies, sums.virial, skin_used=sums.skin_used)


def _self_energy(nonbonded: Nonbonded) -> float:
    """Of each charge in its own reaction field. That of an Ewald sum is with the mesh."""
    if nonbonded.electrostatics != "reaction-field" or not nonbonded.rf_exclusions:
        return 0.0
    squares = float(nonbonded.charges @ nonbonded.charges)
    return -COULOMB / nonbonded.epsilon_r * nonbonded.reaction_field[1] * squares / 2
