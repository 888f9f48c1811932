"""The run loop: queue steps ahead of their checks, and keep only those that pass.

The host never asks the device before it queues a step. Lists are replaced by a plan, every force
evaluation records how worn its lists were, and one status is read for each batch while the next
batch runs. Arrays are immutable and noise is keyed by the step, so after a failed check the loop
simply goes on from the last good step, with new lists.
"""

from collections import Counter, deque
from collections.abc import Callable
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from .. import _simt
from ..barostat import MonteCarloBarostat
from ..errors import SimulationError
from ..integrators import Step
from ..state import Checks, Machinery, State
from .diagnosis import instability
from .forces import Inputs, Lists
from .frame import Frame, Molecules, Snapshot, least_width, snapshot_of
from .lists import ListMaker, compiled
from .status import Report, Status
from .tuner import COSTS, Tuner
from .volume_move import propose, try_volume_move

# The plan is reviewed, and molecules are wrapped, after 8 steps, then ever more rarely up to this.
REVIEW_EVERY = 2000
# Without outside forces, the motion of the centre of mass does not act on the rest, so removing it
# this rarely gives the same internal dynamics as removing it at every step.
RECENTER_EVERY = 100
# A batch on a GPU has about so many atoms times steps: enough to hide a read, and little memory.
BATCH_WORK, LONGEST_BATCH = 250_000, 12


class Cursor(NamedTuple):
    """Everything between two steps."""

    step: int
    frame: Frame
    images: mx.array  # (atoms, 3) int32: unwrapped positions are the frame's plus images @ box
    tally: mx.array  # of the barostat
    lists: Lists | None = None
    outer_age: int = 0
    inner_age: int = 0
    built: Snapshot | None = None
    pruned: Snapshot | None = None


class Attempt(NamedTuple):
    """A step that has been queued."""

    end: Cursor
    checks: Checks
    blocks: mx.array | None  # of its outer list, which tell the capacity that it needed


