"""Queues chunks of steps, with the lists and volume moves that they need, and never waits."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import mlx.core as mx

from ..barostat import MonteCarloBarostat
from ..integrators import Step
from ..state import Machinery, State
from .forces import Inputs, Lists
from .frame import Frame, Molecules, Snapshot, snapshot_of
from .lists import ListMaker
from .tuner import Plan
from .volume_move import Proposals, try_volume_move

# Without outside forces, the motion of the centre of mass does not act on the rest, so removing it
# this rarely gives the same internal dynamics as removing it at every step.
RECENTER_EVERY = 200


class Cursor(NamedTuple):
    """Everything between two steps.

    `lists` may be dropped to save memory, as they can be made again from `built` and `pruned`.
    Without `built`, the next step starts with new lists.
    """

    step: int
    frame: Frame
    tally: mx.array  # of the barostat
    lists: Lists | None = None
    built: Snapshot | None = None
    pruned: Snapshot | None = None
    outer_age: int = 0
    inner_age: int = 0

    def unlisted(self) -> "Cursor":
        return self._replace(lists=None, built=None, pruned=None)


class Use(NamedTuple):
    """A force evaluation: its step, and the steps that each list had served before."""

    step: int
    outer_age: int
    inner_age: int


@dataclass
class Record:
    """What has to be checked of the steps queued so far."""

    uses: list[Use] = field(default_factory=list)
    wears: list[mx.array] = field(default_factory=list)  # one for each use
    rebuilds: int = 0
    prunes: int = 0


Wears = list[list[mx.array]]  # of each step's force evaluations


class Stepper:
    """There is a seed for each replica that the list maker's transform stacks, or else one."""

    def __init__(
        self,
        machinery: Machinery,
        molecules: Molecules,
        maker: ListMaker,
        step: Step,
        inputs: Callable[[Lists], Inputs],
        seeds: Sequence[int],
        recenter: bool,
    ) -> None:
        self.machinery, self.molecules, self.maker = machinery, molecules, maker
        self.transform, self.step, self.recenter = maker.transform, step, recenter
        self.barostat: MonteCarloBarostat | None = None
        self.proposals = Proposals(seeds, stacked=self.transform.replicas is not None)
        self._inputs = inputs
        self._recentered = self.transform.each(functools.partial(_recentered, machinery.masses))
        self.recompile()

    def recompile(self) -> None:
        """Call this when the force field has changed other than through its inputs."""
        self._compiled = functools.cache(self.transform.compiled)

    def restored(self, cursor: Cursor, plan: Plan) -> Cursor:
        """With the lists that it has dropped, and the forces that it knew from them."""
        if cursor.lists is not None or cursor.built is None:
            return cursor

        def known(frame: Frame, inputs: Inputs) -> dict[str, mx.array]:
            evaluate = self.machinery.forces.evaluate
            return {g: evaluate(g, frame, inputs, False).forces for g in cursor.frame.forces}

        frame, lists = self.maker.remake(cursor.frame, cursor.built, cursor.pruned, plan.inner_skin)
        if frame.forces:
            frame = frame._replace(forces=self.transform.each(known)(frame, self._inputs(lists)))
        return cursor._replace(frame=frame, lists=lists)

    def wrapped(self, cursor: Cursor) -> Cursor:
        """With every molecule back in the box. That takes new lists."""
        frame = self.transform.each(self.molecules.wrapped)(cursor.frame)
        mx.eval(frame)
        return cursor._replace(frame=frame).unlisted()

    def queue(self, cursor: Cursor, plan: Plan, most: int, record: Record) -> Cursor:
        """Up to `most` steps: as many as go by before anything else has to be done."""
        step, frame, tally, lists, built, pruned, outer_age, inner_age = cursor
        if lists is None or outer_age >= plan.outer_life:
            frame, lists = self.maker.build(frame)
            built, pruned, outer_age, inner_age = snapshot_of(frame), None, 0, plan.inner_life
            record.rebuilds += 1
        count = min(most, plan.outer_life - outer_age)
        if plan.inner_life:
            if inner_age >= plan.inner_life:
                lists = self.maker.prune(frame, lists, plan.inner_skin)
                pruned, inner_age = snapshot_of(frame), 0
                record.prunes += 1
            count = min(count, plan.inner_life - inner_age)
        if self.recenter:
            if step % RECENTER_EVERY == 0:
                frame = frame._replace(velocities=self._recentered(frame.velocities))
            count = min(count, RECENTER_EVERY - step % RECENTER_EVERY)
        if self.barostat:
            count = min(count, self.barostat.every - step % self.barostat.every)

        if self.barostat and step % self.barostat.every == 0:
            given = frame, self._inputs(lists), tally, self.proposals.at(self.barostat, step)
            frame, wears, lists, tally = self._compiled(self._move_and_steps, count)(*given)
        else:
            frame, wears = self._compiled(self._steps, count)(frame, self._inputs(lists))
        for k, of_step in enumerate(wears):
            record.wears += of_step
            record.uses += [Use(step + k, outer_age + k, inner_age + k)] * len(of_step)
        ages = outer_age + count, inner_age + count
        return Cursor(step + count, frame, tally, lists, built, pruned, *ages)

    def _move_and_steps(
        self, count: int, frame: Frame, inputs: Inputs, tally: mx.array, proposal: mx.array
    ) -> tuple[Frame, Wears, Lists, mx.array]:
        given = self.machinery.forces, self.molecules, frame, inputs, tally, proposal
        frame, lists, tally, of_move = try_volume_move(*given)
        frame, wears = self._steps(count, frame, inputs._replace(lists=lists))
        return frame, [of_move + wears[0], *wears[1:]], lists, tally

    def _steps(self, count: int, frame: Frame, inputs: Inputs) -> tuple[Frame, Wears]:
        wears = []
        for _ in range(count):
            state = self.step(State(self.machinery, frame, inputs))
            if not isinstance(state, State):
                raise TypeError(f"an integrator's step must return the state, not {type(state)}")
            frame = state._settled(tick=True)
            wears.append(state._wears)
        return frame, wears


def _recentered(masses: mx.array, velocities: mx.array) -> mx.array:
    momentum = mx.contiguous((velocities * masses).T).sum(axis=1)  # summing rows is much quicker
    return velocities - (masses > 0) * (momentum * (mx.arange(4) < 3) / masses.sum())
