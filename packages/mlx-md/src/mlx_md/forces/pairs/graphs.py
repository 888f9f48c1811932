"""The variables of an expression for a pair of atoms, and how its graph is made cheap to compute.

A variable of one atom is called "0 name". In a pair it is "1 name" or "2 name". No user's name has
a space in it. All variables but these and `DISTANCE` are the same for every pair.
"""

from collections.abc import Iterable, Sequence

from ...expressions import (
    Node,
    apply,
    constant,
    derivatives,
    ordered,
    rewritten,
    substituted,
    variable,
    variables_of,
)
from ...expressions.graph import lookup

DISTANCE, EXCLUDED = variable("pair r"), variable("pair excluded")  # the second is 1 or 0
INVERSE, SQUARE = variable("pair 1/r"), variable("pair r^2")
INDEX = variable("0 index")
# What a node reads, as bits.
_FIRST, _SECOND, _PAIR = 1, 2, 4
MOST_STEPS = 16  # that `when_far_apart` looks at
_READS = {"1": _FIRST, "2": _SECOND, "pair": _PAIR}


def of_atom(name: str) -> Node:
    return variable(f"0 {name}")


def renamed(nodes: Sequence[Node], sides: dict[int, int]) -> list[Node]:
    """These, with the variables of each atom in `sides` replaced by those of the other."""
    names = (name.partition(" ") for name in variables_of(nodes))
    changes = {
        f"{side} {name}": variable(f"{sides[int(side)]} {name}")
        for side, _, name in names
        if side.isdigit() and int(side) in sides
    }
    return substituted(nodes, changes)


def on_side(node: Node, side: int) -> Node:
    """A node of one atom, for the first or the second of a pair."""
    return renamed([node], {0: side})[0]


def swapped(node: Node) -> Node:
    return renamed([node], {1: 2, 2: 1})[0]


class _Reads(dict[Node, int]):
    """For each node, which of a pair's atoms it reads, and whether it reads the distance."""

    def __missing__(self, root: Node) -> int:
        pending = [root]
        while pending:
            node = pending[-1]
            if missing := [argument for argument in node.arguments if argument not in self]:
                pending += missing
                continue
            bits = _READS.get(node.value.split()[0], 0) if node.operation == "variable" else 0
            for argument in node.arguments:
                bits |= self[argument]
            self[pending.pop()] = bits
        return self[root]

    def is_of_one_atom(self, node: Node) -> bool:
        return self[node] in (0, _FIRST, _SECOND)


def with_few_divisions(roots: Iterable[Node]) -> list[Node]:
    """These, with each divisor inverted once, and for an atom in place of a pair where it can be.

    Only quotients that depend on the distance change, so one of whole numbers stays exact.
    """
    reads = _Reads()

    def is_free(node: Node) -> bool:
        return reads.is_of_one_atom(node) or node in (DISTANCE, SQUARE)

    def inverse(node: Node, depth: int = 4) -> Node:
        if node in (DISTANCE, SQUARE):
            return INVERSE if node is DISTANCE else INVERSE * INVERSE
        if depth and not reads.is_of_one_atom(node) and node.operation in ("multiply", "pow"):
            first, last = node.arguments
            if node.operation == "multiply" and (is_free(first) or is_free(last)):
                return inverse(first, depth - 1) * inverse(last, depth - 1)
            if node.operation == "pow" and last.number is not None:
                return inverse(first, depth - 1) ** last
        return 1 / node

    def rule(node: Node) -> Node:
        if not node.arguments:
            return node
        first, last = node.arguments[0], node.arguments[-1]
        is_mean = node.operation == "sqrt" and first.operation == "multiply"
        if is_mean and sorted(reads[factor] for factor in first.arguments) == [_FIRST, _SECOND]:
            a, b = (apply("sqrt", apply("abs", factor)) for factor in first.arguments)
            return a * b
        if node.operation == "divide" and reads[node] & _PAIR:
            return first * inverse(last)
        if node.operation == "pow" and (exponent := last.number) and exponent.is_integer():
            if exponent < 0:
                return inverse(first) ** -exponent
            if first is DISTANCE and exponent % 2 == 0:
                return SQUARE ** (exponent / 2)
        return node

    return rewritten(roots, rule)


def when_far_apart(roots: Sequence[Node]) -> tuple[Node, list[Node]] | None:
    """What is left of these beyond the steps in r that they have, if that is much less.

    Returns:
        A node that is not zero where a pair is that far apart, and the roots for such a pair.
    """
    nodes, beyond = ordered(roots), dict[Node, Node]()
    for node in [each for each in nodes if each.operation == "step"][:MOST_STEPS]:
        if slope := derivatives(node.arguments[0], [DISTANCE])[0].number:
            beyond[node] = constant(slope > 0)

    def folded(steps: dict[Node, Node]) -> list[Node]:
        return rewritten(roots, lambda node: steps.get(node, node))

    # A step within a branch that is not taken does not matter.
    for step in list(beyond):
        others = {node: value for node, value in beyond.items() if node is not step}
        if folded(others) == folded(beyond):
            beyond = others
    condition, simpler, reads = constant(1), folded(beyond), _Reads()
    for step, value in beyond.items():
        condition *= step if value.number else 1 - step
    before, after = (sum(not reads.is_of_one_atom(n) for n in ordered(r)) for r in (roots, simpler))
    return (condition, simpler) if after + 10 < 0.7 * before else None


def hoisted(roots: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """Take out all that can be computed for an atom, and not for each of its pairs.

    Returns:
        Those values, as nodes of one atom, and the roots in terms of them: value k of the first
        atom is the variable "1 k", and that of the second is "2 k".
    """
    reads, values = _Reads(), dict[Node, int]()
    new: dict[Node, Node] = {}

    def taken(node: Node) -> Node:
        if node not in new:
            (value,) = renamed([node], {1: 0, 2: 0})
            place = values.setdefault(value, len(values))
            new[node] = variable(f"{2 if reads[node] == _SECOND else 1} {place}")
        return new[node]

    for node in ordered(roots):
        if node.number is not None or (reads[node] == _PAIR and not node.arguments):
            new[node] = node
        elif not reads.is_of_one_atom(node):
            arguments = [taken(argument) for argument in node.arguments]
            if node.operation == "lookup":
                table, stride, offset = node.value
                new[node] = lookup(table, offset, arguments[0], stride)
            else:
                new[node] = apply(node.operation, *arguments)
    results = [taken(root) for root in roots]
    return list(values), results
