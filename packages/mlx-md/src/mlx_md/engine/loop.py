"""The run loop: queue steps ahead of their checks, and keep only those that pass.

The host never asks the device before it queues a step. Lists are replaced by a plan, every force
evaluation records how worn its lists were, and one status is read for a batch of steps while later
ones run. Arrays are immutable and noise is keyed by the step, so a batch that fails is run again,
in shorter parts, until the one step at fault can be given new lists.
"""

import functools
from collections import Counter, deque
from typing import NamedTuple

import mlx.core as mx
import numpy as np

from .. import _simt
from ..errors import SimulationError
from ..model.arrays import Floats
from ..model.box import least_width
from .diagnosis import instability
from .status import EVALUATIONS, Report, Status, summarizer
from .stepper import Cursor, Record, Stepper
from .tuner import COSTS, Tuner

# The plan is reviewed, and molecules are wrapped, after 8 steps, then ever more rarely up to this.
REVIEW_EVERY = 2000
# A GPU is given up to two chunks of steps at a time. Longer ones cost the host less for each step,
# so they are as long as fits in this memory. Sizes are in bytes an atom, for water at 0.9 nm.
MEMORY, LEAST_MEMORY_IN_ALL = 3000, 256e6
HELD, HELD_BY_A_STEP = 1900, 250


class Pace(NamedTuple):
    """In steps. None of these changes a result."""

    chunk: int  # compiled, and sent to the device, as one
    batch: int  # checked by one read
    ahead: int  # how far the host may get ahead of the device


class Batch(NamedTuple):
    end: Cursor
    record: Record
    status: Status


