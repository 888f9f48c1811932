"""A CustomIntegrator's computations, parsed."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import openmm

from ....expressions import ExpressionError, Function, Node, apply, parse, variable, variables_of
from ....files.from_openmm import UnsupportedError
from ....files.from_openmm.reading import tabulated_functions
from ..scheme import integration_mask

GROUPS = ("", *map(str, range(32)))  # what may follow "f" or "energy"
FORCES, ENERGIES = ({word + group: group for group in GROUPS} for word in ("f", "energy"))
RANDOM = ("uniform", "gaussian")
AXES = ("x axis", "y axis", "z axis")  # unit vectors. No name of a user's has a space.
_COMPARISON = re.compile(r"(.*?)(>=|<=|!=|>|<|=)(.*)", re.DOTALL)
_KINDS = openmm.CustomIntegrator


@dataclass(frozen=True, eq=False)
class Assignment:
    """Of a global, of a sum over the degrees of freedom, or of a value for each of them."""

    kind: Literal["global", "sum", "each"]
    target: str
    value: Node
    # Variables that `value` reads, each of which is a vector's (y, z, x), for the vector functions.
    turned: dict[str, Node]

    @property
    def reads(self) -> list[str]:
        return variables_of([self.value, *self.turned.values()])


@dataclass(frozen=True, eq=False)
class Block:
    condition: Node  # not zero if it holds
    repeats: bool
    text: str
    body: list["Statement"]


Statement = Assignment | Block | Literal["constrain positions", "constrain velocities", "update"]


def masks_of(integrator: Any) -> set[int]:
    """The bit masks of the force groups that it names, as in "f1" or "energy2"."""
    steps = map(integrator.getComputationStep, range(integrator.getNumComputations()))
    text = " ".join([integrator.getKineticEnergyExpression(), *(step[2] for step in steps)])
    named = set(re.findall(r"\b(?:f|energy)(\d+)\b", text)) & set(GROUPS)
    return {1 << int(group) for group in named}


def mask_for(group: str, integrator: Any) -> int:
    return 1 << int(group) if group else integration_mask(integrator)


class Program:
    """Reads an integrator, given the names of the context parameters.

    Attributes:
        scalars: The global variables, and after them the context parameters that it uses.
        written: Those of these parameters that it assigns to.
        on_device: The variables that depend on the atoms or on chance. The host follows the others
            in float64, so it knows where a block that tests only them will go.
        carried: The variables that a step may read before it has assigned to them.
        causes: Why it cannot be run.
        is_legible: Whether it is sound enough to be searched for further causes.
    """

    def __init__(self, integrator: Any, parameters: Collection[str]) -> None:
        counts = integrator.getNumGlobalVariables(), integrator.getNumPerDofVariables()
        self.globals: list[str] = [*map(integrator.getGlobalVariableName, range(counts[0]))]
        self.per_dof: list[str] = [*map(integrator.getPerDofVariableName, range(counts[1]))]
        self._parameters = [name for name in parameters if name not in self.globals + self.per_dof]
        self.tables = tabulated_functions(integrator)
        self.causes: list[str] = []
        self.updates_context, self.is_legible = False, True
        self.statements = self._statements(integrator)
        self.kinetic = self._assignment("sum", "", integrator.getKineticEnergyExpression())
        for name in self.kinetic.reads:
            if name in (*RANDOM, *ENERGIES) or name.startswith("deriv "):
                self.causes.append(f"with '{name}' in its kinetic energy")

        everything = [*_assignments(self.statements, [])]
        targets = {assignment.target for assignment, _ in everything}
        self.carried = _read_first([self.kinetic], set()) | _read_first(self.statements, set())
        self.written = [name for name in self._parameters if name in targets]
        used = [name for name in self._parameters if name in targets | self.carried]
        self.scalars = self.globals + used
        self.on_device = self._on_device(everything)
        self.moves_atoms = "x" in targets
        if any("MonteCarlo" in name for name in parameters) and self._measures_around_update():
            self.causes.append(
                "beside a barostat if it carries an energy or positions over to the next step, and "
                "reads them anew before addUpdateContextState: volume moves come between steps"
            )

    def _statements(self, integrator: Any) -> list[Statement]:
        bodies: list[list[Statement]] = [[]]
        for index in range(integrator.getNumComputations()):
            kind, target, text = integrator.getComputationStep(index)
            match kind:
                case _KINDS.ComputeGlobal:
                    bodies[-1].append(self._assignment("global", target, text))
                case _KINDS.ComputeSum:
                    bodies[-1].append(self._assignment("sum", target, text))
                case _KINDS.ComputePerDof:
                    bodies[-1].append(self._assignment("each", target, text))
                case _KINDS.ConstrainPositions:
                    bodies[-1].append("constrain positions")
                case _KINDS.ConstrainVelocities:
                    bodies[-1].append("constrain velocities")
                case _KINDS.UpdateContextState:
                    bodies[-1].append("update")
                    self.updates_context = True
                case _KINDS.BlockEnd if len(bodies) == 1:
                    self.causes.append("with an endBlock that ends no block")
                case _KINDS.BlockEnd:
                    bodies.pop()
                case _:
                    block = Block(self._condition(text), kind == _KINDS.WhileBlockStart, text, [])
                    bodies[-1].append(block)
                    bodies.append(block.body)
        if bodies[1:]:
            self.causes.append("with a block that has no endBlock")
        return bodies[0]

    def _assignment(
        self, kind: Literal["global", "sum", "each"], target: str, text: str
    ) -> Assignment:
        known = ["x", "v", *self.per_dof] if kind == "each" else self.globals + self._parameters
        if target == "dt":
            self.causes.append("with a computation that changes dt: use setStepSize")
        elif target in self._parameters and re.search("Andersen|MonteCarlo", target):
            self.causes.append(f"with a computation that changes {target}: use setParameter")
        elif target and target not in known:
            what = "per-DOF variable" if kind == "each" else "global variable or parameter"
            self.causes.append(f"with a computation of '{target}', which is no {what}")
            self.is_legible = False
        turned: dict[str, Node] = {}
        value = self._parsed(text, None if kind == "global" else turned)
        return Assignment(kind, target, value, turned)

    def _condition(self, text: str) -> Node:
        if not (parts := _COMPARISON.fullmatch(text)):
            self.causes.append(f"with the condition '{text}', which compares nothing")
            return variable("dt")
        left, right = self._parsed(parts[1], None), self._parsed(parts[3], None)
        excess = right - left if "<" in parts[2] else left - right
        unequal = apply("select", excess, 1, 0)
        if parts[2] in ("=", "!="):
            return unequal if parts[2] == "!=" else 1 - unequal
        return apply("step", excess) * (1 if "=" in parts[2] else unequal)

    def _parsed(self, text: str, turned: dict[str, Node] | None) -> Node:
        """`turned` is None for a global expression."""
        names = [*self.globals, *self._parameters, "dt", *RANDOM]
        functions = {name: table.function(name) for name, table in self.tables.items()}
        functions["deriv"] = Function(2, self._derivative)
        if turned is not None:
            names = ["x", "v", "m", *self.per_dof, *names, *FORCES]
            functions |= _vector_functions(turned)
        try:
            return parse(text, [*names, *ENERGIES], functions)
        except ExpressionError as error:
            self.causes.append(f"with {error}")
            self.is_legible = False
            return variable("dt")

    def _derivative(self, energy: Node, parameter: Node) -> Node:
        if energy.value not in ENERGIES or parameter.value not in self._parameters:
            raise ValueError("takes an energy and a context parameter")
        return variable(f"deriv {energy.value} {parameter.value}")

    def _measures_around_update(self) -> bool:
        """Whether it would take a volume move's change for that between two steps."""
        if "update" not in self.statements:
            return False
        first = self.statements[: self.statements.index("update")]
        before, everywhere = (
            {a.target for a, _ in _assignments(part, []) if {"x", *ENERGIES} & set(a.reads)}
            for part in (first, self.statements)
        )
        own = self.carried - {"x", "v"}
        return bool(before - {"x", "v"} and everywhere & own)

    def _on_device(self, everything: list[tuple[Assignment, list[str]]]) -> set[str]:
        own = {*self.scalars, *self.per_dof}
        on_host = own | {"m", "dt"}
        while lost := {
            each.target
            for each, tested in everything
            if each.target in on_host
            and (each.kind == "sum" or not on_host.issuperset([*each.reads, *tested]))
        }:
            on_host -= lost
        return own - on_host


