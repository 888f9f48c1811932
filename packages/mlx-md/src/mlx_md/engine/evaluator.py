"""Energies and forces of a snapshot, on the loop's kernels but with lists of its own.

So looking at a run changes nothing about it.
"""

import math
from typing import NamedTuple

import mlx.core as mx

from .. import _simt
from ..dynamics.lazy_state import Dynamics, LazyState, StepRecord
from ..dynamics.snapshot import Snapshot
from ..dynamics.state import State
from ..model.arrays import Floats
from .lists import ListMaker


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
