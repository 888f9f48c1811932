"""Queues chunks of steps, with the lists and moves that they need, and never waits."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import mlx.core as mx

from .. import _simt
from ..dynamics.integrators import Step
from ..dynamics.lazy_state import Dynamics, LazyState, StepRecord
from ..dynamics.moves.interface import Move
from ..dynamics.snapshot import Snapshot
from ..dynamics.state import State
from ..forces.interface import Lists
from ..forces.parameters import Values
from .jumps import Rebuilt
from .lists import ListMaker, Origin
from .tuner import Plan

DRAWN = 16  # random numbers from the host, for each trial of a move
DRAWN_AT_ONCE = 4  # trials for each upload
# Each move's draws of random numbers on the device start this far after the last one's.
PURPOSES = 1 << 16
FEWEST_REPLAYED = 3  # steps: on a GPU a replay has launches of its own
NEVER = 2**63  # a step, or a number of them

SkinUsed = list[dict[str, mx.array]]  # for each step, by stop


class Progress(NamedTuple):
    """Everything between two steps.

    `lists` may be dropped to save memory, as they can be made again from `built` and `pruned`.
    Without `built`, the next step starts with new lists. An age is the steps that a list has
    served.
    """

    step: int
    snapshot: Snapshot
    lists: Lists | None = None
    built: Origin | None = None
    pruned: Origin | None = None
    outer_age: int = 0
    inner_age: int = 0

    def unlisted(self) -> "Progress":
        return self._replace(lists=None, built=None, pruned=None)


class Use(NamedTuple):
    """An evaluation of the forces: its step, the lists' ages, and its stop within the step."""

    step: int
    outer_age: int
    inner_age: int
    stop: str


@dataclass
class Record:
    """What has to be checked of the steps queued so far."""

    uses: list[Use] = field(default_factory=list)
    skin_used: list[mx.array] = field(default_factory=list)  # for each use
    needed_words: mx.array | None = None  # of the last schedule that a step started with
    overflows: dict[str, mx.array] = field(default_factory=dict)  # and of its padded lists
    within_steps: list[Rebuilt] = field(default_factory=list)
    rebuilds: int = 0
    prunes: int = 0
    may_end_lists_early: bool = False  # so that steps get other lists if they are run again

    def add_uses(self, step: int, skin_used: SkinUsed, outer_age: int, inner_age: int) -> None:
        """Those of an `Outcome` that starts at this step, with lists of these ages."""
        for k, by_stop in enumerate(skin_used):
            self.skin_used += by_stop.values()
            self.uses += [Use(step + k, outer_age + k, inner_age + k, at) for at in by_stop]


class Outcome(NamedTuple):
    """Of a move, or a chunk of steps. As it comes from compiled code, it holds only arrays."""

    snapshot: Snapshot
    lists: list[Lists]  # the new ones, if they have changed
    skin_used: SkinUsed
    rebuilt: list[Rebuilt]  # the lists that were made within a step

    def lists_after(self, before: Lists) -> Lists:
        return self.lists[0] if self.lists else before


