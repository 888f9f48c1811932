"""The run loop: queue steps ahead of their checks, and keep only those that pass.

The host never asks the device before it queues a step. Lists are replaced by a plan, every force
evaluation records how much of their skin is used, and one status is read for a batch of steps while
later ones run. Arrays are immutable and noise is keyed by the step, so a batch that fails is run
again, in shorter parts, until the one step at fault can be given new lists.
"""

import functools
from collections import Counter, deque
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from mlx_neighbor import LIST_INVALID, POSITION_LOST

from .. import _simt
from ..errors import SimulationError
from ..model.arrays import Floats
from ..model.box import fits_cutoff, least_width, volume_of
from .diagnosis import instability
from .lists import SearchPlan
from .status import EVALUATIONS, Report, Status, summarizer
from .stepper import Progress, Record, Stepper, Use
from .tuner import COSTS, WIDEST_PRUNED, Plan, Tuner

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
    end: Progress
    record: Record
    status: Status


class Loop:
    def __init__(self, stepper: Stepper, progress: Progress, box: Floats) -> None:
        self.stepper, self.maker = stepper, stepper.maker
        self.counts: Counter[str] = Counter()  # of kept lists, replays, and host waits by reason
        self._field, self._replicas = stepper.dynamics.forces, stepper.transform.replicas
        atoms = self._field.system.atoms * (self._replicas or 1)
        self._cutoff = self._field.system.nonbonded.cutoff
        queued = _simt.backend() != "host" and stepper.transform.lazy
        self.pace = _gpu_pace(atoms) if queued else Pace(1, 1, 0)
        self.tuner = Tuner(atoms, self._cutoff, COSTS[_simt.backend()])
        self._summarizer = functools.cache(functools.partial(summarizer, stepper.transform))
        self.restart(progress, box)

    def restart(self, progress: Progress, box: Floats) -> None:
        """Go on from other positions, or in another box: for stacked replicas, the smallest."""
        self.progress, self.box = progress.unlisted(), box.astype(np.float32).astype(np.float64)
        self.plan = self.tuner.first_plan(self.maker.widest_skin(self.box))
        self.maker.prepare(self.box, self.plan.outer_skin)
        self._follow_box()
        self._started, self._review_at, self._needed = progress.step, progress.step + 8, 0
        mx.clear_cache()  # of buffers that the host has touched; see _simt.device

    def take_over(self, progress: Progress, box: Floats) -> None:
        """Go on with a run that another loop has advanced."""
        self._review_at = max(self._review_at, progress.step)
        self.progress, self.box = progress, box
        self._follow_box()

    def advance(self, steps: int, timestep: float) -> None:
        """Returns when `steps` more steps are done and checked."""
        target, stops = self.progress.step + steps, list[int]()
        while self.progress.step < target:
            if self.progress.step == self._review_at:
                self._review()
            stops = [stop for stop in stops if stop > self.progress.step]
            stop = min([target, self._review_at, *stops])
            try:
                suspect = self._run_to(stop, self._cutoff / timestep)
            except SimulationError:
                raise
            except (RuntimeError, MemoryError):
                self.progress = self.progress.unlisted()  # the device may have failed to make them
                raise
            if suspect is not None:
                stops += [suspect, suspect + 1]

    def saved(self) -> dict[str, Any]:
        """As JSON, all that decides which lists later steps get, apart from the tuner's moments."""

        def search(plan: SearchPlan | None) -> dict[str, Any] | None:
            return plan and plan._asdict() | {"box": plan.box.tolist()}

        return {
            "plan": self.plan._asdict(),
            "ages": [self.progress.outer_age, self.progress.inner_age],
            "search": search(self.maker.planned),
            "search_within": search(self.stepper.maker_within.planned),
            "needed": self._needed,
            "least_skin": self.tuner.least_skin,
            "started": self._started,
            "review_at": self._review_at,
        }

    def restore(self, saved: dict[str, Any], progress: Progress, box: Floats) -> None:
        plan = Plan(**saved["plan"])
        self.plan, self.box = plan._replace(rebuild_at=tuple(plan.rebuild_at)), box
        self._needed, self.tuner.least_skin = saved["needed"], saved["least_skin"]
        self._started, self._review_at = saved["started"], saved["review_at"]
        for maker, name in (self.maker, "search"), (self.stepper.maker_within, "search_within"):
            if search := saved[name]:
                maker.plan_search(
                    SearchPlan(np.array(search["box"]), search["skin"], search["room"])
                )
        outer_age, inner_age = saved["ages"]
        self.progress = progress._replace(outer_age=outer_age, inner_age=inner_age)
        self.stepper.recompile()

    def _run_to(self, stop: int, speed_limit: float) -> int | None:
        """Keep batches up to `stop`, or until one fails. Then return the step that is suspected."""
        pace, record = self.pace, Record()
        head = self.progress = self.stepper.restored(self.progress, self.plan)
        if pace.ahead:
            self.progress = head._replace(lists=None)
        batch_end = min(head.step + pace.batch, stop)
        flying: deque[tuple[int, mx.array, Batch | None]] = deque()
        while head.step < stop:
            most = min(pace.chunk, batch_end - head.step)
            head, batch = self.stepper.queue(head, self.plan, most, record), None
            # A batch ends where a chunk does anyway, so that it cuts none short.
            if head.step == batch_end or (head.step + pace.chunk > batch_end != stop):
                summarize = self._summarizer(speed_limit)
                status = Status(head.snapshot, record.needed_words, record.skin_used, summarize)
                record.skin_used.clear()  # each holds on to a whole array of forces
                keeps_lists = head.step == stop or not pace.ahead
                batch = Batch(head if keeps_lists else head._replace(lists=None), record, status)
                record, batch_end = Record(), min(head.step + pace.batch, stop)
            arrays = head.snapshot, batch.status.arrays if batch else []
            mx.async_eval(arrays)  # type: ignore[no-untyped-call]
            flying.append((head.step, head.snapshot.clock, batch))

            while flying and (head.step == stop or flying[0][0] + pace.ahead <= head.step):
                _, clock, batch = flying.popleft()
                self.counts["waits for checks" if batch else "waits for memory"] += 1
                if batch is None:
                    mx.eval(clock)
                elif (suspect := self._admit(batch)) is not None:
                    return suspect
                elif self._review_at == self.progress.step:
                    return None
        return None

    def _admit(self, batch: Batch) -> int | None:
        report, (end, record, _) = batch.status.read(), batch
        used = report.skin_used.max(axis=1)
        # Lost positions give NaN, so a sound step has thrown that trial away. But in a stack, they
        # could hide that another replica's list has expired.
        lost = (used >= POSITION_LOST) & (used < np.float32(LIST_INVALID)) & (not self._replicas)
        expired = np.flatnonzero(~(used <= 1) & ~lost)
        if report.sound and not len(expired):
            self._keep(batch, report)
            return None
        if end.step == self.progress.step + 1:
            if not len(expired):
                raise self._instability(end)
            self._mend(batch, report, record.uses[expired[0]], report.skin_used[expired[0]])
        # Whatever follows a failure is NaN, so only the first expired list means anything.
        return (
            record.uses[expired[0]].step if len(expired) else (self.progress.step + end.step) // 2
        )

    def _keep(self, batch: Batch, report: Report) -> None:
        end, record, _ = batch
        self.tuner.observe(self.plan, record.uses, report.skin_used.tolist())
        self.counts["rebuilds"] += record.rebuilds + len(record.within_steps)
        self.counts["prunes"] += record.prunes
        changed = not np.array_equal(self.box, report.box)
        self.progress, self.box, self._needed = end, report.box, report.needed
        if changed:
            self._require_width(self.box)
        if (changed or self._replicas) and not self._field.suits(report.edges):
            if self._replicas:  # their own loops plan for that
                raise SimulationError("a box has outgrown what the replicas share", end.step)
            self._review_at = end.step

    def _mend(self, batch: Batch, report: Report, use: Use, used: Floats) -> None:
        """Change what made this one step fail, so that it can be tried again."""
        plan = self.plan
        self.counts["replays"] += 1
        self._needed = report.needed
        if use.stop in plan.rebuild_at:
            self._mend_within(batch)
        elif self.maker.suffices(self.box, report.needed):
            self.tuner.observe(plan, [use], [used.tolist()])
            inner = used[0] <= 1
            if (use.inner_age if inner else use.outer_age) == 0:  # even a fresh list was too narrow
                skin = plan.inner_skin if inner else plan.outer_skin
                widest = min(self.maker.widest_skin(self.box), WIDEST_PRUNED * self._cutoff)
                if skin * max(used[int(inner)], 1.01) < widest:
                    self.tuner.least_skin = max(min(1.5 * skin, widest), self.tuner.least_skin)
                else:
                    self._rebuild_within(use.stop, batch.end)
        self._replan()

    def _rebuild_within(self, stop: str, end: Progress) -> None:
        """From now until the next review, make new lists at this stop of each step."""
        if self._replicas and self.maker.waits:
            raise self._instability(end)
        self.plan = Plan(self.plan.outer_skin, 1, rebuild_at=(*self.plan.rebuild_at, stop))
        self._prepare_within(self.box, self.plan.outer_skin, self._needed)

    def _mend_within(self, batch: Batch) -> None:
        """A list that was made within the step has overflowed, or was in too different a box."""
        maker = self.stepper.maker_within
        assert maker.planned is not None
        for words, boxes in batch.record.within_steps:
            needed = int(_simt.to_host(words[..., -1]).max())
            each = _simt.to_host(boxes).astype(np.float64).reshape(-1, 3, 3)
            if not np.isfinite(each).all():
                break
            box = min([*each, maker.planned.box], key=volume_of)
            if not maker.suffices(box, needed):
                self._require_width(box)
                skin = min(maker.planned.skin, maker.widest_skin(box))
                self._prepare_within(box, skin, max(needed, maker.planned.room))
                return
        raise self._instability(batch.end)

    def _prepare_within(self, box: Floats, skin: float, needed: int) -> None:
        before = self.stepper.maker_within.planned
        self.stepper.maker_within.prepare(box, skin, needed)
        if self.stepper.maker_within.planned is not before:
            self.stepper.recompile()

    def _review(self) -> None:
        self._review_at += min(max(self._review_at - self._started, 8), REVIEW_EVERY)
        self.progress = self.stepper.wrapped(self.progress)
        self.tuner.least_skin *= 0.8
        self.plan = self.plan._replace(rebuild_at=())
        self._replan()
        self.tuner.forget()
        self._follow_box()

    def _follow_box(self) -> None:
        # Stacked replicas borrow a force field, which its own loop keeps in step.
        if self._replicas is None and self._field.follow_box(self.box):
            self.stepper.recompile()

    def _require_width(self, box: Floats) -> None:
        if not fits_cutoff(box, self._cutoff):
            step = self.progress.step
            raise SimulationError(
                f"at step {step} the box has shrunk to a width of {least_width(box):.3f} nm, under "
                "twice the cutoff: add solvent, or shorten the cutoff",
                step,
            )

    def _instability(self, end: Progress) -> SimulationError:
        if self._replicas is None:
            return instability(self.progress.snapshot, end.snapshot, self.progress.step)
        return SimulationError(f"step {end.step} failed in a replica", self.progress.step)

    def _replan(self) -> None:
        before, widest = self.plan, self.maker.widest_skin(self.box)
        if before.rebuild_at:  # the stops depend on the skin
            self.plan = before._replace(outer_skin=min(before.outer_skin, widest))
        else:
            self.plan = self.tuner.plan(before, self._needed * (self._replicas or 1), widest)
        self._needed = int(self._needed * self.tuner.growth(before, self.plan))
        self.maker.prepare(self.box, self.plan.outer_skin, self._needed)
        self.progress = self.progress.unlisted()


def _gpu_pace(atoms: int) -> Pace:
    steps = (max(MEMORY, LEAST_MEMORY_IN_ALL / atoms) - HELD) / HELD_BY_A_STEP
    longest = EVALUATIONS - 2  # a volume move adds two
    chunk = min(int(steps / 2), longest)
    return Pace(chunk, min(5 * chunk, longest), chunk)
