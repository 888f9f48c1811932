"""Energies and forces of a snapshot, on the loop's kernels but with lists of its own.

So looking at a run changes nothing about it.
"""

import math
from typing import NamedTuple

import mlx.core as mx

from .. import _simt
from ..dynamics.lazy_state import Dynamics, LazyState, StepRecord, with_sites
from ..dynamics.snapshot import Snapshot
from ..dynamics.state import State
from ..forces.interface import Lists
from ..model.arrays import Floats
from .lists import ListMaker
from .stepper import Stepper


class Measurement(NamedTuple):
    state: State  # which knows its forces
    energies: dict[str, float]  # by term, in kJ/mol


class Evaluator:
    def __init__(self, maker: ListMaker) -> None:
        self._maker, self._needed = maker, 0

    def state_at(
        self, dynamics: Dynamics, snapshot: Snapshot, box: Floats, settings: mx.array
    ) -> LazyState:
        self._maker.prepare(box, 0.0, self._needed)
        return LazyState(dynamics, *self._maker.build(snapshot), StepRecord(settings))

    def measure(
        self, dynamics: Dynamics, snapshot: Snapshot, box: Floats, settings: mx.array
    ) -> Measurement:
        while True:
            state = self.state_at(dynamics, snapshot, box, settings)
            energies = dynamics.forces.energy_terms(state.energies(()).shares, box)
            schedule = state.lists.schedule
            if schedule is None or math.isfinite(sum(energies.values())):
                break
            self._needed = int(_simt.to_host(schedule.needed))  # an overflow gives NaN
            if self._maker.suffices(box, self._needed):
                break
        return Measurement(State(state), energies)


class EnergySurface:
    """What the minimizer asks of the forces, in one box."""

    def __init__(self, evaluator: Evaluator, stepper: Stepper, box: Floats) -> None:
        self._evaluator, self._box = evaluator, box
        self._dynamics, self._settings = stepper.dynamics, stepper.settings
        self._compiled = stepper.transform.compiled(self._energy_and_forces)

    def measure(self, snapshot: Snapshot) -> tuple[Snapshot, dict[str, float], mx.array]:
        state, energies = self._evaluator.measure(*self._arguments(snapshot))
        return state.lazy.snapshot, energies, self._forces(state.lazy)

    def queue(self, snapshot: Snapshot) -> tuple[Snapshot, mx.array, mx.array]:
        state = self._evaluator.state_at(*self._arguments(snapshot))
        energy, forces = self._compiled(state.snapshot, state.lists)
        return state.snapshot, energy, forces

    def _arguments(self, snapshot: Snapshot) -> tuple[Dynamics, Snapshot, Floats, mx.array]:
        placed = with_sites(self._dynamics.forces, snapshot)
        return self._dynamics, placed, self._box, self._settings

    def _energy_and_forces(self, snapshot: Snapshot, lists: Lists) -> tuple[mx.array, mx.array]:
        state = LazyState(self._dynamics, snapshot, lists, StepRecord(self._settings))
        return State(state).potential_energy(), self._forces(state)

    def _forces(self, state: LazyState) -> mx.array:
        return self._dynamics.forces.total_force(state.forces(()), state.configuration())