class Stepper:
    """There is a seed for each replica that the list maker's transform stacks, or else one."""

    def __init__(
        self, dynamics: Dynamics, maker: ListMaker, step: Step, moves: Sequence[Move] = ()
    ) -> None:
        self.dynamics, self.maker, self.transform, self.step = (
            dynamics,
            maker,
            maker.transform,
            step,
        )
        # For lists within a step, which is already compiled and stacked as a whole.
        self.maker_within = maker.another(self.transform._replace(lazy=False, replicas=None))
        self.settings = mx.array([])
        # If set, it gives the arrays of some parameters for each step.
        self.parameters_at: Callable[[int], Values] | None = None
        self._moves = tuple(moves)
        self._seeds: tuple[int, ...] = (0,)
        self._drawn: dict[tuple[int, int], mx.array] = {}
        self._compiled_steps: Callable[..., Callable[..., Any]]
        self.recompile()

    @property
    def moves(self) -> tuple[Move, ...]:
        return self._moves

    @moves.setter
    def moves(self, moves: Sequence[Move]) -> None:
        self._moves, self._drawn = tuple(moves), {}
        self._compiled_move = functools.cache(self._compile)

    def switch_to(self, step: Step) -> None:
        """What was compiled for the present step function is kept for its return."""
        if step is not self.step:
            self._set_aside[self.step] = self._compiled_steps
            self.step = step
            self._compiled_steps = self._set_aside.pop(step, functools.cache(self._compile))

    def reseed(self, seeds: Sequence[int]) -> None:
        self._seeds, self._drawn = tuple(seeds), {}

    def recompile(self) -> None:
        """Call this when a force has changed other than through its parameters."""
        self.compilation = object()  # a new one each time, for those who compile the same forces
        self._compiled_steps = functools.cache(self._compile)
        self._set_aside: dict[Step, Any] = {}
        self._compiled_move = functools.cache(self._compile)

    def restored(self, progress: Progress, plan: Plan) -> Progress:
        """With the lists that it has dropped, and the forces that it knew from them."""
        if progress.lists is not None or progress.built is None:
            return progress
        known = progress.snapshot

        def evaluated(snapshot: Snapshot, lists: Lists, settings: mx.array) -> Snapshot:
            state = LazyState(self.dynamics, snapshot.forgetting(), lists, StepRecord(settings))
            if known.energies:
                state.energies(tuple(known.energies))
            state.forces(tuple(known.forces))
            return state.snapshot

        snapshot, lists = self.maker.remake(known, progress.built, progress.pruned, plan.inner_skin)
        if known.forces:
            snapshot = self.transform.each(evaluated)(snapshot, lists, self.settings)
        return progress._replace(snapshot=snapshot, lists=lists)

    def wrapped(self, progress: Progress) -> Progress:
        """With every molecule back in the box. That takes new lists."""
        snapshot = self.transform.each(self.dynamics.molecules.wrapped)(progress.snapshot)
        mx.eval(snapshot)
        return progress._replace(snapshot=snapshot).unlisted()

    def queue(
        self,
        progress: Progress,
        plan: Plan,
        most: int,
        record: Record,
        rebuild_at: tuple[str, ...] = (),
    ) -> Progress:
        """Up to `most` steps: as many as go by before anything else has to be done.

        The stops in `rebuild_at` get new lists of their own.
        """
        step, snapshot, lists, built, pruned, outer_age, inner_age = progress
        if lists is None or outer_age >= plan.outer_life:
            snapshot, lists = self.maker.build(snapshot)
            built, pruned, outer_age, inner_age = Origin.of(snapshot), None, 0, plan.inner_life
            record.rebuilds += 1
        count = min(most, plan.outer_life - outer_age)
        if plan.inner_life:
            if inner_age >= plan.inner_life:
                lists = self.maker.prune(snapshot, lists, plan.inner_skin)
                pruned, inner_age = Origin.of(snapshot), 0
                record.prunes += 1
            count = min(count, plan.inner_life - inner_age)
        record.needed_words, record.overflows = lists.needed_words, lists.overflows
        count = min(count, self.steps_to_next_move(step))
        snapshot = self.with_parameters_of(step, snapshot)

        def take(outcome: Outcome) -> tuple[Snapshot, Lists]:
            record.add_uses(step, outcome.skin_used, outer_age, inner_age)
            record.within_steps += outcome.rebuilt
            assert lists is not None
            return outcome.snapshot, outcome.lists_after(lists)

        for index in self.moves_at(step):
            snapshot, lists = take(self.make_move(index, step, snapshot, lists, rebuild_at))
        function = self._compiled_steps(self.steps, count, rebuild_at, True)
        later = self.later_parameters(step, count)
        snapshot, lists = take(function(snapshot, lists, self.settings, later))
        ages = outer_age + count, inner_age + count
        progress = Progress(step + count, snapshot, lists, built, pruned, *ages)
        return progress.unlisted() if rebuild_at else progress

    def moves_at(self, step: int) -> list[int]:
        """The numbers of the moves that come before this step."""
        return [index for index, move in enumerate(self._moves) if step % move.every == 0]

    def steps_to_next_move(self, step: int) -> int:
        return min((move.every - step % move.every for move in self._moves), default=NEVER)

    def make_move(
        self,
        index: int,
        step: int,
        snapshot: Snapshot,
        lists: Lists,
        rebuild_at: tuple[str, ...] = (),
    ) -> Outcome:
        function = self._compiled_move(self.move, index, rebuild_at, self._moves[index].compiled)
        outcome: Outcome = function(snapshot, lists, self.settings, self.drawn_for(index, step))
        return outcome

    def with_parameters_of(self, step: int, snapshot: Snapshot) -> Snapshot:
        return (
            snapshot.with_parameters(self.parameters_at(step)) if self.parameters_at else snapshot
        )

    def later_parameters(self, step: int, count: int) -> list[Values]:
        """For all but the first of `count` steps, if parameters vary."""
        return [self.parameters_at(step + k) for k in range(1, count)] if self.parameters_at else []

    def _compile(
        self, function: Callable[..., Outcome], which: int, rebuild_at: tuple[str, ...], lazy: bool
    ) -> Callable[..., Any]:
        fewest = 1 if _simt.backend() == "host" else FEWEST_REPLAYED
        replayed = function == self.steps and which >= fewest and not rebuild_at
        transform = self.transform._replace(lazy=lazy and self.transform.lazy)
        return transform.compiled(function, which, rebuild_at, replayed=replayed)

    def steps(
        self,
        count: int,
        rebuild_at: tuple[str, ...],
        snapshot: Snapshot,
        lists: Lists,
        settings: mx.array,
        later: list[Values],
    ) -> Outcome:
        """For one replica. Parameters take the `later` values after each step."""
        outcome, first_lists = Outcome(snapshot, [], [], []), lists
        for left in reversed(range(count)):
            before = snapshot.variables
            record = StepRecord(settings, "", rebuild_at, self._rebuilder(outcome))
            end = _applied(
                "an integrator's step", self.step, self.dynamics, snapshot, lists, record
            )
            snapshot, lists = end.settled(ends_step=True), end.lists
            # So that every step has the same kernels to compile. A recording may have more to come.
            goes_on = left or _simt.is_recording()
            variables = {
                name: _simt.kept_apart(new) if goes_on and new is not before.get(name) else new
                for name, new in snapshot.variables.items()
            }
            snapshot = snapshot._replace(variables=variables)
            if later and left:
                snapshot = snapshot.with_parameters(later[-left])
            outcome.skin_used.append(record.skin_used)
        return outcome._replace(snapshot=snapshot, lists=[] if lists is first_lists else [lists])

    def move(
        self,
        index: int,
        rebuild_at: tuple[str, ...],
        snapshot: Snapshot,
        lists: Lists,
        settings: mx.array,
        drawn: list[mx.array],
    ) -> Outcome:
        """For one replica."""
        move, outcome = self._moves[index], Outcome(snapshot, [], [], [])
        record = StepRecord(settings, f"{move.name} ", rebuild_at, self._rebuilder(outcome))
        record.drawn, record.purposes = drawn[0] if drawn else None, PURPOSES * (index + 1)
        end = _applied("a move", move.apply, self.dynamics, snapshot, lists, record)
        changed = [] if end.lists is lists else [end.lists]
        return Outcome(end.settled(), changed, [record.skin_used], outcome.rebuilt)

    def _rebuilder(self, outcome: Outcome) -> Callable[[Snapshot], tuple[Snapshot, Lists]]:
        def rebuild(snapshot: Snapshot) -> tuple[Snapshot, Lists]:
            snapshot, lists = self.maker_within.build(snapshot)
            words = [] if lists.needed_words is None else [lists.needed_words]
            if words or lists.padded:
                outcome.rebuilt.append(Rebuilt(words, lists.overflows, snapshot.box))
            return snapshot, lists

        return rebuild

    def drawn_for(self, index: int, step: int) -> list[mx.array]:
        """The move's numbers for this step, if it has any. Several trials' go up at once."""
        move = self._moves[index]
        if type(move).draw is Move.draw:
            return []
        if (index, step) not in self._drawn:
            steps = [step + k * move.every for k in range(DRAWN_AT_ONCE)]
            each = []
            for seed in self._seeds:
                numbers = [move.draw(seed, n) for n in steps]
                padded = [[*own, *[0] * (DRAWN - len(own))] for own in numbers]
                each.append(_simt.to_device(padded, wait=False))
            trials = each[0] if self.transform.replicas is None else mx.stack(each, axis=1)
            self._drawn = {key: a for key, a in self._drawn.items() if key[0] != index}
            self._drawn |= {(index, n): trials[k, ...] for k, n in enumerate(steps)}
        return [self._drawn[index, step]]


def _applied(
    what: str,
    function: Step,
    dynamics: Dynamics,
    snapshot: Snapshot,
    lists: Lists,
    record: StepRecord,
) -> LazyState:
    state = function(State(LazyState(dynamics, snapshot, lists, record)))
    if not isinstance(state, State):
        raise TypeError(f"{what} must return the state, not {type(state)}")
    return state.lazy