class Loop:
    def __init__(
        self,
        machinery: Machinery,
        molecules: Molecules,
        lists: ListMaker,
        step: Step,
        cursor: Cursor,
        cutoff: float,
        seed: int,
    ) -> None:
        self.cursor, self.maker = cursor, lists
        self.barostat: MonteCarloBarostat | None = None
        self.recenter = False
        self.counts: Counter[str] = Counter()  # of kept lists, and of host waits by reason
        self._machinery, self._molecules, self._integrate = machinery, molecules, step
        self._cutoff, self.seed = cutoff, seed
        on_host = _simt.backend() == "host"
        atoms = len(machinery.masses)
        lazy = machinery.kernels and not on_host
        self.batch = int(np.clip(BATCH_WORK // atoms, 2, LONGEST_BATCH)) if lazy else 1
        self.batches_ahead = int(lazy)
        self.tuner = Tuner(atoms, cutoff, COSTS["host" if on_host else "gpu"])
        self.restart(cursor)
        self.recompile()

    def restart(self, cursor: Cursor) -> None:
        """Go on from other positions, or in another box."""
        self.cursor = cursor._replace(lists=None)
        self.box = _simt.to_host(cursor.frame.box).astype(np.float64)
        self.plan = self.tuner.first_plan(self.maker.widest_skin(self.box))
        self.maker.prepare(self.box, self.plan.outer_skin)
        if self._machinery.forces.follow(self.box):
            self.recompile()
        self.started, self.review_at, self.needed = cursor.step, cursor.step + 8, 0

    def recompile(self) -> None:
        """Call this when the force field has changed other than through its inputs."""
        kernels, field = self._machinery.kernels, self._machinery.forces
        self._step = compiled(lambda *arrays: self._traced_step(*arrays), kernels)
        self._trial = compiled(lambda *a: try_volume_move(field, self._molecules, *a), kernels)

    def advance(self, steps: int, inputs: Callable[[Lists], Inputs], timestep: float) -> None:
        """Returns when `steps` more steps are done and checked."""
        target, speed_limit = self.cursor.step + steps, self._cutoff / timestep
        queue: deque[tuple[list[Attempt], Status]] = deque()
        while self.cursor.step < target:
            if self.cursor.step == self.review_at:
                self._review()
            head = queue[-1][0][-1].end if queue else self.cursor
            room = min(target, self.review_at) - head.step
            if room and len(queue) <= self.batches_ahead:
                attempts = []
                for _ in range(min(self.batch, room)):
                    attempt = self._attempt(head, inputs)
                    # Only the newest lists are ever used again, so let go of the others.
                    if earlier := attempts or (queue and queue[-1][0]):
                        earlier[-1] = earlier[-1]._replace(end=head._replace(lists=None))
                    attempts.append(attempt)
                    head = attempt.end
                status = self._status(attempts, speed_limit)
                mx.async_eval(status.arrays, head.frame, head.images, head.tally)
                queue.append((attempts, status))
            else:
                attempts, status = queue.popleft()
                if not self._admit(attempts, self._read(status, "batch"), speed_limit):
                    queue.clear()

    def _attempt(self, cursor: Cursor, inputs: Callable[[Lists], Inputs]) -> Attempt:
        step, frame, images, tally, lists, outer_age, inner_age, built, pruned = cursor
        plan = self.plan
        if lists is None or outer_age >= plan.outer_life:
            (frame, lists), outer_age, inner_age = self.maker.build(frame), 0, plan.inner_life
            built, pruned = snapshot_of(frame), None
        if plan.inner_life and inner_age >= plan.inner_life:
            lists, inner_age = self.maker.prune(frame, lists, plan.inner_skin), 0
            pruned = snapshot_of(frame)
        if self.recenter and step % RECENTER_EVERY == 0:
            frame = frame._replace(velocities=_recentered(frame.velocities, self._machinery.masses))
        wears = []
        if self.barostat and (step + 1) % self.barostat.every == 0:
            proposed = propose(self.barostat, self.seed, step)
            frame, lists, tally, wears = self._trial(frame, inputs(lists), tally, proposed)
        frame, checks = self._step(frame, inputs(lists))
        end = Cursor(
            step + 1, frame, images, tally, lists, outer_age + 1, inner_age + 1, built, pruned
        )
        blocks = lists.pairs and lists.pairs.schedule.outer.blocks
        return Attempt(end, Checks(wears + checks.wears, checks.faults), blocks)

    def _traced_step(self, frame: Frame, inputs: Inputs) -> tuple[Frame, Checks]:
        state = self._integrate(State(self._machinery, frame, inputs))
        if not isinstance(state, State):
            raise TypeError(f"an integrator's step must return the state, not {type(state)}")
        return state._settled(tick=True), state._checks

    def _status(self, attempts: list[Attempt], speed_limit: float) -> Status:
        wears = [wear for attempt in attempts for wear in attempt.checks.wears]
        faults = [fault for attempt in attempts for fault in attempt.checks.faults]
        return Status(attempts[-1].end.frame, attempts[-1].blocks, wears, faults, speed_limit)

    def _read(self, status: Status, reason: str) -> Report:
        self.counts[f"waits for {reason}"] += 1
        return status.read()

    def _admit(self, attempts: list[Attempt], report: Report, speed_limit: float) -> bool:
        """Keep the steps up to the first that failed. Returns whether that is all of them."""
        if report.sound and (report.wears <= 1).all():
            self._keep(attempts, report)
            return True
        if len(attempts) == 1:
            self._mend(attempts[0], report)
            return False
        # Whatever follows a failure is NaN, so the steps before it are looked at on their own.
        evaluations = np.cumsum([len(attempt.checks.wears) for attempt in attempts])
        worn = np.flatnonzero(~(report.wears <= 1).all(axis=1))
        good = (
            int(np.searchsorted(evaluations, worn[0], "right")) if len(worn) else len(attempts) // 2
        )
        for part in filter(
            None, (attempts[:good], attempts[good : good + 1], attempts[good + 1 :])
        ):
            report = self._read(self._status(part, speed_limit), "failure")
            if not self._admit(part, report, speed_limit):
                return False
        return True

    def _keep(self, attempts: list[Attempt], report: Report) -> None:
        wears = iter(report.wears.tolist())
        for end, checks, _ in attempts:
            for _ in checks.wears:
                self._observe(end, *next(wears))
            self.counts["rebuilds"] += end.outer_age == 1
            self.counts["prunes"] += bool(self.plan.inner_life) and end.inner_age == 1
        self.cursor, self.box, self.needed = attempts[-1].end, report.box, report.needed
        if least_width(self.box) < 2 * self._cutoff:
            raise SimulationError(
                f"at step {self.cursor.step} the box has shrunk to a width of "
                f"{least_width(self.box):.3f} nm, under twice the cutoff: add solvent, or shorten "
                "the cutoff",
                self.cursor.step,
            )

    def _observe(self, end: Cursor, outer: float, inner: float) -> None:
        self.tuner.observe(end.outer_age - 1, outer * self.plan.outer_skin / 2)
        if self.plan.inner_life:
            self.tuner.observe(end.inner_age - 1, inner * self.plan.inner_skin / 2)

    def _mend(self, attempt: Attempt, report: Report) -> None:
        """Change what made this one step fail, so that it can be tried again."""
        end, plan = attempt.end, self.plan
        worn = report.wears[~(report.wears <= 1).all(axis=1)]
        if not len(worn):
            raise instability(self.cursor.frame, end.frame, attempt.checks, self.cursor.step)
        self.counts["replays"] += 1
        self.needed = report.needed
        if self.maker.suffices(self.box, report.needed):
            outer, inner = worn[0]
            self._observe(end, outer, inner)
            skin, age = (
                (plan.inner_skin, end.inner_age) if outer <= 1 else (plan.outer_skin, end.outer_age)
            )
            if age == 1:  # even a fresh list was too narrow
                if skin >= self.maker.widest_skin(self.box):
                    raise instability(
                        self.cursor.frame, end.frame, attempt.checks, self.cursor.step
                    )
                self.tuner.least_skin = max(1.5 * skin, self.tuner.least_skin)
        self._replan()

    def _review(self) -> None:
        self.review_at += min(self.review_at - self.started, REVIEW_EVERY)
        frame, images = self._molecules.wrapped(self.cursor.frame, self.cursor.images)
        self.cursor = self.cursor._replace(frame=frame, images=images)
        self.tuner.least_skin *= 0.8
        self._replan()
        self.tuner.forget()
        if self._machinery.forces.follow(self.box):
            self.recompile()

    def _replan(self) -> None:
        before, widest = self.plan, self.maker.widest_skin(self.box)
        self.plan = self.tuner.plan(before, self.needed, widest)
        self.needed = int(self.needed * self.tuner.growth(before, self.plan))
        self.maker.prepare(self.box, self.plan.outer_skin, self.needed)
        self.cursor = self.cursor._replace(lists=None)


def _recentered(velocities: mx.array, masses: mx.array) -> mx.array:
    drift = (velocities * masses).sum(axis=0) / masses.sum()
    return velocities - drift * (masses > 0) * (mx.arange(4) < 3)
