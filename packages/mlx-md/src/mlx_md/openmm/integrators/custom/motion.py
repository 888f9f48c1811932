"""Turns the values that a program gives to x and v into our parts.

Kicks, drifts and the Ornstein-Uhlenbeck step are recognised by their terms, and so become one
kernel. Any other value is computed by MLX, and handed to the state.

Our constraint corrects the velocities with the positions, by its shift over the time drifted.
So that shift is known from the velocities before and after, with all their digits. With it in its
place, "v + (x - x1)/dt" and "(x - x0)/dt" turn out to be the state's velocities as they are.
"""

import functools
from collections.abc import Collection, Mapping
from typing import NamedTuple

import mlx.core as mx

from ....dynamics import parts
from ....dynamics.state import State
from ....expressions import Node
from ....expressions.graph import ZERO
from ..standard import Groups, forces_of, kicked
from .program import Assignment, refusal
from .symbols import Symbols, Terms, Trait
from .tasks import Tasks


class MustNotFuse(Exception):
    """The translation has to start again, with these statements left to MLX."""

    def __init__(self, statements: Collection[Assignment]) -> None:
        self.statements = statements


class Bath(NamedTuple):
    """The step v = kept * v + spread * gaussian, whose factors the host knows."""

    kept: Node
    spread: Node


class Point(NamedTuple):
    """A state, and the values of the program that it holds."""

    state: Node
    place: Node  # the first state that had these positions and parameters
    x: Node
    v: Node
    parameters: Mapping[str, Node]
    drifts: tuple[Assignment, ...] = ()  # that are not yet constrained
    drifted: float = 0.0  # their sum, in steps
    x_before: Node | None = None  # before them