def refusal(causes: list[str]) -> UnsupportedError:
    lines = (f"CustomIntegrator is not supported {cause}" for cause in dict.fromkeys(causes))
    return UnsupportedError("\n".join(lines))


def _vector_functions(turned: dict[str, Node]) -> dict[str, Function]:
    axes = [*map(variable, AXES)]

    def turn(vector: Node) -> Node:
        turned[name := f"turned {len(turned)}"] = vector
        return variable(name)

    def dot(a: Node, b: Node) -> Node:
        return a * b + turn(a * b + turn(a * b))

    def component(axis: Node) -> Function:
        return Function(1, lambda a: dot(apply("select", axis, a, 0), axis))

    def vector(x: Node, y: Node, z: Node) -> Node:
        return apply("select", axes[0], x, apply("select", axes[1], y, z))

    return {
        "dot": Function(2, dot),
        "cross": Function(2, lambda a, b: turn(a * turn(b) - turn(a) * b)),
        "vector": Function(3, vector),
        **{f"_{name}": component(axis) for name, axis in zip("xyz", axes, strict=True)},
    }


def _assignments(
    statements: list[Statement], tested: list[str]
) -> Iterator[tuple[Assignment, list[str]]]:
    """Each with the names in the conditions around it."""
    for statement in statements:
        if isinstance(statement, Assignment):
            yield statement, tested
        elif isinstance(statement, Block):
            yield from _assignments(statement.body, tested + variables_of([statement.condition]))


def _read_first(statements: list[Statement], assigned: set[str]) -> set[str]:
    names, assigned = set[str](), set(assigned)
    for statement in statements:
        if isinstance(statement, Assignment):
            names |= set(statement.reads) - assigned
            assigned.add(statement.target)
        elif isinstance(statement, Block):
            names |= set(variables_of([statement.condition])) - assigned
            names |= _read_first(statement.body, assigned)
    return names
