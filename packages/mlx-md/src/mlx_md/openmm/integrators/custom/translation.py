"""Follows a program through one step, with a symbol for each value that it starts from."""

import functools
import math
from collections.abc import Callable, Collection
from typing import NamedTuple

import mlx.core as mx

from ....dynamics.state import State
from ....expressions import Node, apply, ordered, variables_of
from ....expressions.graph import ONE, ZERO
from ..standard import Groups
from .motion import Motion
from .program import AXES, ENERGIES, FORCES, Assignment, Block, Program, Statement, refusal
from .symbols import Symbols, Trait, with_arguments
from .tasks import Tasks

MOST_STATEMENTS = 100_000  # in a step, with its while blocks written out
UNFINISHED = (
    "was unfinished"  # a variable: whether a while block has needed more rounds than it had
)


class Choices(NamedTuple):
    """What a translation depends on, beside the program and its conditions."""

    groups: Callable[[str], Groups]  # for each ending of "f" or "energy"
    differentiated: Callable[[str], set[str]]  # the groups that count in `deriv` by a parameter
    constrained: bool  # whether the system has constraints
    unfused: Collection[Assignment]
    rounds: int  # of a while block whose condition only the device knows


class Translation:
    """A block whose condition the host knows is entered or left out, as `holds` says.

    Any other is always computed, and the device chooses between its results and what was before.

    Args:
        program: What to follow.
        choices: How.
        holds: Takes a condition, and how often its block has just been gone through.

    Attributes:
        first: Each variable's symbol.
        values: Each variable's value at the end.
        end: The state at the end.
        guards: The conditions that `holds` has decided.
        updates_context: Whether it has passed an addUpdateContextState.
    """

    def __init__(
        self, program: Program, choices: Choices, holds: Callable[[Node, int], bool]
    ) -> None:
        self._choices, self._holds = choices, holds
        self.symbols = symbols = Symbols()
        self.tasks = Tasks(symbols)
        traits = dict.fromkeys([*program.scalars, "dt"], Trait.NONE)
        traits |= dict.fromkeys([*program.per_dof, "m"], Trait.EACH)
        traits |= {name: traits[name] | Trait.DEVICE for name in program.on_device}
        traits[UNFINISHED] = Trait.DEVICE
        self.first = {name: symbols.new(name, own) for name, own in traits.items()}
        self.values = dict(self.first)
        for k, name in enumerate(AXES):
            axis = functools.partial(lambda k: (mx.arange(3) == k).astype(mx.float32), k)
            self.values[name] = self.tasks.add(axis, traits=Trait.EACH)
        self.motion = Motion(symbols, self.tasks, self.values, program.written, choices.constrained)
        self.guards: dict[Node, bool] = {}
        self._measured: dict[object, Node] = {}
        self._first_energies: dict[Groups, tuple[Node, Node]] = {}  # with their states
        self._count, self.updates_context = 0, False
        self._follow(program.statements)
        self.end = self.motion.settled("ends the step")

    def _follow(self, statements: list[Statement]) -> None:
        for statement in statements:
            if isinstance(statement, Assignment):
                self._assign(statement)
            elif isinstance(statement, Block):
                self._block(statement)
            elif statement == "constrain positions":
                self.motion.hand_over_positions(None)
            elif statement == "constrain velocities":
                self.motion.constrain_velocities()
            else:
                self.updates_context = True

    def _assign(self, statement: Assignment) -> None:
        own: dict[str, Node] = {}  # what only this statement reads
        each, may_fuse = statement.kind != "global", statement not in self._choices.unfused
        self._prepare(statement.reads, own, each)
        for name, vector in statement.turned.items():
            value = self._value(vector, own)
            traits = self.symbols.traits(value) | Trait.EACH
            own[name] = self.tasks.add(_turned, value, traits=traits)
        value = self._value(statement.value, own)
        if statement.kind == "sum":
            self.values[statement.target] = self.motion.kinetic_sum(value) or self._once(
                value, _summed, self.values["m"], value
            )
        elif statement.target == "x":
            self.motion.assign_positions(statement, value, may_fuse)
        elif statement.target == "v":
            noise = own.get("gaussian") if may_fuse else None
            self.motion.assign_velocities(statement, value, noise)
        else:
            self.values[statement.target] = value

    def _block(self, block: Block) -> None:
        rounds, uncertain, going = 0, 0, ONE
        while block.repeats or not rounds:
            own: dict[str, Node] = {}
            self._prepare(variables_of([block.condition]), own, False)
            going = going * self._value(block.condition, own)
            if self._count > MOST_STATEMENTS:
                limit = f"{MOST_STATEMENTS:,} computations in a step"
                raise refusal([f"with the block '{block.text}', which takes over {limit}"])
            if Trait.DEVICE not in self.symbols.traits(going):
                if going.number is None:
                    self.guards[going] = self._holds(going, rounds)
                if not self.guards.get(going, going.number):
                    return
                self._follow(block.body)
                going = ONE
            elif uncertain < self._choices.rounds:
                self._either_way(going, block.body)
                uncertain += 1
            else:
                self.values[UNFINISHED] = apply("max", self.values[UNFINISHED], going)
                return
            rounds += 1

    def _either_way(self, condition: Node, body: list[Statement]) -> None:
        motion, values = self.motion, self.values
        point, skipped = motion.point, dict(values)
        self._follow(body)
        states = []
        if moved := values["x"] is not skipped["x"]:
            states.append(motion.settled("ends a block"))
        entered = dict(values)
        motion.point = point
        values |= skipped
        if moved:
            states.append(motion.settled("begins a block"))
        for name, value in entered.items():
            if value is not values[name]:
                values[name] = apply("select", condition, value, values[name])
        if moved:
            motion.choose(condition, *states)

    def _prepare(self, names: list[str], own: dict[str, Node], each: bool) -> None:
        """Make the symbols for what these names measure or draw."""
        self._count += 1
        groups, traits = self._choices.groups, Trait.EACH | Trait.MOTION if each else Trait.NONE
        for name in names:
            if name in self.values:
                continue
            if name in FORCES:
                own[name] = self.motion.force(groups(FORCES[name]))
            elif name in ENERGIES:
                own[name] = self._energy(groups(ENERGIES[name]))
            elif name.startswith("deriv "):
                _, energy, parameter = name.split(" ")
                asked = self._choices.differentiated(parameter)
                keys = [f"{g}.{parameter}" for g in groups(ENERGIES[energy]) if g in asked]
                slope = functools.partial(_derivative, keys)
                place = self.motion.place("reads a derivative")
                own[name] = self._once((place, name), slope, place)
            elif name in _DRAWS:
                own[name] = self.tasks.add(_DRAWS[name][each], self.tasks.start, traits=traits)

    def _value(self, root: Node, own: dict[str, Node]) -> Node:
        new: dict[Node, Node] = {}
        for node in ordered([root]):
            if node.operation == "variable":
                new[node] = own.get(node.value) or self.values[node.value]
            else:
                arguments = [new[argument] for argument in node.arguments]
                new[node] = self.symbols.cancelled(with_arguments(node, arguments))
        return new[root]

    def _energy(self, groups: Groups) -> Node:
        """It is taken before any force at that place, which it then brings with it."""
        if not groups:
            return ZERO
        place = self.motion.place("reads an energy")
        if (place, groups) not in self._measured:
            energy = self._measured[place, groups] = self.tasks.add(
                lambda state: state.potential_energy(*groups), place, traits=Trait.LARGE, early=True
            )
            first, before = self._first_energies.setdefault(groups, (energy, place))
            if first is not energy:
                change = functools.partial(_energy_change, groups)
                self.symbols.relate(
                    energy, first + self.tasks.add(change, place, before, energy, first)
                )
        return self._measured[place, groups]

    def _once(self, key: object, function: Callable[..., mx.array], *arguments: Node) -> Node:
        if key not in self._measured:
            self._measured[key] = self.tasks.add(function, *arguments)
        return self._measured[key]


# For a global, and for each degree of freedom.
_DRAWS: dict[str, tuple[Callable[[State], mx.array], ...]] = {
    "uniform": (State.uniform, lambda state: state.uniform((len(state.masses), 3))),
    "gaussian": (lambda state: math.sqrt(2) * mx.erfinv(2 * state.uniform() - 1), State.noise),
}


def _turned(vectors: mx.array) -> mx.array:
    return mx.roll(vectors, -1, axis=-1) if vectors.ndim else vectors


def _summed(masses: mx.array, values: mx.array) -> mx.array:
    """As in OpenMM, atoms without mass are left out."""
    return mx.broadcast_to(mx.where(masses > 0, values, 0), (len(masses), 3)).sum()


def _energy_change(groups: Groups, state: State, before: State, *_: mx.array) -> mx.array:
    """It is also given both energies, so that they are taken early."""
    return state.potential_energy_change(before, *groups)


def _derivative(keys: list[str], state: State) -> mx.array:
    """A force may have asked for a parameter that it does not read."""
    return sum((state.energy_derivative(k) for k in keys if k in state.parameters), mx.array(0.0))