class Motion:
    """Keeps a state abreast of `values`, the program's variables.

    Args:
        symbols: Those of the step.
        tasks: To which it adds.
        values: With "dt", "m" and the parameters. It adds "x" and "v".
        written: The parameters that the program assigns to.
        constrained: Whether the system has constraints.
    """

    point: Point

    def __init__(
        self,
        symbols: Symbols,
        tasks: Tasks,
        values: dict[str, Node],
        written: Collection[str],
        constrained: bool,
    ) -> None:
        self._symbols, self._tasks, self.values = symbols, tasks, values
        self._dt, self._m, self._constrained = values["dt"], values["m"], constrained
        self.bath: Bath | None = None
        self.thermalizing: list[Assignment] = []
        self.unconstrained: set[Node] = set()  # values of x that a constraint has replaced
        self._visited: dict[Node, Point] = {}  # by x
        self._holders: dict[Node, Point] = {}  # by v
        self._forces: dict[Node, tuple[Node, Groups]] = {}  # with their places
        self._kinetic: dict[Node, Node] = {}  # by v
        parameters = {name: values[name] for name in written}
        self._arrive(Point(tasks.start, tasks.start, self._dt, self._dt, parameters), tasks.start)
        values["v"] = self.point.v

    # What the program does

    def assign_positions(self, statement: Assignment, value: Node, may_fuse: bool) -> None:
        point, symbols = self.point, self._symbols
        drift, terms = symbols.product({self._dt: 1, point.v: 1}), symbols.terms(value - point.x)
        if may_fuse and terms.keys() == {drift}:
            self.point = point._replace(
                state=self._tasks.add(
                    functools.partial(parts.drift, fraction=terms[drift]), point.state
                ),
                x=(value := point.x + symbols.joined(terms)),
                drifts=(*point.drifts, statement),
                drifted=point.drifted + terms[drift],
                x_before=point.x_before or point.x,
            )
        self.values["x"] = value

    def assign_velocities(self, statement: Assignment, value: Node, noise: Node | None) -> None:
        """`noise` is the statement's own draw, if `thermalize` may stand for it."""
        self.values["v"] = value
        kicks, kept, spread, others = self._sorted(self._symbols.terms(value), noise)
        bath = Bath(*map(self._symbols.joined, (kept, spread)))
        if others or not (self.bath in (None, bath) if spread else kept == {(): 1.0}):
            self.hand_over_velocities()
            return
        state = self.point.state
        if spread:
            self.bath, state = bath, self._tasks.add(parts.thermalize, state)
            self.thermalizing.append(statement)
        for groups, fraction in kicks:
            kick = functools.partial(kicked, groups=groups, fraction=fraction)
            state = self._tasks.add(kick, state)
        if state is not self.point.state:
            self._with_new_velocities(state)
        self.values["v"] = self.point.v

    def constrain_velocities(self) -> None:
        if self._constrained:
            self.hand_over_positions("constrains the velocities")
            self.hand_over_velocities()
            self._with_new_velocities(self._tasks.add(parts.constrain_velocities, self.point.state))
            self.values["v"] = self.point.v

    def hand_over_positions(self, purpose: str | None) -> None:
        """Bring the state to the program's x. Without a purpose, the program constrains it."""
        point, x, symbols = self.point, self.values["x"], self._symbols
        if x is point.x and not point.drifts:
            return
        # Positions that are only mixed with others still meet the constraints. A step does not.
        shift = symbols.cancelled(x - point.x)
        is_step = Trait.MOTION in symbols.traits(x) or not (
            symbols.is_large(shift) or Trait.MOTION in symbols.traits(shift)
        )
        moved_freely = is_step and self._constrained and Trait.EACH in symbols.traits(shift)
        moved_freely |= bool(point.drifts) and self._constrained
        if x in self._visited:
            self.point = self._visited[x]
        elif moved_freely and purpose:
            raise refusal(
                [
                    f"if it {purpose} between a change of x and addConstrainPositions, in a system "
                    "with constraints"
                ]
            )
        elif point.drifts and (x is not point.x or abs(point.drifted) < 1e-6):
            raise MustNotFuse(point.drifts)
        elif point.drifts:
            assert point.x_before is not None
            state = self._tasks.add(parts.constrain_positions, point.state)
            self._arrive(point, state, new_velocities=self._constrained)
            correction = point.drifted * self._dt * (self.point.v - point.v)
            self._relate(point.x_before, x, correction)
        elif moved_freely:
            self._arrive(point, self._tasks.add(_drifted, point.state, shift / self._dt))
            symbols.relate(point.x, self.point.x - self._dt * self.point.v)
            self.unconstrained.add(x)
        else:
            # A mixture of positions is subtracted as it is, which needs none of the steps between.
            shift = shift if is_step else x - point.x
            self._arrive(point, self._tasks.add(_displaced, point.state, shift), False)
            if is_step:
                self._relate(point.x, x, ZERO)

    def hand_over_velocities(self) -> None:
        if (v := self.values["v"]) is not self.point.v:
            if self.point.drifts and self._constrained:
                raise MustNotFuse(self.point.drifts)
            self._with_new_velocities(self._tasks.add(State.with_velocities, self.point.state, v))
            self.values["v"] = self.point.v

    def place(self, purpose: str) -> Node:
        """The first state with the program's positions and parameters."""
        self.hand_over_positions(purpose)
        point = self.point
        if changed := {
            n: self.values[n] for n, p in point.parameters.items() if self.values[n] is not p
        }:
            change = functools.partial(_with_parameters, tuple(changed))
            state = self._tasks.add(change, point.state, *changed.values())
            parameters = {**point.parameters, **changed}
            self.point = point._replace(state=state, place=state, parameters=parameters)
        return self.point.place

    def settled(self, purpose: str) -> Node:
        """The state with all that the program has done."""
        self.place(purpose)
        self.hand_over_velocities()
        return self.point.state

    def choose(self, condition: Node, accepted: Node, rejected: Node) -> None:
        """Go on from one of two settled states. `values` must have their merged parameters."""
        parameters = {name: self.values[name] for name in self.point.parameters}
        state = self._tasks.add(parts.choose, condition, accepted, rejected)
        self._arrive(self.point._replace(parameters=parameters), state)
        self.values["v"] = self.point.v

    # What it reads

    def force(self, groups: Groups) -> Node:
        key = self.place("reads a force"), groups
        if not (known := [symbol for symbol, its in self._forces.items() if its == key]):
            read = functools.partial(forces_of, groups=groups)
            known = [self._tasks.add(read, self.point.state, traits=Trait.EACH | Trait.MOTION)]
            self._forces[known[0]] = key
        return known[0]

    def kinetic_sum(self, value: Node) -> Node | None:
        """The sum of `value`, if that is a multiple of a state's kinetic energy."""
        terms, v = self._symbols.terms(value), self.point.v
        product = self._symbols.product({self._m: 1, v: 2})
        if terms.keys() != {product}:
            return None
        if v not in self._kinetic:
            point = self._holders[v]
            spoilt_by = point.drifts if self._constrained else ()
            self._kinetic[v] = self._tasks.add(
                State.kinetic_energy, point.state, spoilt_by=spoilt_by
            )
        return 2 * terms[product] * self._kinetic[v]

    # Internals

    def _sorted(
        self, terms: Terms, noise: Node | None
    ) -> tuple[list[tuple[Groups, float]], Terms, Terms, Terms]:
        """The kicks, the factors of the state's v and of the noise, and all other terms."""
        symbols, point = self._symbols, self.point
        kicks, (kept, spread, others) = [], (Terms(), Terms(), Terms())
        for product, coefficient in terms.items():
            factors = symbols.factors(product)
            unknown = [f for f in factors if Trait.DEVICE in symbols.traits(f)]
            main = unknown[0] if len(unknown) == 1 and factors.pop(unknown[0]) == 1 else None
            place, groups = self._forces.get(main, (None, ())) if main else (None, ())
            if place is point.place and not point.drifts and factors == {self._dt: 1, self._m: -1}:
                kicks.append((groups, coefficient))
            elif main is point.v and not any(map(symbols.traits, factors)):
                kept[symbols.product(factors)] = coefficient
            elif main and main is noise:
                spread[symbols.product(factors)] = coefficient
            else:
                others[product] = coefficient
        return kicks, kept, spread, others

    def _with_new_velocities(self, state: Node) -> None:
        spoilt_by = self.point.drifts if self._constrained else ()
        traits = Trait.EACH | Trait.MOTION
        v = self._tasks.add(lambda s: s.velocities, state, traits=traits, spoilt_by=spoilt_by)
        self.point = self._holders[v] = self.point._replace(state=state, v=v)

    def _arrive(self, before: Point, state: Node, new_velocities: bool = True) -> None:
        x = self._tasks.add(lambda s: s.positions, state, traits=Trait.EACH | Trait.LARGE)
        self.point = Point(state, state, x, before.v, before.parameters)
        if new_velocities:
            self._with_new_velocities(state)
        self._visited[x], self.values["x"] = self.point, x

    def _relate(self, before: Node, unconstrained: Node, correction: Node) -> None:
        """The state's x is `unconstrained` plus `correction`."""
        moved = self._symbols.cancelled(unconstrained - before) + correction
        if not self._symbols.is_large(moved):
            self._symbols.relate(before, self.point.x - moved)
        if self._constrained:
            self.unconstrained.add(unconstrained)
        else:
            self.values |= {n: self.point.x for n, x in self.values.items() if x is unconstrained}


def _drifted(state: State, velocities: mx.array) -> State:
    return parts.constrain_positions(parts.drift(state.with_velocities(velocities)))


def _displaced(state: State, shift: mx.array) -> State:
    """As `with_positions`, which would round the sum to float32."""
    shift = mx.broadcast_to(mx.where(state.masses > 0, shift, 0), (len(state.masses), 3))
    return State(state.lazy.displaced(shift))


def _with_parameters(names: tuple[str, ...], state: State, *values: mx.array) -> State:
    """A parameter that no force reads is not in the state."""
    each = zip(names, values, strict=True)
    return state.with_parameters(**{n: value for n, value in each if n in state.parameters})
