"""A cycle is the making of lists, and all the steps that use them. Cycles are replayed whole.

The lists then never leave the graph's memory, and the host pays a few launches for all its steps.
"""

import functools
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import mlx.core as mx

from .. import _simt
from ..dynamics.integrators import Step
from ..dynamics.snapshot import Snapshot
from ..forces.parameters import Values
from .stepper import Progress, Record, SkinUsed, Stepper
from .tuner import Plan

# A cycle ends at each move. With fewer steps between moves, its lists would serve too few.
LEAST_BETWEEN_MOVES = 10
# A recording takes as long as dozens of replays. So a span is recorded once it has been wanted so
# often. Until then a shorter one may stand in, of at least so many steps.
WANTED_TO_RECORD, FIRST_LENGTH = 3, 4
# The same for a span that ends at a stop, if single cycles can do its steps at little more cost.
WANTED_TO_JOIN = 24


class Kind(NamedTuple):
    """What a graph runs."""

    step: Step
    moves: tuple[int, ...] = ()  # the numbers of those that come before its first step


class Span(NamedTuple):
    """The steps of a graph, and its lists."""

    length: int
    life: int  # of each outer list but the last, which may serve fewer steps
    inner_skin: float = 0.0  # as in a `Plan`
    inner_life: int = 0

    def runs(self) -> list[tuple[int, int]]:
        """The first step and the length of each run of steps that have the same lists."""
        each = self.inner_life or self.life
        starts = [k for k in range(self.length) if k % self.life % each == 0]
        return [(a, b - a) for a, b in zip(starts, [*starts[1:], self.length], strict=True)]


