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


class Outcome(NamedTuple):
    """Of a move, or a chunk of steps. As it comes from compiled code, it holds only arrays."""

    snapshot: Snapshot
    lists: list[Lists]  # the new ones, if they have changed
    skin_used: list[dict[str, mx.array]]  # for each step, by stop
    rebuilt: list[Rebuilt]  # the lists that were made within a step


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
        if parameters_at := self.parameters_at:
            snapshot = _with_parameters(snapshot, parameters_at(step))

        def take(outcome: Outcome) -> tuple[Snapshot, Lists]:
            for k, by_stop in enumerate(outcome.skin_used):
                record.skin_used += by_stop.values()
                record.uses += [Use(step + k, outer_age + k, inner_age + k, at) for at in by_stop]
            record.within_steps += outcome.rebuilt
            assert lists is not None
            return outcome.snapshot, outcome.lists[0] if outcome.lists else lists

        for index, move in enumerate(self._moves):
            count = min(count, move.every - step % move.every)
            if step % move.every == 0:
                function = self._compiled_move(self._move, index, rebuild_at, move.compiled)
                snapshot, lists = take(
                    function(snapshot, lists, self.settings, self._draw(index, step))
                )
        function = self._compiled_steps(self._steps, count, rebuild_at, True)
        later = [parameters_at(step + k) for k in range(1, count)] if parameters_at else []
        snapshot, lists = take(function(snapshot, lists, self.settings, later))
        ages = outer_age + count, inner_age + count
        progress = Progress(step + count, snapshot, lists, built, pruned, *ages)
        return progress.unlisted() if rebuild_at else progress

    def _compile(
        self, function: Callable[..., Outcome], which: int, rebuild_at: tuple[str, ...], lazy: bool
    ) -> Callable[..., Any]:
        fewest = 1 if _simt.backend() == "host" else FEWEST_REPLAYED
        replayed = function == self._steps and which >= fewest and not rebuild_at
        transform = self.transform._replace(lazy=lazy and self.transform.lazy)
        return transform.compiled(function, which, rebuild_at, replayed=replayed)

    def _steps(
        self,
        count: int,
        rebuild_at: tuple[str, ...],
        snapshot: Snapshot,
        lists: Lists,
        settings: mx.array,
        later: list[Values],
    ) -> Outcome:
        outcome, first_lists = Outcome(snapshot, [], [], []), lists
        for left in reversed(range(count)):
            before = snapshot.variables
            record = StepRecord(settings, "", rebuild_at, self._rebuilder(outcome))
            end = _applied(
                "an integrator's step", self.step, self.dynamics, snapshot, lists, record
            )
            snapshot, lists = end.settled(ends_step=True), end.lists
            # MLX fuses nothing across this, so every step has the same kernels to compile.
            variables = {
                name: mx.contiguous(value) if left and value is not before.get(name) else value
                for name, value in snapshot.variables.items()
            }
            snapshot = snapshot._replace(variables=variables)
            if later and left:
                snapshot = _with_parameters(snapshot, later[-left])
            outcome.skin_used.append(record.skin_used)
        return outcome._replace(snapshot=snapshot, lists=[] if lists is first_lists else [lists])

    def _move(
        self,
        index: int,
        rebuild_at: tuple[str, ...],
        snapshot: Snapshot,
        lists: Lists,
        settings: mx.array,
        drawn: list[mx.array],
    ) -> Outcome:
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

    def _draw(self, index: int, step: int) -> list[mx.array]:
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


def _with_parameters(snapshot: Snapshot, values: Values) -> Snapshot:
    return snapshot.forgetting()._replace(parameters=snapshot.parameters | values)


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