class Loop:
    def __init__(self, stepper: Stepper, cursor: Cursor, box: Floats) -> None:
        self.stepper, self.maker = stepper, stepper.maker
        self.counts: Counter[str] = Counter()  # of kept lists, replays, and host waits by reason
        self._field, self._replicas = stepper.machinery.forces, stepper.transform.replicas
        atoms = self._field.system.atoms * (self._replicas or 1)
        self._cutoff, on_host = self._field.system.nonbonded.cutoff, _simt.backend() == "host"
        self.pace = Pace(1, 1, 0) if on_host or not self._field.kernels else _gpu_pace(atoms)
        self.tuner = Tuner(atoms, self._cutoff, COSTS[_simt.backend()])
        self._summarizer = functools.cache(functools.partial(summarizer, stepper.transform))
        self.restart(cursor, box)

    def restart(self, cursor: Cursor, box: Floats) -> None:
        """Go on from other positions, or in another box: for stacked replicas, the smallest."""
        self.cursor, self.box = cursor.unlisted(), box.astype(np.float32).astype(np.float64)
        self.plan = self.tuner.first_plan(self.maker.widest_skin(self.box))
        self.maker.prepare(self.box, self.plan.outer_skin)
        self._follow_box()
        self.started, self.review_at, self.needed = cursor.step, cursor.step + 8, 0
        mx.clear_cache()  # of buffers that the host has touched; see _simt.device

    def take_over(self, cursor: Cursor, box: Floats) -> None:
        """Go on with a run that another loop has advanced."""
        if cursor.step > self.review_at:
            self.review_at = cursor.step
        self.cursor, self.box = cursor, box
        self._follow_box()

    def advance(self, steps: int, timestep: float) -> None:
        """Returns when `steps` more steps are done and checked."""
        target, stops = self.cursor.step + steps, list[int]()
        while self.cursor.step < target:
            if self.cursor.step == self.review_at:
                self._review()
            stops = [stop for stop in stops if stop > self.cursor.step]
            stop = min([target, self.review_at, *stops])
            try:
                suspect = self._run_to(stop, self._cutoff / timestep)
            except SimulationError:
                raise
            except (RuntimeError, MemoryError):
                self.cursor = self.cursor.unlisted()  # the device may have failed in making them
                raise
            if suspect is not None:
                stops += [suspect, suspect + 1]

    def _run_to(self, stop: int, speed_limit: float) -> int | None:
        """Keep batches up to `stop`, or until one fails. Then return the step that is suspected."""
        pace, record = self.pace, Record()
        head = self.cursor = self.stepper.restored(self.cursor, self.plan)
        if pace.ahead:
            self.cursor = head._replace(lists=None)
        batch_end = min(head.step + pace.batch, stop)
        flying: deque[tuple[int, mx.array, Batch | None]] = deque()
        while head.step < stop:
            head = self.stepper.queue(
                head, self.plan, min(pace.chunk, batch_end - head.step), record
            )
            batch = None
            # A batch ends where a chunk does anyway, so that it cuts none short.
            if head.step == batch_end or (head.step + pace.chunk > batch_end != stop):
                status = Status(head.frame, head.lists, record.wears, self._summarizer(speed_limit))
                record.wears.clear()  # each holds on to a whole array of forces
                keeps_lists = head.step == stop or not pace.ahead
                batch = Batch(head if keeps_lists else head._replace(lists=None), record, status)
                record, batch_end = Record(), min(head.step + pace.batch, stop)
            arrays = head.frame, head.tally, batch.status.arrays if batch else []
            mx.async_eval(arrays)  # type: ignore[no-untyped-call]
            flying.append((head.step, head.frame.clock, batch))

            while flying and (head.step == stop or flying[0][0] + pace.ahead <= head.step):
                _, clock, batch = flying.popleft()
                self.counts["waits for checks" if batch else "waits for memory"] += 1
                if batch is None:
                    mx.eval(clock)
                elif (suspect := self._admit(batch)) is not None:
                    return suspect
        return None

    def _admit(self, batch: Batch) -> int | None:
        report, (end, record, _) = batch.status.read(), batch
        worn = np.flatnonzero(~(report.wears <= 1).all(axis=1))
        if report.sound and not len(worn):
            self._keep(batch, report)
            return None
        if end.step == self.cursor.step + 1:
            self._mend(batch, report, worn)
        # Whatever follows a failure is NaN, so only the first worn list means anything.
        return record.uses[worn[0]].step if len(worn) else (self.cursor.step + end.step) // 2

    def _keep(self, batch: Batch, report: Report) -> None:
        end, record, _ = batch
        self.tuner.observe(self.plan, record.uses, report.wears.tolist())
        self.counts["rebuilds"] += record.rebuilds
        self.counts["prunes"] += record.prunes
        self.cursor, self.box, self.needed = end, report.box, report.needed
        if self.stepper.barostat and least_width(self.box) < 2 * self._cutoff:
            raise SimulationError(
                f"at step {end.step} the box has shrunk to a width of {least_width(self.box):.3f} "
                "nm, under twice the cutoff: add solvent, or shorten the cutoff",
                end.step,
            )

    def _mend(self, batch: Batch, report: Report, worn: np.ndarray) -> None:
        """Change what made this one step fail, so that it can be tried again."""
        plan, (end, record, _) = self.plan, batch
        if not len(worn):
            raise self._instability(end)
        self.counts["replays"] += 1
        self.needed = report.needed
        if self.maker.suffices(self.box, report.needed):
            use, wear = record.uses[worn[0]], report.wears[worn[0]].tolist()
            self.tuner.observe(plan, [use], [wear])
            inner = wear[0] <= 1
            if (use.inner_age if inner else use.outer_age) == 0:  # even a fresh list was too narrow
                skin = plan.inner_skin if inner else plan.outer_skin
                if skin >= self.maker.widest_skin(self.box):
                    raise self._instability(end)
                self.tuner.least_skin = max(1.5 * skin, self.tuner.least_skin)
        self._replan()

    def _review(self) -> None:
        self.review_at += min(max(self.review_at - self.started, 8), REVIEW_EVERY)
        self.cursor = self.stepper.wrapped(self.cursor)
        self.tuner.least_skin *= 0.8
        self._replan()
        self.tuner.forget()
        self._follow_box()

    def _follow_box(self) -> None:
        # Stacked replicas borrow a force field, which its own loop keeps in step.
        if self._replicas is None and self._field.follow(self.box):
            self.stepper.recompile()

    def _instability(self, end: Cursor) -> SimulationError:
        if self._replicas is None:
            return instability(self.cursor.frame, end.frame, self.cursor.step)
        return SimulationError(f"step {end.step} failed in one of the replicas", self.cursor.step)

    def _replan(self) -> None:
        before, widest = self.plan, self.maker.widest_skin(self.box)
        self.plan = self.tuner.plan(before, self.needed * (self._replicas or 1), widest)
        self.needed = int(self.needed * self.tuner.growth(before, self.plan))
        self.maker.prepare(self.box, self.plan.outer_skin, self.needed)
        self.cursor = self.cursor.unlisted()


def _gpu_pace(atoms: int) -> Pace:
    steps = (max(MEMORY, LEAST_MEMORY_IN_ALL / atoms) - HELD) / HELD_BY_A_STEP
    longest = EVALUATIONS - 2  # a volume move adds two
    chunk = min(int(steps / 2), longest)
    return Pace(chunk, min(5 * chunk, longest), chunk)