class Cycles:
    def __init__(self, stepper: Stepper) -> None:
        self._stepper = stepper
        self._made_for: tuple[object, object, object] = None, None, None
        self._replays: dict[tuple[Kind, Span], Callable[..., Any]] = {}
        self._wanted: Counter[tuple[Kind, Span]] = Counter()
        self._refused: set[Kind] = set()  # as they cannot be recorded

    @property
    def may_replay(self) -> bool:
        """False once the steps have been found to hold what only MLX can run."""
        stepper = self._stepper
        self._forget_stale()
        return (
            stepper.transform.lazy
            and stepper.maker.has_only_schedules
            and all(move.every >= LEAST_BETWEEN_MOVES for move in stepper.moves)
            and Kind(stepper.step) not in self._refused
            and _simt.can_replay()
        )

    def queue(
        self, progress: Progress, life: int, most: int, left: int, record: Record
    ) -> Progress | None:
        """The moves that are due, and up to `most` steps of the `left`, if they are a graph.

        It starts with new lists, however young the present ones are.
        """
        stepper, step = self._stepper, progress.step
        if not self.may_replay:
            return None
        before, kind = stepper.moves_at(step), Kind(stepper.step)
        while before and stepper.moves[before[-1]].in_kernels:
            if (larger := Kind(stepper.step, (before[-1], *kind.moves))) in self._refused:
                break
            before, kind = before[:-1], larger
        span = self._span(kind, min(life, most), most, min(left, stepper.steps_to_next_move(step)))

        snapshot, skins_used = stepper.with_parameters_of(step, progress.snapshot), []
        if before:
            snapshot, lists = stepper.maker.build(snapshot)  # lazy, and few moves need lists
            for index in before:
                outcome = stepper.make_move(index, step, snapshot, lists)
                snapshot, lists = outcome.snapshot, outcome.lists_after(lists)
                skins_used += outcome.skin_used
        end = self._replay(kind, span, Progress(step, snapshot), skins_used, record, computes=True)
        if end is None:
            return self.queue(progress, life, most, left, record)
        if any(skins_used):  # had their list overflowed, the next would be of NaN
            record.needed_words = lists.needed_words
        record.may_end_lists_early = True
        return end

    def queue_exactly(
        self, progress: Progress, plan: Plan, most: int, record: Record
    ) -> Progress | None:
        """One cycle of the plan, if it is due and takes up to `most` steps, among which is no move.

        The result is that of `Stepper.queue`, bit for bit.
        """
        stepper, step, life = self._stepper, progress.step, plan.outer_life
        kind, span = Kind(stepper.step), Span(life, life, plan.inner_skin, plan.inner_life)
        is_due = progress.lists is None or progress.outer_age >= life
        fits = life <= min(most, stepper.steps_to_next_move(step)) and not stepper.moves_at(step)
        if not (is_due and fits and self.may_replay):
            return None
        if not self._is_worth_recording(kind, span, WANTED_TO_RECORD):
            return None
        start = Progress(step, stepper.with_parameters_of(step, progress.snapshot))
        return self._replay(kind, span, start, [], record, computes=False)

    def _forget_stale(self) -> None:
        stepper, (compilation, searches, moves) = self._stepper, self._made_for
        self._made_for = stepper.compilation, stepper.maker.searches, stepper.moves
        if compilation is not stepper.compilation:
            self._refused = set()
        if compilation is not stepper.compilation or searches is not stepper.maker.searches:
            self._replays, self._wanted = {}, Counter()
        if moves is not stepper.moves:
            self._replays = {key: each for key, each in self._replays.items() if not key[0].moves}
            self._refused = {kind for kind in self._refused if not kind.moves}

    def _span(self, kind: Kind, life: int, most: int, left: int) -> Span:
        """The longest that is worth recording. Few lengths are, wherever a run stops."""
        if life < left <= most and self._is_worth_recording(kind, Span(left, life), WANTED_TO_JOIN):
            return Span(left, life)
        whole = most // life * life
        span = Span(whole, life) if whole <= left else Span(min(life, left), min(life, left))
        if self._is_worth_recording(kind, span, WANTED_TO_RECORD):
            return span
        first = min(span.life, FIRST_LENGTH)
        known = [Span(first, first), *(each for other, each in self._replays if other == kind)]
        return max(each for each in known if each.length <= left and each.life <= life)

    def _is_worth_recording(self, kind: Kind, span: Span, wanted: int) -> bool:
        self._wanted[kind, span] += 1
        return (kind, span) in self._replays or self._wanted[kind, span] >= wanted

    def _replay(
        self,
        kind: Kind,
        span: Span,
        start: Progress,
        of_moves: SkinUsed,
        record: Record,
        computes: bool,
    ) -> Progress | None:
        """`of_moves` is the skin used by each move that was made before the graph."""
        stepper, step = self._stepper, start.step
        if (kind, span) not in self._replays:
            function = stepper.transform.each(functools.partial(self._cycles, kind.moves, span))
            self._replays[kind, span] = _simt.replayed_or_none(function, computes=computes)
        drawn = [stepper.drawn_for(index, step) for index in kind.moves]
        later = stepper.later_parameters(step, span.length)
        found = self._replays[kind, span](start.snapshot.unlisted(), stepper.settings, drawn, later)
        if found is None:
            self._refused.add(kind)
            return None
        snapshot, record.needed_words, of_moves_within, of_runs = found
        for skin_used in of_moves + of_moves_within:
            record.add_uses(step, [skin_used], 0, 0)
        for (first, _), skin_used in zip(span.runs(), of_runs, strict=True):
            record.add_uses(step + first, skin_used, first % span.life, 0)
        record.rebuilds += -(-span.length // span.life)
        record.prunes += len(of_runs) * bool(span.inner_life)
        return Progress(step + span.length, snapshot)

    def _cycles(
        self,
        moves: tuple[int, ...],
        span: Span,
        snapshot: Snapshot,
        settings: mx.array,
        drawn: list[list[mx.array]],
        later: list[Values],
    ) -> tuple[Snapshot, mx.array | None, SkinUsed, list[SkinUsed]]:
        """The end, the words that the first schedule needs, and the skin used by moves and runs."""
        stepper, of_runs = self._stepper, []
        snapshot, lists = stepper.maker.build_for_one(snapshot)
        needed_words, of_moves = lists.needed_words, []
        for index, numbers in zip(moves, drawn, strict=True):
            outcome = stepper.move(index, (), snapshot, lists, settings, numbers)
            snapshot, lists = outcome.snapshot, outcome.lists_after(lists)
            of_moves += outcome.skin_used
        for first, count in span.runs():
            if first and first % span.life == 0:
                snapshot, lists = stepper.maker.build_for_one(snapshot)
            if span.inner_life:
                lists = stepper.maker.prune(snapshot, lists, span.inner_skin)
            if first and later:
                snapshot = snapshot.with_parameters(later[first - 1])
            outcome = stepper.steps(
                count, (), snapshot, lists, settings, later[first:][: count - 1]
            )
            snapshot, lists = outcome.snapshot, outcome.lists_after(lists)
            of_runs.append(outcome.skin_used)
        return snapshot.unlisted(), needed_words, of_moves, of_runs
