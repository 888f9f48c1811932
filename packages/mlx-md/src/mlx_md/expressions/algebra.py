"""Derivatives of a graph, and its terms by powers of a variable.

SymPy differentiates each smooth operation, on symbols of its own, and the chain rule joins the
results. It never sees a whole expression, so it cannot expand one, reorder a sum or drop a branch.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from .graph import ONE, ZERO, Node, apply, constant, ordered, substituted, variable

_FLAT = ("constant", "variable", "lookup", "floor", "step")  # no slope by any argument
_BRANCHES = ("select", "min", "max")
_ARITHMETIC = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "scale": operator.mul,
    "divide": operator.truediv,
    "negative": operator.neg,
    "pow": operator.pow,
}
_HIGHEST_POWER = 64


def derivatives(root: Node, by: Sequence[str | Node]) -> list[Node]:
    """The derivative of `root` by each of these variables or inner nodes, in one backward pass.

    A branch that `select`, `min` or `max` does not take adds nothing, even if it is NaN. At a
    corner, the side is OpenMM's. `step`, `delta` and `floor` have no slope.
    """
    targets = [each if isinstance(each, Node) else variable(each) for each in by]
    nodes, varying = ordered([root]), set(targets)
    for node in nodes:
        if node.operation not in _FLAT and not varying.isdisjoint(node.arguments):
            varying.add(node)
    slopes, in_branch = {root: ONE}, set[Node]()
    for node in reversed(nodes):
        if node not in slopes or node.operation in _FLAT:
            continue
        # Where a root is zero its own slope is infinite, as at the centre of a flat-bottomed well.
        product = "scale" if node in in_branch or node.operation == "sqrt" else "multiply"
        if node in in_branch or node.operation in _BRANCHES:
            in_branch.update(node.arguments)
        for place, argument in enumerate(node.arguments):
            if argument in varying:
                share = _passed_on(node, place, slopes[node], product)
                slopes[argument] = slopes.get(argument, ZERO) + share
    return [slopes.get(target, ZERO) for target in targets]


def _passed_on(node: Node, place: int, slope: Node, product: str) -> Node:
    """`slope`, times the node's derivative by its argument at `place`."""
    first, last = node.arguments[0], node.arguments[-1]
    if node.operation == "abs":
        return apply("select", apply("step", first), slope, -slope)
    if node.operation == "select" and place == 0:
        return ZERO
    if node.operation in _BRANCHES:
        condition = first if node.operation == "select" else apply("step", first - last)
        taken_if_true = 0 if node.operation == "max" else 1
        return apply("select", condition, *((slope, 0) if place == taken_if_true else (0, slope)))
    rule = _rule(node.operation, len(node.arguments), place)
    return apply(product, slope, *substituted([rule], {"a": first, "b": last}))


@functools.cache
def _rule(operation: str, arguments: int, place: int) -> Node:
    """The derivative of operation(a) or operation(a, b) by one of the two."""
    import sympy

    symbols = [sympy.Symbol(name) for name in "ab"[:arguments]]
    function: Any = _ARITHMETIC.get(operation) or getattr(sympy, operation)
    # Joining powers makes b a^b / a into b a^(b - 1), which has a value at zero.
    return _from_sympy(sympy.powsimp(function(*symbols).diff(symbols[place])))


def _from_sympy(term: Any) -> Node:
    if term.is_number:
        return constant(float(term))
    if term.is_Symbol:
        return variable(term.name)
    arguments = [_from_sympy(argument) for argument in term.args]
    if term.is_Add or term.is_Mul:
        return functools.reduce(operator.add if term.is_Add else operator.mul, arguments)
    return apply("pow" if term.is_Pow else type(term).__name__, *arguments)


Powers = dict[int, Node]


def powers_of(root: Node, name: str) -> Powers | None:
    """{n: c} if `root` is a sum of c x^n, for the variable x of that name and no c that reads it.

    So a form is recognised however it is written: "4*e*((s/r)^12-(s/r)^6)" has the powers -12 and
    -6 of r. It is None for anything else, or for powers beyond 64.
    """
    found: dict[Node, Powers] = {variable(name): {1: ONE}}
    for node in ordered([root]):
        if any(argument in found for argument in node.arguments):
            powers = _combined(node, *(found.get(a, {0: a}) for a in node.arguments))
            if powers is None or max(map(abs, powers)) > _HIGHEST_POWER:
                return None
            found[node] = powers
    return {n: c for n, c in found.get(root, {0: root}).items() if c is not ZERO}


def _combined(node: Node, first: Powers, *others: Powers) -> Powers | None:
    last, exponent = (first, *others)[-1], node.arguments[-1].number
    match node.operation:
        case "negative":
            return {n: -c for n, c in first.items()}
        case "add" | "subtract":
            each = (first | last).keys()
            return {n: apply(node.operation, first.get(n, 0), last.get(n, 0)) for n in each}
        case "multiply":
            return _product(first, last)
        case "divide" if len(last) == 1:
            return {n - m: c / d for n, c in first.items() for m, d in last.items()}
        case "pow" if exponent is not None and exponent.is_integer():
            if len(first) == 1:
                return {n * int(exponent): c**exponent for n, c in first.items()}
            if exponent > 0 and exponent * max(map(abs, first)) <= _HIGHEST_POWER:
                return functools.reduce(_product, [first] * int(exponent))
    return None


def _product(first: Powers, second: Powers) -> Powers:
    product: Powers = {}
    for n, c in first.items():
        for m, d in second.items():
            product[n + m] = product.get(n + m, ZERO) + c * d
    return product
