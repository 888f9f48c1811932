"""Energies and forces of a snapshot, on the loop's kernels but with lists of its own.

So looking at a run changes nothing about it.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from .. import _simt
from ..dynamics.lazy_state import Dynamics, LazyState, StepRecord, with_sites
from ..dynamics.snapshot import Snapshot
from ..dynamics.state import State
from ..forces.interface import Lists, Wanted
from ..forces.transfer import begun_sums, column_sums
from ..model.arrays import Floats
from .checks.merging import decide_on_merging, is_undecided
from .lists import ListMaker
from .stepper import Stepper

# Of the minimizer's lists, in cutoffs. They then last for dozens of iterations.
MINIMIZER_SKIN = 0.27


class Measurement(NamedTuple):
    state: State  # which knows its forces
    energies: dict[str, float]  # by term, in kJ/mol


class Begun(NamedTuple):
    """A state whose energies and their sums have been queued, and what it was made from."""

    snapshot: Snapshot
    settings: mx.array
    compilation: object
    state: LazyState
    sums: Callable[[], list[Floats]]

    def is_for(self, snapshot: Snapshot, stepper: Stepper) -> bool:
        """False if anything has changed since, such as the mesh."""
        is_same = self.snapshot is snapshot and self.settings is stepper.settings
        return is_same and self.compilation is stepper.compilation


class KineticReading:
    """The device's part is queued at once, and `energy` waits for it."""

    def __init__(self, velocities: mx.array, dynamics: Dynamics) -> None:
        self.velocities, self.dynamics, v = velocities, dynamics, velocities[:, :3]
        self._sums = begun_sums(dynamics.masses * mx.concatenate([v, (v * v).sum(1, True)], 1))

    @functools.cached_property
    def energy(self) -> float:
        """In kJ/mol, without that of the centre of mass where that motion is removed."""
        *momentum, twice = self._sums()[0]
        if self.dynamics.stops_center_of_mass:
            twice -= np.square(momentum).sum() / self.dynamics.forces.system.masses.sum()
        return max(float(twice), 0.0) / 2


class Evaluator:
    def __init__(self, maker: ListMaker, skin: float = 0.0) -> None:
        self._maker, self._skin, self._needed = maker, skin, 0

    def state_at(
        self, dynamics: Dynamics, snapshot: Snapshot, box: Floats, settings: mx.array
    ) -> LazyState:
        if self._maker.planned is None:
            self._maker.locate_atoms(snapshot, box)
        self._maker.prepare(box, self._skin, self._needed)
        return LazyState(dynamics, *self._maker.build(snapshot), StepRecord(settings))

    def measure(
        self,
        dynamics: Dynamics,
        snapshot: Snapshot,
        box: Floats,
        settings: mx.array,
        groups: tuple[str, ...] = (),
        begun: Begun | None = None,
    ) -> Measurement:
        """Of these groups, or of all. `begun` is of all, for the same snapshot."""
        self._maker.locate_atoms(snapshot, box)
        while True:
            state = begun.state if begun else self.state_at(dynamics, snapshot, box, settings)
            shares = state.energies(groups).shares
            sums, begun = begun.sums() if begun else column_sums(*shares.values()), None
            energies = dynamics.forces.terms_of(shares, sums, box)
            needed = state.lists.needed_words
            if needed is None or math.isfinite(sum(energies.values())):
                break
            self._needed = int(_simt.to_host(needed[-1:])[0])  # an overflow gives NaN
            if self._maker.suffices(box, self._needed):
                break
        return Measurement(State(state), energies)


class EnergySurface:
    """What the minimizer asks of the forces, in one box."""

    lists: Lists

    def __init__(self, stepper: Stepper, box: Floats) -> None:
        self._stepper, self._box = stepper, box
        maker = stepper.maker.another(stepper.transform)
        skin = min(MINIMIZER_SKIN * maker.cutoff, maker.widest_skin(box))
        self._evaluator = Evaluator(maker, skin)

    def measure(self, snapshot: Snapshot) -> tuple[Snapshot, dict[str, float]]:
        state, energies = self._evaluator.measure(*self._arguments(snapshot))
        self.lists, field = state.lazy.lists, self._stepper.dynamics.forces
        if is_undecided(field, Wanted(energies=True)):
            decide_on_merging(field, state.lazy.configuration(), Wanted(energies=True))
        return state.lazy.snapshot, energies

    def relist(self, snapshot: Snapshot) -> None:
        self.lists = self._evaluator.state_at(*self._arguments(snapshot)).lists

    def compiled(self, function: Callable[..., Any]) -> Callable[..., Any]:
        return self._stepper.transform.compiled(function)

    def _arguments(self, snapshot: Snapshot) -> tuple[Dynamics, Snapshot, Floats, mx.array]:
        dynamics = self._stepper.dynamics
        return dynamics, with_sites(dynamics.forces, snapshot), self._box, self._stepper.settings
