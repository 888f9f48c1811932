"""The run loop: queue steps ahead of their checks, and keep only those that pass.

The host never asks the device before it queues a step. Lists are replaced by a plan, every force
evaluation records how much of their skin is used, and one status is read for a batch of steps while
later ones run. Arrays are immutable and noise is keyed by the step, so a batch that fails is run
again, in shorter parts, until the one step at fault can be given new lists.
"""

import functools
from collections import Counter, deque
from collections.abc import Callable
from typing import Any, NamedTuple

import mlx.core as mx
import numpy as np

from mlx_neighbor import LIST_INVALID, POSITION_LOST, Region

from .. import _simt
from ..dynamics.snapshot import Snapshot
from ..errors import SimulationError
from ..model.arrays import Floats
from ..model.box import fits_cutoff, least_width
from .costs import Costs, costs_of_device
from .cycles import Cycles
from .diagnosis import instability, useless_box
from .jumps import Jumps, mend_search, prepare_search
from .lists import SearchPlan
from .pace import ROUND_STEPS, pace_for
from .status import Report, Status, summarizer
from .stepper import FEWEST_REPLAYED, NEVER, Progress, Record, Stepper, Use
from .tuner import WIDEST_PRUNED, Limits, Plan, Tuner

# The plan is reviewed, and molecules are wrapped, after 8 steps, then ever more rarely up to this.
REVIEW_EVERY = 2000
# After so many steps, a run in cycles keeps its skin unless another is worth recording.
SETTLED = 500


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
        self._cutoff = self.maker.cutoff
        self._cycles = Cycles(stepper)
        self.pace = pace_for(atoms, stepper.transform)
        self.tuner = Tuner(atoms, self._cutoff)
        self._costs: Costs | None = None  # until they are needed, as they may have to be measured
        self._summarizer = functools.cache(
            functools.partial(summarizer, stepper.transform, self._field.kernels)
        )
        self.restart(progress, box)

    def restart(self, progress: Progress, box: Floats) -> None:
        """Go on from other positions, or in another box: for stacked replicas, the smallest."""
        self.progress, self.box = progress.unlisted(), box.astype(np.float32).astype(np.float64)
        self.plan, self._jumps = self.tuner.first_plan(self.maker.widest_skin(self.box)), Jumps()
        self._started, self._review_at, self._needed = progress.step, progress.step + 8, 0
        if self.maker.is_idle:  # so nothing cuts a chunk of steps short
            self.plan = Plan(0.0, NEVER)
            if not self._field.periodic:
                self._review_at = NEVER
        self.maker.locate_atoms(progress.snapshot, self.box)
        self.maker.prepare(self.box, self.plan.outer_skin)
        self._follow_box()
        mx.clear_cache()  # of buffers that the host has touched; see _simt.device

    def take_over(self, progress: Progress, box: Floats) -> None:
        """Go on with a run that another loop has advanced."""
        self._review_at = max(self._review_at, progress.step)
        self.progress, self.box = progress, box
        self._follow_box()

    def advance(
        self,
        steps: int,
        timestep: float,
        before_chunks: Callable[[], None] = lambda: None,
        before_last_wait: Callable[[Snapshot], None] | None = None,
    ) -> None:
        """Returns when `steps` more steps are done and checked.

        `before_chunks` is called before any of them is queued other than in a cycle. If the last
        is queued in a cycle, `before_last_wait` is given its end, which may yet fail its check.
        """
        target, stops = self.progress.step + steps, list[int]()
        speed_limit, is_long = self._cutoff / (timestep or 1), steps >= FEWEST_REPLAYED
        while self.progress.step < target:
            if self.progress.step == self._review_at:
                self._review()
            stops = [stop for stop in stops if stop > self.progress.step]
            stop = min([target, self._review_at, *stops])
            try:
                at_stop = before_last_wait if stop == target else None
                suspect = self._run_to(stop, speed_limit, is_long, before_chunks, at_stop)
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
            "jumps": self._jumps,
            "ages": [self.progress.outer_age, self.progress.inner_age],
            "search": search(self.maker.planned),
            "search_within": search(self.stepper.maker_within.planned),
            "needed": self._needed,
            "costs": {_simt.backend(): self._costs},
            "least_skin": self.tuner.least_skin,
            "started": self._started,
            "review_at": self._review_at,
        }

    def restore(self, saved: dict[str, Any], progress: Progress, box: Floats) -> None:
        self.plan, self.box = Plan(**saved["plan"]), box
        stops, first, every = saved["jumps"]
        self._jumps = Jumps(tuple(stops), first, every)
        self._needed, self.tuner.least_skin = saved["needed"], saved["least_skin"]
        costs = saved.get("costs", {}).get(_simt.backend())
        self._costs = costs and Costs(*costs)
        self._started, self._review_at = saved["started"], saved["review_at"]
        for maker, name in (self.maker, "search"), (self.stepper.maker_within, "search_within"):
            if search := saved[name]:
                region = None
                if stored := search.get("region"):
                    region = Region(tuple(stored[0]), tuple(stored[1]), stored[2])
                read = {"box": np.array(search["box"]), "region": region}
                maker.plan_search(SearchPlan(**search | read))
        outer_age, inner_age = saved["ages"]
        self.progress = progress._replace(outer_age=outer_age, inner_age=inner_age)
        self.stepper.recompile()

    @property
    def _in_cycles(self) -> bool:
        """Whether all steps are meant for cycles. On the CPU, only some that fit are."""
        return self.pace.cycles > 0 and self.pace.ahead > 0 and self._cycles.may_replay

    def _run_to(
        self,
        stop: int,
        speed_limit: float,
        is_long: bool,
        before_chunks: Callable[[], None],
        before_last_wait: Callable[[Snapshot], None] | None,
    ) -> int | None:
        """Keep batches up to `stop`, or until one fails. Then return the step that is suspected."""
        pace, record = self.pace, Record()
        in_cycles = is_long and self._in_cycles and not self.plan.inner_life
        if in_cycles:
            self.progress = self.progress.unlisted()
        head = self.progress = self.stepper.restored(self.progress, self.plan)
        if pace.ahead:
            self.progress = head._replace(lists=None)
        batch_end = min(head.step + pace.batch, stop)
        flying: deque[tuple[int, mx.array, Batch | None]] = deque()
        while head.step < stop:
            calm = self._jumps.steps_until(head.step)
            left, after = min(stop - head.step, calm), None
            if left and in_cycles:
                after = self._cycles.queue(head, self.plan.outer_life, pace.cycles, left, record)
            elif pace.cycles and not pace.ahead:
                after = self._cycles.queue_exactly(head, self.plan, min(pace.cycles, left), record)
            if after:
                head, batch_end = after, after.step
            elif calm:
                before_chunks()
                in_cycles, most = False, min(pace.chunk, batch_end - head.step, calm)
                head = self.stepper.queue(head, self.plan, most, record)
            else:
                before_chunks()
                plan = Plan(self.plan.outer_skin, 1)
                head = self.stepper.queue(head, plan, 1, record, self._jumps.stops)
            batch = None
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
            if before_last_wait and in_cycles and head.step == stop:
                before_last_wait(head.snapshot)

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
        """Keep the batch, or return the step that is suspected."""
        report, (end, record, _) = batch.status.read(), batch
        expired, single = self._expired(record, report), end.step == self.progress.step + 1
        if report.sound and not len(expired):
            changed = not np.array_equal(self.box, report.box)
            narrow = changed and not fits_cutoff(report.box, self._field.cutoff)
            useless = narrow and useless_box(report.box, self._field.cutoff, self.progress.step)
            if useless and single:
                raise useless
            # The forces follow the box from the very step at which it has outgrown them.
            outgrown = bool(changed or self._replicas) and not self._field.suits(report.edges)
            if single or not (useless or outgrown):
                self._keep(batch, report, narrow, outgrown)
                return None
        elif single:
            if not len(expired):
                raise self._instability(end)
            self._mend(batch, report, record.uses[expired[0]], report.skin_used[expired[0]])
        elif len(expired) and record.may_end_lists_early and record.uses[expired[0]].outer_age:
            # Run again alone, that step would get new lists, and so teach nothing.
            self._needed, first = report.needed, expired[0]
            if self._learn_from_expiry(record.uses[first], report.skin_used[first]):
                self.counts["replays"] += 1
                self._replan()
        # Whatever follows a failure is NaN, so only the first expired list means anything.
        return (
            record.uses[expired[0]].step if len(expired) else (self.progress.step + end.step) // 2
        )

    def _expired(self, record: Record, report: Report) -> list[int]:
        """Which of the record's uses had lists that did not reach."""

        def of_lost_positions(use: Use, used: float) -> bool:
            # They give NaN, so a sound step has thrown that trial away. But in a stack they could
            # hide that another replica's list has expired, unless that list is new.
            new = not self._jumps.steps_until(use.step) and use.stop in self._jumps.stops
            return POSITION_LOST <= used < LIST_INVALID and (new or not self._replicas)

        if report.skin_used.max(initial=0) <= 1:
            return []
        used = report.skin_used.max(axis=1)
        beyond = np.flatnonzero(~(used <= 1)).tolist()
        return [k for k in beyond if not of_lost_positions(record.uses[k], used[k])]

    def _keep(self, batch: Batch, report: Report, narrow: bool, outgrown: bool) -> None:
        end, record, _ = batch
        uses, skin_used = record.uses, report.skin_used.tolist()
        if self._jumps.stops:
            calm = [k for k, use in enumerate(uses) if self._jumps.steps_until(use.step)]
            uses, skin_used = [uses[k] for k in calm], [skin_used[k] for k in calm]
        self.tuner.observe(self.plan, uses, skin_used)
        self.counts["rebuilds"] += record.rebuilds + len(record.within_steps)
        self.counts["prunes"] += record.prunes
        self.progress, self.box, self._needed = end, report.box, report.needed
        if narrow:
            raise self._too_narrow()
        if outgrown:
            if self._replicas:  # their own loops plan for that
                raise SimulationError("a box has outgrown what the replicas share", end.step)
            self._review_at = end.step
            self._follow_box()

    def _mend(self, batch: Batch, report: Report, use: Use, used: Floats) -> None:
        """Change what made this one step fail, so that it can be tried again."""
        self.counts["replays"] += 1
        self._needed = report.needed
        overflowed = self.maker.make_room([batch.record.overflows])
        if not overflowed and self.maker.suffices(self.box, report.needed):
            if not self._jumps.steps_until(use.step):
                self._mend_jump(batch, use)
            elif not self._learn_from_expiry(use, used):
                self._expect_jump(batch, use)
        self._replan()

    def _learn_from_expiry(self, use: Use, used: Floats) -> bool:
        """Make the next plan more careful. False if no plan would have had lists that reach."""
        plan, inner = self.plan, used[0] <= 1
        widest = min(self.maker.widest_skin(self.box), WIDEST_PRUNED * self._cutoff)
        if self._cutoff < used[0] * plan.outer_skin and used[0] < LIST_INVALID:
            return False  # an atom has gone half a cutoff
        self.tuner.observe(plan, [use], [used.tolist()])
        if use.inner_age if inner else use.outer_age:
            return True
        skin = plan.inner_skin if inner else plan.outer_skin  # too narrow, even in a fresh list
        if skin * (1.01 if inner else used[0]) >= widest:
            return False
        self.tuner.least_skin = max(min(1.5 * skin, widest), self.tuner.least_skin)
        return True

    def _expect_jump(self, batch: Batch, use: Use) -> None:
        self._jumps = self._jumps.with_one(use.step, use.stop)
        wanted = SearchPlan(self.box, self.plan.outer_skin, self._needed, self.maker.region)
        if prepare_search(self.stepper.maker_within, wanted):
            self.stepper.recompile()

    def _mend_jump(self, batch: Batch, use: Use) -> None:
        """A step has failed although it made lists at its jumps."""
        if mend_search(self.stepper.maker_within, batch.record.within_steps, self.progress.step):
            self.stepper.recompile()
        elif use.stop not in self._jumps.stops:
            self._expect_jump(batch, use)
        else:
            raise self._instability(batch.end)

    def _review(self) -> None:
        interval = min(max(self._review_at - self._started, 8), REVIEW_EVERY)
        self._review_at += interval
        if interval > ROUND_STEPS:
            self._review_at -= self._review_at % ROUND_STEPS
        self.progress = self.stepper.wrapped(self.progress)
        self.tuner.least_skin *= 0.8
        self._jumps = Jumps()
        self.maker.locate_atoms(self.progress.snapshot, self.box)
        self._replan(at_review=True)
        self.tuner.forget()
        self._follow_box()

    def _follow_box(self) -> None:
        # Stacked replicas borrow a force field, which its own loop keeps in step.
        if self._replicas is None and self._field.follow_box(self.box):
            self.stepper.recompile()

    def _too_narrow(self) -> SimulationError:
        step, width = self.progress.step, least_width(self.box)
        return SimulationError(
            f"at step {step} the box has shrunk or sheared to a width of {width:.3f} nm, under "
            "twice the cutoff: add solvent, or shorten the cutoff",
            step,
        )

    def _instability(self, end: Progress) -> SimulationError:
        if self._replicas is None:
            return instability(self.progress.snapshot, end.snapshot, self.progress.step)
        return SimulationError(f"step {end.step} failed in a replica", self.progress.step)

    def _replan(self, at_review: bool = False) -> None:
        if self.maker.is_idle:
            return
        before, widest = self.plan, self.maker.widest_skin(self.box)
        entries, pairs = (
            n * (self._replicas or 1) for n in (self._needed, self.maker.padded_pairs)
        )
        costs = self._costs = self._costs or costs_of_device(self._field.kernels)
        if self._in_cycles:
            interval = min((move.every for move in self.stepper.moves), default=0)
            is_settled = self.progress.step - self._started >= SETTLED
            limits = Limits(self.pace.cycles, interval, costs.worth_recording * is_settled)
            self.plan = self.tuner.plan(before, entries, pairs, widest, costs.in_cycles(), limits)
            if is_settled and at_review and self.plan.is_close_to(before):
                self.plan = before  # which is recorded
        else:
            plan = self.tuner.plan(before, entries, pairs, widest, costs)
            self.plan = plan._replace(outer_life=self.pace.in_whole_chunks(plan.outer_life))
        self._needed = int(self._needed * self.tuner.growth(before, self.plan))
        self.maker.prepare(self.box, self.plan.outer_skin, self._needed)
        self.progress = self.progress.unlisted()
