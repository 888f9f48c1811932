"""Queues chunks of steps, with the lists and volume moves that they need, and never waits."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import mlx.core as mx

from ..barostat import MonteCarloBarostat
from ..integrators import Step
from ..state import Checks, Machinery, State
from .forces import Inputs, Lists
from .frame import Frame, Molecules, Snapshot, snapshot_of
from .lists import ListMaker, compiled
from .tuner import Plan
from .volume_move import propose, try_volume_move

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
    images: mx.array  # (atoms, 3) int32: unwrapped positions are the frame's plus images @ box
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
    faults: list[mx.array] = field(default_factory=list)
    rebuilds: int = 0
    prunes: int = 0


class Stepper:
    def __init__(
        self,
        machinery: Machinery,
        molecules: Molecules,
        maker: ListMaker,
        step: Step,
        inputs: Callable[[Lists], Inputs],
        seed: int,
        recenter: bool,
    ) -> None:
        self.machinery, self.molecules, self.maker, self.seed = machinery, molecules, maker, seed
        self.barostat: MonteCarloBarostat | None = None
        self._integrate, self._inputs, self._recenter = step, inputs, recenter
        self.recompile()

    def recompile(self) -> None:
        """Call this when the force field has changed other than through its inputs."""
        # MLX would take minutes to compile a plain route on CUDA.
        kernels, forces = self.machinery.route == "kernels", self.machinery.forces
        self._steps = compiled(functools.partial(self._traced_steps), kernels)
        self._trial = compiled(functools.partial(try_volume_move, forces, self.molecules), kernels)

    def restored(self, cursor: Cursor, plan: Plan) -> Cursor:
        """With the lists that it has dropped, and the forces that it knew from them."""
        if cursor.lists is not None or cursor.built is None:
            return cursor
        frame, lists = self.maker.remake(cursor.frame, cursor.built, cursor.pruned, plan.inner_skin)
        evaluate, inputs = self.machinery.forces.evaluate, self._inputs(lists)
        known = {group: evaluate(group, frame, inputs, False).forces for group in frame.forces}
        return cursor._replace(frame=frame._replace(forces=known), lists=lists)

    def queue(self, cursor: Cursor, plan: Plan, most: int, record: Record) -> Cursor:
        """Up to `most` steps: as many as go by before anything else has to be done."""
        step, frame, images, tally, lists, built, pruned, outer_age, inner_age = cursor
        if lists is None or outer_age >= plan.outer_life:
            frame, lists = self.maker.build(frame)
            built, pruned, outer_age, inner_age = snapshot_of(frame), None, 0, plan.inner_life
            record.rebuilds += 1
        limits = [most, plan.outer_life - outer_age]
        if plan.inner_life:
            if inner_age >= plan.inner_life:
                lists = self.maker.prune(frame, lists, plan.inner_skin)
                pruned, inner_age = snapshot_of(frame), 0
                record.prunes += 1
            limits.append(plan.inner_life - inner_age)
        if self._recenter:
            if step % RECENTER_EVERY == 0:
                frame = frame._replace(
                    velocities=_recentered(frame.velocities, self.machinery.masses)
                )
            limits.append(RECENTER_EVERY - step % RECENTER_EVERY)
        if self.barostat:
            if step % self.barostat.every == 0:
                proposal = propose(self.barostat, self.seed, step)
                frame, lists, tally, wears = self._trial(
                    frame, self._inputs(lists), tally, proposal
                )
                record.wears += wears
                record.uses += [Use(step, outer_age, inner_age)] * len(wears)
            limits.append(self.barostat.every - step % self.barostat.every)

        count = min(limits)
        frame, checks = self._steps(frame, self._inputs(lists), count)
        for k, (wears, faults) in enumerate(checks):
            record.wears += wears
            record.uses += [Use(step + k, outer_age + k, inner_age + k)] * len(wears)
            record.faults += faults
        ages = outer_age + count, inner_age + count
        return Cursor(step + count, frame, images, tally, lists, built, pruned, *ages)

    def _traced_steps(self, frame: Frame, inputs: Inputs, count: int) -> tuple[Frame, list[Checks]]:
        checks = []
        for _ in range(count):
            state = self._integrate(State(self.machinery, frame, inputs))
            if not isinstance(state, State):
                raise TypeError(f"an integrator's step must return the state, not {type(state)}")
            frame = state._settled(tick=True)
            checks.append(state._checks)
        return frame, checks


def _recentered(velocities: mx.array, masses: mx.array) -> mx.array:
    momentum = mx.contiguous((velocities * masses).T).sum(axis=1)  # summing rows is much quicker
    return velocities - (masses > 0) * (momentum * (mx.arange(4) < 3) / masses.sum())
