"""One way through a program: the step that the device takes, and what the host works out for it."""

from collections.abc import Callable, Mapping
from typing import Any

import mlx.core as mx

from ....dynamics.state import State
from ....expressions import Node, evaluate, variable
from .motion import MustNotFuse
from .program import Assignment, Program, refusal
from .symbols import Trait, unseen, with_arguments
from .translation import UNFINISHED, Choices, Translation

# The variable with the numbers that the host has worked out, a row for each step, and its size.
TABLE, TABLE_SIZE = "from the host", 16384
MOST_ROWS = 256


class Plan:
    """Calling it takes a step.

    Attributes:
        guards: Conditions on what the host knows, and whether each must hold.
        inputs: What the step reads from its row of the table.
        results: The new values of the host's variables that it changes.
        rows: Of the table. A step reads the one of its number, modulo this.
        bath: The factors that `thermalize` stands for, if any, and `thermalizing` their statements.
        dropped: The per-DOF variables that it assigns to and never computes.
        kept: The variables that it changes on the device.
        updates_context: Whether barostats and thermostats act before it.
    """

    def __init__(
        self,
        program: Program,
        translation: Translation,
        prefix: str,
        tables: Mapping[str, mx.array],
    ) -> None:
        self._prefix, self._tables, self._per_dof = prefix, tables, program.per_dof
        motion, first, values = translation.motion, translation.first, translation.values
        self.guards, self.bath, self.thermalizing = (
            translation.guards,
            motion.bath,
            motion.thermalizing,
        )
        self.updates_context = translation.updates_context
        changed = {name: values[name] for name in first if values[name] is not first[name]}
        on_device = program.on_device | {UNFINISHED}
        self.results = {name: value for name, value in changed.items() if name not in on_device}
        changed = {name: value for name, value in changed.items() if name in on_device}
        self.dropped = [
            name
            for name, x in changed.items()
            if x in motion.unconstrained and name not in program.carried
        ]
        self.kept = [name for name in changed if name not in self.dropped]
        end = translation.tasks.add(
            self._stored, translation.end, *map(changed.__getitem__, self.kept)
        )
        self._tasks = translation.tasks.needed_for(end)
        if spoilt := [statement for task in self._tasks for statement in task.spoilt_by]:
            raise MustNotFuse(spoilt)
        self._start = translation.tasks.start.value
        self._stored_names = [
            name for name in first if name in on_device or name in program.per_dof
        ]
        self.inputs: list[Node] = []
        self._shared = self._share_out(translation.symbols.traits)
        if len(self.inputs) > TABLE_SIZE:
            raise refusal([f"with over {TABLE_SIZE:,} different constants in a step"])
        self.rows = min(MOST_ROWS, TABLE_SIZE // max(len(self.inputs), 1)) if self.results else 1

    def __call__(self, state: State) -> State:
        variables, width = state.variables, len(self.inputs)
        values: dict[str, Any] = {
            name: variables[self._prefix + name] for name in self._stored_names
        }
        values |= {self._start: state, "m": state.masses}
        if width:
            table = variables[self._prefix + TABLE][: self.rows * width].reshape(self.rows, width)
            row = table[state.step % self.rows] if self.rows > 1 else table[0, ...]
            values |= {f"input {k}": row[k, ...] for k in range(width)}
        for task, formulas in zip(self._tasks, self._shared, strict=True):
            if formulas:
                results = evaluate(formulas.values(), values, self._tables)
                values |= zip(formulas, results, strict=True)
            values[task.symbol.value] = task.function(
                *(values[self._names[a]] for a in task.arguments)
            )
        end: State = values[self._tasks[-1].symbol.value]
        return end

    def _stored(self, state: State, *values: mx.array) -> State:
        """As in OpenMM, an atom without mass keeps its values."""
        new, variables = {}, state.variables
        for name, value in zip(self.kept, values, strict=True):
            key = self._prefix + name
            new[key] = (
                mx.where(state.masses > 0, value, variables[key])
                if name in self._per_dof
                else value
            )
        return state.with_variables(**new)

    def _share_out(self, traits: Callable[[Node], Trait]) -> list[dict[str, Node]]:
        """What to compute before each task, by name, so that nothing is computed twice."""
        self._names: dict[Node, str] = {}
        shared: list[dict[str, Node]] = []
        made: dict[Node, tuple[int, Node]] = {}  # before which task, and from that task's names

        def inside(node: Node) -> tuple[Node, ...]:
            return node.arguments if traits(node) else ()

        def named(node: Node) -> Node:
            if node not in self._names:
                self._names[node] = f"value {len(self._names)}"
                index, formula = made[node]
                shared[index][self._names[node]] = formula
            return variable(self._names[node])

        for index, task in enumerate(self._tasks):
            shared.append({})
            for node in unseen(task.arguments, made, inside):
                if node.number is None and not traits(node):
                    self._names[node] = f"input {len(self.inputs)}"
                    self.inputs.append(node)
                elif node.operation == "variable":
                    self._names[node] = node.value
                arguments = [
                    made[a][1] if made[a][0] == index or a.number is not None else named(a)
                    for a in inside(node)
                ]
                own = (
                    variable(self._names[node])
                    if node in self._names
                    else with_arguments(node, arguments)
                )
                made[node] = index, own
            for argument in task.arguments:
                named(argument)
        return shared


def planned(
    program: Program,
    choices: Choices,
    holds: Callable[[Node, int], bool],
    prefix: str,
    tables: Mapping[str, mx.array],
) -> Plan:
    """With as much in fused parts as can be."""
    unfused: set[Assignment] = set(choices.unfused)
    while True:
        try:
            translation = Translation(program, choices._replace(unfused=unfused), holds)
            return Plan(program, translation, prefix, tables)
        except MustNotFuse as error:
            unfused.update(error.statements)
